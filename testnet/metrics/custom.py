"""The caller's own metrics, and other libraries', behind one adapter."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from types import FunctionType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from testnet.core.batch import Key
from testnet.core.errors import brief, invalid
from testnet.core.libraries import is_instance
from testnet.core.sharing import sampled


class Metric(ABC):
    """Subclass this for a metric that is exact over the whole data. testnet works on a copy of your object.

    >>> class WorstError(Metric):
    ...     def reset(self):
    ...         self.worst = 0.0
    ...
    ...     def update(self, y, t):
    ...         self.worst = max(self.worst, (y - t).abs().max().item())
    ...
    ...     def aggregate(self, other):
    ...         self.worst = max(self.worst, other.worst)
    ...
    ...     def evaluate(self):
    ...         return self.worst
    """

    name: str | None = None
    network_output: Key | None = None
    maximize: bool = False

    def initialize(self, y: Tensor, t: Tensor) -> Any:  # noqa: B027
        """Look at the first block, before `reset`: to size the state, for instance."""

    @abstractmethod
    def reset(self) -> Any:
        """Start from no data."""

    @abstractmethod
    def update(self, y: Tensor, t: Tensor) -> Any:
        """Take in one block of outputs and targets."""

    def aggregate(self, other: Any) -> Any:
        """Take in the state of a copy that saw other data."""
        raise NotImplementedError(f"{type(self).__name__} needs an aggregate method to be merged")

    @abstractmethod
    def evaluate(self) -> Any:
        """The value, as one number."""


class CustomMetric(ABC):
    """One call's private, running copy of a custom metric."""

    wants_indices = False
    """Whether named labels must reach it as class indices."""
    network_output: Key | None = None

    def __init__(self, name: str) -> None:
        self.name = name

    def labels(self) -> tuple[str, str]:
        return self.name, self.name

    @abstractmethod
    def update(self, tensors: Sequence[Tensor], size: int) -> None:
        """Take in the outputs, then the targets, of a block with `size` scored cases."""

    @abstractmethod
    def value(self) -> float: ...

    @abstractmethod
    def state(self) -> Any:
        """What it has taken in, for other ranks."""

    @abstractmethod
    def restore(self, states: list[Any]) -> None:
        """Hold all these states, merged, in place of its own."""

    def settings(self) -> dict[str, Any]:
        """What ranks must agree on, as far as it can be told from its state."""
        return {"network_output": self.network_output}

    def check_mergeable(self) -> None:  # noqa: B027
        """Raise if `restore` would."""

    def number(self, value: Any) -> float:
        array = np.asarray(value.detach().cpu().tolist() if isinstance(value, Tensor) else value)
        if array.size != 1 or array.dtype.kind not in "biuf":
            raise invalid(f"metric {self.name}", "one real number as its value", brief(value), "Reduce it to one.")
        return float(array.item())


class FunctionMetric(CustomMetric):
    """The mean of a function's values, weighted by the size of their blocks."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        super().__init__(name)
        self.function = function
        self._sum, self._size = 0.0, 0

    def settings(self) -> dict[str, Any]:
        if isinstance(self.function, partial):
            options = self.function.keywords
        elif type(self.function).__module__ == "torch.nn.modules.loss":
            options = vars(self.function) | vars(self.function)["_buffers"]
        else:
            return {}
        weights = {
            name: sampled(each) for name, each in options.items() if name.endswith("weight") and torch.is_tensor(each)
        }
        return _plain_options(options) | weights

    def update(self, tensors: Sequence[Tensor], size: int) -> None:
        self._sum += self.number(self._call(tensors)) * size
        self._size += size

    def _call(self, tensors: Sequence[Tensor]) -> Any:
        try:
            return self.function(*(each.clone() for each in tensors))
        except RuntimeError as error:
            # Torch's losses refuse float64 or integer targets beside float32 outputs, and floats as class indices.
            for convert in [_in_one_dtype] * ("type" in str(error)) + [_with_class_indices]:
                with suppress(RuntimeError):
                    return self.function(*convert(tensors))
            raise

    def value(self) -> float:
        return self._sum / self._size

    def state(self) -> Any:
        return self._sum, self._size

    def restore(self, states: list[Any]) -> None:
        self._sum, self._size = map(sum, zip(*states, strict=True))


def _in_one_dtype(tensors: Sequence[Tensor]) -> list[Tensor]:
    dtype = tensors[0].dtype
    for each in tensors:
        dtype = torch.promote_types(dtype, each.dtype)
    return [each.to(dtype, copy=True) for each in tensors]


def _with_class_indices(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Whole floats, such as MATLAB's column of doubles, as indices."""
    half = len(tensors) // 2
    if not any(each.is_floating_point() and torch.equal(each, each.long()) for each in tensors[half:]):
        raise RuntimeError("no target is a class index")
    targets = (
        each.long().squeeze(-1 if each.ndim > 1 else ()) if torch.equal(each, each.long()) else each
        for each in tensors[half:]
    )
    return [each.clone() for each in (*tensors[:half], *targets)]


