"""A model, with what it cannot say about itself."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

from testnet.core import checks
from testnet.core.batch import Key
from testnet.core.errors import brief, invalid
from testnet.core.options import CLASS_NAMES, OUTPUT_KIND
from testnet.core.spelling import respell
from testnet.formats.parser import parse_format, parse_formats


def _formats(name: str, value: Any) -> Any:
    each = value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else [value]
    for text in each:
        if text is not None and str(text).lower() != "auto" and "B" not in parse_format(text, name):
            raise invalid(name, "a format with a B axis", brief(text), "A network takes and gives batches.")
    return value


def _names(name: str, value: Any) -> tuple[str, ...]:
    names = tuple(checks.text(name, each) for each in checks.names(name, [value] if isinstance(value, str) else value))
    if len(set(names)) < len(names):
        raise invalid(name, "distinct names", brief(names))
    return names


_CHECKS: dict[str, checks.Check] = {
    "input_formats": _formats,
    "output_formats": _formats,
    "input_names": checks.optional(_names),
    "output_names": checks.optional(_names),
    "class_names": CLASS_NAMES,
    "output_kind": OUTPUT_KIND,
    "categories": checks.optional(checks.by_output(checks.names)),
    "preprocess": checks.optional(checks.function),
    "postprocess": checks.optional(checks.function),
}


class Network:
    """Says once what MATLAB's ``dlnetwork`` knows about itself.

    Args:
        module: an ``nn.Module`` or any callable on tensors.
        input_formats, output_formats: the layouts that it takes and gives, such as ``"BCT"``.
        input_names, output_names: names for inputs and outputs that go by position.
        class_names: the classes in the order of the outputs; also a dict by output.
        output_kind: ``"logits"`` or ``"probabilities"``; also a dict by output.
        categories: the levels of a categorical input, in the order of their codes; also a dict by input.
        preprocess, postprocess: functions that map each input batch and each output batch.

    >>> from torch import nn
    >>> Network(nn.Conv1d(3, 2, 1), input_formats="BCT", class_names=["rest", "walk"])
    Network(Conv1d, input_formats='BCT', class_names=('rest', 'walk'))
    """

    input_formats: Any
    output_formats: Any
    input_names: tuple[str, ...] | None
    output_names: tuple[str, ...] | None
    class_names: Any
    output_kind: Any
    categories: Any
    preprocess: Callable[..., Any] | None
    postprocess: Callable[..., Any] | None

    def __init__(
        self,
        module: Callable[..., Any],
        *,
        input_formats: str | Sequence[str] | Mapping[str, str] | None = None,
        output_formats: str | Sequence[str] | Mapping[str, str] | None = None,
        input_names: str | Sequence[str] | None = None,
        output_names: str | Sequence[str] | None = None,
        class_names: Iterable[Hashable] | None = None,
        output_kind: str | Mapping[Key, str] = "auto",
        categories: Iterable[Hashable] | None = None,
        preprocess: Callable[..., Any] | None = None,
        postprocess: Callable[..., Any] | None = None,
        **spellings: Any,
    ) -> None:
        given = locals() | respell("Network", spellings, _CHECKS)
        if isinstance(module, type) or not callable(module):
            fix = "Build the model, and load the state dict into it." if isinstance(module, Mapping) else ""
            raise invalid("net", "an nn.Module, a function or a Network", brief(module), fix)
        self.module = module
        for name, check in _CHECKS.items():
            setattr(self, name, check(name, given[name]))

    def __repr__(self) -> str:
        given = {name: value for name in _CHECKS if (value := getattr(self, name)) not in (None, "auto")}
        parts = [type(self.module).__name__, *(f"{name}={brief(value)}" for name, value in given.items())]
        return f"Network({', '.join(parts)})"

    def name_inputs(self, inputs: dict[Key, Any]) -> dict[Key, Any]:
        """The inputs under the declared names, in the declared order."""
        names = self.input_names
        if names is None:
            return inputs
        if set(inputs) == set(names):
            return {name: inputs[name] for name in names}
        if list(inputs) != list(range(len(names))):
            raise invalid("data", f"the network's inputs {list(names)}", brief(list(inputs)))
        return dict(zip(names, inputs.values(), strict=True))

    def expected_formats(self, keys: Sequence[Key]) -> dict[Key, str | None]:
        return parse_formats(self.input_formats, keys, "input_formats")


def as_network(net: Any) -> Network:
    if callable(getattr(type(net), "to_network", None)):
        net = net.to_network()
    return net if isinstance(net, Network) else Network(net)
