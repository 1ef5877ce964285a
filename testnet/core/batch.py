"""Observations on their way from a source to the network."""

from dataclasses import dataclass

from torch import Tensor

Key = str | int
"""The name of an input, output or target, or its position where it has no name."""


@dataclass(frozen=True)
class Batch:
    """Some observations. Every tensor has them along its first axis."""

    inputs: dict[Key, Tensor]
    targets: dict[Key, Tensor]
    weights: Tensor | None
    positions: Tensor

    def __len__(self) -> int:
        return len(self.positions)

    def describe(self) -> str:
        return describe_positions(self.positions)


def describe_positions(positions: Tensor) -> str:
    first, last = int(positions[0]), int(positions[-1])
    return f"observation {first}" if first == last else f"observations {first} to {last}"
