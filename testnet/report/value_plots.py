"""The plots of a regression or a forecast, and of tables that any task has."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from testnet.report.drawing import GUIDE, bars, extremes, legend, line, ticks, titled
from testnet.report.text import cell, literal, shortened

Tables = Mapping[Hashable, pd.DataFrame]
"""By response."""
_MOST_POINTS, _MOST_BARS = 3000, 30


def _title(title: str, tables: Tables) -> str:
    name = next(iter(tables))
    return f"{title}: {shortened(name, 32)}" if len(tables) == 1 and isinstance(name, str) else title


def error_histogram(ax: Axes, tables: Tables) -> Axes:
    drawn = [
        ax.bar(
            table["center"],
            table["percent"],
            table["high"] - table["low"],
            label=shortened(name, 32),
            edgecolor="white",
            alpha=1 if len(tables) == 1 else 0.5,
        )
        for name, table in tables.items()
    ]
    ax.axvline(0, **GUIDE)
    if len(tables) > 1:
        legend(ax, drawn)
    return titled(ax, _title("Errors", tables), "Prediction − target", "Percent of the cases")


def goodness_of_fit(ax: Axes, tables: Tables, fits: pd.DataFrame) -> Axes:
    drawn = []
    for (name, table), rsquared in zip(tables.items(), fits["rsquared"], strict=True):
        if len(table) > _MOST_POINTS:  # a sample, and the worst
            worst = np.abs(table["error"].to_numpy()).argpartition(-30)[-30:]
            table = table.take(
                np.union1d(np.random.default_rng(0).choice(len(table), _MOST_POINTS, replace=False), worst)
            )
        label = f"{shortened(name, 28)} (R² {rsquared:.3f})" if len(tables) > 1 else f"R² {rsquared:.3f}"
        drawn.append(
            ax.scatter(
                table["target"],
                table["prediction"],
                12,
                alpha=0.6,
                linewidths=0,
                label=label,
                rasterized=len(table) > 500,
            )
        )
    centre = float(np.mean(ax.get_xlim()))
    ax.axline((centre, centre), slope=1, **GUIDE)
    legend(ax, drawn, loc="upper left")
    return titled(ax, _title("Goodness of fit", tables), "Target", "Prediction")


def _time_axis(ax: Axes, table: pd.DataFrame) -> Any:
    index = table.index.to_timestamp() if isinstance(table.index, pd.PeriodIndex) else table.index
    if "step" not in table and index.dtype.kind in "iufM":
        return index.tz_localize(None) if isinstance(index, pd.DatetimeIndex) else index
    rows = np.unique(np.linspace(0, len(index) - 1, 5).round().astype(int))
    labels = [shortened(cell(each), 16) for each in index[rows]]
    ax.set_xticks(rows, labels, **literal(labels))
    return np.arange(len(index))


def outputs(ax: Axes, tables: Tables) -> Axes:
    drawn = []
    for at, (name, table) in enumerate(tables.items()):
        if table.index.dtype.kind in "iufM" and not table.index.is_monotonic_increasing:
            table = table.sort_index(kind="stable")
        time, several = _time_axis(ax, table), len(tables) > 1
        prefix = f"{shortened(name, 28)}: " * several
        predicted = {"color": f"C{at}", "linestyle": "--"} if several else {"color": "C1"}
        for column, style in (("target", {"color": f"C{at}", "zorder": 3}), ("prediction", predicted)):
            values = table[column].to_numpy()
            drawn.append(line(ax, time, values, prefix + column, extremes(values), linewidth=1.2, **style))
    legend(ax, drawn, loc="upper left")
    return titled(ax, _title("Outputs", tables), table.index.name, "Value")


def error_autocorrelation(ax: Axes, tables: Tables) -> Axes:
    width = 0.7 / len(tables)
    drawn = [
        ax.bar(
            table.index + (at - (len(tables) - 1) / 2) * width,
            table["autocorrelation"],
            width,
            label=shortened(name, 32),
        )
        for at, (name, table) in enumerate(tables.items())
    ]
    bound = max(table["bound"].iloc[0] for table in tables.values())
    ax.axhspan(-bound, bound, color="0.9", zorder=0)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if len(tables) > 1:
        legend(ax, drawn, loc="upper right")
    return titled(ax, _title("Error autocorrelation", tables), "Lag", "Correlation")


def maximal_errors(ax: Axes, tables: Tables) -> Axes:
    table = pd.concat(tables, names=["response"]).nlargest(max(map(len, tables.values())), "absolute_error")
    pairs = zip(table["id" if "id" in table else "file"], table.index.get_level_values(0), strict=True)
    names = [f"{label} ({name})" if len(tables) > 1 else label for label, name in pairs]
    bars(ax, names[:_MOST_BARS], {"error": table["absolute_error"].iloc[:_MOST_BARS]})
    return titled(ax, _title("Largest errors", tables), "Absolute error", "Observation")


def error_statistics(ax: Axes, tables: Tables) -> Axes:
    bars(ax, list(next(iter(tables.values()))), {name: table.loc["percentage"] for name, table in tables.items()})
    return titled(ax, _title("Error statistics", tables), "Percent of the targets' range", "")


def named_values(ax: Axes, table: pd.DataFrame, title: str, logarithmic: bool = False) -> Axes:
    bars(ax, list(table.index), dict(table.iloc[:, :10].items()))
    if logarithmic and (table > 0).any(axis=None):
        ax.set_xscale("log")
    return titled(ax, title, "", "")


def estimates(ax: Axes, table: pd.DataFrame, title: str) -> Axes:
    """Each value, with its interval if it has one."""
    table = table.iloc[: _MOST_BARS * 2]
    rows = np.arange(len(table))
    if "low" in table:
        ax.hlines(rows, table["low"], table["high"])
    ax.plot(table["value"], rows, "o")
    ticks(ax.yaxis, [": ".join(map(str, name)) if isinstance(name, tuple) else name for name in table.index])
    ax.set_ylim(len(table) - 0.4, -0.6)
    if "overall" in table and len(table):
        legend(ax, [ax.axvline(table["overall"].iloc[0], label="all the data", **GUIDE)])
    return titled(ax, title, "", "")
