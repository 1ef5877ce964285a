"""The CUDA kernel that stands in for a convolution and the steps after it."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from testnet.networks.acceleration.kernels import Activation, Geometry, channels_last


def available() -> bool:
    return bool(torch.backends.cudnn.is_available() and torch.backends.cudnn.enabled and not torch.version.hip)


def _rectified(x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor | None, *geometry: Any) -> Tensor:
    if residual is None:
        return torch.cudnn_convolution_relu(x, weight, bias, *geometry)
    return torch.cudnn_convolution_add_relu(x, weight, channels_last(residual), 1, bias, *geometry)


@lru_cache(4096)
def _keeps_nan(shapes: tuple[torch.Size, ...], geometry: Any, dtype: torch.dtype, device: torch.device, _: str) -> bool:
    """cuDNN picks its kernel by shapes and precision, and does not promise that the ReLU in it passes NaN on."""
    x, weight, *residual = (channels_last(torch.full(each, torch.nan, dtype=dtype, device=device)) for each in shapes)
    return bool(_rectified(x, weight, None, next(iter(residual), None), *geometry).isnan().all())


class Convolution:
    """activation(conv(x) + residual) in channels-last order, which tensor cores work in. Of activations it has ReLU."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        input_shape: Sequence[int],
        geometry: Geometry,
        activation: Activation,
    ) -> None:
        self._weight = channels_last(weight.detach())
        self._bias = None if bias is None else bias.detach().contiguous()
        self._geometry = (tuple(geometry.stride), tuple(geometry.padding), tuple(geometry.dilation), geometry.groups)
        self._rectifies = activation.name == "relu"
        self._may_fuse = self._rectifies and geometry.groups == 1
        self._precision: str = torch.backends.cudnn.conv.fp32_precision  # type: ignore[attr-defined]

    def __call__(self, x: Tensor, residual: Tensor | None = None, overwrite: bool = False) -> Tensor:
        x = channels_last(x.to(self._weight.dtype))
        shapes = tuple(each.shape for each in (x, self._weight, residual) if each is not None)
        if self._may_fuse and _keeps_nan(shapes, self._geometry, x.dtype, x.device, self._precision):
            return _rectified(x, self._weight, self._bias, residual, *self._geometry)
        convolve = torch.conv2d if x.ndim == 4 else torch.conv3d
        y = convolve(x, self._weight, self._bias, *self._geometry)
        y = y if residual is None else y.add_(residual)
        return y.relu_() if self._rectifies else y
