"""Record the torch operations of one ordinary forward call.

A function mode is private to its thread and leaves nothing on the module, unlike tracing with ``torch.fx``.
"""

import weakref
from collections.abc import Collection, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from testnet.core.batch import Key
from testnet.core.errors import TestnetError
from testnet.networks.copying import is_plain, storage_id
from testnet.networks.tape import MAYBE_VIEWS, Autocast, Step, Tape, Value, leaves, replaced

# What these return does not depend on a tensor's values or its order in memory.
_METADATA = frozenset(
    """size shape dim ndim ndimension numel nelement __len__ dtype device layout type element_size get_device
    requires_grad grad_fn result_type is_floating_point is_complex is_contiguous is_cpu is_cuda is_meta is_mps
    is_nested is_quantized is_sparse is_leaf __hash__ _assert_tensor_metadata sym_size _set_grad_enabled""".split()  # noqa: SIM905
)
_READERS = frozenset({"__bool__", "__float__", "__index__", "__int__", "item", "tolist"})
_RANDOM = (
    "rand",
    "bernoulli",
    "dropout",
    "multinomial",
    "normal",
    "uniform",
    "exponential",
    "poisson",
    "gumbel",
    "empty",
)
_IN_PLACE_OPERATORS = frozenset(
    f"__i{name}__" for name in ("add", "sub", "mul", "truediv", "div", "floordiv", "mod", "pow", "and", "or", "xor")
)


class SharedWrite(BaseException):
    """The model is about to write to the caller's weights. Not an Exception, so that no model catches it."""


def operation_name(function: Any) -> str:
    name = getattr(function, "__name__", "")
    if name == "__get__":
        return getattr(function.__self__, "__name__", name)
    return name.partition(".")[0].removeprefix("special_")


def _written(function: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Tensor]:
    """The tensors that a call is going to write to, by PyTorch's conventions."""
    if "out" in kwargs:
        return list(leaves(kwargs["out"], Tensor))
    if name in ("embedding", "embedding_bag") and kwargs.get("max_norm") is not None:
        return [args[1]]
    in_place = (name.endswith("_") and not name.endswith("__")) or name in _IN_PLACE_OPERATORS
    if in_place or name == "__setitem__" or kwargs.get("inplace"):
        return list(leaves(args[:1] or kwargs, Tensor))
    if getattr(getattr(function, "_schema", None), "is_mutable", False):
        return list(leaves((args, kwargs), Tensor))
    return []


class _Bypasses(TorchDispatchMode):
    """Notices the operations that a function mode never sees: those of TorchScript and of extensions."""

    happened = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which would import it, for two seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.happened = True
        return func(*args, **(kwargs or {}))


