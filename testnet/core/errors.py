"""The error and the warning that callers see."""

import inspect
import reprlib
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_held: ContextVar[list[str] | None] = ContextVar("held", default=None)


class TestnetError(ValueError):
    """The caller's input is wrong. The message names the argument, the problem and the fix.

    >>> from testnet import testnet
    >>> try:
    ...     testnet(lambda x: x, [1.0], [1.0], "mae", mini_batch_size=0)
    ... except TestnetError as error:
    ...     print(error)
    mini_batch_size: expected a positive integer, got 0.
    """

    __test__ = False
    observation: int | None = None
    """The position in the data of the observation at fault, if it is one."""

    def place(self, where: str) -> None:
        """Add the file, and the line, that the error is about."""
        if where not in str(self):
            self.args = (f"{where}: {self}",)


class TestnetWarning(UserWarning):
    """A result needs a second look, such as a metric that is undefined for the data.

    >>> from testnet import testnet
    >>> with warnings.catch_warnings(action="ignore", category=TestnetWarning):
    ...     testnet(lambda x: x, [1.0, 2.0], [3.0, 3.0], "rsquared")
    nan
    """

    __test__ = False


def invalid(argument: str, expected: str, got: object, fix: str = "", at: int | None = None) -> TestnetError:
    """The error for a bad argument, in the one wording that all of them share. `at` is the observation at fault."""
    place = "" if at is None else f" at observation {at}"
    error = TestnetError(f"{argument}: expected {expected}, got {got}{place}. {fix}".rstrip())
    error.observation = at
    return error


def name_rank(error: BaseException, rank: int | str) -> None:
    if isinstance(error, TestnetError):
        error.place(f"rank {rank} failed")
    else:
        error.add_note(f"rank {rank} failed with this error.")


def brief(value: Any) -> str:
    """A short account of any value, for a message."""
    if getattr(value, "ndim", 0):
        return f"{type(value).__name__} of shape {tuple(value.shape)}"
    return reprlib.Repr(maxlist=12, maxtuple=12, maxstring=60, maxother=60).repr(value)


@contextmanager
def holding_warnings() -> Iterator[list[str]]:
    """Gather the messages of `warn` in place of showing them. Unlike a warning filter, it touches no other thread."""
    token = _held.set(messages := list[str]())
    try:
        yield messages
    finally:
        _held.reset(token)


def warn(message: str) -> None:
    """Warn at the caller's line: the first one outside this package."""
    if (held := _held.get()) is not None:
        return held.append(message)
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("testnet."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, TestnetWarning, stacklevel=level)
