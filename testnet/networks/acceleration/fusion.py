"""Rewrite a tape's steps into fewer and faster ones that compute the same."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from testnet.core import threads
from testnet.networks.acceleration import composites, cudnn, kernels
from testnet.networks.acceleration.kernels import IDENTITY, Activation
from testnet.networks.acceleration.pooling import max_pool, pooling_windows
from testnet.networks.acceleration.tiling import TiledConvolution, Tiling, choose_tilings
from testnet.networks.acceleration.uses import Uses
from testnet.networks.tape import MAYBE_VIEWS, Step, Tape, Value, are_constant, as_linear, constant_of, leaves, replaced

_PLAIN_ACTIVATIONS = {
    "relu": Activation("relu"),
    "relu6": Activation("hardtanh", (0.0, 6.0)),
    "silu": Activation("swish"),
    "hardswish": Activation("hardswish"),
    "tanh": Activation("tanh"),
}
# From finite tensors, these give finite ones.
_KEEP_FINITE = MAYBE_VIEWS | frozenset(
    """__getitem__ __iadd__ adaptive_avg_pool2d add add_ avg_pool2d batch_norm cat fused hardsigmoid interpolate
    max_pool max_pool2d mean mul pad permute relu relu_ sigmoid transpose""".split()  # noqa: SIM905
)


class NotReplayable(Exception):
    """The tape cannot be shown to stand for the model, or for this batch. The text says why."""


@dataclass
class _Layer:
    """A convolution or linear step, and the steps after it that it takes in."""

    steps: list[Step]
    weight: Tensor
    bias: Tensor | None
    scale: Tensor | None = None
    """A factor for each output channel, which the weight has yet to take."""
    residual: Value | None = None
    activation: Activation = IDENTITY
    tilings: list[Tiling] | None = None

    @property
    def result(self) -> Value:
        return self.steps[-1].results[0]

    def scaled_weight(self) -> Tensor:
        return self.weight if self.scale is None else self.weight * self.scale

    def direct_convolution(self, kind: Callable[..., Callable[..., Tensor]]) -> Callable[..., Tensor]:
        first = self.steps[0]
        dtype = first.results[0].dtype
        weight, bias = self.scaled_weight().to(dtype), None if self.bias is None else self.bias.to(dtype)
        geometry = kernels.geometry_of(first)
        return kernels.for_any_axes(kind, weight, bias, first.reads[0].shape, geometry, self.activation)


def fuse(tape: Tape, workers: int) -> list[Step]:
    """Steps that give the tape's outputs. Those that do not depend on the inputs are run here, once."""
    return _Fusion(tape, list(map(as_linear, _fold_constants(tape)))).rewrite(workers)


def _fold_constants(tape: Tape) -> list[Step]:
    changing = {value.root for step in tape.steps for value in step.written}
    changing |= {value.root for value in tape.outputs.values()}
    remaining = []
    for step in tape.steps:
        if any(value.constant is None for value in step.reads) or any(each.root in changing for each in step.results):
            remaining.append(step)
            continue
        args, kwargs = replaced((step.args, step.kwargs), Value, lambda value: value.constant)
        for value, tensor in zip(step.results, leaves(step.function(*args, **kwargs), Tensor), strict=True):
            value.constant = tensor
    return remaining


def _require_finite(tensor: Tensor) -> tuple[()]:
    if not abs(tensor.sum().item()) < 1e30:
        raise NotReplayable("it has values that are not finite")
    return ()


def _activation(step: Step) -> Activation | None:
    name = step.name.rstrip("_")
    if len(step.reads) != 1:
        return None
    if name == "hardtanh":
        return Activation(name, (step.argument(1, "min_val", -1.0), step.argument(2, "max_val", 1.0)))
    if name == "leaky_relu":
        return Activation(name, (step.argument(1, "negative_slope", 0.01),))
    if name == "gelu":
        return Activation(name, (), step.argument(1, "approximate", "none"))
    return _PLAIN_ACTIVATIONS.get(name)


