"""Bring whatever array the caller has into one of two forms: numbers, or coded names."""

from collections.abc import Hashable
from dataclasses import dataclass
from numbers import Number
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from testnet.core.checks import python_scalar
from testnet.core.errors import brief, invalid
from testnet.core.libraries import is_instance

Array = NDArray[Any] | Tensor
MISSING = -1
"""The code of a missing name."""


@dataclass(eq=False)
class Levels:
    """The names that codes stand for. Those of a stream grow as it is read."""

    names: tuple[Hashable, ...]
    declared: bool
    """Whether the order is a categorical's own."""
    grows: bool = False

    def absorb(self, codes: Array, own: Levels) -> Array:
        """`codes`, which stand for `own`, as codes of these levels."""
        if own.names == self.names[: len(own.names)]:
            return codes
        known = dict(zip(self.names, range(len(self.names)), strict=True))
        table = np.array([*(known.setdefault(name, len(known)) for name in own.names), MISSING])
        # Categoricals that each list only their own values declare no order for the whole.
        self.declared &= len(known) == len(self.names)
        self.names = tuple(known)
        return table[codes]


def as_array(value: Any, argument: str) -> tuple[Array, Levels | None]:
    """An array of numbers, or of codes with their levels. Arrays of numbers are never copied."""
    if is_instance(value, "pandas", "Series", "Index", "Categorical"):
        if str(value.dtype) == "category":
            categorical = getattr(value, "array", value)
            return categorical.codes, Levels(tuple(categorical.categories.tolist()), declared=True)
        if str(value.dtype) in ("str", "string"):
            codes, names = value.factorize()
            return codes, Levels(tuple(names.tolist()), declared=False)
        value = value.to_numpy()
    if isinstance(value, Tensor):
        if value.is_nested or value.layout != torch.strided:
            raise invalid(argument, "a dense tensor", f"layout {value.layout}", "Convert it with to_dense().")
        return value.detach(), None
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        value = np.where(np.ma.getmaskarray(value), np.array(None), value.data)
    array = _stack(value, argument) if isinstance(value, list | tuple) else np.asarray(value)
    if isinstance(array, Tensor) or array.dtype.kind in "biufc":
        return array, None
    if array.dtype.kind not in "OUST":
        raise invalid(argument, "numbers or names", f"dtype {array.dtype}", "Convert them to numbers.")
    return _code(array, argument)


def _stack(items: Any, argument: str) -> Array:
    try:
        if items and isinstance(items[0], Tensor):
            return torch.stack(list(items)).detach()
        array = np.asarray(items)
    except (ValueError, RuntimeError, TypeError) as error:
        raise invalid(argument, "items of one shape", "items that differ", "Pass one array.") from error
    # NumPy would write a NaN among names as the name "nan".
    return np.array(items, dtype=object) if array.dtype.kind in "US" else array


def _is_missing(item: Any) -> bool:
    return item is None or is_instance(item, "pandas.api.typing", "NAType") or item != item


def _code(array: NDArray[Any], argument: str) -> tuple[Array, Levels | None]:
    items = array.ravel().tolist()
    try:
        distinct = dict.fromkeys(items, MISSING)
    except TypeError as error:
        raise invalid(argument, "an array of numbers or names", brief(items[0]), "Pass one array.") from error
    present = [item for item in distinct if not _is_missing(item)]
    if all(isinstance(item, Number | np.bool_) for item in present):
        return np.array([np.nan if _is_missing(item) else item for item in items]).reshape(array.shape), None
    for item in present:
        if not isinstance(item, str | bytes):
            raise invalid(argument, "an array of numbers or of names", brief(item), "Pass one of the two.")
    distinct.update((item, code) for code, item in enumerate(present))
    codes = np.fromiter(map(distinct.__getitem__, items), np.int32, len(items))
    return codes.reshape(array.shape), Levels(tuple(map(_text, present)), declared=False)


def _text(name: str | bytes) -> str:
    return name.decode() if isinstance(name, bytes) else python_scalar(name)


def as_tensor(array: Array) -> Tensor:
    """A tensor on the same memory, where torch can share it."""
    if not isinstance(array, Tensor):
        if array.dtype.char in "gG":  # torch has no long double
            array = array.astype(np.float64 if array.dtype.kind == "f" else np.complex128)
        odd_strides = any(each < 0 or each % array.itemsize for each in array.strides)
        if odd_strides or not array.flags.writeable or not array.dtype.isnative:
            array = np.array(array, dtype=array.dtype.newbyteorder("="))
        array = torch.from_numpy(array)
    # Torch can store these types, but has few operations on them.
    return array.long() if array.dtype in (torch.uint16, torch.uint32, torch.uint64) else array
