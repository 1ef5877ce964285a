"""The precision at which a network runs."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

_FLAGS = threading.RLock()
"""The TF32 flags are the process's, so calls that set them take turns."""


def autocast(device: torch.device, precision: str) -> Any:
    """The autocast state of a forward call: as asked for, or for "auto" as the caller has it now."""
    if precision == "auto":
        enabled, dtype = torch.is_autocast_enabled(device.type), torch.get_autocast_dtype(device.type)
    else:
        enabled = precision in ("bfloat16", "float16")
        dtype = getattr(torch, precision) if enabled else torch.get_autocast_dtype(device.type)
    return dtype if enabled else None


@contextmanager
def at_precision(device: torch.device, precision: str) -> Iterator[None]:
    """Set the TF32 flags, and suspend the caller's autocast: it is for the network, not for the metrics."""
    with ExitStack() as stack:
        if torch.is_autocast_enabled(device.type):
            stack.enter_context(torch.autocast(device.type, enabled=False))
        if precision in ("float32", "tf32"):
            stack.enter_context(_FLAGS)
            wanted = "tf32" if precision == "tf32" and device.type == "cuda" else "ieee"
            for flags in _precision_flags(device):
                if flags.fp32_precision != wanted:
                    stack.callback(_restore_precision, flags, flags.fp32_precision)
                    flags.fp32_precision = wanted
        yield


def uses_tf32(device: torch.device, cudnn: bool) -> bool:
    """Whether products of float32, or with `cudnn` convolutions and recurrent layers too, are rounded to 10 bits."""
    flags = _precision_flags(device)[: None if cudnn else 1]
    return device.type == "cuda" and any(each.fp32_precision == "tf32" for each in flags)


def _precision_flags(device: torch.device) -> list[Any]:
    backends: Any = torch.backends
    if device.type == "cuda":
        return [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
    return [backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]


def _restore_precision(flags: Any, value: str) -> None:
    # A flag that is "none" reads as its parent, and should go on following it.
    flags.fp32_precision = "none"
    if flags.fp32_precision != value:
        flags.fp32_precision = value
