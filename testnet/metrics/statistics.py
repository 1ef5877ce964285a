"""Statistics: a measurement of each case, a weighted total of those, and a merge of totals.

Weights are None, (cases,), or (..., cases) for many weightings at once, such as bootstrap draws. Totals then have
the same leading axes. `Groups` are the weightings that split the cases among them. Statistics that are equal are kept
once, whichever metrics use them.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from testnet.metrics.scores import Scores

Values = NDArray[np.float64]
Measurement = tuple[Tensor, ...]
_CANCELLATION = 1e-10


@dataclass(frozen=True)
class Groups:
    """Stands for (count, cases) weights in which each case has weight in one row only."""

    index: Tensor
    count: int
    weights: Tensor | None = None


Weights = Tensor | Groups | None


class Statistic(ABC):
    keeps_cases: ClassVar[bool] = False
    """Whether its total grows with the cases."""

    @abstractmethod
    def measure(self, scores: Scores) -> Measurement:
        """Tensors with the cases along their first axis."""

    @abstractmethod
    def total(self, measurement: Measurement, weights: Weights) -> Any: ...

    def retotal(self, totals: Any, weights: Weights) -> Any:
        """The weighted total of the totals along the first axis."""
        return weighted_sum(totals, weights)

    def merge(self, first: Any, second: Any) -> Any:
        """The total of both, which may take the place of `first`."""
        return first + second


def add_totals(totals: dict[Statistic, Any], statistics: Iterable[Statistic], scores: Scores) -> None:
    for statistic in statistics:
        total = statistic.total(statistic.measure(scores), scores.cases.weights)
        totals[statistic] = statistic.merge(totals[statistic], total) if statistic in totals else total


def weighted_sum(values: Tensor, weights: Weights) -> Tensor:
    """The sum over cases: int64 for unweighted counts, else float64."""
    if weights is None and values.stride() == (0,) and values.dtype == torch.float64:
        return values[:1].sum() * len(values)  # the same for every case, which torch would add one by one
    if weights is None:
        return values.sum(0, dtype=torch.float64 if values.is_floating_point() else torch.int64)
    rows = values.double().reshape(len(values), -1)
    if isinstance(weights, Tensor):
        return (weights @ rows).reshape((*weights.shape[:-1], *values.shape[1:]))
    if weights.weights is not None:
        rows = rows * weights.weights[:, None]
    if rows.shape[1] == 1:
        return torch.bincount(weights.index, rows[:, 0], weights.count).view(-1, *values.shape[1:])
    return rows.new_zeros(weights.count, rows.shape[1]).index_add_(0, weights.index, rows).view(-1, *values.shape[1:])


def binned_sum(bins: Tensor, size: int, weights: Weights, values: Tensor | None = None) -> Tensor:
    """The weight of the cases in each bin, or their weighted `values`. `bins` is (cases,) or (cases, elements)."""
    if isinstance(weights, Groups):
        cells = bins.add(weights.index.view(-1, *[1] * (bins.ndim - 1)), alpha=size)
        return binned_sum(cells, weights.count * size, weights.weights, values).view(-1, size)
    if weights is not None:
        weights = weights if bins.ndim == 1 else weights[..., None].expand(*weights.shape, bins.shape[1])
        values = weights if values is None else weights * values
    if not bins.is_cpu and values is None:  # on a GPU, bincount waits to see the largest bin
        values = bins.new_ones(()).expand_as(bins)
    if values is None or (values.ndim == bins.ndim and bins.is_cpu):
        return torch.bincount(bins.flatten(), None if values is None else values.flatten(), size)
    values = values.flatten(-bins.ndim)
    return values.new_zeros(*values.shape[:-1], size).index_add_(-1, bins.flatten().long(), values)


@dataclass(frozen=True)
class Sum(Statistic):
    """A quantity summed over the data. The total is (that sum, what it was summed over, observations)."""

    quantity: Callable[..., Tensor]
    """From scores and `arguments` to (cases,), or to (cases, channels) to count elements."""
    arguments: tuple[Any, ...] = ()

    def measure(self, scores: Scores) -> Measurement:
        values, cases = self.quantity(scores, *self.arguments), scores.cases
        counts = cases.shares.new_full((), values.shape[1:].numel()).expand(len(cases))
        if values.ndim == 2:
            values = scores.masked(values)
            values = values[:, 0].double() if values.shape[1] == 1 else values.sum(1, dtype=torch.float64)
            counts = counts if cases.known is None else cases.known.sum(1, dtype=torch.float64)
        return values, counts, cases.shares

    def total(self, measurement: Measurement, weights: Weights) -> Tensor:
        return torch.stack([weighted_sum(each, weights) for each in measurement], dim=-1)


@dataclass(frozen=True)
class Largest(Statistic):
    """The largest of a quantity that is never negative, among the cases that have weight."""

    quantity: Callable[[Scores], Tensor]

    def measure(self, scores: Scores) -> Measurement:
        return (self.quantity(scores).amax(1),)

    def total(self, measurement: Measurement, weights: Weights) -> Tensor:
        (values,) = measurement
        if not isinstance(weights, Groups):
            return (values if weights is None else values.where(weights > 0, 0)).amax(-1)
        return values.new_zeros(weights.count).scatter_reduce_(0, weights.index, values, "amax")

    def retotal(self, totals: Tensor, weights: Weights) -> Tensor:
        return self.total((totals,), weights)

    def merge(self, first: Tensor, second: Tensor) -> Tensor:
        return torch.maximum(first, second)


@dataclass(frozen=True)
class Spread(Statistic):
    """For each real response: weight, mean target, squares about that mean, and squared error."""

    def measure(self, scores: Scores) -> Measurement:
        targets, squares, known = scores.targets, scores.errors.square(), scores.known
        if targets.is_complex():
            targets = torch.cat([targets.real, targets.imag], dim=1)
            squares, known = torch.cat([squares, torch.zeros_like(squares)], dim=1), known.repeat(1, 2)
        return targets.double(), squares, known

    def total(self, measurement: Measurement, weights: Weights) -> Tensor:
        targets, squares, known = measurement
        return self._pooled(known.double(), targets, 0, squares, weights)

    def retotal(self, totals: Tensor, weights: Weights) -> Tensor:
        weight, mean, spread, squares = totals.unbind(-2)
        return self._pooled(weight, mean, spread, squares, weights)

    def _pooled(self, weight: Tensor, mean: Tensor, spread: Any, squares: Tensor, weights: Weights) -> Tensor:
        own = weights.weights if isinstance(weights, Groups) else weights
        own = own if own is None or own.ndim == 1 else None
        # About a point within the targets, so that little cancels. What is left of constant ones is rounding.
        centre = (weighted_sum(weight * mean, own) / weighted_sum(weight, own)).nan_to_num()
        offsets = mean - centre
        total, first = weighted_sum(weight, weights), weighted_sum(weight * offsets, weights)
        second = weighted_sum(weight * offsets.square() + spread, weights)
        shift = (first / total).nan_to_num()
        spread = second - first * shift
        spread = spread.where(spread > _CANCELLATION * second, 0)
        return torch.stack([total, centre + shift, spread, weighted_sum(squares, weights)], dim=-2)

    def merge(self, first: Tensor, second: Tensor) -> Tensor:
        (weight, mean, spread, squares), (more, other_mean, other_spread, other_squares) = (
            first.unbind(-2),
            second.unbind(-2),
        )
        share, gap = (more / (weight + more)).nan_to_num(), other_mean - mean
        spread = spread + other_spread + gap.square() * weight * share
        return torch.stack([weight + more, mean + gap * share, spread, squares + other_squares], dim=-2)
