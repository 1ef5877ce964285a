"""The consumer that keeps the outputs themselves."""

from typing import Any

import torch
from torch import Tensor

from testnet.core.batch import Batch, Key
from testnet.core.sharing import Gather
from testnet.engine.blocks import Blocks
from testnet.engine.outputs import Output
from testnet.engine.plan import Plan

_BLOCK_BYTES = 4 << 20
"""A tensor kept from each forward call would pin the freed memory of its activations, at ten times its own size."""


class _Collected:
    """The positions and the values of one output, in pieces on the CPU."""

    def __init__(self) -> None:
        self._pieces: list[tuple[Tensor, Tensor]] = []
        self.blocks = Blocks(lambda values: max(1, _BLOCK_BYTES // max(8, values[0].nbytes)), self.keep)

    def keep(self, piece: list[Tensor]) -> None:
        values, positions = (each.to("cpu", copy=True) for each in piece)
        self._pieces.append((positions, values))

    def pieces(self) -> list[tuple[Tensor, Tensor]]:
        self.blocks.flush()
        return self._pieces


class Collecting:
    """Gathers each output on the CPU: one tensor in the network's own layout, or a list where shapes differ."""

    def __init__(self, plan: Plan) -> None:
        self._outputs, self._repads = plan.outputs, plan.batching.sequencing.caller_pads
        self._collected = {key: _Collected() for key in plan.outputs}

    def add(self, batch: Batch, outputs: dict[Key, Tensor]) -> None:
        for key, output in self._outputs.items():
            for rows in output.equal_lengths(batch):
                values = output.real_steps(outputs[key], batch, rows)
                if self._repads and batch.steps and rows and output.time_axis is not None:
                    index, given = batch.steps.index[rows], int(batch.steps.given[rows[0]])
                    values = _as_given(values.cpu(), output.time_axis, index, given)
                collect = self._collected[key].keep if output.varying or rows else self._collected[key].blocks.add
                collect([values, batch.positions if rows is None else batch.positions[rows]])

    def merge(self, gather: Gather) -> None:
        for each in self._collected.values():
            own = each.pieces()
            own[:] = [piece for pieces in gather(own) for piece in pieces]

    def result(self) -> dict[Key, Any]:
        return {key: _in_order(self._collected[key].pieces(), output) for key, output in self._outputs.items()}


def _as_given(values: Tensor, axis: int, index: Tensor, length: int) -> Tensor:
    """Back at the caller's own steps, with zeros at the padding."""
    values = values.movedim(axis + 1, 1)
    padded = values.new_zeros(len(values), length, *values.shape[2:])
    padded[torch.arange(len(values))[:, None], index[index >= 0].view(len(values), -1)] = values
    return padded.movedim(1, axis + 1)


def _in_order(pieces: list[tuple[Tensor, Tensor]], output: Output) -> Tensor | list[Tensor]:
    if len({values.shape[1:] for _, values in pieces}) > 1:
        each = {
            position: row
            for positions, values in pieces
            for position, row in zip(positions.tolist(), values, strict=True)
        }
        return [each[position] for position in range(len(each))]
    first, axis = pieces[0][1], output.batch_axis
    whole = first.new_empty(
        *first.shape[1 : axis + 1], sum(len(positions) for positions, _ in pieces), *first.shape[axis + 1 :]
    )
    while pieces:  # each is freed as it goes
        positions, values = pieces.pop()
        if positions.diff().eq(1).all():
            whole.movedim(axis, 0).narrow(0, int(positions[0]), len(positions)).copy_(values)
        else:
            whole.movedim(axis, 0).index_copy_(0, positions, values.to(whole.dtype))
    return whole
