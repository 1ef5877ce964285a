"""Decide along which axis each input and target has its observations."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from testnet.core.batch import Key
from testnet.core.errors import TestnetError, invalid
from testnet.core.libraries import is_instance
from testnet.datastores.sources.given import Given, feature_labels, is_column, read_given
from testnet.datastores.sources.needs import Needs
from testnet.datastores.sources.source import Field
from testnet.formats import layouts
from testnet.formats.arrays import Levels
from testnet.formats.parser import parse_formats


@dataclass(frozen=True)
class Slot:
    letters: str
    """The format of the array as it is given."""
    field: Field


def read_inputs(values: dict[Key, Any], needs: Needs, start: int = 0, stack: bool = False) -> dict[Key, Given]:
    if not values:
        raise invalid("data", "at least one input", "none")
    values = needs.name_inputs(values)
    formats = needs.formats(needs.options.input_data_formats, list(values), "input_data_formats")
    return {key: read_given(value, formats[key], "data", start, stack) for key, value in values.items()}


def read_targets(values: dict[Key, Any], needs: Needs, start: int = 0, stack: bool = False) -> dict[Key, Given]:
    formats = parse_formats(needs.options.target_data_formats, list(values), "target_data_formats") if values else {}
    return {key: read_given(value, formats[key], "targets", start, stack) for key, value in values.items()}


def _slot(given: Given, letters: str, groups: Sequence[Sequence[str]]) -> Slot:
    formats = tuple(tuple(map(layouts.batch_first, group)) for group in groups if group)
    levels = given.levels and Levels(given.levels.names, given.levels.declared)
    return Slot(letters, Field(formats, given.dtype, given.shape, levels))


def _target_formats(target: Given, input_format: str, batch_axis: int) -> list[list[str]]:
    if target.format:
        return [[target.format]]
    ndim = len(target.shape)
    if target.listed and "B" in input_format:
        return [list(map(layouts.batch_first, group)) for group in layouts.target_layouts(ndim, input_format, 0)]
    groups = layouts.target_layouts(ndim, input_format, batch_axis)
    if max(target.shape) == math.prod(target.shape) and "B" in input_format:
        # A row or column of scalars, unless there is a single observation.
        return [[layouts.unlabelled(ndim, target.shape.index(max(target.shape)))], *groups[:-1]]
    if "B" not in input_format and not isinstance(target.values, list):
        groups = [[input_format] if len(input_format) == ndim else [], ["U" * ndim], *groups]
    return groups


def _input_format(given: Given, expected: str | None, counts: Sequence[int]) -> str:
    """The declared format; else the network's; else the one default layout that has the right count."""
    if given.format:
        return given.format
    ndim = len(given.shape)
    own = layouts.unlabelled(ndim)
    if expected:
        own = expected if len(expected) == ndim else expected.replace("C", "")
        if len(own) != ndim:
            fix = "Describe the data's axes with input_data_formats."
            raise invalid("data", f"the axes of the network's format {expected!r}", f"shape {given.shape}", fix)
    if given.listed:
        return layouts.batch_first(own)
    if not counts or given.count(own) in counts:
        return own
    defaults = layouts.matlab_layouts(ndim)
    if expected:
        defaults = [each for each in {*defaults, layouts.torch_layout(own)} if sorted(each) == sorted(own)]
    fitting = [letters for letters in defaults if given.count(letters) in counts]
    if len(fitting) == 1:
        return fitting[0]
    raise _count_error(given, own, counts, "input_data_formats")


def _count_error(given: Given, letters: str, counts: Sequence[int], option: str) -> TestnetError:
    argument, other = ("data", "targets") if option.startswith("input") else ("targets", "data")
    formats = "" if given.listed else " or ".join(map(repr, layouts.suggest_layouts(given.shape, counts)))
    fix = (
        f"If they lie along another axis, pass {option}={formats}."
        if formats
        else "Pass one target for each observation."
    )
    got = f"{given.count(letters)} in shape {given.shape}"
    return invalid(argument, f"{counts[0]} observations, as in the {other}", got, fix)


class Slots:
    """The slots of a source's inputs, and the way to those of its targets."""

    def __init__(self, inputs: dict[Key, Given], targets: dict[Key, Given], needs: Needs) -> None:
        """`targets` are those of the same observations, if there are any: their number may show the layout."""
        expected = needs.formats(needs.input_formats, list(inputs), "input_formats")
        lead = next(iter(inputs))
        self._batch_axis = (expected[lead] or "B").index("B")
        counts: list[int] = []
        for target in list(targets.values())[:1]:
            groups = _target_formats(target, expected[lead] or "B", self._batch_axis)
            counts = list(dict.fromkeys(target.count(letters) for group in groups for letters in group))
        self._lead_format = _input_format(inputs[lead], expected[lead], counts)
        self.count = inputs[lead].count(self._lead_format)
        self.inputs = {}
        for key, given in inputs.items():
            letters = self._lead_format if key == lead else _input_format(given, expected[key], [self.count])
            if given.count(letters) != self.count:
                raise invalid("data", f"{self.count} observations in every input", f"{given.count(letters)} in {key!r}")
            self.inputs[key] = _slot(given, letters, [[letters]])

    def target(self, target: Given, count: int) -> Slot:
        groups = _target_formats(target, self._lead_format, self._batch_axis)
        fitting = [[letters for letters in group if target.count(letters) == count] for group in groups]
        likeliest = next(filter(None, fitting), None)
        if likeliest is None:
            raise _count_error(target, next(filter(None, groups))[0], [count], "target_data_formats")
        axis = likeliest[0].find("B")
        if count > 1 and any(letters.find("B") != axis for letters in likeliest):
            fix = "Name their axes with target_data_formats."
            raise invalid("targets", "one axis that fits the observations", f"shape {target.shape}", fix)
        return _slot(target, likeliest[0], [[each for each in group if each.find("B") == axis] for group in fitting])


def with_names(field: Field, value: Any) -> Field:
    if is_column(value) and (names := feature_labels(value.features)):
        return replace(field, label_names=tuple(names))
    if is_instance(value, "pandas", "DataFrame"):
        return replace(field, names=tuple(value.columns))
    named = is_instance(value, "pandas", "Series") and value.name is not None
    return replace(field, names=(value.name,)) if named else field
