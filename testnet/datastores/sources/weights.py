"""The weights of observations."""

import math
from typing import Any

from torch import Tensor

from testnet.core.errors import brief, invalid
from testnet.datastores.sources.given import Listed
from testnet.formats.arrays import as_array, as_tensor

_PIECE = 1 << 18


class Weights:
    """Checked and read a slice at a time, so a memmap is never copied whole. Slices are in float64."""

    def __init__(self, value: Any, count: int, start: int = 0) -> None:
        """`start` is the position of the first observation."""
        if isinstance(value, str):
            raise invalid("weights", "an array", brief(value), "This data has no column of that name.")
        array, levels = as_array(value.values if isinstance(value, Listed) else value, "weights")
        is_complex = array.is_complex() if isinstance(array, Tensor) else array.dtype.kind == "c"
        if levels or is_complex or math.prod(array.shape) != count or count not in array.shape:
            raise invalid("weights", f"one real number for each of the {count} observations", brief(value))
        self._values = (array.cpu() if isinstance(array, Tensor) else array).reshape(count)
        self.are_zero = True
        for at in range(0, count, _PIECE):
            piece = as_tensor(self._values[at : at + _PIECE])
            if not (piece.min() >= 0 and (largest := piece.max()).isfinite()):
                first = int((~(piece.isfinite() & (piece >= 0))).nonzero()[0])
                raise invalid("weights", "finite numbers of at least 0", piece[first].item(), at=start + at + first)
            self.are_zero &= not largest

    def __getitem__(self, span: slice) -> Tensor:
        return as_tensor(self._values[span]).double()
