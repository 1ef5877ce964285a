"""Turn labels into class indices."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from testnet.core.checks import is_integer
from testnet.core.errors import TestnetError, brief, invalid
from testnet.formats.arrays import MISSING, Levels

BOOLEANS = Levels((False, True), declared=True)
UNKNOWN = -2
"""The index of a label that is none of the classes."""
_NUMBER = re.compile(r"[-+]?\d{1,15}(\.\d*)?")
_GIVE_NAMES = "Pass class_names=[...] with every class, in the order of the network's outputs."


def name_key(name: Hashable) -> str:
    """Names match by their text, so that the label "3" is the class 3, and so is 3.0."""
    return str(int(name) if isinstance(name, float) and name.is_integer() else name)


def match_names(labels: Sequence[Hashable], names: Sequence[Hashable], argument: str) -> Tensor:
    """The index in `names` of each label, or UNKNOWN; then MISSING, which the code MISSING looks up."""
    keys = [name_key(name) for name in names]
    indices = {key: index for index, key in enumerate(keys)}
    if len(indices) < len(keys):
        repeated = next(key for index, key in enumerate(keys) if indices[key] != index)
        raise invalid(
            argument,
            "distinct names, since labels are matched by name",
            f"{repeated!r} more than once",
            "Rename one, or pass the labels as indices.",
        )
    return torch.tensor([*(indices.get(name_key(label), UNKNOWN) for label in labels), MISSING])


def written_numbers(names: Sequence[Hashable]) -> list[Hashable]:
    """Names such as "01" as the numbers that a file's reader makes of them. The others stay."""
    return [float(name) if isinstance(name, str) and _NUMBER.fullmatch(name) else name for name in names]


def implied_class_names(levels: Levels, count: int | None) -> tuple[Hashable, ...]:
    """The class order that labels imply when no names are given, if they imply just one."""
    names = levels.names if levels.declared else tuple(sorted(levels.names, key=str))
    if count is not None and len(names) != count:
        raise invalid("targets", f"labels of {count} classes", f"{len(names)}: {brief(names)}", _GIVE_NAMES)
    if not levels.declared:
        try:
            by_value = tuple(sorted(names, key=lambda name: float(str(name))))
        except ValueError:
            return names
        if by_value != names:
            raise TestnetError(
                f"targets: the labels sort as {brief(names)} by text, but as {brief(by_value)} by number. "
                + _GIVE_NAMES
            )
    return names


