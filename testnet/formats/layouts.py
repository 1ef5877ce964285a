"""The layouts that data may have, and the way from one to another."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from torch import Tensor

from testnet.core.errors import invalid

# MATLAB's default layouts, with SCB as the 1-D member of the image family.
_MATLAB = ("TCB", "SCB", "SSCB", "SSSCB", "SCBT", "SSCBT", "SSSCBT")
_COMMON = ("CB", "TB", "CBT", "CTB", "TBC", "SSB", "BC", "BTC", "BCT", "BCSS", "BSSC", "BCSSS")


def unlabelled(ndim: int, batch_axis: int = 0) -> str:
    """The format of an array of which only the batch axis is known."""
    return "U" * batch_axis + "B" + "U" * (ndim - batch_axis - 1)


def is_labelled(letters: str) -> bool:
    return bool(set(letters) & set("SCT"))


def batch_first(letters: str) -> str:
    return "B" + letters.replace("B", "")


def torch_layout(letters: str) -> str:
    """PyTorch's order for these axes.

    >>> torch_layout("SSCB"), torch_layout("CBT"), torch_layout("SSCBT"), torch_layout("SSB")
    ('BCSS', 'BTC', 'BTCSS', 'BCSS')
    """
    if is_labelled(letters) and "C" not in letters:
        letters += "C"
    return "".join(sorted(letters, key="BTCSU".index))


def matlab_layouts(ndim: int) -> list[str]:
    return [letters for letters in _MATLAB if len(letters) == ndim]


def suggest_layouts(shape: Sequence[int], counts: Sequence[int]) -> list[str]:
    """The usual formats that would read `shape` as one of `counts` observations."""
    usual = (letters for letters in _MATLAB + _COMMON if len(letters) == len(shape))
    return [letters for letters in usual if shape[letters.index("B")] in counts]


def target_layouts(ndim: int, input_format: str, batch_axis: int) -> list[list[str]]:
    """The formats that undeclared targets may have, in groups from the likeliest down.

    `batch_axis` is that of the network's own layout.
    """
    inputs = [input_format] if is_labelled(input_format) and "B" in input_format else []
    without_channel = [letters.replace("C", "") for letters in inputs if "T" in letters or "S" in letters]
    groups = [
        inputs,
        [*without_channel, unlabelled(ndim, batch_axis)],
        [unlabelled(ndim)],
        matlab_layouts(ndim),
    ]
    return [[letters for letters in group if len(letters) == ndim] for group in groups]


@dataclass(frozen=True)
class Rearrangement:
    """A change of layout: drop axes of size 1, add others, and permute."""

    dropped: tuple[int, ...]
    added: int
    order: tuple[int, ...]

    def __call__(self, tensor: Tensor) -> Tensor:
        if self.dropped:
            tensor = tensor.squeeze(self.dropped)
        if self.added:
            tensor = tensor[(..., *[None] * self.added)]
        return tensor.permute(self.order)


@lru_cache(maxsize=256)
def rearrangement(source: str, shape: tuple[int, ...], layout: str, argument: str) -> Rearrangement:
    """The way from format `source` to `layout`. Axes with the same letter keep their order."""
    unused = list(range(len(source)))
    picks: list[int | None] = []
    for letter in layout:
        axis = next((axis for axis in unused if source[axis] == letter), None)
        picks.append(axis)
        if axis is not None:
            unused.remove(axis)
    lacking = {letter for letter, axis in zip(layout, picks, strict=True) if axis is None}
    if lacking - {"C", "U"} or any(shape[axis] != 1 for axis in unused):
        raise invalid(
            argument,
            f"the letters of the network's format {layout!r}",
            repr(source),
            "Label the data and the network with the same letters, in any order.",
        )
    kept = [axis for axis in range(len(source)) if axis not in unused]
    new_axes = iter(range(len(kept), len(layout)))
    order = tuple(next(new_axes) if axis is None else kept.index(axis) for axis in picks)
    return Rearrangement(tuple(unused), len(layout) - len(kept), order)
