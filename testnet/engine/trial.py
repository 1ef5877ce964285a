"""The first forward call: one observation alone, watched."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from testnet.core.batch import Batch, Key
from testnet.core.errors import TestnetError
from testnet.core.options import Options
from testnet.engine.calling import Caller
from testnet.engine.feeding import Feed
from testnet.networks import Network, devices, precision
from testnet.networks.recorder import Recorder, SharedWrite
from testnet.networks.runner import Runner, TensorState
from testnet.networks.tape import Tape
from testnet.networks.traits import Traits

REFUSALS = (RuntimeError, TypeError, ValueError, IndexError, AssertionError)
"""How models turn down an input."""


class Copies:
    """Makes private copies of a network, on the device and at the precision of a call."""

    def __init__(
        self, network: Network, traits: Traits, keys: Sequence[Key], data_device: torch.device, options: Options
    ) -> None:
        self._arguments = (network, traits.parameters, keys)
        self._unused: Runner | None = Runner(*self._arguments)
        tensors, own_dtype = self._unused.tensors, self._unused.dtype
        homes = [each.device for each in [each for each in tensors if isinstance(each, nn.Parameter)] or tensors]
        # What a plain function holds cannot all be found, so it stays where it is.
        movable = isinstance(network.module, nn.Module) and not any(map(devices.is_quantized, self._unused.modules))
        needs_float64 = own_dtype == torch.float64 and options.compute_precision == "auto"
        movable &= not (needs_float64 and torch.backends.mps.is_available())
        self.device = devices.choose_device(
            options.execution_environment, homes or [data_device], movable, options.distributed
        )
        self._move_to = None if self.device in homes else self.device
        self._autocast = precision.autocast(self.device, options.compute_precision)
        recast = options.compute_precision in ("float32", "tf32") or own_dtype == torch.float64
        self._cast_to = torch.float32 if recast and options.compute_precision != "auto" else None
        self.dtype = own_dtype if own_dtype and own_dtype.is_complex else self._cast_to or own_dtype
        if (tensors and self._move_to) or self.dtype != own_dtype:
            self._unused = None
        self.shares_weights = True
        self.needs_gradients = False

    def fresh(self) -> Runner:
        runner, self._unused = self._unused, None
        runner = runner or Runner(*self._arguments, self._move_to, self._cast_to, self.shares_weights)
        runner.autocast = self._autocast and (self.device.type, self._autocast)
        runner.needs_gradients = self.needs_gradients
        try:
            runner.set_evaluation_mode()
        except SharedWrite:
            self.shares_weights = False
            return self.fresh()
        return runner


@dataclass(frozen=True)
class Watched:
    """A forward call, and what was seen of it."""

    outputs: dict[Key, Tensor]
    tape: Tape
    recorder: Recorder
    changed_tensors: bool
    """Whether the model kept tensors from the call."""
    changed_others: bool
    """Whether it changed any other attribute, such as a counter."""


def watch(runner: Runner, caller: Caller, batch: Batch) -> Watched:
    recorders = []

    def forward(inputs: Sequence[Tensor]) -> dict[Key, Tensor]:
        recorders.append(Recorder(inputs, runner.shared_storages, runner.tensors, runner.autocast))
        with recorders[0]:
            outputs = runner(inputs)
        recorders[0].finish(outputs)
        return outputs

    before = runner.state()
    outputs = replace(caller, forward=forward, copies_inputs=True)(batch)
    changed: list[Any] = [value for key, value in runner.state().items() if before.get(key) != value]
    tensors = [isinstance(value, TensorState) for value in changed]
    return Watched(outputs, recorders[0].tape, recorders[0], any(tensors), not all(tensors))


@dataclass(frozen=True)
class Trial:
    runner: Runner
    caller: Caller
    batch: Batch
    seen: Watched

    @property
    def eager(self) -> Caller:
        return replace(self.caller, copies_inputs=not self.is_transparent or self.seen.tape.writes_inputs)

    @property
    def can_run_twice_at_once(self) -> bool:
        """Whether two copies share nothing that a call changes. A plain function may well."""
        return isinstance(self.runner.model, nn.Module) and not self.may_keep_state and not self.runner.has_hooks()

    @property
    def may_keep_state(self) -> bool:
        return self.seen.changed_tensors or self.seen.changed_others or self.seen.tape.writes_constants

    @property
    def is_transparent(self) -> bool:
        """Whether the tape shows all that any call of the model does."""
        return not self.seen.tape.obstacle and not self.seen.changed_others


def try_alone(copies: Copies, feeds: dict[Key, Feed], batch: Batch, smallest: int, may_repeat: bool) -> Trial:
    """Find the terms on which the model takes one observation."""
    first_error = None
    while True:
        runner = copies.fresh()
        caller = Caller(runner, feeds, copies.device, smallest)
        try:
            seen = watch(runner, caller, batch)
        except SharedWrite:
            copies.shares_weights = False
        except TestnetError:
            raise
        except REFUSALS as error:
            first_error = first_error or error
            if "require grad" in str(error) and not copies.needs_gradients:
                copies.needs_gradients, first_error = True, None
            elif may_repeat and smallest == 1 and "type" not in str(error):
                smallest = 2  # such as a model that calls squeeze() before its last layer
            else:
                raise first_error from first_error.__cause__
        else:
            # A model may reuse the memory of its outputs in its next call.
            outputs = {key: output.clone() for key, output in seen.outputs.items()}
            return Trial(runner, caller, batch, replace(seen, outputs=outputs))
