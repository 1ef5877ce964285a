"""Time steps: which inputs have them, which of them are real, and batches of sequences."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cache
from typing import cast

import torch
from torch import Tensor

from testnet.core.batch import Batch, Column, Key, Steps, grouped_rows, is_uniform, shapes, stacked
from testnet.core.errors import invalid, warn
from testnet.core.options import Options
from testnet.datastores.sources.source import Source
from testnet.formats.layouts import is_labelled
from testnet.formats.padding import gather_steps, step_index
from testnet.networks import Network
from testnet.networks.traits import Traits

_PER_TOKEN = frozenset({"token_type_ids", "position_ids"})


@dataclass(frozen=True)
class Sequencing:
    axes: dict[Key, int]
    """The time axis, within one observation, of each input that runs along the first one's steps."""
    mask: Key | None = None
    """The input that takes a mask, whether the caller gives one or not; `lengths` likewise."""
    lengths: Key | None = None
    mask_dtype: torch.dtype = torch.bool
    mask_marks_padding: bool = False
    caller_pads: bool = False
    """Whether the data has a mask or lengths of its own."""
    trims: bool = True
    """Whether to cut off the caller's padding."""

    @property
    def auxiliary(self) -> list[Key]:
        return [key for key in (self.mask, self.lengths) if key is not None]

    def completed(self, batch: Batch, real: Tensor | None = None) -> Batch:
        """With the mask and the lengths that the network takes. `real` is None if all steps are."""
        if not self.auxiliary:
            return batch
        inputs = dict(batch.inputs)
        lead, axis = next(iter(self.axes.items()))
        count, steps = len(batch), cast(Tensor, inputs[lead]).shape[axis + 1]
        if self.mask is not None:
            mask = torch.ones(count, steps, dtype=torch.bool, device="cpu") if real is None else real
            inputs[self.mask] = (~mask if self.mask_marks_padding else mask).to(self.mask_dtype)
        if self.lengths is not None:
            inputs[self.lengths] = torch.full([count], steps, device="cpu") if real is None else real.sum(1)
        return replace(batch, inputs=inputs)


def _varying_axes(column: Column) -> list[int]:
    return (
        []
        if isinstance(column, Tensor)
        else [axis for axis, sizes in enumerate(zip(*set(shapes(column)), strict=True)) if len(set(sizes)) > 1]
    )


def _time_axis(column: Column, letters: str) -> int | None:
    if is_labelled(letters):
        return letters.index("T") - 1 if "T" in letters else None
    varying = _varying_axes(column)
    return None if len(varying) > 1 or not column[0].ndim else varying[0] if varying else 0


def _sizes(column: Column, axis: int) -> list[int]:
    return [shape[axis] for shape in shapes(column)]


def _is_mask(column: Column, lengths: list[int]) -> bool:
    values = column if isinstance(column, Tensor) else torch.cat([each.flatten() for each in column])
    return column[0].ndim == 1 and _sizes(column, 0) == lengths and bool(((values == 0) | (values == 1)).all())


def find_sequencing(source: Source, survey: Batch, network: Network, traits: Traits, options: Options) -> Sequencing:
    parameters = traits.parameters
    keys = {parameters.name(key): key for key in source.inputs if parameters.name(key) in parameters.auxiliary}
    data = [key for key in source.inputs if key not in keys.values()]
    axis = _time_axis(survey.inputs[data[0]], source.inputs[data[0]].format) if data else None
    if axis is None or not (parameters.auxiliary or options.sequence_length != "exact"):
        return Sequencing({})
    lead, lengths = survey.inputs[data[0]], _sizes(survey.inputs[data[0]], axis)
    mask, counts = keys.get(parameters.mask), keys.get(parameters.lengths)
    if (mask is not None and not _is_mask(survey.inputs[mask], lengths)) or (
        counts is not None and survey.inputs[counts][0].ndim
    ):
        return Sequencing({})  # these are something else, which only the network understands

    axes, trims = {data[0]: axis}, options.sequence_length == "exact"
    for key in data[1:]:
        letters, name = source.inputs[key].format, parameters.name(key) or ""
        own = _time_axis(survey.inputs[key], letters)
        if own is None or _sizes(survey.inputs[key], own) != lengths or name.startswith("decoder_"):
            continue
        if len(set(lengths)) > 1 or name in _PER_TOKEN:
            axes[key] = own
        else:
            trims = False  # one equal size may be chance, so this input can be neither cut nor left whole
    is_sequence = (
        bool(keys) or "T" in source.inputs[data[0]].format or not is_uniform(lead) or not lead[0].is_floating_point()
    )

    def taker(name: str | None, given: Key | None, declared: str | None) -> Key | None:
        return given if given is not None else name if is_sequence or declared or name in parameters.required else None

    if parameters.lengths and not parameters.mask and options.sequence_padding_direction == "left":
        warn("Lengths cannot say that the padding is on the left. Pad on the right, unless the network expects this.")
    return Sequencing(
        axes,
        taker(parameters.mask, mask, network.mask_argument),
        taker(parameters.lengths, counts, network.lengths_argument),
        traits.mask_dtype if mask is None else source.inputs[mask].dtype,
        parameters.mask_marks_padding,
        caller_pads=bool(keys),
        trims=trims,
    )


