"""The first layer's products with the standardised predictors, for several fits at once.

Weights are (fits, units, predictors + 1), with the bias last, and sums and errors are (fits, units, rows).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from testnet.networks.acceleration import kernels


class Scaling(NamedTuple):
    """(x − mu) × factor. Both are (fits, predictors); the factor is 0 for a predictor that a fit does not use."""

    mu: Tensor
    factor: Tensor


class Inputs(Protocol):
    def forward(self, weights: Tensor) -> Tensor: ...

    def backward(self, errors: Tensor) -> Tensor: ...

    def of_fits(self, fits: list[int]) -> Inputs: ...


class OwnCopies:
    """Each fit has its own float64 copy, so that the rows that it leaves out do not reach even its rounding."""

    def __init__(self, x: Tensor) -> None:
        """`x` is (fits, predictors + 1, rows), and ends in ones."""
        self.x, self._transposed = x, x.mT

    @classmethod
    def of(cls, x: Tensor, scaling: Scaling, used: Tensor) -> OwnCopies:
        copies = torch.ones(len(used), x.shape[1] + 1, len(x), dtype=torch.float64)
        copies[:, :-1] = ((x.T - scaling.mu[..., None]) * scaling.factor[..., None]).where(used[:, None], 0)
        return cls(copies)

    def forward(self, weights: Tensor) -> Tensor:
        return torch.bmm(weights, self.x)

    def backward(self, errors: Tensor) -> Tensor:
        return torch.bmm(errors, self._transposed)

    def of_fits(self, fits: list[int]) -> OwnCopies:
        return OwnCopies(self.x[fits])


@dataclass(frozen=True)
class SharedRows:
    """One float32 copy of a large table. Reading it is most of the cost, so all fits read it together.

    Each fit's standardisation goes into its weights.
    """

    times_rows: Callable[[Tensor], Tensor]
    times_columns: Callable[[Tensor], Tensor]
    factor: Tensor
    """Like `shift`, (fits, 1, predictors + 1)."""
    shift: Tensor

    @classmethod
    def of(cls, x: Tensor, scaling: Scaling, units: int) -> SharedRows:
        origin = scaling.mu.median(0).values  # so that float32 loses nothing to a large offset
        rows = torch.ones(len(x), x.shape[1] + 1, dtype=torch.float32)
        for part, own in zip(x.split(256), rows.split(256), strict=True):
            own[:, :-1] = part - origin
        factor = torch.nn.functional.pad(scaling.factor, (0, 1), value=1).float()[:, None]
        shift = torch.nn.functional.pad(scaling.mu - origin, (0, 1)).float()[:, None]
        if kernels.available():
            return cls(kernels.Linear(rows, None, units), kernels.Linear(rows.T, None, units), factor, shift)
        return cls(lambda each: each @ rows.T, lambda each: each @ rows, factor, shift)

    def forward(self, weights: Tensor) -> Tensor:
        weights = weights * self.factor
        weights[..., -1] -= (weights * self.shift).sum(2)
        return self.times_rows(weights.flatten(0, 1)).unflatten(0, weights.shape[:2])

    def backward(self, errors: Tensor) -> Tensor:
        slopes = self.times_columns(errors.flatten(0, 1)).unflatten(0, errors.shape[:2])
        return (slopes - slopes[..., -1:] * self.shift).mul_(self.factor)

    def of_fits(self, fits: list[int]) -> SharedRows:
        return replace(self, factor=self.factor[fits], shift=self.shift[fits])
