"""Size forward calls from the tape of one observation."""

import math
from dataclasses import dataclass

import torch

from testnet.networks.acceleration.tiling import choose_tilings
from testnet.networks.tape import RECURRENT, Step, Tape, as_linear

CACHE_BYTES = 2 << 20
"""What one core's largest activation should come to, so that the next layer finds it in the cache."""
MEMORY_BYTES = 256 << 20
"""What no output should pass, nor any activation on a CPU."""
UPLOAD_BYTES = 128 << 20
"""What a GPU's inputs should not pass: pinning memory is slow, and the first upload overlaps nothing."""
GPU_SHARE = 64
"""An activation may take one part in so many of a GPU's memory: a large one needs large calls to be kept busy."""
INDEXED_BYTES = 1 << 30
"""What it should not pass even so: many kernels count a tensor and their own workspace in 32 bits."""
REUSED_BYTES = 24 << 20
"""What one core's should stay under: from 32 MB on, glibc maps and zeroes new memory for each tensor."""
GRU_ROWS = 256
"""A GRU works a step at a time, so its calls need many observations."""
WEIGHT_REUSE = 512
"""The multiplications that each weight should serve in a call, to pay for fetching it from memory."""
LAYER_MULTIPLICATIONS = 2e7
"""What a layer should have to do in a call, to outweigh Python's share of it."""


@dataclass(frozen=True)
class Cost:
    """What one observation costs."""

    largest_bytes: int
    input_bytes: int
    output_bytes: int
    multiplications: int
    """Those of convolutions, linear and recurrent layers."""
    weights: int
    """Those that tiles enlarge count twice."""
    layers: int
    is_recurrent: bool
    has_lstm: bool
    has_gru: bool
    convolved_bytes: int
    """Of all the convolutions' results."""

    @classmethod
    def of(cls, tape: Tape) -> Cost:
        varying = set(tape.inputs)
        for step in tape.steps:
            if tape.obstacle or not varying.isdisjoint(step.reads):
                varying.update(step.results)
        layers = [step for step in map(as_linear, tape.steps) if _is_layer(step)]
        tiled = list(choose_tilings(tape, tape.steps, calls=8))
        recurrent = [step for step in tape.steps if step.name in RECURRENT]
        # A recurrent layer uses each of its matrices once for each step.
        matrices = [sum(each.shape.numel() for each in step.reads if each.constant is not None) for step in recurrent]
        stepwise = sum(size * step.reads[0].shape[:-1].numel() for size, step in zip(matrices, recurrent, strict=True))
        others = sum(step.results[0].shape.numel() * step.reads[1].shape[1:].numel() for step in layers)
        return cls(
            largest_bytes=max(1, *(value.nbytes for value in (*varying, *tape.outputs.values()))),
            input_bytes=max(1, sum(value.nbytes for value in tape.inputs)),
            output_bytes=sum(value.nbytes for value in tape.outputs.values()),
            multiplications=others + stepwise,
            weights=sum(step.reads[1].shape.numel() for step in layers + tiled) + sum(matrices),
            layers=len(layers) + len(recurrent),
            is_recurrent=stepwise > others,
            has_lstm=tape.uses("lstm"),
            has_gru=tape.uses("gru"),
            convolved_bytes=sum(step.results[0].nbytes for step in layers if step.name != "linear"),
        )

    def repays_packing(self, count: int) -> bool:
        """Whether so many observations use each weight often enough to pay for laying it out anew."""
        return count * self.multiplications >= 4 * WEIGHT_REUSE * self.weights

    @property
    def smallest_worthwhile_batch(self) -> int:
        """Below this, a call spends its time in Python or on fetching the weights."""
        return math.ceil(
            max(LAYER_MULTIPLICATIONS * self.layers, WEIGHT_REUSE // 4 * self.weights) / self.multiplications
        )

    def batch_size(self, device: torch.device, threads: int) -> int:
        """The observations for a call that `threads` cores share."""
        if device.type != "cpu":
            share = torch.cuda.get_device_properties(device).total_memory // GPU_SHARE if device.type == "cuda" else 0
            fitting = min(max(MEMORY_BYTES, share), INDEXED_BYTES) // self.largest_bytes
            moved = min(UPLOAD_BYTES // self.input_bytes, MEMORY_BYTES // max(1, self.output_bytes))
            return max(1, min(fitting, moved, 1 << 16))
        most = max(1, MEMORY_BYTES // self.largest_bytes)
        for_weights = math.ceil(WEIGHT_REUSE * self.weights / max(self.multiplications, 1))
        for_weights = min(for_weights, threads * REUSED_BYTES // self.largest_bytes)
        # The LSTM kernel works on one step at a time, so more of them fit.
        for_cache = threads * CACHE_BYTES * (1 + self.has_lstm) // self.largest_bytes
        return min(most, 1 << 16, max(2, for_weights, for_cache, GRU_ROWS * self.has_gru))


def _is_layer(step: Step) -> bool:
    return step.name in ("linear", "conv1d", "conv2d", "conv3d") and len(step.reads) > 1
