"""What the engine needs to know of any data."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

from testnet.core.batch import Batch, Key
from testnet.core.sharing import Gather, Span
from testnet.formats.arrays import Levels
from testnet.formats.layouts import unlabelled

SURVEY_OBSERVATIONS = 1024
SURVEY_BYTES = 8 << 20


@dataclass(frozen=True)
class Field:
    """One input or target of a source."""

    formats: tuple[tuple[str, ...], ...]
    """The formats that its batches may have, in groups from the likeliest down. All start with B."""
    dtype: torch.dtype
    given_shape: tuple[int, ...]
    """Its shape as the caller knows it, for messages."""
    levels: Levels | None = None
    names: tuple[Hashable, ...] | None = None
    """Of the table's columns that it came from."""
    label_names: tuple[Hashable, ...] | None = None
    """A dataset's own names for its integer labels."""

    @property
    def format(self) -> str:
        return self.formats[0][0]


class Source(ABC):
    inputs: dict[Key, Field]
    targets: dict[Key, Field]
    device: torch.device
    count: int | None
    """None until a stream has ended."""
    span: Span | None = None
    """The observations that this process reads; None for a stream."""
    checksum = 0
    """Of what could differ between ranks that were given different data."""
    spot_check: Callable[[], None] | None = None
    """Compares the ranks' items, which the caller's code gives."""
    resizable = True
    """False if its batches are to reach the network as they are."""
    locate: Callable[[int], str] | None = None
    """The file, and the line, that an observation came from."""
    has_files = False
    """Whether `locate` gives a file that holds the observation alone."""
    columns: list[dict[Any, Any]]
    """What describes the observations that have been read, a chunk at a time."""
    _copies: tuple[tuple[bool, Key, Key], ...] = ()

    @abstractmethod
    def _head(self, count: int) -> Batch: ...

    @abstractmethod
    def _survey(self) -> Batch: ...

    @abstractmethod
    def _chunks(self, size: int) -> Iterator[Batch]: ...

    def close(self) -> None:  # noqa: B027
        """Stop whatever reads ahead."""

    def merge(self, gather: Gather) -> None:  # noqa: B027
        """Learn what the other ranks have read: the names of classes, and what describes the observations."""

    @property
    def start(self) -> int:
        return self.span.rows.start if self.span else 0

    @property
    def own_count(self) -> int | None:
        return len(self.span.rows) if self.span else self.count

    def head(self, count: int) -> Batch:
        """The first observations, which `chunks` will still give."""
        return self._completed(self._head(count))

    def survey(self) -> Batch:
        """Enough of the first observations to show how their shapes vary."""
        return self._completed(self._survey())

    def chunks(self, size: int) -> Iterator[Batch]:
        """All the observations in order, once. A source that can choose gives `size` at a time."""
        return map(self._completed, () if self.span and self.span.idle else self._chunks(size))

    def target_from_input(self, key: Key) -> None:
        self.targets[0] = replace(
            self.inputs[key], formats=(self.inputs[key].formats[0], (unlabelled(len(self.inputs[key].format)),))
        )
        self._copies += ((True, key, 0),)

    def input_from_target(self, name: str) -> None:
        key = next(iter(self.targets))
        self.inputs[name] = replace(self.targets[key], formats=((unlabelled(len(self.targets[key].format)),),))
        self._copies += ((False, key, name),)

    def _completed(self, batch: Batch) -> Batch:
        for to_target, origin, key in self._copies:
            if to_target:
                batch.targets[key] = batch.inputs[origin]
            else:
                batch.inputs[key] = batch.targets[origin]
        return batch
