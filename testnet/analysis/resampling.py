"""Bootstrap draws of whole observations, groups or stretches of time."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import special
from torch import Tensor

from testnet.analysis.record import Record
from testnet.metrics.statistics import Values

_MOST_UNITS = 1024
"""More are drawn in random bundles, which are as independent as the units, and much fewer."""
_FEWEST_DRAWS, _MOST_DRAWS = 1000, 50_000


@dataclass(frozen=True)
class Units:
    """What is independent of the rest, and so is drawn as one."""

    bundles: Tensor
    """Of each observation of the record. Only those of the sample's members mean anything."""
    count: int
    bundle_count: int

    @classmethod
    def of(cls, record: Record, members: Tensor, groups: NDArray[np.intp] | None, seed: int) -> Units:
        size, rng = len(members), np.random.default_rng(seed)
        if groups is not None:
            names, units = np.unique(groups[members.numpy()], return_inverse=True)
            count = len(names)
        else:
            count = max(min(size, 2), math.isqrt(size)) if record.task == "forecasting" else size
            units = np.arange(size) * count // size if count < size else np.arange(size)
        most = max(32, min(_MOST_UNITS, (1 << 21) // record.reading.channels))
        if count > most:
            units = (rng.permutation(count) % most)[units]
        bundles = torch.empty(record.count, dtype=torch.int64)
        bundles[members] = torch.from_numpy(units)
        return cls(bundles, count, min(count, most))

    def draws(self, level: float, seed: int) -> Tensor:
        """(draws, bundles): how often each is drawn. There are enough for 25 to lie beyond each bound."""
        return _draws(self.bundle_count, min(_MOST_DRAWS, max(_FEWEST_DRAWS, round(50 / (1 - level)))), seed)

    def widening(self, level: float, widened: float) -> float:
        """From the draws' reach at `level` to an interval's at `widened`.

        A bootstrap of few units spreads too little, by Student's t and Bessel's factor.
        """
        count = self.bundle_count
        ratio = special.stdtrit(count - 1, (1 + widened) / 2) / special.ndtri((1 + level) / 2)
        return float(ratio * math.sqrt(count / (count - 1)))


@lru_cache(maxsize=2)
def _draws(units: int, count: int, seed: int) -> Tensor:
    picks = np.random.default_rng([seed, units]).integers(units, size=(count, units), dtype=np.int32)
    cells = picks + units * np.arange(count)[:, None]
    return torch.from_numpy(np.bincount(cells.ravel(), minlength=cells.size).reshape(count, units)).double()


def reach(draws: Values, level: float) -> tuple[float, float]:
    """How far the middle share `level` of the draws reaches below and above their median.

    Measuring from the median takes out the bootstrap's own bias, which is large for averages over rare classes.
    """
    finite = draws[np.isfinite(draws)]
    if len(finite) < len(draws) / 4:
        return math.nan, math.nan
    low, middle, high = np.quantile(finite, [(1 - level) / 2, 0.5, (1 + level) / 2])
    return float(middle - low), float(high - middle)
