"""Metrics that are formulas over counts of predicted and true classes."""

from abc import abstractmethod

import numpy as np
from torch import Tensor

from testnet.core.errors import invalid
from testnet.metrics.base import PerClassMetric, average, ratio
from testnet.metrics.counts import ClassCounts, Counts, LabelCounts
from testnet.metrics.reading import Reading
from testnet.metrics.statistics import Statistic, Values


class _CountMetric(PerClassMetric):
    maximize = True
    limits = (0, 1)

    threshold: float | None = None

    def statistic(self, reading: Reading) -> Statistic:
        positive = self.single_class(reading)
        level = 0.5 if self.threshold is None else self.threshold
        if reading.multilabel:
            return LabelCounts(level, reading.activation)
        if reading.channels > 1 and self.threshold is None:
            return ClassCounts(reading.classes)
        if positive is None and reading.channels > 2:
            fix = "Name the class with class_name, or pass classification_mode='multilabel'."
            raise invalid("threshold", "one class to apply to", f"{reading.channels} classes", fix)
        return ClassCounts(reading.classes, threshold=(1 if positive is None else positive, level, reading.activation))

    def problems(self, total: Tensor, reading: Reading) -> Counts:
        """The counts as single-label problems, along the last axis but one."""
        counts = Counts.of(total)
        if reading.multilabel or self.class_name is not None:
            return counts[self.scored_classes(reading)].with_rest()
        return Counts.of(total.unsqueeze(-3))


class _AveragedMetric(_CountMetric):
    """A ratio for each class, averaged over the classes that occur in the targets or the predictions."""

    undefined = "no scored class occurs in the targets or the predictions"

    average_type: str = "macro"

    @abstractmethod
    def fraction(self, counts: Counts) -> tuple[Values, Values]:
        """The numerator and the denominator."""

    def formula(self, total: Tensor, reading: Reading) -> Values:
        counts = Counts.of(total)[self.scored_classes(reading)]
        if self.average_type == "micro" or self.single_class(reading) is not None:
            return ratio(*self.fraction(counts.pooled()))[..., 0]
        weights = counts.actual if self.average_type == "weighted" else counts.actual + counts.predicted > 0
        return average(ratio(*self.fraction(counts)), weights)


class _RateMetric(_AveragedMetric):
    """For one class, it is a share of some of the cases."""

    def trials(self, total: Tensor, reading: Reading) -> float | None:
        single = self.single_class(reading)
        return None if single is None else float(self.fraction(Counts.of(total)[single])[1])


class AccuracyMetric(_CountMetric):
    """100 × correct cases ÷ cases. Multilabel targets count each label.

    ``average_type="macro"`` is the mean recall of the classes in the targets, and ``class_name`` one class's.

    >>> from testnet import testnet
    >>> round(testnet(lambda x: x, [[2.0, 0.0], [0.0, 1.0], [3.0, 0.0]], [0, 1, 1], AccuracyMetric()), 3)
    66.667
    """

    limits = (0, 100)
    undefined = "the class does not occur in the targets"

    average_type: str = "micro"
    num_top_k_classes: int = 1

    def labels(self) -> tuple[str, str]:
        k = self.num_top_k_classes
        return super().labels() if self.name or k == 1 else (f"top{k}-accuracy", f"Top{k}Accuracy")

    def statistic(self, reading: Reading) -> Statistic:
        k = self.num_top_k_classes
        if k == 1:
            return super().statistic(reading)
        self.refuse_multilabel(reading)
        if k > reading.channels or self.threshold is not None:
            raise invalid("num_top_k_classes", f"at most the {reading.channels} outputs, and no threshold", k)
        return ClassCounts(reading.classes, top_k=k)

    def formula(self, total: Tensor, reading: Reading) -> Values:
        counts = Counts.of(total)
        if reading.multilabel or self.class_name is not None:
            counts = counts[self.scored_classes(reading)]
        right, seen = (
            (counts.hits + counts.rejections, counts.cases) if reading.multilabel else (counts.hits, counts.actual)
        )
        if self.average_type == "micro":
            return 100 * right.sum(-1) / seen.sum(-1)
        return 100 * average(right / seen, seen > 0 if self.average_type == "macro" else counts.actual)

    def trials(self, total: Tensor, reading: Reading) -> float | None:
        counts = Counts.of(total)
        if self.class_name is not None:
            return float((counts.cases if reading.multilabel else counts.actual)[reading.class_index(self.class_name)])
        return None if reading.multilabel or self.average_type == "macro" else float(counts.actual.sum())


class BalancedAccuracyMetric(_CountMetric):
    """100 × the mean recall of the classes in the targets. Multilabel: the mean of that over the labels.

    >>> from testnet import testnet
    >>> testnet(lambda x: x, [[2.0, 0.0], [0.0, 1.0], [3.0, 0.0]], [0, 1, 1], BalancedAccuracyMetric())
    75.0
    """

    limits = (0, 100)

    def formula(self, total: Tensor, reading: Reading) -> Values:
        counts = self.problems(total, reading)
        return 100 * average(average(counts.hits / counts.actual, counts.actual > 0), counts.cases[..., 0] > 0)


