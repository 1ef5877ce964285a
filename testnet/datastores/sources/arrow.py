"""Read a Hugging Face dataset of plain columns from its Arrow table, which is much quicker than by its items."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from testnet.core.sharing import spread
from testnet.datastores.sources.given import Listed
from testnet.datastores.sources.items import split_item
from testnet.datastores.sources.needs import Needs
from testnet.datastores.sources.pieces import CHUNK_BYTES, Chunks


def _is_list(kind: Any) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def _is_number(kind: Any) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind))


def _is_plain(kind: Any) -> bool:
    return _is_number(kind.value_type) if _is_list(kind) else _is_number(kind) or pa.types.is_string(kind)


def plain_table(dataset: Any) -> Any:
    """The dataset with Arrow tables for items, if its own items are just their numbers, lists of numbers and text."""
    form = dataset.format
    if form["type"] not in (None, "arrow", "numpy", "torch") or form["format_kwargs"] or form["output_all_columns"]:
        return None
    if not all(_is_plain(dataset.data.schema.field(name).type) for name in form["columns"]):
        return None
    return dataset.with_format("arrow", form["columns"])


def some_rows(dataset: Any) -> list[Any]:
    """A few rows' stored numbers, and which rows they are. Text may be a path, which differs between machines."""
    rows = spread(len(dataset))
    rows = rows if dataset._indices is None else [dataset._indices.column(0)[at].as_py() for at in rows]
    names = [each.name for each in dataset.data.schema if _is_plain(each.type) and not pa.types.is_string(each.type)]
    return [(at, dataset.data.slice(at, 1).table.select(names).to_pylist()) for at in rows]


def _numbers(cells: Any) -> Any:
    """Integers have 64 bits, as in the dataset's items."""
    widens = pa.types.is_integer(cells.type) and cells.type.bit_width < 64
    return (cells.cast(pa.int64()) if widens else cells).to_numpy(zero_copy_only=False)


def _values(cells: Any) -> Any:
    flat = cells.flatten() if _is_list(cells.type) else cells
    if cells.null_count or flat.null_count or not _is_number(flat.type):
        return cells.to_pylist()
    if flat is cells:
        return _numbers(cells)
    lengths = cells.value_lengths().to_numpy()
    if lengths.min() == lengths.max() > 0:
        return _numbers(flat).reshape(len(cells), -1)
    return np.split(_numbers(flat), lengths.cumsum()[:-1])


def arrow_chunks(table: Any, positions: Sequence[int], needs: Needs, apart: bool) -> Chunks:
    size = max(1, min(8192, CHUNK_BYTES * table.data.num_rows // max(1, table.data.nbytes)))
    for start in range(0, len(positions), size):
        rows = table[positions[start : start + size]]
        yield split_item(
            {name: Listed(_values(rows[name].combine_chunks())) for name in rows.schema.names}, needs, apart
        )
