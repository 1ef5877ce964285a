"""Find the image files in a folder, and their classes."""

import os
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from PIL import Image

from testnet.core import checks
from testnet.core.errors import TestnetError, brief, invalid
from testnet.core.writing import as_path

_USUAL = frozenset(".bmp .gif .jfif .jpe .jpeg .jpg .pbm .pgm .png .pnm .ppm .tif .tiff .webp".split())  # noqa: SIM905
# Pillow reads some of these, some through a plugin, and some never. None may be passed over in silence.
_UNUSUAL = frozenset(
    """.apng .arw .avif .cr2 .cr3 .dcm .dib .dng .exr .heic .heif .ico .j2k .jp2 .jpf .jpx .jxl .mpo .nef .orf
    .pcx .pfm .psd .qoi .raf .ras .rw2 .sgi .svg .tga""".split()  # noqa: SIM905
)


def image_extensions(wanted: Any) -> Collection[str]:
    if wanted is None:
        return _USUAL | _UNUSUAL
    names = checks.names("file_extensions", [wanted] if isinstance(wanted, str) else wanted)
    return {"." + checks.text("file_extensions", name).lower().lstrip(".") for name in names}


def _suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def find_images(location: Any, extensions: Collection[str], recursive: bool) -> tuple[str | None, list[str]]:
    """The folder that was searched, if one was, and the files."""
    single = isinstance(location, str | os.PathLike)
    given = [location] if single or not isinstance(location, Iterable) else list(location)
    if not given or not all(isinstance(each, str | os.PathLike) for each in given):
        raise invalid("location", "a folder, an image file or a list of image files", brief(location))
    files = [str(as_path(each).absolute()) for each in given]
    root = files[0] if single and os.path.isdir(files[0]) else None
    if root:
        files = [file for file in _walk(root, recursive) if _suffix(file) in extensions]
        if not files:
            raise TestnetError(f"location: found no image files in {root}. Check the path.")
    elif missing := next((file for file in files if not os.path.isfile(file)), None):
        raise invalid("location", "an existing folder or file" if single else "a list of existing files", missing)
    for file in files:
        if _suffix(file) in _UNUSUAL and _suffix(file) not in Image.registered_extensions():
            raise TestnetError(
                f"Cannot read the image {file}: Pillow does not open {_suffix(file)} files. "
                "Convert them, register a Pillow plugin for them, or leave them out with file_extensions=."
            )
    return root, files


def _walk(folder: str, recursive: bool, above: tuple[str, ...] = ()) -> Iterator[str]:
    """The visible files, sorted by name at each level. Links are followed, except in a circle."""
    if (real := os.path.realpath(folder)) in above:
        return
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise TestnetError(f"location: cannot list {folder}: {error.strerror}.") from error
    for entry in entries:
        if entry.name.startswith(".") or entry.name == "__MACOSX":
            continue
        if not entry.is_dir():
            yield entry.path
        elif recursive:
            yield from _walk(entry.path, recursive, (*above, real))


def folder_names(root: str | None, files: list[str]) -> list[str] | None:
    """Each file's class: its top folder under the root, or for listed files the folder that holds it."""
    if root is None:
        folders = [os.path.dirname(os.path.normpath(file)) for file in files]
        return [os.path.basename(folder) for folder in folders] if len(set(folders)) > 1 else None
    start = len(os.path.join(root, ""))
    paths = [file[start:].partition(os.sep) for file in files]
    loose = [name for name, separator, _ in paths if not separator]
    if len(loose) == len(files):
        return None
    if loose:
        raise TestnetError(
            f"location: {root} has images beside its class folders, so they have no class: {brief(loose)}. "
            "Move them into a class folder, or pass labels=None."
        )
    return [name for name, _, _ in paths]
