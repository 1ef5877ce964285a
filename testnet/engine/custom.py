"""Feed a custom metric its outputs and targets, in consecutive blocks of the mini-batch size."""

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, repeat

import torch
from torch import Tensor

from testnet.core.batch import Batch, Key, describe_positions
from testnet.core.cutting import refuse_nan
from testnet.core.options import DEFAULT_IGNORE_INDEX, Options
from testnet.core.sharing import Gather
from testnet.engine.blocks import Blocks
from testnet.engine.heads import Head
from testnet.engine.targets import by_channel, class_indices, not_ignored, one_hot, present
from testnet.metrics.custom import CustomMetric
from testnet.metrics.tally import nothing_to_score


@dataclass(frozen=True)
class _Pair:
    """One head's block, as the metric is to see it."""

    outputs: Tensor
    targets: Tensor
    channel: int | None
    """The outputs' channel axis, counted with the batch axis."""
    scored: Tensor | None = None
    """In the targets' shape."""

    @property
    def size(self) -> int:
        return self.outputs.numel() // (1 if self.channel is None else self.outputs.shape[self.channel])

    def scored_only(self, flatten: bool = False) -> _Pair:
        """The scored cases. Those of images and sequences form one long observation, with as many axes."""
        outputs, targets, channel, scored = self.outputs, self.targets, self.channel, self.scored
        if scored is None and not flatten:
            return self
        scored = torch.ones_like(targets, dtype=torch.bool) if scored is None else scored
        indexed = targets.ndim < outputs.ndim
        if channel is not None and not indexed:
            whole = torch.equal(scored.any(channel), scored.all(channel))
            channel, scored = (channel, scored.any(channel)) if whole else (None, scored)
        shape = [1] * scored.ndim
        shape[int(scored.ndim > 1 and (flatten or self.size > len(outputs)))] = -1

        def select(values: Tensor, axis: int | None) -> Tensor:
            if axis is None:
                return values[scored].reshape(shape)
            return values.movedim(axis, -1)[scored].reshape(*shape, values.shape[axis]).movedim(-1, axis)

        if not scored.any():
            return _Pair(outputs[:0], targets[:0], None)
        return _Pair(select(outputs, channel), select(targets, None if indexed else channel), channel)