class SubclassMetric(CustomMetric):
    def __init__(self, metric: Metric) -> None:
        super().__init__(metric.name or type(metric).__name__)
        self.network_output = metric.network_output
        self._metric = copy.deepcopy(metric)
        self._started = False

    def update(self, tensors: Sequence[Tensor], size: int) -> None:
        if not self._started:
            if type(self._metric).initialize is not Metric.initialize:
                self._metric.initialize(*(each.clone() for each in tensors))
            self._metric.reset()
            self._started = True
        self._metric.update(*(each.clone() for each in tensors))

    def value(self) -> float:
        return self.number(self._metric.evaluate())

    def check_mergeable(self) -> None:
        if type(self._metric).aggregate is Metric.aggregate:
            raise invalid("metrics", "an aggregate method, to merge the ranks' states", f"none in {self.name}")

    def state(self) -> Any:
        """Its attributes alone, since a local class or a lambda cannot be pickled."""
        return {name: value for name, value in vars(self._metric).items() if not isinstance(value, FunctionType)}

    def restore(self, states: list[Any]) -> None:
        twins = [copy.copy(self._metric) for _ in states]
        for twin, state in zip(twins, states, strict=True):
            vars(twin).update(state)
        self._metric, *others = twins
        for other in others:
            self._metric.aggregate(other)


class LibraryMetric(CustomMetric):
    """A torchmetrics or torcheval object."""

    wants_indices = True

    def __init__(self, metric: Any) -> None:
        super().__init__(type(metric).__name__)
        # A state that training has filled may hold tensors with a graph, which deepcopy refuses.
        held = (each for part in _parts(metric) for value in vars(part).values() for each in _listed(value))
        self._metric = copy.deepcopy(metric, {id(each): each.detach().clone() for each in held if _has_graph(each)})
        self._metric.reset()
        for part in _parts(self._metric):
            if hasattr(part, "sync_on_compute"):
                part.sync_on_compute = part._to_sync = False
        self._device: torch.device | None = None

    def update(self, tensors: Sequence[Tensor], size: int) -> None:
        if self._device != tensors[0].device:
            self._device = tensors[0].device
            self._metric.to(self._device)
        self._metric.update(*(each.clone() for each in tensors))

    def value(self) -> float:
        return self.number(self._metric.compute())

    def settings(self) -> dict[str, Any]:
        if not type(self._metric).__module__.startswith(("torchmetrics.", "torcheval.")):
            return {}
        return _plain_options(vars(self._metric))

    def check_mergeable(self) -> None:
        for part in _parts(self._metric):
            if is_instance(part, "torchmetrics.wrappers", "Running") or type(part).__module__.startswith(
                "torcheval.metrics.window"
            ):
                raise invalid("metrics", "one of all the data, to merge the ranks' states", f"a window in {self.name}")

    def state(self) -> Any:
        """Of a torchmetrics object only its states and plain values, since a lambda cannot be pickled."""
        if not isinstance(self._metric, torch.nn.Module):
            return self._metric
        return [
            {
                name: value
                for name, value in vars(part).items()
                if name in getattr(part, "_reductions", ()) or isinstance(value, str | int | float)
            }
            for part in _parts(self._metric)
        ]

    def restore(self, states: list[Any]) -> None:
        if not isinstance(self._metric, torch.nn.Module):
            self._metric = states[0]
            for other in states[1:]:
                other.to(self._metric.device)
            self._metric.merge_state(states[1:])
            return
        # torchmetrics' own merge_state refuses many of its metrics. This is how they merge across ranks.
        for part, *own in zip(_parts(self._metric), *states, strict=True):
            vars(part).update(own[0])
            for name, reduce in getattr(part, "_reductions", {}).items():
                values = [each[name] for each in own]
                whole = torch.stack(values) if isinstance(values[0], Tensor) else list(chain.from_iterable(values))
                setattr(part, name, reduce(whole) if reduce and len(whole) else whole)
        self._metric.cpu()  # a rank without a share has not moved its constants to the states' device


def _plain_options(named: dict[str, Any]) -> dict[str, Any]:
    public = {name: value for name, value in named.items() if not name.startswith("_") and name != "training"}
    return {name: value for name, value in public.items() if isinstance(value, str | int | float | None)}


def _parts(metric: Any) -> list[Any]:
    return list(metric.modules()) if isinstance(metric, torch.nn.Module) else [metric]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _has_graph(value: Any) -> bool:
    return isinstance(value, Tensor) and not value.is_leaf


def adapt(metric: Any) -> CustomMetric | None:
    """The adapter for `metric`, if it is a custom metric of any kind."""
    if isinstance(metric, type):
        return FunctionMetric(metric.apply, metric.__name__) if issubclass(metric, torch.autograd.Function) else None
    if isinstance(metric, torch.autograd.Function):
        return adapt(type(metric))
    if isinstance(metric, Metric):
        return SubclassMetric(metric)
    if is_instance(metric, "torchmetrics", "Metric") or is_instance(metric, "torcheval.metrics", "Metric"):
        return LibraryMetric(metric)
    if callable(metric):
        named = getattr(metric, "func", metric)
        return FunctionMetric(metric, getattr(named, "__name__", type(named).__name__).strip("<>"))
    return None
