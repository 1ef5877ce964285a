"""Call a private copy of a network."""

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from typing import Any

import torch
from torch import Tensor, nn

from testnet.core.batch import Key
from testnet.networks.copying import Copier
from testnet.networks.network import Network
from testnet.networks.outputs import name_outputs
from testnet.networks.tape import Recorder

Forward = Callable[[Sequence[Tensor]], dict[Key, Tensor]]
"""From a batch of inputs, in the network's layout, to its outputs."""

_MODULE_INTERNALS = frozenset(vars(nn.Module())) - {"_buffers"}


class Runner:
    """A copy of a network in evaluation mode. Whatever its calls change, the caller's model keeps."""

    def __init__(
        self,
        network: Network,
        keywords: Sequence[Key],
        device: torch.device | None = None,
        dtype: torch.dtype | None = None,
        share: bool = True,
    ) -> None:
        """`keywords` says how each input is passed: by that name, or by position if it is an integer."""
        copier = Copier(device, dtype, share)
        self.model, self._preprocess, self._postprocess = map(
            copier, (network.module, network.preprocess, network.postprocess)
        )
        self.modules, self.tensors, self.shared_storages = (
            copier.modules,
            copier.tensors,
            copier.shared_storages,
        )
        self._keywords, self._output_names = keywords, network.output_names
        ranked = sorted(self.tensors, key=lambda tensor: not isinstance(tensor, nn.Parameter))
        self.dtype = next((each.dtype for each in ranked if each.is_floating_point() or each.is_complex()), dtype)
        self.autocast: tuple[str, torch.dtype] | None = None
        self.needs_gradients = False

    def set_evaluation_mode(self) -> None:
        """Raises `SharedWrite` before a model's own `train` or `eval` can write to the caller's weights."""
        kinds = {type(module) for module in self.modules}
        if any(kind.train is not nn.Module.train or kind.eval is not nn.Module.eval for kind in kinds):
            children = {id(child) for module in self.modules for child in module.children()}
            with Recorder([], self.shared_storages):
                for module in self.modules:
                    if id(module) not in children:
                        with suppress(NotImplementedError):  # exported modules have no modes
                            module.eval()
        else:
            for module in self.modules:
                vars(module)["training"] = False

    def __call__(self, inputs: Sequence[Tensor]) -> dict[Key, Tensor]:
        with torch.autocast(*self.autocast) if self.autocast else nullcontext():
            if not self.needs_gradients:
                return self._forward(inputs)
            with torch.enable_grad():
                return self._forward([each.requires_grad_(each.is_floating_point()) for each in inputs])

    def _forward(self, inputs: Sequence[Tensor]) -> dict[Key, Tensor]:
        named = {key: each for key, each in zip(self._keywords, inputs, strict=True) if isinstance(key, str)}
        result = self._call_model([] if named else inputs, named)
        if self._postprocess is not None:
            result = self._postprocess(result)
        return name_outputs(result, self._output_names)

    def _call_model(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if self._preprocess is not None:
            mapped = self._preprocess(*args, **kwargs)
            kwargs = mapped if isinstance(mapped, Mapping) else {}
            args = () if kwargs else mapped if isinstance(mapped, tuple | list) else [mapped]
            args, kwargs = (
                list(map(self._cast, args)),
                {key: self._cast(each) for key, each in kwargs.items()},
            )
        return self.model(*args, **kwargs)

    def _cast(self, value: Any) -> Any:
        return value.to(input_dtype(value.dtype, self.dtype)) if isinstance(value, Tensor) else value

    def compiled(self) -> "Runner":
        twin = copy.copy(self)
        twin.model = torch.compile(self.model)
        return twin

    def state(self) -> dict[tuple[int, str], Any]:
        """A fingerprint of each attribute of the copy, to tell what a call has changed."""
        return {
            (id(module), name): _fingerprint(value)
            for module in self.modules
            for name, value in vars(module).items()
            if name not in _MODULE_INTERNALS
        }

    def has_hooks(self) -> bool:
        everywhere = nn.modules.module._global_forward_hooks or nn.modules.module._global_forward_pre_hooks
        return bool(everywhere) or any(each._forward_hooks or each._forward_pre_hooks for each in self.modules)


class TensorState(tuple[int, ...]):
    """The fingerprint of an attribute that holds tensors: which ones they are."""


def _fingerprint(value: Any) -> Any:
    if isinstance(value, Tensor):
        return TensorState([id(value)])
    if isinstance(value, dict | list | tuple | set):
        items = value.values() if isinstance(value, dict) else value
        return TensorState(id(item) for item in items if isinstance(item, Tensor)) or len(value)
    return value if isinstance(value, int | float | str) else id(value)


def input_dtype(given: torch.dtype, network: torch.dtype | None) -> torch.dtype:
    """Floating and complex inputs take the network's precision. Integers stay as they are."""
    if network is None or not (given.is_floating_point or given.is_complex):
        return given
    if given.is_complex:
        return torch.complex128 if network.to_real() == torch.float64 else torch.complex64
    return network.to_real()
