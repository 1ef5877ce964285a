"""Send each rank's bytes to all the others, over the caller's process group or one of our own."""

import ctypes
import io
import itertools
import math
import os
import threading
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
_ONE_EXCHANGE = threading.Lock()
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
        self._call, self._device = next(_calls), torch.device("cpu")
        if dist.is_available() and dist.is_initialized():
            self._group, store = dist.group.WORLD, dist.distributed_c10d._get_default_store()
            if "cpu" not in dist.get_backend_config():
                self._device = torch.device(dist.get_backend_config().partition(":")[0], local_index())
        elif dist.is_available() and {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= set(os.environ):
            self._group, store = _own_group()
        else:
            raise TestnetError("distributed: there are no ranks. Start the program with torchrun, or leave it out.")
        self._store = dist.PrefixStore(f"{_prefix()}/call/{self._call}", store)
        self.rank, self.size = self._group.rank(), self._group.size()
        self._polled, self._deadline = time.monotonic(), math.inf

    def hurry(self) -> None:
        """From now on the others are waited for only briefly."""
        self._deadline = min(self._deadline, time.monotonic() + _PATIENCE_SECONDS)

    def post(self, key: str) -> None:
        with suppress(RuntimeError):  # the store may have ended with another rank
            self._store.set(key, str(self.rank))

    def finds(self, key: str) -> bool:
        """Whether any rank has posted it. It looks only now and then, so it can be asked often."""
        if time.monotonic() - self._polled < _POLL_SECONDS:
            return False
        self._polled = time.monotonic()
        return bool(self._store.check([key]))

    def exchange(self, own: io.BytesIO, status: int) -> tuple[list[int], list[io.BytesIO]]:
        """Every rank's status, and the other ranks' bytes."""
        with _ONE_EXCHANGE, own:
            if self._group in _out_of_step:
                raise RuntimeError("distributed: an earlier call broke off between the ranks. Start them again.")
            if self._device.type != "cpu":
                torch.accelerator.set_device_index(self._device.index)  # each thread has its own
            try:
                headers = torch.stack(self._all(torch.tensor([self._call, status, own.tell()], device="cpu")))
                calls, statuses, sizes = headers.T.tolist()
                if len(set(calls)) > 1:
                    raise RuntimeError(f"distributed: the ranks are in different calls, {calls}. Start them again.")
                return statuses, self._files(own, sizes)
            except BaseException:
                _out_of_step.add(self._group)
                # Gloo's destructor would wait for what is pending, and so keep the process from ending.
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._group))
                self.post("left")
                raise

    def _files(self, own: io.BytesIO, sizes: list[int]) -> list[io.BytesIO]:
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
            while not work.is_completed():
                if time.monotonic() > self._deadline:
                    raise TimeoutError
                if self.finds("left"):
                    raise ConnectionError(f"rank {int(self._store.get('left'))} failed, and did not wait for the rest")
                time.sleep(min(0.02, (time.monotonic() - began) / 10))
            work.wait()
        except (RuntimeError, ConnectionError) as error:
            raise RuntimeError(f"Rank {self.rank} lost its connection to another rank: {error}") from None
        return [each.cpu() for each in parts]
