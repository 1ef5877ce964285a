"""Where each output keeps its observations and its time steps."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from testnet.core.batch import Batch, Key, grouped_rows
from testnet.core.errors import TestnetError, invalid
from testnet.core.transfers import upload
from testnet.engine.calling import Caller
from testnet.formats.alignment import long_axes
from testnet.formats.parser import fit_format
from testnet.networks.origin import Origin
from testnet.networks.tape import RECURRENT, Tape


@dataclass(frozen=True)
class Output:
    batch_axis: int
    shape: tuple[int, ...]
    """Of one observation. `format` and the origin's channel also leave out the batch axis."""
    dtype: torch.dtype
    format: str | None
    origin: Origin
    varying: tuple[int, ...] = ()
    """The axes whose size follows the inputs'."""
    time_axis: int | None = None
    """The one with an entry for each step of the inputs."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def compared(self, other: tuple[int, ...], steps: int | None, other_steps: int | None) -> Output:
        """With what the output of an observation of another shape shows."""
        sizes: list[tuple[int | None, int | None]] = list(zip(self.shape, other, strict=True))
        if steps == other_steps:
            time = self.with_time_by_size(steps).time_axis
        else:
            time = sizes.index((steps, other_steps)) if (steps, other_steps) in sizes else None
        return replace(self, varying=tuple(axis for axis, (own, new) in enumerate(sizes) if own != new), time_axis=time)

    def with_time_by_size(self, steps: int | None) -> Output:
        if self.format and "T" in self.format:
            return replace(self, time_axis=self.format.index("T") if steps else None)
        axes = [axis for axis, size in enumerate(self.shape) if size == steps and axis != self.origin.channel]
        return replace(self, time_axis=axes[0] if axes and not self.format else None)

    def observations(self, tensor: Tensor, batch: Batch, called_with: int) -> Tensor:
        """The batch's own outputs, with the observations along the first axis."""
        shape = [-1 if axis in self.varying else size for axis, size in enumerate(self.shape)]
        shape.insert(self.batch_axis, called_with)
        if tensor.ndim < len(shape):  # the model has squeezed it
            if called_with == 1 and tensor.ndim == len(self.shape):
                tensor = tensor.unsqueeze(self.batch_axis)
            elif len(self.varying) == 1 or long_axes(tensor.shape) == long_axes(shape):
                tensor = tensor.reshape(shape)
        if tensor.ndim != len(shape) or tensor.shape[self.batch_axis] != called_with:
            raise invalid("net", f"an output of shape {tuple(shape)} for {batch.describe()}", tuple(tensor.shape))
        tensor = tensor.movedim(self.batch_axis, 0) if self.batch_axis else tensor
        return tensor if called_with == len(batch) else tensor[: len(batch)]

    def equal_lengths(self, batch: Batch, also: Sequence[Hashable] | None = None) -> list[list[int] | None]:
        """The batch's rows in groups with as many real steps, and with equal entries in `also`. None is all."""
        keys = [] if also is None else [also]
        if batch.steps and self.time_axis is not None:
            keys += [(batch.steps.index >= 0).sum(1).tolist(), batch.steps.given.tolist()]
        return [*grouped_rows(zip(*keys, strict=True))] or [None]

    def real_steps(self, tensor: Tensor, batch: Batch, rows: list[int] | None) -> Tensor:
        """The outputs of one such group, without the steps that are padding or masked."""
        if rows is None:
            return tensor
        if batch.steps is None or self.time_axis is None:
            return tensor[upload(torch.tensor(rows), tensor.device)]
        places = (batch.steps.index[rows] >= 0).nonzero()[:, 1].view(len(rows), -1)
        return take_steps(tensor, self.time_axis, rows, places)


def take_steps(tensor: Tensor, axis: int, rows: Sequence[int], places: Tensor) -> Tensor:
    """Of each row, the steps at its `places`."""
    index = upload(torch.tensor(rows)[:, None], tensor.device), upload(places, tensor.device)
    return tensor.movedim(axis + 1, 1)[index].movedim(1, axis + 1)


def outputs_of(caller: Caller, batch: Batch, outputs: Mapping[Key, Output]) -> dict[Key, Tensor]:
    raw, count = caller(batch), max(len(batch), caller.smallest)
    return {key: output.observations(raw[key], batch, count) for key, output in outputs.items()}


def _batch_axis(shape: tuple[int, ...], count: int, alone: tuple[int, ...], repeats: int, likely: int) -> int | None:
    axes = sorted((axis for axis, size in enumerate(shape) if size == count), key=lambda axis: axis not in (0, likely))
    for fits in (lambda one: one == alone, lambda one: repeats == 1 and long_axes(one) == long_axes(alone)):
        for axis in axes:
            if fits((*shape[:axis], repeats, *shape[axis + 1 :])):
                return axis
    return None


def describe_outputs(
    together: Mapping[Key, Tensor],
    count: int,
    alone: Mapping[Key, Tensor],
    repeats: int,
    formats: Mapping[Key, str | None],
    origins: Mapping[Key, Origin],
    input_batch_axis: int,
) -> dict[Key, Output]:
    """The outputs that have a part for each observation, from a call on `count` of them and one on `repeats`."""
    outputs = {}
    for key in [key for key in together if key in alone]:
        shape, letters, origin = tuple(together[key].shape), formats[key], origins[key]
        axis = _batch_axis(shape, count, tuple(alone[key].shape), repeats, input_batch_axis)
        if count == 1 and (len(shape) < len(letters) if letters else axis not in (0, input_batch_axis)):
            # The model has squeezed the batch axis away.
            axis = 0
            shape, letters, origin = (1, *shape), None, replace(origin, channel=None)
        elif letters:
            letters = fit_format(letters, shape, "output_formats")
            if shape[letters.index("B")] != count:
                raise invalid(
                    "output_formats", f"B at the axis with the {count} observations of {shape}", repr(letters)
                )
            axis = letters.index("B")
        if axis is not None:
            channel = origin.channel if origin.channel != axis and alone[key].ndim == len(shape) else None
            origin = replace(origin, channel=channel and channel - (channel > axis))
            own = shape[:axis] + shape[axis + 1 :]
            outputs[key] = Output(axis, own, together[key].dtype, letters and letters.replace("B", ""), origin)
    return outputs


def time_major_error(tape: Tape, attention_too: bool) -> TestnetError | None:
    """The error for a layer that took the one observation of `tape` for one step of many sequences."""
    for step in tape.steps:
        recurrent = step.name in RECURRENT and step.args[-1] is False and len(step.args[0].shape) == 3
        if recurrent or (attention_too and step.name == "multi_head_attention_forward"):
            shape = step.reads[0].shape
            if len(shape) == 3 and shape[0] == 1 < shape[1]:
                return TestnetError(
                    f"net: its {step.name if recurrent else 'attention'} layer is not batch_first, so it reads the "
                    'observations as time steps. Pass Network(net, input_formats="TBC") and describe your data, as '
                    'with input_data_formats="BTC". Or build the layer with batch_first=True.'
                )
    return None
