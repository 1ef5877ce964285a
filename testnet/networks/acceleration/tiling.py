"""Wide convolutions with fewer multiplications: Winograd's way for short kernels, and Fourier's for long ones.

Both cut the input into overlapping tiles, and give a tile's outputs as A (G weight × B tile), where × is elementwise.
It is for CPUs with AVX2 alone, on which the transforms, by torch's product, are as quick as oneDNN's kernels.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, reduce
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from testnet.networks.acceleration import kernels
from testnet.networks.acceleration.averaging import averaged
from testnet.networks.acceleration.kernels import Activation, Geometry
from testnet.networks.acceleration.uses import Uses
from testnet.networks.tape import CONVOLUTIONS, Step, Tape

_POINTS = (0, 1, -1, 0.5, -2)
"""Those that round least. With more of them, float32 would lose a digit."""
_TILE_SIZES = (4, 5, 6, 16, 24, 32, 48, 64, 128)
# In multiplications, as measured with AVX2: moving an element into or out of a tile, and fetching a weight.
_COPY, _FETCH = 60, 25
_WORTHWHILE = 0.85
_MOST_WEIGHTS = 1 << 24
_WIDEST_RANGE = 1000
"""Tiles round in proportion to their largest input, which may be this many times the usual one."""
# Tiles go through in pieces that stay in the cache, but of enough tiles to repay fetching the weights.
_PIECE_ELEMENTS, _FEWEST_TILES = 1 << 20, 256


class Tiling(NamedTuple):
    """A, G and B, along one axis."""

    to_outputs: Tensor
    of_weights: Tensor
    of_inputs: Tensor


@cache
def _along(size: int, width: int) -> Tiling:
    """For tiles of this size, and a kernel of this width."""
    outputs = size - width + 1
    if size <= len(_POINTS) + 1:  # polynomials, evaluated at the points and at infinity
        a, g, b = (np.vstack([np.vander(_POINTS[: size - 1], n, True), np.eye(n)[-1]]) for n in (outputs, width, size))
        b = np.linalg.inv(b).T
    else:  # each complex product as three real ones
        angles = 2 * np.pi / size * np.outer(np.arange(size // 2 + 1), np.arange(size))
        ends, cos, sin = np.cos(angles[[0, -1]]), np.cos(angles[1:-1]), np.sin(angles[1:-1])
        a = np.vstack([ends / 2, cos - sin, -sin, -cos])[:, :outputs] * 2 / size
        g, b = np.vstack([ends, cos, sin - cos, cos + sin])[:, :width], np.vstack([ends, cos - sin, cos, -sin])
    return Tiling(*(torch.from_numpy(each.copy()) for each in (a.T, g, b)))


def choose_tilings(tape: Tape, steps: list[Step], calls: int = 1) -> dict[Step, list[Tiling]]:
    """Of the convolutions that gain by tiles, and may have them: one for each axis. `calls` are taken as one."""
    if tape.obstacle or tape.device.type != "cpu" or kernels.has_quick_linear():
        return {}
    convolutions = (step for step in steps if step.name in CONVOLUTIONS)
    best = {step: tilings for step in convolutions if (tilings := _quickest(step, calls))}
    allowed = averaged(Uses(tape, steps)) if best else ()
    return {step: tilings for step, tilings in best.items() if step.results[0] in allowed}


def _quickest(step: Step, calls: int) -> list[Tiling] | None:
    if len(step.args) < 2:
        return None
    geometry = kernels.geometry_of(step)
    (outputs, inputs, *widths), result = step.reads[1].shape, step.results[0].shape
    if {*geometry.stride, *geometry.dilation, geometry.groups} != {1} or len(result) != len(widths) + 2:
        return None

    def cost(tilings: list[Tiling]) -> float:
        tiles = result[0] * math.prod(_counts(tilings, result[2:]))
        kept, products, taken = (math.prod(each) for each in zip(*map(_sizes, tilings), strict=True))
        if products * inputs * outputs > _MOST_WEIGHTS:
            return math.inf
        transforms = (taken * inputs + kept * outputs) * (products + _COPY)
        return tiles * transforms + (tiles + _FETCH / calls) * products * inputs * outputs

    choices = [
        [_along(size if width > 1 else 1, width) for width in widths] for size in _TILE_SIZES if 1 < max(widths) < size
    ]
    best = min(choices, key=cost, default=None)
    return best if best and cost(best) < _WORTHWHILE * math.prod(result) * inputs * math.prod(widths) else None


def _sizes(tiling: Tiling) -> tuple[int, int, int]:
    """A tile's outputs, products and inputs."""
    return len(tiling.to_outputs), len(tiling.of_inputs), tiling.of_inputs.shape[1]


