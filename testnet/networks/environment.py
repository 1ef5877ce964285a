"""Where and at what precision a network runs, and the global state that a call must give back."""

import os
import random
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from testnet.core.errors import TestnetError, brief, invalid
from testnet.core.spelling import choose

CPU = torch.device("cpu")
_FLAGS = threading.RLock()
"""The TF32 flags are the process's, so calls that set them take turns."""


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


def autocast(device: torch.device, precision: str) -> Any:
    """The autocast state of a forward call: as asked for, or for "auto" as the caller has it now."""
    if precision == "auto":
        enabled, dtype = torch.is_autocast_enabled(device.type), torch.get_autocast_dtype(device.type)
    else:
        enabled = precision in ("bfloat16", "float16")
        dtype = getattr(torch, precision) if enabled else torch.get_autocast_dtype(device.type)
    return dtype if enabled else None


@contextmanager
def without_gradients() -> Iterator[None]:
    # Not inference mode: a tensor made there and kept by a model could never be used in training.
    with torch.inference_mode(False), torch.no_grad():
        yield


@contextmanager
def keeping_random_state() -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        stack.callback(random.setstate, random.getstate())
        if numpy_random := sys.modules.get("numpy.random"):
            stack.callback(numpy_random.set_state, numpy_random.get_state(legacy=False))
        yield


class _Loan:
    """Calls that overlap, from several threads: the first to come takes the state, and the last gives it back."""

    def __init__(self) -> None:
        self._lock, self._calls, self._taken = threading.Lock(), 0, ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._calls:
                self._taken.enter_context(keeping_random_state())
            self._calls += 1
        try:
            yield
        finally:
            with self._lock:
                self._calls -= 1
                if not self._calls:
                    self._taken.close()


lending_random_state = _Loan()


@contextmanager
def keeping_device_random_state(device: torch.device) -> Iterator[None]:
    with ExitStack() as stack:
        if device.type != "cpu":
            backend = torch.get_device_module(device.type)
            stack.callback(backend.set_rng_state, backend.get_rng_state(device), device)
        yield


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
