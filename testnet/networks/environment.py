"""The global state that a call must give back."""

import random
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch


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
