"""The one loop: batches from a source, through the network, to a consumer."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from itertools import chain
from typing import Protocol, TypeVar

from torch import Tensor

from testnet.core import threads
from testnet.core.batch import Batch, Key
from testnet.engine.outputs import outputs_of
from testnet.engine.plan import Job, Plan, Prepared
from testnet.engine.planning import prepare
from testnet.engine.progress import Progress
from testnet.engine.sequences import find_sequencing
from testnet.engine.trial import Copies
from testnet.networks import environment

R_co = TypeVar("R_co", covariant=True)
_log = logging.getLogger("testnet")


class Consumer(Protocol[R_co]):
    def add(self, batch: Batch, outputs: dict[Key, Tensor]) -> None:
        """Outputs have the observations along their first axis, and may be overwritten after this returns."""

    def result(self) -> R_co: ...


def run(job: Job, consumer_for: Callable[[Plan], Consumer[R_co]], in_order: bool = False) -> R_co:
    """`in_order` says that the consumer has to put batches back into data order."""
    source, options = job.source, job.options
    survey = source.survey()
    sequencing = find_sequencing(source, survey, job.network, job.traits, options)
    copies = Copies(
        job.network, job.traits, list(dict.fromkeys([*source.inputs, *sequencing.auxiliary])), source.device, options
    )
    with (
        environment.keeping_device_random_state(copies.device),
        environment.at_precision(copies.device, options.compute_precision),
        closing(Progress(source.count, options.progress)) as progress,
    ):
        # A stochastic model then draws as it would in a plain loop.
        with environment.keeping_random_state(), environment.keeping_device_random_state(copies.device):
            prepared = prepare(job, copies, survey, sequencing, in_order)
        del survey
        _log.info("%s", prepared.plan, extra={"plan": prepared.plan})
        consumer = consumer_for(prepared.plan)

        def consume(batch: Batch, outputs: dict[Key, Tensor]) -> None:
            consumer.add(batch, outputs)
            progress.advance(len(batch))

        batching = prepared.plan.batching
        _each_batch(prepared, batching.batches(source.chunks(batching.chunk_size)), consume)
        return consumer.result()


def _each_batch(
    prepared: Prepared, batches: Iterator[Batch], consume: Callable[[Batch, dict[Key, Tensor]], None]
) -> None:
    plan = prepared.plan

    def attempt(batch: Batch) -> tuple[Batch, dict[Key, Tensor] | None]:
        if prepared.fast:
            # Whatever goes wrong here, the model itself decides: it gives the outputs, or raises its own error.
            with suppress(Exception):
                return batch, outputs_of(prepared.fast, batch, plan.outputs)
        return batch, None

    if prepared.first:
        head = next(batches)
        if len(head) == len(prepared.first[0]):
            consume(head, prepared.first[1])
        else:
            batches = chain([head], batches)
    with threads.alone(plan.tuning.workers > 1), threads.mapped(attempt, batches, plan.tuning.workers) as results:
        for batch, outputs in results:
            consume(batch, outputs or outputs_of(prepared.eager, batch, plan.outputs))
