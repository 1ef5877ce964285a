"""The one loop: batches from a source, through the network, to a consumer."""

import logging
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Protocol, TypeVar

from torch import Tensor

from testnet.core.batch import Batch, Key
from testnet.core.options import Options
from testnet.datastores.source import Source
from testnet.engine.calling import Caller
from testnet.engine.plan import Plan, Prepared, prepare
from testnet.engine.progress import Progress
from testnet.engine.trial import Copies
from testnet.networks import Network, environment
from testnet.networks.acceleration import threads

R_co = TypeVar("R_co", covariant=True)
_log = logging.getLogger("testnet")


class Consumer(Protocol[R_co]):
    def add(self, batch: Batch, outputs: dict[Key, Tensor]) -> None:
        """Outputs have the observations along their first axis, and may be overwritten after this returns."""

    def result(self) -> R_co: ...


def run(network: Network, source: Source, options: Options, consumer_for: Callable[[Plan], Consumer[R_co]]) -> R_co:
    keywords = list(range(len(source.inputs))) if network.input_names else list(source.inputs)
    with environment.without_gradients():
        copies = Copies(network, keywords, source.device, options)
        with (
            environment.keeping_random_state(copies.device),
            environment.at_precision(copies.device, options.compute_precision),
            closing(Progress(len(source), options.progress)) as progress,
        ):
            with environment.keeping_random_state(copies.device):  # a stochastic model draws as in a plain loop
                prepared = prepare(network, source, copies, options)
            _log.info("%s", prepared.plan, extra={"plan": prepared.plan})
            consumer = consumer_for(prepared.plan)

            def consume(batch: Batch, outputs: dict[Key, Tensor]) -> None:
                consumer.add(batch, outputs)
                progress.advance(len(batch))

            _each_batch(prepared, source, consume)
            return consumer.result()


def _each_batch(prepared: Prepared, source: Source, consume: Callable[[Batch, dict[Key, Tensor]], None]) -> None:
    plan, size = prepared.plan, prepared.plan.tuning.batch_size

    def outputs_of(caller: Caller, batch: Batch) -> dict[Key, Tensor]:
        raw, count = caller(batch), max(len(batch), caller.smallest)
        return {key: output.observations(raw[key], batch, count) for key, output in plan.outputs.items()}

    def attempt(start: int) -> tuple[Batch, dict[Key, Tensor] | None]:
        batch = source.read(range(start, min(start + size, len(source))))
        if prepared.fast:
            # Whatever goes wrong here, the model itself decides: it gives the outputs, or raises its own error.
            with suppress(Exception):
                return batch, outputs_of(prepared.fast, batch)
        return batch, None

    with threads.mapped(
        attempt, range(size if prepared.first else 0, len(source), size), plan.tuning.workers
    ) as results:
        if prepared.first:
            consume(*prepared.first)
        for batch, outputs in results:
            consume(batch, outputs or outputs_of(prepared.eager, batch))
