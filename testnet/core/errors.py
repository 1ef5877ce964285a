"""The error and the warning that callers see."""

import inspect
import reprlib
import warnings
from typing import Any


class TestnetError(ValueError):
    """The caller's input is wrong. The message names the argument, the problem and the fix."""

    __test__ = False


class TestnetWarning(UserWarning):
    """A result needs a second look, such as a metric that is undefined for the data."""

    __test__ = False


def invalid(argument: str, expected: str, got: object, fix: str = "") -> TestnetError:
    """The error for a bad argument, in the one wording that all of them share."""
    return TestnetError(f"{argument}: expected {expected}, got {got}. {fix}".rstrip())


def brief(value: Any) -> str:
    """A short account of any value, for a message."""
    if getattr(value, "ndim", 0):
        return f"{type(value).__name__} of shape {tuple(value.shape)}"
    writer = reprlib.Repr()
    writer.maxlist = writer.maxtuple = 12
    writer.maxstring = writer.maxother = 60
    return writer.repr(value)


def warn(message: str) -> None:
    """Warn at the caller's line: the first one outside this package."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("testnet."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, TestnetWarning, stacklevel=level)
