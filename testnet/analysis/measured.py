"""A statistic's measurements, each with its observation, so that they can be totalled in any grouping."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from testnet.metrics.counts import ClassCounts
from testnet.metrics.scores import Scores
from testnet.metrics.statistics import Groups, Measurement, Statistic, Weights


@dataclass(frozen=True)
class Measured:
    """A row is a case, several equal cases, or the total of some cases of one observation."""

    statistic: Statistic
    values: Measurement
    observations: Tensor
    are_totals: bool = False
    weights: Tensor | None = None
    classes: Tensor | None = None
    """Each row's true class, if that was asked for."""

    def __len__(self) -> int:
        return len(self.observations)

    def __getitem__(self, rows: Tensor | slice) -> Measured:
        def take(column: Any) -> Any:
            if column is None:
                return None
            return column[rows] if isinstance(rows, slice) else column.index_select(0, rows)

        values, others = tuple(map(take, self.values)), map(take, (self.weights, self.classes))
        return Measured(self.statistic, values, take(self.observations), self.are_totals, *others)

    @property
    def is_in_order(self) -> bool:
        """Whether the rows are of one observation each, in data order."""
        observations = self.observations.numpy()
        return bool((observations[1:] > observations[:-1]).all())

    @property
    def true_classes(self) -> Tensor | None:
        return self.values[0] if isinstance(self.statistic, ClassCounts) else self.classes

    def weighted(self, weights: Tensor | None) -> Measured:
        """With the weights of the observations. Rows without weight are left out."""
        if weights is None:
            return self
        own = weights[self.observations] * (1 if self.weights is None else self.weights)
        weighted = replace(self, weights=own)
        return weighted if own.all() else weighted[own.nonzero()[:, 0]]

    def total(self) -> Any:
        return self._total(self.weights)

    def totals(self, groups: Tensor | None, count: int) -> Any:
        """For each of `count` groups, given that of each observation. None: each is its own."""
        return self._total(
            Groups(self.observations if groups is None else groups[self.observations], count, self.weights)
        )

    def _total(self, weights: Weights) -> Any:
        if self.are_totals:
            return self.statistic.retotal(self.values[0], weights)
        return self.statistic.total(self.values, weights)


def measure(statistic: Statistic, scores: Scores, condenses: bool, by_class: bool = False) -> Measured:
    """With `condenses`, the rows grow with the observations and not with their pixels or steps."""
    values, observations = statistic.measure(scores), scores.cases.observations
    classes = scores.true_class if by_class else None
    if not condenses or statistic.keeps_cases:
        return Measured(statistic, values, observations, classes=classes)
    owners, index = observations.unique_consecutive(return_inverse=True)
    size = max(2, scores.cases.channels)
    if isinstance(statistic, ClassCounts):
        cells, repeats = _distinct((index * size + values[0]) * size + values[1], len(owners) * size * size)
        return Measured(statistic, (cells // size % size, cells % size), owners[cells // size**2], False, repeats)
    if classes is not None:
        cells, index = (index * size + classes).unique(return_inverse=True)
        owners, classes = owners[cells // size], cells % size
    return Measured(statistic, (statistic.total(values, Groups(index, len(owners))),), owners, True, None, classes)


def _distinct(codes: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The codes that occur, and how often."""
    if size > 4 * len(codes):
        cells, repeats = codes.unique(return_counts=True)
        return cells, repeats.double()
    counts = torch.bincount(codes)
    cells = counts.nonzero()[:, 0]
    return cells, counts[cells].double()


def joined(parts: Sequence[Measured]) -> Measured:
    if len(parts) == 1:
        return parts[0]

    def join(columns: Any) -> Any:
        if columns[0] is None:
            return None
        # Scores that are to be ranked keep each channel contiguous.
        return torch.cat([each.T for each in columns], 1).T if columns[0].ndim == 2 else torch.cat(columns)

    values = tuple(map(join, zip(*(part.values for part in parts), strict=True)))
    rest = {name: join([getattr(part, name) for part in parts]) for name in ("observations", "weights", "classes")}
    return replace(parts[0], values=values, **rest)