class _Fusion:
    def __init__(self, tape: Tape, steps: list[Step]) -> None:
        self._tape, self._steps, self._uses = tape, steps, Uses(tape, steps)
        self._on_cpu = tape.device.type == "cpu"
        self._kind = kernels.Convolution if self._on_cpu else cudnn.kind_for(steps)
        self._tilings = choose_tilings(tape, steps)

    def rewrite(self, workers: int) -> list[Step]:
        layers: dict[Step, _Layer] = {}
        # Backwards, so that of two convolutions that meet in a sum, the later one takes it in.
        for step in reversed(self._steps):
            if layer := self._layer(step, layers):
                layers.update(dict.fromkeys(layer.steps, layer))
        for layer in layers.values():
            for value in (layer.steps[0].reads[0], layer.residual):
                if value is not None:
                    self._uses.last_read[value] = max(self._uses.last_read[value], self._uses.position[layer.steps[-1]])
        lasts = [step for step, layer in layers.items() if step is layer.steps[-1]]
        # Laying out the weights takes as long as a few calls.
        with threads.mapped(self._kernel, map(layers.__getitem__, lasts), workers, len(lasts)) as built:
            fused = dict(zip(lasts, built, strict=True))
        rewritten: list[Step] = []
        finite: set[Value] = set(self._tape.constants)
        for step in self._steps:
            if step not in layers:
                composite = composites.rebuilt(step, self._uses) if self._on_cpu else None
                rewritten.append(composite or _order_free(step, self._on_cpu))
            elif kernel := fused.get(step):
                if self._on_cpu and layers[step].activation.hides_nan:
                    rewritten.extend(_guards(kernel, finite))
                rewritten.append(kernel)
            else:
                continue
            last = rewritten[-1]
            for value in last.written:
                finite -= self._uses.aliases[value.root] - {value}
            if last.name in _KEEP_FINITE and finite.issuperset(last.reads):
                finite.update(last.results)
        return rewritten

    def _layer(self, step: Step, taken: dict[Step, _Layer]) -> _Layer | None:
        if step.name not in ("conv1d", "conv2d", "conv3d", "linear") or len(step.args) < 2:
            return None
        x, weight, bias = step.args[0], step.args[1], step.argument(2, "bias")
        if not are_constant(weight, bias) or not x.shape.numel() or weight.constant.device != self._tape.device:
            return None
        if x.dtype != torch.float32 if self._on_cpu else step.name == "linear" or x.dtype == torch.float64:
            return None
        if step.name == "linear":
            fits = len(weight.shape) == 2 and len(x.shape) > 1 and (bias is None or bias.shape == weight.shape[:1])
            if not fits or x.shape.numel() * weight.shape[0] < kernels.SMALLEST_PRODUCT:
                return None
        elif len(x.shape) != len(weight.shape):
            return None
        layer = _Layer([step], weight.constant, constant_of(bias), tilings=self._tilings.get(step))
        for absorb in (self._absorb_norm, self._absorb_sum, self._absorb_activation):
            (follower, *others) = self._uses.readers[layer.result] or [None]
            if follower and not others and follower not in taken and self._can_wait(layer, follower):
                absorb(layer, follower)
        return layer

    def _can_wait(self, layer: _Layer, follower: Step) -> bool:
        """The kernel runs in the place of its last step, so nothing may write to its operands before that."""
        start, end = self._uses.position[layer.steps[0]], self._uses.position[follower]
        own = {self._uses.position[step] for step in layer.steps}
        operands = [value for value in (layer.steps[0].reads[0], layer.residual) if value is not None]
        writes = (at for value in operands for at in self._uses.writes[value.root])
        return "out" not in follower.kwargs and not any(start < at < end and at not in own for at in writes)

    def _absorb_norm(self, layer: _Layer, step: Step) -> None:
        if step.function is not torch.nn.functional.batch_norm or step.argument(5, "training"):
            return
        names = ("running_mean", "running_var", "weight", "bias")
        statistics = [step.argument(position, name) for position, name in enumerate(names, start=1)]
        on_channels = layer.steps[0].name != "linear" or len(layer.result.shape) == 2
        if not on_channels or not are_constant(*statistics):
            return
        mean, variance, gain, shift = (None if each is None else each.constant.double() for each in statistics)
        assert mean is not None and variance is not None
        scale = (variance + step.argument(7, "eps", 1e-5)).rsqrt() * (1 if gain is None else gain)
        layer.scale = scale.float().view(-1, *[1] * (layer.weight.ndim - 1))
        layer.bias = (
            ((0 if layer.bias is None else layer.bias) - mean) * scale + (0 if shift is None else shift)
        ).float()
        layer.steps.append(step)

    def _absorb_sum(self, layer: _Layer, step: Step) -> None:
        is_sum = step.name in ("add", "add_", "__iadd__") and len(step.args) == len(step.reads) == 2 and not step.kwargs
        if not is_sum or layer.steps[0].name == "linear":
            return
        other = step.reads[step.reads[0] is layer.result]
        if (other.shape, other.dtype) != (layer.result.shape, layer.result.dtype):
            return
        if other in step.written and self._uses.read_after(other, self._uses.position[step]):
            return
        layer.residual = other
        layer.steps.append(step)

    def _absorb_activation(self, layer: _Layer, step: Step) -> None:
        activation, rows = _activation(step), layer.result.shape[:-1].numel()
        if layer.steps[0].name == "linear" and not kernels.linear_takes_activation(layer.weight, rows):
            return
        # After a sum, in tiles and on a GPU, the operator has only ReLU.
        if activation and (activation.name == "relu" or (self._on_cpu and not (layer.residual or layer.tilings))):
            layer.activation = activation
            layer.steps.append(step)

    def _kernel(self, layer: _Layer) -> Step:
        first, residual = layer.steps[0], layer.residual
        x, bias, activation = first.args[0], layer.bias, layer.activation
        direct = partial(layer.direct_convolution, self._kind)
        if first.name == "linear":
            kernel = kernels.linear(layer.scaled_weight(), bias, x.shape[:-1].numel(), activation)
        elif layer.tilings:
            weight, shape, sides = layer.scaled_weight(), layer.result.shape, kernels.geometry_of(first).sides
            kernel = TiledConvolution(weight, bias, shape, sides, activation, layer.tilings, direct)
        else:
            kernel = direct()
        if residual is None:
            return Step(kernel, "fused", (x,), {}, [layer.result])
        ours = residual.root in self._uses.made_at and residual.root is not x.root
        overwrite = ours and not self._uses.read_after(residual, self._uses.position[layer.steps[-1]])
        return Step(kernel, "fused", (x, residual, overwrite), {}, [layer.result])


def _guards(kernel: Step, finite: set[Value]) -> Iterator[Step]:
    """Steps that refuse a batch whose NaN this kernel would hide."""
    for value in kernel.reads:
        if value not in finite:
            finite.add(value)
            yield Step(_require_finite, "guard", (value,), {}, [])


def _order_free(step: Step, on_cpu: bool) -> Step:
    """The step in a form that is right, and quick, on channels-last tensors."""
    if step.name in ("view", "view_as") and step.results[0].dtype == step.reads[0].dtype:
        return Step(torch.reshape, "reshape", (step.reads[0], step.results[0].shape), {}, step.results)
    if on_cpu and step.name in kernels.GROUP_NORMS:
        return Step(partial(kernels.group_norm, step.function), step.name, step.args, step.kwargs, step.results)
    if on_cpu and step.name in ("max_pool1d", "max_pool2d", "max_pool3d") and (windows := pooling_windows(step)):
        return Step(max_pool, "max_pool", (step.reads[0], windows), {}, step.results)
    return step
