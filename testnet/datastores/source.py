"""What the engine needs to know of any data."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch

from testnet.core.batch import Batch, Key
from testnet.formats.arrays import Levels


@dataclass(frozen=True)
class Field:
    """One input or target of a source."""

    formats: tuple[tuple[str, ...], ...]
    """The formats that its batches may have, in groups from the likeliest down. All start with B."""
    shape: tuple[int, ...]
    """Of one observation."""
    dtype: torch.dtype
    given_shape: tuple[int, ...]
    """Its shape as the caller knows it, for messages."""
    levels: Levels | None = None

    @property
    def format(self) -> str:
        return self.formats[0][0]


class Source(ABC):
    """Observations that can be read by position, from several threads at once."""

    inputs: dict[Key, Field]
    targets: dict[Key, Field]
    weighted: bool
    device: torch.device

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, positions: range) -> Batch: ...
