"""The torch operations of one forward call, as data."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from testnet.core.batch import Key
from testnet.networks.copying import is_plain

# These may return their argument or a copy, depending on its order in memory.
MAYBE_VIEWS = frozenset({"contiguous", "flatten", "ravel", "reshape", "reshape_as", "view", "view_as"})
CONVOLUTIONS = frozenset({"conv1d", "conv2d", "conv3d"})
RECURRENT = frozenset({"lstm", "gru", "rnn_tanh", "rnn_relu"})

Autocast = tuple[str, torch.dtype] | None
"""The type of device and the dtype that it is on for."""


def under(autocast: Autocast) -> AbstractContextManager[Any]:
    return torch.autocast(*autocast) if autocast else nullcontext()


class Value:
    """A tensor at one moment of the call. An in-place operation gives the same tensor a new value."""

    __slots__ = ("_root", "constant", "dtype", "shape", "stride")

    def __init__(self, tensor: Tensor, root: Value | None = None) -> None:
        self.shape = torch.Size() if tensor.is_nested else tensor.shape
        self.stride = tensor.stride() if is_plain(tensor) else None
        self.dtype = tensor.dtype
        self._root = root
        self.constant: Tensor | None = None
        """The tensor, if it does not depend on the inputs."""

    @property
    def root(self) -> Value:
        """The first value on this memory. A reference to itself would keep a weight until the next collection."""
        return self._root or self

    @property
    def nbytes(self) -> int:
        return self.shape.numel() * self.dtype.itemsize


def constant_of(value: Value | None) -> Any:
    return None if value is None else value.constant


def are_constant(*values: Value | None) -> bool:
    """Whether all that are given are weights."""
    return all(value is None or (value.constant is not None and value.dtype.is_floating_point) for value in values)


@dataclass(eq=False)
class Step:
    """One operation, with values in the place of its tensors."""

    function: Callable[..., Any]
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: list[Value]
    written: list[Value] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.reads: list[Value] = list(leaves((self.args, self.kwargs), Value))

    def argument(self, position: int, name: str, default: Any = None) -> Any:
        return self.args[position] if position < len(self.args) else self.kwargs.get(name, default)


def as_linear(step: Step) -> Step:
    """A product with a matrix of weights as the linear layer that it is; any other step as it is."""
    if step.name not in ("addmm", "matmul", "mm") or step.kwargs or len(step.reads) != len(step.args):
        return step
    *bias, x, matrix = step.args
    if len(matrix.shape) != 2 or not are_constant(matrix, *bias) or any(len(each.shape) != 1 for each in bias):
        return step
    weight = Value(matrix.constant.T)
    weight.constant = matrix.constant.T
    return Step(nn.functional.linear, "linear", (x, weight, *bias), {}, step.results)


@dataclass
class Tape:
    inputs: list[Value]
    device: torch.device
    autocast: Autocast = None
    steps: list[Step] = field(default_factory=list)
    outputs: dict[Key, Value] = field(default_factory=dict)
    constants: list[Value] = field(default_factory=list)
    obstacle: str | None = None
    """Why the steps are not the whole of what the model does, if they are not."""
    has_unseen_steps: bool = False
    """Whether TorchScript or an extension ran operations of its own."""

    @property
    def writes_inputs(self) -> bool:
        return any(value.root in self.inputs for step in self.steps for value in step.written)

    @property
    def writes_constants(self) -> bool:
        return any(value.root.constant is not None for step in self.steps for value in step.written)

    def uses(self, name: str) -> bool:
        return any(step.name == name for step in self.steps)


def leaves(tree: Any, kind: type) -> Iterator[Any]:
    if isinstance(tree, kind):
        yield tree
    elif isinstance(tree, tuple | list | dict | slice):
        for item in tree.values() if isinstance(tree, dict) else _parts(tree):
            yield from leaves(item, kind)


def replaced(tree: Any, kind: type, replace: Callable[[Any], Any]) -> Any:
    if isinstance(tree, kind):
        return replace(tree)
    if type(tree) in (tuple, list):
        return type(tree)([replaced(item, kind, replace) for item in tree])
    if isinstance(tree, dict):
        return {key: replaced(item, kind, replace) for key, item in tree.items()}
    if isinstance(tree, slice):
        return slice(*replaced(_parts(tree), kind, replace))
    return (
        replaced(tuple(tree), kind, replace)
        if isinstance(tree, tuple | list) and not isinstance(tree, torch.Size)
        else tree
    )


def _parts(tree: Any) -> Any:
    return (tree.start, tree.stop, tree.step) if isinstance(tree, slice) else tree
