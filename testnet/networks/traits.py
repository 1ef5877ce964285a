"""A network's keywords, completed with what can be read from its model."""

import inspect
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from testnet.core.errors import invalid
from testnet.core.parameters import Parameters
from testnet.core.signatures import signature_of
from testnet.networks import huggingface
from testnet.networks.copying import unwrapped
from testnet.networks.loading import batch_limits
from testnet.networks.network import Network
from testnet.networks.onnx import OnnxModel


@dataclass(frozen=True)
class Traits:
    parameters: Parameters
    smallest_batch: int
    largest_batch: int | None
    shifts_targets: bool
    output_kind: Any = None
    class_names: tuple[Hashable, ...] | None = None
    """Used only for an output with as many classes."""
    mask_dtype: torch.dtype = torch.bool
    pad_token: int | None = None
    decodes_targets: bool = False
    """Whether it is an encoder–decoder, whose decoder reads the targets so far."""

    @classmethod
    def of(cls, network: Network) -> Traits:
        model = unwrapped(network.module)
        lead = network.input_formats[0] if isinstance(network.input_formats, list | tuple) else network.input_formats
        limits = batch_limits(model, max(lead.upper().find("B"), 0) if isinstance(lead, str) else 0)
        traits = cls(_parameters(network, model), *limits, shifts_targets=bool(network.shift_targets))
        if isinstance(model, OnnxModel):
            return replace(traits, output_kind=None if network.postprocess else model.output_kind)
        if not huggingface.is_hugging_face(model):
            return traits
        # By position, a tokenizer's outputs come in this order, whatever the model's own is.
        own = traits.parameters
        if own.positional[:1] == ("pixel_values",) and not network.mask_argument:
            # Its attention mask is of patches, and must not take the place of an image's label.
            own = replace(own, positional=own.positional[:1], named=own.named - {"attention_mask"}, mask=None)
        positional = (
            *own.positional[:1],
            *(name for name in ("attention_mask", "token_type_ids") if name in own.named),
        )
        positional = positional if len(positional) > 1 and not network.preprocess else own.positional
        return replace(
            traits,
            parameters=replace(own, any_keyword=False, positional=positional),
            shifts_targets=huggingface.is_causal(model) if network.shift_targets is None else network.shift_targets,
            class_names=huggingface.class_names(model),
            mask_dtype=torch.int64,
            pad_token=huggingface.pad_token(model),
            decodes_targets=huggingface.is_sequence_to_sequence(model),
        )


def _signature(function: Callable[..., Any]) -> Parameters:
    try:
        found = signature_of(function.forward if isinstance(function, nn.Module) else function).parameters.values()
    except ValueError, TypeError:  # built in, or scripted
        return Parameters(any_positional=True, any_keyword=True)
    kinds = {each.kind for each in found}
    plain = [each for each in found if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    return Parameters(
        positional=tuple(each.name for each in plain if each.kind != each.KEYWORD_ONLY),
        named=frozenset(each.name for each in plain),
        required=frozenset(each.name for each in plain if each.default is each.empty),
        any_positional=inspect.Parameter.VAR_POSITIONAL in kinds,
        any_keyword=inspect.Parameter.VAR_KEYWORD in kinds,
    )


def _parameters(network: Network, model: Callable[..., Any]) -> Parameters:
    own = _signature(model)
    declared = {"mask_argument": network.mask_argument, "lengths_argument": network.lengths_argument}
    for keyword, name in declared.items():
        if name and name not in own.named and not own.any_keyword:
            raise invalid(keyword, f"a parameter of the network: {sorted(own.named)}", repr(name))
    masks = [
        name
        for name in (*own.positional, *sorted(own.named))
        if name == "attention_mask" or name.endswith("padding_mask")
    ]
    mask = network.mask_argument or next(iter(masks), None)
    lengths = network.lengths_argument or ("lengths" if "lengths" in own.named else None)
    if network.preprocess is None:
        return replace(own, mask=mask, lengths=lengths)
    # The data goes to preprocess, and a mask or lengths past it to the model.
    outer, passed = _signature(network.preprocess), [name for name in own.positional if name in (mask, lengths)]
    positional = tuple(name for name in outer.positional if name in outer.required) or outer.positional[:1]
    positional += tuple(name for name in passed if name not in positional)
    return replace(
        outer, positional=positional, required=outer.required | own.required & {*passed}, mask=mask, lengths=lengths
    )
