"""The statistic behind exact AUC and average precision: every score, ranked at the end."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from testnet.metrics.scores import Scores, transposed
from testnet.metrics.statistics import Measurement, Statistic

Array = NDArray[Any]
_NEGATIVE, _POSITIVE, _UNKNOWN = 0, 1, 2
_GROUP_ELEMENTS = 1 << 20
_SEARCH_STEP = 1 << 15


@dataclass(frozen=True)
class Ranking(Statistic):
    softmax: bool
    """Rank by log-odds, since a class's softmax depends on the other logits. Otherwise by the raw outputs."""
    multilabel: bool

    def measure(self, scores: Scores) -> Measurement:
        outputs = scores.outputs
        ranked = scores.log_odds() if self.softmax else outputs
        kept = transposed(ranked, copy=not self.softmax).cpu()
        if self.multilabel:
            labels = scores.positives.to(torch.uint8).masked_fill_(~scores.known, _UNKNOWN)
            return kept.T, transposed(labels).cpu().T
        return kept.T, scores.true_class.to("cpu", torch.uint8 if outputs.shape[1] <= 256 else torch.int32)

    def total(self, measurement: Measurement, weights: Tensor | None) -> "Ranked":
        scores, truth = (each.numpy().T for each in measurement)
        return Ranked([(scores, truth, None if weights is None else weights.cpu().numpy().copy())])

    def merge(self, first: "Ranked", second: "Ranked") -> "Ranked":
        first.blocks += second.blocks
        return first


class Side:
    """The positives or the negatives of one class, in ascending order of score."""

    def __init__(self, scores: Array, members: Array, weights: Array | None) -> None:
        count = np.count_nonzero(members)
        self.weights = None
        if weights is not None:
            indices = np.flatnonzero(members)
            indices = indices[scores[indices].argsort()]
            self.scores, self.weights = scores[indices], weights[..., indices]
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


Summary = Callable[[Side, Side], Any]
"""A number from the positives and the negatives."""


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

    def each_class(self, summary: Summary, classes: Sequence[int]) -> tuple[Array, Array]:
        """Each class's summary and the weight of its positives, along the last axis."""
        cases = sum(scores.shape[1] for scores, _, _ in self.blocks)
        size = max(1, min(_GROUP_ELEMENTS // cases, len(classes) // 2))
        groups = [classes[start : start + size] for start in range(0, len(classes), size)]

        def summarise(group: Sequence[int]) -> list[tuple[Any, Any]]:
            sides = (_sides(*problem, self._weights, len(groups) == 1) for problem in self._problems(group))
            return [(summary(positives, negatives), positives.weight) for positives, negatives in sides]

        pairs = [pair for group in _parallel(summarise, groups, cases * len(classes)) for pair in group]
        return np.stack([value for value, _ in pairs], axis=-1), np.stack([weight for _, weight in pairs], axis=-1)

    def pooled(self, summary: Summary, classes: Sequence[int]) -> Array:
        """The summary of all (case, class) pairs as one problem."""
        scores, positive, negative = map(np.concatenate, zip(*self._problems(classes), strict=True))
        weights = None if self._weights is None else np.tile(self._weights, len(classes))
        return summary(*_sides(scores, positive, negative, weights, True))


def _sides(scores: Array, positive: Array, negative: Array, weights: Array | None, threaded: bool) -> list[Side]:
    return _parallel(lambda members: Side(scores, members, weights), [positive, negative], len(scores) * threaded)


def _parallel(function: Callable[[Any], Any], items: Sequence[Any], elements: int) -> list[Any]:
    """NumPy sorts and searches without the interpreter's lock, so threads pay for large arrays."""
    if elements < _GROUP_ELEMENTS // 4 or len(items) == 1:
        return list(map(function, items))
    with ThreadPoolExecutor(torch.get_num_threads(), "testnet") as pool:
        return list(pool.map(function, items))