class Window:
    """Observations of any shapes, to be made into batches."""

    def __init__(self, batch: Batch, sequencing: Sequencing) -> None:
        self._batch, self._sequencing = batch, sequencing
        self._data = {key: column for key, column in batch.inputs.items() if key not in sequencing.auxiliary}
        self._shapes = {key: shapes(column) for key, column in self._data.items()}
        self.lengths = [0] * len(batch)
        """The steps that each observation is run on."""
        self._given: Tensor | None = None
        self._starts: Tensor | None = None
        self._real: Tensor | None = None
        for key, axis in sequencing.axes.items():
            own = [shape[axis] for shape in self._shapes[key]]
            if self._given is None:
                self.lengths, self._given = own, torch.tensor(own, device="cpu")
            elif own != self.lengths:
                raise self._error(f"as many steps in {key!r} as in the first input", torch.tensor(own) != self._given)
        if sequencing.caller_pads and self._given is not None:
            self._find_real_steps(self._given)

    def _error(self, expected: str, at_fault: Tensor, got: str = "another number") -> Exception:
        return invalid("data", expected, got, at=int(self._batch.positions[int(at_fault.nonzero()[0])]))

    def _find_real_steps(self, given: Tensor) -> None:
        sequencing, inputs = self._sequencing, self._batch.inputs
        index = step_index(given, int(given.max()), "right")
        real = index >= 0
        if sequencing.mask in inputs:
            column = inputs[sequencing.mask]
            if (wrong := torch.tensor(_sizes(column, 0)) != given).any():
                raise self._error("a mask with one entry for each step", wrong)
            marks = (column if isinstance(column, Tensor) else gather_steps(column, 0, index, 0)).cpu() != 0
            real &= ~marks if sequencing.mask_marks_padding else marks
        elif sequencing.lengths in inputs:
            counts = torch.as_tensor(stacked(inputs[sequencing.lengths])).cpu()
            if (wrong := counts > given).any():
                raise self._error("lengths within the sequences", wrong, "a greater one")
            real &= index < counts[:, None]
        if (empty := ~real.any(1)).any():
            raise self._error("at least one real step in each sequence", empty, "only masked ones")
        self._real = real
        if sequencing.trims:
            self._starts = real.byte().argmax(1)
            self.lengths = (real.shape[1] - real.flip(1).byte().argmax(1) - self._starts).tolist()

    def keys(self, padded: bool) -> list[Hashable]:
        """Equal for observations that can share a batch: as they are, or once padded."""
        axes = self._sequencing.axes

        @cache
        def key(length: int, *sizes: torch.Size) -> Hashable:
            others = (
                size[: axes[name]] + size[axes[name] + 1 :] if name in axes else size
                for name, size in zip(self._shapes, sizes, strict=True)
            )
            return 0 if padded else length, *others

        return list(map(key, self.lengths, *self._shapes.values(), strict=True))

    def groups(self, padded: bool) -> list[list[int]]:
        return grouped_rows(self.keys(padded))

    def elements(self, row: int) -> int:
        """The size of an observation, as it is run."""
        shape = next(iter(self._shapes.values()))[row]
        lead = next(iter(self._sequencing.axes.values()), None)
        return shape.numel() if lead is None else shape.numel() // shape[lead] * self.lengths[row]

    def batch(self, rows: list[int], width: int | None = None, direction: str = "right", value: float = 0) -> Batch:
        """These observations, padded or cut to `width` steps: by default the longest's."""
        batch, lengths = self._batch[rows], [self.lengths[row] for row in rows]
        width = max(lengths) if width is None else width
        if self._given is None or (self._real is None and set(lengths) == {width}):
            return self._sequencing.completed(batch.stacked())
        index = fed = step_index(torch.tensor(lengths, device="cpu"), width, direction)
        if self._starts is not None:
            index = fed = index.where(index < 0, index + self._starts[rows, None])
        if self._real is not None:
            index = index.where(self._real[rows].gather(1, index.clamp(min=0)), -1)
        for position, (key, axis) in enumerate(self._sequencing.axes.items()):
            batch.inputs[key] = gather_steps(list(batch.inputs[key]), axis, fed, 0 if position else value)
        batch = replace(batch.stacked(), steps=Steps(index, self._given[rows]))
        return self._sequencing.completed(batch, index >= 0)
