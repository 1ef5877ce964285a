"""Arrays as a datastore."""

import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from testnet.core import checks
from testnet.core.errors import brief, invalid
from testnet.core.libraries import is_instance
from testnet.core.sharing import sampled, spread
from testnet.core.spelling import any_spelling
from testnet.datastores.base import IndexableDatastore
from testnet.formats.formatted import dlarray


class ArrayDatastore(IndexableDatastore):
    """The slices of one or several arrays along ``iteration_dimension``, counted from 0. Nothing is copied.

    That axis is by default a dlarray's B, else the first. Lists, and arrays with one axis, go by their items.

    >>> import numpy as np
    >>> store = ArrayDatastore(np.eye(3), ["a", "b", "c"])
    >>> len(store), store.read()
    (3, (array([1., 0., 0.]), 'a'))
    """

    @any_spelling
    def __init__(
        self,
        *arrays: Any,
        iteration_dimension: int | None = None,
    ) -> None:
        arrays = arrays[0] if len(arrays) == 1 and isinstance(arrays[0], tuple) else arrays
        self._arrays = [_observations_first(each, iteration_dimension) for each in arrays]
        counts = [len(each) for each in self._arrays]
        if len(set(counts)) != 1:
            raise invalid("ArrayDatastore", "arrays with as many observations each", counts)
        self._positions: NDArray[np.intp] | None = None

    def __len__(self) -> int:
        return len(self._arrays[0] if self._positions is None else self._positions)

    def __getitem__(self, position: int) -> Any:
        position = position if self._positions is None else int(self._positions[position])
        items = [_item(each, position) for each in self._arrays]
        return items[0] if len(items) == 1 else tuple(items)

    def _select(self, positions: NDArray[np.intp]) -> None:
        self._positions = positions if self._positions is None else self._positions[positions]

    def marks_for_ranks(self) -> list[Any]:
        """Its positions, and some of its numbers."""
        parts = [_item(each, at) for each in self._arrays for at in spread(len(each))]
        numbers = [each for each in parts if isinstance(each, Tensor | np.ndarray | np.number | int | float)]
        positions = self._positions is not None and zlib.crc32(np.ascontiguousarray(self._positions))
        return [positions, *(sampled(each if isinstance(each, Tensor) else np.asarray(each)) for each in numbers)]

    def arrays(self) -> list[Any] | None:
        return self._arrays if self._positions is None else None


def _item(array: Any, position: int) -> Any:
    if type(array) is np.ndarray:
        return array[position]
    if isinstance(array, dlarray):
        return dlarray(array.extractdata()[position], array.dims[1:] or None)
    # One label alone would lose the order of its categories.
    return array[[position]] if is_instance(array, "pandas", "Categorical") else array[position]


def _observations_first(array: Any, axis: int | None) -> Any:
    letters = array.dims if isinstance(array, dlarray) else ""
    array = array.extractdata() if isinstance(array, dlarray) else array
    if is_instance(array, "pandas", "Series", "DataFrame"):
        array = array.array if str(getattr(array, "dtype", "")) == "category" else array.to_numpy()
    if isinstance(array, list) or len(getattr(array, "shape", ())) == 1:
        return array
    if not isinstance(array, np.ndarray | Tensor) or not array.ndim:
        raise invalid("ArrayDatastore", "an array, a tensor or a list", brief(array))
    axis = max(letters.find("B"), 0) if axis is None else checks.axis_of(array.ndim)("iteration_dimension", axis)
    moved = array.movedim(axis, 0) if isinstance(array, Tensor) else np.moveaxis(array, axis, 0)
    return dlarray(moved, "B" + (letters[:axis] + letters[axis + 1 :]).replace("B", "U")) if letters else moved