class PrecisionMetric(_RateMetric):
    """True positives ÷ predicted positives.

    >>> from testnet import testnet
    >>> testnet(lambda x: x, [[2.0, 0.0], [0.0, 1.0], [3.0, 0.0]], [0, 1, 1], PrecisionMetric(class_name=0))
    0.5
    """

    def fraction(self, counts: Counts) -> tuple[Values, Values]:
        return counts.hits, counts.predicted


class RecallMetric(_RateMetric):
    """True positives ÷ actual positives.

    >>> from testnet import testnet
    >>> scores, labels = [[2.0, 0.0], [0.0, 1.0], [3.0, 0.0]], [0, 1, 1]
    >>> round(testnet(lambda x: x, scores, labels, RecallMetric(average_type="weighted")), 3)
    0.667
    """

    def fraction(self, counts: Counts) -> tuple[Values, Values]:
        return counts.hits, counts.actual


class SpecificityMetric(_RateMetric):
    """True negatives ÷ actual negatives.

    >>> from testnet import testnet
    >>> testnet(lambda x: x, [[2.0, 0.0], [0.0, 1.0], [3.0, 0.0]], [0, 1, 1], SpecificityMetric())
    0.75
    """

    def fraction(self, counts: Counts) -> tuple[Values, Values]:
        return counts.rejections, counts.cases - counts.actual


class FScoreMetric(_AveragedMetric):
    """(1 + β²) × true positives ÷ (β² × actual positives + predicted positives).

    >>> from testnet import testnet
    >>> scores, labels = [[2.0, 0.0], [0.0, 1.0], [3.0, 0.0]], [0, 1, 1]
    >>> round(testnet(lambda x: x, scores, labels, FScoreMetric(beta=2, class_name=1)), 3)
    0.556
    """

    beta: float = 1.0

    def fraction(self, counts: Counts) -> tuple[Values, Values]:
        return (1 + self.beta**2) * counts.hits, self.beta**2 * counts.actual + counts.predicted


class _OverlapMetric(_AveragedMetric):
    undefined = "the true and the predicted masks are both empty"

    def formula(self, total: Tensor, reading: Reading) -> Values:
        counts = Counts.of(total)[self.scored_classes(reading)]
        return np.where((counts.actual + counts.predicted).any(-1), super().formula(total, reading), np.nan)


class IoUMetric(_OverlapMetric):
    """Intersection ÷ union, from counts pooled over all the data.

    >>> from testnet import testnet
    >>> testnet(lambda x: x, [[2.0, 0.0], [0.0, 1.0], [3.0, 0.0]], [0, 1, 1], IoUMetric())
    0.5
    """

    def fraction(self, counts: Counts) -> tuple[Values, Values]:
        return counts.hits, counts.actual + counts.predicted - counts.hits


class DiceMetric(_OverlapMetric):
    """2 × intersection ÷ (true size + predicted size), from counts pooled over all the data.

    >>> from testnet import testnet
    >>> round(testnet(lambda x: x, [[2.0, 0.0], [0.0, 1.0], [3.0, 0.0]], [0, 1, 1], DiceMetric()), 3)
    0.667
    """

    def fraction(self, counts: Counts) -> tuple[Values, Values]:
        return 2 * counts.hits, counts.actual + counts.predicted


class _AgreementMetric(_CountMetric):
    """Agreement beyond chance. Multilabel targets are pooled over their labels."""

    limits = (-1, 1)

    def shares(self, total: Tensor, reading: Reading) -> tuple[Values, Values, Values]:
        """The agreement beyond chance, and each class's share of the predictions and of the targets."""
        counts = self.problems(total, reading)
        hits, predicted, actual = counts.hits.sum(-2), counts.predicted.sum(-2), counts.actual.sum(-2)
        right = hits.sum(-1) / actual.sum(-1)
        predicted, actual = (
            predicted / predicted.sum(-1, keepdims=True),
            actual / actual.sum(-1, keepdims=True),
        )
        return right - (predicted * actual).sum(-1), predicted, actual


class MCCMetric(_AgreementMetric):
    """Matthews' correlation coefficient; 0 where the targets or the predictions are all of one class.

    >>> from testnet import testnet
    >>> round(testnet(lambda x: x, [[2.0, 0.0], [0.0, 1.0], [3.0, 0.0]], [0, 1, 1], MCCMetric()), 3)
    0.5
    """

    def formula(self, total: Tensor, reading: Reading) -> Values:
        excess, predicted, actual = self.shares(total, reading)
        return ratio(excess, np.sqrt((1 - (predicted**2).sum(-1)) * (1 - (actual**2).sum(-1))))


class KappaMetric(_AgreementMetric):
    """Cohen's kappa: (agreement − chance) ÷ (1 − chance).

    >>> from testnet import testnet
    >>> round(testnet(lambda x: x, [[2.0, 0.0], [0.0, 1.0], [3.0, 0.0]], [0, 1, 1], KappaMetric()), 3)
    0.4
    """

    undefined = "the targets and the predictions are all of one class"

    def formula(self, total: Tensor, reading: Reading) -> Values:
        excess, predicted, actual = self.shares(total, reading)
        return excess / (1 - (predicted * actual).sum(-1))
