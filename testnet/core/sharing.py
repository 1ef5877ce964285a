"""A rank's part of the data."""

import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from testnet.core.errors import TestnetError, brief

type Gather = Callable[[Any], list[Any]]
"""From this rank's value to every rank's, in order. All of them have to call it."""


class Span(NamedTuple):
    rows: range
    total: int
    idle: bool = False
    """Whether nothing is left for this rank. It then has rank 0's rows, only to plan with."""


@dataclass(frozen=True)
class Share:
    rank: int = 0
    size: int = 1
    unit: int = 1
    """Shares begin at multiples of this, so that mini-batches are those of a single process."""
    strict: bool = False
    """Whether they do so even where it leaves them uneven."""
    gather: Gather = lambda value: [value]
    check: Callable[[], None] = lambda: None
    """Raises once another rank has failed."""

    def of(self, count: int, unit: int | None = None) -> Span:
        """Consecutive rows, as even in number as may be."""
        unit = unit or (self.unit if self.strict or count >= 16 * self.size * self.unit else 1)
        units = -(-count // unit)

        def rows(rank: int) -> range:
            start, stop = (-(-units * each // self.size) * unit for each in (rank, rank + 1))
            return range(start, min(stop, count))

        return Span(rows(self.rank) or rows(0), count, not rows(self.rank))


class Checksum(int):
    """By which ranks show that they have the same data."""


def checksum(values: Iterable[Any]) -> int:
    return Checksum(zlib.crc32(repr(list(values)).encode()))


def spread(count: int) -> list[int]:
    """A few rows, from the first to the last."""
    return sorted({(count - 1) * step // 8 for step in range(9)}) if count else []


def sampled(array: Any) -> list[Any]:
    """Some of its values, from all over it."""
    return (flat := array.reshape(-1))[:: 1 + len(flat) // 64].tolist()


def require_same(gather: Gather, facts: Mapping[str, Any]) -> None:
    """Refuse the first of these in which a rank differs from rank 0."""
    first, *others = gather(facts)
    for name, value in first.items():
        for rank, theirs in enumerate(others, 1):
            if repr(theirs.get(name)) != repr(value):
                if isinstance(value, Checksum):
                    raise disagreement(f"{name}, between ranks 0 and {rank}")
                raise disagreement(f"{name}: {brief(value)} on rank 0, {brief(theirs.get(name))} on rank {rank}")


def disagreement(what: str) -> TestnetError:
    return TestnetError(
        f"distributed: the ranks differ in {what}. Every rank must pass the same network, options and whole data; "
        "testnet takes each one's share."
    )
