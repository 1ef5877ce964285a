"""Call a private copy of a network."""

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from testnet.core.batch import Key
from testnet.core.parameters import Parameters
from testnet.networks import huggingface
from testnet.networks.copying import Copier, unwrapped
from testnet.networks.loading import is_exported
from testnet.networks.network import Network
from testnet.networks.outputs import name_outputs
from testnet.networks.recorder import Recorder
from testnet.networks.tape import Autocast, under

Forward = Callable[[Sequence[Tensor]], dict[Key, Tensor]]
"""From a batch of inputs, in the network's layout, to its outputs."""

_MODULE_INTERNALS = frozenset(vars(nn.Module())) - {"_buffers"}


class Runner:
    """A copy of a network in evaluation mode. Whatever its calls change, the caller's model keeps."""

    def __init__(
        self,
        network: Network,
        parameters: Parameters,
        keys: Sequence[Key],
        device: torch.device | None = None,
        dtype: torch.dtype | None = None,
        share: bool = True,
    ) -> None:
        """`keys` are those of the inputs that it will get."""
        copier = Copier(device, dtype, share)
        self.model, self._preprocess, self._postprocess = map(
            copier, (unwrapped(network.module), network.preprocess, network.postprocess)
        )
        self.modules, self.tensors, self.shared_storages = (
            copier.modules,
            copier.tensors,
            copier.shared_storages,
        )
        self._keywords, self._auxiliary = _keywords(network, parameters, keys), parameters.auxiliary
        self._output_names = network.output_names
        # A cache of keys and values serves only generation.
        caches = huggingface.is_hugging_face(self.model) and "use_cache" in parameters.named
        self._fixed = {"use_cache": False} if caches else {}
        ranked = sorted(self.tensors, key=lambda tensor: not isinstance(tensor, nn.Parameter))
        self.dtype = next((each.dtype for each in ranked if each.is_floating_point() or each.is_complex()), dtype)
        self.autocast: Autocast = None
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
        with under(self.autocast):
            if not self.needs_gradients:
                return self._forward(inputs)
            with torch.enable_grad():
                return self._forward([each.requires_grad_(each.is_floating_point()) for each in inputs])

    def _forward(self, inputs: Sequence[Tensor]) -> dict[Key, Tensor]:
        pairs = list(zip(self._keywords, inputs, strict=True))
        args, kwargs = (
            [each for key, each in pairs if isinstance(key, int)],
            {key: each for key, each in pairs if isinstance(key, str)},
        )
        result = self._call_model(args, kwargs)
        if self._postprocess is not None:
            result = self._postprocessed(result, self._postprocess)
        return name_outputs(result, self._output_names)

    def _postprocessed(self, result: Any, postprocess: Callable[[Any], Any]) -> Any:
        try:
            return postprocess(result)
        except AttributeError, TypeError:
            if not hasattr(result, "logits"):
                raise
        return postprocess(result.logits)

    def _call_model(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        labels = kwargs.pop(huggingface.DECODER_LABELS, None)
        if self._preprocess is not None:
            passed = {name: kwargs.pop(name) for name in self._auxiliary if name in kwargs}
            mapped = self._preprocess(*args, **kwargs)
            args = () if isinstance(mapped, Mapping) else mapped if isinstance(mapped, tuple | list) else [mapped]
            kwargs = {key: self._cast(each) for key, each in mapped.items()} if isinstance(mapped, Mapping) else {}
            args, kwargs = list(map(self._cast, args)), passed | kwargs
        if labels is not None:
            kwargs[huggingface.DECODER_INPUTS] = huggingface.decoder_inputs(self.model, labels)
        return self.model(*args, **self._fixed, **kwargs)

    def _cast(self, value: Any) -> Any:
        return value.to(input_dtype(value.dtype, self.dtype)) if isinstance(value, Tensor) else value

    def compiled(self, dynamic: bool | None) -> Runner:
        twin = copy.copy(self)
        twin.model = torch.compile(self.model, dynamic=dynamic)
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
        """Those with which an exported module checks its inputs do not count."""
        if is_exported(self.model):
            return False
        everywhere = nn.modules.module._global_forward_hooks or nn.modules.module._global_forward_pre_hooks
        return bool(everywhere) or any(each._forward_hooks or each._forward_pre_hooks for each in self.modules)


def _keywords(network: Network, parameters: Parameters, keys: Sequence[Key]) -> list[Key]:
    """How each input is passed: by that name, or by position if it is an integer. Masks and lengths go by name."""
    keywords: list[Key] = []
    for position, key in enumerate(keys):
        if key in (network.input_names or ()) and key not in parameters.auxiliary:
            key = position
        name = parameters.name(key)
        by_name = name in parameters.auxiliary or any(isinstance(each, str) for each in keywords)
        keywords.append(name if name and by_name else key)
    return keywords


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