class Recorder(TorchFunctionMode):
    """Within it, operations run as usual and are added to `tape`. It keeps no intermediate tensor alive."""

    def __init__(
        self,
        inputs: Sequence[Tensor],
        shared_storages: Collection[int],
        own: Sequence[Tensor] = (),
        autocast: Autocast = None,
    ) -> None:
        super().__init__()
        self._shared_storages, self._own = shared_storages, own
        self._bypasses = _Bypasses()
        self._values: dict[int, tuple[weakref.ref[Tensor], Value]] = {}
        self._foreign: dict[Value, weakref.ref[Tensor]] = {}
        self._settled: set[Value] = set()
        """The memory whose contents follow from shapes alone, such as the positions in a sequence."""
        device = next((each.device for each in inputs if not each.is_cpu), torch.device("cpu"))
        self.tape = Tape([self._remember(tensor, Value(tensor)) for tensor in inputs], device, autocast)

    def __enter__(self) -> Recorder:
        self._bypasses.__enter__()
        return super().__enter__()

    def __exit__(self, *details: Any) -> None:
        super().__exit__(*details)
        self._bypasses.__exit__(*details)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = operation_name(func)
        written = _written(func, name, args, kwargs)
        exposed = args[:1] if name in ("numpy", "__array__") else written
        if self._shared_storages and any(
            is_plain(each) and storage_id(each) in self._shared_storages for each in exposed
        ):
            raise SharedWrite
        if name == "add_" and self._counts_foreign_batches(args[0]):
            raise TestnetError(
                "net: it calls a BatchNorm layer that is in training mode and out of testnet's reach, such as a global "
                "or a class attribute. Make that module an attribute of the network, or call .eval() on it first."
            )
        with (
            torch._C._DisableTorchDispatch()
            if all(type(each) in (Tensor, nn.Parameter) for each in leaves(args, Tensor))
            else nullcontext()
        ):
            result = func(*args, **kwargs)
        results = list(leaves(result, Tensor))
        if results or written:
            self._add(func, name, args, kwargs, results or written, written)
        elif name in _READERS and self.has_seen(args[0]) and self._value(args[0]).root in self._settled:
            pass  # every call on these shapes would read the same
        elif name not in _METADATA and any(True for _ in leaves((args, kwargs), Tensor)):
            self._obstruct(f"it reads a tensor with {name}")
        return result

    def _counts_foreign_batches(self, tensor: Tensor) -> bool:
        """A BatchNorm in training mode adds to its counter before it changes its statistics."""
        counter = tensor.dtype == torch.int64 and not tensor.ndim and not self.has_seen(tensor)
        return counter and not any(tensor is each for each in self._own)

    def _add(self, func: Any, name: str, args: Any, kwargs: Any, results: list[Tensor], written: list[Tensor]) -> None:
        kind = self.tape.device.type
        autocast = (kind, torch.get_autocast_dtype(kind)) if torch.is_autocast_enabled(kind) else None
        if torch.is_grad_enabled() or autocast != self.tape.autocast:
            self._obstruct("it turns on gradients, or sets autocast itself")
        sources = list(leaves((args, kwargs), Tensor))
        roots = {storage_id(each): self._value(each).root for each in sources if is_plain(each)}
        step = Step(func, name, replaced(args, Tensor, self._value), replaced(kwargs, Tensor, self._value), [])
        step.written = [self._value(tensor) for tensor in written]
        for tensor in results:
            root = roots.get(storage_id(tensor)) if is_plain(tensor) else None
            if name in MAYBE_VIEWS:
                root = step.reads[0].root
            # An operation that returns its argument untouched leaves that argument's value current.
            untouched = not written and any(tensor is source for source in sources)
            if untouched and len(results) == 1 and name not in MAYBE_VIEWS:
                return
            step.results.append(self._remember(tensor, Value(tensor, root)))
        if any(value.stride is None for value in step.reads + step.results):
            self._obstruct("it uses tensors that are not plain and dense")
        if any(value.root in self._foreign for value in step.written):
            self._obstruct("it writes to a tensor that outlives the call")
        if self._settled.issuperset(value.root for value in step.reads) and not any(word in name for word in _RANDOM):
            self._settled.update(value.root for value in step.results)
        else:
            self._settled.difference_update(value.root for value in step.written)
        self.tape.steps.append(step)

    def _remember(self, tensor: Tensor, value: Value) -> Value:
        self._values[id(tensor)] = (weakref.ref(tensor), value)
        return value

    def has_seen(self, tensor: Tensor) -> bool:
        return id(tensor) in self._values and self._values[id(tensor)][0]() is tensor

    def _value(self, tensor: Tensor) -> Value:
        if not self.has_seen(tensor):
            self._foreign[self._remember(tensor, Value(tensor))] = weakref.ref(tensor)
        return self._values[id(tensor)][1]

    def _obstruct(self, reason: str) -> None:
        self.tape.obstacle = self.tape.obstacle or reason

    def finish(self, outputs: dict[Key, Tensor]) -> Tape:
        """The tape of the call that gave `outputs`."""
        self.tape.outputs = {key: self._value(tensor) for key, tensor in outputs.items()}
        if self._bypasses.happened:
            self.tape.has_unseen_steps = True
            self._obstruct("part of it runs outside PyTorch's Python operations")
        for value, reference in self._foreign.items():
            # A tensor that no step made is a constant if it outlives the call. If not, unseen code made it.
            value.constant = reference()
            if value.constant is None or value in self.tape.outputs.values():
                self._obstruct("part of it runs outside PyTorch's Python operations")
            else:
                self.tape.constants.append(value)
        return self.tape
