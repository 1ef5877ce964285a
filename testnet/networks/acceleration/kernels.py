"""CPU kernels that stand in for convolutions and linear layers.

The oneDNN operators are private to PyTorch, so `available` looks for them first.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from testnet.networks.tape import Step

_ONEDNN: Any = torch.ops.mkldnn
_OPERATORS = (
    "_convolution_pointwise",
    "_convolution_pointwise_",
    "_linear_pointwise",
    "_reorder_convolution_weight",
    "_reorder_linear_weight",
)
SMALLEST_PRODUCT = 1 << 19
"""With fewer multiplications than this, a call to oneDNN costs more than it saves."""


def available() -> bool:
    backend: Any = torch.backends.mkldnn
    return backend.is_available() and backend.enabled and all(hasattr(_ONEDNN, name) for name in _OPERATORS)


def keep_freed_memory(nbytes: int) -> None:
    """Have glibc reuse the memory of activations, which it would otherwise map and zero anew for each layer.

    It keeps blocks up to the largest that the process has freed, to at most 32 MB. These pages are never touched.
    """
    torch.empty(min(nbytes, 31 << 20), dtype=torch.uint8, device="cpu")


@dataclass(frozen=True)
class Activation:
    """An activation as oneDNN names it."""

    name: str = "none"
    scalars: tuple[float, ...] = ()
    algorithm: str = ""

    @property
    def hides_nan(self) -> bool:
        """Whether oneDNN turns NaN into a number, where PyTorch would pass it on."""
        return self.name in ("relu", "hardtanh", "hardsigmoid") or self.scalars == (0,)


IDENTITY = Activation()


class Geometry(NamedTuple):
    padding: list[int]
    stride: list[int]
    dilation: list[int]
    groups: int


def per_axis(value: int | Sequence[int], count: int) -> list[int]:
    values = [value] if isinstance(value, int) else list(value)
    return values * count if len(values) == 1 else values


def channels_last(tensor: Tensor) -> Tensor:
    return tensor.contiguous(memory_format=torch.channels_last if tensor.ndim == 4 else torch.channels_last_3d)


def _packable(weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor | None]:
    # oneDNN reads a strided bias as if it were contiguous.
    return weight.detach(), None if bias is None else bias.detach().contiguous()


class Linear:
    """activation(x @ weight.T + bias), with the weight laid out once."""

    def __init__(self, weight: Tensor, bias: Tensor | None, rows: int, activation: Activation = IDENTITY) -> None:
        weight, self._bias = _packable(weight, bias)
        self._weight = _ONEDNN._reorder_linear_weight(weight.contiguous(), rows)
        self._activation = (activation.name, list(activation.scalars), activation.algorithm)

    def __call__(self, x: Tensor) -> Tensor:
        return _ONEDNN._linear_pointwise.default(x, self._weight, self._bias, *self._activation)


def has_quick_linear() -> bool:
    """With AVX2 alone, oneDNN's linear kernel is a quarter slower than torch's own product."""
    return torch.backends.cpu.get_cpu_capability() != "AVX2"


def linear_takes_activation(weight: Tensor, rows: int) -> bool:
    """With AVX2 a convolution of size 1 does both in one pass. It is slow to start, and slow with many inputs."""
    return has_quick_linear() or (weight.shape[1] < 384 and rows * weight.numel() >= 16 * SMALLEST_PRODUCT)


def linear(weight: Tensor, bias: Tensor | None, rows: int, activation: Activation = IDENTITY) -> Callable[..., Tensor]:
    """The quickest kernel for always this many rows."""
    if has_quick_linear():
        return Linear(weight, bias, rows, activation)
    if activation is IDENTITY:
        return partial(torch.nn.functional.linear, weight=weight, bias=bias)
    outputs, inputs = weight.shape
    geometry = Geometry([0, 0], [1, 1], [1, 1], 1)
    kernel = Convolution(weight.contiguous()[..., None, None], bias, (1, inputs, rows, 1), geometry, activation)

    def multiply(x: Tensor) -> Tensor:
        image = kernel(x.reshape(1, rows, 1, inputs).permute(0, 3, 1, 2))
        return image.permute(0, 2, 3, 1).reshape(*x.shape[:-1], outputs)

    return multiply


class Convolution:
    """activation(conv(x) + residual) in channels-last order, with the weight laid out once.

    The layout is for one shape of input. On another, each call can take fifty times as long.
    """

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        input_shape: Sequence[int],
        geometry: Geometry,
        activation: Activation = IDENTITY,
    ) -> None:
        weight, bias = _packable(weight, bias)
        self._layer = (
            _ONEDNN._reorder_convolution_weight(weight, *geometry, list(input_shape)),
            bias,
            *geometry,
        )
        self._activation = (activation.name, list(activation.scalars), activation.algorithm)

    def __call__(self, x: Tensor, residual: Tensor | None = None, overwrite: bool = False) -> Tensor:
        """With `overwrite`, the result may take the residual's memory."""
        x = channels_last(x)
        if residual is None:
            return _ONEDNN._convolution_pointwise.default(x, *self._layer, *self._activation)
        rest = (*self._layer, "add", 1.0, "relu" if self._activation[0] == "relu" else None, *self._activation[1:])
        if overwrite:
            return _ONEDNN._convolution_pointwise_.binary(channels_last(residual), x, *rest)
        return _ONEDNN._convolution_pointwise.binary(x, channels_last(residual), *rest)


def for_any_axes(
    kind: Callable[..., Callable[..., Tensor]],
    weight: Tensor,
    bias: Tensor | None,
    input_shape: Sequence[int],
    geometry: Geometry,
    activation: Activation = IDENTITY,
) -> Callable[..., Tensor]:
    """A convolution of this kind. One along a single axis sees images of height 1: only they have channels last."""
    if weight.ndim > 3:
        return kind(weight, bias, input_shape, geometry, activation)
    flat = Geometry([0, *geometry.padding], [1, *geometry.stride], [1, *geometry.dilation], geometry.groups)
    kernel = kind(weight.unsqueeze(2), bias, [*input_shape[:2], 1, input_shape[2]], flat, activation)

    def convolve(x: Tensor, residual: Tensor | None = None, overwrite: bool = False) -> Tensor:
        return kernel(x.unsqueeze(2), None if residual is None else residual.unsqueeze(2), overwrite).squeeze(2)

    return convolve


def convolution_geometry(
    weight_shape: Sequence[int], stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1
) -> Geometry | None:
    """The arguments of ``F.conv2d`` as `Convolution` takes them; None for padding that is not symmetric."""
    axes = len(weight_shape) - 2
    dilation = per_axis(dilation, axes)
    if padding == "same":
        spans = [step * (size - 1) for step, size in zip(dilation, weight_shape[2:], strict=True)]
        if any(span % 2 for span in spans):
            return None
        padding = [span // 2 for span in spans]
    return Geometry(per_axis(0 if padding == "valid" else padding, axes), per_axis(stride, axes), dilation, groups)


def geometry_of(step: Step) -> Any:
    options = {name: value for name, value in step.kwargs.items() if name != "bias"}
    return convolution_geometry(step.reads[1].shape, *step.args[3:], **options)
