"""MATLAB's files, as the values that `testnet` accepts."""

import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from testnet.core.errors import TestnetError
from testnet.core.guards import check_unpacked, reading
from testnet.core.libraries import is_instance, require
from testnet.core.writing import as_path

_HEADER_BYTES = 128
_COMPRESSED = 15
_BYTE_ORDERS = {b"\x00\x01IM": "<", b"\x01\x00MI": ">"}


def loadmat(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The variables of a MAT-file of version 7 or 7.3, by name. Numeric arrays keep MATLAB's shape.

    A vector of cells becomes a list, a categorical vector a pandas Categorical, a table a DataFrame,
    a struct a dict, a struct array a dict of lists, and text a str.

    >>> path = getfixture("tmp_path") / "test.mat"
    >>> require("matio", "matlab", "This example").save_to_mat(path, {"x": np.ones((3, 1))})
    >>> loadmat(path)["x"].shape
    (3, 1)
    """
    path = as_path(path)
    with reading(path, "a MAT-file"):
        matio = require("matio", "matlab", "Reading a .mat file")
        check_unpacked(path, _declared_size(path))
        variables = matio.load_from_mat(str(path))
        for name, value in variables.items():
            # mat-io gives real text as an array, and a bare str in place of a variable that it cannot read.
            if isinstance(value, str) and value.startswith("Read error"):
                raise TestnetError(f"{path}: the variable {name!r} is damaged ({value}).")
        return {name: _plain(value) for name, value in variables.items() if not name.startswith("__")}


def _declared_size(path: Path) -> int:
    h5py = require("h5py", "matlab", "Reading a .mat file")
    if not h5py.is_hdf5(path):
        return sum(_v7_sizes(path))
    sizes: list[int] = []
    with h5py.File(path, "r") as file:
        file.visititems(lambda _, item: sizes.append(getattr(item, "nbytes", 0)))
    return sum(sizes)


def _v7_sizes(path: Path) -> Iterator[int]:
    """Each variable starts with its type and size. A compressed one has its unpacked size in its first 8 bytes."""
    end = path.stat().st_size
    with path.open("rb") as file:
        order = _BYTE_ORDERS.get(file.read(_HEADER_BYTES)[-4:])
        if order is None:
            raise ValueError("it has no header of version 7 or 7.3")
        while tag := file.read(8):
            kind, size = struct.unpack(f"{order}II", tag)
            following = file.tell() + size
            if following > end or not size:
                raise EOFError("a variable is incomplete")
            if kind == _COMPRESSED:
                _, size = struct.unpack(f"{order}II", zlib.decompressobj().decompress(file.read(1024), 8))
            yield size
            file.seek(following)


def _plain(value: Any) -> Any:
    if is_instance(value, "pandas", "Categorical"):
        return _categorical(value)
    if is_instance(value, "pandas", "DataFrame"):
        return _table(value)
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype.names:
        return _struct(value)
    if value.dtype.kind in "UT":
        return _text(value)
    return _cells(value) if value.dtype == object else value


def _is_vector(array: Any) -> bool:
    return 0 in array.shape or sum(size > 1 for size in array.shape) <= 1


def _categorical(value: Any) -> Any:
    flat = type(value).from_codes(value.codes.ravel(), dtype=value.dtype)
    return flat if _is_vector(value) else np.asarray(flat, dtype=object).reshape(value.shape)


def _table(frame: Any) -> Any:
    for name in frame.columns[frame.dtypes == "object"]:
        frame[name] = frame[name].map(_plain)
    return frame


def _struct(array: Any) -> dict[str, Any]:
    fields = {name: [_plain(item) for item in array[name].ravel(order="F")] for name in array.dtype.names}
    return {name: items[0] for name, items in fields.items()} if array.size == 1 else fields


def _text(array: Any) -> Any:
    if array.dtype.kind == "U" and array.size > 1:
        array = np.char.rstrip(array)  # MATLAB pads the rows of a char matrix with spaces.
    if array.size == 1 or (not array.size and array.dtype.kind == "U"):
        return array.item() if array.size else ""
    return array.ravel().tolist() if _is_vector(array) else array.astype(object)


def _cells(array: Any) -> Any:
    if _is_vector(array):
        return [_plain(item) for item in array.flat]
    cells = np.empty(array.shape, dtype=object)
    for position in np.ndindex(array.shape):
        cells[position] = _plain(array[position])
    return cells
