"""Tell the header from the titles above it and the data below it."""

from collections import Counter
from collections.abc import Sequence
from itertools import takewhile

from testnet.core.errors import TestnetError, brief
from testnet.datastores.files.cells import is_number, is_value, is_word
from testnet.datastores.files.rows import Place, Row, usual_width


def find_heading(rows: Sequence[Row], required: bool, place: Place) -> Row | None:
    """The row of column names: the fullest one with words above columns of numbers."""
    width = usual_width(rows)[0]
    regular = [row for row in rows if len(row.cells) == width]
    body = regular[len(regular) // 2 :][-20:]
    numeric = [at for at in range(width) if _is_numeric([row.cells[at] for row in body])]
    full = max(row.filled for row in body)
    wide = [row for row in rows if 2 * row.filled > full or (row.filled == full - 1 and not row.cells[0])]
    wide = [row for row in wide if not row.is_comment or len(row.cells) == width]
    above = list(takewhile(lambda row: not _is_data(row, numeric, width), wide)) if numeric else []
    worded = [row for row in above if any(map(is_word, _cells(row, numeric)))]
    if worded:
        return _fullest(worded, numeric, width, required, place)
    first = next((row for row in wide if len(row.cells) == width and row.filled >= full - 1), (wide or rows)[0])
    below = [row for row in regular if row.line > first.line]
    return first if required or _is_heading(first, below, numeric, place) else None


def _cells(row: Row, columns: Sequence[int]) -> list[str]:
    return [row.cells[at] for at in columns if at < len(row.cells)]


def _is_numeric(cells: Sequence[str]) -> bool:
    values = sum(map(is_value, cells))
    return values > 0 and (values == len(cells) or values >= sum(map(is_word, cells)))


def _is_data(row: Row, numeric: Sequence[int], width: int) -> bool:
    cells = _cells(row, numeric)
    return len(row.cells) >= width and any(map(is_value, cells)) and not any(map(is_word, cells))


def _fullest(rows: Sequence[Row], numeric: Sequence[int], width: int, required: bool, place: Place) -> Row:
    def rank(row: Row) -> tuple[bool, bool, bool, int]:
        named = not any(map(is_value, _cells(row, numeric)))
        return len(row.cells) == width, not row.is_comment, named, row.filled + (not row.cells[0])

    best = max(map(rank, rows))
    *others, heading = [row for row in rows if rank(row) == best]
    if others and others[-1].line + 1 == heading.line and not heading.is_comment:
        raise TestnetError(
            f"{place(others[-1].line)}: this row, {brief(others[-1].cells)}, and the next, {brief(heading.cells)}, "
            f"both look like the header. Remove one, or pass header={heading.line} if it is the second."
        )
    numbers = [cell for cell in heading.cells if is_number(cell)]
    if numbers and not required and not _counts_up(numbers):
        raise _unsure(heading, place)
    return Row(heading.line, [heading.cells[0].removeprefix("# "), *heading.cells[1:]])


def _is_heading(row: Row, below: Sequence[Row], numeric: Sequence[int], place: Place) -> bool:
    """Whether a first row with no word above numbers is the header all the same."""
    text = {at: Counter(each.cells[at] for each in below) for at, cell in enumerate(row.cells) if is_word(cell)}
    if any(row.cells[at] in column for at, column in text.items()):
        return False
    if not numeric:
        return True
    if _counts_up([cell for cell in row.cells if is_number(cell)]):
        # pandas names columns 0, 1, 2, ..., which in a table of whole numbers could be data.
        cells = [cell for each in below for cell in _cells(each, numeric)]
        if not row.cells[0] or any(is_number(cell) and not cell.lstrip("-").isdigit() for cell in cells):
            return True
        if len(numeric) > 2:
            raise _unsure(row, place)
    if len(below) >= 10 and any(min(column.values()) > 1 for column in text.values()):
        raise _unsure(row, place)  # Its word is the only one in a column of classes that never comes again.
    return False


def _counts_up(cells: Sequence[str]) -> bool:
    return len(cells) > 1 and list(cells) == [str(count) for count in range(len(cells))]


def _unsure(row: Row, place: Place) -> TestnetError:
    return TestnetError(
        f"{place(row.line)}: {brief(row.cells)} may be the header or a row of data. Pass header=True or header=False."
    )
