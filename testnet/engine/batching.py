"""Cut a source's chunks into the batches of forward calls."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

from testnet.core.batch import Batch, is_uniform, joined
from testnet.engine.sequences import Sequencing, Window

_SHORTEST_SHARE = 0.7
"""A padded batch ends at a sequence that is shorter than this share of its first."""


def regrouped(chunks: Iterable[Batch], size: int, merges: bool = True) -> Iterator[Batch]:
    """The same observations in order, `size` at a time."""
    waiting: list[Batch] = []
    count = 0
    for chunk in chunks:
        start = 0
        while start < len(chunk):
            taken = min(size - count, len(chunk) - start)
            waiting.append(chunk if taken == len(chunk) else chunk[start : start + taken])
            start, count = start + taken, count + taken
            if count == size or not merges:
                yield joined(waiting)
                waiting, count = [], 0
    if waiting:
        yield joined(waiting)


@dataclass(frozen=True)
class Batching:
    sequencing: Sequencing
    size: int
    """The most observations in a batch."""
    merges: bool = True
    """Whether a batch may span the source's own."""
    window: int | None = None
    """How many observations are sorted by shape at a time. None keeps them in data order."""
    elements: int | None = None
    """Of sorted observations, a batch has about this many input elements."""
    padding: str | None = None
    """"longest" or "shortest". None: only observations of one shape share a batch."""
    direction: str = "right"
    value: float = 0

    @property
    def chunk_size(self) -> int:
        return self.window or self.size

    def batches(self, chunks: Iterable[Batch]) -> Iterator[Batch]:
        for batch in regrouped(chunks, self.chunk_size, self.merges):
            if self.window:
                yield from self._sorted(Window(batch, self.sequencing))
            elif self.sequencing.caller_pads or not all(map(is_uniform, batch.inputs.values())):
                yield from self._in_order(Window(batch, self.sequencing))
            else:
                yield self.sequencing.completed(batch.stacked())

    def _in_order(self, window: Window) -> Iterator[Batch]:
        keys = window.keys(padded=self.padding is not None)
        for _, run in groupby(range(len(keys)), keys.__getitem__):
            rows = list(run)
            width = min(window.lengths[row] for row in rows) if self.padding == "shortest" else None
            yield window.batch(rows, width, self.direction, self.value)

    def _sorted(self, window: Window) -> Iterator[Batch]:
        """The longest first, so that a lack of memory shows at once and no worker is left with a long one."""
        lengths = window.lengths
        groups = [sorted(rows, key=lambda row: -lengths[row]) for rows in window.groups(self.padding is not None)]
        for rows in sorted(groups, key=lambda rows: -window.elements(rows[0])):
            start = 0
            while start < len(rows):
                most = max(
                    1, min(self.size, self.elements // window.elements(rows[start]) if self.elements else self.size)
                )
                count = math.ceil((len(rows) - start) / math.ceil((len(rows) - start) / most))
                shortest = _SHORTEST_SHARE * lengths[rows[start]]
                taken = [row for row in rows[start : start + count] if lengths[row] >= shortest]
                yield window.batch(taken, value=self.value)
                start += len(taken)
