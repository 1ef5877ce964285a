"""The rows of a text file or a sheet, before it is known what they mean."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

SAMPLE_ROWS = 200
COMMENT_MARKS = ("#", "%", "//")
Place = Callable[[int], str]


class Row(NamedTuple):
    """A row that is not empty, and the line on which it starts, counted from 1."""

    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def is_comment(self) -> bool:
        return self.cells[0].startswith(COMMENT_MARKS)


def usual_width(rows: Sequence[Row]) -> tuple[int, int]:
    """The most common number of cells, and how many rows have it."""
    counts = Counter(len(row.cells) for row in [row for row in rows if not row.is_comment] or rows)
    return max(counts.items(), key=lambda item: item[::-1], default=(0, 0))
