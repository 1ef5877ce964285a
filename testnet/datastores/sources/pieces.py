"""From the pieces that an iterable gives to chunks of inputs and targets."""

import copy
import sys
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np
from torch import Tensor

from testnet.core import threads
from testnet.core.errors import brief, invalid
from testnet.core.libraries import is_instance
from testnet.datastores.sources.items import Parts, by_part, is_batch, is_record, split_item
from testnet.datastores.sources.needs import Needs
from testnet.datastores.sources.tables import table_parts

CHUNK_BYTES = 4 << 20
_CHUNK_OBSERVATIONS = 512
"""Items that live longer than this set off Python's full garbage collections."""
_ITEMS_BETWEEN_CHECKS = 32
"""A rank with slow items notices so soon that another has failed."""
Chunks = Generator[Parts]


def _nbytes(item: Any) -> int:
    if isinstance(item, Mapping | tuple) or is_record(item):
        return sum(map(_nbytes, item.values() if isinstance(item, Mapping) else item))
    if is_instance(item, "PIL.Image", "Image"):
        return 12 * item.width * item.height
    return int(getattr(item, "nbytes", sys.getsizeof(item)))


def chunk_size(item: Any) -> int:
    return max(1, min(_CHUNK_OBSERVATIONS, CHUNK_BYTES // max(1, _nbytes(item))))


def rows_of(piece: Any) -> list[Any] | None:
    """The observations of a piece that is MATLAB's cell array: a list with a record for each."""
    is_rows = isinstance(piece, list) and piece and all(isinstance(row, tuple | Mapping) for row in piece)
    return piece if is_rows and len({(type(row), len(row)) for row in piece}) == 1 else None


def observation_chunks(items: Iterable[Any], needs: Needs, apart: bool = False) -> Chunks:
    remaining, start = iter(items), 0
    for first in remaining:
        chunk = [first, *islice(remaining, chunk_size(first) - 1)]
        yield split_item(by_part(chunk, start), needs, apart)
        start += len(chunk)


def indexed_chunks(
    read: Callable[[Sequence[int]], list[Any]],
    positions: Sequence[int],
    rows: range,
    needs: Needs,
    apart: bool,
    workers: int,
) -> Chunks:
    """Of `rows` among the `positions`. With several workers, `read` runs on threads, ahead of the network."""
    if not rows:
        return
    head = read(positions[rows.start : rows.start + 1])
    size = chunk_size(head[0])
    step = size if needs.share.size == 1 else _ITEMS_BETWEEN_CHECKS

    def chunk(start: int) -> Parts:
        stop, items = min(start + size, rows.stop), []
        if start == rows.start:
            stop, items = start, head
        for at in range(start, stop, step):
            needs.share.check()
            items += read(positions[at : min(at + step, stop)])
        return split_item(by_part(items, start), needs, apart)

    with threads.mapped(chunk, chain(rows[:1], rows[1::size]), workers, ahead=1) as chunks:
        yield from chunks


def piece_chunks(
    pieces: Iterable[Any], needs: Needs, targets: Any = None, batched: bool | None = None, vectors: bool = False
) -> Chunks:
    """Pieces may be tables, batches, observations or lists of observations. `targets` names a table's columns.

    `vectors` is for `is_batch`, which decides unless `batched` is true.
    """
    remaining = iter(pieces)
    try:
        for first in remaining:
            pieces = chain([first], remaining)
            if is_instance(first, "pandas", "DataFrame"):
                start, named = 0, list(needs.target_keys) or targets
                coded: dict[Any, Any] = {}
                for frame in pieces:
                    if set(frame.columns) != set(first.columns):
                        expected = f"the columns {brief(list(first.columns))} in every table"
                        raise invalid("data", expected, brief(list(frame.columns)), at=start)
                    yield table_parts(
                        frame[first.columns] if first.columns.is_unique else frame, named, needs, start, coded
                    )
                    start += len(frame)
            elif not batched and rows_of(first):
                yield from observation_chunks(chain.from_iterable(pieces), needs)
            elif batched or is_batch(first, needs, vectors):
                for piece in pieces:
                    parts = split_item(piece, needs, apart=targets is not None)
                    parts.borrowed = True
                    yield parts
            else:
                yield from observation_chunks(map(own_copy, pieces), needs)
    finally:
        del remaining, pieces  # a loader's workers stop with its iterator


def own_copy(item: Any) -> Any:
    """Whoever made the item may fill the same memory with the next."""
    if copier := _COPIERS.get(type(item)):
        return copier(item)
    if isinstance(item, Mapping):
        return {key: own_copy(value) for key, value in item.items()}
    if is_record(item):
        return list(map(own_copy, item)) if isinstance(item, list) else tuple(map(own_copy, item))
    if is_instance(item, "PIL.Image", "Image"):
        return item
    return item.clone() if hasattr(item, "clone") else copy.copy(item)


# The commonest types, which skip the checks above: those take longer than a small network does.
_COPIERS: dict[type, Callable[[Any], Any]] = {
    tuple: lambda item: tuple([_COPIERS.get(type(part), own_copy)(part) for part in item]),
    Tensor: Tensor.clone,
    np.ndarray: np.ndarray.copy,
    **{kind: kind for kind in (int, float, str, np.int64)},
}
