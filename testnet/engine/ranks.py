"""The ranks of a distributed call: they exchange values in rounds, and a failure takes the place of a value."""

import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import IntEnum, auto
from queue import SimpleQueue
from typing import Any

import torch

from testnet.core.errors import TestnetError, name_rank
from testnet.engine.wire import Wire

_TURN = threading.RLock()
"""The rounds of calls from two threads would cross."""


class _Status(IntEnum):
    WORKING = auto()
    DONE = auto()
    STOPPED = auto()
    FAILED = auto()


class _Stopped(BaseException):
    """Another rank has failed. Nothing on the way out may take it for a model's error."""


@contextmanager
def joined_team() -> Iterator[Team]:
    with _TURN, (team := Team())._together():
        yield team


class Team:
    def __init__(self) -> None:
        self._wire, self._is_over = Wire(), False
        # Signals reach only the main thread, so Ctrl-C cannot break a round off halfway.
        # It could leave an executor's locks held, but not those of a SimpleQueue.
        self._rounds: SimpleQueue[tuple[io.BytesIO, _Status, SimpleQueue[Any]] | None] = SimpleQueue()
        self._sender = threading.Thread(target=self._send, name="testnet", daemon=True)
        self._sender.start()
        self.rank, self.size = self._wire.rank, self._wire.size
        self.device = torch.device("cpu")
        """Where another rank's tensors go, unless they were on its CPU."""

    def check(self) -> None:
        """Call it often: it stops this rank's work soon after another has failed."""
        if self._wire.finds("alarm"):
            raise _Stopped

    def gather(self, value: Any, status: _Status = _Status.WORKING) -> list[Any]:
        """Every rank's value, in order. If one has failed in the meantime, all raise."""
        torch.save(value, own := io.BytesIO(), pickle_protocol=5)
        self._rounds.put((own, status, reply := SimpleQueue[Any]()))
        if isinstance(outcome := reply.get(), Exception):
            raise outcome
        statuses, files = outcome

        def place(storage: Any, location: str) -> Any:
            return storage if location == "cpu" else storage.to(device=self.device)

        def value_of(rank: int) -> Any:
            with files[rank] as file:
                file.seek(0)
                return value if rank == self.rank else torch.load(file, place, weights_only=False)

        if _Status.FAILED in statuses:
            kind, text = value_of(rank := statuses.index(_Status.FAILED))
            raise kind(f"rank {rank} failed: {text}")
        if _Status.STOPPED in statuses:
            raise _Stopped
        return list(map(value_of, range(self.size)))

    def _send(self) -> None:
        for own, status, reply in iter(self._rounds.get, None):
            try:
                if self._is_over:
                    raise RuntimeError("the other ranks have left this call")
                statuses, files = self._wire.exchange(own, status)
                self._is_over = _Status.FAILED in statuses or set(statuses) == {_Status.DONE}
                reply.put((statuses, files))
            except Exception as error:
                self._is_over = True
                reply.put(error)

    @contextmanager
    def _together(self) -> Iterator[None]:
        """It ends with a round of its own, so no rank leaves with a result that another lacks."""
        try:
            with suppress(_Stopped):
                yield
                self.gather(None, _Status.DONE)
                return
            # A rank that was interrupted within a round tells of it in the next.
            while True:
                with suppress(_Stopped):
                    self.gather(None, _Status.STOPPED)
        except BaseException as error:
            if not self._is_over:
                self._report(error)
            raise
        finally:
            self._wire.hurry()
            self._rounds.put(None)
            self._sender.join()

    def _report(self, error: BaseException) -> None:
        is_bad_input = isinstance(error, TestnetError)
        failure = (TestnetError, str(error)) if is_bad_input else (RuntimeError, f"{type(error).__name__}: {error}")
        name_rank(error, self.rank)
        if not isinstance(error, Exception):
            self._wire.hurry()
        self._wire.post("alarm")
        with suppress(Exception):  # the others may be gone
            self.gather(failure, _Status.FAILED)
