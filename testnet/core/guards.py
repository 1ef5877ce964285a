"""What every file reader checks: that the file is there, is whole, and fits in memory."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from testnet.core.errors import TestnetError

GIB = 2**30
UNPACKED_LIMIT = 64 * GIB


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Report a missing or empty file, and whatever a library raises while it reads one, as the caller's error."""
    try:
        if not path.is_file():
            raise TestnetError(f"{path}: {'this is not a file' if path.exists() else 'there is no such file'}.")
        if not path.stat().st_size:
            raise TestnetError(f"{path}: the file is empty. Save it again.")
        yield
    except TestnetError:
        raise
    except UnicodeError as error:
        raise TestnetError(
            f"{path}: the text cannot be decoded ({error}). Name its encoding with encoding=, or save it as UTF-8."
        ) from error
    except (PermissionError, MemoryError) as error:
        raise TestnetError(f"{path}: cannot be read ({type(error).__name__}: {error}).") from error
    except Exception as error:  # Parsers raise errors of every type on damaged input.
        raise TestnetError(
            f"{path}: cannot be read as {kind} ({type(error).__name__}: {error}). "
            "It may be cut off, or of another format."
        ) from error


def check_unpacked(path: Path, size: int, limit: int = UNPACKED_LIMIT) -> None:
    """Refuse a compressed file whose declared content is larger than `limit` bytes."""
    if size > limit:
        raise TestnetError(
            f"{path}: it would unpack to {size / GIB:,.1f} GiB, and the limit is {limit // GIB} GiB. "
            "Split it, or pass a datastore or a memory-mapped array."
        )


def zip_size(path: Path) -> int:
    """The declared size of a ZIP archive's content. `zipfile` never unpacks more than that."""
    with zipfile.ZipFile(path) as archive:
        return sum(member.file_size for member in archive.infolist())
