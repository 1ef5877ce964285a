"""Tables as aligned text, as Markdown and as JSON."""

import html
import json
import math
import re
import unicodedata
from typing import TYPE_CHECKING, Any

from testnet.core.checks import python_scalar
from testnet.report.tables import Table

if TYPE_CHECKING:
    import pandas as pd

_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.|^[-+#=]|(?<=^\d)[.)]")
_REFERENCE = re.compile(r"@|#\w|GH-\d")


def _width(text: str) -> int:
    return len(text) if text.isascii() else sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in text)


def aligned(table: Table) -> str:
    rows = [table.header, *table.rows]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]

    def padded(text: str, width: int, right: bool) -> str:
        gap = " " * (width - _width(text))
        return gap + text if right else text + gap

    lines = ["  ".join(map(padded, row, widths, table.numeric, strict=True)).rstrip() for row in rows]
    return "\n".join(lines + [table.note] * bool(table.note))


def frame_text(frame: pd.DataFrame) -> str:
    return aligned(Table.of(frame, most=len(frame)))


def escaped(text: str, in_table: bool = False) -> str:
    r"""One line of text that Markdown shows as it is.

    >>> print(escaped("<b>a_b</b> *c*"), escaped("@team"))
    &lt;b&gt;a_b&lt;/b&gt; \*c\* ` @team `
    """
    if _REFERENCE.search(text):  # GitHub would notify the person or link the issue, whatever the escapes
        fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
        return f"{fence} {text.replace('|', chr(92) * in_table + '|')} {fence}"
    return html.escape(_MARKUP.sub(r"\\\g<0>", text), quote=False)


def piped(table: Table) -> str:
    def line(cells: list[str]) -> str:
        is_number = re.compile(r"[-+\d.,e() to]*").fullmatch
        return f"| {' | '.join(each if is_number(each) else escaped(each, in_table=True) for each in cells)} |"

    rule = f"|{'|'.join('--:' if right else '---' for right in table.numeric)}|"
    return "\n".join([line(table.header), rule, *map(line, table.rows)])


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """The index of metrics, and that of slices, become the entries ``metric`` and ``slice``."""
    if table.index.names[-1] == "metric":
        table = table.rename_axis(["slice", "metric"][-table.index.nlevels :]).reset_index()
    return [{str(name): value for name, value in row.items()} for row in table.to_dict("records")]


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    value = python_scalar(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value


def as_json(content: dict[str, Any]) -> str:
    """JSON has no NaN or infinity: they become null."""
    return json.dumps(_plain(content), indent=2, default=str) + "\n"
