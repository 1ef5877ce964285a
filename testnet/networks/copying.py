"""A structural copy of a model: its own modules, flags, buffers and containers, on another device if need be.

``copy.deepcopy`` fails on many modules, and would copy every weight.
"""

import copy
import functools
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable
from itertools import islice
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from testnet.core.errors import invalid
from testnet.core.libraries import is_instance

SHARED_FROM_BYTES = 1 << 18
"""Smaller tensors cost next to nothing to copy. Larger ones are shared until a forward call writes to one."""

_MOST_REFERENCES = 5
_MOST_ITEMS = 256
_ATOMS = frozenset({type(None), bool, int, float, str})
_DICTS = (dict, OrderedDict, defaultdict)
_SEQUENCES = (list, tuple, set)
_WRAPPERS = (nn.DataParallel, nn.parallel.DistributedDataParallel)


def storage_id(tensor: Tensor) -> int:
    """Equal for tensors on the same memory, while they live."""
    return tensor.untyped_storage()._cdata


def is_plain(tensor: Tensor) -> bool:
    """Whether it is an ordinary dense tensor."""
    special = tensor.is_nested or tensor.is_quantized or tensor.layout != torch.strided
    return (
        type(tensor) in (Tensor, nn.Parameter)
        and not special
        and torch._C._has_storage(tensor)
        and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    )


def _is_compiled(model: Any) -> bool:
    return is_instance(model, "torch._dynamo.eval_frame", "OptimizedModule")


def unwrapped(model: Any) -> Any:
    """The model inside any DataParallel, DDP and ``torch.compile`` wrappers."""
    if isinstance(model, (*_WRAPPERS, _Wrapper)):
        return unwrapped(model.module)
    return unwrapped(model._orig_mod) if _is_compiled(model) else model


