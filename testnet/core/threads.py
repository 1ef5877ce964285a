"""One single-threaded call per core, which beats spreading each small operation over all of them."""

import ctypes
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch


@cache
def _runtime() -> Any:
    """Torch's OpenMP and MKL, whose thread counts are per thread. ``torch.set_num_threads`` is for the process."""
    return ctypes.CDLL(torch._C.__file__)


def can_split() -> bool:
    return torch.backends.openmp.is_available() and hasattr(_runtime(), "omp_set_num_threads")


def _use_one_thread() -> Callable[[], None]:
    """Make the calling thread work alone, and return the way back."""
    count = torch.get_num_threads()  # also has torch set this thread up now, and not over our setting
    set_mkl = getattr(_runtime(), "MKL_Set_Num_Threads_Local", lambda count: count)
    _runtime().omp_set_num_threads(1)
    mkl_count = set_mkl(1)

    def restore() -> None:
        _runtime().omp_set_num_threads(count)
        set_mkl(mkl_count)

    return restore


@contextmanager
def alone(enabled: bool = True) -> Iterator[None]:
    """Within it, this thread's operations use no other threads."""
    restore = _use_one_thread() if enabled else lambda: None
    try:
        yield
    finally:
        restore()


def _start_worker() -> None:
    _use_one_thread()
    torch.set_grad_enabled(False)


@contextmanager
def mapped[T, R](function: Callable[[T], R], items: Iterable[T], workers: int, ahead: int = 4) -> Iterator[Iterator[R]]:
    """`function` of each item, in order. Each worker runs `ahead` items early. No thread outlives the block."""
    if workers < 2:
        yield (function(item) for item in items)  # map would take a StopIteration from `function` for the end
        return
    pool = ThreadPoolExecutor(workers, "testnet", _start_worker)

    def results() -> Iterator[R]:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    try:
        yield results()
    finally:
        pool.shutdown(cancel_futures=True)
