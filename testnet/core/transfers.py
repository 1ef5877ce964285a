"""Copies between the host and a GPU that do not wait for the work that is queued there."""

import torch
from torch import Tensor

ASYNCHRONOUS = {"cuda", "xpu"}


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Through pinned memory of its own, so the caller may overwrite `tensor` at once."""
    if not tensor.is_cpu or device.type not in ASYNCHRONOUS:
        return tensor.to(device)
    pinned = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=True)
    return pinned.copy_(tensor).to(device, non_blocking=True)


def download(tensor: Tensor) -> Tensor:
    """Its values are there only once something has waited for the device."""
    return tensor.to("cpu", non_blocking=tensor.device.type in ASYNCHRONOUS)
