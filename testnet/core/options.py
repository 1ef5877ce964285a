"""The options of a call, checked once."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, TypedDict, get_args

from testnet.core import checks
from testnet.core.checks import option
from testnet.core.errors import brief, invalid
from testnet.core.spelling import respell

DEFAULT_BATCH_SIZE = 128
DEFAULT_IGNORE_INDEX = -100
OutputKind = Literal["auto", "logits", "probabilities"]
OUTPUT_KIND = checks.by_output(checks.one_of(*get_args(OutputKind)))
CLASS_NAMES = checks.optional(checks.by_output(checks.names))

# The first is the default. Other spellings work too, so the keywords also take any string.
OutputMode = Literal["vector", "table", "dict"]
SequenceLength = Literal["exact", "longest", "shortest"]
Direction = Literal["right", "left"]
Acceleration = Literal["auto", "none", "compile"]
Precision = Literal["auto", "float32", "tf32", "bfloat16", "float16"]
InputEncoding = Literal["integer", "one-hot"]
TargetEncoding = Literal["auto", "integer", "one-hot"]
MissingTargets = Literal["error", "skip"]


class PredictKeywords(TypedDict, total=False):
    """The options that say how the network runs."""

    mini_batch_size: int | None
    sequence_length: SequenceLength | str
    sequence_padding_direction: Direction | str
    sequence_padding_value: float
    execution_environment: Any
    acceleration: Acceleration | str
    compute_precision: Precision | str
    categorical_input_encoding: InputEncoding | str
    input_data_formats: str | Sequence[str] | Mapping[str, str]
    progress: bool | str
    distributed: bool
    inputs: str | Sequence[str] | None
    encoding: str | None
    delimiter: str | None
    decimal: str | None
    header: bool | int | None
    sheet: str | int | None


class ScoreKeywords(PredictKeywords, total=False):
    """Those, and the options that say how its outputs are scored."""

    categorical_target_encoding: TargetEncoding | str
    target_data_formats: str | Sequence[str] | Mapping[str, str]
    output_kind: OutputKind | str | Mapping[str | int, str]
    class_names: Iterable[Hashable] | None
    weights: Any
    ignore_index: int | Iterable[int] | None
    missing_targets: MissingTargets | str


def _indices(name: str, value: Any) -> tuple[int, ...]:
    items = [] if value is None else checks.listed(value)
    if not all(map(checks.is_integer, items)):
        raise invalid(name, "a class index or a list of them", brief(value))
    return tuple(map(int, items))


def _acceleration(name: str, value: Any) -> str:
    return checks.one_of(*get_args(Acceleration), "mex")(name, value).replace("mex", "compile")


def _choice(choices: Any) -> Any:
    return option(get_args(choices)[0], checks.one_of(*get_args(choices)))


@dataclass(frozen=True)
class Options:
    """Clean values of all options. Formats, devices, weights and file options are checked where they are used."""

    output_mode: str = _choice(OutputMode)
    mini_batch_size: int | None = option(None, checks.optional(checks.positive_integer))
    sequence_length: str = _choice(SequenceLength)
    sequence_padding_direction: str = _choice(Direction)
    sequence_padding_value: float = option(
        0.0, checks.number("a number other than NaN", lambda value: not math.isnan(value))
    )
    execution_environment: Any = option("auto", checks.anything)
    acceleration: str = option("auto", _acceleration)
    compute_precision: str = _choice(Precision)
    categorical_input_encoding: str = _choice(InputEncoding)
    categorical_target_encoding: str = _choice(TargetEncoding)
    input_data_formats: Any = option("auto", checks.anything)
    target_data_formats: Any = option("auto", checks.anything)
    output_kind: Any = option("auto", OUTPUT_KIND)
    class_names: Any = option(None, CLASS_NAMES)
    weights: Any = option(None, checks.anything)
    ignore_index: tuple[int, ...] = option((DEFAULT_IGNORE_INDEX,), _indices)
    missing_targets: str = _choice(MissingTargets)
    distributed: bool = option(False, checks.flag)
    progress: bool | None = option(None, checks.progress)
    inputs: Any = option(None, checks.anything)
    encoding: Any = option(None, checks.anything)
    delimiter: Any = option(None, checks.anything)
    decimal: Any = option(None, checks.anything)
    header: Any = option(None, checks.anything)
    sheet: Any = option(None, checks.anything)

    @classmethod
    def parse(cls, keywords: Mapping[str, Any], allowed: Iterable[str] | None = None) -> Options:
        given = respell("option", keywords, list(_CHECKS if allowed is None else allowed))
        if "sequence_padding_direction" in given or "sequence_padding_value" in given:
            given.setdefault("sequence_length", "longest")
        return cls(**{name: _CHECKS[name](name, value) for name, value in given.items()})

    @property
    def plain_batch_size(self) -> int:
        """The size of MATLAB's mini-batches, and of the blocks that custom metrics get."""
        return self.mini_batch_size or DEFAULT_BATCH_SIZE


_CHECKS: dict[str, checks.Check] = {each.name: each.metadata["check"] for each in fields(Options)}
