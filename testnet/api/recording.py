"""The consumer that turns a pass into the record that every analysis works from."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from testnet.analysis.description import Asked
from testnet.analysis.gallery import Gallery, as_images
from testnet.analysis.keeping import Keeper
from testnet.analysis.quantities import loss_name, usual_statistics
from testnet.analysis.record import CLASSIFICATION, Record
from testnet.core.archive import storable
from testnet.core.batch import Batch, Key
from testnet.core.cutting import Block, make_cases, refuse_nan
from testnet.core.errors import invalid
from testnet.core.sharing import Gather, disagreement
from testnet.core.version import VERSION
from testnet.engine.blocks import Blocks
from testnet.engine.builtin import block_size, read_block, readings_of
from testnet.engine.pairing import Heads
from testnet.engine.plan import Job, Plan
from testnet.engine.tasks import is_declared_classifier, shows_classes
from testnet.metrics import AccuracyMetric, BrierMetric, RSquaredMetric
from testnet.metrics.base import BuiltinMetric
from testnet.metrics.reading import Reading
from testnet.metrics.settling import Readings
from testnet.metrics.statistics import Statistic
from testnet.metrics.tally import nothing_to_score

_FEWEST_TO_TELL = 1 << 16
"""However low the limit on scores, this many outputs are seen before the task is told from the targets."""


@dataclass(frozen=True)
class Wanted:
    """What `evaluate` is asked for, beyond the options of `testnet`."""

    task: str
    asked: Asked
    limit: float
    network_output: Key | None
    has_network: bool


class Recording:
    def __init__(self, request: Wanted, plan: Plan, job: Job) -> None:
        self._request, self._plan, self._job = request, plan, job
        if len(job.source.targets) > 1 and request.network_output is None:
            fix = "An evaluation is of one output."
            raise invalid("network_output", f"one of the outputs {list(plan.outputs)}", "none", fix)
        self._head = Heads(plan, job).of(request.network_output, "evaluate(network_output=...)")
        self._classifies: bool | None = request.task in CLASSIFICATION
        if request.task == "auto":
            self._classifies = is_declared_classifier(self._head) or None
        self._blocks, self._gallery = Blocks(block_size, self._take), Gallery()
        self._pending: list[list[Tensor]] = []
        self._pending_bytes = 0
        self._keeper: Keeper | None = None

    def add(self, batch: Batch, outputs: dict[Key, Tensor]) -> None:
        key, feed = next(iter(self._plan.feeds.items()))
        inputs = batch.inputs[key]
        images = as_images(inputs, feed.data_format) if isinstance(inputs, Tensor) else None
        if images is not None and self._request.has_network:
            self._gallery.hold(batch.positions, images)
        for piece in self._head.pieces(batch, outputs[self._head.output_key]):
            self._blocks.add([each for each in piece if each is not None])
        if self._gallery.is_full:
            self._blocks.flush()
            self._gallery.release()

    def _take(self, piece: list[Tensor]) -> None:
        if self._keeper is not None:
            return self._keep([each.cpu() for each in piece])
        self._pending.append([each.to("cpu", copy=True) for each in piece])
        self._pending_bytes += piece[0].nbytes
        if self._classifies is None and self._gallery.is_waiting:
            self._gallery.rank(read_block(self._head, self._pending[-1], False), False, self._possible_losses())
        is_full = self._pending_bytes > max(self._request.limit, 4 * _FEWEST_TO_TELL)
        if not self._head.awaits_names and (self._classifies is not None or is_full):
            self._start(ranks=self._classifies is not None)

    def _possible_losses(self) -> set[Statistic]:
        channels = self._head.channels
        losses = {usual_statistics(Reading(channels), False)["mse"]}
        if not (self._head.output.dtype.is_complex or self._head.target.dtype.is_complex):
            readings = [
                Reading(channels, logits, several) for logits in (False, True) for several in {False, channels > 1}
            ]
            losses |= {usual_statistics(each, True)[loss_name(each, True)] for each in readings}
        return losses

    def _start(self, ranks: bool) -> None:
        head, task = self._head, self._request.task
        if self._classifies is None:
            self._classifies = shows_classes(head, [piece[1] for piece in self._pending])
        if (task == "binary" and head.channels > 2) or (task in ("multiclass", "multilabel") and head.channels == 1):
            expected = "one or two output channels" if task == "binary" else "an output channel for each class"
            raise invalid("task", f"{expected} for {task!r}", head.channels)
        mode = {"auto": "auto", "multilabel": "multilabel"}.get(task, "single-label")
        self._probes: list[BuiltinMetric] = [RSquaredMetric()]
        if self._classifies:
            self._probes = [kind(classification_mode=mode) for kind in (AccuracyMetric, BrierMetric)]
        self._readings: Readings = readings_of(head, self._probes)
        self._keeper = Keeper(self._request.limit, self._classifies, head.alignment.channel, self._plan.varied)
        self._pending.reverse()
        while self._pending:
            self._keep(self._pending.pop(), ranks)

    def _named(self, reading: Reading) -> Reading:
        """With the task's mode, and with the names of the targets' columns where there are no others."""
        reading, columns = self._probes[0].resolve(reading), self._head.target.names
        fits = columns and len(columns) == reading.channels and (reading.channels > 1 or not self._classifies)
        names: tuple[Hashable, ...] | None = reading.class_names or (columns if fits else None)
        return replace(reading, class_names=names and tuple(map(storable, names)))

    def _keep(self, piece: list[Tensor], ranks: bool = True) -> None:
        assert self._keeper is not None and self._classifies is not None
        block: Block = read_block(self._head, piece, self._classifies)
        refuse_nan(block.outputs, block.targets.scored, block.positions)
        for cases in make_cases(block, self._classifies, True) if self._readings.are_watched else ():
            self._readings.settle(cases)
        if ranks and self._gallery.is_waiting:
            kinds = [self._probes[0].resolve(each) for each in self._readings.needs]
            losses = {usual_statistics(each, self._classifies)[loss_name(each, self._classifies)] for each in kinds}
            self._gallery.rank(block, self._classifies, losses)
        self._keeper.add(block, tuple(piece[0].shape[1:]), map(self._named, self._readings.needs))

    def merge(self, gather: Gather) -> None:
        self._blocks.flush()
        was_known, verdicts = self._classifies is not None, set(gather(self._classifies)) - {None}
        if len(verdicts) > 1:
            raise disagreement("the task that their targets show; pass task=")
        if not verdicts:
            targets = [each for own in gather([piece[1] for piece in self._pending]) for each in own]
            if not targets:
                raise nothing_to_score()
            verdicts = {shows_classes(self._head, targets)}
        self._classifies = verdicts.pop()
        if self._keeper is None:
            self._start(ranks=was_known)
        assert self._keeper is not None
        self._readings.merge(gather)
        self._keeper.merge(gather, map(self._named, self._readings.needs))
        self._gallery.merge(gather)

    def result(self) -> Record:
        self._blocks.flush()
        if self._keeper is None and self._pending:
            self._start(ranks=self._classifies is not None)
        if self._keeper is None:
            raise nothing_to_score()
        self._gallery.release()
        request, source = self._request, self._job.source
        reading, count = self._named(self._readings.final(not request.has_network)), source.count or 0
        task = request.task
        if task == "auto":
            single_label = "binary" if reading.channels <= 2 else "multiclass"
            task = "regression" if not self._classifies else "multilabel" if reading.multilabel else single_label
        files = list(map(source.locate, range(count))) if source.has_files and source.locate else None
        description = request.asked.describe(source.columns, count, files)
        kept, weights = self._keeper.kept(reading, count), self._keeper.weights(count)
        record = Record(
            task,
            reading,
            kept,
            weights,
            description,
            self._gallery.thumbnails,
            self._info(),
            self._job.team.rank if self._job.team else 0,
        )
        if not len(record.members):
            raise nothing_to_score()
        return record

    def _info(self) -> dict[str, Any]:
        versions = {"testnet": VERSION, "torch": str(torch.__version__)}
        if not self._request.has_network:
            return versions
        module, tuning = self._job.network.module, self._plan.tuning
        return {
            "network": getattr(module, "__name__", type(module).__name__),
            "device": str(self._plan.device),
            "compute_precision": self._job.options.compute_precision,
            "acceleration": tuning.acceleration,
            "acceleration_reason": tuning.reason,
            "batch_size": tuning.batch_size,
            "workers": tuning.workers,
            **({"ranks": self._job.team.size} if self._job.team else {}),
            **versions,
        }
