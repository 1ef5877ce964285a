"""Read delimited text, whole or a block at a time."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from itertools import batched, chain, islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from testnet.core.errors import TestnetError, brief, invalid
from testnet.core.guards import reading
from testnet.datastores.files.cells import find_decimal
from testnet.datastores.files.columns import Converter, guess_type, is_all_words
from testnet.datastores.files.dialect import find_dialect, find_encoding, split_hint
from testnet.datastores.files.layout import find_layout
from testnet.datastores.files.options import TableOptions
from testnet.datastores.files.rows import SAMPLE_ROWS, Row

SUFFIXES = {".csv", ".tsv", ".txt", ".data"}
_BLOCK_BYTES, _BLOCK_CELLS = 2**20, 2**19
_NOT_TEXT = ("PK\x03\x04", "PAR1", "%PDF", "MATLAB ", "<?xml", "<!DOCTYPE", "<html", '{"', '[{"', "version https://git")


class DelimitedFile:
    """A text file whose dialect and layout are known from its first rows."""

    def __init__(self, path: Path, options: TableOptions) -> None:
        self.path = path
        with reading(path, "delimited text"):
            self.encoding = options.encoding or find_encoding(path)
            hint, lines = split_hint(list(islice(self._lines(), 2 * SAMPLE_ROWS)))
            if lines[0].startswith(_NOT_TEXT) or "\0\0" in lines[0]:
                raise TestnetError(f"{path}: this is not delimited text. It starts with {brief(lines[0][:20])}.")
            self.dialect = find_dialect(lines, replace(options, delimiter=options.delimiter or hint), self._place)
            rows = list(islice(self.dialect.rows(lines, self._place), SAMPLE_ROWS))
            if not rows:
                raise TestnetError(f"{path}: the file is empty but for spaces and separators.")
            self.layout = find_layout(rows, options.header, self._place)
        first, width = self.layout.first_line, self.layout.width
        self._sample = [row.cells for row in rows if row.line >= first and len(row.cells) == width]

    def read(self, converter: Converter) -> pd.DataFrame:
        """All the rows. Numbers are parsed directly, which is fastest, unless a later row breaks the pattern."""
        converter.decimal = converter.decimal or find_decimal(chain.from_iterable(self._sample[:20]))
        types = [guess_type([row[at] for row in self._sample], converter.decimal) for at in range(self.layout.width)]
        for at, name in self.layout.names.items():
            if len(self._sample) > SAMPLE_ROWS // 2 and is_all_words([row[at] for row in self._sample]):
                converter.types.setdefault(name, pa.string())
        with reading(self.path, "delimited text"):
            try:
                cells = self._named_cells(pa.csv.read_csv(self.path, **self._arrow_options(types, blocks=4)))
            except pa.ArrowInvalid:
                cells = pa.concat_tables(self._blocks())
            return self._frame(cells, 0, converter, self.names)

    def stream(self, converter: Converter, names: Sequence[str | int]) -> Iterator[pd.DataFrame]:
        """The columns with these names, about a megabyte at a time."""
        if absent := [name for name in names if name not in self.names]:
            raise invalid("selected_variable_names", f"columns of {self.path}, {brief(self.names)}", brief(absent))
        with reading(self.path, "delimited text"):
            start = 0
            for block in self._blocks():
                yield self._frame(block, start, converter, names)
                start += len(block)

    @property
    def names(self) -> list[str | int]:
        return list(self.layout.names.values())

    def places(self) -> Iterator[str]:
        """The file and the line of each row of data."""
        return (self._place(row.line) for row in self._rows())

    def locate(self, row: int) -> str:
        return next(islice(self.places(), row, None), str(self.path))

    def _place(self, line: int) -> str:
        return f"{self.path}, line {line}"

    def _lines(self) -> Iterator[str]:
        with self.path.open(encoding=self.encoding, newline="") as file:
            yield file.readline().removeprefix("\ufeff")
            yield from file

    def _rows(self, strict: bool = False) -> Iterator[Row]:
        skipped = self.layout.first_line - 1
        return self.dialect.rows(chain(["\n"] * skipped, islice(self._lines(), skipped, None)), self._place, strict)

    def _frame(self, block: Any, start: int, converter: Converter, names: Sequence[str | int]) -> pd.DataFrame:
        columns = dict(zip(self.names, block.columns, strict=True))
        return converter.frame({name: columns[name] for name in names}, lambda row: self.locate(start + row))

    def _blocks(self) -> Iterator[Any]:
        """Arrow tables of the cells as text.

        Arrow is fast, but knows neither line numbers nor runs of spaces, so `csv` reads whatever is irregular.
        """
        done = 0
        text = [pa.string()] * self.layout.width
        with suppress(pa.ArrowInvalid), pa.csv.open_csv(self.path, **self._arrow_options(text)) as batches:
            for block in map(self._named_cells, map(pa.table, batches)):
                done += len(block)
                yield from [block] if len(block) else []
            return
        cells = (self.layout.fit(row, self._place) for row in islice(self._rows(strict=True), done, None))
        for rows in batched(cells, _BLOCK_CELLS // self.layout.width + 1, strict=False):
            columns = [pa.array(column, pa.string()) for column in zip(*rows, strict=True)]
            yield pa.table(columns, names=list(map(str, self.layout.names)))

    def _arrow_options(self, types: Sequence[Any], blocks: int = 1) -> dict[str, Any]:
        delimiter, skipped = self.dialect.delimiter, self.layout.first_line - 1
        if delimiter == " " or not delimiter.isascii() or self.dialect.padded:
            raise pa.ArrowInvalid("a dialect that Arrow does not know")
        columns = {str(at): dtype for at, dtype in enumerate(types)}
        return {
            "read_options": pa.csv.ReadOptions(
                column_names=list(columns), skip_rows=skipped, encoding=self.encoding, block_size=blocks * _BLOCK_BYTES
            ),
            "parse_options": pa.csv.ParseOptions(
                delimiter=delimiter, quote_char=self.dialect.quoted and '"', newlines_in_values=True
            ),
            "convert_options": pa.csv.ConvertOptions(column_types=columns, null_values=[""]),
        }

    def _named_cells(self, block: Any) -> Any:
        # A quote that is never closed swallows the rows after it into the last cell of a block.
        ends = [str(chunk[-1]) for chunk in block.columns[-1].chunks if len(chunk)]
        if any("\n" in end or "\r" in end for end in ends):
            raise pa.ArrowInvalid("a line break in a value")
        if any(pc.any(_filled(block.column(at))).as_py() for at in self.layout.unused):
            raise pa.ArrowInvalid("a value outside the table")
        if not pc.all(_filled(block.column(0))).as_py():
            block = block.filter(reduce(pc.or_, map(_filled, block.columns)))
        return block.select(list(self.layout.names))


def _filled(cells: Any) -> Any:
    return pc.not_equal(pc.utf8_trim_whitespace(cells), "") if cells.type == pa.string() else cells.is_valid()
