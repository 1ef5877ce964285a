"""A model, with what it cannot say about itself."""

import os
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

from testnet.core import checks
from testnet.core.batch import Key
from testnet.core.errors import brief, invalid
from testnet.core.libraries import is_instance
from testnet.core.options import CLASS_NAMES, OUTPUT_KIND
from testnet.core.spelling import any_spelling
from testnet.formats.parser import parse_format
from testnet.networks.loading import load_model
from testnet.networks.onnx import OnnxModel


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
    "labels_are_names": checks.flag,
    "output_kind": OUTPUT_KIND,
    "categories": checks.optional(checks.by_output(checks.names)),
    "feature_names": checks.optional(checks.names),
    "target_name": checks.optional(lambda name, value: checks.names(name, [value])[0]),
    "table_transform": checks.optional(checks.function),
    "transform": checks.optional(checks.function),
    "mask_argument": checks.optional(checks.text),
    "lengths_argument": checks.optional(checks.text),
    "shift_targets": checks.optional(checks.flag),
    "preprocess": checks.optional(checks.function),
    "postprocess": checks.optional(checks.function),
}


class Network:
    """Says once what MATLAB's ``dlnetwork`` knows about itself.

    Args:
        module: an ``nn.Module``, any callable on tensors, or a path for `load_network`.
        input_formats, output_formats: the layouts that it takes and gives, such as ``"BCT"``.
        input_names, output_names: names for inputs and outputs that go by position.
        class_names: the classes in the order of the outputs; also a dict by output.
        labels_are_names: the label 10 is the class "10", and not the class at index 10.
        output_kind: ``"logits"`` or ``"probabilities"``; also a dict by output.
        categories: the levels of a categorical input, in the order of their codes; a dict by input or column.
        feature_names: the columns to take from a table, in order.
        target_name: the column that holds the targets, where a table has it and the call names none.
        table_transform: maps a DataFrame of those features to an array, as a fitted scaler or encoder does.
        transform: maps each PIL image from a file. By default a timm or Hugging Face model's own preprocessing.
        mask_argument, lengths_argument: the parameters that take a mask of the real steps, or the lengths.
        shift_targets: score output t against target t + 1, as for a causal language model.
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
    labels_are_names: bool
    output_kind: Any
    categories: Any
    feature_names: tuple[Hashable, ...] | None
    target_name: Hashable
    table_transform: Callable[[Any], Any] | None
    transform: Callable[[Any], Any] | None
    mask_argument: str | None
    lengths_argument: str | None
    shift_targets: bool | None
    preprocess: Callable[..., Any] | None
    postprocess: Callable[..., Any] | None

    @any_spelling
    def __init__(
        self,
        module: Callable[..., Any] | str | os.PathLike[str],
        *,
        input_formats: str | Sequence[str] | Mapping[str, str] | None = None,
        output_formats: str | Sequence[str] | Mapping[str, str] | None = None,
        input_names: str | Sequence[str] | None = None,
        output_names: str | Sequence[str] | None = None,
        class_names: Iterable[Hashable] | None = None,
        labels_are_names: bool = False,
        output_kind: str | Mapping[Key, str] = "auto",
        categories: Iterable[Hashable] | None = None,
        feature_names: Iterable[Hashable] | None = None,
        target_name: Hashable = None,
        table_transform: Callable[[Any], Any] | None = None,
        transform: Callable[[Any], Any] | None = None,
        mask_argument: str | None = None,
        lengths_argument: str | None = None,
        shift_targets: bool | None = None,
        preprocess: Callable[..., Any] | None = None,
        postprocess: Callable[..., Any] | None = None,
    ) -> None:
        given = locals()
        if isinstance(module, str | os.PathLike):
            module = load_model(module)
        elif is_instance(module, "torch.export", "ExportedProgram"):
            module = module.module()  # type: ignore[attr-defined]
        elif is_instance(module, "onnxruntime", "InferenceSession"):
            module = OnnxModel(module)
        if isinstance(module, type) or not callable(module):
            fix = "Build the model, and load the state dict into it." if isinstance(module, Mapping) else ""
            raise invalid("net", "an nn.Module, a function or a Network", brief(module), fix)
        self.module = module
        for name, check in _CHECKS.items():
            setattr(self, name, check(name, given[name]))

    def __repr__(self) -> str:
        given = {name: value for name in _CHECKS if (value := getattr(self, name)) not in (None, "auto", False)}
        parts = [type(self.module).__name__, *(f"{name}={brief(value)}" for name, value in given.items())]
        return f"Network({', '.join(parts)})"


def load_network(path: str | os.PathLike[str], **keywords: Any) -> Network:
    """The model in a ``.pt2`` file, an ``.onnx`` file or a Hugging Face folder, with `Network`'s keywords.

    Loading a ``.pt2`` file can run code, so load only those that you trust.

    >>> import torch
    >>> file = getfixture("tmp_path") / "net.pt2"
    >>> torch.export.save(torch.export.export(torch.nn.Linear(3, 2), (torch.zeros(4, 3),)), file)
    >>> load_network(file, class_names=["no", "yes"]).class_names
    ('no', 'yes')
    """
    return Network(load_model(path), **keywords)


def as_network(net: Any) -> Network:
    if callable(getattr(type(net), "to_network", None)):
        net = net.to_network()
    return net if isinstance(net, Network) else Network(net)
