"""The ranks of a distributed call: they exchange values in rounds, and a failure takes the place of a value."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import torch

from testnet.core.errors import TestnetError, name_rank
from testnet.engine.wire import Wire

_TURN = threading.RLock()
"""The rounds of calls from two threads would cross."""


@dataclass(frozen=True)
class _Failure:
    text: str
    is_bad_input: bool


class _Status(Enum):
    DONE = auto()
    STOPPED = auto()


class _Stopped(BaseException):
    """Another rank has failed. Nothing on the way out may take it for a model's error."""


@contextmanager
def joined_team() -> Iterator[Team]:
    with _TURN, (team := Team())._together():
        yield team


class Team:
    def __init__(self) -> None:
        self._wire, self._is_over = Wire(), False
        self.rank, self.size = self._wire.rank, self._wire.size
        self.device = torch.device("cpu")
        """Where another rank's tensors go, unless they were on its CPU."""

    def check(self) -> None:
        """Call it often: it stops this rank's work soon after another has failed."""
        if self._wire.hears_alarm():
            raise _Stopped

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value, in order. If one has failed in the meantime, all raise."""
        try:
            values = self._wire.exchange(value, self.device)
            failures = [(rank, each) for rank, each in enumerate(values) if isinstance(each, _Failure)]
            self._is_over = bool(failures) or all(each is _Status.DONE for each in values)
        finally:
            interruption, self._wire.interruption = self._wire.interruption, None
            if interruption:
                raise interruption
        for rank, each in failures:
            raise (TestnetError if each.is_bad_input else RuntimeError)(f"rank {rank} failed: {each.text}")
        if any(each is _Status.STOPPED for each in values):
            raise _Stopped
        return values

    @contextmanager
    def _together(self) -> Iterator[None]:
        """It ends with a round of its own, so no rank leaves with a result that another lacks."""
        try:
            with suppress(_Stopped):
                yield
                self.gather(_Status.DONE)
                return
            # A rank that was interrupted within a round tells of it in the next.
            while True:
                with suppress(_Stopped):
                    self.gather(_Status.STOPPED)
        except BaseException as error:
            if not (self._is_over or self._wire.is_broken):
                self._report(error)
            raise

    def _report(self, error: BaseException) -> None:
        is_bad_input = isinstance(error, TestnetError)
        failure = _Failure(str(error) if is_bad_input else f"{type(error).__name__}: {error}", is_bad_input)
        name_rank(error, self.rank)
        self._wire.sound_alarm(is_urgent=not isinstance(error, Exception))
        with suppress(Exception):  # the others may be gone
            self.gather(failure)
