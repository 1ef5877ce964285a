"""Each activation with its derivative. Units lie along axis 1."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

_ATEN: Any = torch.ops.aten
_LEAK = 0.01


class Nonlinearity(NamedTuple):
    forward: Callable[[Tensor], Tensor]
    backward: Callable[[Tensor, Tensor, Tensor], Tensor]
    """From the gradient by its output, its input and its output, to the gradient by its input."""
    initializer: str


_LEAKY = Nonlinearity(
    lambda z: functional.leaky_relu(z, _LEAK),
    lambda d, z, a: _ATEN.leaky_relu_backward.default(d, z, _LEAK, False),
    "he",
)
ACTIVATIONS = {
    "linear": Nonlinearity(lambda z: z, lambda d, z, a: d, "glorot"),
    "sigmoid": Nonlinearity(torch.sigmoid, lambda d, z, a: _ATEN.sigmoid_backward.default(d, a), "glorot"),
    "relu": Nonlinearity(torch.relu, lambda d, z, a: d.mul_(a.sign()), "he"),
    "tanh": Nonlinearity(torch.tanh, lambda d, z, a: _ATEN.tanh_backward.default(d, a), "glorot"),
    "softmax": Nonlinearity(lambda z: z.softmax(1), lambda d, z, a: a * (d - (d * a).sum(1, keepdim=True)), "glorot"),
    "lrelu": _LEAKY,
    "prelu": _LEAKY,
    "elu": Nonlinearity(lambda z: functional.elu(z, _LEAK), lambda d, z, a: d.where(z > 0, d * (a + _LEAK)), "he"),
    "gelu": Nonlinearity(functional.gelu, lambda d, z, a: _ATEN.gelu_backward.default(d, z), "he"),
}
