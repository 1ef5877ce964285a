"""What happens to one class as its threshold falls: ROC, precision, gain, lift, profit; and its calibration."""

import math
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike

from testnet.analysis.binary import TESTS, Problem
from testnet.core.errors import brief, invalid, warn
from testnet.core.spelling import choose
from testnet.metrics.counts import reaches
from testnet.metrics.probability import confidence_bins
from testnet.metrics.statistics import binned_sum

_CRITERIA = {
    "youden": "youden",
    "f1": "f1",
    "fscore": "f1",
    "accuracy": "accuracy",
    "matthews": "matthews",
    "mcc": "matthews",
}


class Curve:
    """The positives and negatives that reach each distinct score, from none to all. Ties enter together."""

    def __init__(self, problem: Problem) -> None:
        ranks, positive = problem.ranks.numpy(), problem.positive.numpy()
        order = ranks.argsort()[::-1]
        ranks, positive = ranks[order], positive[order]
        ends = np.append(np.flatnonzero(ranks[1:] != ranks[:-1]), len(ranks) - 1)
        weights = np.float64(1) if problem.weights is None else problem.weights.numpy()[order]
        self.hits, self.alarms = (np.append(0, (side * weights).cumsum()[ends]) for side in (positive, ~positive))
        self.ranks, self.problem = torch.from_numpy(ranks[ends]), problem
        self.thresholds = np.append(np.inf, problem.probabilities(self.ranks).numpy())

    def _table(self, columns: dict[str, Any], **attributes: float) -> pd.DataFrame:
        table = pd.DataFrame(columns, copy=False)
        table.attrs = {"class_name": self.problem.name} | {key: float(value) for key, value in attributes.items()}
        return table

    def _gains(self, analysis: str) -> tuple[Any, Any]:
        self.problem.warn_if_one_sided(analysis)
        with np.errstate(invalid="ignore"):
            return self.hits / self.hits[-1], self.alarms / self.alarms[-1]

    @property
    def _ratios(self) -> Any:
        reached = self.hits + self.alarms
        return reached / reached[-1]

    def _at(self, ratios: ArrayLike | None, columns: dict[str, Any]) -> dict[str, Any]:
        own = self._ratios
        if ratios is None:
            return {"ratio": own, **columns, "threshold": self.thresholds}
        wanted = np.atleast_1d(ratios)
        if wanted.ndim > 1 or wanted.dtype.kind not in "iuf" or not ((wanted >= 0) & (wanted <= 1)).all():
            raise invalid("ratios", "shares from 0 to 1", brief(ratios))
        between = {name: np.interp(wanted, own, values) for name, values in columns.items()}
        return {
            "ratio": wanted.astype(float),
            **between,
            "threshold": self.thresholds[own.searchsorted(wanted - 1e-12)],
        }

    def roc(self) -> pd.DataFrame:
        found, raised = self._gains("the ROC curve")
        area, pairs = np.trapezoid(self.hits, self.alarms), self.hits[-1] * self.alarms[-1]
        columns = {"threshold": self.thresholds, "false_positive_rate": raised, "true_positive_rate": found}
        return self._table(columns, auc=area / pairs if pairs else math.nan)

    def precision_recall(self) -> pd.DataFrame:
        recall = self._gains("the precision-recall curve")[0]
        precision = np.append(1, self.hits[1:] / (self.hits[1:] + self.alarms[1:]))
        columns = {"threshold": self.thresholds, "recall": recall, "precision": precision}
        return self._table(columns, average_precision=np.diff(recall) @ precision[1:], prevalence=precision[-1])

    def cumulative_gain(self, ratios: ArrayLike | None) -> pd.DataFrame:
        found, raised = self._gains("the cumulative gain")
        columns = self._at(ratios, {"positive_gain": found, "negative_gain": raised})
        return self._table(columns, kolmogorov_smirnov=np.abs(found - raised).max())

    def lift(self, ratios: ArrayLike | None) -> pd.DataFrame:
        columns = self._at(ratios, {"lift": self._gains("the lift")[0]})
        columns = {name: values[columns["ratio"] > 0] for name, values in columns.items()}
        return self._table(columns | {"lift": columns["lift"] / columns["ratio"]})

    def profit(self, cost: float, income: float, ratios: ArrayLike | None) -> pd.DataFrame:
        profit, own = income * self.hits - cost * (self.hits + self.alarms), self._ratios
        best = _first_best(profit)
        columns = self._at(ratios, {"profit": profit, "random": own * profit[-1]})
        return self._table(
            columns, maximum_profit=profit[best], best_ratio=own[best], best_threshold=self._reaching(best)
        )

    def best_threshold(self, criterion: str) -> float:
        test = TESTS[_CRITERIA[choose("criterion", criterion, _CRITERIA)]]
        self.problem.warn_if_one_sided("the search for a threshold")
        if not all(self.problem.sides):
            return math.nan
        hits, alarms = self.hits[1:], self.alarms[1:]
        with np.errstate(all="ignore"):
            return self._reaching(1 + _first_best(test(alarms[-1] - alarms, alarms, hits[-1] - hits, hits)))

    def _reaching(self, point: int) -> float:
        """The point's threshold, lowered by whatever rounding would keep its own cases from reaching it."""
        threshold = float(self.thresholds[point])
        while point and self.problem.log_odds and not reaches(self.ranks[point - 1], threshold, True):
            threshold *= 1 - 2**-50 if threshold > 1e-300 else 0
        if self.problem.log_odds and 0 < point < len(self.ranks) and reaches(self.ranks[point], threshold, True):
            warn(
                f"The best cut lies at a logit of {float(self.ranks[point - 1]):g}, where probabilities are too close "
                "to 0 or 1 to tell the cases apart. The threshold lets more of them through; scale the logits down."
            )
        return threshold


def _first_best(values: Any) -> int:
    """Values that differ only by rounding are equal."""
    return int(np.argmax(values >= values.max() - 1e-12 * np.abs(values).max()))


def calibration(problem: Problem, bins: int) -> pd.DataFrame:
    values = problem.probabilities(problem.ranks)
    # In the scores' own precision, so that a float32 0.3 is on the edge and not above it.
    index = confidence_bins(values if problem.log_odds else values.to(problem.ranks.dtype), bins)
    weight, predicted, observed = (
        binned_sum(index, bins, problem.weights, each).numpy() for each in (None, values, problem.positive.double())
    )
    edges, filled = np.arange(bins + 1) / bins, weight > 0
    table = pd.DataFrame({"low": edges[:-1], "high": edges[1:], "count": weight})[filled]
    table = table.assign(predicted=predicted[filled] / weight[filled], observed=observed[filled] / weight[filled])
    table.attrs = {"class_name": problem.name}
    return table.rename_axis("bin")
