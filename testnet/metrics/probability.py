"""Metrics of the predicted probabilities."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from testnet.core.errors import TestnetError
from testnet.metrics.base import ClassificationMetric, mean_of
from testnet.metrics.reading import Reading
from testnet.metrics.scores import Scores, pick
from testnet.metrics.statistics import Measurement, Statistic, Sum, Values, Weights, binned_sum

_FLOOR = torch.finfo(torch.float32).eps


def _expected(losses: Tensor, probabilities: Tensor) -> Tensor:
    """Their product, in which an impossible outcome adds nothing even if its loss is infinite."""
    return (losses * probabilities).where(probabilities > 0, 0)


def _cross_entropy(scores: Scores, logits: bool) -> Tensor:
    indexed = scores.targets.ndim == 1
    own = pick(scores.outputs, scores.targets)[:, None] if indexed else scores.outputs
    losses = (scores.top_score - own) + scores.log_sum if logits else -own.clamp(min=_FLOOR).log()
    return losses[:, 0] if indexed else _expected(losses, scores.targets).sum(1, dtype=torch.float64)


def _binary_cross_entropy(scores: Scores, activation: str) -> Tensor:
    truth = scores.target_probabilities
    if activation == "sigmoid":
        z = scores.outputs.to(torch.promote_types(scores.outputs.dtype, truth.dtype))
        missed = z.clamp(max=0).mul_(truth).nan_to_num_(0, neginf=-torch.inf)  # −∞ costs nothing if it is right
        return z.abs().neg_().exp_().log1p_().addcmul_(z.clamp(min=0), 1 - truth).sub_(missed)
    values = scores.probabilities(activation)
    yes, no = (-side.clamp(min=_FLOOR).log() for side in (values, 1 - values))
    return _expected(yes, truth) + _expected(no, 1 - truth)


def _squared_distance(scores: Scores, activation: str, by_case: bool) -> Tensor:
    squares = (scores.probabilities(activation) - scores.target_probabilities).square()
    return squares.sum(1, dtype=torch.float64) if by_case else squares


def margins(values: Tensor, truth: Tensor) -> Tensor:
    """The true class's score less the largest of the others."""
    if values.shape[1] == 2:
        return (values[:, 1] - values[:, 0]).mul_(2 * truth - 1).add_(0)  # the sum turns −0 into 0
    return pick(values, truth) - values.scatter(1, truth[:, None], -torch.inf).amax(1)


def _margin(scores: Scores, activation: str) -> Tensor:
    return margins(scores.class_probabilities(activation), scores.true_class)


class _CrossEntropy(ClassificationMetric):
    def statistic(self, reading: Reading) -> Statistic:
        if reading.channels == 1:
            return Sum(_binary_cross_entropy, (reading.activation,))
        return Sum(_cross_entropy, (reading.logits,))


class CrossEntropyMetric(_CrossEntropy):
    """The mean over cases of −Σ t ln p. With one output channel it is the binary form.

    >>> from testnet import testnet
    >>> round(testnet(lambda x: x, [[2.0, 0.0]], [0], CrossEntropyMetric()), 3)
    0.127
    """

    normalization_factor: str = "all-elements"

    def formula(self, total: Tensor, reading: Reading) -> Values:
        return mean_of(total, self.normalization_factor)


class IndexCrossEntropyMetric(CrossEntropyMetric):
    """Cross-entropy. Asking for it also hands custom metrics class indices, not one-hot vectors.

    >>> from testnet import testnet
    >>> round(testnet(lambda x: x, [[2.0, 0.0]], [0], IndexCrossEntropyMetric()), 3)
    0.127
    """


class PerplexityMetric(_CrossEntropy):
    """exp(the cross-entropy per scored token).

    >>> from testnet import testnet
    >>> round(testnet(lambda x: x, [[2.0, 0.0]], [0], PerplexityMetric()), 3)
    1.135
    """

    limits = (1, np.inf)

    def formula(self, total: Tensor, reading: Reading) -> Values:
        return np.exp(mean_of(total))


