"""What one pass of a network leaves behind, and the ways to measure it again."""

import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from testnet.analysis.description import Description
from testnet.analysis.fingerprints import fingerprints
from testnet.analysis.measured import Measured, joined, measure
from testnet.analysis.quantities import OfValues, loss_name, usual_statistics
from testnet.core.checks import python_scalar
from testnet.core.cutting import Block, make_cases
from testnet.core.errors import TestnetError, brief, invalid
from testnet.formats.labels import name_key
from testnet.metrics.base import BuiltinMetric
from testnet.metrics.reading import Reading
from testnet.metrics.scores import Scores
from testnet.metrics.spans import SpanCounts
from testnet.metrics.statistics import Statistic, add_totals

CLASSIFICATION = ("binary", "multiclass", "multilabel")
TASKS = (*CLASSIFICATION, "regression", "forecasting")
PREDICTED_LABELS = "predicted labels"


@dataclass(frozen=True)
class Raw:
    """The outputs and targets themselves."""

    blocks: list[Block]
    shapes: list[tuple[int, ...]]
    """For each block, the shape in which the network gave an observation's outputs."""
    channel: int | None
    """The axis of those that holds the channels."""


@dataclass(frozen=True)
class Condensed:
    """What stands in for them where they were too large."""

    rows: dict[Statistic, Measured]
    overall: dict[Statistic, Tensor]
    sizes: Tensor
    fingerprints: Tensor


def block_sizes(block: Block) -> Tensor:
    scored = block.targets.scored
    return torch.full((len(block.positions),), block.outputs.shape[2]) if scored is None else scored.any(1).sum(1)


def in_order(parts: Sequence[tuple[Tensor, Tensor]], count: int) -> Tensor:
    """From positions and their values. An observation in no part gets zeros."""
    dtype = functools.reduce(torch.promote_types, {values.dtype for _, values in parts})
    whole = parts[0][1].new_zeros(count, *parts[0][1].shape[1:], dtype=dtype)
    for positions, values in parts:
        whole.index_copy_(0, positions, values.to(dtype))
    return whole


def scores_of(block: Block, classifies: bool, statistics: Iterable[Statistic] = ()) -> Iterator[Scores]:
    return map(Scores, make_cases(block, classifies, not any(isinstance(each, SpanCounts) for each in statistics)))


