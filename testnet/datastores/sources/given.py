"""One input or target as the caller passed it: an array, or a list with an array for each observation."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from testnet.core.batch import Column, Key, stacked
from testnet.core.errors import brief, invalid
from testnet.core.libraries import is_instance
from testnet.formats.arrays import MISSING, Array, Levels, as_array, as_tensor
from testnet.formats.formatted import dlarray
from testnet.formats.parser import fit_format

Observations = Array | list[Tensor]
_SMALL_CELL = 4096
"""With up to this many elements, an observation is copied sooner than it is looked at in Python."""


@dataclass(frozen=True)
class Listed:
    """Marks values that are known to hold the observations in turn, whatever a format says of B."""

    values: Any


class _Cells(list[Any]):
    """Arrays that become tensors only as they are read: a tensor for each of them would take 500 bytes."""

    are_alike = False
    """Whether they are all plain numbers of one type, shape and dtype."""

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        if not isinstance(index, slice):
            return as_tensor(found)
        if self.are_alike and found and math.prod(found[0].shape) <= _SMALL_CELL:
            return as_tensor(torch.stack(found) if isinstance(found[0], Tensor) else np.array(found))
        return list(map(as_tensor, found))


def members(value: Any) -> dict[Key, Any]:
    """The inputs or targets in `value`: a dict's by name, a tuple's by position, or else itself."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple) and not all(map(np.isscalar, value)):
        return dict(enumerate(value))
    return {0: value}


def is_column(value: Any) -> bool:
    return is_instance(value, "datasets.arrow_dataset", "Column")


def feature_labels(feature: Any) -> Any:
    """The names of a Hugging Face ``ClassLabel``, or of a list of them; else None."""
    return getattr(getattr(feature, "feature", feature), "names", None)


def is_array(value: Any) -> bool:
    """Whether it has at least one axis."""
    return isinstance(value, list | tuple | range) or len(getattr(value, "shape", ())) > 0


@dataclass(frozen=True)
class Given:
    values: Observations
    levels: Levels | None
    format: str | None
    listed: bool
    """Whether the observations are known to come first."""

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.values), *self.values[0].shape) if isinstance(self.values, list) else tuple(self.values.shape)

    @property
    def dtype(self) -> torch.dtype:
        if isinstance(self.values, list):
            cells = self.values[:1] if getattr(self.values, "are_alike", False) else self.values
            kinds = {each.dtype: each for each in cells}.values()
            return functools.reduce(torch.promote_types, (as_tensor(each).dtype for each in kinds))
        return as_tensor(self.values[:0]).dtype

    def count(self, letters: str) -> int:
        """The number of observations, were this the format."""
        return self.shape[letters.index("B")] if "B" in letters else 1

    def observations(self, letters: str) -> Observations:
        """A view with the observations along the first axis."""
        if isinstance(self.values, list) or letters.startswith("B"):
            return self.values
        if "B" not in letters:
            return self.values[None]
        axis = letters.index("B")
        return self.values.movedim(axis, 0) if isinstance(self.values, Tensor) else np.moveaxis(self.values, axis, 0)


def column(observations: Observations, span: slice = slice(None)) -> Column:
    return observations[span] if isinstance(observations, list) else as_tensor(observations[span])


