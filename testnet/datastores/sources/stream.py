"""Data that comes a chunk at a time, as a source."""

import copy
from collections import deque
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from testnet.core.batch import Batch, Column, Key, joined
from testnet.core.errors import brief, invalid
from testnet.core.sharing import Gather, Span
from testnet.datastores.sources.given import Given, Observations, column, members
from testnet.datastores.sources.items import Parts
from testnet.datastores.sources.needs import Needs
from testnet.datastores.sources.slots import Slot, Slots, read_inputs, read_targets, with_names
from testnet.datastores.sources.source import SURVEY_BYTES, SURVEY_OBSERVATIONS, Source
from testnet.datastores.sources.weights import Weights
from testnet.formats.arrays import MISSING, Levels


class StreamSource(Source):
    """The first chunk settles the layouts. Chunks that planning has looked at wait in memory for their turn."""

    def __init__(
        self,
        chunks: Generator[Parts],
        needs: Needs,
        span: Span | None = None,
        targets: Any = None,
        weights: Any = None,
    ) -> None:
        """`targets` and `weights` are for all the observations, and take the place of the chunks' own."""
        self._parts, self._needs, self.span, self.count = chunks, needs, span, span.total if span else None
        self._waiting: deque[Batch] = deque()
        self._position, self.columns = self.start, []
        try:
            self._start(next(chunks, None), targets, weights)
        except BaseException:
            self.close()
            raise

    def _start(self, first: Parts | None, targets: Any, weights: Any) -> None:
        if first is None:
            fix = "A generator can be read only once: pass a new one." if self.count is None else ""
            raise invalid("data", "at least one observation", "none", fix)
        needs = self._needs
        inputs = read_inputs(first.inputs, needs, self.start, stack=True)
        own = read_targets(first.targets, needs, self.start, stack=True) if targets is None else {}
        apart = {} if targets is None else read_targets(members(targets), needs)
        slots = Slots(inputs, own, needs)
        self._input_slots = slots.inputs
        self._target_slots = {key: slots.target(given, slots.count) for key, given in own.items()}
        for slot in self._target_slots.values():
            if slot.field.levels:
                slot.field.levels.grows = True
        apart_slots = {key: slots.target(given, self.count or 0) for key, given in apart.items()}
        self._apart = {key: apart[key].observations(slot.letters) for key, slot in apart_slots.items()}
        self._weights = None if weights is None else Weights(weights, self.count or 0)
        self.inputs = {key: slot.field for key, slot in slots.inputs.items()}
        given = first.targets if targets is None else members(targets)
        slots_by_key = self._target_slots | apart_slots
        self.targets = {key: with_names(slot.field, given[key]) for key, slot in slots_by_key.items()}
        self._waiting.append(self._batch(first, inputs, own))
        self.device = next(iter(self._waiting[0].inputs.values()))[0].device

    def _columns(
        self, given: dict[Key, Given], slots: dict[Key, Slot], argument: str, clone: bool
    ) -> dict[Key, Column]:
        if list(given) != list(slots):
            raise invalid(argument, f"the parts {list(slots)} in every item", brief(list(given)), at=self._position)
        columns = {}
        for key, slot in slots.items():
            if len(given[key].shape) != len(slot.letters):
                expected = f"{len(slot.letters)} axes in every batch, as in the first"
                raise invalid(argument, expected, f"shape {given[key].shape}", at=self._position)
            values = column(self._recoded(given[key], slot, argument))
            # Whoever made the chunk may fill the same memory with the next.
            columns[key] = (
                values
                if not clone
                else values.clone()
                if isinstance(values, Tensor)
                else [each.clone() for each in values]
            )
        return columns

    def _recoded(self, given: Given, slot: Slot, argument: str) -> Observations:
        observations, levels, own = given.observations(slot.letters), slot.field.levels, given.levels
        if levels is None and own is None:
            return observations
        if own is None and not isinstance(observations, list) and np.isnan(np.asarray(observations)).all():
            observations, own = np.full(observations.shape, MISSING), Levels((), declared=False)
        if levels is None or own is None:
            got = "numbers" if own is None else f"names such as {brief(own.names[0])}"
            raise invalid(argument, "values of the same kind as in the first batch", got, at=self._position)
        if isinstance(observations, list):
            return [torch.as_tensor(levels.absorb(np.asarray(each), own)) for each in observations]
        return levels.absorb(np.asarray(observations), own)

    def _batch(self, parts: Parts, inputs: dict[Key, Given], targets: dict[Key, Given]) -> Batch:
        columns = self._columns(inputs, self._input_slots, "data", parts.borrowed)
        wanted = self._columns(targets, self._target_slots, "targets", parts.borrowed)
        start, counts = self._position, [len(each) for each in (*columns.values(), *wanted.values())]
        if len(set(counts)) > 1:
            raise invalid("data", "as many observations in each part of a batch", counts, at=start)
        self._position += counts[0]
        if parts.columns:
            self.columns.append(copy.deepcopy(parts.columns) if parts.borrowed else parts.columns)
        span = slice(start, self._position)
        weights = None if parts.weights is None else Weights(parts.weights, counts[0], start)[:]
        return Batch(
            columns,
            wanted | {key: column(each, span) for key, each in self._apart.items()},
            weights if self._weights is None else self._weights[span],
            torch.arange(start, self._position, device="cpu"),
        )

    def _next(self) -> Batch | None:
        self._needs.share.check()
        parts = next(self._parts, None)
        if parts is None:
            is_paired = self._needs.share.size > 1 or self._apart or self._weights is not None
            if self.span and is_paired and self._position != self.span.rows.stop:
                fix = "With ranks, or with targets or weights passed apart, a collate function must keep every item."
                raise invalid("data", f"{len(self.span.rows)} observations", self._position - self.start, fix)
            self.count = self._position if self._needs.share.size == 1 else self.count
            return None
        inputs = read_inputs(parts.inputs, self._needs, self._position, stack=True)
        own = {} if self._apart else read_targets(parts.targets, self._needs, self._position, stack=True)
        return self._batch(parts, inputs, own)

    def _look_ahead(self, count: int, nbytes: float) -> list[Batch]:
        size = sum(each.nbytes for each in self._waiting)
        least, most = self.start + 2, self.start + count
        while (self._position < least or (self._position < most and size < nbytes)) and (batch := self._next()):
            self._waiting.append(batch)
            size += batch.nbytes
        return list(self._waiting)

    def _head(self, count: int) -> Batch:
        if not self.resizable:
            return self._waiting[0][:count]
        waiting = self._look_ahead(count, float("inf"))
        return joined([each for each in waiting if each.positions[0] < self.start + count])[:count]

    def _survey(self) -> Batch:
        return joined(self._look_ahead(SURVEY_OBSERVATIONS, SURVEY_BYTES))[:]

    def _chunks(self, size: int) -> Iterator[Batch]:
        while batch := self._waiting.popleft() if self._waiting else self._next():
            yield batch

    def merge(self, gather: Gather) -> None:
        levels = [slot.field.levels for slot in self._target_slots.values() if slot.field.levels]
        states = gather((levels, [] if self.span and self.span.idle else self.columns))
        self.columns = [chunk for _, columns in states for chunk in columns]
        for theirs, _ in states:
            for own, other in zip(levels, theirs, strict=True):
                own.absorb(np.zeros(0, int), other)

    def close(self) -> None:
        self._parts.close()
