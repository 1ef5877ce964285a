"""Keep the blocks of a pass up to a limit, and beyond it what the usual analyses need of them."""

import copy
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from testnet.analysis.fingerprints import fingerprints
from testnet.analysis.measured import Measured, joined, measure
from testnet.analysis.quantities import is_wide, usual_statistics
from testnet.analysis.record import Condensed, Raw, block_sizes, in_order, scores_of
from testnet.core.cases import FEW_CHANNELS
from testnet.core.cutting import Block, Targets
from testnet.core.sharing import Gather
from testnet.metrics.reading import Reading
from testnet.metrics.statistics import Statistic, add_totals

DEFAULT_LIMIT = 1 << 30


def _own(values: Tensor) -> Tensor:
    half = values.dtype in (torch.float16, torch.bfloat16)
    return values.to("cpu", torch.float32 if half else values.dtype, copy=True, memory_format=torch.contiguous_format)


def _own_targets(targets: Targets, channels: int) -> Targets:
    values, scored = targets.values, targets.scored
    if targets.are_classes:
        values = values.to(torch.uint8 if channels <= 256 else torch.int32)
    return Targets(_own(values), targets.are_classes, None if scored is None else _own(scored))


class Keeper:
    def __init__(self, limit: float, classifies: bool, channel: int | None, varied: bool) -> None:
        """`limit` is in bytes of outputs. `varied` says that the observations differ in shape."""
        self._limit, self._classifies, self._condenses, self._used = limit, classifies, varied, 0
        self._raw: Raw | None = Raw([], [], channel)
        self._weights: list[tuple[Tensor, Tensor]] = []
        self._rows: dict[Statistic, list[Measured]] = defaultdict(list)
        self._overall: dict[Statistic, Any] = {}
        self._sizes: list[tuple[Tensor, Tensor]] = []
        self._fingerprints: list[tuple[Tensor, Tensor]] = []

    def add(self, block: Block, shape: tuple[int, ...], readings: Iterable[Reading]) -> None:
        """`readings` are those that are still possible."""
        _, channels, length = block.outputs.shape
        weights = None if block.weights is None else _own(block.weights)
        block = Block(_own(block.outputs), _own_targets(block.targets, channels), _own(block.positions), weights)
        if weights is not None:
            self._weights.append((block.positions, weights))
        if self._raw is None:
            return self._condense(block, list(readings))
        self._raw.blocks.append(block)
        self._raw.shapes.append(shape)
        self._condenses |= length > 1
        # A few outputs take less room than statistics of them would, so only a limit that was asked for drops them.
        if (self._classifies and self._limit != DEFAULT_LIMIT) or length > 1 or channels > FEW_CHANNELS:
            self._used += block.outputs.nbytes
        if self._used > self._limit:
            self._give_up_scores(list(readings))

    def _give_up_scores(self, readings: list[Reading]) -> None:
        blocks, self._raw = self._raw.blocks[::-1] if self._raw else [], None
        while blocks:
            self._condense(blocks.pop(), readings)

    def merge(self, gather: Gather, readings: Iterable[Reading]) -> None:
        used, condenses = zip(*gather((self._used, self._condenses)), strict=True)
        self._condenses = any(condenses)
        if sum(used) > self._limit:
            self._give_up_scores(list(readings))
        keepers = gather(copy.copy(self))
        for name in ("_weights", "_sizes", "_fingerprints"):
            setattr(self, name, [part for each in keepers for part in getattr(each, name)])
        if self._raw is not None:
            blocks, shapes = (
                [part for each in keepers for part in getattr(each._raw, name)] for name in ("blocks", "shapes")
            )
            self._raw = Raw(blocks, shapes, self._raw.channel)
        self._rows, self._overall = defaultdict(list), {}
        for each in keepers:
            for statistic, parts in each._rows.items():
                self._rows[statistic] += parts
            for statistic, total in each._overall.items():
                self._overall[statistic] = (
                    statistic.merge(self._overall[statistic], total) if statistic in self._overall else total
                )

    def _condense(self, block: Block, readings: list[Reading]) -> None:
        statistics = {each for reading in readings for each in usual_statistics(reading, self._classifies).values()}
        wide = {each for each in statistics if is_wide(each, readings[0].channels)}
        for scores in scores_of(block._replace(weights=None), self._classifies, statistics):
            for statistic in statistics - wide:
                self._rows[statistic].append(measure(statistic, scores, self._condenses))
        for scores in scores_of(block, self._classifies) if wide else ():
            add_totals(self._overall, wide, scores)
        self._sizes.append((block.positions, block_sizes(block)))
        self._fingerprints.append((block.positions, fingerprints(block, readings[0], self._classifies)))

    def weights(self, count: int) -> Tensor | None:
        return in_order(self._weights, count) if self._weights else None

    def kept(self, reading: Reading, count: int) -> Raw | Condensed:
        if self._raw is not None:
            return self._raw
        statistics = usual_statistics(reading, self._classifies).values()
        return Condensed(
            {each: joined(self._rows.pop(each)) for each in dict.fromkeys(statistics) if each in self._rows},
            {each: self._overall[each] for each in statistics if each in self._overall},
            in_order(self._sizes, count),
            in_order(self._fingerprints, count),
        )