def read_given(value: Any, letters: str | None, argument: str, start: int = 0, stack: bool = False) -> Given:
    """`start` is the position of its first observation. With `stack`, a list of equal shapes becomes a tensor."""
    option = "input_data_formats" if argument == "data" else "target_data_formats"
    listed = isinstance(value, Listed)
    value = value.values if listed else value
    if is_column(value):
        value = value[:]
    if is_instance(value, "pandas", "Series") and value.dtype == object:
        value = value.to_numpy()
    if isinstance(value, np.ndarray) and value.dtype == object and value.size == max(value.shape, default=0) > 0:
        value = list(value.flat) if is_array(value.flat[0]) else value
    cells = isinstance(value, list) and bool(value) and is_array(value[0])
    own = (
        getattr(value[0] if cells else value, "dims", None)
        if isinstance(value[0] if cells else value, dlarray)
        else None
    )

    values: Observations
    if cells:
        values, levels = _read_cells(value, argument, start)
        values = stacked(values[:]) if stack else values
    else:
        values, levels = _read_array(value.extractdata() if isinstance(value, dlarray) else value, argument)
    given = Given(values, levels, None, listed or cells)
    if 0 in given.shape:
        raise invalid(argument, "at least one observation", f"an empty array of shape {given.shape}")
    fit = _fit_listed if given.listed else fit_format
    own, letters = (each and fit(each, given.shape, option) for each in (own, letters))
    if own and letters and own != letters:
        raise invalid(option, f"the dlarray's own format {own!r}", repr(letters), "Leave one of them out.")
    return Given(values, levels, own or letters or None, given.listed)


def _fit_listed(letters: str, shape: tuple[int, ...], option: str) -> str:
    """The format of a list's observations may include B or leave it out."""
    if "B" in letters and len(letters) == len(shape) - 1 and shape[1 + letters.index("B")] == 1:
        letters = letters.replace("B", "U")
    return "B" + fit_format(letters.replace("B", ""), shape[1:], option)


def _read_array(value: Any, argument: str) -> tuple[Array, Levels | None]:
    if not isinstance(value, list | tuple | range) and not hasattr(value, "__array__"):
        if argument == "data" or not np.isscalar(value):
            fix = "docs/data.md lists the kinds of data." if argument == "data" else ""
            raise invalid(argument, "an array, a tensor, or a list, tuple or dict of them", brief(value), fix)
        value = [value]
    array, levels = as_array(value, argument)
    return array if array.ndim else array[None], levels


def _are_alike(cells: list[Any]) -> bool:
    first = cells[0]
    if set(map(type, cells)) not in ({np.ndarray}, {Tensor}) or 0 in first.shape:
        return False
    if isinstance(first, Tensor):
        is_plain = first.layout == torch.strided and not any(map(attrgetter("requires_grad"), cells))
    else:
        is_plain = first.dtype.kind in "biufc"
    return is_plain and all(len(set(map(attrgetter(name), cells))) == 1 for name in ("shape", "dtype"))


def _read_cells(cells: list[Any], argument: str, start: int) -> tuple[list[Tensor], Levels | None]:
    if set(map(type, cells)) == {list} and set(map(type, chain.from_iterable(cells))) in ({int}, {float}):
        cells = list(map(np.array, cells))
    if _are_alike(cells):
        tensors = _Cells(cells)
        tensors.are_alike = True
        return tensors, None
    tensors, axes = _Cells(), None
    levels: Levels | None = None
    for position, cell in enumerate(cells, start):
        own = None
        is_plain = (
            cell.dtype.kind in "biufc" if type(cell) is np.ndarray else type(cell) is Tensor and not cell.requires_grad
        )
        if not is_plain:
            cell, own = as_array(cell.extractdata() if isinstance(cell, dlarray) else cell, argument)
            if own is not None:
                levels = levels or Levels(own.names, own.declared)
                cell = levels.absorb(cell, own)
            elif levels is not None and np.isnan(np.asarray(cell)).all():
                cell, own = np.full(cell.shape, MISSING), levels
            cell = as_tensor(cell)
        if 0 in cell.shape:
            raise invalid(
                argument, "at least one element in each observation", f"shape {tuple(cell.shape)}", at=position
            )
        axes = cell.ndim if axes is None else axes
        if position > start and (cell.ndim != axes or (own is None) != (levels is None)):
            got = f"{'numbers' if own is None else 'names'} of shape {tuple(cell.shape)}"
            raise invalid(argument, f"the kind and the {axes} axes of the first observation", got, at=position)
        tensors.append(cell)
    return tensors, levels