def _counts(tilings: Sequence[Tiling], extents: Sequence[int]) -> list[int]:
    return [-(-extent // len(each.to_outputs)) for each, extent in zip(tilings, extents, strict=True)]


class TiledConvolution:
    """activation(conv(x) + residual), of which it has ReLU.

    An input far larger than those of the first call, which is the one that is checked, would spoil its whole tile.
    Such a call goes to the kernel that `direct` makes.
    """

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        result: Sequence[int],
        sides: Sequence[tuple[int, int]],
        activation: Activation,
        tilings: Sequence[Tiling],
        direct: Callable[[], Callable[..., Tensor]],
    ) -> None:
        self._direct = cache(direct)
        self._limit: float | None = None
        a, g, b = (reduce(torch.kron, each) for each in zip(*tilings, strict=True))
        self._sizes, self._result = list(map(_sizes, tilings)), result
        self._counts, self._rectifies = _counts(tilings, result[2:]), activation.name == "relu"
        self._to_outputs, self._of_inputs = a.float(), b.float()
        self._covered = [count * kept for count, (kept, *_) in zip(self._counts, self._sizes, strict=True)]
        self._sides = [
            (before, after + covered - extent)
            for (before, after), covered, extent in zip(sides, self._covered, result[2:], strict=True)
        ]
        usual = max(_FEWEST_TILES, _PIECE_ELEMENTS // (len(b) * sum(weight.shape[:2])))
        self._pieces, tiles = _pieces([result[0], *self._counts], usual)
        # All the products are one convolution of size 1, with a group for each.
        weight = (g.float() @ weight.detach().flatten(2).flatten(0, 1).T).view(-1, weight.shape[1], 1, 1)
        if bias is not None:
            bias = torch.outer(a.pinverse().sum(1), bias.detach().double()).float().flatten()
        shape = (1, len(b) * weight.shape[1], tiles, 1)
        self._multiply = kernels.Convolution(weight, bias, shape, Geometry([0, 0], [1, 1], [1, 1], len(b)))

    def __call__(self, x: Tensor, residual: Tensor | None = None, overwrite: bool = False) -> Tensor:
        given, x = x, kernels.padded(x, self._sides).movedim(1, -1).contiguous()
        if self._limit is None:
            sample = x.view(-1)[:: x.numel() >> 13 | 1]
            self._limit = _WIDEST_RANGE * sample[sample != 0].abs().median().item()
        if not all(abs(each.item()) < self._limit for each in x.aminmax()):
            return self._direct()(given, residual, overwrite)
        count, channels, *extents = self._result
        y = outputs = x.new_empty(count, *self._covered, channels)
        for axis, (kept, _, size) in enumerate(self._sizes, start=1):
            x, outputs = x.unfold(axis, size, kept), outputs.unfold(axis, kept, kept)
        x, outputs = x.movedim(len(extents) + 1, -1), outputs.movedim(len(extents) + 1, -1)
        for piece in self._pieces:
            place = outputs[piece]
            found = self._convolve(x[piece]).view(place.shape)
            if self._rectifies and residual is None:
                torch.clamp_min(found, 0, out=place)
            else:
                place.copy_(found)
        y = y[:, *map(slice, extents)].movedim(-1, 1)
        if residual is None:
            return y
        y = y.add_(residual)
        return y.relu_() if self._rectifies else y

    def _convolve(self, x: Tensor) -> Tensor:
        """From tiles, with their channels last, to their outputs."""
        x = x.reshape(-1, self._of_inputs.shape[1], x.shape[-1])
        tiles, products = len(x), len(self._of_inputs)
        x = torch.bmm(self._of_inputs.expand(tiles, -1, -1), x)
        y = self._multiply(x.view(1, tiles, 1, -1).movedim(-1, 1)).movedim(1, -1).reshape(tiles, products, -1)
        return torch.bmm(self._to_outputs.expand(tiles, -1, -1), y)


def _pieces(counts: Sequence[int], usual: int) -> tuple[list[tuple[slice, ...]], int]:
    """Cut a grid of tiles into pieces of about `usual`: their indices, and the tiles in each.

    The kernel is for one size, so the last piece may overlap the one before it.
    """
    spans, tiles = [], 1
    for axis, count in enumerate(counts):
        aim = min(count, max(1, usual // math.prod(counts[axis + 1 :])))
        *_, size = min((-count % each, abs(each - aim), each) for each in range(-(-aim // 2), min(count, 2 * aim) + 1))
        spans.append([slice(start, start + size) for start in (*range(0, count - size, size), count - size)])
        tiles *= size
    return list(product(*spans)), tiles
