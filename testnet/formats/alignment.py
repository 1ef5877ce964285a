"""Work out from shapes which axis of an output holds its channels, and how the targets line up with it.

Shapes and axes here are those of one observation: the batch axis is left out.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from testnet.formats.layouts import is_labelled

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Alignment:
    """One way in which targets fit outputs."""

    channel: int | None
    """The output's channel axis. None: every element is a case of one channel."""
    indexed: bool
    """Whether a case has one target for several channels: a class."""
    order: tuple[int, ...]
    """The target's axes longer than 1, in the output's order."""
    sure_of_channel: bool = True

    def arrange(self, targets: Tensor, outputs: Tensor) -> Tensor | None:
        """A batch of targets in the shape of its outputs, less the channel axis if they are classes.

        None if their sizes differ.
        """
        order = [axis + 1 for axis in self.order]
        single = [axis for axis in range(1, targets.ndim) if axis not in order]
        shape = [size for axis, size in enumerate(outputs.shape, -1) if not self.indexed or axis != self.channel]
        moved = targets.permute(0, *order, *single)
        if moved.shape == tuple(shape):
            return moved
        return moved.reshape(shape) if long_axes(moved.shape) == long_axes(shape) else None

    def target_axis(self, output: Shape, axis: int) -> int | None:
        """The target's axis that runs along this one of the output."""
        shared = [at for at, size in enumerate(output) if size != 1 and not (self.indexed and at == self.channel)]
        return self.order[shared.index(axis)] if axis in shared else None


def long_axes(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]


def _positions(shape: Shape, letters: str, channel: int | None) -> list[int]:
    """The axes that count cases: time first, then the others as they come."""
    axes = [axis for axis, size in enumerate(shape) if size != 1 and axis != channel]
    return sorted(axes, key=lambda axis: letters[axis] != "T")


def _fit(output: Shape, own: str, channel: int | None, target: Shape, letters: str) -> Alignment | None:
    channels = 1 if channel is None else output[channel]
    if not is_labelled(letters):
        order = tuple(axis for axis, size in enumerate(target) if size != 1)
        for indexed in (False, True):
            sizes = [size for axis, size in enumerate(output) if size != 1 and not (indexed and axis == channel)]
            if sizes == [target[axis] for axis in order]:
                return Alignment(channel, indexed, order)
        return None
    target_channel = letters.find("C") if "C" in letters else None
    values = 1 if target_channel is None else target[target_channel]
    ours, theirs = _positions(output, own, channel), _positions(target, letters, target_channel)
    if values not in (1, channels) or [output[axis] for axis in ours] != [target[axis] for axis in theirs]:
        return None
    pairs = dict(zip(ours, theirs, strict=True))
    if values > 1 and channel is not None and target_channel is not None:
        pairs[channel] = target_channel
    return Alignment(channel, values != channels, tuple(pairs[axis] for axis in sorted(pairs)))


def find_alignments(
    output: Shape,
    output_letters: str,
    channel_groups: Iterable[Sequence[int | None]],
    target: Shape,
    target_groups: Sequence[Sequence[str]],
) -> list[Alignment]:
    """The alignments of the first groups that give any. Several mean that the layout cannot be told.

    Those that pair the same elements, and differ only in which axis is the channel, count as one.
    """
    for channels in channel_groups:
        for formats in target_groups:
            tried = (_fit(output, output_letters, axis, target, letters) for axis in channels for letters in formats)
            fits = list(dict.fromkeys(fit for fit in tried if fit))
            if len(fits) > 1 and all(not fit.indexed and fit.order == fits[0].order for fit in fits):
                return [replace(fits[0], channel=None, sure_of_channel=False)]
            if fits:
                return fits
    return []
