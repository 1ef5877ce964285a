"""The command's entry point, and its exit codes."""

import os
import re
import signal
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from functools import wraps
from pathlib import Path
from typing import Any

import typer

from testnet.cli import run, saved
from testnet.cli.flags import OPTIONS, Outcome
from testnet.core.errors import TestnetError, TestnetWarning
from testnet.core.writing import as_path, write_text

FAILED, OTHER = 1, 2
_HELP = """Test trained PyTorch networks, and fail a build when one gets worse.

Exit codes: 0 passed, 1 a rule failed, 2 anything else.

\b
Examples:
  testnet run model.pt2 test.csv --target label --save new.testnet
  testnet gate new.testnet --baseline old.testnet --min accuracy=90 --max-drop accuracy=0.5
  testnet compare new.testnet old.testnet
  testnet report new.testnet -o report.html
"""


@contextmanager
def _on_stderr() -> Iterator[None]:
    """Whatever is printed within it goes to standard error, also from C code and child processes."""
    usual = warnings.formatwarning

    def formatted(message: Any, category: type[Warning], *place: Any) -> str:
        return f"Warning: {message}\n" if category is TestnetWarning else usual(message, category, *place)

    with ExitStack() as undo, redirect_stdout(sys.stderr):
        undo.callback(os.close, stdout := os.dup(1))
        undo.callback(os.dup2, stdout, 1)
        os.dup2(2, 1)
        undo.callback(setattr, warnings, "formatwarning", usual)
        warnings.formatwarning = formatted  # type: ignore[assignment]
        undo.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
        yield


def _with_flags(message: str) -> str:
    """The library's advice names keywords, such as ``ids=``."""
    flags = {name: name.replace("_", "-") for name in OPTIONS} | {"targets": "target"}
    named = dict.fromkeys(re.findall(rf"(?<![\w(])({'|'.join(flags)})=", message))
    return message + "".join(f" Here {name}= is --{flags[name]}." for name in named)


def _print(text: str) -> None:
    encoding = sys.stdout.encoding
    try:
        print(
            text.encode(encoding, "backslashreplace").decode(encoding), end="\n" * (text[-1:] not in "\n"), flush=True
        )
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python fails again as it flushes at exit
        raise TestnetError(f"standard output cannot be written ({error.strerror}).") from error


def _expanded(value: Any) -> Any:
    """A shell leaves the ~ in ``--save=~/new.testnet``."""
    if isinstance(value, list):
        return list(map(_expanded, value))
    return as_path(value) if isinstance(value, Path) else value


def _exit_code(command: Callable[..., Outcome], arguments: dict[str, Any]) -> int:
    """Neither Typer's codes, nor a ``sys.exit`` in the caller's code, may read as a verdict."""
    try:
        with _on_stderr():
            text, passed, files = command(**{name: _expanded(each) for name, each in arguments.items()})
        for path, content in files:
            if path is not None:
                write_text(path, content())
        _print(text)
        return 0 if passed else FAILED
    except TestnetError as error:
        print(f"Error: {_with_flags(str(error))}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
    except BaseException:
        traceback.print_exc()
    return OTHER


def _registered(command: Callable[..., Outcome]) -> Callable[..., None]:
    @wraps(command)
    def call(**arguments: Any) -> None:
        raise typer.Exit(_exit_code(command, arguments))

    return call


def main(arguments: Sequence[str] | None = None) -> int:
    settings = {
        "help_option_names": ["-h", "--help"],
        "max_content_width": 110,
        "token_normalize_func": lambda word: word.replace("_", "-").lower(),
    }
    app = typer.Typer(
        help=_HELP, no_args_is_help=True, add_completion=False, rich_markup_mode=None, context_settings=settings
    )
    for command in (run.run, saved.gate, saved.compare, saved.report):
        app.command()(_registered(command))
    try:
        typer.main.get_command(app)(arguments, prog_name="testnet")
    except SystemExit as stop:
        if arguments is None:  # the process ends, and the caller's exit handlers may still print
            sys.stdout.flush()
            os.dup2(2, 1)
        return stop.code if stop.code in (0, FAILED) else OTHER
    return OTHER
