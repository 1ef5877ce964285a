"""The flags that several commands have, and one for each option of ``evaluate``."""

import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from typer import Option

from testnet.core.errors import brief, invalid
from testnet.core.metric_names import read_metric_name


class Outcome(NamedTuple):
    text: str = ""
    """All that goes to standard output."""
    passed: bool = True
    files: tuple[tuple[Path | None, Callable[[], str]], ...] = ()
    """Written once standard output is itself again, since one may be ``/dev/stdout``."""


def text_option(*names: str, metavar: str, help: str) -> Any:
    return Option(*names, metavar=metavar, help=help, show_default=False)


Metrics = Annotated[
    list[str] | None,
    text_option("--metric", "-m", metavar="NAME", help="Repeat it for more. By default, a few that fit the task."),
]
Json = Annotated[bool, Option("--json", help="Print JSON in place of the table.")]
By = Annotated[
    list[str] | None,
    text_option("--by", metavar="COLUMN,...", help="For each slice of a column or of 'target', or each combination."),
]
Seed = Annotated[int, Option("--seed", metavar="N", help="Of the bootstrap.")]


def listed(values: list[str]) -> list[str]:
    """A flag that is given once may hold several values, with commas between them."""
    return [each.strip() for each in values[0].split(",")] if len(values) == 1 else values


def columns(values: list[str] | None) -> Any:
    return _one_or_more(values) if values else None


def metric_names(values: list[str] | None) -> list[str] | None:
    names = [name for value in values or () for name in listed([value])]
    for name in names:
        read_metric_name(name, "--metric")
    return names or None


def typed(word: str) -> Any:
    """A whole number as one, unless that would change its spelling."""
    return int(word) if re.fullmatch(r"0|-?[1-9]\d{0,17}", word) else word


def _value(word: str) -> Any:
    return {"true": True, "false": False}.get(word.lower(), typed(word))


def _one_or_more(values: list[str]) -> Any:
    return each if len(each := listed(values)) > 1 else each[0]


def _class_names(values: list[str]) -> list[Any]:
    numbers = list(map(typed, names := listed(values)))
    return numbers if all(isinstance(each, int) for each in numbers) else names


def _indices(values: list[str]) -> list[Any]:
    return [] if values == ["none"] else list(map(typed, listed(values)))


def _size(word: str) -> Any:
    try:
        return value if isinstance(value := _value(word), bool) else float(word)
    except ValueError:
        raise invalid("--keep-scores", "true, false or a number of bytes", brief(word)) from None


class _Flag(NamedTuple):
    metavar: str
    help: str
    read: Callable[[Any], Any] = str
    kind: Any = str


_MANY = list[str]
OPTIONS = {
    "task": _Flag("NAME", "binary, multiclass, multilabel, regression or forecasting."),
    "metadata": _Flag("COLUMN,...", "Columns to slice by. They do not reach the network.", listed, _MANY),
    "ids": _Flag("COLUMN", "Pairs the observations with a baseline's."),
    "groups": _Flag("COLUMN", "Marks observations that belong together, such as one patient's."),
    "weights": _Flag("COLUMN", "A weight for each observation."),
    "class_names": _Flag("NAME,...", "In the order of the outputs. Repeat it if one has a comma.", _class_names, _MANY),
    "output_kind": _Flag("KIND", "logits or probabilities."),
    "network_output": _Flag("NAME", "The output to score, or its position from 0.", typed),
    "ignore_index": _Flag("N,...", "Class indices that are not scored, or none. By default -100.", _indices, _MANY),
    "missing_targets": _Flag("MODE", "error or skip."),
    "keep_scores": _Flag("BYTES", "Of outputs to keep; also true or false. By default 1 GiB.", _size),
    "input_data_formats": _Flag("FORMAT,...", "Such as SSCB; one for each input.", _one_or_more, _MANY),
    "target_data_formats": _Flag("FORMAT,...", "Likewise for the targets.", _one_or_more, _MANY),
    "categorical_input_encoding": _Flag("MODE", "integer or one-hot."),
    "categorical_target_encoding": _Flag("MODE", "auto, integer or one-hot."),
    "sequence_length": _Flag("MODE", "exact, longest or shortest."),
    "sequence_padding_direction": _Flag("SIDE", "right or left."),
    "sequence_padding_value": _Flag("NUMBER", "By default 0.", float, float),
    "inputs": _Flag("NAME,...", "The input variables of a .npz or .mat file.", _one_or_more, _MANY),
    "encoding": _Flag("NAME", "Of a text file."),
    "delimiter": _Flag("CHAR", "Of a text file; \\t for tabs.", lambda word: word.replace("\\t", "\t")),
    "decimal": _Flag("CHAR", "Its decimal mark."),
    "header": _Flag("LINE", "true, false, or the header's line from 1.", _value),
    "sheet": _Flag("NAME", "Of a workbook, or its position from 0.", typed),
    "mini_batch_size": _Flag("N", "The most observations in a forward call.", int, int),
    "execution_environment": _Flag("DEVICE", "auto, cpu, gpu or a torch device."),
    "acceleration": _Flag("MODE", "auto, none or compile."),
    "compute_precision": _Flag("NAME", "auto, float32, tf32, bfloat16 or float16."),
    "distributed": _Flag("", "Share the data among the ranks of torchrun.", bool, bool),
    "progress": _Flag("", "A bar on standard error. By default, in a terminal.", bool, bool),
}


def with_options[F: Callable[..., Any]](command: F) -> F:
    """Show Typer a flag for each option, in place of the command's ``**options``."""
    signature, added = inspect.signature(command), []
    for name, flag in OPTIONS.items():
        dashed = name.replace("_", "-")
        spelling = f"--{dashed}" + f"/--no-{dashed}" * (name == "progress")
        annotation = Annotated[flag.kind | None, text_option(spelling, metavar=flag.metavar, help=flag.help)]  # type: ignore[name-defined]
        added.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation))
    *own, _ = signature.parameters.values()
    command.__signature__ = signature.replace(parameters=[*own, *added])  # type: ignore[attr-defined]
    return command


def read_options(given: dict[str, Any]) -> dict[str, Any]:
    return {name: OPTIONS[name].read(value) for name, value in given.items() if value not in (None, [])}
