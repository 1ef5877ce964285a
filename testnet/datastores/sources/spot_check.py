"""Find ranks whose own datasets give other items. A few are read, and only where what the datasets hold differs.

The attributes alone cannot tell: a cache, a log of reads or a machine's own folder rightly differs between ranks.
"""

import math
import os
import zlib
from collections import UserDict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from testnet.core.libraries import is_instance
from testnet.core.sharing import Gather, Share, checksum, disagreement, spread
from testnet.datastores.sources.datasets import landmarks

type Marks = dict[str, Any]
"""An item's plain values, by where they are in it."""
type Reader = Callable[[list[Any]], list[Marks]]
"""From positions to `marks_of` their items."""

_MOST_PARTS, _WIDEST = 2000, 64
_VALUES_OF_AN_ATTRIBUTE, _VALUES_OF_AN_ITEM = 256, 1 << 16
_REPEATS = 6
"""A part of the items that comes out the same so often, on every rank, is not random."""
_UNSEEN = ...
"""Stands for another library's array, table or image."""


class _Digest(NamedTuple):
    shape: tuple[int, ...]
    projection: float
    norm: float


def spot_check(dataset: Any, positions: Sequence[Any], read: Reader, share: Share) -> Callable[[], None] | None:
    """Make it before any item is read. All ranks call it, once they are known to agree on the positions."""
    if share.size == 1:
        return None
    held: list[Any] = [_UNSEEN]
    with suppress(Exception):  # it may hold anything, such as a lazy layer whose weights raise when touched
        held = [leaf for _, leaf in _leaves(dataset, _VALUES_OF_AN_ATTRIBUTE)]
    return partial(_compare, None if _UNSEEN in held else checksum(held), positions, read, share.gather)


def _compare(held: int | None, positions: Sequence[Any], read: Reader, gather: Gather) -> None:
    if set(gather(held)) == {held} and held is not None:
        return
    rows = [positions[at] for at in spread(len(positions))]
    if not any(_differences(gather(read(rows)))):
        return
    readings = gather(read(rows * _REPEATS))
    random = {
        part
        for own in readings
        for part, _, _ in _differences([own[at : at + len(rows)] for at in range(0, len(own), len(rows))])
    }
    for part, at, rank in _differences([own[: len(rows)] for own in readings]):
        if part not in random:
            raise disagreement(f"their data or its order: data[{rows[at]!r}]{part}, between ranks 0 and {rank}")


def marks_of(items: Iterable[Any]) -> list[Marks]:
    return [{part: _without_folder(leaf) for part, leaf in _leaves(item, _VALUES_OF_AN_ITEM)} for item in items]


def _without_folder(leaf: Any) -> Any:
    """A file is known by how it starts."""
    if isinstance(leaf, str) and os.path.isfile(leaf):
        with open(leaf, "rb") as file:
            return zlib.crc32(file.read(_VALUES_OF_AN_ITEM))
    return leaf


def _differences(readings: list[list[Marks]]) -> Iterator[tuple[str, int, int]]:
    """The part, the item and the reading, wherever one differs from the first."""
    for number, reading in enumerate(readings[1:], 1):
        for at, (first, other) in enumerate(zip(readings[0], reading, strict=True)):
            yield from ((part, at, number) for part in first | other if not _alike(first.get(part), other.get(part)))


def _alike(first: Any, other: Any) -> bool:
    if isinstance(first, _Digest) and isinstance(other, _Digest):
        return first.shape == other.shape and abs(first.projection - other.projection) <= 1e-5 * first.norm
    return first == other


def _leaves(whole: Any, values: int) -> Iterator[tuple[str, Any]]:
    """Plain values from all over it, the shallowest first, with the way to each."""
    waiting, seen = deque([("", whole)]), {}
    for _ in range(_MOST_PARTS):
        if not waiting:
            return
        way, value = waiting.popleft()
        if isinstance(value, str | os.PathLike):
            yield way, str(value)
        elif isinstance(value, bytes):
            yield way, zlib.crc32(value[:values])
        elif isinstance(value, int):
            yield way, int(value)
        elif _is_foreign(value):
            yield way, _UNSEEN
        elif (picked := _picked(value, values)) is None:
            if id(value) not in seen:
                seen[id(value)] = value  # kept, so that nothing else gets its id
                waiting.extend((way + step, part) for step, part in _parts(value))
        elif picked.dtype.kind in "biuf":
            numbers = np.nan_to_num(picked.astype(float), posinf=1, neginf=-1).clip(-1e100, 1e100)
            projection, shape = numbers @ np.cos(np.arange(len(numbers))), getattr(value, "shape", ())
            yield way, _Digest(tuple(shape), float(projection), float(np.linalg.norm(numbers)))
        else:
            waiting.extend((way + step, part) for step, part in _parts(picked.tolist()))


def _is_foreign(value: Any) -> bool:
    known = isinstance(value, Tensor | np.ndarray | np.generic) or is_instance(value, "pandas", "DataFrame", "Series")
    has_values = any(hasattr(type(value), name) for name in ("shape", "__array__", "__array_interface__"))
    return has_values and not (known or is_instance(value, "datasets", "Dataset"))


def _picked(value: Any, most: int) -> Any:
    """Some of the values of an array or of a list of numbers, in a row. None of anything else."""

    def places(count: int) -> Any:
        return np.linspace(0, count - 1, min(count, most)).round().astype(np.int64)

    if isinstance(value, Tensor):
        if value.layout != torch.strided or value.is_nested or value.is_meta or value.is_quantized:
            return None
        where = np.unravel_index(places(value.numel()), value.shape or (1,))
        return torch.atleast_1d(value.detach())[where].cpu().real.double().numpy()
    if isinstance(value, np.ndarray | np.generic | float):
        return np.asarray(value).flat[places(np.size(value))]
    entries = [value[at] for at in places(len(value))] if type(value) is list else []
    return np.array(entries) if entries and all(isinstance(each, int | float) for each in entries) else None


def _parts(value: Any) -> Iterable[tuple[str, Any]]:
    """Of a long container only a few, and of any other object its attributes, since indexing it may read a file."""
    if isinstance(value, type | FunctionType | ModuleType):
        return ()
    if is_instance(value, "pandas", "DataFrame", "Series"):
        return _parts(value.iloc[spread(len(value))].to_numpy().tolist())
    if is_instance(value, "datasets", "Dataset"):
        return _parts(landmarks(value))
    if isinstance(value, dict | UserDict):
        if len(value) <= _WIDEST and all(isinstance(key, str) for key in value):
            return [(f"[{key!r}]", each) for key, each in value.items()]
        return _parts(list(islice(value.items(), 0, None, math.ceil(len(value) / 9))))
    if type(value) in (set, frozenset):
        return _parts(list(islice(value, 9)))
    if type(value) in (list, range) or isinstance(value, tuple):
        return [(f"[{at}]", value[at]) for at in (range(len(value)) if len(value) <= 16 else spread(len(value)))]
    state = object.__getstate__(value)
    attributes: Any = (state[0] or {}) | state[1] if isinstance(state, tuple) else state or {}
    return [(f".{name}", each) for name, each in islice(attributes.items(), _WIDEST)]
