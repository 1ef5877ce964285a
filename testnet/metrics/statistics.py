"""Statistics: a measurement of each case, a weighted total of those, and a merge of totals.

Weights are None, (cases,), or (..., cases) for many weightings at once, such as slices or bootstrap draws.
Totals then have the same leading axes. Statistics that are equal are kept once, whichever metrics use them.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from testnet.metrics.scores import Scores

Measurement = tuple[Tensor, ...]


class Statistic(ABC):
    @abstractmethod
    def measure(self, scores: Scores) -> Measurement:
        """Tensors with the cases along their first axis."""

    @abstractmethod
    def total(self, measurement: Measurement, weights: Tensor | None) -> Any: ...

    def merge(self, first: Any, second: Any) -> Any:
        """The total of both, which may take the place of `first`."""
        return first + second


def weighted_sum(values: Tensor, weights: Tensor | None) -> Tensor:
    """The sum over cases: int64 for unweighted counts, else float64."""
    if weights is None:
        return values.sum(0, dtype=torch.float64 if values.is_floating_point() else torch.int64)
    return weights @ values.double()


def binned_sum(bins: Tensor, size: int, weights: Tensor | None) -> Tensor:
    """The weight of the cases in each bin."""
    if weights is None:
        return torch.bincount(bins, minlength=size)
    return weights.new_zeros(*weights.shape[:-1], size).index_add_(-1, bins, weights)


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
            values = scores.masked(values).sum(1, dtype=torch.float64)
            counts = counts if cases.known is None else cases.known.sum(1, dtype=torch.float64)
        return values, counts, cases.shares

    def total(self, measurement: Measurement, weights: Tensor | None) -> Tensor:
        return torch.stack([weighted_sum(each, weights) for each in measurement], dim=-1)


@dataclass(frozen=True)
class Largest(Statistic):
    """The largest of a quantity that is never negative, among the cases that have weight."""

    quantity: Callable[[Scores], Tensor]

    def measure(self, scores: Scores) -> Measurement:
        return (self.quantity(scores).amax(1),)

    def total(self, measurement: Measurement, weights: Tensor | None) -> Tensor:
        (values,) = measurement
        return (values if weights is None else values.where(weights > 0, 0)).amax(-1)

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

    def total(self, measurement: Measurement, weights: Tensor | None) -> Tensor:
        targets, squares, known = measurement
        counted = known.double() if weights is None else weights[..., None] * known
        weight = counted.sum(-2)
        # About one of the targets, so that constant ones have a spread of exactly 0.
        centre = targets.where(counted > 0, -torch.inf).amax(-2, keepdim=True).nan_to_num(neginf=0)
        offsets = targets - centre
        shift = ((counted * offsets).sum(-2) / weight).nan_to_num()
        spread = (counted * (offsets - shift.unsqueeze(-2)).square()).sum(-2)
        return torch.stack([weight, centre.squeeze(-2) + shift, spread, weighted_sum(squares, weights)], dim=-2)

    def merge(self, first: Tensor, second: Tensor) -> Tensor:
        (weight, mean, spread, squares), (more, other_mean, other_spread, other_squares) = (
            first.unbind(-2),
            second.unbind(-2),
        )
        share, gap = (more / (weight + more)).nan_to_num(), other_mean - mean
        spread = spread + other_spread + gap.square() * weight * share
        return torch.stack([weight + more, mean + gap * share, spread, squares + other_squares], dim=-2)
