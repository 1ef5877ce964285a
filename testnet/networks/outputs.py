"""Find the tensors in whatever a model returns."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from testnet.core.batch import Key
from testnet.core.errors import brief, invalid
from testnet.formats.arrays import as_tensor


def name_outputs(result: Any, names: Sequence[str] | None) -> dict[Key, Tensor]:
    """The tensors at the top level of `result`, by declared name, own name or position."""
    outputs = {
        key: as_tensor(value).detach() if not isinstance(value, Tensor) or value.requires_grad else value
        for key, value in _members(result).items()
        if isinstance(value, Tensor) or (isinstance(value, np.ndarray) and value.dtype.kind in "biufc")
    }
    if not outputs:
        raise invalid("net", "a tensor, or a tuple or dict of tensors, as its output", brief(result))
    if names is None:
        return outputs
    if set(names) <= set(outputs):
        return {name: outputs[name] for name in names}
    if len(names) != len(outputs):
        raise invalid("output_names", f"{len(outputs)} names, one for each output", brief(names))
    return dict(zip(names, outputs.values(), strict=True))


def _members(result: Any) -> Mapping[Key, Any]:
    if isinstance(result, Tensor | np.ndarray):
        return {0: result}
    if isinstance(result, Mapping):
        # An encoder's states have other steps than the outputs beside them.
        return {key: value for key, value in result.items() if key != "encoder_last_hidden_state"}
    if hasattr(result, "_asdict"):
        return result._asdict()
    if isinstance(result, tuple | list):
        return dict(enumerate(result))
    if dataclasses.is_dataclass(result):
        return {field.name: getattr(result, field.name) for field in dataclasses.fields(result)}
    return {"logits": getattr(result, "logits", None)}
