"""The CUDA kernel that stands in for a convolution and the steps after it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from testnet.networks.acceleration.kernels import Activation, Geometry, channels_last


def available() -> bool:
    return bool(torch.backends.cudnn.is_available() and torch.backends.cudnn.enabled and not torch.version.hip)


def fuses(weight: Tensor, groups: int) -> bool:
    """Whether cuDNN's own bias, sum and ReLU are quicker than separate steps."""
    return groups == 1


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
        self._geometry = (geometry.stride, geometry.padding, geometry.dilation, geometry.groups)
        self._rectifies = activation.name == "relu"
        self._fuses = self._rectifies and fuses(weight, geometry.groups)

    def __call__(self, x: Tensor, residual: Tensor | None = None, overwrite: bool = False) -> Tensor:
        x = channels_last(x.to(self._weight.dtype))
        if not self._fuses:
            convolve = torch.conv2d if x.ndim == 4 else torch.conv3d
            y = convolve(x, self._weight, self._bias, *self._geometry)
            y = y if residual is None else y.add_(residual)
            return y.relu_() if self._rectifies else y
        if residual is None:
            return torch.cudnn_convolution_relu(x, self._weight, self._bias, *self._geometry)
        return torch.cudnn_convolution_add_relu(
            x, self._weight, channels_last(residual), 1, self._bias, *self._geometry
        )
