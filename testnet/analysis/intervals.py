"""Confidence intervals of metrics."""

import math
from typing import Any

import numpy as np
import torch
from scipy import special

from testnet.analysis.quantities import OfValues
from testnet.analysis.record import Record
from testnet.analysis.resampling import Units, reach
from testnet.analysis.samples import Sample
from testnet.core import checks
from testnet.core.cases import Cases
from testnet.metrics.base import BuiltinMetric, PerClassMetric
from testnet.metrics.counts import Counts
from testnet.metrics.scores import Scores
from testnet.metrics.statistics import Spread

Bounds = tuple[float, float]
NO_BOUNDS = (math.nan, math.nan)
_WORST_LOSS = -math.log(torch.finfo(torch.float32).eps)


def check_seed(value: Any) -> int:
    return int(checks.number("a whole number from 0", lambda seed: seed >= 0 and seed.is_integer())("seed", value))


def normal_quantile(level: float) -> float:
    return float(special.ndtri((1 + level) / 2))


def wilson(share: float, trials: float, level: float) -> Bounds:
    z = normal_quantile(level)
    centre, scale = share + z**2 / (2 * trials), 1 + z**2 / trials
    half = z * math.sqrt(share * (1 - share) / trials + z**2 / (4 * trials**2))
    return min(share, max(0, (centre - half) / scale)), max(share, min(1, (centre + half) / scale))


def has_plain_trials(record: Record) -> bool:
    """Whether each observation is one independent case of equal weight."""
    independent = record.description.groups is None and record.task != "forecasting"
    return record.is_single and record.weights is None and independent


def is_collapsed(below: float, above: float, value: float) -> bool:
    return below + above <= 1e-9 * abs(value)


def unseen_reach(sample: Sample, index: int, units: int, level: float) -> float:
    """Where all draws agree: how far the value would move if as many cases were bad as could have gone unseen."""
    record, metric, z = sample.record, sample.metrics[index], normal_quantile(level)
    if not metric.classifies:
        return _unseen_error(sample, metric, z**2 / (units + z**2))
    if isinstance(metric, PerClassMetric) and getattr(metric, "average_type", None) != "micro":
        counting = record.usual["accuracy"]
        counts = Counts.of((sample.totals if counting in sample.totals else record.totals([counting]))[counting])
        shares = (counts.actual / counts.cases)[counts.actual > 0]
        units = max(1, round(units * shares.min())) if len(shares) and record.is_single else units
    low, high = metric.limits
    return z**2 / (units + z**2) * (high - low if math.isfinite(high) else _WORST_LOSS)


def _unseen_error(sample: Sample, metric: BuiltinMetric, share: float) -> float:
    """A bad case is one for which the network gives the mean target."""
    record = sample.record
    spread = OfValues(Spread()) if record.classifies else Spread()
    weight, means, squares, _ = record.totals([spread])[spread]
    mean, deviation = float(means.nanmean()), float((squares.sum() / weight.sum()).sqrt()) or 1.0
    targets = torch.tensor([[mean - deviation], [mean + deviation]] * 2, dtype=torch.float64)
    weights = torch.tensor([1 - share, 1 - share, share, share], dtype=torch.float64) * weight.sum() / 2
    statistic, values = metric.statistic(record.reading), []
    for outputs in (targets, torch.cat([targets[:2], torch.full_like(targets[2:], mean)])):
        cases = Cases(outputs, targets, None, torch.arange(4), torch.ones(4, dtype=torch.float64), weights)
        values.append(float(metric.value(statistic.total(statistic.measure(Scores(cases)), weights), record.reading)))
    return abs(values[1] - values[0])


def intervals(sample: Sample, level: float, seed: int) -> list[Bounds] | None:
    """For each of the sample's metrics; None if it has fewer than two units."""
    record, bounds = sample.record, {}
    if len(sample.members) < 2:
        return None
    for index, (metric, statistic) in enumerate(zip(sample.metrics, sample.statistics, strict=True)):
        if not math.isfinite(value := sample.value(index)):
            bounds[index] = NO_BOUNDS
        elif has_plain_trials(record) and (
            trials := metric.trials(sample.totals[statistic], metric.resolve(record.reading))
        ):
            scale = metric.limits[1]
            low, high = wilson(value / scale, trials, level)
            bounds[index] = min(value, low * scale), max(value, high * scale)
    if others := [index for index in range(len(sample.metrics)) if index not in bounds]:
        units = Units.of(record, sample.members, record.description.groups, seed)
        if units.count < 2:
            return None
        for index, draws in sample.reweighted(others, units.bundles, units.draws(level, seed)).items():
            value, (below, above) = sample.value(index), np.multiply(reach(draws, level), units.widening(level, level))
            if is_collapsed(below, above, value):
                below = above = unseen_reach(sample, index, units.count, level)
            low, high = np.clip([value - below, value + above], *sample.metrics[index].limits).tolist()
            bounds[index] = low, high
    return [bounds[index] for index in range(len(sample.metrics))]
