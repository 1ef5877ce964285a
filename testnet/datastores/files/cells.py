"""How numbers, truth values and missing values are written in a cell."""

import re
from collections.abc import Iterable

MISSING_WORDS = ("", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "none", "null", "?", "-", "--", ".", "missing")
TRUTHS = ("true", "false")


def grouping(decimal: str) -> str:
    """The pattern of a mark between thousands."""
    return "[" + ("," if decimal == "." else ".") + "'’ \u00a0\u202f]"


def number(decimal: str) -> str:
    """The pattern of a number with this decimal mark."""
    whole = f"([0-9]+|[1-9][0-9]{{0,2}}({grouping(decimal)}[0-9]{{3}})+)"
    return f"^[-+−]?(({whole}([{decimal}][0-9]*)?|[{decimal}][0-9]+)([eE][-+]?[0-9]+)?|(?i:inf|infinity))$"


_WITH_POINT, _WITH_COMMA = re.compile(number(".")).match, re.compile(number(",")).match


def is_number(cell: str) -> bool:
    return bool(_WITH_POINT(cell) or _WITH_COMMA(cell))


def is_value(cell: str) -> bool:
    """Whether the cell is a number, true or false."""
    return is_number(cell) or cell.lower() in TRUTHS


def is_word(cell: str) -> bool:
    """Whether the cell is neither a value nor missing."""
    return not is_value(cell) and cell.lower() not in MISSING_WORDS


def find_decimal(cells: Iterable[str]) -> str | None:
    """The decimal mark that most cells show, if any does. 1,234 and 1.234 are numbers with either.

    >>> find_decimal(["1,234", "0,5"]), find_decimal(["1,234", "7"])
    (',', None)
    """
    votes = [bool(_WITH_POINT(cell)) - bool(_WITH_COMMA(cell)) for cell in cells]
    if not any(votes):
        return None
    return "." if sum(votes) >= 0 else ","
