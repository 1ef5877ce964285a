"""Feed one output to the built-in metrics that read it in the same way."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from testnet.core.batch import Batch, Key
from testnet.core.cutting import BLOCK_ELEMENTS, Block, first_nan, make_cases, refuse_nan_at
from testnet.core.errors import invalid
from testnet.core.sharing import Gather
from testnet.core.transfers import upload
from testnet.engine.blocks import Blocks
from testnet.engine.heads import Head
from testnet.engine.targets import by_channel, checked_targets
from testnet.metrics.base import BuiltinMetric
from testnet.metrics.reading import Reading
from testnet.metrics.settling import Readings
from testnet.metrics.tally import Tally


def _reading(head: Head, metrics: Sequence[BuiltinMetric]) -> Reading:
    alignment, name = head.alignment, metrics[0].labels()[0]
    if not alignment.sure_of_channel and any(metric.needs_channels for metric in metrics):
        raise head.layout_error()
    if metrics[0].classifies:
        if head.output.dtype.is_complex or head.target.dtype.is_complex:
            raise invalid("metrics", "a regression metric for complex values", repr(name))
        if head.channels == 1 and not (head.output.dtype.is_floating_point or head.kind):
            fix = (
                "Have it give its scores, not the class that they pick. For 0 and 1, pass output_kind='probabilities'."
            )
            raise invalid("net", f"scores as outputs for {name}", f"one {head.output.dtype} for each case", fix)
        return Reading(
            head.channels,
            indexed=alignment.indexed,
            class_names=head.classes.names,
            ignored=head.classes.ignored,
        )
    if alignment.indexed and head.target.levels is None:
        raise invalid(
            "targets",
            f"a value for each output of shape {head.output.shape}, for {name}",
            f"shape {head.target.given_shape}",
            "Nothing is broadcast. For class indices, use 'brier' or convert them with onehotencode.",
        )
    return Reading(head.channels)


def readings_of(head: Head, metrics: Sequence[BuiltinMetric]) -> Readings:
    epsilon = torch.finfo(head.output.dtype).eps if head.output.dtype.is_floating_point else 0
    declared, softmax = head.declared_kind is not None, head.output.origin.is_softmax
    return Readings(metrics, _reading(head, metrics), head.kind, declared, epsilon, softmax)


def block_size(outputs: Tensor) -> int:
    return math.ceil(BLOCK_ELEMENTS * (1 if outputs.is_cpu else 8) / max(4, outputs.shape[1:].numel()))


def read_block(head: Head, piece: Sequence[Tensor], classifies: bool) -> Block:
    """From outputs, targets in their layout, positions and any weights."""
    outputs, labels, positions, *rest = piece
    if outputs.device.type == "mps":
        outputs = outputs.cpu()  # it has no float64
    if classifies and head.gives_log_probabilities:
        outputs = outputs.double().exp()
    channel = head.alignment.channel
    labels = by_channel(labels.cpu() if outputs.is_cpu else labels, None if head.alignment.indexed else channel)
    weights = upload(rest[0], labels.device) if rest else None
    return Block(by_channel(outputs, channel), checked_targets(head, labels, positions, classifies), positions, weights)


class BuiltinScorer:
    def __init__(self, head: Head, metrics: Sequence[BuiltinMetric]) -> None:
        self._head, self._classifies = head, metrics[0].classifies
        self._tally = Tally(metrics, readings_of(head, metrics))
        self._splits = not any(metric.needs_whole_observations for metric in metrics)
        self._blocks = Blocks(block_size, self._update)
        self._first_nan: Tensor | None = None
        """On a GPU it is looked at only once, at the end."""

    def add(self, batch: Batch, outputs: dict[Key, Tensor]) -> None:
        for piece in self._head.pieces(batch, outputs[self._head.output_key]):
            self._blocks.add([each for each in piece if each is not None])

    def _update(self, piece: list[Tensor]) -> None:
        block = read_block(self._head, piece, self._classifies)
        if not block.outputs.is_cpu:
            first = first_nan(block.outputs, block.targets.scored, block.positions)
            self._first_nan = first if self._first_nan is None else first.minimum(self._first_nan)
        for cases in make_cases(block, self._classifies, self._splits, checks_nan=block.outputs.is_cpu):
            self._tally.update(cases)

    def _finish(self) -> None:
        """This is the one wait for the device, after which all that was downloaded is there."""
        self._blocks.flush()
        if self._first_nan is not None:
            refuse_nan_at(self._first_nan)

    def merge(self, gather: Gather) -> None:
        self._finish()
        self._tally.merge(gather)

    def values(self) -> list[float]:
        self._finish()
        return self._tally.values()
