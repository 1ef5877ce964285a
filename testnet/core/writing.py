"""Write a file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from testnet.core.errors import TestnetError, brief, invalid

PathLike = str | os.PathLike[str]


def as_path(value: object, argument: str = "path") -> Path:
    if not isinstance(value, str | os.PathLike):
        raise invalid(argument, "the path of a file", brief(value))
    return Path(os.path.expanduser(value))  # Path's own raises for a user who does not exist


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` once it is complete. Missing folders are made."""
    given = as_path(path)
    try:
        if given.exists() and not given.is_file():  # a pipe or a device must stay what it is
            with given.open("wb") as stream:
                yield stream
            return
        target = given.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".testnet-{secrets.token_hex(6)}.tmp")
        try:
            with draft.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise TestnetError(f"{path}: cannot be written ({error.strerror or error}).") from error


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="replace"))
