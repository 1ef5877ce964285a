"""``Evaluation``: each analysis by name. The work is done in `testnet.analysis`."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Unpack, overload

import pandas as pd
from numpy.typing import ArrayLike
from torch import Tensor

from testnet.analysis import binary, classes, curves, estimates, margins, perclass, residuals, storage, weak
from testnet.analysis.fitting import check_fits
from testnet.analysis.intervals import check_seed
from testnet.analysis.observations import column_of, means, observation_table, slicing_of
from testnet.analysis.record import Raw, Record
from testnet.analysis.restoring import restored_outputs
from testnet.analysis.samples import Slicing
from testnet.api.custom_values import CustomValues
from testnet.api.given_scores import record_scores
from testnet.api.jobs import team_for
from testnet.api.passes import EvaluateKeywords, spelt
from testnet.core import checks
from testnet.core.errors import invalid
from testnet.core.spelling import any_spelling
from testnet.core.writing import PathLike, write_text
from testnet.metrics.names import Request

if TYPE_CHECKING:
    from testnet.api.plots import Plots

Name = Hashable | None


class Evaluation:
    """One pass of a network over test data, from `evaluate`, `from_scores` or `load`. See docs/evaluate.md.

    Analyses of one class take ``class_name``; with two classes it is the second by default. Those of a regression
    take ``response``; without it, several responses are stacked under an outer level of the index.

    >>> evaluation = Evaluation.from_scores([0.9, 0.8, 0.3, 0.1], [1, 0, 1, 0])
    >>> evaluation.roc().attrs["auc"], evaluation.confusion_matrix().to_numpy().tolist()
    (0.75, [[1, 1], [1, 1]])
    """

    def __init__(self, record: Record) -> None:
        self._record = record

    @overload
    @classmethod
    def from_scores(cls, scores: Any, targets: Any, **options: Unpack[EvaluateKeywords]) -> Evaluation: ...
    @overload
    @classmethod
    def from_scores(cls, scores: Any, targets: Any, **options: Any) -> Evaluation: ...

    @classmethod
    def from_scores(cls, scores: Any, targets: Any, **options: Any) -> Evaluation:
        """From predictions of any origin: scores, values or labels. It takes the options of `evaluate`.

        Scores that all lie from 0 to 1 are probabilities, unless ``output_kind`` says otherwise.
        """
        with team_for(options) as team:
            return cls(record_scores(team, scores, targets, spelt({}, options)))

    @classmethod
    def load(cls, path: PathLike) -> Evaluation:
        """What `save` wrote. Opening it runs no code."""
        return cls(storage.load(path))

    def save(self, path: PathLike) -> None:
        """Write one file, whole or not at all. After a distributed pass only rank 0 writes, as for `to_html`."""
        if not self._record.rank:
            storage.save(self._record, path)

    def to_html(
        self, path: PathLike | None = None, *, title: str | None = None, metrics: Any = None, time: Any = None
    ) -> str:
        """The report, as one page that works offline. It is returned, and written to `path` if there is one."""
        from testnet.api.reporting import report_page

        page = report_page(self, title, metrics, time)
        if path is not None and not self._record.rank:
            write_text(path, page)
        return page

    @property
    def task(self) -> str:
        """One of binary, multiclass, multilabel, regression and forecasting."""
        return self._record.task

    @property
    def info(self) -> dict[str, Any]:
        """What was tested, and how it ran."""
        record = self._record
        names = {"class_names" if record.classifies else "responses": record.names.tolist()}
        kind = {"output_kind": "logits" if record.reading.logits else "probabilities"} if record.classifies else {}
        sizes = {"observations": record.count, "cases": int(record.sizes.sum())}
        return {
            "task": record.task,
            **sizes,
            **names,
            **kind,
            "scores_kept": isinstance(record.kept, Raw),
            **record.info,
        }

    @property
    def scores(self) -> Tensor | list[Tensor]:
        """The raw outputs in data order; a list where their shapes differ."""
        return restored_outputs(self._record)

    @cached_property
    def _table(self) -> pd.DataFrame:
        return observation_table(self._record)

    @property
    def observations(self) -> pd.DataFrame:
        """A row for each observation, indexed by its position in the data. It is a copy."""
        return self._table.copy()

    @property
    def plot(self) -> "Plots":
        """Each analysis as a Matplotlib plot, by the same name: ``evaluation.plot.roc()``."""
        from testnet.api.plots import Plots

        return Plots(self)

    def _column(self, given: Any, argument: str) -> pd.Series[Any]:
        return column_of(self._record, lambda: self._table, given, argument)

    def _slicing(self, by: Any) -> Slicing | None:
        return None if by is None else slicing_of(self._record, lambda: self._table, by)

    def metrics(
        self, metrics: Any = None, *, interval: float | None = None, by: Any = None, seed: int = 0
    ) -> pd.DataFrame:
        """The `value` of each metric and the `count` of observations; `low` and `high` for an `interval` such as 0.95.

        `by` is a column of `observations`, or a value for each one. ``by="target"`` slices by true class.
        """
        record, slicing = self._record, self._slicing(by)
        level = checks.optional(checks.LEVEL)("interval", interval)
        return self._metrics(estimates.requests_for(record, metrics, slicing), slicing, level, check_seed(seed))

    def _metrics(
        self, requests: list[Request], slicing: Slicing | None, level: float | None, seed: int
    ) -> pd.DataFrame:
        record = self._record
        tabulate = partial(estimates.metric_table, record, level=level, seed=seed, custom=CustomValues(record))
        return perclass.sliced(tabulate, record, requests, slicing)

    def errors(self, by: Any = None, *, response: Name = None) -> pd.DataFrame:
        """The squared, Minkowski and cross-entropy errors. `by` sets training, validation and test side by side."""
        index = None if response is None else self._record.index_of(response, "response")
        return estimates.error_table(self._record, self._slicing(by), index)

    def weak_slices(
        self,
        metric: Any = None,
        *,
        columns: Sequence[Hashable] | str | None = None,
        level: float = 0.95,
        min_count: int = 30,
        n: int = 20,
        seed: int = 0,
    ) -> pd.DataFrame:
        """Up to `n` groups and ranges of single columns where the metric is worse than chance explains.

        The columns are the metadata, or without any a table's features. `p_value` is corrected for the slices tried.
        """
        record, description = self._record, self._record.description
        metrics = estimates.builtin(
            estimates.requests_for(record, record.main_metric if metric is None else metric, None), "slices"
        )
        if len(metrics) > 1:
            raise invalid("metric", "one metric", len(metrics))
        names = description.searchable if columns is None else [columns] if isinstance(columns, str) else columns
        if not len(names):
            raise invalid("weak_slices", "columns to slice by", "none", "Pass metadata= to evaluate.")
        chosen = [self._column(name, "columns") for name in names]
        limits = checks.positive_integer("min_count", min_count), checks.positive_integer("n", n)
        return weak.weak_slices(record, metrics[0], chosen, checks.LEVEL("level", level), *limits, check_seed(seed))

    def confusion_matrix(
        self, normalize: str | bool | None = None, *, threshold: float | None = None, class_name: Name = None
    ) -> pd.DataFrame:
        """Rows are true classes, and columns predicted ones. `normalize` is ``"true"``, ``"pred"`` or ``"all"``."""
        return classes.confusion_matrix(check_fits(self._record, "confusion_matrix"), normalize, threshold, class_name)

    def confusions(self, n: int = 20) -> pd.DataFrame:
        """The commonest pairs of a true class and a wrong prediction."""
        return classes.confusions(check_fits(self._record, "confusions"), checks.positive_integer("n", n))

    def class_report(self) -> pd.DataFrame:
        """Each class's precision, recall, F-score and support, then the rows ``macro`` and ``weighted``."""
        return classes.class_report(check_fits(self._record, "class_report"))

    def misclassified(
        self, kind: str | None = None, *, threshold: float | None = None, class_name: Name = None
    ) -> pd.DataFrame:
        """The rows of `observations` with a mistake, worst first; of `kind` "false_positive" or "false_negative"."""
        return classes.misclassified(
            check_fits(self._record, "misclassified"), self._table, kind, threshold, class_name
        )

    def _two_by_two(self, analysis: str, threshold: float | None, class_name: Name) -> tuple[Any, Hashable]:
        record = check_fits(self._record, analysis)
        index = binary.positive_class(record, class_name)
        return binary.two_by_two(record, index, threshold, analysis), record.names.tolist()[index]

    def binary_tests(self, threshold: float | None = 0.5, *, class_name: Name = None) -> "pd.Series[float]":
        """The 15 tests of one class, which is predicted from this probability; for None, where it is the likeliest."""
        return binary.binary_tests(*self._two_by_two("binary_tests", threshold, class_name))

    def rates(self, threshold: float | None = 0.5, *, class_name: Name = None) -> pd.DataFrame:
        """The shares of positives and negatives in all the data, beside those among the predicted positives."""
        return binary.rates(self._two_by_two("rates", threshold, class_name)[0])

    def _problem(self, analysis: str, class_name: Name) -> binary.Problem:
        record = check_fits(self._record, analysis)
        return binary.problems(record, [binary.positive_class(record, class_name)], analysis)[0]

    def roc(self, class_name: Name = None) -> pd.DataFrame:
        """The false and true positive rates at each threshold. ``attrs["auc"]`` is the area."""
        return curves.Curve(self._problem("roc", class_name)).roc()

    def precision_recall(self, class_name: Name = None) -> pd.DataFrame:
        """Recall and precision at each threshold. ``attrs["average_precision"]`` sums them up."""
        return curves.Curve(self._problem("precision_recall", class_name)).precision_recall()

    def cumulative_gain(self, class_name: Name = None, *, ratios: ArrayLike | None = None) -> pd.DataFrame:
        """The shares of the positives and the negatives among the top `ratio` of the cases, by score."""
        return curves.Curve(self._problem("cumulative_gain", class_name)).cumulative_gain(ratios)

    def lift(self, class_name: Name = None, *, ratios: ArrayLike | None = None) -> pd.DataFrame:
        """The positives' gain ÷ `ratio`: how many times as many are found as by chance."""
        return curves.Curve(self._problem("lift", class_name)).lift(ratios)

    def profit(
        self, cost: float, income: float, *, class_name: Name = None, ratios: ArrayLike | None = None
    ) -> pd.DataFrame:
        """income × positives found − cost × cases contacted. ``attrs`` has its maximum, ratio and threshold."""
        amounts = checks.finite_number("cost", cost), checks.finite_number("income", income)
        return curves.Curve(self._problem("profit", class_name)).profit(*amounts, ratios)

    def best_threshold(self, criterion: str = "youden", *, class_name: Name = None) -> float:
        """The highest threshold with the best ``"youden"``, ``"f1"``, ``"accuracy"`` or ``"matthews"``."""
        return curves.Curve(self._problem("best_threshold", class_name)).best_threshold(criterion)

    def calibration(self, bins: int = 10, *, class_name: Name = None) -> pd.DataFrame:
        """The mean `predicted` probability beside the `observed` share, in equal bins that are not empty.

        Of more than two classes, and without `class_name`, it is of the top class's probability, or of all labels'.
        """
        record, count = check_fits(self._record, "calibration"), checks.positive_integer("bins", bins)
        if class_name is None and (record.reading.multilabel or record.reading.classes > 2):
            return curves.calibration(binary.pooled_problem(record), count)
        return curves.calibration(self._problem("calibration", class_name), count)

    def margin(self) -> "pd.Series[float]":
        """For each observation, the true class's probability less the largest of the others."""
        record = check_fits(self._record, "margin")
        (measured,) = record.measure([record.usual["edge"]]).values()
        return pd.Series(means(record, measured), name="margin").rename_axis("observation")

    @any_spelling
    def edge(self, *, prior: Any = None) -> float:
        """The weighted mean margin, with each class's weights rescaled to its `prior` if there is one."""
        record = check_fits(self._record, "edge")
        if (shares := margins.read_prior(prior, record.names.tolist())) is None:
            return float(self.metrics("edge")["value"].iloc[0])
        return margins.edge(margins.classified(record, "a prior"), shares)

    @any_spelling
    def loss(self, loss_fun: str | Callable[..., Any] = "mincost", *, cost: Any = None, prior: Any = None) -> float:
        """One of MATLAB's nine classification losses of the probabilities, or a function ``f(C, S, W, cost)``."""
        record, names = check_fits(self._record, "loss"), self._record.names.tolist()
        costs, shares = margins.read_cost(cost, names), margins.read_prior(prior, names)
        return margins.loss(margins.classified(record, "loss"), loss_fun, costs, shares)

    def _each_response(self, table: Callable[..., Any], response: Name, **options: Any) -> pd.DataFrame:
        record = check_fits(self._record, table.__name__)
        index = None if response is None else record.index_of(response, "response")
        return residuals.each_response(record, index, table.__name__, partial(table, **options))

    def error_statistics(self, *, target_range: float | None = None, response: Name = None) -> pd.DataFrame:
        """The absolute error's minimum, maximum, mean and deviation; also as a share of the targets' range."""
        span = checks.optional(checks.positive_number)("target_range", target_range)
        return self._each_response(residuals.error_statistics, response, target_range=span)

    def error_histogram(self, bins: int = 10, *, response: Name = None) -> pd.DataFrame:
        """The count and the percentage of the signed errors in equal bins."""
        return self._each_response(residuals.error_histogram, response, bins=checks.positive_integer("bins", bins))

    def maximal_errors(self, n: int = 10, *, response: Name = None) -> pd.DataFrame:
        """The `n` largest errors, with their observations' ids, metadata and features."""
        most, described = checks.positive_integer("n", n), self._record.description.frame
        return self._each_response(residuals.maximal_errors, response, most=most, described=described)

    def goodness_of_fit(self, *, response: Name = None) -> pd.DataFrame:
        """For each response: R², the slope and intercept of the outputs on the targets, and the squared correlation."""
        table = self._each_response(residuals.goodness_of_fit, response)
        return table.droplevel(0) if table.index.nlevels > 1 else table

    def outputs(self, time: Any = None, *, response: Name = None) -> pd.DataFrame:
        """Targets, predictions and errors in data order, indexed by `time`: a column's name, or a value for each."""
        return self._each_response(
            residuals.outputs, response, time=None if time is None else self._column(time, "time")
        )

    def error_autocorrelation(self, max_lag: int | None = None, *, response: Name = None) -> pd.DataFrame:
        """The errors' correlation with themselves at each lag, and the `bound` that 95% of noise stays within."""
        most, groups = checks.optional(checks.positive_integer)("max_lag", max_lag), self._record.description.groups
        return self._each_response(residuals.error_autocorrelation, response, groups=groups, most=most)

    def __len__(self) -> int:
        return self._record.count

    def __repr__(self) -> str:
        from testnet.api.reporting import subject

        return f"Evaluation({subject(self)})"

    def _repr_html_(self) -> str:
        from testnet.api.reporting import summary

        return summary(self)