@dataclass(frozen=True, eq=False)
class Record:
    task: str
    reading: Reading
    """Its class names are also those of a regression's responses."""
    kept: Raw | Condensed
    weights: Tensor | None
    description: Description
    thumbnails: dict[int, Tensor]
    """Of the worst observations, by position: (height, width, 3) bytes."""
    info: dict[str, Any]
    rank: int = 0
    """Of the process that holds it, after a distributed pass."""

    @property
    def count(self) -> int:
        return len(self.description.frame)

    @property
    def classifies(self) -> bool:
        return self.task in CLASSIFICATION

    @property
    def main_metric(self) -> str:
        """For where only one is shown."""
        return "accuracy" if self.classifies else "rmse"

    @cached_property
    def names(self) -> pd.Index[Any]:
        """Of the classes or the responses. One that repeats gets its index."""
        count = self.reading.classes if self.classifies else self.reading.channels
        names = pd.Index(self.reading.class_names or range(count))
        if names.is_unique:
            return names
        return pd.Index(
            [
                f"{name} ({at})" if twice else name
                for at, (name, twice) in enumerate(zip(names, names.duplicated(False), strict=True))
            ]
        )

    def index_of(self, name: Hashable, argument: str = "class_name") -> int:
        """Of the class or response with this name or, for an integer that is no name, at this place."""
        name, keys = python_scalar(name), list(map(name_key, self.names))
        if name_key(name) in keys:
            return keys.index(name_key(name))
        if isinstance(name, int) and self.names.dtype.kind not in "iuf" and 0 <= name < len(keys):
            return int(name)
        raise invalid(argument, f"one of {brief(self.names.tolist())}", brief(name))

    def _each_observation(self, quantity: Callable[[Block], Tensor]) -> Tensor:
        return in_order([(block.positions, quantity(block)) for block in self.raw().blocks], self.count)

    @cached_property
    def sizes(self) -> Tensor:
        """How many cases of each observation are scored."""
        return self.kept.sizes if isinstance(self.kept, Condensed) else self._each_observation(block_sizes)

    @cached_property
    def fingerprints(self) -> Tensor:
        if isinstance(self.kept, Condensed):
            return self.kept.fingerprints
        return self._each_observation(lambda block: fingerprints(block, self.reading, self.classifies))

    @cached_property
    def is_single(self) -> bool:
        """Whether an observation is one case, and not many pixels or steps."""
        if isinstance(self.kept, Raw):
            return all(block.outputs.shape[2] == 1 for block in self.kept.blocks)
        return bool(self.sizes.max() <= 1)

    @cached_property
    def members(self) -> Tensor:
        """The observations that count: those with a scored case and some weight."""
        counts = self.sizes.numpy() > 0
        return torch.from_numpy(np.flatnonzero(counts if self.weights is None else counts & (self.weights.numpy() > 0)))

    @cached_property
    def usual(self) -> dict[str, Statistic]:
        statistics = usual_statistics(self.reading, self.classifies)
        return statistics | {"loss": statistics[loss_name(self.reading, self.classifies)]}

    def can_slice(self, name: str) -> bool:
        """Whether one of the usual statistics can be had for each observation."""
        return isinstance(self.kept, Raw) or self.usual[name] in self.kept.rows

    def raw(self, purpose: str = "this analysis") -> Raw:
        if isinstance(self.kept, Condensed):
            raise TestnetError(
                f"keep_scores: {purpose} needs the raw scores, and this evaluation has only statistics of them. "
                "Evaluate again with keep_scores=True, or with a larger limit in bytes."
            )
        return self.kept

    def scores(self, purpose: str, weighted: bool, statistics: Iterable[Statistic] = ()) -> Iterator[Scores]:
        for block in self.raw(purpose).blocks:
            weights = self.weights[block.positions] if weighted and self.weights is not None else None
            yield from scores_of(block._replace(weights=weights), self.classifies, statistics)

    def statistic(self, metric: BuiltinMetric) -> Statistic:
        """What the metric needs, if this record can give it."""
        name, reading = metric.labels()[0], self.reading
        if metric.classifies and not self.classifies:
            fix = "If the network is a classifier, pass task= to evaluate."
            raise invalid("metrics", f"one that fits {self.task}, such as 'rmse', 'mae' or 'rsquared'", repr(name), fix)
        statistic = metric.statistic(metric.resolve(reading))
        if self.classifies and not metric.classifies:
            if reading.indexed and reading.logits:
                fix = "errors() and 'brier' give the errors of the probabilities."
                raise invalid("metrics", "one that fits classes, such as 'accuracy' or 'auc'", repr(name), fix)
            statistic = OfValues(statistic)
        if isinstance(self.kept, Condensed) and statistic not in {*self.kept.rows, *self.kept.overall}:
            self.raw(name)
        return statistic

    def totals(self, statistics: Iterable[Statistic], purpose: str = "this analysis") -> dict[Statistic, Any]:
        """Over all the data, with its weights."""
        wanted, totals = list(dict.fromkeys(statistics)), dict[Statistic, Any]()
        if isinstance(self.kept, Condensed):
            totals = {each: self.kept.overall[each] for each in wanted if each in self.kept.overall}
            rows = self.measure([each for each in wanted if each not in totals], purpose)
            return totals | {each: measured.weighted(self.weights).total() for each, measured in rows.items()}
        for scores in self.scores(purpose, True, wanted):
            add_totals(totals, wanted, scores)
        return totals

    def measure(
        self, statistics: Iterable[Statistic], purpose: str = "this analysis", by_class: bool = False
    ) -> dict[Statistic, Measured]:
        """Without the weights. With `by_class`, each row is of one true class, and tells which."""
        parts: dict[Statistic, list[Measured]] = {each: [] for each in statistics}
        if isinstance(self.kept, Condensed):
            rows = self.kept.rows
            if all(each in rows and not (by_class and rows[each].true_classes is None) for each in parts):
                return {each: rows[each] for each in parts}
        for scores in self.scores(purpose, False, parts):
            for statistic, own in parts.items():
                own.append(measure(statistic, scores, not self.is_single, by_class))
        return {statistic: joined(parts.pop(statistic)) for statistic in list(parts)}
