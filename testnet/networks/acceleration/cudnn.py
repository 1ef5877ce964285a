"""The CUDA kernels that stand in for a convolution and the steps after it."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from testnet.networks.acceleration.kernels import Activation, Geometry, channels_last, geometry_of
from testnet.networks.tape import CONVOLUTIONS, Step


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


class PlainConvolution:
    """activation(conv(x) + residual) in the input's own order. Of activations it has ReLU."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        input_shape: Sequence[int],
        geometry: Geometry,
        activation: Activation,
    ) -> None:
        self._weight = weight.detach()
        self._bias = None if bias is None else bias.detach().contiguous()
        self._geometry = (tuple(geometry.stride), tuple(geometry.padding), tuple(geometry.dilation), geometry.groups)
        self._rectifies = activation.name == "relu"

    def __call__(self, x: Tensor, residual: Tensor | None = None, overwrite: bool = False) -> Tensor:
        convolve = torch.conv2d if x.ndim == 4 else torch.conv3d
        y = convolve(x.to(self._weight.dtype), self._weight, self._bias, *self._geometry)
        y = y if residual is None else y.add_(residual)
        return y.relu_() if self._rectifies else y


class Convolution(PlainConvolution):
    """The same in channels-last order, which tensor cores work in, and with ReLU in one kernel."""

    def __init__(self, weight: Tensor, *options: Any) -> None:
        super().__init__(channels_last(weight), *options)
        self._may_fuse = self._rectifies and self._geometry[-1] == 1
        self._precision: str = torch.backends.cudnn.conv.fp32_precision  # type: ignore[attr-defined]

    def __call__(self, x: Tensor, residual: Tensor | None = None, overwrite: bool = False) -> Tensor:
        x = channels_last(x.to(self._weight.dtype))
        shapes = tuple(each.shape for each in (x, self._weight, residual) if each is not None)
        if self._may_fuse and _keeps_nan(shapes, self._geometry, x.dtype, x.device, self._precision):
            return _rectified(x, self._weight, self._bias, residual, *self._geometry)
        return super().__call__(x, residual)


def kind_for(steps: Sequence[Step]) -> Callable[..., PlainConvolution]:
    """With channels last, cuDNN compiles for each depthwise layer: a quarter of a second, in every process."""
    convolutions = (step for step in steps if step.name in CONVOLUTIONS and len(step.args) > 1)
    is_depthwise = any(step.reads[1].shape[1] == 1 < geometry_of(step).groups for step in convolutions)
    return PlainConvolution if is_depthwise else Convolution
