"""What all plots share."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike, NDArray

from testnet.report.text import literal, shortened

GUIDE: dict[str, Any] = {"color": "0.6", "linewidth": 1, "linestyle": "--", "zorder": 1}
_POINTS = 2400


def extremes(values: NDArray[Any]) -> NDArray[np.intp]:
    """The rows that draw a series as all would: the ends, and the extremes of each short stretch."""
    count = len(values)
    if count <= _POINTS:
        return np.arange(count)
    size = 4 * count // _POINTS
    starts, rows = np.arange(0, count - size + 1, size), [np.array([0, count - 1])]
    for offset, stretches in (
        (starts, values[: len(starts) * size].reshape(-1, size)),
        (count - size, values[None, -size:]),
    ):
        rows += [offset + stretches.argmin(1), offset + stretches.argmax(1)]
    return np.unique(np.concatenate(rows))


def _along_path(x: NDArray[Any], y: NDArray[Any]) -> NDArray[np.intp]:
    """Rows at even distances along a curve, each with the one before it, so that jumps stay jumps."""
    if len(x) <= _POINTS:
        return np.arange(len(x))
    steps = sum(np.abs(np.diff(each)) / (np.ptp(each) or 1) for each in (np.nan_to_num(x), np.nan_to_num(y)))
    path = np.cumsum(steps)
    rows = path.searchsorted(np.linspace(0, path[-1], _POINTS // 2))
    return np.unique(np.concatenate([[0, len(x) - 1], rows, rows + 1]))


def line(ax: Axes, x: ArrayLike, y: ArrayLike, label: Hashable, rows: Any = None, **style: Any) -> Any:
    x, y = np.asarray(x), np.asarray(y)
    rows = _along_path(x, y) if rows is None else rows
    return ax.plot(x[rows], y[rows], label=shortened(label, 48), **style)[0]


def legend(ax: Axes, handles: Sequence[Any], **options: Any) -> None:
    """With what earlier plots on these axes have labelled. Matplotlib alone would drop names that start with _."""
    shown = list(dict.fromkeys([*ax.get_legend_handles_labels()[0], *handles]))
    labels = [str(each.get_label()) for each in shown]
    box = ax.legend(shown, [" "] * len(shown), fontsize="small", **options)
    for text, label in zip(box.get_texts(), labels, strict=True):
        text.set(text=label, **literal(labels))


def ticks(axis: Any, names: Sequence[Hashable], **style: Any) -> None:
    labels = [shortened(name, 24) for name in names]
    axis.set_ticks(range(len(labels)), labels, **literal(labels), **style)


def titled(ax: Axes, title: str, x: Hashable, y: Hashable) -> Axes:
    for setter, text in ((ax.set_title, title), (ax.set_xlabel, x), (ax.set_ylabel, y)):
        setter(shortened(text, 64), **literal([str(text)]))
    return ax


def bars(ax: Axes, names: Sequence[Hashable], series: dict[Any, Any]) -> None:
    """Horizontal ones, with the first name at the top."""
    height = 0.8 / len(series)
    drawn = [
        ax.barh(
            np.arange(len(names)) + (at - (len(series) - 1) / 2) * height,
            np.nan_to_num(values, nan=np.nan, posinf=np.nan),
            height,
            label=shortened(label, 32),
        )
        for at, (label, values) in enumerate(series.items())
    ]
    ticks(ax.yaxis, names)
    ax.set_ylim(len(names) - 0.4, -0.6)
    if len(series) > 1:
        legend(ax, drawn, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    elif len(names) <= 20:
        ax.bar_label(drawn[0], fmt="{:.3g}", padding=2, fontsize="small")
        ax.margins(x=0.15)
