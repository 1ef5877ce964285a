"""The counts behind accuracy, precision, recall, F-score, IoU and their kin."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from testnet.metrics.scores import Scores, pick
from testnet.metrics.statistics import Groups, Measurement, Statistic, Values, Weights, binned_sum, weighted_sum


@dataclass(frozen=True)
class Counts:
    """Each class against the rest. The classes lie along the last axis."""

    hits: Values
    predicted: Values
    actual: Values
    cases: Values

    @classmethod
    def of(cls, total: Tensor) -> Counts:
        return cls(*np.moveaxis(total.cpu().numpy().astype(np.float64), -2, 0))

    def __getitem__(self, classes: Any) -> Counts:
        return Counts(*(each[..., classes] for each in vars(self).values()))

    def pooled(self) -> Counts:
        return Counts(*(each.sum(-1, keepdims=True) for each in vars(self).values()))

    def with_rest(self) -> Counts:
        """Each class and its rest, as a problem of two classes along a new last axis."""
        rest = (self.rejections, self.cases - self.predicted, self.cases - self.actual, self.cases)
        return Counts(*(np.stack(pair, axis=-1) for pair in zip(rest, vars(self).values(), strict=True)))

    @property
    def rejections(self) -> Values:
        """The true negatives."""
        return self.cases - self.predicted - self.actual + self.hits


def reaches(ranks: Tensor, threshold: float, log_odds: bool) -> Tensor:
    """Whether each probability is at least `threshold`. Log-odds are compared as such, so rounding moves none."""
    if not log_odds:
        return ranks >= threshold
    if threshold in (0, 1):
        return ranks >= math.copysign(math.inf, threshold - 0.5)
    return ranks >= math.log(threshold / (1 - threshold))


@dataclass(frozen=True)
class ClassCounts(Statistic):
    """Each case has one true and one predicted class."""

    classes: int
    top_k: int = 1
    """The true class counts as predicted if it is among this many."""
    threshold: tuple[int, float, str] | None = None
    """Instead of the top class: predict this class from this probability, under this activation."""

    def measure(self, scores: Scores) -> Measurement:
        truth = scores.true_class
        if self.threshold is not None:
            positive, level, activation = self.threshold
            reached = reaches(scores.ranks(activation), level, activation != "none")
            if scores.cases.channels == 1:
                return truth, reached[:, 0].long()
            return truth, torch.where(reached[:, positive], positive, (positive + 1) % self.classes)
        if self.top_k == 1:
            return truth, scores.top_class
        own = pick(scores.outputs, truth)[:, None]
        earlier = torch.arange(self.classes, device=truth.device) < truth[:, None]
        ahead = ((scores.outputs > own) | ((scores.outputs == own) & earlier)).sum(1, dtype=torch.int32)
        return truth, truth.where(ahead < self.top_k, scores.top_class)

    def total(self, measurement: Measurement, weights: Weights) -> Tensor:
        (truth, predicted), size = measurement, self.classes
        if size * size * (weights.count if isinstance(weights, Groups) else 1) <= len(truth):
            # One pass over the cases. With many classes the matrix would outgrow them.
            matrix = binned_sum(predicted.add(truth, alpha=size), size * size, weights).unflatten(-1, (size, size))
            hits, called, actual = matrix.diagonal(0, -2, -1), matrix.sum(-2), matrix.sum(-1)
        else:
            hits = binned_sum(truth.where(truth == predicted, size), size + 1, weights)[..., :size]
            called, actual = binned_sum(predicted, size, weights), binned_sum(truth, size, weights)
        return torch.stack([hits, called, actual, actual.sum(-1, keepdim=True).expand_as(actual)], dim=-2)


@dataclass(frozen=True)
class LabelCounts(Statistic):
    """Each case has any number of labels, each predicted from a threshold."""

    threshold: float
    activation: str

    def measure(self, scores: Scores) -> Measurement:
        predicted = reaches(scores.outputs, self.threshold, self.activation != "none")
        return scores.positives, scores.masked(predicted), scores.known

    def total(self, measurement: Measurement, weights: Weights) -> Tensor:
        truth, predicted, known = measurement
        return torch.stack([weighted_sum(each, weights) for each in (truth & predicted, predicted, truth, known)], -2)
