"""Choose the size of forward calls and a faster way to make them, from shapes and hardware alone."""

import math
from dataclasses import dataclass

import torch

from testnet.core import threads
from testnet.core.options import DEFAULT_BATCH_SIZE, Options
from testnet.engine.trial import Copies, Trial, Watched
from testnet.networks.acceleration import cudnn, kernels
from testnet.networks.acceleration.sizing import Cost
from testnet.networks.acceleration.uses import memory_order_hazard

# Preparing a faster path costs about one more call, and half a millisecond for each layer.
_FEWEST_CALLS = 4
_AMPLE_CALLS = 32
_FEWEST_MULTIPLICATIONS_PER_LAYER = 5e7
_AMPLE_GPU_CALLS = 12
_FEWEST_BYTES_PER_STEP = 7e5
"""A GPU saves passes over the convolutions' results. So many for each multiprocessor repay preparing a step."""
_MOST_WAITING_BYTES = 16 << 20
_MOST_WEIGHTS = 1 << 29
"""The kernels hold a second copy of the weights."""
_TOO_LITTLE = "there is too little data to repay the preparation"


@dataclass(frozen=True)
class Tuning:
    batch_size: int
    """For observations of the trial's size."""
    acceleration: str = "none"
    """"replay", "routing", "threads", "compile" or "none"."""
    reason: str | None = None
    """Why it is not "replay" under acceleration="auto", or not "compile" when that was asked for."""
    workers: int = 1
    shared_size: int | None = None
    """The batch size for calls that all cores share, should a replay prove impossible."""


@dataclass(frozen=True)
class Workload:
    count: int
    """The observations; for a stream that has not ended, a great many."""
    most: int
    """The most observations that a forward call may get."""
    fixed_size: int | None
    """The size of the batches, where it is not ours to choose."""
    varied: bool


def choose_tuning(trial: Trial, copies: Copies, work: Workload, options: Options) -> Tuning:
    count, most = work.count, work.most
    if options.acceleration != "auto":
        return Tuning(min(count, most, work.fixed_size or options.plain_batch_size), options.acceleration)
    cost, cores = Cost.of(trial.seen.tape), torch.get_num_threads()
    if not trial.is_transparent:
        # The tape may not show how much memory a call takes, and the model may keep buffers of a usual size.
        most = min(most, options.mini_batch_size or DEFAULT_BATCH_SIZE * (8 if cost.layers else 1))

    def sized(sharing: int, most: int = most) -> int:
        if work.fixed_size:
            return min(count, work.most, work.fixed_size)
        size = min(count, max(trial.caller.smallest, min(most, cost.batch_size(copies.device, sharing))))
        return size if size == most or work.varied else math.ceil(count / math.ceil(count / size))

    size = sized(1)
    if copies.device.type != "cpu":
        part = sized(1, min(most, max(2, count // _AMPLE_GPU_CALLS)))  # the first call runs twice over
        reason = _why_not_cudnn(trial, copies, cost, work) or _why_not_rewrite(trial, copies, cost, count, part)
        reason = reason or why_not_replay(trial, trial.seen)
        return Tuning(size, "none", reason) if reason else Tuning(part, "replay")
    if cost.multiplications and not work.fixed_size and not work.varied and cost.repays_packing(count):
        # The first call runs three times over, so it should be a small part of the whole.
        size = min(size, max(trial.caller.smallest, 2, count // _AMPLE_CALLS, cost.smallest_worthwhile_batch))
    kernels.keep_freed_memory(4 * size * cost.largest_bytes)
    if reason := _why_not_onednn(trial, cost) or _why_not_rewrite(trial, copies, cost, count, size):
        return Tuning(sized(cores), "none", reason)
    if size * cost.output_bytes > _MOST_WAITING_BYTES:
        cores = 1  # calls on several threads run ahead, and their outputs wait
    workers = cores if count >= _FEWEST_CALLS * size * cores and threads.can_split() else 1
    reason = "its inputs differ in shape" if work.varied else why_not_replay(trial, trial.seen)
    if not reason:
        return Tuning(size, "replay", workers=workers, shared_size=sized(cores))
    if cost.is_recurrent and cores > 1 and threads.can_split() and trial.can_run_twice_at_once:
        return Tuning(size, "threads", reason, cores)
    return Tuning(sized(cores), "routing", reason)


def _why_not_onednn(trial: Trial, cost: Cost) -> str | None:
    if trial.runner.dtype != torch.float32 or trial.runner.autocast or not kernels.available():
        return "the CPU's kernels need float32 and oneDNN"
    return None if cost.layers else "it shows no convolution, linear or recurrent layer"


def _why_not_cudnn(trial: Trial, copies: Copies, cost: Cost, work: Workload) -> str | None:
    if copies.device.type != "cuda" or not cudnn.available() or not cost.convolved_bytes:
        return "the GPU's kernels are cuDNN's convolutions"
    units = torch.cuda.get_device_properties(copies.device).multi_processor_count
    if work.count * cost.convolved_bytes < _FEWEST_BYTES_PER_STEP * units * len(trial.seen.tape.steps):
        return _TOO_LITTLE
    return "its inputs differ in shape" if work.varied else None


def _why_not_rewrite(trial: Trial, copies: Copies, cost: Cost, count: int, size: int) -> str | None:
    if trial.runner.needs_gradients or not copies.shares_weights or trial.seen.tape.writes_constants:
        return "it takes gradients, or writes to its own weights or buffers"
    if cost.weights > _MOST_WEIGHTS:
        return "a second copy of its weights would be too large"
    if count < _FEWEST_CALLS * size or count * cost.multiplications < _FEWEST_MULTIPLICATIONS_PER_LAYER * cost.layers:
        return _TOO_LITTLE
    return memory_order_hazard(trial.seen.tape)


def why_not_replay(trial: Trial, seen: Watched) -> str | None:
    if trial.runner.has_hooks():
        return "it has hooks, which must see every call"
    if seen is not trial.seen:
        if seen.changed_others:
            return "it changes its own attributes"
        constants = (each.constant for each in seen.tape.constants)
        if not all(each is not None and trial.seen.recorder.has_seen(each) for each in constants):
            return "it uses other tensors in each call"
    return seen.tape.obstacle
