"""``Evaluation.plot``."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from testnet.analysis import binary
from testnet.analysis.curves import Curve
from testnet.analysis.fitting import check_fits
from testnet.api.evaluation import Evaluation, Name
from testnet.report import class_plots, value_plots

_MOST_CURVES, _MOST_RESPONSES = 10, 6


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


class Plots:
    """Each method draws the analysis of its name on `ax`, or on a new figure, and takes that analysis's options.

    Without ``class_name``, which may be a list, curves show every class, or the ten weakest. Without ``response``
    a plot shows the first six.

    >>> from matplotlib.figure import Figure
    >>> Evaluation.from_scores([0.9, 0.8, 0.3, 0.1], [1, 0, 1, 0]).plot.roc(Figure().subplots()).get_title()
    'ROC curve'
    """

    def __init__(self, evaluation: Evaluation) -> None:
        self._evaluation, self._record = evaluation, evaluation._record
        self._made: dict[tuple[int, ...], list[Curve]] = {}

    def _curves(self, analysis: str, class_name: Any) -> list[Curve]:
        record = check_fits(self._record, analysis)
        if class_name is None and (record.reading.multilabel or record.reading.classes > 2):
            report = self._evaluation.class_report().iloc[:-2]
            weakest = report[report["support"] > 0].nsmallest(_MOST_CURVES, "fscore").index
            indices = np.flatnonzero(record.names.isin(weakest)).tolist() or [0]
        else:
            indices = [
                binary.positive_class(record, each)
                for each in (class_name if isinstance(class_name, list) else [class_name])
            ]
        if tuple(indices) not in self._made:
            self._made = {tuple(indices): list(map(Curve, binary.problems(record, indices, analysis)))}
        return self._made[tuple(indices)]

    def _draw(self, draw: Callable[..., Axes], ax: Axes | None, *tables: Any) -> Axes:
        """The tables come first, so that an error leaves no empty figure."""
        return draw(_axes(ax), *tables)

    def roc(self, ax: Axes | None = None, *, class_name: Any = None) -> Axes:
        """The true against the false positive rate."""
        return self._draw(class_plots.roc, ax, [each.roc() for each in self._curves("roc", class_name)])

    def precision_recall(self, ax: Axes | None = None, *, class_name: Any = None) -> Axes:
        """Precision against recall."""
        tables = [each.precision_recall() for each in self._curves("precision_recall", class_name)]
        return self._draw(class_plots.precision_recall, ax, tables)

    def cumulative_gain(self, ax: Axes | None = None, *, class_name: Any = None) -> Axes:
        """The share of positives found against the share of cases taken."""
        tables = [each.cumulative_gain(None) for each in self._curves("cumulative_gain", class_name)]
        return self._draw(class_plots.cumulative_gain, ax, tables)

    def lift(self, ax: Axes | None = None, *, class_name: Any = None) -> Axes:
        """Lift against the share of cases taken."""
        tables = [each.lift(np.linspace(0.01, 1, 199)) for each in self._curves("lift", class_name)]
        return self._draw(class_plots.lift, ax, tables)

    def profit(self, cost: float, income: float, ax: Axes | None = None, *, class_name: Name = None) -> Axes:
        """Profit against the share of cases contacted."""
        return self._draw(class_plots.profit, ax, self._evaluation.profit(cost, income, class_name=class_name))

    def best_threshold(self, ax: Axes | None = None, *, criterion: str = "youden", class_name: Name = None) -> Axes:
        """Sensitivity and specificity against the threshold, with the best one marked."""
        curve = Curve(self._evaluation._problem("best_threshold", class_name))
        return self._draw(class_plots.best_threshold, ax, curve.roc(), curve.best_threshold(criterion))

    def calibration(self, ax: Axes | None = None, **options: Any) -> Axes:
        """The observed share against the predicted probability."""
        return self._draw(class_plots.calibration, ax, self._evaluation.calibration(**options))

    def rates(self, ax: Axes | None = None, **options: Any) -> Axes:
        """The shares of positives and negatives, with and without the model."""
        return self._draw(class_plots.rates, ax, self._evaluation.rates(**options))

    def confusion_matrix(self, ax: Axes | None = None, **options: Any) -> Axes:
        """A heat map; for multilabel targets, each label's mistakes."""
        table = self._evaluation.confusion_matrix(**options)
        return self._draw(
            class_plots.label_mistakes if table.index.nlevels > 1 else class_plots.confusion_matrix, ax, table
        )

    def confusions(self, ax: Axes | None = None, **options: Any) -> Axes:
        """A bar for each common pair of a true and a predicted class."""
        return self._draw(class_plots.confusions, ax, self._evaluation.confusions(**options))

    def class_report(self, ax: Axes | None = None) -> Axes:
        """Each class's precision, recall and F-score."""
        return self._draw(class_plots.class_report, ax, self._evaluation.class_report())

    def binary_tests(self, ax: Axes | None = None, **options: Any) -> Axes:
        """Without the two likelihood ratios, which have another scale."""
        tests = self._evaluation.binary_tests(**options).drop(["positive_likelihood", "negative_likelihood"])
        return self._draw(value_plots.named_values, ax, tests.to_frame(), "Binary tests")

    def misclassified(self, ax: Axes | None = None, **options: Any) -> Axes:
        """A histogram of the confidence of the mistakes."""
        confidence = self._evaluation.misclassified(**options)["confidence"]
        return self._draw(class_plots.histogram, ax, confidence, (0, 1), "Misclassified observations", "Confidence")

    def margin(self, ax: Axes | None = None) -> Axes:
        """A histogram of the margins."""
        label = "True class's probability − the best other"
        return self._draw(class_plots.histogram, ax, self._evaluation.margin(), (-1, 1), "Margins", label)

    def metrics(self, metrics: Any = None, ax: Axes | None = None, **options: Any) -> Axes:
        """By default of accuracy or RMSE alone, since metrics differ in scale."""
        metrics = metrics or self._record.main_metric
        table = self._evaluation.metrics(metrics, interval=options.pop("interval", 0.95), **options)
        names = table.index.unique(-1)
        sliced = len(names) == 1 and table.index.nlevels > 1
        title = ", ".join(names) + f" by {table.index.names[0]}" * (table.index.nlevels > 1)
        return self._draw(value_plots.estimates, ax, table.droplevel(-1) if sliced else table, title)

    def errors(self, ax: Axes | None = None, **options: Any) -> Axes:
        """A bar for each kind of error."""
        return self._draw(value_plots.named_values, ax, self._evaluation.errors(**options), "Errors", True)

    def weak_slices(self, ax: Axes | None = None, **options: Any) -> Axes:
        """Each weak slice's value."""
        table = self._evaluation.weak_slices(**options)
        return self._draw(
            value_plots.estimates, ax, table.set_index(["column", "slice"]), f"Weak slices: {table.attrs['metric']}"
        )

    def _by_response(
        self, analysis: Callable[..., pd.DataFrame], options: dict[str, Any]
    ) -> dict[Hashable, pd.DataFrame]:
        record, response, tables = self._record, options.pop("response", None), dict[Hashable, pd.DataFrame]()
        for name in record.names.tolist()[:_MOST_RESPONSES] if response is None else [response]:
            table = analysis(response=name, **options)
            parts = table.index.unique(0) if table.index.nlevels > 1 else ()  # those of a complex response
            tables |= {part: table.xs(part) for part in parts} or {name: table}
        return tables

    def error_histogram(self, ax: Axes | None = None, **options: Any) -> Axes:
        """The signed errors in equal bins."""
        return self._draw(value_plots.error_histogram, ax, self._by_response(self._evaluation.error_histogram, options))

    def error_statistics(self, ax: Axes | None = None, **options: Any) -> Axes:
        """Bars for the absolute error's statistics."""
        return self._draw(
            value_plots.error_statistics, ax, self._by_response(self._evaluation.error_statistics, options)
        )

    def maximal_errors(self, ax: Axes | None = None, **options: Any) -> Axes:
        """A bar for each of the largest errors."""
        return self._draw(value_plots.maximal_errors, ax, self._by_response(self._evaluation.maximal_errors, options))

    def goodness_of_fit(self, ax: Axes | None = None, *, response: Name = None) -> Axes:
        """Outputs against targets, with the fitted line."""
        fits = pd.concat(self._by_response(self._evaluation.goodness_of_fit, {"response": response}).values())
        return self._draw(
            value_plots.goodness_of_fit, ax, self._by_response(self._evaluation.outputs, {"response": response}), fits
        )

    def outputs(self, ax: Axes | None = None, **options: Any) -> Axes:
        """Targets and outputs against time."""
        return self._draw(value_plots.outputs, ax, self._by_response(self._evaluation.outputs, options))

    def error_autocorrelation(self, ax: Axes | None = None, **options: Any) -> Axes:
        """The errors' correlation at each lag, with its bound."""
        tables = self._by_response(self._evaluation.error_autocorrelation, options)
        return self._draw(value_plots.error_autocorrelation, ax, tables)
