"""Metrics of the order of the scores. They are exact, and keep every score to be so."""

from abc import abstractmethod
from typing import Any

import numpy as np

from testnet.metrics.base import PerClassMetric, average
from testnet.metrics.ranks import Array, Ranked, Ranking, Side
from testnet.metrics.reading import Reading
from testnet.metrics.statistics import Statistic, Values


class _RankMetric(PerClassMetric):
    maximize = True
    limits = (0, 1)

    average_type: str = "macro"

    @abstractmethod
    def summary(self, positives: Side, negatives: Side) -> Any:
        """The value for one class against the rest; NaN where it has none."""

    @abstractmethod
    def slopes(self, positives: Side, negatives: Side, value: float) -> tuple[Array, Array]:
        """The derivative of that value by the weight of each positive, and of each negative."""

    def statistic(self, reading: Reading) -> Statistic:
        self.single_class(reading)
        return Ranking(reading.activation == "softmax", reading.multilabel)

    def formula(self, total: Ranked, reading: Reading) -> Values:
        classes = self.scored_classes(reading)
        if self.average_type == "micro":
            return total.pooled(self, classes)
        values, support = total.each_class(self, classes)
        return average(values, ~np.isnan(values) * (support if self.average_type == "weighted" else 1))


class AUCMetric(_RankMetric):
    """The chance that a positive outranks a negative, with ties as half.

    Each class is set against the rest, and the average is over the classes that have both sides.

    >>> from testnet import testnet
    >>> testnet(lambda x: x, [[2.0, 0.0], [0.0, 1.0], [3.0, 0.0]], [0, 1, 1], AUCMetric())
    0.5
    """

    undefined = "no class has both positive and negative cases in the targets"

    def scored_classes(self, reading: Reading) -> list[int]:
        classes = super().scored_classes(reading)
        mirrored = reading.channels == 2 and reading.activation == "softmax" and self.average_type != "micro"
        return classes[-1:] if mirrored else classes

    def summary(self, positives: Side, negatives: Side) -> Any:
        wins = positives.total(lambda keys: negatives.weight_below(keys, tie_share=0.5))
        with np.errstate(invalid="ignore"):
            return wins / (positives.weight * negatives.weight)

    def slopes(self, positives: Side, negatives: Side, value: float) -> tuple[Array, Array]:
        beaten = negatives.weight_below(positives.scores, tie_share=0.5) / negatives.weight
        beating = 1 - positives.weight_below(negatives.scores, tie_share=0.5) / positives.weight
        return (beaten - value) / positives.weight, (beating - value) / negatives.weight


class AveragePrecisionMetric(_RankMetric):
    """The mean, over the positives, of the precision at each one's score, without interpolation.

    >>> from testnet import testnet
    >>> scores, labels = [[2.0, 0.0], [0.0, 1.0], [3.0, 0.0]], [0, 1, 1]
    >>> round(testnet(lambda x: x, scores, labels, AveragePrecisionMetric(class_name=1)), 3)
    0.833
    """

    undefined = "the targets have no positive case"

    def summary(self, positives: Side, negatives: Side) -> Any:
        def precision(keys: Any) -> Any:
            right, wrong = positives.weight_from(keys), negatives.weight_from(keys)
            return np.where(right > 0, right / (right + wrong), 0)

        with np.errstate(invalid="ignore", divide="ignore"):
            return positives.total(precision) / positives.weight

    def slopes(self, positives: Side, negatives: Side, value: float) -> tuple[Array, Array]:
        right, wrong = positives.weight_from(positives.scores), negatives.weight_from(positives.scores)

        def effect(side: Side, change: Array) -> Array:
            """A case moves the precision at every positive that it reaches."""
            sums = np.append(0, np.cumsum(positives.weights * change / (right + wrong) ** 2))
            return sums[positives.scores.searchsorted(side.scores, "right")]

        up = right / (right + wrong) - value + effect(positives, wrong)
        return up / positives.weight, effect(negatives, -right) / positives.weight
