"""The statistic behind exact AUC and average precision: every score, ranked at the end."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from testnet.core.transfers import download
from testnet.metrics.scores import Scores, transposed
from testnet.metrics.statistics import Groups, Measurement, Statistic, Weights

Array = NDArray[Any]
_NEGATIVE, _POSITIVE, _UNKNOWN = 0, 1, 2
_GROUP_ELEMENTS = 1 << 20
_SEARCH_STEP = 1 << 15


@dataclass(frozen=True)
class Ranking(Statistic):
    softmax: bool
    """Rank by log-odds, since a class's softmax depends on the other logits. Otherwise by the raw outputs."""
    multilabel: bool

    keeps_cases = True

    def measure(self, scores: Scores) -> Measurement:
        outputs = scores.outputs
        ranked = scores.log_odds() if self.softmax else outputs
        kept = download(transposed(ranked, copy=not self.softmax))
        if self.multilabel:
            labels = scores.positives.to(torch.uint8).masked_fill_(~scores.known, _UNKNOWN)
            return kept.T, download(transposed(labels)).T
        return kept.T, download(scores.true_class.to(torch.uint8 if outputs.shape[1] <= 256 else torch.int32))

    def total(self, measurement: Measurement, weights: Weights) -> Ranked:
        scores, truth = (each.numpy().T for each in measurement)
        if isinstance(weights, Groups):
            own = np.ones(len(weights.index)) if weights.weights is None else weights.weights.numpy()
            return Redrawn([(scores, truth, own)], weights.index.numpy(), torch.ones(weights.count).double())
        return Ranked([(scores, truth, None if weights is None else download(weights.clone()).numpy())])

    def retotal(self, totals: Redrawn, weights: Weights) -> Ranked:
        assert isinstance(weights, Tensor)
        return Redrawn(totals.blocks, totals.groups, weights)

    def merge(self, first: Ranked, second: Ranked) -> Ranked:
        return Ranked(first.blocks + second.blocks)


class Side:
    """The positives or the negatives of one class, in ascending order of score."""

    def __init__(self, scores: Array, members: Array, weights: Array | None) -> None:
        count = np.count_nonzero(members)
        self.weights = None
        if weights is not None:
            indices = np.flatnonzero(members)
            indices = indices[scores[indices].argsort()]
            self.scores, self.weights, self.cases = scores[indices], weights[..., indices], indices
            return
        # Sorting a few others to the end is cheaper than leaving them out.
        kept = np.where(members, scores, np.inf) if count > 0.8 * len(scores) else scores.compress(members)
        kept.sort()
        self.scores = kept[:count]

    @cached_property
    def _cumulative(self) -> Array:
        assert self.weights is not None
        return np.concatenate([np.zeros((*self.weights.shape[:-1], 1)), self.weights.cumsum(-1)], axis=-1)

    @property
    def weight(self) -> Any:
        return np.float64(len(self.scores)) if self.weights is None else self._cumulative[..., -1]

    def weight_below(self, keys: Array, tie_share: float = 0) -> Array:
        """The weight of the scores below each of the ascending `keys`, and this share of those equal to it."""
        if not len(keys):
            return np.zeros((*np.shape(self.weight), 0))
        # Searching only the stretch that the keys span keeps the search in the cache.
        start, stop = self.scores.searchsorted(keys[0]), self.scores.searchsorted(keys[-1], "right")
        stretch = self.scores[start:stop]
        below = stretch.searchsorted(keys)
        weight = self._weight_of_first(start + below)
        if tie_share and len(stretch):
            tied = np.flatnonzero(stretch.take(below, mode="clip") == keys)
            with_ties = self._weight_of_first(start + stretch.searchsorted(keys[tied], "right"))
            weight[..., tied] += tie_share * (with_ties - weight[..., tied])
        return weight

    def weight_from(self, keys: Array) -> Array:
        """The weight of the scores that reach each of the ascending `keys`."""
        return self.weight[..., None] - self.weight_below(keys)

    def _weight_of_first(self, counts: Array) -> Array:
        return counts.astype(np.float64) if self.weights is None else self._cumulative[..., counts]

    def total(self, quantity: Callable[[Array], Array]) -> Any:
        """The weighted sum of `quantity` of each score."""
        total = self.weight * 0
        for start in range(0, len(self.scores), _SEARCH_STEP):
            span = slice(start, start + _SEARCH_STEP)
            values = quantity(self.scores[span])
            total = total + (values if self.weights is None else values * self.weights[..., span]).sum(-1)
        return total


class Summary(Protocol):
    def summary(self, positives: Side, negatives: Side) -> Any:
        """A number from the two sides; NaN where they give none."""

    def slopes(self, positives: Side, negatives: Side, value: float) -> tuple[Array, Array]:
        """Its derivative by the weight of each positive, and of each negative."""


