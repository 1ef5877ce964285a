"""One forward call on one batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor

from testnet.core.batch import Batch, Key
from testnet.core.transfers import upload
from testnet.engine.feeding import Feed
from testnet.formats.layouts import is_labelled
from testnet.networks.runner import Forward


@dataclass(frozen=True)
class Caller:
    forward: Forward
    feeds: dict[Key, Feed]
    device: torch.device
    smallest: int = 1
    """A smaller batch is filled up with repeats of its own observations, whose outputs are dropped later."""
    copies_inputs: bool = True
    """False only where the network is known not to write to them."""

    def inputs(self, batch: Batch) -> list[Tensor]:
        tensors = [
            feed(cast(Tensor, batch.inputs[key]), batch, self.device, self.copies_inputs)
            for key, feed in self.feeds.items()
        ]
        if len(batch) >= self.smallest:
            return tensors
        rows = torch.arange(self.smallest, device="cpu") % len(batch)
        return [
            each.index_select(feed.layout.index("B"), upload(rows, each.device))
            for each, feed in zip(tensors, self.feeds.values(), strict=True)
        ]

    def __call__(self, batch: Batch) -> dict[Key, Tensor]:
        inputs = self.inputs(batch)
        try:
            return self.forward(inputs)
        except Exception as error:
            error.add_note(f"testnet passed {batch.describe()} to the network as {self._describe(inputs)}.")
            raise

    def _describe(self, inputs: Sequence[Tensor]) -> str:
        return " and ".join(
            f"{each.dtype} of shape {tuple(each.shape)} "
            + (f"in format {feed.layout}" if is_labelled(feed.layout) else "with its axes as given (format 'auto')")
            + (f", from data in format {feed.data_format}" if feed.data_format != feed.layout else "")
            for each, feed in zip(inputs, self.feeds.values(), strict=True)
        )
