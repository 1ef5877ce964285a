"""Feed one output to the built-in metrics that read it in the same way."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from testnet.core.batch import Batch, Key
from testnet.core.cutting import BLOCK_ELEMENTS, Block, make_cases
from testnet.core.errors import invalid
from testnet.engine.blocks import Blocks
from testnet.engine.heads import Head
from testnet.engine.targets import by_channel, read_targets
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
    return math.ceil(BLOCK_ELEMENTS / max(4, outputs.shape[1:].numel()))


def read_block(head: Head, piece: Sequence[Tensor], classifies: bool) -> Block:
    """From outputs, targets in their layout, positions and any weights."""
    outputs, labels, positions, *rest = piece
    if outputs.device.type == "mps":
        outputs = outputs.cpu()  # it has no float64
    if classifies and head.gives_log_probabilities:
        outputs = outputs.double().exp()
    channel = head.alignment.channel
    labels = by_channel(labels.to(outputs.device), None if head.alignment.indexed else channel)
    weights = rest[0].to(outputs.device) if rest else None
    return Block(by_channel(outputs, channel), read_targets(head, labels, positions, classifies), positions, weights)


class BuiltinScorer:
    def __init__(self, head: Head, metrics: Sequence[BuiltinMetric]) -> None:
        self._head, self._classifies = head, metrics[0].classifies
        self._tally = Tally(metrics, readings_of(head, metrics))
        self._splits = not any(metric.needs_whole_observations for metric in metrics)
        self._blocks = Blocks(block_size, self._update)

    def add(self, batch: Batch, outputs: dict[Key, Tensor]) -> None:
        for piece in self._head.pieces(batch, outputs[self._head.output_key]):
            self._blocks.add([each for each in piece if each is not None])

    def _update(self, piece: list[Tensor]) -> None:
        for cases in make_cases(read_block(self._head, piece, self._classifies), self._classifies, self._splits):
            self._tally.update(cases)

    def values(self) -> list[float]:
        self._blocks.flush()
        return self._tally.values()
