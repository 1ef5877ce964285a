"""Datastores that are made of others."""

import copy
import inspect
from collections.abc import Callable, Iterator, Mapping
from itertools import zip_longest
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from testnet.core import checks
from testnet.core.errors import TestnetError, brief, invalid
from testnet.core.libraries import is_instance
from testnet.core.signatures import signature_of
from testnet.datastores.base import Datastore, ImageTransform, IndexableDatastore
from testnet.datastores.sources.given import is_array


def parts_of(item: Any) -> tuple[Any, ...]:
    return item if isinstance(item, tuple) else (item,)


def observations(store: Datastore) -> Iterator[Any]:
    """A datastore's observations one by one, also if it reads tables, lists of rows or batches."""
    for piece in store:
        if store.is_indexable:
            yield piece
        elif is_instance(piece, "pandas", "DataFrame"):
            yield from piece.iloc[:, 0] if piece.shape[1] == 1 else piece.to_numpy()
        elif isinstance(piece, list) and all(isinstance(row, tuple | Mapping) for row in piece):
            yield from piece
        elif (
            isinstance(piece, tuple)
            and len(piece) > 1
            and all(map(is_array, piece))
            and is_array(piece[0][0])
            and len(set(map(len, piece))) == 1
        ):
            yield from zip(*piece, strict=True)
        else:
            yield piece


class _Composed(IndexableDatastore):
    """It has a length and positions if all its parts do."""

    underlying_datastores: list[Any]

    def __init__(self, stores: tuple[Any, ...]) -> None:
        if not stores or not all(isinstance(store, Datastore) for store in stores):
            raise invalid(type(self).__name__, "datastores", brief(stores), "Wrap an array in ArrayDatastore.")
        self.underlying_datastores = list(stores)
        if self.is_indexable and len({len(store) for store in stores}) > 1:
            raise invalid(type(self).__name__, "datastores of one length", [len(store) for store in stores])

    @property
    def is_indexable(self) -> bool:
        return all(store.is_indexable for store in self.underlying_datastores)

    @property
    def decodes(self) -> bool:
        return any(store.decodes for store in self.underlying_datastores)

    @property
    def locate(self) -> Callable[[int], str] | None:
        """A function from a position to its file, if one of the parts has files."""
        return next(filter(None, (getattr(store, "locate", None) for store in self.underlying_datastores)), None)

    def __len__(self) -> int:
        if not self.is_indexable:
            raise TypeError("this datastore has no length, since one of its parts is a stream")
        return len(self.underlying_datastores[0])

    def marks_for_ranks(self) -> list[Any]:
        return [store.marks_for_ranks() for store in self.underlying_datastores]

    def _select(self, positions: NDArray[np.intp]) -> None:
        self.underlying_datastores = [store.subset(positions) for store in self.underlying_datastores]

    def for_network(self, channels: int | None, transform: ImageTransform) -> Self:
        twin = copy.copy(self)
        twin.underlying_datastores = [store.for_network(channels, transform) for store in self.underlying_datastores]
        return twin


class CombinedDatastore(_Composed):
    """An observation of each datastore, side by side. As in MATLAB, images come without their folders' labels.

    >>> from testnet.datastores import ArrayDatastore
    >>> combine(ArrayDatastore([1, 2]), ArrayDatastore(["a", "b"])).readall()
    [(1, 'a'), (2, 'b')]
    """

    def __init__(self, *datastores: Datastore) -> None:
        super().__init__(datastores)
        images = (is_instance(store, "testnet.datastores.images", "ImageDatastore") for store in datastores)
        self._kept = [slice(1 if each else None) for each in images]

    def _joined(self, items: Any) -> tuple[Any, ...]:
        return tuple([part for item, kept in zip(items, self._kept, strict=True) for part in parts_of(item)[kept]])

    def __getitem__(self, position: int) -> tuple[Any, ...]:
        return self._joined([store[position] for store in self.underlying_datastores])

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        ended = object()
        for position, items in enumerate(zip_longest(*map(observations, self.underlying_datastores), fillvalue=ended)):
            if any(item is ended for item in items):
                raise TestnetError(
                    f"combine: expected datastores of one length, but one ends after {position} observations."
                )
            yield self._joined(items)

    def arrays(self) -> list[Any] | None:
        parts = [store.arrays() for store in self.underlying_datastores]
        return [array for part in parts for array in part] if all(parts) else None


class TransformedDatastore(_Composed):
    """A function of each piece that a datastore reads. A function of several parameters gets the piece's parts.

    >>> from testnet.datastores import ArrayDatastore
    >>> transform(ArrayDatastore([1, 2], ["a", "b"]), lambda x, label: (10 * x, label)).readall()
    [(10, 'a'), (20, 'b')]
    """

    def __init__(self, datastore: Datastore, function: Callable[..., Any]) -> None:
        super().__init__((datastore,))
        self.function = checks.function("transform", function)
        try:
            parameters = signature_of(getattr(function, "forward", function)).parameters.values()
        except ValueError:  # a built-in
            parameters = inspect.Signature().parameters.values()
        self._spreads = sum(each.default is each.empty and each.kind < each.VAR_POSITIONAL for each in parameters) > 1

    def _apply(self, piece: Any) -> Any:
        # The function may work in place, and an array's observations are views of the caller's data.
        parts = [each.clone() if hasattr(each, "clone") else copy.copy(each) for each in parts_of(piece)]
        return (
            self.function(*parts)
            if self._spreads
            else self.function(tuple(parts) if isinstance(piece, tuple) else parts[0])
        )

    def __getitem__(self, position: int) -> Any:
        return self._apply(self.underlying_datastores[0][position])

    def __iter__(self) -> Iterator[Any]:
        return (self._apply(piece) for piece in self.underlying_datastores[0])

    def for_network(self, channels: int | None, transform: ImageTransform) -> Self:
        """The function is the caller's own preprocessing, so the network's is left out."""
        return super().for_network(None, lambda: None)


def combine(*datastores: Datastore) -> CombinedDatastore:
    """Read several datastores side by side: see `CombinedDatastore`.

    >>> from testnet.datastores import ArrayDatastore
    >>> combine(ArrayDatastore([1, 2]), ArrayDatastore([3, 4]), ArrayDatastore(["a", "b"])).preview()
    (1, 3, 'a')
    """
    return CombinedDatastore(*datastores)


def transform(datastore: Datastore, function: Callable[..., Any]) -> TransformedDatastore:
    """Apply a function to whatever a datastore reads: see `TransformedDatastore`.

    >>> from testnet.datastores import ArrayDatastore
    >>> transform(ArrayDatastore([-1, 2]), abs).readall()
    [1, 2]
    """
    return TransformedDatastore(datastore, function)
