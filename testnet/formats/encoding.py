"""Labels to one-hot vectors, and scores back to labels."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from testnet.core import checks
from testnet.core.errors import brief, invalid
from testnet.core.spelling import any_spelling
from testnet.formats.arrays import MISSING, as_array, as_tensor
from testnet.formats.formatted import dlarray
from testnet.formats.labels import BOOLEANS, Classes, implied_class_names


@any_spelling
def onehotencode(
    labels: Any,
    axis: int | None = None,
    *,
    class_names: Iterable[Hashable] | None = None,
) -> Any:
    """One float32 vector for each label, with 1 at its class. A missing label gives NaN.

    The classes lie along `axis`, by default the last. If the labels have size 1 there, that axis is
    expanded; otherwise one is inserted. Tensors give a tensor, and anything else a NumPy array.

    >>> onehotencode(["dog", "cat"], class_names=["cat", "dog", "eel"]).tolist()
    [[0.0, 1.0, 0.0], [1.0, 0.0, 0.0]]
    """
    array, levels = as_array(labels.extractdata() if isinstance(labels, dlarray) else labels, "labels")
    codes = as_tensor(array)
    missing = codes.isnan() if levels is None else codes == MISSING
    if missing.all():
        raise invalid("labels", "at least one label", brief(labels))
    levels = BOOLEANS if codes.dtype == torch.bool else levels
    names = checks.optional(checks.names)("class_names", class_names)
    if names is None and levels is not None:
        names = implied_class_names(levels, None)
    present = codes[~missing]
    count = len(names) if names else max(int(present.nan_to_num(posinf=0).max()) + 1, 1)
    indices, _ = Classes.of(count, names, levels, ()).indices(present, torch.atleast_1d(~missing).nonzero()[:, 0])

    vectors = torch.full((*codes.shape, count), torch.nan, device=codes.device, dtype=torch.float32)
    vectors[~missing] = vectors.new_zeros(len(indices), count).scatter_(1, indices[:, None], 1)
    given = -1 if axis is None else axis
    axis = checks.axis_of(codes.ndim + 1)("axis", given)
    own_axis = axis - (given < 0)
    if codes.ndim > 1 and 0 <= own_axis < codes.ndim and codes.shape[own_axis] == 1:
        vectors, axis = vectors.squeeze(own_axis), own_axis
    vectors = vectors.movedim(-1, axis)
    return vectors if isinstance(array, torch.Tensor) else vectors.numpy()


@any_spelling
def scores2label(
    scores: Any,
    class_names: Iterable[Hashable] | None = None,
    axis: int | None = None,
) -> NDArray[Any]:
    """The class with the highest score: its name, or without names its index. Ties go to the first.

    The classes lie along `axis`. By default that is a dlarray's C, else the last axis of a matrix,
    else the one axis after the first that has as many entries as there are names.

    >>> scores2label([[0.1, 0.9], [0.6, 0.4]], ["cat", "dog"]).tolist()
    ['dog', 'cat']
    """
    names = checks.optional(checks.names)("class_names", class_names)
    if isinstance(scores, dlarray):
        axis, scores = next(iter(scores.finddim("C")), None) if axis is None else axis, scores.extractdata()
    array, levels = as_array(scores, "scores")
    values = as_tensor(array)
    if levels is not None or values.is_complex() or values.ndim == 0:
        raise invalid("scores", "an array of real numbers", brief(scores))
    axis = _class_axis(tuple(values.shape), names) if axis is None else checks.axis_of(values.ndim)("axis", axis)
    if values.shape[axis] < 2 or (names and values.shape[axis] != len(names)):
        raise invalid(
            "scores",
            f"one score for each of {len(names) if names else 'several'} classes along axis {axis}",
            f"shape {tuple(values.shape)}",
            "Pass axis= for another axis. Compare a single score with its threshold instead.",
        )
    if values.isnan().any():
        raise invalid("scores", "numbers", f"NaN at index {tuple(values.isnan().nonzero()[0].tolist())}")
    indices = values.max(axis).indices.cpu().numpy()
    if names is None:
        return indices
    return np.array(names, dtype=None if len(set(map(type, names))) == 1 else object)[indices]


def _class_axis(shape: tuple[int, ...], names: tuple[Hashable, ...] | None) -> int:
    if len(shape) <= 2:
        return len(shape) - 1
    fitting = [axis for axis in range(1, len(shape)) if names is None or shape[axis] == len(names)]
    if len(fitting) != 1:
        raise invalid("scores", "one axis that fits the classes", f"shape {shape}", "Name it with axis=.")
    return fitting[0]
