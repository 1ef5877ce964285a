"""Images brought to one size."""

from typing import Any

from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

from testnet.core import checks
from testnet.core.errors import brief, invalid
from testnet.core.spelling import any_spelling, choose, plain
from testnet.datastores.files.images import is_deep, read_image, to_eight_bits
from testnet.datastores.images import ImageDatastore, Location, checked_labels

_COLOUR_CHANNELS = {"none": None, "gray2rgb": 3, "rgb2gray": 1}


class AugmentedImageDatastore(ImageDatastore):
    """The images of an `ImageDatastore` or a location at `output_size`: (height, width) or (height, width, channels).

    `output_size_mode` is "resize" (bilinear with antialiasing) or "centercrop". It comes after any transform, so
    the size holds. `color_preprocessing` is "none", "gray2rgb" or "rgb2gray". `labels` replaces the source's.

    >>> file = getfixture("tmp_path") / "grey.png"
    >>> Image.new("L", (60, 40)).save(file)
    >>> AugmentedImageDatastore((8, 12), file, color_preprocessing="gray2rgb").read().shape
    torch.Size([3, 8, 12])
    """

    @any_spelling
    def __init__(
        self,
        output_size: tuple[int, ...] | list[int],
        source: ImageDatastore | Location,
        labels: Any = None,
        *,
        output_size_mode: str = "resize",
        color_preprocessing: str = "none",
    ) -> None:
        vars(self).update(vars(_labelled(source, labels)))
        self.output_size = _size(output_size)
        self.output_size_mode = _mode(output_size_mode)
        self.color_preprocessing = choose("color_preprocessing", color_preprocessing, _COLOUR_CHANNELS)
        counts = {*self.output_size[2:], _COLOUR_CHANNELS[self.color_preprocessing]} - {None}
        if len(counts) > 1:
            raise invalid("output_size", f"the channel count that {color_preprocessing!r} gives", self.output_size)
        self._channels = counts.pop() if counts else self._channels

    def image(self, position: int) -> Tensor:
        file, (height, width) = self.files[position], self.output_size[:2]
        image = read_image(file)
        if self.output_size_mode == "resize" and self.transform is None and not is_deep(image):
            # Resizing 8 bits is quicker, and gives the pixels of torchvision's Resize on a PIL image.
            image = to_eight_bits(image, self._channel_count()).resize((width, height), Image.Resampling.BILINEAR)
        tensor = self._to_tensor(image)
        if tensor.ndim != 3 or tensor.shape[0] > 4:
            raise invalid("transform", "an image with its channels first, to resize or crop", brief(tensor))
        if tensor.shape[1:] == (height, width):
            return tensor
        if self.output_size_mode == "resize":
            return interpolate(tensor[None], (height, width), mode="bilinear", antialias=True)[0]
        return _centre(tensor, height, width, file)


def _labelled(source: Any, labels: Any) -> ImageDatastore:
    """A datastore of its own, at its start."""
    if isinstance(source, AugmentedImageDatastore):
        raise invalid("source", "an ImageDatastore or a location", "an AugmentedImageDatastore", "Pass its source.")
    if not isinstance(source, ImageDatastore):
        return ImageDatastore(source, labels="foldernames" if labels is None else labels)
    twin = source.subset(slice(None))
    twin.labels = twin.labels if labels is None else checked_labels(labels, len(twin))
    return twin


def _size(value: Any) -> tuple[int, ...]:
    size = tuple(value) if isinstance(value, tuple | list) or getattr(value, "ndim", 0) == 1 else ()
    if len(size) < 2 or size[2:] not in ((), (1,), (3,), (4,)):
        raise invalid("output_size", "(height, width), or (height, width, channels) with 1, 3 or 4", brief(value))
    return tuple(checks.positive_integer("output_size", checks.python_scalar(each)) for each in size)


def _mode(value: Any) -> str:
    if isinstance(value, str) and plain(value) in ("randcrop", "randomcrop"):
        raise invalid("output_size_mode", "'resize' or 'centercrop'", brief(value), "A test must repeat.")
    return choose("output_size_mode", value, ("resize", "centercrop"))


def _centre(image: Tensor, height: int, width: int, file: str) -> Tensor:
    _, rows, columns = image.shape
    if rows < height or columns < width:
        found = f"{rows}×{columns} in {file}"
        raise invalid("centercrop", f"at least {height}×{width} pixels", found, 'Use output_size_mode="resize".')
    # torchvision's CenterCrop rounds the same way.
    top, left = round((rows - height) / 2), round((columns - width) / 2)
    return image[:, top : top + height, left : left + width].contiguous()
