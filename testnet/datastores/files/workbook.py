"""Read a sheet of an Excel workbook."""

from contextlib import closing
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from testnet.core import checks
from testnet.core.errors import TestnetError, brief, invalid
from testnet.core.guards import GIB, check_unpacked, reading, zip_size
from testnet.core.libraries import require
from testnet.datastores.files.columns import Converter, Locate
from testnet.datastores.files.layout import find_layout
from testnet.datastores.files.options import TableOptions
from testnet.datastores.files.rows import SAMPLE_ROWS, Row

# Every cell becomes a Python object, so the limit is lower than for arrays.
_UNPACKED_LIMIT = 4 * GIB


def read_sheet(path: Path, sheet: str | int | None, options: TableOptions) -> tuple[pd.DataFrame, Locate]:
    """The table on a sheet, and a function that gives the place of a row."""
    with reading(path, "an Excel workbook"):
        check_unpacked(path, zip_size(path), _UNPACKED_LIMIT)
        openpyxl = require("openpyxl", "excel", "Reading a .xlsx file")
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
            page = _choose(path, book.worksheets, sheet)
            page.reset_dimensions()  # Some writers declare a wrong size, which would cut the table short.
            values = list(page.values)
    has_fractions = any(isinstance(value, float) for row in values for value in row)
    decimal = options.decimal or ("." if has_fractions else None)
    rows = _rows(values, decimal or ".")

    def place(line: int) -> str:
        return f"{path}, sheet {page.title!r}, row {line}"

    if not rows:
        raise TestnetError(f"{path}: the sheet {page.title!r} is empty.")
    layout = find_layout(rows[:SAMPLE_ROWS], options.header, place)
    body = [row for row in rows if row.line >= layout.first_line]
    lines = [row.line for row in body]
    cells = zip(*(layout.fit(row, place) for row in body), strict=True)
    columns = {name: pa.chunked_array([each]) for name, each in zip(layout.names.values(), cells, strict=True)}
    return Converter(decimal).frame(columns, lambda row: place(lines[row])), lambda row: place(lines[row])


def _choose(path: Path, pages: list[Any], sheet: str | int | None) -> Any:
    if sheet is None:
        filled = [page for page in pages if page.sheet_state == "visible" and any(map(any, page.values))]
        if len(filled) > 1:
            titles = [page.title for page in filled]
            raise TestnetError(f"{path}: several sheets hold data, {brief(titles)}. Choose one with sheet=.")
        return (filled or pages)[0]
    for position, page in enumerate(pages):
        if sheet == (position if checks.is_integer(sheet) else page.title):
            return page
    titles = [page.title for page in pages]
    raise invalid("sheet", f"a sheet of {path}, one of {brief(titles)} or its position from 0", brief(sheet))


def _rows(values: list[Any], decimal: str) -> list[Row]:
    """The rows as a text file would have them, so that both are read by the same rules."""
    rows = [Row(line, [_text(value, decimal) for value in row]) for line, row in enumerate(values, 1)]
    rows = [row for row in rows if any(row.cells)]
    width = max((len(row.cells) for row in rows), default=0)
    return [Row(line, cells + [""] * (width - len(cells))) for line, cells in rows]


def _text(value: object, decimal: str) -> str:
    if isinstance(value, float):
        return repr(value).replace(".", decimal)
    return "" if value is None else str(value).strip()
