"""Metrics of the order of the scores. They are exact, and keep every score to be so."""

from abc import abstractmethod
from typing import Any

import numpy as np

from testnet.metrics.base import PerClassMetric, Values, average
from testnet.metrics.ranks import Ranked, Ranking, Side
from testnet.metrics.reading import Reading
from testnet.metrics.statistics import Statistic


class _RankMetric(PerClassMetric):
    maximize = True

    average_type: str = "macro"

    @abstractmethod
    def summary(self, positives: Side, negatives: Side) -> Any:
        """The value for one class against the rest; NaN where it has none."""

    def statistic(self, reading: Reading) -> Statistic:
        self.single_class(reading)
        return Ranking(reading.activation == "softmax", reading.multilabel)

    def formula(self, total: Ranked, reading: Reading) -> Values:
        classes = self.scored_classes(reading)
        if self.average_type == "micro":
            return total.pooled(self.summary, classes)
        values, support = total.each_class(self.summary, classes)
        return average(values, ~np.isnan(values) * (support if self.average_type == "weighted" else 1))


class AUCMetric(_RankMetric):
    """The chance that a positive outranks a negative, with ties as half.

    Each class is set against the rest, and the average is over the classes that have both sides.
    """

    key = "auc"
    undefined = "no class has both positive and negative cases in the targets"

    def scored_classes(self, reading: Reading) -> list[int]:
        classes = super().scored_classes(reading)
        mirrored = reading.channels == 2 and reading.activation == "softmax" and self.average_type != "micro"
        return classes[-1:] if mirrored else classes

    def summary(self, positives: Side, negatives: Side) -> Any:
        wins = positives.total(lambda keys: negatives.weight_below(keys, tie_share=0.5))
        with np.errstate(invalid="ignore"):
            return wins / (positives.weight * negatives.weight)


class AveragePrecisionMetric(_RankMetric):
    """The mean, over the positives, of the precision at each one's score, without interpolation."""

    key = "average-precision"
    undefined = "the targets have no positive case"

    def summary(self, positives: Side, negatives: Side) -> Any:
        def precision(keys: Any) -> Any:
            right, wrong = (side.weight[..., None] - side.weight_below(keys) for side in (positives, negatives))
            return np.where(right > 0, right / (right + wrong), 0)

        with np.errstate(invalid="ignore", divide="ignore"):
            return positives.total(precision) / positives.weight
