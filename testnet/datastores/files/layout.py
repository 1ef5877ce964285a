"""Find the column names and the first row of data among the first rows of a text file or a sheet."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from testnet.core.errors import TestnetError, brief
from testnet.datastores.files.cells import is_value, is_word
from testnet.datastores.files.header import find_heading
from testnet.datastores.files.rows import SAMPLE_ROWS, Place, Row, usual_width


@dataclass(frozen=True)
class Layout:
    """Where the data is. `names` and `index` refer to the positions of cells in a row."""

    first_line: int
    width: int
    names: dict[int, str | int]
    index: int | None = None

    @property
    def unused(self) -> list[int]:
        return [at for at in range(self.width) if at not in self.names and at != self.index]

    def fit(self, row: Row, place: Place) -> list[str]:
        """The cells of the named columns. The row may differ from the others only in empty cells at its end."""
        cells, needed = row.cells, max(self.names) + 1
        if len(cells) < needed or (len(cells) < self.width and not cells[needed - 1]):
            problem = f"has only {len(cells)} of the {self.width} cells that the others have"
        elif any(cells[needed:]) or any(cells[at] for at in range(min(self.names)) if at != self.index):
            problem = f"has cells outside the table's {len(self.names)} columns"
        else:
            return [cells[at] for at in self.names]
        raise TestnetError(
            f"{place(row.line)}: the row {brief(cells)} {problem}. Correct or remove it, "
            "and quote any value that holds the separator. If the table was misread, pass delimiter= or header=."
        )


def find_layout(rows: Sequence[Row], header: bool | int | None, place: Place) -> Layout:
    """The layout of a table that starts with these rows. `header` is True, False, a line, or None to find out."""
    heading = _choose_heading(rows, header, place)
    body = [row for row in rows if row.line > heading.line] if heading else _below_titles(rows, header, place)
    if not body:
        raise TestnetError(f"{place(rows[-1].line)}: there are no rows of data. If this is one, pass header=False.")
    if heading and len(body[0].cells) > 1 and all(set(cell) <= set("-=:") for cell in body[0].cells):
        raise TestnetError(f"{place(body[0].line)}: {brief(body[0].cells)} is a rule or a row of units. Remove it.")
    width = usual_width([heading, *body] if heading else body)[0]
    regular = [row for row in body if len(row.cells) == width]
    if heading:
        return _named(heading, regular, body[0].line, place)
    used = _used(regular)
    return Layout(body[0].line, width, {at: at - used[0] for at in range(used[0], used[-1] + 1)})


def _used(rows: Sequence[Row]) -> list[int]:
    return sorted({at for row in rows for at, cell in enumerate(row.cells) if cell})


def _named(heading: Row, body: Sequence[Row], first_line: int, place: Place) -> Layout:
    cells = heading.cells
    first, last = _used([heading, *body])[0], _used([heading])[-1]
    index = first if cells[first] in ("", "Unnamed: 0") and first < last else None
    names = {at: cells[at] or f"Unnamed: {at}" for at in range(first, last + 1) if at != index}
    name, count = Counter(names.values()).most_common(1)[0]
    if count > 1:
        raise TestnetError(
            f"{place(heading.line)}: {count} columns are named {name!r}. Rename them. "
            "If this is not the header, pass its line as header=, or header=False."
        )
    return Layout(first_line, max(last + 1, usual_width(body)[0] or len(cells)), dict(names), index)


def _choose_heading(rows: Sequence[Row], header: bool | int | None, place: Place) -> Row | None:
    if header is False:
        return None
    if header is None or header is True:
        return find_heading(rows, bool(header), place)
    for row in rows:
        if row.line == header:
            return row
    raise TestnetError(f"header: {place(header)} is empty, or not among the first {SAMPLE_ROWS} rows.")


def _below_titles(rows: Sequence[Row], header: bool | int | None, place: Place) -> Sequence[Row]:
    """The rows of a table without a header: all but the comments and lone words at the top."""
    width, last = usual_width(rows)[0], rows[-1].cells

    def is_title(row: Row) -> bool:
        misfit = len(row.cells) != width or (is_word(row.cells[0]) and is_value(last[0]))
        return misfit and (row.is_comment or (width > 1 and row.filled == 1 and is_word(row.cells[0])))

    titles = list(takewhile(is_title, rows))
    body = rows[len(titles) :]
    if header is None and titles and body and not titles[-1].is_comment and titles[-1].line + 1 == body[0].line:
        raise TestnetError(
            f"{place(titles[-1].line)}: {brief(titles[-1].cells[0])} may be a title or the name of a single column. "
            "Pass header=False for a title; for a single column, pass a delimiter= that the file does not hold."
        )
    return body
