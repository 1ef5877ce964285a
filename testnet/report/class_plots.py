"""The plots of a classifier. Each draws the tables of one analysis on the axes that it is given."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm

from testnet.report.drawing import GUIDE, bars, legend, line, ticks, titled
from testnet.report.text import number, shortened

Tables = Sequence[pd.DataFrame]
_NAMED_CLASSES, _COUNTED_CLASSES = 30, 12
_RATIO = "Share of the cases, highest scores first"


def _curves(
    ax: Axes, tables: Tables, x: str, y: str, summary: tuple[str, str] | None = None, **style: Any
) -> list[Any]:
    def label(table: pd.DataFrame) -> str:
        name = table.attrs["class_name"]
        name = shortened(name, 28) if isinstance(name, str) else f"class {name}"
        return name if summary is None else f"{name} ({summary[0]} {table.attrs[summary[1]]:.3f})"

    return [line(ax, table[x], table[y], label(table), **style) for table in tables]


def roc(ax: Axes, tables: Tables) -> Axes:
    legend(ax, _curves(ax, tables, "false_positive_rate", "true_positive_rate", ("AUC", "auc")), loc="lower right")
    ax.plot([0, 1], [0, 1], **GUIDE)
    return titled(ax, "ROC curve", "False positive rate", "True positive rate")


def precision_recall(ax: Axes, tables: Tables) -> Axes:
    drawn = _curves(ax, tables, "recall", "precision", ("AP", "average_precision"), drawstyle="steps-pre")
    legend(ax, drawn, loc="lower left")
    if len(tables) == 1:
        ax.axhline(tables[0].attrs["prevalence"], **GUIDE)
    ax.set_ylim(0, 1.03)
    return titled(ax, "Precision and recall", "Recall", "Precision")


def cumulative_gain(ax: Axes, tables: Tables) -> Axes:
    drawn = _curves(ax, tables, "ratio", "positive_gain", ("KS", "kolmogorov_smirnov"))
    if len(tables) == 1:
        drawn.append(line(ax, tables[0]["ratio"], tables[0]["negative_gain"], "negatives", color="C3"))
    legend(ax, drawn, loc="lower right")
    ax.plot([0, 1], [0, 1], **GUIDE)
    return titled(ax, "Cumulative gain", _RATIO, "Share found")


def lift(ax: Axes, tables: Tables) -> Axes:
    legend(ax, _curves(ax, tables, "ratio", "lift"), loc="upper right")
    ax.axhline(1, **GUIDE)
    ax.set_ylim(bottom=0)
    return titled(ax, "Lift", _RATIO, "Times as many positives as by chance")


def profit(ax: Axes, table: pd.DataFrame) -> Axes:
    drawn, best = _curves(ax, [table], "ratio", "profit"), (table.attrs["best_ratio"], table.attrs["maximum_profit"])
    drawn.append(line(ax, table["ratio"], table["random"], "at random", **GUIDE))
    drawn += ax.plot(*best, "o", color="C1", label=f"maximum {number(best[1])} at {best[0]:.1%}")
    ax.axhline(0, color="black", linewidth=0.8)
    legend(ax, drawn)
    return titled(ax, "Profit", _RATIO, "Profit")


def calibration(ax: Axes, table: pd.DataFrame) -> Axes:
    legend(ax, _curves(ax, [table], "predicted", "observed", marker="o", markersize=4), loc="upper left")
    ax.plot([0, 1], [0, 1], **GUIDE)
    return titled(ax, "Calibration", "Predicted probability", "Observed share")


def best_threshold(ax: Axes, table: pd.DataFrame, threshold: float) -> Axes:
    points = table.iloc[1:]
    drawn = [
        line(ax, points["threshold"], points["true_positive_rate"], "sensitivity", drawstyle="steps-post"),
        line(ax, points["threshold"], 1 - points["false_positive_rate"], "specificity", drawstyle="steps-post"),
        ax.axvline(threshold, label=f"best threshold {number(threshold)}", **GUIDE),
    ]
    legend(ax, drawn, loc="lower center")
    return titled(ax, "Threshold", "Threshold", "Rate")


def rates(ax: Axes, table: pd.DataFrame) -> Axes:
    positives, places = 100 * table.loc["positives"].to_numpy(), ["All the data", "Predicted positives"]
    drawn = [
        ax.bar(places, positives, 0.6, label="positives"),
        ax.bar(places, 100 - positives, 0.6, positives, label="negatives", color="0.82"),
    ]
    ax.bar_label(drawn[0], fmt="{:.1f}%", padding=2)
    ax.set_ylim(0, 120)
    legend(ax, drawn, loc="upper center", ncols=2)
    return titled(ax, "Positive and negative rates", "", "Percent")


def confusion_matrix(ax: Axes, table: pd.DataFrame) -> Axes:
    values, size = table.to_numpy(), table.shape[1]
    shown = values
    if (step := -(-size // 250)) > 1:  # so that no cell falls between two pixels
        shown = np.maximum.reduceat(
            np.maximum.reduceat(values, np.arange(0, size, step), 0), np.arange(0, size, step), 1
        )
    norm = PowerNorm(0.5 if size > 2 else 1, 0, values.max() or 1)
    image = ax.imshow(shown, "Blues", norm, interpolation="none", extent=(-0.5, size - 0.5, size - 0.5, -0.5))
    if size <= _NAMED_CLASSES:
        slanted = size * max(len(str(name)) for name in table.columns) > 36
        font = {"fontsize": "medium" if size <= _COUNTED_CLASSES else "x-small"}
        ticks(
            ax.xaxis,
            list(table.columns),
            **font,
            **{"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if slanted else {},
        )
        ticks(ax.yaxis, list(table.index), **font)
    if size > _COUNTED_CLASSES:
        ax.figure.colorbar(image, ax=ax, shrink=0.8)
    for (row, column), value in np.ndenumerate(values) if size <= _COUNTED_CLASSES else ():
        text = f"{value:.2g}" if size > 4 and (value < 1 or value >= 1e5) else number(value)
        style: dict[str, Any] = {
            "color": "white" if norm(value) > 0.6 else "black",
            "fontsize": "x-small" if size > 4 else "medium",
        }
        ax.text(column, row, text, ha="center", va="center", **style)
    return titled(ax, "Confusion matrix", "Predicted class", "True class")


def label_mistakes(ax: Axes, table: pd.DataFrame) -> Axes:
    """From the confusion matrices of several labels."""
    cells, names = table.to_numpy().reshape(-1, 4), table.index.get_level_values(0)[::2]
    worst = np.argsort(-cells[:, 1:3].sum(1), kind="stable")[:20]
    bars(ax, list(names[worst]), {"false positives": cells[worst, 1], "false negatives": cells[worst, 2]})
    return titled(ax, "Mistakes by label", "Cases", "")


def class_report(ax: Axes, table: pd.DataFrame) -> Axes:
    rows = table.iloc[:-2]
    many = len(rows) > _COUNTED_CLASSES
    rows = rows[rows["support"] > 0].nsmallest(_COUNTED_CLASSES, "fscore") if many else rows
    bars(ax, list(rows.index), {name: rows[name] for name in ("precision", "recall", "fscore")})
    ax.set_xlim(0, 1)
    return titled(ax, "The weakest classes" if many else "Each class", "", "")


def confusions(ax: Axes, table: pd.DataFrame) -> Axes:
    pairs = [
        f"{shortened(a, 10)} → {shortened(b, 10)}" for a, b in zip(table["target"], table["prediction"], strict=True)
    ]
    bars(ax, pairs, {"count": table["count"]})
    return titled(ax, "Commonest mistakes", "Cases", "True → predicted")


def histogram(ax: Axes, values: pd.Series[float], span: tuple[float, float], title: str, label: str) -> Axes:
    counts, edges = np.histogram(values.dropna().clip(*span), 40, span)
    ax.stairs(counts, edges, fill=True)
    return titled(ax, title, label, "Observations")
