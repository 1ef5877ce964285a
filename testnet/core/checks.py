"""Checks of single option values. Each takes the option's name and value, and returns the clean value."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Set
from dataclasses import field
from numbers import Integral, Real
from typing import Any

from testnet.core.errors import brief, invalid
from testnet.core.spelling import choose, plain

Check = Callable[[str, Any], Any]


def option(default: Any, check: Check) -> Any:
    """A dataclass field that knows its check."""
    return field(default=default, metadata={"check": check})


def one_of(*valid: str) -> Check:
    return lambda name, value: choose(name, value, valid)


def optional(check: Check) -> Check:
    return lambda name, value: None if value is None else check(name, value)


def anything(name: str, value: Any) -> Any:
    return value


def is_integer(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def positive_integer(name: str, value: Any) -> int:
    if not is_integer(value) or value < 1:
        raise invalid(name, "a positive integer", brief(value))
    return int(value)


def number(expected: str, accepts: Callable[[float], bool]) -> Check:
    def check(name: str, value: Any) -> float:
        if not isinstance(value, Real) or isinstance(value, bool) or not accepts(float(value)):
            raise invalid(name, expected, brief(value))
        return float(value)

    return check


positive_number = number("a positive number", lambda value: 0 < value < math.inf)
finite_number = number("a finite number", math.isfinite)
PROBABILITY = number("a probability from 0 to 1", lambda value: 0 <= value <= 1)
LEVEL = number("a confidence level from 0.5 to 0.9999, such as 0.95", lambda value: 0.5 <= value <= 0.9999)


def axis_of(ndim: int) -> Check:
    """A negative one is counted from the end."""

    def check(name: str, value: Any) -> int:
        if not is_integer(value) or not -ndim <= value < ndim:
            raise invalid(name, f"an axis from 0 to {ndim - 1}", brief(value))
        return int(value) % ndim

    return check


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise invalid(name, "True or False", brief(value))
    return value


def progress(name: str, value: Any) -> bool | None:
    if isinstance(value, bool):
        return value
    if isinstance(value, str) and plain(value) == "auto":
        return None
    raise invalid(name, "'auto', True or False", brief(value))


def text(name: str, value: Any) -> str:
    if not isinstance(value, str) or not value:
        raise invalid(name, "text", brief(value))
    return value


def function(name: str, value: Any) -> Callable[..., Any]:
    if not callable(value):
        raise invalid(name, "a function", brief(value))
    return value


def python_scalar(value: Any) -> Any:
    """NumPy's and torch's scalars as Python's, which compare and print plainly."""
    return value.item() if getattr(value, "ndim", None) == 0 else value


def listed(value: Any) -> list[Any]:
    """One value or several, as a list of Python's."""
    value = python_scalar(value)
    return list(map(python_scalar, value)) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def names(name: str, value: Any) -> tuple[Hashable, ...]:
    """An ordered collection of names."""
    if isinstance(value, str | bytes | Mapping | Set) and not hasattr(value, "mapping"):
        raise invalid(name, "a list of names in order", brief(value))
    items = tuple(map(python_scalar, value)) if isinstance(value, Iterable) else ()
    if not items or not all(isinstance(item, Hashable) and not hasattr(item, "shape") for item in items):
        raise invalid(name, "a flat list of names in order", brief(value))
    return items


def by_output(check: Check) -> Check:
    """One value for all outputs, or a dict of them by output."""

    def check_each(name: str, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: check(f"{name}[{key!r}]", item) for key, item in value.items()}
        return check(name, value)

    return check_each
