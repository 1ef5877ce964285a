"""Image files as a datastore."""

import copy
import math
import os
import threading
from collections.abc import Collection, Iterable, Iterator
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from testnet.core import checks
from testnet.core.errors import TestnetError, brief, invalid
from testnet.core.spelling import choose, respell
from testnet.datastores.base import ImageTransform, IndexableDatastore
from testnet.datastores.files.images import Transform, image_to_tensor, is_colour_file, read_image, to_eight_bits

if TYPE_CHECKING:
    import pandas as pd

Location = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_USUAL = frozenset(".bmp .gif .jfif .jpe .jpeg .jpg .pbm .pgm .png .pnm .ppm .tif .tiff .webp".split())  # noqa: SIM905
# Pillow reads some of these, some through a plugin, and some never. None may be passed over in silence.
_UNUSUAL = frozenset(
    """.apng .arw .avif .cr2 .cr3 .dcm .dib .dng .exr .heic .heif .ico .j2k .jp2 .jpf .jpx .jxl .mpo .nef .orf
    .pcx .pfm .psd .qoi .raf .ras .rw2 .sgi .svg .tga""".split()  # noqa: SIM905
)
_OPTIONS = ("transform", "rescale", "labels", "label_source", "include_subfolders", "file_extensions")


class ImageDatastore(IndexableDatastore):
    """Images from a folder of class folders, one file or a list of files. A read gives `(image, label)`.

    An image is upright float32 CHW in 0..1 (0..255 with `rescale=False`), or what `transform` makes of the PIL image.
    `labels` is "foldernames", None, or one label per file. MATLAB's `label_source`, `include_subfolders` and
    `file_extensions` are options too.

    >>> root = getfixture("tmp_path")
    >>> (root / "cat").mkdir()
    >>> Image.new("RGB", (6, 4)).save(root / "cat" / "1.png")
    >>> image, label = ImageDatastore(root).read()
    >>> image.shape, label
    (torch.Size([3, 4, 6]), 'cat')
    """

    def __init__(
        self,
        location: Location,
        *,
        transform: Transform | None = None,
        rescale: bool = True,
        labels: Any = "foldernames",
        **options: Any,
    ) -> None:
        given = respell("option", options, _OPTIONS)
        self.transform: Transform | None = checks.optional(checks.function)(
            "transform", given.get("transform", transform)
        )
        self.rescale = checks.flag("rescale", given.get("rescale", rescale))
        recursive = checks.flag("include_subfolders", given.get("include_subfolders", True))
        root, self.files = _find(location, _extensions(given.get("file_extensions")), recursive)
        labels = given.get("labels", labels)
        if isinstance(labels, str):
            source = choose("labels", given.get("label_source", labels), ("foldernames", "none"))
            labels = _folder_names(root, self.files) if source == "foldernames" else None
        self.labels: Any = checked_labels(labels, len(self.files))
        self._channels: int | None = None
        self._survey = _Survey(self.files)

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, position: int) -> Any:
        image = self.image(position)
        return image if self.labels is None else (image, checks.python_scalar(self.labels[position]))

    @property
    def decodes(self) -> bool:
        return True

    def locate(self, position: int) -> str:
        """The file of the observation at this position."""
        return self.files[position]

    def image(self, position: int) -> Tensor:
        """The image alone. Several threads may call this at once."""
        return self._to_tensor(read_image(self.files[position]))

    def for_network(self, channels: int | None, transform: ImageTransform) -> Self:
        """A copy that gives a network's channel count, and uses its transform unless this datastore has one."""
        twin = copy.copy(self)
        twin.reset()
        twin._channels = self._channels or channels
        twin.transform = transform() if self.transform is None else self.transform
        return twin

    def count_each_label(self) -> "pd.DataFrame":
        """A table of each `Label` and its `Count`."""
        import pandas as pd

        groups = self._groups("count_each_label")
        return pd.DataFrame({"Label": list(groups), "Count": [len(members) for members in groups.values()]})

    def split_each_label(self, *shares: float, randomized: bool = False, seed: int | None = None) -> tuple[Self, ...]:
        """A datastore for each proportion or count of every label's files, and one more for the rest.

        Proportions are rounded to the nearest file. Those that add up to 1 leave no rest.
        """
        if shares and isinstance(shares[-1], str):
            shares, randomized = shares[:-1], bool(choose("split_each_label", shares[-1], ["randomized"]))
        generator = np.random.default_rng(seed) if checks.flag("randomized", randomized) else None
        parts = [
            np.split(generator.permutation(members) if generator else members, _cuts(shares, label, len(members)))
            for label, members in self._groups("split_each_label").items()
        ]
        return tuple(self.subset(np.sort(np.concatenate(part))) for part in zip(*parts, strict=True))

    def _groups(self, method: str) -> dict[Any, NDArray[np.intp]]:
        import pandas as pd

        if self.labels is None or np.ndim(self.labels) != 1:
            raise invalid(method, "one label per file", brief(self.labels), "Use class folders, or pass labels=.")
        codes, names = pd.factorize(pd.Series(self.labels), sort=True, use_na_sentinel=False)
        return {name: np.flatnonzero(codes == code) for code, name in enumerate(names)}

    def _select(self, positions: NDArray[np.intp]) -> None:
        self.files = [self.files[position] for position in positions]
        self.labels = None if self.labels is None else self.labels[positions]

    def _channel_count(self) -> int:
        return self._channels or self._survey.channels()

    def _to_tensor(self, image: Image.Image) -> Tensor:
        if self.transform is None:
            return image_to_tensor(image, self._channel_count(), None, self.rescale)
        # Unless a count was asked for, a transform such as Grayscale has the last word on it.
        image = to_eight_bits(image, self._channel_count())
        return image_to_tensor(image, self._channels, self.transform, self.rescale)


