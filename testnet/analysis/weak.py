"""Find the slices on which the network does worse than chance explains."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy import special

from testnet.analysis.record import Record
from testnet.analysis.resampling import Units
from testnet.analysis.samples import Sample
from testnet.metrics import MSEMetric, SSEMetric
from testnet.metrics.base import BuiltinMetric
from testnet.metrics.statistics import Values

_BINS, _LONGEST_RANGE, _MOST_LEVELS, _MOST_SUBSETS = 10, 5, 1000, 200
COLUMNS = ["column", "slice", "count", "value", "overall", "p_value"]


@dataclass(frozen=True)
class _Candidates:
    """The slices of one column. Each is a run of its bins."""

    column: Hashable
    bins: NDArray[np.intp]
    """Of each observation."""
    count: int
    spans: list[tuple[int, int]]
    names: list[Any]

    @property
    def weights(self) -> torch.Tensor:
        starts, stops = torch.tensor(self.spans).T[..., None]
        return ((torch.arange(self.count) >= starts) & (torch.arange(self.count) < stops)).double()

    def chosen(self, index: int) -> torch.Tensor:
        start, stop = self.spans[index]
        return torch.from_numpy((self.bins >= start) & (self.bins < stop))


def _ranges(column: pd.Series[Any]) -> _Candidates | None:
    """Runs of up to five deciles, and the missing values. None if it has no order, or few values."""
    if column.dtype.kind not in "iufmM" or (column.iloc[:256].nunique() <= _BINS and column.nunique() <= _BINS):
        return None
    known = column.dropna()
    # Deciles of a large column need not be exact.
    edges = known.iloc[:: max(1, len(known) // 50_000)].quantile(np.arange(1, _BINS) / _BINS, "higher").unique()
    edges = pd.Index(edges)[pd.Index(edges) > known.min()]
    size, bins = len(edges) + 1, np.full(len(column), len(edges) + 1)
    bins[column.notna().to_numpy()] = edges.searchsorted(pd.Index(known), "right")
    texts = [f"{edge:.6g}" if isinstance(edge, float) else str(edge) for edge in edges]
    spans = [(start, stop) for start in range(size) for stop in range(start + 1, min(size, start + _LONGEST_RANGE) + 1)]
    spans = [span for span in spans if span != (0, size)]
    names = [
        f"< {texts[stop - 1]}"
        if start == 0
        else f">= {texts[start - 1]}"
        if stop == size
        else f"[{texts[start - 1]}, {texts[stop - 1]})"
        for start, stop in spans
    ]
    return _Candidates(column.name, bins, size + 1, [*spans, (size, size + 1)], [*names, "missing"])


def _levels(column: pd.Series[Any]) -> _Candidates:
    codes, names = pd.factorize(column, use_na_sentinel=False)
    largest = np.argsort(-np.bincount(codes), kind="stable")[:_MOST_LEVELS]
    bins = np.full(len(names), len(largest))
    bins[largest] = np.arange(len(largest))
    labels = ["missing" if pd.isna(name) else name for name in names.take(largest)]
    return _Candidates(column.name, bins[codes], len(largest) + 1, [(at, at + 1) for at in range(len(largest))], labels)


def _values(whole: Sample, bins: NDArray[np.intp], weights: torch.Tensor) -> Values:
    """The metric in each slice, whose bins have weight 1."""
    groups = torch.from_numpy(bins)
    if not whole.statistics[0].keeps_cases:
        return whole.reweighted([0], groups, weights)[0]
    parts = (whole.where(row[groups]) for row in weights.bool())
    return np.array([part.value(0) if part else np.nan for part in parts])


def _deviation(sample: Sample, seed: int) -> tuple[float, int]:
    """The standard error of the sample's value, and its degrees of freedom."""
    units = Units.of(sample.record, sample.members, sample.record.description.groups, seed)
    if units.count < 2:
        return math.inf, 1
    draws = sample.reweighted([0], units.bundles, units.draws(0.95, seed))[0]
    draws, count = draws[np.isfinite(draws)], units.bundle_count
    return (float(draws.std()) * math.sqrt(count / (count - 1)) if len(draws) else math.inf), count - 1


def _expected(whole: Sample, size: int, rng: np.random.Generator) -> float:
    """The value on random subsets of this size. An average over classes is lower on few observations."""
    members = whole.members.numpy()
    count = min(_MOST_SUBSETS, len(members) // size)
    if count < 10 or size > 100 * whole.record.reading.classes:
        return whole.value(0)
    bins = np.full(whole.record.count, count)
    bins[rng.choice(members, count * size, replace=False)] = np.arange(count * size) % count
    values = _values(whole, bins, torch.eye(count, count + 1, dtype=torch.float64))
    return float(np.nanmean(values)) if np.isfinite(values).any() else math.nan


def _screened(whole: Sample, columns: Sequence[pd.Series[Any]], min_count: int) -> Iterator[tuple[Any, ...]]:
    members = whole.members.numpy()
    for column in columns:
        candidates = _ranges(column) or _levels(column)
        weights = candidates.weights
        sizes = weights.numpy() @ np.bincount(candidates.bins[members], minlength=candidates.count)
        if len(tried := np.flatnonzero((sizes >= min_count) & (sizes < len(members)))):
            for index, value in zip(
                tried, _values(whole, candidates.bins, weights[torch.from_numpy(tried)]), strict=True
            ):
                yield candidates, index, int(sizes[index]), value


def weak_slices(
    record: Record,
    metric: BuiltinMetric,
    columns: Sequence[pd.Series[Any]],
    level: float,
    min_count: int,
    most: int,
    seed: int,
) -> pd.DataFrame:
    # A sum grows with the slice, whatever the network does there.
    whole = Sample.of(record, [MSEMetric() if isinstance(metric, SSEMetric) else metric])
    overall, total, sign = whole.value(0), len(whole.members), -1 if metric.maximize else 1
    tried, error = list(_screened(whole, columns, min_count)), _deviation(whole, seed)[0]
    rng, found, rows = np.random.default_rng(seed), list[tuple[_Candidates, int, int]](), list[Any]()

    def chance_error(size: int) -> float:
        return max(error * math.sqrt(total / size - 1), 1e-9 * abs(overall), 1e-300)

    scored = [
        (sign * (value - overall) / chance_error(size), each, index, size, value) for each, index, size, value in tried
    ]
    for z, candidates, index, size, value in sorted((row for row in scored if row[0] > 0), key=lambda row: -row[0]):
        if special.ndtr(-z) * len(tried) > 1 - level or len(rows) == most:
            break
        start, stop = candidates.spans[index]
        if any(other is candidates and start < end and begin < stop for other, begin, end in found):
            continue
        own, freedom = _deviation(whole.where(candidates.chosen(index)), seed)
        gap = min(sign * (value - overall), sign * (value - _expected(whole, size, rng)))
        z = gap / max(chance_error(size), own * math.sqrt(1 - size / total))
        if (p_value := float(special.stdtr(freedom, -z)) * len(tried)) <= 1 - level:
            found.append((candidates, start, stop))
            rows.append((candidates.column, candidates.names[index], size, value, overall, p_value))
    table = pd.DataFrame(rows, columns=COLUMNS).sort_values("value", ascending=metric.maximize, ignore_index=True)
    table.attrs = {"metric": whole.metrics[0].labels()[0], "tried": len(tried)}
    return table
