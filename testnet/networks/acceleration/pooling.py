"""Max pooling on a CPU, without the indices that torch works out."""

from collections.abc import Sequence

import torch
from torch import Tensor

from testnet.networks.acceleration import kernels
from testnet.networks.tape import Step


def pooling_windows(step: Step) -> list[tuple[int, int, int]] | None:
    axes = int(step.name[-2])
    size = kernels.per_axis(step.argument(1, "kernel_size"), axes)
    stride = kernels.per_axis(step.argument(2, "stride") or size, axes)
    padding = kernels.per_axis(step.argument(3, "padding", 0), axes)
    windows = list(zip(size, stride, padding, strict=True))
    plain = set(kernels.per_axis(step.argument(4, "dilation", 1), axes)) == {1} and not step.argument(5, "ceil_mode")
    small = all(2 * pad < width <= 4 for width, _, pad in windows)
    return windows if plain and small and len(step.reads[0].shape) == axes + 2 else None


def max_pool(x: Tensor, windows: Sequence[tuple[int, int, int]]) -> Tensor:
    """Max pooling as maxima of strided views, an axis at a time.

    `windows` has the size, stride and padding for each axis after the channels.
    """
    for axis, (size, stride, padding) in enumerate(windows, start=2):
        length, before = x.shape[axis], (slice(None),) * axis
        count = (length + 2 * padding - size) // stride + 1
        whole, partial = [], []
        for offset in range(-padding, size - padding):
            first, last = max(0, -(offset // stride)), min(count, (length - 1 - offset) // stride + 1)
            view = x[(*before, slice(offset + first * stride, offset + (last - 1) * stride + 1, stride))]
            if (first, last) == (0, count):
                whole.append(view)
            elif first < last:
                partial.append((slice(first, last), view))
        x = torch.maximum(whole[0], whole[-1])
        for span, view in [*((slice(None), view) for view in whole[1:-1]), *partial]:
            part = x[(*before, span)]
            torch.maximum(part, view, out=part)
    return x
