"""Run the model's own code, with its convolutions and linear layers sent to faster kernels.

This is for models whose calls a tape cannot stand for: those with hooks, or that branch on their data.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from testnet.core.batch import Key
from testnet.networks.acceleration import kernels
from testnet.networks.acceleration.recurrent import can_unpack, packed_lstm
from testnet.networks.copying import is_plain
from testnet.networks.recorder import operation_name
from testnet.networks.runner import Runner
from testnet.networks.tape import Tape

_CONVOLUTIONS = (torch.conv1d, torch.conv2d, torch.conv3d)


class Routing(TorchFunctionMode):
    def __init__(self, runner: Runner, tape: Tape) -> None:
        super().__init__()
        self._runner, self._unpacks = runner, can_unpack(tape)
        # Unseen steps may hold a group norm, which needs the usual order.
        self._keeps_order = tape.has_unseen_steps
        self._routes_linear = kernels.has_quick_linear()
        self._own = {id(tensor) for tensor in runner.tensors if tensor.dtype == torch.float32 and is_plain(tensor)}
        self._kernels: dict[Any, tuple[Any, Callable[[Tensor], Tensor]]] = {}
        """Each with the shape that it is for."""

    def __call__(self, inputs: Sequence[Tensor]) -> dict[Key, Tensor]:
        with self:
            return self._runner(inputs)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (func is torch.nn.functional.linear or func in _CONVOLUTIONS) and not kwargs:
            if kernel := self._kernel(func, *args):
                return kernel(args[0]).contiguous() if self._keeps_order else kernel(args[0])
        elif func is torch.addmm and len(args) == 3 and not kwargs:
            if kernel := self._kernel(func, args[1], args[2], args[0]):
                return kernel(args[1])
        elif func is torch.lstm and self._unpacks and args[0].ndim == 2 and not args[7]:
            return packed_lstm(*args)
        elif operation_name(func) in kernels.GROUP_NORMS:
            return kernels.group_norm(func, *args, **(kwargs or {}))
        elif func is Tensor.view and not kwargs and not isinstance(args[1], torch.dtype):
            return args[0].reshape(*args[1:])
        return func(*args, **(kwargs or {}))

    def _kernel(
        self, func: Any, x: Tensor, weight: Tensor, bias: Tensor | None = None, *options: Any
    ) -> Callable[[Tensor], Tensor] | None:
        key = (id(weight), id(bias), func, repr(options))
        ours = id(weight) in self._own and (bias is None or id(bias) in self._own)
        weight = weight.t() if func is torch.addmm else weight
        ours &= bias is None or bias.shape == weight.shape[:1]
        plain = x.dtype == torch.float32 and is_plain(x) and x.ndim > 1 and weight.ndim > 1
        if not (ours and plain) or torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"):
            return None
        if weight.ndim == 2 and (x.numel() * weight.shape[0] < kernels.SMALLEST_PRODUCT or not self._routes_linear):
            return None
        shape = x.shape if func in _CONVOLUTIONS else None
        if key not in self._kernels or self._kernels[key][0] != shape:
            if shape is None:
                self._kernels[key] = shape, kernels.Linear(weight, bias, x.shape[:-1].numel())
            elif x.ndim == weight.ndim:
                geometry = kernels.convolution_geometry(weight.shape, *options)
                self._kernels[key] = shape, kernels.for_any_axes(kernels.Convolution, weight, bias, shape, geometry)
            else:
                return None
        return self._kernels[key][1]