@dataclass(frozen=True)
class Classes:
    """The classes of one output, and the way from its targets' labels to their indices."""

    count: int
    names: tuple[Hashable, ...] | None
    levels: Levels | None
    """What the targets' codes stand for. None: the targets are numbers."""
    lookup: Tensor | None
    """The class index of each code, or else of each of `numerals`. None: the targets are indices."""
    numerals: Tensor | None
    """The class names in ascending order, where both they and the targets are numbers."""
    ignore: tuple[int, ...]
    label_names: tuple[Hashable, ...] | None = None
    """A dataset's own names for its integer labels, where they are matched to the class names."""

    @classmethod
    def of_dataset(
        cls, count: int, names: tuple[Hashable, ...] | None, own: tuple[Hashable, ...], ignore: tuple[int, ...]
    ) -> Classes:
        """For integer labels that the dataset calls `own`. Unless the network shares those names, they are indices."""
        if names is None:
            return cls.of(count, implied_class_names(Levels(own, declared=True), count), None, ignore, numbered=False)
        classes = cls.of(count, names, None, ignore)
        for fold in (name_key, lambda name: name_key(name).casefold()):
            ours, theirs = list(map(fold, names)), list(map(fold, own))
            if ours == theirs:
                return cls.of(count, names, None, ignore, numbered=False)
            if set(theirs) <= set(ours):
                return cls(
                    count, names, None, match_names(theirs, ours, "class_names"), torch.arange(len(own)), ignore, own
                )
        if any(name in ours and ours[index : index + 1] != [name] for index, name in enumerate(theirs)):
            fix = "They share some names in another order, so the labels can be read neither as indices nor by name."
            raise invalid("targets", f"the network's classes {brief(names)}", f"the dataset's {brief(own)}", fix)
        return classes

    @classmethod
    def of(
        cls,
        count: int,
        names: tuple[Hashable, ...] | None,
        levels: Levels | None,
        ignore: tuple[int, ...],
        numbered: bool = True,
    ) -> Classes:
        if names is not None and len(names) != count:
            fix = "A network with one output channel has two classes. " if count == 2 else ""
            raise invalid("class_names", f"{count} names", f"{len(names)}: {brief(names)}", fix + _GIVE_NAMES)
        if levels is not None:
            names = names or implied_class_names(levels, count)
            return cls(count, names, levels, match_names(levels.names, names, "class_names"), None, ignore)
        are_numbers = names is not None and all(is_integer(name) or isinstance(name, float) for name in names)
        if names is None or not numbered or not are_numbers or names == tuple(range(count)):
            return cls(count, names, None, None, None, ignore)
        numerals = sorted(int(name_key(name)) if is_numeral(name) else float(str(name)) for name in names)
        lookup = match_names(numerals, names, "class_names")
        return cls(count, names, None, lookup, torch.from_numpy(np.array(numerals)), ignore)

    @classmethod
    def of_numbers(cls, count: int, names: tuple[Hashable, ...], ignore: tuple[int, ...]) -> Classes:
        """For numbers that are labels even where the classes' names are text, such as "10"."""
        written = written_numbers(names)
        numerals = sorted(float(each) for each in written if isinstance(each, float))
        if not any(isinstance(each, str) for each in names) or not numerals:
            return cls.of(count, names, None, ignore)
        lookup = match_names(numerals, written, "class_names")
        return cls(count, names, None, lookup, torch.tensor(numerals, dtype=torch.float64), ignore)

    @cached_property
    def ignored(self) -> tuple[int, ...]:
        """The indices of the classes that are not scored."""
        if self.numerals is not None and self.lookup is not None:
            pairs = zip(self.numerals.tolist(), self.lookup.tolist(), strict=False)
            return tuple(index for label, index in pairs if label in self.ignore)
        return tuple(index for index in self.ignore if 0 <= index < self.count)

    def indices(self, labels: Tensor, observations: Tensor) -> tuple[Tensor, Tensor | None]:
        """The class index of each label, and which labels are scored (None: all). None may be missing."""
        indices = values = labels.long()
        if self.numerals is not None and self.numerals.is_floating_point():
            values = labels if labels.is_floating_point() else labels.double()
        elif labels.is_floating_point() and (fractional := values != labels).any():
            first = _earliest(fractional, observations)
            raise invalid(
                "targets",
                "class labels for a classification metric",
                f"{labels[first].item():g}",
                "Use a regression metric, or pass one probability for each class.",
                at=int(observations[first]),
            )
        if self.lookup is not None:
            indices = self._look_up(values, self.lookup.to(values.device))
        low, high = map(int, torch.aminmax(indices))
        if low >= 0 and high < self.count and not self.ignored:
            return indices, None
        scored = torch.ones_like(indices, dtype=torch.bool)
        for index in self.ignore:
            scored &= (values if self.levels is None else indices.where(indices >= 0, self.count)) != index
        if (stray := scored & ((indices < 0) | (indices >= self.count))).any():
            first = _earliest(stray, observations)
            raise self._unknown(values[first].item(), int(observations[first]))
        return indices, scored

    def _look_up(self, values: Tensor, lookup: Tensor) -> Tensor:
        if self.numerals is None:
            return lookup[values]
        numerals = self.numerals.to(values)
        slots = torch.searchsorted(numerals, values.contiguous()).clamp_(max=len(numerals) - 1)
        return lookup[slots].masked_fill_(numerals[slots] != values, UNKNOWN)

    def _unknown(self, value: Any, observation: int) -> TestnetError:
        label = value if self.levels is None else self.levels.names[value]
        label = self.label_names[value] if self.label_names and 0 <= value < len(self.label_names) else label
        void = f"If {label} marks cases that are not scored, pass ignore_index={value}."
        if self.lookup is not None:
            fix = f"{_GIVE_NAMES} {void if self.levels is None else ''}"
            return invalid(
                "targets", f"labels among the class names {brief(self.names)}", repr(label), fix, observation
            )
        if value == self.count:
            fix = (
                "Class indices start at 0. Labels 1 to K need class_names=range(1, K + 1), "
                f"here class_names=range(1, {self.count + 1})."
            )
        else:
            fix = "If the labels are other numbers, list them in class_names, in the order of the outputs."
        return invalid("targets", f"class indices from 0 to {self.count - 1}", label, f"{fix} {void}", observation)


def _earliest(mask: Tensor, observations: Tensor) -> tuple[Tensor, ...]:
    return tuple(mask.nonzero()[observations[mask].argmin()])


def is_numeral(name: Hashable) -> bool:
    return is_integer(name) or (isinstance(name, float) and name.is_integer())
