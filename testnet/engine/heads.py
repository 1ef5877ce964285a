"""An output and the targets that it is scored against."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from testnet.core.batch import Batch, Key, shapes
from testnet.core.errors import TestnetError, invalid
from testnet.datastores.sources.source import Field
from testnet.engine.outputs import Output, take_steps
from testnet.engine.plan import Job
from testnet.formats.alignment import Alignment
from testnet.formats.labels import BOOLEANS, Classes, is_numeral, name_key
from testnet.networks.origin import LOG_PROBABILITIES, LOG_SOFTMAX


class Piece(NamedTuple):
    """Observations of one shape, without their padding. Targets that fit are in the outputs' layout."""

    outputs: Tensor
    targets: Tensor
    positions: Tensor
    weights: Tensor | None


@dataclass(eq=False)
class Head:
    output_key: Key
    target_key: Key
    output: Output
    target: Field
    fits: list[Alignment]
    declared_names: tuple[Hashable, ...] | None
    declared_kind: str | None
    job: Job
    sample: tuple[int, tuple[int, ...]] | None
    """Where shapes vary: the observation that `output` is for, and the shape of its target."""
    _classes: dict[int, Classes] = field(default_factory=dict)

    @property
    def ignore(self) -> tuple[int, ...]:
        return self.job.options.ignore_index

    @property
    def alignment(self) -> Alignment:
        if len(self.fits) != 1:
            raise self.layout_error()
        return self.fits[0]

    def layout_error(self) -> TestnetError:
        outputs = f"outputs of shape {self.output.shape} for each observation"
        got = f"shape {self.target.given_shape}"
        if self.sample is not None:
            got = f"shape {self.sample[1]} at observation {self.sample[0]}"
        if self.fits:
            fix = "Say which axis is which with Network(net, output_formats=...) or target_data_formats."
            return invalid("targets", f"one way to fit {outputs}", f"{got}, which fits in several", fix)
        fix = (
            "Nothing is broadcast. For another order of axes, pass target_data_formats or Network(output_formats=). "
            "Multilabel targets are rows of 0 and 1."
        )
        return invalid("targets", f"a value for each output, or a class for each case, to fit {outputs}", got, fix)

    @property
    def channels(self) -> int:
        return 1 if self.alignment.channel is None else self.output.shape[self.alignment.channel]

    @property
    def gives_log_probabilities(self) -> bool:
        kind = None if self.declared_kind else self.output.origin.kind
        return kind == LOG_PROBABILITIES or (kind == LOG_SOFTMAX and self.channels == 1)

    @property
    def kind(self) -> str | None:
        if self.declared_kind is None and (self.output.dtype == torch.bool or self.gives_log_probabilities):
            return "probabilities"
        return self.declared_kind or ("logits" if self.output.origin.kind == LOG_SOFTMAX else self.output.origin.kind)

    @property
    def class_names(self) -> tuple[Hashable, ...] | None:
        own = self.job.traits.class_names
        return self.declared_names or (own if own and len(own) == self.channels > 1 else None)

    @property
    def awaits_names(self) -> bool:
        """Whether the order of the classes depends on labels that a stream has yet to give."""
        levels = self.target.levels
        if levels is None or not levels.grows or len(self.fits) != 1:
            return False
        return not self.class_names and len(levels.names) < max(self.channels, 2)

    @property
    def classes(self) -> Classes:
        seen = len(self.target.levels.names) if self.target.levels else 0
        if seen not in self._classes:
            self._classes = {seen: self._find_classes()}
        return self._classes[seen]

    def _find_classes(self) -> Classes:
        levels, names, count = self.target.levels, self.class_names, max(self.channels, 2)
        labels = self.alignment.indexed or self.channels == 1
        if levels is not None and not labels:
            raise invalid("targets", "one label for each case, or numbers", f"{self.channels} names for each")
        if self.target.dtype == torch.bool and labels:
            unnamed = (
                names and "True" not in map(name_key, names) and (self.channels == 1 or all(map(is_numeral, names)))
            )
            levels = None if unnamed else BOOLEANS
        elif levels is None and labels and self.target.label_names:
            return Classes.of_dataset(count, names, self.target.label_names, self.ignore)
        elif levels is None and labels and names and self.job.network.labels_are_names:
            return Classes.of_numbers(count, names, self.ignore)
        return Classes.of(count, names, levels, self.ignore)

    def pieces(self, batch: Batch, outputs: Tensor, arranges: bool = True) -> Iterator[Piece]:
        column = batch.targets[self.target_key]
        for rows in self.output.equal_lengths(batch, shapes(column) if isinstance(column, list) else None):
            scores = self.output.real_steps(outputs, batch, rows)
            if rows is None:
                piece = Piece(scores, torch.as_tensor(column), batch.positions, batch.weights)
            else:
                targets = column[rows] if isinstance(column, Tensor) else torch.stack([column[row] for row in rows])
                piece = Piece(
                    scores, targets, batch.positions[rows], None if batch.weights is None else batch.weights[rows]
                )
            if arranges:
                piece = self._arranged(piece._replace(targets=self._real_targets(piece, batch, rows)))
            if piece.outputs.numel():
                yield piece

    def _real_targets(self, piece: Piece, batch: Batch, rows: list[int] | None) -> Tensor:
        time = self.output.time_axis
        axis = None if time is None else self.alignment.target_axis(self.output.shape, time)
        if batch.steps is None or rows is None or axis is None:
            return piece.targets
        given, own = int(batch.steps.given[rows[0]]), piece.targets.shape[axis + 1]
        index = batch.steps.index[rows]
        if own != given and own == int((index[0] >= 0).sum()) and self.job.options.sequence_length == "exact":
            return piece.targets  # they came without the inputs' padding
        if own != given:
            raise invalid("targets", f"{given} steps, as in the inputs", own, at=int(piece.positions[0]))
        return take_steps(piece.targets, axis, range(len(rows)), index[index >= 0].view(len(rows), -1))

    def _arranged(self, piece: Piece) -> Piece:
        alignment, outputs = self.alignment, piece.outputs
        targets = alignment.arrange(piece.targets, outputs)
        if targets is None or (alignment.channel is not None and outputs.shape[alignment.channel + 1] != self.channels):
            expected = f"a fit for outputs of shape {tuple(outputs.shape[1:])}, with {self.channels} channels"
            raise invalid("targets", expected, f"shape {tuple(piece.targets.shape[1:])}", at=int(piece.positions[0]))
        if self.job.traits.shifts_targets:
            axes = [axis for axis in range(outputs.ndim - 1) if axis != alignment.channel]
            time = next(iter(axes), None) if self.output.time_axis is None else self.output.time_axis
            if time is None:
                raise invalid("shift_targets", "an output for each step", f"outputs of shape {self.output.shape}")
            steps = outputs.shape[time + 1] - 1
            outputs = outputs.narrow(time + 1, 0, steps)
            targets = targets.narrow((axes.index(time) if alignment.indexed else time) + 1, 1, steps)
        return piece._replace(outputs=outputs, targets=targets)
