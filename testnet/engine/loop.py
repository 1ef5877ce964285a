"""The one loop: batches from a source, through the network, to a consumer."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from itertools import chain
from typing import Protocol

import torch
from torch import Tensor

from testnet.core import threads
from testnet.core.batch import Batch, Key
from testnet.core.sharing import Gather
from testnet.core.transfers import Pace
from testnet.engine.likeness import check_same_outputs
from testnet.engine.outputs import outputs_of
from testnet.engine.plan import MANY, Job, Plan, Prepared
from testnet.engine.planning import prepare
from testnet.engine.progress import Progress
from testnet.engine.sequences import find_sequencing
from testnet.engine.trial import Copies
from testnet.networks import environment, precision

_log = logging.getLogger("testnet")
_LARGE_BATCH_BYTES = 2 << 20


class Consumer[R](Protocol):
    def add(self, batch: Batch, outputs: dict[Key, Tensor]) -> None:
        """Outputs have the observations along their first axis, and may be overwritten after this returns."""

    def merge(self, gather: Gather) -> None:
        """Take in what the other ranks' consumers have."""

    def result(self) -> R: ...


def run[R](job: Job, consumer_for: Callable[[Plan], Consumer[R]], in_order: bool = False) -> R:
    """`in_order` says that the consumer has to put batches back into data order."""
    source, options, team = job.source, job.options, job.team
    survey = source.survey()
    sequencing = find_sequencing(source, survey, job.network, job.traits, options)
    copies = Copies(
        job.network, job.traits, list(dict.fromkeys([*source.inputs, *sequencing.auxiliary])), source.device, options
    )
    with (
        environment.keeping_device_random_state(copies.device),
        precision.at_precision(copies.device, options.compute_precision),
        closing(Progress(source.own_count, False if team and team.rank else options.progress)) as progress,
    ):
        # A stochastic model then draws as it would in a plain loop.
        with environment.keeping_random_state(), environment.keeping_device_random_state(copies.device):
            prepared = prepare(job, copies, survey, sequencing, in_order)
            if team:
                check_same_outputs(prepared, team)
        del survey
        _log.info("%s", prepared.plan, extra={"plan": prepared.plan})
        plan = prepared.plan
        if team:
            team.device, plan = plan.device, replace(plan, varied=any(team.gather(plan.varied)))
        consumer, pace = consumer_for(plan), Pace(plan.device)

        def consume(batch: Batch, outputs: dict[Key, Tensor]) -> None:
            consumer.add(batch, outputs)
            pace.step()
            progress.advance(len(batch))
            if team:
                team.check()

        batching = prepared.plan.batching
        _each_batch(prepared, batching.batches(source.chunks(batching.chunk_size)), consume)
        if team:
            source.merge(team.gather)
            consumer.merge(team.gather)
        return consumer.result()


def _each_batch(
    prepared: Prepared, batches: Iterator[Batch], consume: Callable[[Batch, dict[Key, Tensor]], None]
) -> None:
    plan, most = prepared.plan, MANY

    def run_eagerly(batch: Batch) -> None:
        """After running out of memory, this and all later batches go in smaller parts."""
        nonlocal most
        while True:
            part = batch if len(batch) <= most else batch[:most]
            try:
                outputs = outputs_of(prepared.eager, part, plan.outputs)
            except torch.OutOfMemoryError:
                if len(part) <= prepared.eager.smallest or not plan.independent:
                    raise
                most = len(part) // 2
                _log.info("out of memory: going on with at most %d observations a call", most)
                continue
            consume(part, outputs)
            if part is batch:
                return
            batch = batch[most:]

    def attempt(batch: Batch) -> tuple[Batch, dict[Key, Tensor] | None]:
        if prepared.fast and most == MANY:
            # Whatever goes wrong here, the model itself decides: it gives the outputs, or raises its own error.
            with suppress(Exception):
                return batch, outputs_of(prepared.fast, batch, plan.outputs)
        return batch, None

    if prepared.first and (head := next(batches, None)):
        if len(head) == len(prepared.first[0]):
            consume(head, prepared.first[1])
        else:
            batches = chain([head], batches)
    workers, is_large = plan.tuning.workers, plan.sample.nbytes * plan.tuning.batch_size > _LARGE_BATCH_BYTES
    with threads.alone(workers > 1), threads.mapped(attempt, batches, workers, ahead=2 if is_large else 4) as results:
        for batch, outputs in results:
            if outputs:
                consume(batch, outputs)
            else:
                run_eagerly(batch)
