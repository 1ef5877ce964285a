"""Choose the size of forward calls and a faster way to make them, from shapes and hardware alone."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from testnet.core.batch import Batch, Key
from testnet.core.options import DEFAULT_BATCH_SIZE, Options
from testnet.engine.calling import Caller
from testnet.engine.outputs import Output, agree
from testnet.engine.trial import Copies, Trial, Watched
from testnet.networks.acceleration import kernels, threads
from testnet.networks.acceleration.fusion import NotReplayable
from testnet.networks.acceleration.replay import Replay
from testnet.networks.acceleration.routing import Routing
from testnet.networks.acceleration.sizing import Cost
from testnet.networks.acceleration.uses import memory_order_hazard

# Preparing a faster path costs about one more call, and half a millisecond for each layer.
_FEWEST_CALLS = 4
_FEWEST_MULTIPLICATIONS_PER_LAYER = 5e7
_MOST_WEIGHTS = 1 << 29
"""The kernels hold a second copy of the weights."""


@dataclass(frozen=True)
class Tuning:
    batch_size: int
    acceleration: str = "none"
    """"replay", "routing", "compile" or "none"."""
    reason: str | None = None
    """Why it is not "replay" under acceleration="auto", or not "compile" when that was asked for."""
    workers: int = 1


def choose_tuning(trial: Trial, copies: Copies, count: int, options: Options) -> Tuning:
    if options.acceleration != "auto":
        return Tuning(min(count, options.plain_batch_size), options.acceleration)
    cost, cores = Cost.of(trial.seen.tape), torch.get_num_threads()
    most = options.mini_batch_size or count
    if not trial.is_transparent and not cost.layers:
        most = options.plain_batch_size  # the tape does not show how much memory a call takes

    def sized(sharing: int) -> int:
        size = max(trial.caller.smallest, min(count, most, cost.batch_size(copies.device, sharing)))
        return size if size == most else math.ceil(count / math.ceil(count / size))

    size = sized(1)
    kernels.keep_freed_memory(4 * size * cost.largest_bytes)
    if reason := _why_not_kernels(trial, copies, cost, count, size):
        return Tuning(sized(cores), "none", reason)
    if reason := why_not_replay(trial, trial.seen):
        # Such a model may keep buffers that are sized for the usual mini-batch.
        return Tuning(min(sized(cores), options.mini_batch_size or 8 * DEFAULT_BATCH_SIZE), "routing", reason)
    if count >= _FEWEST_CALLS * size * cores and threads.can_split():
        return Tuning(size, "replay", workers=cores)
    return Tuning(size, "replay")


def _why_not_kernels(trial: Trial, copies: Copies, cost: Cost, count: int, size: int) -> str | None:
    runner = trial.runner
    if copies.device.type != "cpu" or runner.dtype != torch.float32 or runner.autocast or not kernels.available():
        return "the kernels need float32 on a CPU with oneDNN"
    if not cost.layers:
        return "it shows no convolution or linear layer"
    if runner.needs_gradients or not copies.shares_weights or trial.seen.tape.writes_constants:
        return "it takes gradients, or writes to its own weights or buffers"
    if cost.weights > _MOST_WEIGHTS:
        return "a second copy of its weights would be too large"
    if count < _FEWEST_CALLS * size or count * cost.multiplications < _FEWEST_MULTIPLICATIONS_PER_LAYER * cost.layers:
        return "there is too little data to repay the preparation"
    return memory_order_hazard(trial.seen.tape)


def why_not_replay(trial: Trial, seen: Watched) -> str | None:
    if trial.runner.has_hooks():
        return "it has hooks, which must see every call"
    if seen is not trial.seen:
        if seen.changed_others:
            return "it changes its own attributes"
        if not all(
            each.constant is not None and trial.seen.recorder.has_seen(each.constant) for each in seen.tape.constants
        ):
            return "it uses other tensors in each call"
    return seen.tape.obstacle


def accelerate(
    tuning: Tuning,
    trial: Trial,
    seen: Watched | None,
    batch: Batch,
    expected: dict[Key, Tensor],
    outputs: dict[Key, Output],
    tolerance: float,
) -> tuple[Tuning, Caller | None, dict[Key, Tensor]]:
    """The first faster caller that gives the expected outputs for `batch`, and its own outputs for it."""
    while tuning.acceleration != "none":
        try:
            with threads.alone(tuning.workers > 1):
                caller = _build(tuning, trial, seen)
                # In another order, so that nothing remembered from the recorded call can pass for right.
                rolled = _rolled(batch)
                raw = caller(rolled)
            found = {key: each.observations(raw[key], rolled, len(batch)).roll(-1, 0) for key, each in outputs.items()}
            if all(agree(found[key], expected[key], tolerance) for key in outputs):
                return tuning, caller, found
            reason = f"{tuning.acceleration} gave other outputs than the model"
        except NotReplayable as error:
            reason = str(error)
        except Exception as error:
            reason = f"{tuning.acceleration} raised {type(error).__name__}: {error}"
        method = "routing" if tuning.acceleration == "replay" else "none"
        tuning = replace(tuning, acceleration=method, reason=reason, workers=1)
    return tuning, None, expected


def _build(tuning: Tuning, trial: Trial, seen: Watched | None) -> Caller:
    if tuning.acceleration == "routing":
        return replace(trial.caller, forward=Routing(trial.runner))
    if tuning.acceleration == "compile":
        # One shape for every call, so that it compiles once.
        return replace(trial.caller, forward=trial.runner.compiled(), smallest=tuning.batch_size)
    assert seen is not None
    if reason := why_not_replay(trial, seen):
        raise NotReplayable(reason)
    return replace(
        trial.caller,
        forward=Replay(seen.tape),
        smallest=tuning.batch_size,
        copies_inputs=seen.tape.writes_inputs,
    )


def _rolled(batch: Batch) -> Batch:
    inputs = {key: each.roll(1, 0) for key, each in batch.inputs.items()}
    return Batch(inputs, {}, None, batch.positions.roll(1, 0))
