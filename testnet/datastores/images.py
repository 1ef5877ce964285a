"""Image files as a datastore."""

import copy
import math
import os
import threading
from collections.abc import Iterable
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from testnet.core import checks
from testnet.core.errors import brief, invalid
from testnet.core.spelling import any_spelling, choose
from testnet.datastores.base import ImageTransform, IndexableDatastore
from testnet.datastores.files.folders import find_images, folder_names, image_extensions
from testnet.datastores.files.images import Transform, image_to_tensor, is_colour_file, read_image, to_eight_bits

if TYPE_CHECKING:
    import pandas as pd

Location = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


class ImageDatastore(IndexableDatastore):
    """Images from a folder of class folders, one file or a list of files. A read gives `(image, label)`.

    An image is upright float32 CHW in 0..1 (0..255 with `rescale=False`), or what `transform` makes of the PIL image.
    `labels` is "foldernames", None, or one label per file. `label_source` is MATLAB's name for the first two.

    >>> root = getfixture("tmp_path")
    >>> (root / "cat").mkdir()
    >>> Image.new("RGB", (6, 4)).save(root / "cat" / "1.png")
    >>> image, label = ImageDatastore(root).read()
    >>> image.shape, label
    (torch.Size([3, 4, 6]), 'cat')
    """

    @any_spelling
    def __init__(
        self,
        location: Location,
        *,
        transform: Transform | None = None,
        rescale: bool = True,
        labels: Any = "foldernames",
        label_source: str | None = None,
        include_subfolders: bool = True,
        file_extensions: str | Iterable[str] | None = None,
    ) -> None:
        self.transform: Transform | None = checks.optional(checks.function)("transform", transform)
        self.rescale = checks.flag("rescale", rescale)
        recursive = checks.flag("include_subfolders", include_subfolders)
        root, self.files = find_images(location, image_extensions(file_extensions), recursive)
        if isinstance(labels, str):
            source = choose("labels", label_source or labels, ("foldernames", "none"))
            labels = folder_names(root, self.files) if source == "foldernames" else None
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
