"""Load a file of weights into a module, all of them or none."""

import argparse
import pickle
import re
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from testnet.core.errors import TestnetError, brief, invalid
from testnet.core.guards import check_unpacked, reading, zip_size

_HOLDERS = ("state_dict", "model_state_dict", "model_state", "model", "net", "network", "module", "weights")
_WRAPPER = re.compile(r"(?<![^.])(?:module|_orig_mod)\.")
"""What DataParallel, DistributedDataParallel and ``torch.compile`` add to a name."""


def load_checkpoint(module: Any, path: Path) -> None:
    """From what ``torch.save`` wrote, a ``.safetensors`` file or a ``.npz`` file. No code in it is run."""
    if not isinstance(module, nn.Module):
        raise invalid("--checkpoint", "an nn.Module to load it into", type(module).__name__)
    own = module.state_dict(keep_vars=True)
    weights = OrderedDict(_renamed(_state(_read(path), path), own))
    weights._metadata = getattr(own, "_metadata", None)  # type: ignore[attr-defined]
    try:
        missing, unexpected = module.load_state_dict(weights, strict=False)
    except (RuntimeError, KeyError) as error:
        raise TestnetError(f"{path}: it does not fit the model. {' '.join(str(error).split())[:600]}") from error
    loaded = {id(own[key]) for key in weights if key in own}
    # Tied weights are saved once, and BatchNorm's counter does not enter its outputs.
    missing = [key for key in missing if id(own.get(key)) not in loaded and not key.endswith("num_batches_tracked")]
    faults = [f"it lacks {brief(missing)}"] * bool(missing) + [f"the model has no {brief(unexpected)}"] * bool(
        unexpected
    )
    if faults:
        raise TestnetError(f"{path}: it does not fit the model: {', and '.join(faults)}.")


def _read(path: Path) -> Any:
    with reading(path, "a checkpoint"):
        if path.suffix.lower() == ".safetensors":
            from safetensors.torch import load_file

            return load_file(path)
        if path.suffix.lower() == ".npz":
            check_unpacked(path, zip_size(path))
            with np.load(path, allow_pickle=False) as arrays:
                return {name: torch.from_numpy(array) for name, array in arrays.items()}
        # Training scripts keep their arguments and a NumPy score beside the weights.
        harmless = [
            argparse.Namespace,
            np.dtype,
            np.float64(0).__reduce__()[0],
            *(type(np.dtype(each)) for each in "fdl"),
        ]
        try:
            with torch.serialization.safe_globals(harmless):  # type: ignore[arg-type]
                return torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            if not (found := re.search(r"GLOBAL (\S+)", str(error))):
                raise TestnetError(f"{path}: it is damaged, or torch.save did not write it.") from error
            raise TestnetError(
                f"{path}: it holds an object ({found[1]}), and loading that could run code. Save the model's "
                "state_dict() alone, or load the file in the factory."
            ) from error


def _state(content: Any, path: Path) -> Mapping[str, Any]:
    """A training checkpoint has the weights under one key, beside the optimizer's state."""
    if not isinstance(content, Mapping) or not all(isinstance(key, str) for key in content):
        raise TestnetError(f"{path}: expected a state dict, got {brief(content)}.")
    if holders := [key for key in _HOLDERS if isinstance(content.get(key), Mapping) and _has_tensors(content[key])]:
        if len(holders) > 1:
            raise TestnetError(f"{path}: it has several sets of weights, {holders}. Load the right one in the factory.")
        return _state(content[holders[0]], path)
    if not _has_tensors(content):
        raise TestnetError(
            f"{path}: expected weights, or one of the keys {brief(_HOLDERS)}, got {brief(list(content))}."
        )
    return content


def _has_tensors(content: Mapping[str, Any]) -> bool:
    return any(isinstance(each, Tensor) for each in content.values())


def _renamed(state: Mapping[str, Any], own: Iterable[str]) -> dict[str, Any]:
    """Under the module's names, where they differ only by wrappers, or by the attribute that held the whole model."""
    names = list(own)
    ours, theirs = ({_WRAPPER.sub("", key): key for key in keys} for keys in (names, state))
    if len(ours) < len(names) or len(theirs) < len(state):  # a layer of its own is named so
        ours, theirs = ({key: key for key in keys} for keys in (names, state))
    if not ours.keys() & theirs.keys() and len({key.partition(".")[0] for key in theirs}) == 1:
        inner = {key.partition(".")[2]: given for key, given in theirs.items()}
        theirs = inner if ours.keys() & inner.keys() else theirs
    return {ours.get(key, given): state[given] for key, given in theirs.items()}
