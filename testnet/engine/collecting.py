"""The consumer that keeps the outputs themselves."""

import torch
from torch import Tensor

from testnet.core.batch import Batch, Key
from testnet.engine.plan import Plan


class Collecting:
    """Gathers each output on the CPU, in the network's own layout."""

    def __init__(self, plan: Plan, count: int) -> None:
        self._outputs = plan.outputs
        self._gathered = {
            key: torch.empty(
                (*output.shape[: output.batch_axis], count, *output.shape[output.batch_axis :]),
                dtype=output.dtype,
                device="cpu",
            )
            for key, output in plan.outputs.items()
        }

    def add(self, batch: Batch, outputs: dict[Key, Tensor]) -> None:
        for key, output in self._outputs.items():
            self._gathered[key].movedim(output.batch_axis, 0).index_copy_(0, batch.positions, outputs[key].cpu())

    def result(self) -> dict[Key, Tensor]:
        return self._gathered
