"""Metrics of the error e = output − target. Complex errors count by their magnitude."""

import numpy as np
import torch
from torch import Tensor

from testnet.metrics.base import BuiltinMetric, mean_of
from testnet.metrics.reading import Reading
from testnet.metrics.scores import Scores
from testnet.metrics.statistics import Largest, Spread, Statistic, Sum, Values


def _power(scores: Scores, exponent: float = 1) -> Tensor:
    return scores.errors if exponent == 1 else scores.errors**exponent


def _huber(scores: Scores, transition: float) -> Tensor:
    inner = scores.errors.clamp(max=transition)
    return inner * (scores.errors - inner / 2)


def _relative(scores: Scores) -> Tensor:
    sizes = scores.targets.to(torch.complex128 if scores.targets.is_complex() else torch.float64).abs()
    return (scores.errors / sizes).masked_fill_(sizes == 0, torch.nan)


class _MeanError(BuiltinMetric):
    normalization_factor: str = "all-elements"

    def formula(self, total: Tensor, reading: Reading) -> Values:
        return mean_of(total, self.normalization_factor)


class MAEMetric(_MeanError):
    """The mean of abs(e) over all elements; with ``normalization_factor="batch-size"``, over observations.

    >>> from testnet import testnet
    >>> testnet(lambda x: x, [2.0, 4.0, 7.0], [2.0, 5.0, 5.0], MAEMetric())
    1.0
    """

    def statistic(self, reading: Reading) -> Statistic:
        return Sum(_power, (1,))


class MSEMetric(_MeanError):
    """The mean of abs(e)², without a factor ½.

    >>> from testnet import testnet
    >>> round(testnet(lambda x: x, [2.0, 4.0, 7.0], [2.0, 5.0, 5.0], MSEMetric()), 3)
    1.667
    """

    def statistic(self, reading: Reading) -> Statistic:
        return Sum(_power, (2,))


class RMSEMetric(MSEMetric):
    """The root of the mean of abs(e)².

    >>> from testnet import testnet
    >>> round(testnet(lambda x: x, [2.0, 4.0, 7.0], [2.0, 5.0, 5.0], RMSEMetric()), 3)
    1.291
    """

    def formula(self, total: Tensor, reading: Reading) -> Values:
        return np.sqrt(super().formula(total, reading))


class MinkowskiMetric(_MeanError):
    """The mean of abs(e) to the power ``p``.

    >>> from testnet import testnet
    >>> testnet(lambda x: x, [2.0, 4.0, 7.0], [2.0, 5.0, 5.0], MinkowskiMetric(p=3))
    3.0
    """

    p: float = 1.5

    def statistic(self, reading: Reading) -> Statistic:
        return Sum(_power, (self.p,))


class HuberMetric(_MeanError):
    """The mean of e² ÷ 2 up to the transition point δ, and of δ × (abs(e) − δ ÷ 2) beyond it.

    >>> from testnet import testnet
    >>> round(testnet(lambda x: x, [2.0, 4.0, 7.0], [2.0, 5.0, 5.0], HuberMetric(transition_point=1)), 3)
    0.667
    """

    transition_point: float = 1.0

    def statistic(self, reading: Reading) -> Statistic:
        return Sum(_huber, (self.transition_point,))


class MAPEMetric(_MeanError):
    """The mean of abs(e ÷ target), as a fraction.

    >>> from testnet import testnet
    >>> round(testnet(lambda x: x, [2.0, 4.0, 7.0], [2.0, 5.0, 5.0], MAPEMetric()), 3)
    0.2
    """

    undefined = "it divides by the targets, and one of them is 0"

    def statistic(self, reading: Reading) -> Statistic:
        return Sum(_relative)


class SSEMetric(BuiltinMetric):
    """The sum of abs(e)².

    >>> from testnet import testnet
    >>> testnet(lambda x: x, [2.0, 4.0, 7.0], [2.0, 5.0, 5.0], SSEMetric())
    5.0
    """

    def statistic(self, reading: Reading) -> Statistic:
        return Sum(_power, (2,))

    def formula(self, total: Tensor, reading: Reading) -> Values:
        return total.cpu().numpy()[..., 0]


class MaxErrorMetric(BuiltinMetric):
    """The largest abs(e).

    >>> from testnet import testnet
    >>> testnet(lambda x: x, [2.0, 4.0, 7.0], [2.0, 5.0, 5.0], MaxErrorMetric())
    2.0
    """

    def statistic(self, reading: Reading) -> Statistic:
        return Largest(_power)

    def formula(self, total: Tensor, reading: Reading) -> Values:
        return total.cpu().numpy()


class NSEMetric(BuiltinMetric):
    """Normalized squared error: SSE ÷ SST, with each response's SST about its own mean.

    >>> from testnet import testnet
    >>> round(testnet(lambda x: x, [2.0, 4.0, 7.0], [2.0, 5.0, 5.0], NSEMetric()), 3)
    0.833
    """

    needs_channels = True
    undefined = "the targets do not vary"

    def statistic(self, reading: Reading) -> Statistic:
        return Spread()

    def formula(self, total: Tensor, reading: Reading) -> Values:
        *_, spread, squares = np.moveaxis(total.cpu().numpy().sum(-1), -1, 0)
        return np.where(spread > 0, squares / spread, np.nan)


class RSquaredMetric(NSEMetric):
    """1 − SSE ÷ SST, with each response's SST about its own mean.

    >>> from testnet import testnet
    >>> round(testnet(lambda x: x, [2.0, 4.0, 7.0], [2.0, 5.0, 5.0], RSquaredMetric()), 3)
    0.167
    """

    maximize = True
    limits = (-np.inf, 1)

    def formula(self, total: Tensor, reading: Reading) -> Values:
        return 1 - super().formula(total, reading)
