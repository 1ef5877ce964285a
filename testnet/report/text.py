"""Values and names as short text, and as labels that Matplotlib draws as they are."""

import math
from collections.abc import Iterable
from functools import cache
from numbers import Integral, Real
from typing import Any


def shortened(value: Any, most: int = 80) -> str:
    """Its middle is left out, since files and classes differ at either end."""
    text = "".join(char if char.isprintable() else " " for char in str(value)[: 1 << 12])
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"


def number(value: float) -> str:
    if math.isnan(value):
        return "–"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"


def cell(value: Any) -> str:
    if isinstance(value, Integral):
        return str(value)
    if isinstance(value, Real):
        return number(float(value))
    if isinstance(value, tuple):
        return shortened(", ".join(map(str, value)) or "(none)")
    is_missing = value is None or type(value).__name__ in ("NAType", "NaTType")
    return "–" if is_missing else shortened(value).removesuffix(" 00:00:00")


@cache
def _family_with(char: str) -> str | None:
    from matplotlib import font_manager

    for entry in font_manager.fontManager.ttflist:
        if "Last Resort" not in entry.name and font_manager.get_font(entry.fname).get_char_index(ord(char)):
            return entry.name
    return None


def literal(texts: Iterable[str]) -> dict[str, Any]:
    """Text properties under which ``$`` is no formula, and other scripts have a font if one is installed."""
    from matplotlib import rcParams

    others = {_family_with(char) for char in set("".join(texts)) if ord(char) > 0x52F and char not in "…–"}
    return {
        "parse_math": False,
        "usetex": False,
        "fontfamily": [*rcParams["font.family"], *sorted(filter(None, others))],
    }
