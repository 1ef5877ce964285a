"""What can be known of a command's files before it starts."""

import os
from collections.abc import Mapping
from pathlib import Path

from testnet.core.errors import TestnetError
from testnet.core.guards import reading

_OURS = (".testnet", ".html")


def check_files(read: Mapping[str, Path | None], written: Mapping[str, Path | None]) -> None:
    """Both are by flag. An output must be writable, and must replace neither an input nor another output."""
    taken, folders = {}, {path.resolve(): flag for flag, path in read.items() if path is not None and path.is_dir()}
    for flag, path in read.items():
        if path is not None and not path.is_dir():
            with reading(path, "a file"):
                taken[path.resolve()] = flag
    for flag, path in written.items():
        if path is None or (path.exists() and not (path.is_file() or path.is_dir())):
            continue
        target = Path(os.path.realpath(path))
        folder = next(each for each in target.parents or [target] if os.path.exists(each))
        if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
            why = "it is a folder" if path.is_dir() else f"{folder} is no folder that can be written to"
            raise TestnetError(f"{flag}: {path} cannot be written, since {why}.")
        holders = [own for folder, own in folders.items() if folder in target.parents and target.suffix not in _OURS]
        if target.exists() and (holders or target.suffix == ".py"):
            what = f"part of {holders[0]}" if holders else "Python code"
            raise TestnetError(f"{flag}: {path} is {what}, which would be lost. Choose another name.")
        if taken.setdefault(target, flag) != flag:
            raise TestnetError(f"{flag}: {path} is also {taken[target]}, which would be lost. Choose another name.")
