"""MATLAB's datastores: data that is read a piece at a time."""

import copy
import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from testnet.core import checks
from testnet.core.errors import TestnetError, brief, invalid

ImageTransform = Callable[[], Callable[[Any], Any] | None]
"""Gives the network's own preprocessing of images, which may be costly to find."""


class Datastore(ABC):
    """Subclass it with `read`, `hasdata` and `reset`.

    A read gives the network's inputs and then the targets: of one observation, of a batch, or as a table.

    >>> class Squares(Datastore):
    ...     def reset(self):
    ...         self.next = 0
    ...
    ...     def hasdata(self):
    ...         return self.next < 3
    ...
    ...     def read(self):
    ...         self.next += 1
    ...         return [self.next], self.next**2
    >>> Squares().readall()
    [([1], 1), ([2], 4), ([3], 9)]
    """

    @property
    def is_indexable(self) -> bool:
        """Whether it has a length, and gives observations by position."""
        return False

    @property
    def decodes(self) -> bool:
        """Whether reading is mostly decoding, which several threads can do at once."""
        return False

    def arrays(self) -> list[Any] | None:
        """All its data, if that is arrays in memory with the observations first."""
        return None

    def marks_for_ranks(self) -> list[Any]:
        """Plain values that show which observations it has, and in what order, for ranks to compare."""
        return list(map(os.path.basename, getattr(self, "files", ())))  # folders may differ between machines

    def for_network(self, channels: int | None, transform: ImageTransform) -> Self:
        """This datastore, with its images as a network takes them."""
        return self

    @abstractmethod
    def read(self) -> Any:
        """The next piece of the data."""

    @abstractmethod
    def hasdata(self) -> bool:
        """Whether there is a piece left to read."""

    @abstractmethod
    def reset(self) -> None:
        """Go back to the start."""

    def __iter__(self) -> Iterator[Any]:
        """Every piece from the start. It reads a copy with containers of its own, so this datastore keeps its place."""
        reader = copy.copy(self)
        containers = {name: each for name, each in vars(self).items() if isinstance(each, list | dict | set | deque)}
        vars(reader).update({name: copy.copy(each) for name, each in containers.items()})
        reader.reset()
        while reader.hasdata():
            yield reader.read()

    def readall(self) -> Any:
        """A list of all the pieces."""
        return list(self)

    def preview(self) -> Any:
        """The first piece."""
        for piece in self:
            return piece
        raise TestnetError("preview: the datastore is empty.")


class IteratingDatastore(Datastore):
    """A datastore that is defined by its iteration."""

    _pieces: Iterator[Any] | None = None
    _ahead: tuple[Any, ...] = ()

    @abstractmethod
    def __iter__(self) -> Iterator[Any]: ...

    def reset(self) -> None:
        self._pieces, self._ahead = None, ()

    def hasdata(self) -> bool:
        if not self._ahead:
            self._pieces = self._pieces or ((piece,) for piece in self)
            self._ahead = next(self._pieces, ())
        return bool(self._ahead)

    def read(self) -> Any:
        if not self.hasdata():
            raise TestnetError("read: the datastore has no more data. Check hasdata(), or call reset().")
        (piece,), self._ahead = self._ahead, ()
        return piece


class IndexableDatastore(IteratingDatastore):
    """A datastore whose observations can be had by position. A read gives one observation."""

    @property
    def is_indexable(self) -> bool:
        return True

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, position: int) -> Any: ...

    @abstractmethod
    def _select(self, positions: NDArray[np.intp]) -> None:
        """Keep only these observations. It is called on a shallow copy, so replace attributes; do not edit them."""

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(len(self)))

    def subset(self, indices: Iterable[int] | Iterable[bool] | slice) -> Self:
        """A datastore of the observations at these positions, counted from 0, or where a mask is true."""
        try:
            chosen = indices if isinstance(indices, slice) else np.asarray(list(indices))
            positions = np.arange(len(self))[chosen if np.size(chosen) else slice(0)]  # type: ignore[arg-type]
        except (IndexError, TypeError) as error:
            raise invalid("indices", f"positions below {len(self)}, or a mask", brief(indices)) from error
        twin = copy.copy(self)
        twin.reset()
        twin._select(positions)
        return twin

    def partition(self, count: int, index: int) -> Self:
        """Part `index`, counted from 0, of `count` consecutive parts of about equal size."""
        if not checks.is_integer(index) or not 0 <= index < checks.positive_integer("count", count):
            raise invalid("index", f"a part from 0 to {count - 1}", brief(index))
        return self.subset(np.array_split(np.arange(len(self)), count)[index])

    def shuffle(self, seed: int | None = None) -> Self:
        """A datastore of the same observations in random order. Global generators are not used."""
        return self.subset(np.random.default_rng(seed).permutation(len(self)))
