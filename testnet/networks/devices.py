"""Where a network runs."""

import os
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from testnet.core.errors import TestnetError, brief, invalid
from testnet.core.spelling import choose

CPU = torch.device("cpu")


def local_index() -> int:
    """The GPU of this rank: the one that the caller has made current, or else that of torchrun's local rank."""
    current = torch.accelerator.current_device_index()
    return current or int(os.environ.get("LOCAL_RANK", 0)) % torch.accelerator.device_count()


def choose_device(request: Any, homes: Iterable[torch.device], movable: bool, ranked: bool = False) -> torch.device:
    """The requested device. For "auto": the model's own GPU, else any GPU if it can move, else the CPU."""
    own = next((device for device in homes if device.type != "cpu"), None)
    if isinstance(request, torch.device) or (isinstance(request, str) and ":" in request):
        return _available(request, ranked)
    word = choose("execution_environment", request, ["auto", "cpu", "gpu", "cuda", "mps", "xpu"])
    if word not in ("auto", "gpu"):
        return own if own and own.type == word else _available(word, ranked)
    if own or (word == "auto" and not movable):
        return own or CPU
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if accelerator is None and word == "gpu":
        raise TestnetError("execution_environment: 'gpu' was asked for, but PyTorch finds none. Use 'auto' or 'cpu'.")
    return _available(accelerator, ranked) if accelerator else CPU


def _available(request: str | torch.device, ranked: bool) -> torch.device:
    try:
        device = torch.device(request.lower() if isinstance(request, str) else request)
    except RuntimeError as error:
        raise invalid("execution_environment", "'auto', 'cpu', 'gpu' or a torch device", brief(request)) from error
    if device.type == "cpu":
        return CPU
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if not accelerator or accelerator.type != device.type or (device.index or 0) >= torch.accelerator.device_count():
        raise invalid(
            "execution_environment", "a device that PyTorch finds here", f"'{device}'", "Use 'auto' or 'cpu'."
        )
    if device.index is not None:
        return device
    return torch.device(device.type, local_index() if ranked else torch.accelerator.current_device_index())


def is_quantized(module: nn.Module) -> bool:
    return type(module).__module__.startswith("torch.ao.nn") and "quantized" in type(module).__module__
