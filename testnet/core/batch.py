"""Observations on their way from a source to the network."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import torch
from torch import Tensor

Key = str | int
"""The name of an input, output or target, or its position where it has no name."""
Column = Tensor | list[Tensor]
"""A tensor with the observations along its first axis, or a tensor for each observation."""


@dataclass(frozen=True)
class Steps:
    """How the time steps of a padded or trimmed batch relate to those of the caller's sequences."""

    index: Tensor
    """(observations, steps): each step's place in the caller's sequence, or -1 where it is padding or masked."""
    given: Tensor
    """(observations,): the lengths of the caller's sequences."""


@dataclass(frozen=True)
class Batch:
    """Some observations. On the way into a forward call, every input is one tensor."""

    inputs: dict[Key, Column]
    targets: dict[Key, Column]
    weights: Tensor | None
    positions: Tensor
    steps: Steps | None = None

    def __len__(self) -> int:
        return self.positions.shape[0]

    def __getitem__(self, rows: slice | list[int]) -> Batch:
        index = rows if isinstance(rows, slice) else torch.tensor(rows, device="cpu")

        def take(column: Column) -> Column:
            if isinstance(column, Tensor):
                return column[index]
            return column[rows] if isinstance(rows, slice) else [column[row] for row in rows]

        return Batch(
            {key: take(column) for key, column in self.inputs.items()},
            {key: take(column) for key, column in self.targets.items()},
            None if self.weights is None else self.weights[index],
            self.positions[index],
            self.steps and Steps(self.steps.index[index], self.steps.given[index]),
        )

    @property
    def nbytes(self) -> int:
        columns = (*self.inputs.values(), *self.targets.values())
        return sum(each.nbytes for column in columns for each in (column if isinstance(column, list) else [column]))

    def stacked(self) -> Batch:
        """With one tensor for each column whose observations have one shape."""
        return replace(
            self,
            inputs={key: stacked(column) for key, column in self.inputs.items()},
            targets={key: stacked(column) for key, column in self.targets.items()},
        )

    def describe(self) -> str:
        return describe_positions(self.positions)


def shapes(column: Column) -> list[torch.Size]:
    if isinstance(column, Tensor):
        return [column.shape[1:]] * column.shape[0]
    # One object for each distinct shape: thousands more would set off the garbage collector.
    distinct: dict[torch.Size, torch.Size] = {}
    return [distinct.setdefault(shape := each.shape, shape) for each in column]


def is_uniform(column: Column) -> bool:
    if isinstance(column, Tensor):
        return True
    shape = column[0].shape
    return all(each.shape == shape for each in column)


def stacked(column: Column) -> Column:
    return torch.stack(column) if isinstance(column, list) and is_uniform(column) else column


def grouped_rows(keys: Iterable[Hashable]) -> list[list[int]]:
    """The rows that share each key, in order of first appearance."""
    groups: dict[Hashable, list[int]] = {}
    for row, key in enumerate(keys):
        groups.setdefault(key, []).append(row)
    return list(groups.values())


def joined(batches: Sequence[Batch]) -> Batch:
    """One batch of all their observations."""
    first = batches[0]
    if len(batches) == 1:
        return first

    def join(columns: list[Column]) -> Column:
        tensors = [column for column in columns if isinstance(column, Tensor)]
        if len(tensors) == len(columns) and len({each.shape[1:] for each in tensors}) == 1:
            return torch.cat(tensors)
        return list(chain.from_iterable(columns))

    return Batch(
        {key: join([each.inputs[key] for each in batches]) for key in first.inputs},
        {key: join([each.targets[key] for each in batches]) for key in first.targets},
        None if first.weights is None else torch.cat([each.weights for each in batches if each.weights is not None]),
        torch.cat([each.positions for each in batches]),
    )


def describe_positions(positions: Tensor) -> str:
    first, last = int(positions.min()), int(positions.max())
    if first == last:
        return f"observation {first}"
    if last - first < len(positions):
        return f"observations {first} to {last}"
    return f"observations {', '.join(map(str, positions[:8].tolist()))}{', ...' * (len(positions) > 8)}"
