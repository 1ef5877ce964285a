"""What metrics measure."""

from dataclasses import dataclass

from torch import Tensor

FEW_CHANNELS = 32
"""Up to here, a reduction over channels is vectorised only if each channel is contiguous."""


@dataclass(frozen=True)
class Cases:
    """A block of scored observations, pixels or time steps. Ignored ones are already gone."""

    outputs: Tensor
    """(cases, channels), float32 or wider, in any memory order."""
    targets: Tensor
    """(cases,) int64 class indices, or (cases, channels) values."""
    known: Tensor | None
    """(cases, channels): false at elements that are not scored, where targets hold 0. None if all are."""
    observations: Tensor
    """(cases,): the position in the data of each case's observation."""
    shares: Tensor
    """(cases,) float64: 1 ÷ the number of cases of that observation, so that they sum to one."""
    weights: Tensor | None
    """(cases,) float64, all positive. None counts each case once."""

    def __len__(self) -> int:
        return self.outputs.shape[0]

    @property
    def channels(self) -> int:
        return self.outputs.shape[1]
