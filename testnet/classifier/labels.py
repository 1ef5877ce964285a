"""Labels of any kind, as class indices and back."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from testnet.core import checks
from testnet.core.errors import brief, invalid
from testnet.core.spelling import plain
from testnet.formats.arrays import MISSING
from testnet.formats.labels import UNKNOWN, match_names, written_numbers

Indices = NDArray[np.intp]
_MOST_CLASSES = 10_000


def distinct(values: Any, argument: str) -> tuple[Indices, list[Hashable]]:
    """Each value's code, and the values that occur: sorted, or in a categorical's order. Empty text is missing."""
    try:
        codes, found = pd.factorize(values, sort=True)
    except TypeError as error:
        raise invalid(argument, "numbers, text or booleans", f"other objects ({error})") from None
    names = [str(each) if isinstance(each, pd.Interval) else checks.python_scalar(each) for each in found.tolist()]
    if odd := [each for each in names if not isinstance(each, str | int | float)]:
        raise invalid(argument, "numbers, text or booleans", brief(odd[0]), "Convert them, as with astype(str).")
    if "" in names:
        at = names.index("")
        codes, names = np.where(codes == at, MISSING, codes - (codes > at)), names[:at] + names[at + 1 :]
    return codes, names


def indices_in(values: Any, names: tuple[Hashable, ...], argument: str, what: str) -> Indices:
    """MISSING for a missing value. One that is not among `names` is an error."""
    codes, found = distinct(values, argument)
    known: Sequence[Hashable] = names
    if found and not any(isinstance(each, str) for each in found):  # as a file's reader leaves "01" and "true"
        known = [{"true": True, "false": False}.get(str(each).lower(), each) for each in written_numbers(names)]
    indices = match_names(found, known, argument).numpy()[codes]
    if len(unknown := np.flatnonzero(indices == UNKNOWN)):
        raise invalid(
            argument, f"one of the {what} {brief(names)}", brief(found[codes[unknown[0]]]), at=int(unknown[0])
        )
    return indices


def as_vector(values: Any, count: int, argument: str) -> Any:
    """One value for each row, as a NumPy or pandas array."""
    if isinstance(values, torch.Tensor):
        values = values.numpy(force=True)
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    if isinstance(values, pd.Series | pd.Index):
        values = values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array
    elif isinstance(values, list | tuple | range):
        values = np.array([checks.python_scalar(each) for each in values], dtype=object)
    if getattr(values, "shape", ())[1:] == (1,):
        values = values[:, 0]
    if getattr(values, "shape", None) != (count,):
        got = f"{len(values):,}" if getattr(values, "ndim", 0) == 1 else brief(values)
        raise invalid(argument, f"one value for each of the {count:,} rows of x", got)
    if isinstance(values, pd.Categorical) and isinstance(values.categories, pd.IntervalIndex):
        return values.rename_categories(str)
    return values.astype(str) if values.dtype.kind == "S" else values


@dataclass(frozen=True)
class Labelling:
    names: tuple[Hashable, ...]
    dtype: Any
    """The kind in which labels came, and so go back."""

    @classmethod
    def of(cls, labels: Any, chosen: Any) -> tuple[Labelling, Indices]:
        """With each label's index. Those that `chosen` leaves out count as missing."""
        codes, found = distinct(labels, "y")
        names = found
        if chosen is not None:
            places = match_names(checks.names("class_names", chosen), found, "y")[:-1].tolist()
            if UNKNOWN in places or len(set(places)) < len(places):
                raise invalid("class_names", f"distinct classes of y, which has {brief(found)}", brief(list(chosen)))
            names = [found[at] for at in places]
        if len(names) < 2:
            raise invalid("y", "at least two classes", f"only one class, {brief(names[0])}" if names else "no label")
        is_measured = len(names) > max(20, len(codes) / 2) and any(
            isinstance(each, float) and each % 1 for each in names
        )
        if len(names) > _MOST_CLASSES or is_measured:
            fix = "If it is an id or a measurement, name another column, or put it in ranges."
            raise invalid("y", f"classes, {_MOST_CLASSES:,} at most", f"{len(names):,} distinct values", fix)
        dtype = labels.dtype
        if not isinstance(dtype, pd.CategoricalDtype) and (not isinstance(dtype, np.dtype) or dtype.kind in "OT"):
            dtype = np.dtype(object) if any(isinstance(each, str) for each in names) else np.array(names).dtype
        return cls(tuple(names), dtype), match_names(found, names, "y").clamp(min=MISSING).numpy()[codes]

    def labels(self, indices: Indices) -> Any:
        if isinstance(self.dtype, pd.CategoricalDtype):
            return pd.Categorical(list(self.names), dtype=self.dtype).take(indices)
        return np.array(self.names, self.dtype).take(indices)

    @property
    def all(self) -> Any:
        return self.labels(np.arange(len(self.names)))


def by_class(given: Any, entry: str) -> Any:
    """MATLAB's structure of ``ClassNames`` and one more entry, as values that are keyed by class."""
    spelt = {plain(str(key)): value for key, value in given.items()} if isinstance(given, Mapping) else {}
    if set(spelt) != {"classnames", plain(entry)}:
        return given
    names, values = list(checks.names("ClassNames", spelt["classnames"])), np.array(spelt[plain(entry)])
    if not values.ndim or set(values.shape) != {len(names)} or values.ndim > 2:
        raise invalid(entry, f"values for each of the {len(names)} ClassNames", brief(values))
    return pd.Series(values, names) if values.ndim == 1 else pd.DataFrame(values, names, names)
