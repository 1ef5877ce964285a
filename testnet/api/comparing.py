"""``compare``."""

import os
from functools import cached_property, partial
from typing import Any

import pandas as pd

from testnet.analysis import differences, perclass
from testnet.analysis.estimates import default_metrics
from testnet.analysis.intervals import check_seed
from testnet.analysis.pairing import pair
from testnet.analysis.samples import Slicing
from testnet.api.custom_values import CustomValues
from testnet.api.evaluation import Evaluation
from testnet.core import checks
from testnet.core.errors import brief, invalid
from testnet.metrics.names import parse_metrics


def as_evaluation(value: Any, argument: str) -> Evaluation:
    if isinstance(value, str | os.PathLike):
        return Evaluation.load(value)
    if not isinstance(value, Evaluation):
        raise invalid(argument, "an Evaluation, or the path of a saved one", brief(value))
    return value


class Pair:
    """Two evaluations of the same observations."""

    def __init__(self, candidate: Evaluation, baseline: Evaluation) -> None:
        self.candidate, self.baseline = candidate, baseline
        self._order = pair(candidate._record, baseline._record)

    def slicing(self, by: Any) -> Slicing | None:
        """Of the candidate's observations. A column that only the baseline has will do."""
        ours, theirs = (each._record.description.frame for each in (self.candidate, self.baseline))
        if isinstance(by, str) and by in theirs and by not in ours:
            by = theirs[by].take(self._order)
        return self.candidate._slicing(by)

    def table(
        self, metrics: Any, slicing: Slicing | None, level: float | None, seed: int, widened: float | None = None
    ) -> pd.DataFrame:
        """`widened` is a stricter level, to which the intervals are stretched."""
        ours, theirs = self.candidate._record, self.baseline._record
        if metrics is None:
            by_target = slicing is not None and slicing.of_classes
            shared = set(default_metrics(theirs, by_target))
            names = [name for name in default_metrics(ours, by_target) if name in shared]
            metrics = [each.key for each in parse_metrics(names) if differences.is_alike(each.metric, ours, theirs)]
        testing = None if level is None else differences.Testing(level, widened or level, seed)
        custom = CustomValues(ours), CustomValues(theirs)
        tabulate = partial(differences.difference_table, ours, theirs, self._order, testing=testing, custom=custom)
        return perclass.sliced(tabulate, ours, parse_metrics(metrics), slicing)

    def flipped(self, worse: bool) -> pd.DataFrame:
        return differences.flipped(self.candidate._table, self.baseline._table.take(self._order), worse)


class Comparison:
    """What `compare` gives.

    Attributes:
        table: for each metric the `baseline`, the `candidate`, their `difference` with its `low` and `high`
            bounds and its `p_value`, and the `count` of observations.

    >>> old, new = (Evaluation.from_scores(scores, [1, 0]) for scores in ([0.9, 0.2], [0.9, 0.6]))
    >>> compare(new, old).broken.index.tolist()
    [1]
    """

    def __init__(self, paired: Pair, table: pd.DataFrame) -> None:
        self._pair, self.table = paired, table

    @cached_property
    def broken(self) -> pd.DataFrame:
        """The candidate's observations that the baseline had right; for a regression, those with a larger error."""
        return self._pair.flipped(worse=True)

    @cached_property
    def fixed(self) -> pd.DataFrame:
        """The reverse."""
        return self._pair.flipped(worse=False)

    def _flips(self) -> str:
        words = ("broken", "fixed") if self._pair.candidate._record.classifies else ("worse", "better")
        return f"{len(self.broken):,} observations {words[0]}, {len(self.fixed):,} {words[1]}"

    def __repr__(self) -> str:
        return f"{self.table.to_string(float_format='{:.5g}'.format, max_rows=200)}\n{self._flips()}"

    def _repr_html_(self) -> str:
        from testnet.report.page import fragment
        from testnet.report.tables import Table

        return fragment(self._flips(), Table.of(self.table))


def compare(
    candidate: Any, baseline: Any, metrics: Any = None, *, interval: float | None = 0.95, by: Any = None, seed: int = 0
) -> Comparison:
    """Is the candidate better than the baseline? Each is an `Evaluation` of the same data, or the path of one.

    Observations pair by ``ids``, else by relative file path, else by position. Other targets or weights are an error.

    >>> old = Evaluation.from_scores([0.9, 0.4, 0.3, 0.1], [1, 1, 0, 0])
    >>> new = Evaluation.from_scores([0.9, 0.7, 0.3, 0.1], [1, 1, 0, 0])
    >>> result = compare(new, old, "accuracy")
    >>> result.table[["difference", "p_value"]].to_dict("records"), result.fixed.index.tolist()
    ([{'difference': 25.0, 'p_value': 1.0}], [1])
    """
    level = checks.optional(checks.LEVEL)("interval", interval)
    paired = Pair(as_evaluation(candidate, "candidate"), as_evaluation(baseline, "baseline"))
    return Comparison(paired, paired.table(metrics, paired.slicing(by), level, check_seed(seed)))