class Ranked:
    """Blocks of (channels, cases) scores, with their classes or labels, and their weights."""

    def __init__(self, blocks: list[tuple[Array, Array, Array | None]]) -> None:
        self.blocks = blocks
        self._channels = len(blocks[0][0])

    @cached_property
    def _weights(self) -> Array | None:
        parts = [weights for _, _, weights in self.blocks if weights is not None]
        return np.concatenate(parts, axis=-1) if parts else None

    @cached_property
    def _classes(self) -> Array | None:
        return np.concatenate([truth for _, truth, _ in self.blocks]) if self.blocks[0][1].ndim == 1 else None

    def _problems(self, classes: Sequence[int]) -> Iterator[tuple[Array, Array, Array]]:
        """For each class: its scores, and which cases are positive and negative."""
        rows: Any = [0] if self._channels == 1 else list(classes)
        rows = slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] + 1 == len(rows) else rows
        scores = np.concatenate([block[rows] for block, _, _ in self.blocks], axis=1)
        if self._classes is None:
            labels = np.concatenate([block[rows] for _, block, _ in self.blocks], axis=1)
            yield from zip(scores, labels == _POSITIVE, labels == _NEGATIVE, strict=True)
            return
        for index, row in zip(classes, scores, strict=True):
            positive = self._classes == index
            yield -row if self._channels == 1 and index == 0 else row, positive, ~positive

    def _occurs(self, classes: Sequence[int]) -> Array:
        if self._classes is None:
            return np.any([(labels == _POSITIVE).any(1) for _, labels, _ in self.blocks], axis=0)[classes]
        # With few classes, counting costs more than it could save.
        return np.ones(len(classes), bool) if len(classes) <= 16 else np.isin(classes, self._classes)

    def _summarise(self, summary: Summary, positives: Side, negatives: Side) -> tuple[Any, Any]:
        return summary.summary(positives, negatives), positives.weight

    def each_class(self, summary: Summary, classes: Sequence[int]) -> tuple[Array, Array]:
        """Along the last axis, each class's summary and the weight of its positives. Absent ones may be left out."""
        classes = list(compress(classes, self._occurs(classes))) or classes[:1]
        cases = sum(scores.shape[1] for scores, _, _ in self.blocks)
        size = max(1, min(_GROUP_ELEMENTS // cases, len(classes) // 2))
        groups = [classes[start : start + size] for start in range(0, len(classes), size)]

        def summarise(group: Sequence[int]) -> list[tuple[Any, Any]]:
            sides = (_sides(*problem, self._weights, len(groups) == 1) for problem in self._problems(group))
            return [self._summarise(summary, *each) for each in sides]

        pairs = [pair for group in _parallel(summarise, groups, cases * len(classes)) for pair in group]
        return np.stack([value for value, _ in pairs], axis=-1), np.stack([weight for _, weight in pairs], axis=-1)

    def pooled(self, summary: Summary, classes: Sequence[int]) -> Array:
        """The summary of all (case, class) pairs as one problem."""
        scores, positive, negative = map(np.concatenate, zip(*self._problems(classes), strict=True))
        weights = None if self._weights is None else np.tile(self._weights, len(classes))
        return self._summarise(summary, *_sides(scores, positive, negative, weights, True))[0]


class Redrawn(Ranked):
    """Cases whose groups are drawn (..., groups) times, about once each.

    Ranking again for every draw would cost draws × cases. The summary is instead taken to first order in the
    counts, which for AUC gives DeLong's variance.
    """

    def __init__(self, blocks: list[tuple[Array, Array, Array | None]], groups: Array, counts: Tensor) -> None:
        super().__init__(blocks)
        self.groups, self._counts = groups, counts

    def _summarise(self, summary: Summary, positives: Side, negatives: Side) -> tuple[Any, Any]:
        def by_group(side: Side, values: Any) -> Array:
            # Pooled classes repeat the cases.
            groups = self.groups.take(side.cases, mode="wrap")
            return np.bincount(groups, values * side.weights, self._counts.shape[-1])

        value = float(summary.summary(positives, negatives))
        up, down = (0, 0) if np.isnan(value) else summary.slopes(positives, negatives, value)
        # The slopes sum to zero, since scaling all weights changes nothing.
        rows = np.stack([by_group(positives, up) + by_group(negatives, down), by_group(positives, 1)], axis=-1)
        change, support = (self._counts @ torch.from_numpy(rows).double()).unbind(-1)
        return value + change.numpy(), support.numpy()


def _sides(scores: Array, positive: Array, negative: Array, weights: Array | None, threaded: bool) -> list[Side]:
    return _parallel(lambda members: Side(scores, members, weights), [positive, negative], len(scores) * threaded)


def _parallel(function: Callable[[Any], Any], items: Sequence[Any], elements: int) -> list[Any]:
    """NumPy sorts and searches without the interpreter's lock, so threads pay for large arrays."""
    if elements < _GROUP_ELEMENTS // 4 or len(items) == 1:
        return list(map(function, items))
    with ThreadPoolExecutor(torch.get_num_threads(), "testnet") as pool:
        return list(pool.map(function, items))
