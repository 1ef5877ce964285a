"""CPU kernels that stand in for convolutions and linear layers.

The oneDNN operators are private to PyTorch, so `available` looks for them first.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, zip_longest
from typing import Any, NamedTuple

import torch
from torch import Tensor

from testnet.networks.tape import Step, replaced

_ONEDNN: Any = torch.ops.mkldnn
_OPERATORS = (
    "_convolution_pointwise",
    "_convolution_pointwise_",
    "_linear_pointwise",
    "_reorder_convolution_weight",
    "_reorder_linear_weight",
)
GROUP_NORMS = ("group_norm", "native_group_norm")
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
    uneven: Sequence[int] = ()
    """What "same" pads further at the end of each axis, for a kernel of even size."""

    @property
    def sides(self) -> list[tuple[int, int]]:
        return [(own, own + more) for own, more in zip_longest(self.padding, self.uneven, fillvalue=0)]

    @property
    def pads_slowly(self) -> bool:
        """With so much padding oneDNN gives up its quick kernels, as measured with AVX2."""
        return self.padding[-1] > 12 if self.dilation[-1] == 1 else self.groups > 1 and self.padding[-1] > 4


def padded(x: Tensor, sides: Sequence[tuple[int, int]]) -> Tensor:
    """With zeros before and after each axis of positions, in channels-last order."""
    return torch.nn.functional.pad(x.movedim(1, -1), (0, 0, *chain.from_iterable(reversed(sides)))).movedim(-1, 1)


def per_axis(value: int | Sequence[int], count: int) -> list[int]:
    values = [value] if isinstance(value, int) else list(value)
    return values * count if len(values) == 1 else values


def channels_last(tensor: Tensor) -> Tensor:
    return tensor.contiguous(memory_format=torch.channels_last if tensor.ndim == 4 else torch.channels_last_3d)


def group_norm(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """In the usual order. With channels last, torch loses the variance of values whose mean is large."""
    args, kwargs = replaced((args, kwargs), Tensor, Tensor.contiguous)
    return function(*args, **kwargs)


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
        options = geometry.padding, geometry.stride, geometry.dilation, geometry.groups
        self._layer = (_ONEDNN._reorder_convolution_weight(weight, *options, list(input_shape)), bias, *options)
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
    if any(geometry.uneven) or (weight.is_cpu and geometry.pads_slowly):
        sides, bare = geometry.sides, geometry._replace(padding=[0] * len(geometry.padding), uneven=())
        shape = [*input_shape[:2], *(size + sum(each) for size, each in zip(input_shape[2:], sides, strict=True))]
        unpadded = for_any_axes(kind, weight, bias, shape, bare, activation)
        return lambda x, *rest: unpadded(padded(x, sides), *rest)
    if weight.ndim > 3:
        return kind(weight, bias, input_shape, geometry, activation)
    flat = Geometry([0, *geometry.padding], [1, *geometry.stride], [1, *geometry.dilation], geometry.groups)
    kernel = kind(weight.unsqueeze(2), bias, [*input_shape[:2], 1, input_shape[2]], flat, activation)

    def convolve(x: Tensor, residual: Tensor | None = None, overwrite: bool = False) -> Tensor:
        return kernel(x.unsqueeze(2), None if residual is None else residual.unsqueeze(2), overwrite).squeeze(2)

    return convolve


def convolution_geometry(
    weight_shape: Sequence[int], stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1
) -> Geometry:
    """From the arguments of ``F.conv2d``."""
    axes = len(weight_shape) - 2
    stride, dilation = per_axis(stride, axes), per_axis(dilation, axes)
    if padding != "same":
        return Geometry(per_axis(0 if padding == "valid" else padding, axes), stride, dilation, groups)
    spans = [step * (size - 1) for step, size in zip(dilation, weight_shape[2:], strict=True)]
    return Geometry([span // 2 for span in spans], stride, dilation, groups, [span % 2 for span in spans])


def geometry_of(step: Step) -> Geometry:
    options = {name: value for name, value in step.kwargs.items() if name != "bias"}
    return convolution_geometry(step.reads[1].shape, *step.args[3:], **options)
