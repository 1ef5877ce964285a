"""Regroup batches into blocks of a fixed number of observations, whatever size the forward calls had."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor


class Blocks:
    """A block also ends where the observations' shapes change."""

    def __init__(self, size_for: Callable[[Tensor], int], consume: Callable[[list[Tensor]], None]) -> None:
        """`size_for` gets the first tensor. `consume` must copy what it keeps: the next block may take its memory.

        It is a method of the owner, held weakly so that the owner's memory is freed as the call ends.
        """
        self._size_for = size_for
        self._consumer: Callable[[], Any] = weakref.WeakMethod(consume)
        self._kinds: list[object] = []
        self._buffers: list[Tensor] = []
        self._size = self._count = 0

    def add(self, tensors: Sequence[Tensor]) -> None:
        """Each tensor has the same observations along its first axis."""
        kinds: list[object] = [(each.shape[1:], each.dtype) for each in tensors]
        if kinds != self._kinds:
            self.flush()
            self._kinds, self._buffers, self._size = kinds, [], self._size_for(tensors[0])
        start, count = 0, tensors[0].shape[0]
        while start < count:
            taken = min(self._size - self._count, count - start)
            piece = list(tensors) if taken == count else [each[start : start + taken] for each in tensors]
            start += taken
            if taken == self._size:
                self._consumer()(piece)
                continue
            self._buffers = self._buffers or [each.new_empty(self._size, *each.shape[1:]) for each in piece]
            for buffer, each in zip(self._buffers, piece, strict=True):
                buffer[self._count : self._count + taken] = each
            self._count += taken
            if self._count == self._size:
                self.flush()

    def flush(self) -> None:
        count, self._count = self._count, 0
        if count:
            self._consumer()([buffer[:count] for buffer in self._buffers])