class BinaryCrossEntropyMetric(ClassificationMetric):
    """The mean over all elements of −t ln p − (1 − t) ln(1 − p). Logits go through a sigmoid.

    >>> from testnet import testnet
    >>> round(testnet(lambda x: x, [[2.0, 0.0]], [[1, 1]], BinaryCrossEntropyMetric()), 3)
    0.41
    """

    normalization_factor: str = "all-elements"

    def resolve(self, reading: Reading) -> Reading:
        if self.classification_mode == "auto" and not reading.indexed:
            return replace(reading, multilabel=reading.channels > 1)
        return super().resolve(reading)

    def statistic(self, reading: Reading) -> Statistic:
        if self.classification_mode == "auto" and reading.activation == "softmax":
            raise TestnetError(
                "metrics: with class labels, binary-crossentropy could take these logits through a softmax or a "
                "sigmoid. Use 'crossentropy', or for a sigmoid "
                "BinaryCrossEntropyMetric(classification_mode='multilabel')."
            )
        return Sum(_binary_cross_entropy, (reading.activation,))

    def formula(self, total: Tensor, reading: Reading) -> Values:
        return mean_of(total, self.normalization_factor)


class BrierMetric(ClassificationMetric):
    """The mean over cases of Σ (p − t)². With two classes or multilabel targets, the mean over elements.

    >>> from testnet import testnet
    >>> round(testnet(lambda x: x, [[2.0, 0.0]], [0], BrierMetric()), 3)
    0.014
    """

    limits = (0, 2)

    def statistic(self, reading: Reading) -> Statistic:
        return Sum(_squared_distance, (reading.activation, reading.channels > 2 and not reading.multilabel))

    def formula(self, total: Tensor, reading: Reading) -> Values:
        return mean_of(total)


class EdgeMetric(ClassificationMetric):
    """The mean margin: the true class's probability less the largest of the others.

    >>> from testnet import testnet
    >>> round(testnet(lambda x: x, [[2.0, 0.0]], [0], EdgeMetric()), 3)
    0.762
    """

    limits = (-1, 1)
    maximize = True

    def statistic(self, reading: Reading) -> Statistic:
        self.refuse_multilabel(reading)
        return Sum(_margin, (reading.activation,))

    def formula(self, total: Tensor, reading: Reading) -> Values:
        return mean_of(total)


def confidence_bins(probabilities: Tensor, count: int) -> Tensor:
    """Equal bins that hold their upper edge."""
    return ((probabilities * count).ceil().long() - 1).clamp_(0, count - 1)


@dataclass(frozen=True)
class Calibration(Statistic):
    """For each bin of confidence: the weight of its predictions, and their confidence less their hits."""

    bins: int
    activation: str
    each_channel: bool

    def measure(self, scores: Scores) -> Measurement:
        values = scores.probabilities(self.activation)
        if self.each_channel:
            confidence, right = torch.maximum(values, 1 - values), (values >= 0.5) == scores.positives
        else:
            confidence, right = values.amax(1, keepdim=True), (scores.top_class == scores.true_class)[:, None]
        bins = confidence_bins(confidence, self.bins)
        if self.each_channel:
            bins.masked_fill_(~scores.known, self.bins)
        return bins, confidence.double() - right.double()

    def total(self, measurement: Measurement, weights: Weights) -> Tensor:
        bins, gaps = measurement
        sums = [binned_sum(bins, self.bins + 1, weights, values) for values in (torch.ones_like(gaps), gaps)]
        return torch.stack(sums, dim=-2)[..., : self.bins]


class ECEMetric(ClassificationMetric):
    """Expected calibration error of the top label: the mean gap between confidence and accuracy.

    The bins are equal, and hold their upper edge. Each label of multilabel targets is a prediction of its own.

    >>> from testnet import testnet
    >>> round(testnet(lambda x: x, [[2.0, 0.0]], [0], ECEMetric(num_bins=10)), 3)
    0.119
    """

    limits = (0, 1)

    num_bins: int = 15

    def statistic(self, reading: Reading) -> Statistic:
        return Calibration(self.num_bins, reading.activation, reading.multilabel or reading.channels == 1)

    def formula(self, total: Tensor, reading: Reading) -> Values:
        sums = total.cpu().numpy()
        return np.abs(sums[..., 1, :]).sum(-1) / sums[..., 0, :].sum(-1)
