"""Some of the observations, measured for some metrics; and the ways to slice them."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from testnet.analysis.measured import Measured
from testnet.analysis.record import Record
from testnet.metrics.base import BuiltinMetric
from testnet.metrics.statistics import Statistic, Values

_TOTALS_AT_ONCE = 1 << 22


@dataclass(frozen=True, eq=False)
class Sample:
    record: Record
    metrics: Sequence[BuiltinMetric]
    statistics: Sequence[Statistic]
    """Of each metric."""
    measured: dict[Statistic, Measured]

    @classmethod
    def of(
        cls,
        record: Record,
        metrics: Sequence[BuiltinMetric],
        statistics: Sequence[Statistic] | None = None,
        by_class: bool = False,
    ) -> Sample:
        statistics = statistics or list(map(record.statistic, metrics))
        rows = record.measure(statistics or [record.usual["loss"]], "an interval or a slice of this metric", by_class)
        return cls(record, metrics, statistics, {key: each.weighted(record.weights) for key, each in rows.items()})

    @cached_property
    def members(self) -> Tensor:
        """Its observations, in data order."""
        measured = next(iter(self.measured.values()))
        return measured.observations if measured.is_in_order else measured.observations.unique()

    @cached_property
    def totals(self) -> dict[Statistic, Any]:
        return {statistic: measured.total() for statistic, measured in self.measured.items()}

    def value(self, index: int) -> float:
        return float(self.metrics[index].value(self.totals[self.statistics[index]], self.record.reading))

    def reweighted(self, indices: Sequence[int], groups: Tensor, weights: Tensor) -> dict[int, Values]:
        """These metrics under each row of `weights`, which has a column for each group of observations."""
        values: dict[int, list[Values]] = {index: [] for index in indices}
        for statistic in dict.fromkeys(self.statistics[index] for index in indices):
            totals = self.measured[statistic].totals(groups, weights.shape[1])
            width = totals[0].numel() if isinstance(totals, Tensor) else 1
            for part in weights.split(max(1, _TOTALS_AT_ONCE // width)):
                total = statistic.retotal(totals, part)
                for index in indices:
                    if self.statistics[index] == statistic:
                        values[index].append(self.metrics[index].value(total, self.record.reading))
        return {index: np.concatenate(parts) for index, parts in values.items()}

    def where(self, chosen: Tensor) -> Sample:
        """Of the observations that are true in `chosen`."""
        rows = {key: each[chosen[each.observations].nonzero()[:, 0]] for key, each in self.measured.items()}
        return replace(self, measured=rows)

    def split(self, groups: Tensor | None, count: int) -> Iterator[Sample]:
        """One sample for each of the groups of observations; for None, for each true class of the cases."""
        ordered, ends = {}, {}
        for key, each in self.measured.items():
            own = each.true_classes if groups is None else groups[each.observations]
            assert own is not None
            # NumPy sorts narrow integers in linear time.
            codes = own.numpy().astype(np.min_scalar_type(count))
            ordered[key] = each[torch.from_numpy(codes.argsort(kind="stable"))]
            ends[key] = [0, *np.bincount(codes, minlength=count).cumsum().tolist()]
        for group in range(count):
            yield replace(
                self, measured={key: each[slice(*ends[key][group : group + 2])] for key, each in ordered.items()}
            )

    def __bool__(self) -> bool:
        return len(next(iter(self.measured.values()))) > 0


@dataclass(frozen=True)
class Slicing:
    """A division of the observations. With neither `groups` nor `labels`, it is of the cases, by true class."""

    name: Hashable
    names: pd.Index[Any]
    groups: NDArray[np.intp] | None = None
    labels: NDArray[np.bool_] | None = None
    """(observations, names), where an observation may be in several slices."""
    of_classes: bool = False
    """Whether the slices are the true classes."""

    @property
    def by_class(self) -> bool:
        return self.groups is None and self.labels is None

    def holds(self, names: Sequence[Hashable], positions: NDArray[np.intp]) -> NDArray[np.bool_]:
        """Which of these observations are in any of those slices. Of cases by class, all may be."""
        chosen = pd.Series(self.names).isin(names).to_numpy()
        if self.labels is not None:
            return self.labels[positions] @ chosen
        return np.ones(len(positions), bool) if self.groups is None else chosen[self.groups[positions]]

    def apply(self, sample: Sample) -> Iterator[tuple[Hashable, Sample]]:
        """The slices that have something to score."""
        if self.labels is not None:
            parts: Iterator[Sample] = (sample.where(column) for column in torch.from_numpy(self.labels).T)
        else:
            parts = sample.split(None if self.groups is None else torch.from_numpy(self.groups), len(self.names))
        return ((name, part) for name, part in zip(self.names, parts, strict=True) if part)
