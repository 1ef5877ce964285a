"""The ranks of a distributed call: they exchange values in rounds, and a failure takes the place of a value."""

import io
import itertools
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any

import torch
import torch.distributed
from torch import Tensor

from testnet.core.errors import TestnetError
from testnet.networks.devices import local_index

dist: Any = torch.distributed
_LONGEST_WAIT = timedelta(hours=24)
"""For the slowest rank. One that dies closes its connections, which ends the wait at once."""
_POLL_SECONDS, _PATIENCE_SECONDS = 0.25, 5
_calls = itertools.count()
_TURN = threading.RLock()
"""The rounds of calls from two threads would cross."""


@dataclass(frozen=True)
class _Failure:
    text: str
    is_bad_input: bool


class _Stopped(BaseException):
    """Another rank has failed. Nothing on the way out may take it for a model's error."""


@cache
def _own_group() -> tuple[Any, Any]:
    """From torchrun's variables. It is not torch's default group, which stays the caller's to make."""
    store, rank, size = next(dist.rendezvous("env://"))
    store = dist.PrefixStore(f"testnet/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
    return dist.ProcessGroupGloo(store, rank, size, _LONGEST_WAIT), store


@contextmanager
def joined_team() -> Iterator[Team]:
    with _TURN, (team := Team())._together():
        yield team


class Team:
    def __init__(self) -> None:
        self._wire = torch.device("cpu")
        if dist.is_available() and dist.is_initialized():
            self._group, self._store = dist.group.WORLD, dist.distributed_c10d._get_default_store()
            if "cpu" not in dist.get_backend_config():
                self._wire = torch.device(dist.get_backend_config().partition(":")[0], local_index())
        elif dist.is_available() and {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= set(os.environ):
            self._group, self._store = _own_group()
        else:
            raise TestnetError("distributed: there are no ranks. Start the program with torchrun, or leave it out.")
        self.rank, self.size = self._group.rank(), self._group.size()
        self.device = torch.device("cpu")
        """Where another rank's tensors go, unless they were on its CPU."""
        self._checked, self._is_over = time.monotonic(), False

    def check(self) -> None:
        """Call it often: it stops this rank's work soon after another has failed."""
        if time.monotonic() - self._checked > _POLL_SECONDS:
            self._checked = time.monotonic()
            if self._store.check([self._alarm]):
                raise _Stopped

    def _all(self, own: Tensor, patience: float) -> list[Tensor]:
        parts = [torch.empty_like(own, device=self._wire) for _ in range(self.size)]
        work, began = self._group.allgather([parts], [own.to(self._wire)]), time.monotonic()
        while not work.is_completed():  # Ctrl-C would not end a plain wait
            if (waited := time.monotonic() - began) > patience:
                raise TimeoutError
            time.sleep(min(0.02, waited / 10))
        try:
            work.wait()
        except RuntimeError as error:
            raise RuntimeError(f"Rank {self.rank} lost its connection to another rank: {error}") from None
        return [each.cpu() for each in parts]

    def _round(self, value: Any, patience: float = float("inf")) -> list[Any]:
        torch.save(value, buffer := io.BytesIO(), pickle_protocol=5)
        own = torch.frombuffer(buffer.getbuffer(), dtype=torch.uint8)
        self._is_over = True  # if the round breaks off, the ranks are out of step for another
        sizes = list(map(int, self._all(torch.tensor([len(own)], device="cpu"), patience)))
        parts = self._all(torch.nn.functional.pad(own, (0, max(sizes) - len(own))), patience)
        self._is_over = False

        def load(part: Tensor, size: int) -> Any:
            def place(storage: Any, location: str) -> Any:
                return storage if location == "cpu" else storage.to(device=self.device)

            return torch.load(io.BytesIO(part[:size].numpy().data), place, weights_only=False)

        return [value if at == self.rank else load(*each) for at, each in enumerate(zip(parts, sizes, strict=True))]

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value, in order. If one has failed in the meantime, all raise."""
        values = self._round(value)
        for rank, each in enumerate(values):
            if isinstance(each, _Failure):
                self._is_over = True
                raise (TestnetError if each.is_bad_input else RuntimeError)(f"rank {rank} failed: {each.text}")
        return values

    @contextmanager
    def _together(self) -> Iterator[None]:
        """It ends with a round of its own, so no rank leaves with a result that another lacks."""
        self._alarm = f"testnet/failed/{next(_calls)}"
        try:
            with suppress(_Stopped):
                yield
        except BaseException as error:
            if not self._is_over:
                self._report(error)
            raise
        self.gather(None)

    def _report(self, error: BaseException) -> None:
        is_bad_input = isinstance(error, TestnetError)
        failure = _Failure(str(error) if is_bad_input else f"{type(error).__name__}: {error}", is_bad_input)
        if isinstance(error, TestnetError):
            error.place(f"rank {self.rank} failed")
        else:
            error.add_note(f"rank {self.rank} failed with this error.")
        with suppress(Exception):  # the others may be gone
            self._store.set(self._alarm, "1")
            self._round(failure, float("inf") if isinstance(error, Exception) else _PATIENCE_SECONDS)
