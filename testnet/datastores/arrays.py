"""Arrays in memory, or mapped into it, as a source."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from testnet.core.batch import Batch, Key
from testnet.core.errors import TestnetError, brief, invalid
from testnet.core.libraries import is_instance
from testnet.core.options import Options
from testnet.datastores.source import Field, Source
from testnet.formats import layouts
from testnet.formats.arrays import Array, Levels, as_array, as_tensor
from testnet.formats.formatted import dlarray
from testnet.formats.parser import fit_format, parse_formats


@dataclass(frozen=True)
class _Given:
    """An array as the caller passed it."""

    array: Array
    levels: Levels | None
    format: str | None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape)

    def count(self, letters: str) -> int:
        """The number of observations, were this the format."""
        return self.shape[letters.index("B")] if "B" in letters else 1

    def observations(self, letters: str) -> Array:
        """A view with the observations along the first axis."""
        if "B" not in letters:
            return self.array[None]
        axis = letters.index("B")
        return self.array.movedim(axis, 0) if isinstance(self.array, Tensor) else np.moveaxis(self.array, axis, 0)

    def field(self, observations: Array, formats: tuple[tuple[str, ...], ...]) -> Field:
        dtype = as_tensor(observations[:0]).dtype
        return Field(formats, tuple(observations.shape[1:]), dtype, self.shape, self.levels)


def members(value: Any) -> dict[Key, Any]:
    """The inputs or targets in `value`: a dict's by name, a tuple's by position, or else itself."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple) and not all(map(np.isscalar, value)):
        return dict(enumerate(value))
    return {0: value}


def _given(values: dict[Key, Any], formats: Any, argument: str, option: str) -> dict[Key, _Given]:
    if not values:
        raise invalid(argument, "at least one array", "none")
    arrays = {}
    for key, letters in parse_formats(formats, list(values), option).items():
        value = values[key]
        own = value.dims if isinstance(value, dlarray) else None
        value = value.extractdata() if isinstance(value, dlarray) else value
        if not isinstance(value, list | tuple | range) and not hasattr(value, "__array__"):
            if argument == "data" or not np.isscalar(value):
                raise invalid(argument, "an array, a tensor, or a tuple or dict of them", brief(value))
            value = [value]
        array, levels = as_array(value, argument)
        array = array if array.ndim else array[None]
        if 0 in array.shape:
            raise invalid(argument, "at least one observation", f"an empty array of shape {tuple(array.shape)}")
        letters = letters and fit_format(letters, array.shape, option)
        if own and letters and own != letters:
            raise invalid(option, f"the dlarray's own format {own!r}", repr(letters), "Leave one of them out.")
        arrays[key] = _Given(array, levels, own or letters)
    return arrays


def _target_formats(target: _Given, input_format: str, batch_axis: int) -> list[list[str]]:
    if target.format:
        return [[target.format]]
    ndim = len(target.shape)
    if max(target.shape) == math.prod(target.shape):
        # A row or column of scalars, or the one vector of a single observation.
        groups = [[layouts.unlabelled(ndim, target.shape.index(max(target.shape)))]]
        if "B" in input_format:
            return [*groups, [layouts.unlabelled(ndim)]] if target.shape[0] == 1 else groups
    groups = layouts.target_layouts(ndim, input_format, batch_axis)
    if "B" not in input_format:
        groups = [[input_format] if len(input_format) == ndim else [], ["U" * ndim], *groups]
    return groups


def _counts(target: _Given, input_format: str, batch_axis: int) -> list[int]:
    groups = _target_formats(target, input_format, batch_axis)
    return list(dict.fromkeys(target.count(letters) for group in groups for letters in group))


def _input_format(given: _Given, expected: str | None, counts: Sequence[int], batch_axis: int) -> str:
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
    if not counts or given.count(own) in counts:
        return own
    defaults = layouts.matlab_layouts(ndim)
    if expected:
        defaults = [each for each in {*defaults, layouts.torch_layout(own)} if sorted(each) == sorted(own)]
    fitting = [letters for letters in defaults if given.count(letters) in counts]
    if len(fitting) == 1:
        return fitting[0]
    raise _count_error(given, own, counts, "input_data_formats")


