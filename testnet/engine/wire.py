"""Send each rank's value to all the others, over the caller's process group or one of our own."""

import io
import itertools
import math
import os
import time
from contextlib import suppress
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
_BYTES_AT_ONCE = 16 << 20
"""Of all ranks together. Under NCCL they pass through the GPU's memory."""
_calls = itertools.count()
_out_of_step: set[Any] = set()
"""The groups on which an exchange broke off. Another would be paired with its remains."""


def _prefix() -> str:
    return f"testnet/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"


@cache
def _own_group() -> tuple[Any, Any]:
    """From torchrun's variables. It is not torch's default group, which stays the caller's to make."""
    store, rank, size = next(dist.rendezvous("env://"))
    return dist.ProcessGroupGloo(dist.PrefixStore(_prefix(), store), rank, size, _LONGEST_WAIT), store


class Wire:
    """One call's connection to the other ranks."""

    def __init__(self) -> None:
        self._device = torch.device("cpu")
        if dist.is_available() and dist.is_initialized():
            self._group, store = dist.group.WORLD, dist.distributed_c10d._get_default_store()
            if "cpu" not in dist.get_backend_config():
                self._device = torch.device(dist.get_backend_config().partition(":")[0], local_index())
        elif dist.is_available() and {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= set(os.environ):
            self._group, store = _own_group()
        else:
            raise TestnetError("distributed: there are no ranks. Start the program with torchrun, or leave it out.")
        self._store = dist.PrefixStore(f"{_prefix()}/call/{next(_calls)}", store)
        if self.is_broken:
            raise RuntimeError("distributed: an earlier call broke off between the ranks. Start them again.")
        self.rank, self.size = self._group.rank(), self._group.size()
        self.interruption: BaseException | None = None
        """What a signal raised during an exchange, which went on so that the ranks stay in step."""
        self._polled, self._deadline = time.monotonic(), math.inf

    @property
    def is_broken(self) -> bool:
        return self._group in _out_of_step

    def sound_alarm(self, is_urgent: bool) -> None:
        """If it is urgent, the others are waited for only briefly from now on."""
        if is_urgent:
            self._deadline = min(self._deadline, time.monotonic() + _PATIENCE_SECONDS)
        self._post("alarm")

    def hears_alarm(self) -> bool:
        return self._finds("alarm")

    def _post(self, key: str) -> None:
        with suppress(RuntimeError):  # the store may have ended with another rank
            self._store.set(key, str(self.rank))

    def _finds(self, key: str) -> bool:
        if time.monotonic() - self._polled < _POLL_SECONDS:
            return False
        self._polled = time.monotonic()
        return bool(self._store.check([key]))

    def exchange(self, value: Any, device: torch.device) -> list[Any]:
        """Another rank's tensors go to `device`, unless they were on its CPU."""

        def place(storage: Any, location: str) -> Any:
            return storage if location == "cpu" else storage.to(device=device)

        def load(file: io.BytesIO) -> Any:
            with file:
                file.seek(0)
                return torch.load(file, place, weights_only=False)

        with io.BytesIO() as own:
            torch.save(value, own, pickle_protocol=5)
            try:
                files = self._files(own)
            except BaseException:
                _out_of_step.add(self._group)
                self._post("left")
                raise
        return [value if rank == self.rank else load(file) for rank, file in enumerate(files)]

    def _files(self, own: io.BytesIO) -> list[io.BytesIO]:
        sizes = list(map(int, self._all(torch.tensor([own.tell()], device="cpu"))))
        files, step = [io.BytesIO() for _ in sizes], _BYTES_AT_ONCE // self.size
        own.seek(0)
        for start in range(0, max(sizes), step):
            piece = torch.zeros(min(step, max(sizes) - start), dtype=torch.uint8, device="cpu")
            own.readinto(piece.numpy().data)
            for rank, part in enumerate(self._all(piece)):
                if rank != self.rank:
                    files[rank].write(part[: max(0, sizes[rank] - start)].numpy().data)
        return files

    def _all(self, own: Tensor) -> list[Tensor]:
        parts = [torch.empty_like(own, device=self._device) for _ in range(self.size)]
        work, began = self._group.allgather([parts], [own.to(self._device)]), time.monotonic()
        try:
            while not work.is_completed():  # Ctrl-C would not end a plain wait
                if time.monotonic() > self._deadline:
                    raise TimeoutError
                if self._finds("left"):
                    raise ConnectionError(f"rank {int(self._store.get('left'))} failed, and did not wait for the rest")
                self._pause(min(0.02, (time.monotonic() - began) / 10))
            work.wait()
        except (RuntimeError, ConnectionError) as error:
            raise RuntimeError(f"Rank {self.rank} lost its connection to another rank: {error}") from None
        return [each.cpu() for each in parts]

    def _pause(self, seconds: float) -> None:
        try:
            time.sleep(seconds)
        except BaseException as error:
            if self._deadline < math.inf:
                raise
            self.interruption = error
            self.sound_alarm(is_urgent=True)
