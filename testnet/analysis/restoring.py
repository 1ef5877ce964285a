"""A record's outputs and targets, in data order and in the network's own layout."""

from collections.abc import Callable

import torch
from torch import Tensor

from testnet.analysis.record import Record, in_order
from testnet.core.batch import Column
from testnet.core.cutting import Block
from testnet.core.options import DEFAULT_IGNORE_INDEX


def _restored(record: Record, values_of: Callable[[Block], Tensor], purpose: str) -> Column:
    """A list where the shapes differ."""
    raw, parts = record.raw(purpose), []
    for block, shape in zip(raw.blocks, raw.shapes, strict=True):
        values, axis = values_of(block), raw.channel
        if axis is None:
            values = values.reshape(-1, *shape)
        else:
            values = values.reshape(*values.shape[:2], *shape[:axis], *shape[axis + 1 :]).movedim(1, axis + 1)
            values = values.squeeze(axis + 1)  # class indices have no channels
        parts.append((block.positions, values))
    if len(set(raw.shapes)) == 1:
        return in_order(parts, record.count)
    rows = {at: row.clone() for positions, values in parts for at, row in zip(positions.tolist(), values, strict=True)}
    return [rows.get(position, parts[0][1].new_empty(0)) for position in range(record.count)]


def restored_outputs(record: Record) -> Column:
    return _restored(record, lambda block: block.outputs, "scores")


def restored_targets(record: Record) -> Column:
    """Those that are not scored are −100 if they are class indices, and NaN otherwise."""

    def marked(block: Block) -> Tensor:
        targets = block.targets
        values, mark = (
            (targets.values.long(), DEFAULT_IGNORE_INDEX) if targets.are_classes else (targets.values, torch.nan)
        )
        return values if targets.scored is None else values.where(targets.scored, mark)

    return _restored(record, marked, "a custom metric")
