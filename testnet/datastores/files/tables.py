"""Files that hold one table."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
import pyarrow.parquet

from testnet.core.errors import TestnetError, invalid
from testnet.core.guards import check_unpacked, reading
from testnet.core.writing import as_path
from testnet.datastores.files import delimited
from testnet.datastores.files.columns import Converter, Locate
from testnet.datastores.files.options import TableOptions
from testnet.datastores.files.workbook import read_sheet

SUFFIXES = delimited.SUFFIXES | {".parquet", ".xlsx"}
_VALUE_BYTES = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4}


@dataclass(frozen=True, eq=False)
class FileTable:
    """A file's rows. The columns have the header's names, or without a header the numbers from 0."""

    frame: pd.DataFrame
    _locate: Locate = field(repr=False)

    def locate(self, row: int) -> str:
        """Where the row at this position is in the file, such as "test.csv, line 17". It may read the file again."""
        return self._locate(int(row))


def read_table(
    path: str | os.PathLike[str],
    *,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | int | None = None,
    sheet: str | int | None = None,
) -> FileTable:
    r"""Read delimited text, Parquet or an Excel sheet. An option left at None is found out from the file.

    `header` is True, False or the header's line counted from 1; `sheet` is a name or a position counted from 0.

    >>> path = getfixture("tmp_path") / "test.csv"
    >>> _ = path.write_text("Sales\n\nprice;region\n1,5;NA\nNA;EU\n")
    >>> read_table(path).frame
       price region
    0    1.5     NA
    1    NaN     EU
    """
    path, options = as_path(path), TableOptions(encoding, delimiter, decimal, header)
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise invalid("data", f"a file that ends in one of {', '.join(sorted(SUFFIXES))}", path)
    if suffix == ".xlsx":
        _refuse(path, encoding=encoding, delimiter=delimiter)
        return FileTable(*read_sheet(path, sheet, options))
    if suffix == ".parquet":
        _refuse(path, encoding=encoding, delimiter=delimiter, decimal=decimal, header=header, sheet=sheet)
        return FileTable(_read_parquet(path), lambda row: f"{path}, row {row + 1}")
    _refuse(path, sheet=sheet)
    file = delimited.DelimitedFile(path, options)
    return FileTable(file.read(Converter(decimal)), file.locate)


def _refuse(path: Path, **options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise TestnetError(f"{name}: does not apply to a {path.suffix} file such as {path}. Remove it.")


def _read_parquet(path: Path) -> pd.DataFrame:
    with reading(path, "Parquet"), pyarrow.parquet.ParquetFile(path) as file:
        check_unpacked(path, _declared_size(file.metadata))
        frame = file.read().to_pandas().reset_index(drop=True)
    frame = frame.drop(columns=["__index_level_0__", "Unnamed: 0"], errors="ignore")
    if frame.empty:
        raise TestnetError(f"{path}: there are no rows of data.")
    return frame.rename(columns=lambda name: name.strip() if isinstance(name, str) else name)


def _declared_size(metadata: pyarrow.parquet.FileMetaData) -> int:
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = (group.column(at) for group in groups for at in range(group.num_columns))
    # The "uncompressed" size is still run-length encoded, so the values are counted too.
    return sum(
        max(chunk.total_uncompressed_size, chunk.num_values * _VALUE_BYTES.get(chunk.physical_type, 8))
        for chunk in chunks
    )
