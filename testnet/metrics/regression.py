"""Metrics of the error e = output − target. Complex errors count by their magnitude."""

import numpy as np
import torch
from torch import Tensor

from testnet.metrics.base import BuiltinMetric, Values, mean_of
from testnet.metrics.reading import Reading
from testnet.metrics.scores import Scores
from testnet.metrics.statistics import Largest, Spread, Statistic, Sum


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
    """The mean of abs(e) over all elements; with ``normalization_factor="batch-size"``, over observations."""

    key = "mae"

    def statistic(self, reading: Reading) -> Statistic:
        return Sum(_power, (1,))


class MSEMetric(_MeanError):
    """The mean of abs(e)², without a factor ½."""

    key = "mse"

    def statistic(self, reading: Reading) -> Statistic:
        return Sum(_power, (2,))


class RMSEMetric(MSEMetric):
    """The root of the mean of abs(e)².

    >>> RMSEMetric(NormalizationFactor="batch-size")
    RMSEMetric(normalization_factor='batch-size')
    """

    key = "rmse"

    def formula(self, total: Tensor, reading: Reading) -> Values:
        return np.sqrt(super().formula(total, reading))


class MinkowskiMetric(_MeanError):
    """The mean of abs(e) to the power ``p``."""

    key = "minkowski"

    p: float = 1.5

    def statistic(self, reading: Reading) -> Statistic:
        return Sum(_power, (self.p,))


class HuberMetric(_MeanError):
    """The mean of e² ÷ 2 up to the transition point δ, and of δ × (abs(e) − δ ÷ 2) beyond it."""

    key = "huber"

    transition_point: float = 1.0

    def statistic(self, reading: Reading) -> Statistic:
        return Sum(_huber, (self.transition_point,))


class MAPEMetric(_MeanError):
    """The mean of abs(e ÷ target), as a fraction."""

    key = "mape"
    undefined = "it divides by the targets, and one of them is 0"

    def statistic(self, reading: Reading) -> Statistic:
        return Sum(_relative)


class SSEMetric(BuiltinMetric):
    """The sum of abs(e)²."""

    key = "sse"

    def statistic(self, reading: Reading) -> Statistic:
        return Sum(_power, (2,))

    def formula(self, total: Tensor, reading: Reading) -> Values:
        return total.cpu().numpy()[..., 0]


class MaxErrorMetric(BuiltinMetric):
    """The largest abs(e)."""

    key = "max-error"

    def statistic(self, reading: Reading) -> Statistic:
        return Largest(_power)

    def formula(self, total: Tensor, reading: Reading) -> Values:
        return total.cpu().numpy()


class NSEMetric(BuiltinMetric):
    """Normalized squared error: SSE ÷ SST, with each response's SST about its own mean."""

    key = "nse"
    needs_channels = True
    undefined = "the targets do not vary"

    def statistic(self, reading: Reading) -> Statistic:
        return Spread()

    def formula(self, total: Tensor, reading: Reading) -> Values:
        *_, spread, squares = np.moveaxis(total.cpu().numpy().sum(-1), -1, 0)
        return np.where(spread > 0, squares / spread, np.nan)


class RSquaredMetric(NSEMetric):
    """1 − SSE ÷ SST, with each response's SST about its own mean."""

    key = "rsquared"
    maximize = True
    limits = (-np.inf, 1)

    def formula(self, total: Tensor, reading: Reading) -> Values:
        return 1 - super().formula(total, reading)
