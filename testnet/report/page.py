"""The parts of a report, and the page that holds them. Every text in it is escaped."""

import base64
import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from testnet.report.tables import Table

_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # the browser has fonts for more scripts
    "svg.hashsalt": "testnet",
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


@dataclass(frozen=True)
class Picture:
    source: str
    text: str
    wide: bool = False

    @classmethod
    def of_plot(cls, draw: Callable[..., Any], wide: bool = False, height: float = 3.7) -> Picture:
        """`draw` takes ``ax``."""
        from matplotlib import style
        from matplotlib.figure import Figure

        with style.context(["default", _STYLE]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
            figure, file = Figure((10.4 if wide else 5.1, height), layout="constrained"), io.BytesIO()
            title = draw(ax=figure.subplots()).get_title()
            figure.savefig(file, format="svg", dpi=144, metadata={"Date": None, "Creator": None})
        return cls(_address("image/svg+xml", file), title, wide)

    @classmethod
    def of_pixels(cls, pixels: Any, text: str) -> Picture:
        from PIL import Image

        Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
        return cls(_address("image/png", file), text)


def _address(kind: str, file: io.BytesIO) -> str:
    return f"data:{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


@dataclass(frozen=True)
class Headline:
    name: str
    value: str
    interval: str


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    plots: list[Picture] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    cards: list[tuple[Picture, list[str]]] = field(default_factory=list)


@cache
def _templates() -> Environment:
    loader = PackageLoader("testnet.report", ".")
    return Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)


def page(title: str, subject: str, headlines: list[Headline], notes: list[str], sections: list[Section]) -> str:
    return (
        _templates()
        .get_template("page.html")
        .render(title=title, subject=subject, headlines=headlines, notes=notes, sections=sections)
    )


def fragment(caption: str, table: Table) -> str:
    """For a notebook, which brings its own style."""
    return (
        _templates().from_string('<p>{{ caption }}</p>{% include "table.html" %}').render(caption=caption, table=table)
    )
