"""A DataFrame as the text of a table that stays small."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from testnet.report.text import cell, shortened

if TYPE_CHECKING:
    import pandas as pd

_MOST_COLUMNS = 16


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]
    numeric: list[bool]
    note: str

    @classmethod
    def of(cls, frame: pd.DataFrame, index: bool = True, most: int = 100) -> Table:
        shown = frame.iloc[:most, :_MOST_COLUMNS]
        header = list(map(shortened, shown.columns))
        columns = [list(map(cell, column.tolist())) for _, column in shown.items()]
        numeric = [dtype.kind in "iufc" for dtype in shown.dtypes]
        for level in reversed(range(shown.index.nlevels * index)):
            header.insert(0, shortened(shown.index.names[level] or ""))
            columns.insert(
                0,
                [
                    cell(each) if isinstance(each, tuple) else shortened(each)
                    for each in shown.index.get_level_values(level)
                ],
            )
            numeric.insert(0, False)
        left = [
            f"{count:,} more {what}"
            for what, count in (("rows", len(frame) - most), ("columns", frame.shape[1] - _MOST_COLUMNS))
            if count > 0
        ]
        return cls(
            header, list(map(list, zip(*columns, strict=True))), numeric, f"And {' and '.join(left)}." if left else ""
        )