class CustomScorer:
    def __init__(
        self,
        heads: Sequence[Head],
        metric: CustomMetric,
        size: int,
        varied: bool,
        one_hot_by_default: bool,
        options: Options,
        start: int,
    ) -> None:
        self._heads, self._metric, self._skip = heads, metric, options.missing_targets == "skip"
        encoding = "integer" if metric.wants_indices else options.categorical_target_encoding
        self._one_hot_indices = encoding == "one-hot"
        self._one_hot_names = encoding == "one-hot" or (encoding == "auto" and one_hot_by_default)
        self._size, self._varied = size, varied
        self._blocks = Blocks(lambda _: size, self._update)
        self._waiting: dict[int, list[Tensor]] = {}
        """By position: the output and the target of each head, for observations that have come out of order."""
        self._next = start // size
        self._counts: Counter[int] = Counter()
        self._started = False

    def add(self, batch: Batch, outputs: dict[Key, Tensor]) -> None:
        pieces = [list(head.pieces(batch, outputs[head.output_key], _is_aligned(head))) for head in self._heads]
        if not self._varied and all(len(each) == 1 for each in pieces):
            self._blocks.add([batch.positions, *(tensor for (piece,) in pieces for tensor in piece[:2])])
            return
        if not self._varied:
            self._blocks.flush()
            self._varied, self._next = True, int(batch.positions[0]) // self._size
            self._counts[self._next] = int(batch.positions[0]) % self._size
        for piece in chain.from_iterable(pieces):
            for position, *tensors in zip(piece.positions.tolist(), piece.outputs.clone(), piece.targets, strict=True):
                self._waiting.setdefault(position, []).extend(each[None] for each in tensors)
        self._counts.update((batch.positions // self._size).tolist())
        while self._counts[self._next] == self._size:
            self._release()

    def _release(self) -> None:
        """Score the next block of the observations that wait."""
        span = range(self._next * self._size, (self._next + 1) * self._size)
        rows = {position: self._waiting.pop(position) for position in span if position in self._waiting}
        del self._counts[self._next]
        self._next += 1
        if not rows:
            return
        positions, columns = torch.tensor(list(rows)), list(zip(*rows.values(), strict=True))
        varies = [len({each.shape for each in column}) > 1 for column in columns]
        pairs = []
        for index, head in enumerate(self._heads):
            outputs, targets = columns[2 * index : 2 * index + 2]
            if not (head.output.varying or varies[2 * index] or varies[2 * index + 1]):
                pairs.append(self._pair(head, torch.cat(outputs), torch.cat(targets), positions))
            elif not _is_aligned(head):
                raise head.layout_error()
            else:
                each = map(self._pair, repeat(head), outputs, targets, positions.split(1))
                pairs.append(_end_to_end([pair.scored_only(flatten=True) for pair in each]))
        self._score(pairs, positions)

    def _update(self, block: list[Tensor]) -> None:
        self._score(list(map(self._pair, self._heads, block[1::2], block[2::2], repeat(block[0]))), block[0])

    def _score(self, pairs: list[_Pair], positions: Tensor) -> None:
        pairs = [pair.scored_only() for pair in _on_common_observations(pairs)]
        if not all(pair.size for pair in pairs):
            return
        tensors = [each.contiguous() for each in (*(pair.outputs for pair in pairs), *(pair.targets for pair in pairs))]
        self._started = True
        try:
            self._metric.update(tensors, pairs[0].size)
        except Exception as error:
            shapes = ", ".join(f"{each.dtype} of shape {tuple(each.shape)}" for each in tensors)
            error.add_note(
                f"testnet passed {describe_positions(positions)} to the metric {self._metric.name}: "
                f"outputs, then targets, as {shapes}, in the outputs' format."
            )
            raise

    def _pair(self, head: Head, outputs: Tensor, targets: Tensor, positions: Tensor) -> _Pair:
        targets = targets.to(outputs.device)
        pair = (self._aligned if _is_aligned(head) else self._unaligned)(head, outputs, targets, positions)
        scored = pair.scored
        if scored is not None and scored.ndim < outputs.ndim and pair.channel is not None:
            scored = scored.unsqueeze(pair.channel)
        if len(pair.outputs) == len(outputs):
            refuse_nan(outputs, scored, positions)
        return pair

    def _aligned(self, head: Head, outputs: Tensor, targets: Tensor, positions: Tensor) -> _Pair:
        levels, floating = head.target.levels, targets.is_floating_point() or targets.is_complex()
        alignment = head.alignment
        channel = None if alignment.channel is None else alignment.channel + 1
        scored = present(targets, levels is not None, positions, self._skip)
        labels = alignment.indexed or (head.channels == 1 and not floating)
        if levels is not None or (labels and (head.class_names or self._one_hot_indices)):
            flat = class_indices(
                head,
                by_channel(targets, None),
                None if scored is None else by_channel(scored, None),
                positions,
            )
            targets, scored = (
                flat.values.reshape(targets.shape),
                None if flat.scored is None else flat.scored.reshape(targets.shape),
            )
            if self._one_hot_indices or (levels is not None and self._one_hot_names):
                vectors = one_hot(flat.values, head.channels, torch.promote_types(outputs.dtype, torch.float32))
                if channel is None:
                    return _Pair(outputs, vectors.reshape(outputs.shape), None, scored)
                targets = vectors.reshape(len(vectors), -1, *targets.shape[1:]).movedim(1, channel)
                scored = None if scored is None else scored.unsqueeze(channel).expand_as(targets)
        elif not floating:
            # Integers with a value for each output may be counts to regress on, where -100 is a value too.
            if alignment.indexed or head.ignore != (DEFAULT_IGNORE_INDEX,):
                scored = not_ignored(targets, head.ignore)
            targets = targets.long()
        return _Pair(outputs, targets, channel, scored)

    def _unaligned(self, head: Head, outputs: Tensor, targets: Tensor, positions: Tensor) -> _Pair:
        """Targets whose meaning only the metric knows go as they are, and can be missing only as a whole."""
        if head.target.levels is not None or any(list(fit.order) != sorted(fit.order) for fit in head.fits):
            raise head.layout_error()
        if (scored := present(targets, False, positions, self._skip)) is not None:
            rows = scored.reshape(len(scored), -1)
            if not torch.equal(rows.any(1), rows.all(1)):
                raise head.layout_error()
            outputs, targets = outputs[rows.all(1)], targets[rows.all(1)]
        return _Pair(outputs, targets if targets.is_floating_point() or targets.is_complex() else targets.long(), None)

    def _finish(self) -> None:
        self._blocks.flush()
        while self._waiting:
            self._release()

    def merge(self, gather: Gather) -> None:
        self._finish()
        states = [each for each in gather(self._metric.state() if self._started else None) if each is not None]
        if states:
            self._metric.restore(states)
            self._started = True

    def values(self) -> list[float]:
        self._finish()
        if not self._started:
            raise nothing_to_score()
        return [self._metric.value()]


def _is_aligned(head: Head) -> bool:
    """Floats that fit as classes may be anything, such as the target of a mean and a variance."""
    return len(head.fits) == 1 and not (
        head.alignment.indexed and head.target.dtype.is_floating_point and not head.class_names
    )


def _end_to_end(pairs: list[_Pair]) -> _Pair:
    """Long observations, of one axis of cases each, as one."""
    pairs = [pair for pair in pairs if pair.size] or pairs[:1]
    first = pairs[0]
    axis = 2 if first.channel == 1 else 1
    if first.outputs.ndim <= axis or not first.size:
        return _Pair(
            torch.cat([each.outputs for each in pairs]), torch.cat([each.targets for each in pairs]), first.channel
        )
    target_axis = axis if first.targets.ndim == first.outputs.ndim else 1
    outputs, targets = (
        torch.cat([each.outputs for each in pairs], axis),
        torch.cat([each.targets for each in pairs], target_axis),
    )
    return _Pair(outputs, targets, first.channel)


def _on_common_observations(pairs: list[_Pair]) -> list[_Pair]:
    """Leave out of all pairs the observations that one of them does not score, so that their rows still match."""
    masks = [pair.scored.reshape(len(pair.scored), -1).any(1) for pair in pairs if pair.scored is not None]
    if len(pairs) == 1 or not masks:
        return pairs
    rows = functools.reduce(torch.logical_and, masks)
    kept = [None if pair.scored is None or pair.scored[rows].all() else pair.scored[rows] for pair in pairs]
    return [
        _Pair(pair.outputs[rows], pair.targets[rows], pair.channel, scored)
        for pair, scored in zip(pairs, kept, strict=True)
    ]
