"""An ONNX model as a function of tensors."""

import keyword
import mmap
import os
from collections.abc import Iterator
from inspect import Parameter, Signature
from typing import Any

import torch
from torch import Tensor

from testnet.core.errors import TestnetError, brief, invalid
from testnet.core.libraries import is_instance, require

_TYPES = {
    "tensor(float)": torch.float32,
    "tensor(double)": torch.float64,
    **{
        f"tensor({name})": getattr(torch, name)
        for name in ("float16", "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
    },
}
_KINDS = {
    **dict.fromkeys(("Softmax", "Sigmoid"), "probabilities"),
    **dict.fromkeys(("Gemm", "MatMul", "Conv", "ConvTranspose", "LogSoftmax"), "logits"),
}
_KEEP_KIND = {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "GlobalAveragePool"}

Producers = dict[str, tuple[str, list[str]]]
"""For each value of a graph, the operation that makes it and that operation's inputs."""


class OnnxModel:
    """An `.onnx` file or an ONNX Runtime session, called on tensors by position or by input name.

    It gives one tensor, or a dict by output name. A file runs on the CPU.

    >>> OnnxModel("mnist.onnx")(torch.zeros(1, 1, 28, 28)).shape  # doctest: +SKIP
    torch.Size([1, 10])
    """

    def __init__(self, path_or_session: Any) -> None:
        is_session = is_instance(path_or_session, "onnxruntime", "InferenceSession")
        self.session = path_or_session if is_session else _open(path_or_session)
        inputs = self.session.get_inputs()
        self._types = {each.name: _TYPES.get(each.type) for each in inputs}
        # Converted scikit-learn models have outputs of strings and maps, which no tensor can hold.
        self._outputs = [each.name for each in self.session.get_outputs() if each.type in _TYPES]
        if not self._outputs or None in self._types.values():
            found = {each.name: each.type for each in [*inputs, *self.session.get_outputs()]}
            raise invalid("net", "an ONNX model from numeric tensors to numeric tensors", found)
        self.input_shapes = [tuple(size if isinstance(size, int) else None for size in each.shape) for each in inputs]
        self.channels = image_channels(self.input_shapes)
        producers = _read_producers(self.session)
        kinds = {name: _kind(name, producers, set(self._types)) for name in self._outputs}
        self.output_kind = kinds if len(kinds) > 1 else kinds[self._outputs[0]]
        self.__signature__ = _signature(list(self._types))

    def __call__(self, /, *inputs: Tensor, **named: Tensor) -> Tensor | dict[str, Tensor]:
        given = dict(zip(self._types, inputs, strict=False)) | named
        if given.keys() != self._types.keys() or len(inputs) + len(named) != len(given):
            found = f"{len(inputs)} by position and {list(named)} by name"
            raise invalid("data", f"the ONNX model's inputs {list(self._types)}", found)
        arrays = self.session.run(self._outputs, {name: self._cast(name, value) for name, value in given.items()})
        outputs = [torch.from_numpy(array) for array in arrays]
        return outputs[0] if len(outputs) == 1 else dict(zip(self._outputs, outputs, strict=True))

    def _cast(self, name: str, value: Tensor) -> Any:
        value, wanted = torch.as_tensor(value), self._types[name]
        if wanted and value.dtype != wanted:
            if value.is_complex() or (value.is_floating_point() and not wanted.is_floating_point):
                raise invalid(f"ONNX input {name!r}", str(wanted), value.dtype, "Convert the data first.")
            if not wanted.is_floating_point and not torch.equal(value.to(wanted).long(), value.long()):
                raise invalid(f"ONNX input {name!r}", f"values that fit {wanted}", f"others, as {value.dtype}")
            value = value.to(wanted)
        return value.contiguous().numpy(force=True)


def image_channels(shapes: list[tuple[int | None, ...]]) -> int | None:
    """The channel count of the first input that looks like a batch of images."""
    return next((shape[1] for shape in shapes if len(shape) == 4 and shape[1] in (1, 3, 4)), None)


def _open(path: Any) -> Any:
    if not isinstance(path, str | os.PathLike):
        raise invalid("net", "the path of an .onnx file, or an InferenceSession", brief(path))
    runtime = require("onnxruntime", "onnx", "An ONNX model")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 3
    # Threads that spin between calls take the cores from decoding and from the metrics.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.inter_op.allow_spinning", "0")
    try:
        return runtime.InferenceSession(os.fspath(path), options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors have no base class of their own.
        raise TestnetError(
            f"net: cannot load {path} as an ONNX model. Check that it is whole, with any external data file "
            f"beside it, or export it again. ONNX Runtime says: {error}"
        ) from error


def _signature(names: list[str]) -> Signature:
    if all(name.isidentifier() and not keyword.iskeyword(name) for name in names):
        return Signature([Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in names])
    return Signature([Parameter("inputs", Parameter.VAR_POSITIONAL), Parameter("named", Parameter.VAR_KEYWORD)])


def _kind(value: str, producers: Producers, inputs: set[str]) -> str | None:
    operation, sources = producers.get(value, ("", []))
    if operation in _KEEP_KIND:
        return _kind(sources[0], producers, inputs)
    if operation == "Add":
        varying = [source for source in sources if not _is_constant(source, producers, inputs)]
        return "logits" if len(varying) == 1 and _kind(varying[0], producers, inputs) == "logits" else None
    return _KINDS.get(operation)


def _is_constant(value: str, producers: Producers, inputs: set[str]) -> bool:
    operation, sources = producers.get(value, ("Constant", []))
    if operation in _KEEP_KIND:
        return _is_constant(sources[0], producers, inputs)
    return operation == "Constant" and value not in inputs


def _read_producers(session: Any) -> Producers:
    """A session does not show its graph. Reading the file's fields needs no `onnx` package and loads no weights."""
    try:
        if data := getattr(session, "_model_bytes", None):
            return _producers(data)
        with open(session._model_path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
            return _producers(mapped)
    except AttributeError, IndexError, OSError, TypeError, ValueError:
        return {}


def _producers(data: bytes | mmap.mmap) -> Producers:
    # The numbers are onnx.proto's: ModelProto.graph, GraphProto.node, and NodeProto's input, output and op_type.
    producers = {}
    for graph in _fields(data, slice(0, len(data)), 7):
        for node in _fields(data, graph, 1):
            sources, results, (operation,) = ([data[at].decode() for at in _fields(data, node, n)] for n in (1, 2, 4))
            producers.update(dict.fromkeys(results, (operation, sources)))
    return producers


def _fields(data: bytes | mmap.mmap, message: slice, number: int) -> Iterator[slice]:
    """Where a protobuf message holds the strings or messages of one field."""
    at = message.start
    while at < message.stop:
        key, at = _varint(data, at)
        if key & 7 in (1, 5):
            at += 8 if key & 7 == 1 else 4
            continue
        size, at = _varint(data, at)
        if key & 7 == 2:
            if key >> 3 == number:
                yield slice(at, at + size)
            at += size


def _varint(data: bytes | mmap.mmap, at: int) -> tuple[int, int]:
    value = shift = 0
    while data[at] & 0x80:
        value, shift, at = value | (data[at] & 0x7F) << shift, shift + 7, at + 1
    return value | data[at] << shift, at + 1
