"""Bring sequences to one length."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from testnet.core import checks
from testnet.core.errors import brief, invalid
from testnet.core.spelling import any_spelling
from testnet.formats.arrays import as_array, as_tensor
from testnet.formats.formatted import dlarray


def step_index(lengths: Tensor, width: int, direction: str) -> Tensor:
    """(sequences, width): which step of its sequence each place holds, or -1 for padding."""
    spare = width - lengths[:, None]
    shift = spare if direction == "left" else spare.div(2, rounding_mode="trunc") if direction == "both" else 0
    index = torch.arange(width, device=lengths.device) - shift
    return index.where((index >= 0) & (index < lengths[:, None]), -1)


def gather_steps(sequences: Sequence[Tensor], axis: int, index: Tensor, value: float) -> Tensor:
    """A batch of these steps of each sequence, with `value` where the index is -1."""
    moved = [each.movedim(axis, 0) for each in sequences] if axis else list(sequences)
    lengths = torch.tensor([each.shape[0] for each in moved], device=index.device)
    dtype = moved[0].dtype
    if not (dtype.is_floating_point or dtype.is_complex):
        whole = math.isfinite(value) and value == int(value)
        dtype = dtype if value in (0, 1) else torch.int64 if whole else torch.get_default_dtype()
    rows = torch.cat([*moved, moved[0].new_full((1, *moved[0].shape[1:]), value, dtype=dtype)])
    flat = (index + (lengths.cumsum(0) - lengths)[:, None]).where(index >= 0, len(rows) - 1)
    return rows.index_select(0, flat.flatten().to(rows.device)).unflatten(0, index.shape).movedim(1, axis + 1)


@any_spelling
def padsequences(
    sequences: Any,
    axis: int | None = None,
    *,
    length: int | str = "longest",
    direction: str = "right",
    padding_value: float = 0,
) -> tuple[Any, Any]:
    """The sequences as one batch, observations first, and a mask of the same shape that is true at real steps.

    Args:
        sequences: a list of arrays or tensors that differ only along `axis`. Tensors give tensors.
        axis: the time axis of one sequence. By default a dlarray's T, else the first.
        length: ``"longest"``, ``"shortest"`` or a number of steps.
        direction: where to pad or cut: ``"right"``, ``"left"`` or ``"both"``.

    >>> padded, mask = padsequences([[1, 2, 3], [4]], direction="left")
    >>> padded.tolist(), mask.tolist()
    ([[1, 2, 3], [0, 0, 4]], [[True, True, True], [False, False, True]])
    """
    items = list(sequences.ravel() if getattr(sequences, "dtype", None) == "O" else sequences)
    if not items:
        raise invalid("sequences", "at least one sequence", "none")
    if axis is None:
        axis = next(iter(items[0].finddim("T")), 0) if isinstance(items[0], dlarray) else 0
    arrays = [as_array(each.extractdata() if isinstance(each, dlarray) else each, "sequences") for each in items]
    tensors = [as_tensor(array) for array, _ in arrays]
    axis = checks.axis_of(tensors[0].ndim)("axis", axis)
    others = {(each.ndim, each.shape[:axis], each.shape[axis + 1 :]) for each in tensors}
    if len(others) > 1 or any(levels for _, levels in arrays):
        got = brief([tuple(each.shape) for each in tensors])
        raise invalid(
            "sequences", f"numbers that differ in size only along axis {axis}", got, "Pass axis= for another."
        )

    lengths = torch.tensor([each.shape[axis] for each in tensors])
    if isinstance(length, str):
        longest = checks.one_of("longest", "shortest")("length", length) == "longest"
        width = int(lengths.max() if longest else lengths.min())
    else:
        width = checks.positive_integer("length", length)
    index = step_index(lengths, width, checks.one_of("right", "left", "both")("direction", direction))
    padded = gather_steps(
        tensors, axis, index, checks.number("a number", lambda _: True)("padding_value", padding_value)
    )
    mask = gather_steps([torch.ones_like(each, dtype=torch.bool) for each in tensors], axis, index, 0)
    return (padded, mask) if isinstance(arrays[0][0], Tensor) else (padded.numpy(), mask.numpy())
