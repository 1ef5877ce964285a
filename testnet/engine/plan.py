"""The plan of a call."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from testnet.core.batch import Batch, Key
from testnet.core.options import Options
from testnet.datastores.sources.source import Source
from testnet.engine.batching import Batching
from testnet.engine.calling import Caller
from testnet.engine.feeding import Feed
from testnet.engine.outputs import Output
from testnet.engine.tuning import Tuning
from testnet.networks import Network
from testnet.networks.traits import Traits

if TYPE_CHECKING:
    from testnet.engine.ranks import Team

MANY = 1 << 40
"""Stands for a number of observations that has no limit, or is not known yet."""


@dataclass(frozen=True)
class Job:
    """What a call is given."""

    network: Network
    traits: Traits
    source: Source
    options: Options
    team: Team | None = None
    fits_memory: int | None = None
    """The most observations to try in a forward call, once more have run out of memory."""

    @property
    def largest_batch(self) -> int:
        # MATLAB's mini-batches decide the padding, so they keep their size, and are split once they are padded.
        fits = self.fits_memory if self.options.sequence_length == "exact" else None
        return min(filter(None, (self.options.mini_batch_size, self.traits.largest_batch, fits)), default=MANY)


@dataclass(frozen=True)
class Plan:
    """How a call runs. The same model, data and hardware give the same plan."""

    device: torch.device
    feeds: dict[Key, Feed]
    outputs: dict[Key, Output]
    tuning: Tuning
    batching: Batching
    sample: Batch
    """The observation that the shapes of `outputs` are for."""
    varied: bool
    """Whether the observations differ in shape, or have padding of their own."""
    independent: bool = True
    """Whether an observation's outputs are the same in any batch."""

    def __str__(self) -> str:
        tuning, batching = self.tuning, self.batching
        because = f" ({tuning.reason})" if tuning.reason else ""
        order = "sorted by shape" if batching.window else "in data order"
        return (
            f"device {self.device}, acceleration {tuning.acceleration}{because}, {tuning.batch_size} observations "
            f"a call, {tuning.workers} at a time, {order}{', padded' if batching.padding == 'longest' else ''}"
        )


@dataclass(frozen=True)
class Prepared:
    """A plan, the callers that carry it out, and the outputs of the first batch where they can be kept."""

    plan: Plan
    eager: Caller
    tolerance: float
    """How far rounding may move the outputs."""
    fast: Caller | None = None
    first: tuple[Batch, dict[Key, Tensor]] | None = None
