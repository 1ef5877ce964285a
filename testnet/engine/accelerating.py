"""Build the faster way to call a network, and check it against the network itself."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from queue import SimpleQueue

import torch
from torch import Tensor

from testnet.core import threads
from testnet.core.batch import Batch, Column, Key
from testnet.engine.agreement import agree
from testnet.engine.calling import Caller
from testnet.engine.outputs import Output, outputs_of
from testnet.engine.trial import Copies, Trial, Watched
from testnet.engine.tuning import Tuning, why_not_replay
from testnet.networks.acceleration.fusion import NotReplayable
from testnet.networks.acceleration.recurrent import can_unpack
from testnet.networks.acceleration.replay import Replay
from testnet.networks.acceleration.routing import Routing
from testnet.networks.runner import Forward


class _Pool:
    """A copy of the network for each call that is under way."""

    def __init__(self, runners: Sequence[Forward]) -> None:
        self._free: SimpleQueue[Forward] = SimpleQueue()
        for runner in runners:
            self._free.put(runner)

    def __call__(self, inputs: Sequence[Tensor]) -> dict[Key, Tensor]:
        runner = self._free.get()
        try:
            return runner(inputs)
        finally:
            self._free.put(runner)


@dataclass(frozen=True)
class Accelerator:
    trial: Trial
    copies: Copies
    seen: Watched | None
    """The recorded call, if one is to be replayed."""
    varied: bool

    def accelerate(
        self, tuning: Tuning, batch: Batch, expected: dict[Key, Tensor], outputs: dict[Key, Output], tolerance: float
    ) -> tuple[Tuning, Caller | None, dict[Key, Tensor]]:
        """The first faster caller that gives the expected outputs for `batch`, and its own outputs for it."""
        # In another order, so that nothing remembered from a recorded call can pass for right.
        shift = int(self.seen is not None)
        inputs: dict[Key, Column] = {key: torch.as_tensor(each).roll(shift, 0) for key, each in batch.inputs.items()}
        rolled = Batch(inputs, {}, None, batch.positions.roll(shift))
        while tuning.acceleration != "none":
            try:
                with threads.alone(tuning.workers > 1):
                    caller = self._build(tuning, len(batch))
                    found = {key: each.roll(-shift, 0) for key, each in outputs_of(caller, rolled, outputs).items()}
                if all(agree(found[key], expected[key], tolerance) for key in outputs):
                    return tuning, caller, found
                reason = f"{tuning.acceleration} gave other outputs than the model"
            except NotReplayable as error:
                reason = str(error)
            except Exception as error:
                reason = f"{tuning.acceleration} raised {type(error).__name__}: {error}"
            routes = tuning.acceleration == "replay" and self.copies.device.type == "cpu"
            method = "routing" if routes else "none"
            tuning = Tuning(tuning.shared_size or tuning.batch_size, method, reason)
        return tuning, None, expected

    def _build(self, tuning: Tuning, count: int) -> Caller:
        caller, runner, tape = self.trial.eager, self.trial.runner, self.trial.seen.tape
        if tuning.acceleration == "routing":
            return replace(caller, forward=Routing(runner, tape))
        if tuning.acceleration == "threads":
            runners = [self.copies.fresh() for _ in range(tuning.workers)]
            forwards = [Routing(each, tape) if can_unpack(tape) else each for each in runners]
            return replace(caller, forward=_Pool(forwards))
        if tuning.acceleration == "compile":
            # One shape for every call, so that it compiles once. Varying sizes need another program only at 1.
            smallest = max(caller.smallest, min(2, count) if self.varied else count)
            return replace(caller, forward=runner.compiled(dynamic=self.varied or None), smallest=smallest)
        assert self.seen is not None
        if reason := why_not_replay(self.trial, self.seen):
            raise NotReplayable(reason)
        tape, smallest = self.seen.tape, max(count, caller.smallest)
        forward = Replay(tape, tuning.workers)
        return replace(caller, forward=forward, smallest=smallest, copies_inputs=tape.writes_inputs)
