"""What shows which observations a dataset has, without running the caller's code on another rank's items."""

import itertools
import os
from collections import UserDict
from collections.abc import Iterator, Sized
from dataclasses import fields, is_dataclass
from numbers import Integral, Number
from typing import Any

import numpy as np
from torch import Tensor, strided
from torch.utils import data as torchdata

from testnet.core.libraries import is_instance
from testnet.core.sharing import checksum, sampled, spread
from testnet.datastores.base import Datastore
from testnet.datastores.sources.datasets import file_of

_DEEPEST, _WIDEST = 6, 64
"""How far to look into what a dataset holds."""


def landmarks(dataset: Any) -> list[Any]:
    """Of the kinds whose insides are known."""
    if isinstance(dataset, torchdata.Subset):
        return [
            [sampled(np.asarray(dataset.indices[at])) for at in spread(len(dataset.indices))],
            landmarks(dataset.dataset),
        ]
    if isinstance(dataset, torchdata.ConcatDataset):
        return list(map(landmarks, dataset.datasets))
    if isinstance(dataset, torchdata.TensorDataset):
        return [sampled(each[at]) for each in dataset.tensors if each.layout == strided for at in spread(len(each))]
    if is_instance(dataset, "torchvision.datasets.folder", "DatasetFolder"):
        return [os.path.basename(file_of(dataset, at)) for at in spread(len(dataset.samples))]
    if is_instance(dataset, "datasets", "Dataset"):
        from testnet.datastores.sources.arrow import some_rows

        return some_rows(dataset)
    return dataset.marks_for_ranks() if isinstance(dataset, Datastore) else []


def holdings(dataset: Any) -> dict[str, int]:
    """Checksums of what any kind holds for each item, such as a file, an index or a row, by the attribute's name."""
    return {f"the contents or order of {name}": checksum(marks) for name, marks in _held(dataset, "data", len(dataset))}


def _held(value: Any, name: str, count: int, outer: tuple[int, ...] = ()) -> Iterator[tuple[str, list[Any]]]:
    """`count` is the length of the dataset that holds it, and `outer` are the ids of all that do."""
    if id(value) in outer or len(outer) > _DEEPEST:
        return
    parts: dict[str, Any] = {}
    if _is_column(value) and len(value) == count and (marks := _distinct_marks(value)):
        yield name, marks
    elif _is_dataset(value) or not outer:
        if len(value) >= count:
            yield name, landmarks(value)
            parts, count = {f".{key}": each for key, each in getattr(value, "__dict__", {}).items()}, len(value)
    elif isinstance(value, dict | UserDict) and len(value) <= _WIDEST:
        parts = {f"[{key!r}]": each for key, each in value.items()}
    elif type(value) in (list, tuple) and len(value) <= _WIDEST:
        parts = {f"[{at}]": each for at, each in enumerate(value)}
        count = 0 if all(map(_is_dataset, value)) else count  # they may be joined end to end
    for step, part in parts.items():
        yield from _held(part, name + step, count, (*outer, id(value)))


def _is_dataset(value: Any) -> bool:
    if isinstance(value, Datastore):
        return value.is_indexable
    is_own = isinstance(value, torchdata.Dataset) and not isinstance(value, torchdata.IterableDataset)
    return (is_own and isinstance(value, Sized)) or is_instance(value, "datasets", "Dataset")


def _is_array(value: Any) -> bool:
    if isinstance(value, Tensor):
        return value.layout == strided and not (value.is_nested or value.is_meta or value.is_quantized)
    return isinstance(value, np.ndarray)


def _is_column(value: Any) -> bool:
    if _is_array(value):
        return value.ndim > 0
    return type(value) in (list, tuple, range) or is_instance(value, "pandas", "DataFrame", "Series")


def _distinct_marks(column: Any) -> list[Any]:
    """Empty where entries repeat, as in a cache, a counter or a log of reads, which rightly differ between ranks."""
    entries = [getattr(column, "iloc", column)[at] for at in spread(len(column))]
    marks, enough = list(map(_mark, entries)), max(3, 0.75 * len(entries))
    if len(set(map(repr, marks))) < enough:
        return []
    is_plain_list = isinstance(column, list) and all(isinstance(each, Integral | str) for each in entries)
    return [] if is_plain_list and sum(column.count(each) == 1 for each in entries) < enough else marks


def _mark(entry: Any, depth: int = 0) -> Any:
    """Plain values, which do not depend on the process."""
    if isinstance(entry, str | os.PathLike):
        return os.path.basename(entry)  # folders may differ between machines
    if isinstance(entry, Number | bytes | np.generic):
        return entry
    if _is_array(entry):
        entry = sampled(entry)
    elif isinstance(entry, dict | UserDict):
        entry = list(entry.values())
    elif is_dataclass(entry):
        entry = [getattr(entry, field.name, None) for field in fields(entry)]
    if depth > 2 or not (isinstance(entry, tuple) or _is_column(entry)):
        return None
    return [_mark(each, depth + 1) for each in itertools.islice(entry, _WIDEST)]