def _count_error(given: _Given, letters: str, counts: Sequence[int], option: str) -> TestnetError:
    argument, other = ("data", "targets") if option.startswith("input") else ("targets", "data")
    formats = " or ".join(map(repr, layouts.suggest_layouts(given.shape, counts)))
    return invalid(
        argument,
        f"{counts[0]} observations, as in the {other}",
        f"{given.count(letters)} in shape {given.shape}",
        f"If they lie along another axis, pass {option}={formats}."
        if formats
        else "Pass one target for each observation.",
    )


def _weights(value: Any, count: int) -> Tensor:
    if isinstance(value, str):
        raise invalid("weights", "an array", brief(value), "Arrays have no columns to name.")
    array, levels = as_array(value, "weights")
    weights = as_tensor(array).cpu()
    if levels or weights.is_complex() or weights.numel() != count or count not in weights.shape:
        raise invalid("weights", f"one real number for each of the {count} observations", brief(value))
    weights = weights.reshape(count).double()
    if (bad := ~(weights.isfinite() & (weights >= 0))).any():
        first = int(bad.nonzero()[0])
        raise invalid("weights", "finite numbers of at least 0", f"{weights[first]} at observation {first}")
    if not weights.any():
        raise invalid("weights", "at least one positive weight", "only zeros")
    return weights


class ArraySource(Source):
    """Reads by slicing, so no array is ever copied whole."""

    def __init__(self, inputs: dict[Key, Any], targets: Any, expected: Mapping[Key, str | None], options: Options):
        """`expected` holds the network's own format for each input, where it declares one."""
        for value in inputs.values():
            if is_instance(value, "pandas", "DataFrame"):
                raise invalid("data", "an array", "a DataFrame", "Pass its feature columns with to_numpy().")
        given = _given(inputs, options.input_data_formats, "data", "input_data_formats")
        wanted = {}
        if targets is not None:
            wanted = _given(members(targets), options.target_data_formats, "targets", "target_data_formats")

        lead = next(iter(given))
        batch_axis = (expected[lead] or "B").index("B")
        counts = [_counts(each, expected[lead] or "B", batch_axis) for each in wanted.values()]
        lead_format = _input_format(given[lead], expected[lead], counts[0] if counts else [], batch_axis)
        self._count = given[lead].count(lead_format)

        self.inputs, self.targets = {}, {}
        self._inputs: dict[Key, Array] = {}
        self._targets: dict[Key, Array] = {}
        for key, each in given.items():
            letters = lead_format if key == lead else _input_format(each, expected[key], [len(self)], batch_axis)
            if each.count(letters) != len(self):
                raise invalid("data", f"{len(self)} observations in every input", f"{each.count(letters)} in {key!r}")
            self._inputs[key] = each.observations(letters)
            self.inputs[key] = each.field(self._inputs[key], ((layouts.batch_first(letters),),))
        for key, each in wanted.items():
            self._add_target(key, each, _target_formats(each, lead_format, batch_axis))
        self._weights = None if options.weights is None else _weights(options.weights, len(self))
        self.weighted = self._weights is not None
        self.device = torch.device(given[lead].array.device)

    def _add_target(self, key: Key, target: _Given, groups: list[list[str]]) -> None:
        fitting = [[letters for letters in group if target.count(letters) == len(self)] for group in groups]
        likeliest = next(filter(None, fitting), None)
        if likeliest is None:
            raise _count_error(target, next(filter(None, groups))[0], [len(self)], "target_data_formats")
        axis = likeliest[0].find("B")
        if len(self) > 1 and any(letters.find("B") != axis for letters in likeliest):
            fix = "Name their axes with target_data_formats."
            raise invalid("targets", "one axis that fits the observations", f"shape {target.shape}", fix)
        formats = (
            tuple(layouts.batch_first(letters) for letters in group if letters.find("B") == axis) for group in fitting
        )
        self._targets[key] = target.observations(likeliest[0])
        self.targets[key] = target.field(self._targets[key], tuple(filter(None, formats)))

    def __len__(self) -> int:
        return self._count

    def read(self, positions: range) -> Batch:
        span = slice(positions.start, positions.stop)
        return Batch(
            inputs={key: as_tensor(array[span]) for key, array in self._inputs.items()},
            targets={key: as_tensor(array[span]) for key, array in self._targets.items()},
            weights=None if self._weights is None else self._weights[span],
            positions=torch.arange(span.start, span.stop, device="cpu"),
        )