class _Wrapper(nn.Module):
    """Stands for a parallel wrapper within a model, whose code may reach through its `module`."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        module = super().__getattr__("module")
        return module if name == "module" else getattr(module, name)


class Copier:
    """Call it on a model. It follows attributes, methods, partials, closures and globals to the modules."""

    def __init__(self, device: torch.device | None, dtype: torch.dtype | None = None, share: bool = True) -> None:
        self._device, self._dtype, self._share = device, dtype, share
        self._copies: dict[int, Any] = {}
        self.modules: list[nn.Module] = []
        self.tensors: list[Tensor] = []
        self.shared_storages: set[int] = set()

    def __call__(self, value: Any) -> Any:
        kind = type(value)
        if kind in _ATOMS:
            return value
        if (kind in _DICTS or kind in _SEQUENCES) and not value:
            return value if kind is tuple else value.copy()
        if id(value) not in self._copies:
            self._copies[id(value)] = value  # ends cycles
            self._copies[id(value)] = self._copy(value)
        return self._copies[id(value)]

    def _copy(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            self.tensors.append(tensor := self._tensor(value))
            return tensor
        if isinstance(value, nn.Module):
            return self._module(value)
        if type(value) in _DICTS:
            twin = value.copy()
            twin.update((key, self(item)) for key, item in value.items())
            return twin
        if type(value) in _SEQUENCES:
            return type(value)(map(self, value))
        if isinstance(value, torch.device) and self._device:
            return self._device
        if isinstance(value, deque):
            return deque(map(self, value), value.maxlen)
        if isinstance(value, MethodType):
            return MethodType(value.__func__, self._link(value.__self__))
        if isinstance(value, functools.partial) and _reaches_module([value.func, *value.args, value.keywords]):
            return functools.partial(self(value.func), *map(self._link, value.args), **self._links(value.keywords))
        if isinstance(value, FunctionType) and _reaches_module(value):
            return self._function(value)
        return self._holder(value) if callable(value) and _holds_modules(value) else value

    def _tensor(self, tensor: Tensor) -> Tensor:
        if nn.parameter.is_lazy(tensor) or tensor.is_meta:
            raise invalid("net", "a model with weights", "uninitialized ones", "Train it, or load its weights.")
        dtype = self._dtype if tensor.is_floating_point() else None
        twin = tensor.detach().to(device=self._device, dtype=dtype)
        if is_plain(tensor) and storage_id(twin) == storage_id(tensor):
            if self._share and tensor.nbytes >= SHARED_FROM_BYTES:
                self.shared_storages.add(storage_id(twin))
            else:
                twin = twin.clone()
        if isinstance(tensor, nn.Parameter):
            twin = nn.Parameter(twin, requires_grad=tensor.requires_grad)
        vars(twin).update(vars(tensor))
        return twin

    def _module(self, module: nn.Module) -> nn.Module:
        if isinstance(module, _WRAPPERS):
            self.modules.append(wrapper := _Wrapper(self(module.module)))
            return wrapper
        if _is_compiled(module):
            return self(module._orig_mod)
        if isinstance(module, torch.jit.ScriptModule):
            # Its state lives in C++.
            twin: nn.Module = copy.deepcopy(module).to(device=self._device, dtype=self._dtype).eval()
            self.tensors.extend(twin.parameters())
        else:
            twin = self._copies[id(module)] = object.__new__(type(module))
            vars(twin).update({name: self(value) for name, value in vars(module).items()})
            vars(twin).pop("_compiled_call_impl", None)
            if isinstance(twin, nn.modules.lazy.LazyModuleMixin) and (hook := vars(twin).pop("_initialize_hook", None)):
                # Its weights are loaded, and its first call would finish setting up the caller's module.
                del vars(twin)["_forward_pre_hooks"][hook.id]
                twin.__class__ = twin.cls_to_become or type(twin)
            if isinstance(twin, nn.RNNBase):
                twin._init_flat_weights()  # cuDNN takes them in one block, which the copy has yet to make
        self.modules.append(twin)
        return twin

    def _function(self, function: FunctionType) -> Any:
        if compiled_from := getattr(function, "_torchdynamo_orig_callable", None):
            return self(compiled_from)
        scope = function.__globals__
        links = self._links({name: scope[name] for name in _global_names(function) if name in scope})
        cells = [
            CellType(self._link(cell.cell_contents)) if _reaches_module(_contents(cell)) else cell
            for cell in function.__closure__ or ()
        ]
        twin = FunctionType(
            function.__code__,
            scope if all(scope[name] is link for name, link in links.items()) else scope | links,
            function.__name__,
            tuple(map(self._link, function.__defaults__ or ())),
            tuple(cells),
        )
        twin.__kwdefaults__ = self._links(function.__kwdefaults__ or {})
        vars(twin).update(vars(function))
        return twin

    def _holder(self, holder: Any) -> Any:
        twin = self._copies[id(holder)] = copy.copy(holder)
        vars(twin).update(self._links(vars(holder)))
        return twin

    def _link(self, value: Any) -> Any:
        """Outside a module, only the way to modules is copied: a function's other state stays its own."""
        if not _reaches_module(value):
            return value
        if id(value) in self._copies:
            return self._copies[id(value)]
        if type(value) in _DICTS:
            return self._links(value)
        if type(value) in _SEQUENCES:
            return type(value)(map(self._link, value))
        return self._holder(value) if _holds_modules(value) else self(value)

    def _links(self, values: dict[str, Any]) -> dict[str, Any]:
        return {name: self._link(value) for name, value in values.items()}


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def _global_names(function: FunctionType) -> list[str]:
    codes, names = [function.__code__], list[str]()
    for code in codes:
        names.extend(code.co_names)
        codes.extend(constant for constant in code.co_consts if isinstance(constant, type(code)))
    return names


def _is_object(value: Any) -> bool:
    """Whether it is an instance whose state is its attributes."""
    special = (nn.Module, Tensor, type, ModuleType, FunctionType, MethodType, functools.partial)
    return hasattr(value, "__dict__") and not isinstance(value, special) and type(value) not in _DICTS


def _holds_modules(value: Any) -> bool:
    return _is_object(value) and _reaches_module(value)


def _links_of(value: Any) -> Iterable[Any]:
    if type(value) in _DICTS or type(value) in _SEQUENCES:
        return islice(value.values() if isinstance(value, dict) else value, _MOST_ITEMS)
    if isinstance(value, MethodType):
        return [value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, FunctionType):
        defaults = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        return [*map(_contents, value.__closure__ or ()), *defaults, *map(value.__globals__.get, _global_names(value))]
    return vars(value).values() if _is_object(value) else ()


def _reaches_module(value: Any) -> bool:
    """Whether a module is within a few references."""
    level = [value]
    for _ in range(_MOST_REFERENCES):
        if any(isinstance(each, nn.Module) for each in level):
            return True
        level = list(
            {id(link): link for each in level for link in _links_of(each) if type(link) not in _ATOMS}.values()
        )
    return False
