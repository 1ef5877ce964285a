"""Arrays and lists in memory, or mapped into it, as a source."""

import math
from collections.abc import Iterator

import torch

from testnet.core.batch import Batch, joined
from testnet.core.errors import invalid
from testnet.core.sharing import Span, checksum, sampled, spread
from testnet.datastores.sources.given import column
from testnet.datastores.sources.items import Parts
from testnet.datastores.sources.needs import Needs
from testnet.datastores.sources.slots import Slots, read_inputs, read_targets, with_names
from testnet.datastores.sources.source import SURVEY_BYTES, SURVEY_OBSERVATIONS, Source
from testnet.datastores.sources.weights import Weights

_LIST_SAMPLE = 512
_HOST_TARGET_BYTES = 16 << 20


class ArraySource(Source):
    """Reads by slicing, so no array is ever copied whole."""

    count: int
    span: Span

    def __init__(self, parts: Parts, needs: Needs) -> None:
        inputs, targets = read_inputs(parts.inputs, needs), read_targets(parts.targets, needs)
        slots = Slots(inputs, targets, needs)
        target_slots = {key: slots.target(given, slots.count) for key, given in targets.items()}
        self.count, self.columns = slots.count, [parts.columns]
        self.inputs = {key: slot.field for key, slot in slots.inputs.items()}
        self.targets = {key: with_names(slot.field, parts.targets[key]) for key, slot in target_slots.items()}
        self._inputs = {key: inputs[key].observations(slot.letters) for key, slot in slots.inputs.items()}
        self._targets = {key: targets[key].observations(slot.letters) for key, slot in target_slots.items()}
        for key, each in self._targets.items():
            if isinstance(each, torch.Tensor) and each.nbytes <= _HOST_TARGET_BYTES:
                self._targets[key] = each.cpu()  # checked there, they never make the loop wait for a GPU
        self._weights = None if parts.weights is None else Weights(parts.weights, self.count)
        if self._weights is not None and self._weights.are_zero:
            raise invalid("weights", "at least one positive weight", "only zeros")
        self.span = needs.share.of(self.count)
        if needs.share.size > 1:
            arrays = [*self._inputs.values(), *self._targets.values()]
            rows = spread(self.count)
            picked = (torch.as_tensor(column(each, slice(at, at + 1))[0]) for each in arrays for at in rows)
            self.checksum = checksum(map(sampled, picked))
        lead = next(iter(self._inputs.values()))
        self.device = torch.device(lead[0].device if isinstance(lead, list) else lead.device)

    def _read(self, start: int, stop: int, step: int = 1) -> Batch:
        """Counted from the start of this process's share."""
        rows = self.span.rows[start:stop:step]
        span = slice(rows.start, rows.stop, step)
        return Batch(
            inputs={key: column(each, span) for key, each in self._inputs.items()},
            targets={key: column(each, span) for key, each in self._targets.items()},
            weights=None if self._weights is None else self._weights[span],
            positions=torch.arange(span.start, span.stop, step, device="cpu"),
        )

    def _head(self, count: int) -> Batch:
        return self._read(0, count)

    def _survey(self) -> Batch:
        arrays = [each for each in (*self._inputs.values(), *self._targets.values()) if not isinstance(each, list)]
        if len(arrays) < len(self._inputs) + len(self._targets) and all(each.ndim == 1 for each in arrays):
            # From all over the lists, which may be sorted.
            count = len(self.span.rows)
            rest = [self._read(2, count, math.ceil(count / _LIST_SAMPLE))] if count > 2 else []
            return joined([self._read(0, 2), *rest])
        size = sum(math.prod(each.shape[1:]) * each.itemsize for each in arrays)
        return self._read(0, min(SURVEY_OBSERVATIONS, max(2, SURVEY_BYTES // size)))

    def _chunks(self, size: int) -> Iterator[Batch]:
        return (self._read(start, start + size) for start in range(0, len(self.span.rows), size))