class _Survey:
    """The channel count that suits all files. Subsets share it, so that the parts of a split agree."""

    _lock = threading.Lock()

    def __init__(self, files: list[str]) -> None:
        self._files, self._count = files, 0

    def channels(self) -> int:
        if not self._count:
            with self._lock:
                self._count = self._count or (3 if any(map(is_colour_file, self._files)) else 1)
        return self._count


def checked_labels(labels: Any, count: int) -> Any:
    """One label per file as an array. A categorical stays one, for the order of its classes."""
    if labels is None:
        return None
    is_categorical = getattr(getattr(labels, "dtype", None), "name", "") == "category"
    values = getattr(labels, "array", labels) if is_categorical else np.asarray(labels)
    if values.shape[:1] != (count,):
        raise invalid("labels", f"one label for each of the {count} files", brief(labels))
    return values


def _cuts(shares: tuple[Any, ...], label: object, count: int) -> NDArray[np.intp]:
    """Where one label's files are cut into parts."""
    if shares and all(checks.is_integer(share) and share > 0 for share in shares):
        if sum(shares) > count:
            raise invalid("split_each_label", f"{sum(shares)} files of each label", f"{count} of {label!r}")
        return np.cumsum(shares)
    fractions = all(isinstance(share, Real) and 0 < float(share) < 1 for share in shares)
    if not shares or not fractions or sum(shares) > 1 + 1e-9:
        raise invalid("split_each_label", "counts, or proportions that add up to at most 1", brief(shares))
    cuts = np.cumsum([math.floor(share * count + 0.5) for share in shares])
    return cuts[:-1] if math.isclose(sum(shares), 1) else cuts


def _extensions(wanted: Any) -> Collection[str]:
    if wanted is None:
        return _USUAL | _UNUSUAL
    names = checks.names("file_extensions", [wanted] if isinstance(wanted, str) else wanted)
    return {"." + checks.text("file_extensions", name).lower().lstrip(".") for name in names}


def _suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def _find(location: Any, extensions: Collection[str], recursive: bool) -> tuple[str | None, list[str]]:
    """The folder that was searched, if one was, and the files."""
    single = isinstance(location, str | os.PathLike)
    given = [location] if single or not isinstance(location, Iterable) else list(location)
    if not given or not all(isinstance(each, str | os.PathLike) for each in given):
        raise invalid("location", "a folder, an image file or a list of image files", brief(location))
    files = [str(Path(each).expanduser().absolute()) for each in given]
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


def _folder_names(root: str | None, files: list[str]) -> list[str] | None:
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
