"""Copies between the host and a GPU that do not wait for the work that is queued there."""

from collections import deque
from functools import cache

import torch
from torch import Tensor

ASYNCHRONOUS = {"cuda", "xpu"}
_OVERLAPS_FROM_BYTES = 1 << 20
_MOST_QUEUED_BATCHES = 2


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Through pinned memory of its own, so the caller may overwrite `tensor` at once."""
    if not tensor.is_cpu or device.type not in ASYNCHRONOUS:
        return tensor.to(device)
    pinned = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=True).copy_(tensor)
    if device.type != "cuda" or tensor.nbytes < _OVERLAPS_FROM_BYTES:
        return pinned.to(device, non_blocking=True)
    working = torch.cuda.current_stream(device)
    with torch.cuda.stream(side := _side_stream(device)):
        moved = pinned.to(device, non_blocking=True)
    working.wait_stream(side)
    moved.record_stream(working)
    return moved


def download(tensor: Tensor) -> Tensor:
    """Its values are there only once something has waited for the device."""
    return tensor.to("cpu", non_blocking=tensor.device.type in ASYNCHRONOUS)


class Pace:
    """Holds the host a few batches ahead of a GPU: it always has work, and the inputs that wait take little memory."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._queued = device, deque[torch.cuda.Event]()

    def step(self) -> None:
        if self._device.type == "cuda":
            self._queued.append(torch.cuda.current_stream(self._device).record_event())
            if len(self._queued) > _MOST_QUEUED_BATCHES:
                self._queued.popleft().synchronize()
