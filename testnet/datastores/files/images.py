"""Decode image files with Pillow, and turn Pillow's images into tensors."""

import io
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError
from torch import Tensor

from testnet.core.errors import TestnetError, brief, invalid

Transform = Callable[[Image.Image], Any]

MAX_PIXELS = 89_478_485
"""Pillow's own default. As float32 RGB, such an image takes 1 GiB."""

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
# Pillow's `convert` clips these modes at 255 instead of scaling them. It opens 16-bit PGM files as "I".
_DEEP_WHITE = {"I;16": 65535, "I;16L": 65535, "I;16B": 65535, "I;16N": 65535, "I": 65535, "F": 1}
_GREY = {"1", "L", "LA", *_DEEP_WHITE}


def read_image(path: str) -> Image.Image:
    """The first frame of a file, decoded and upright. Any failure is an error that names the file."""
    try:
        with open(path, "rb", buffering=0) as file:
            return _decode(file.read())
    except MemoryError:
        raise
    except Exception as error:  # Pillow's plugins raise many types, SyntaxError among them.
        reason = "Pillow does not know its format" if isinstance(error, UnidentifiedImageError) else str(error)
        raise TestnetError(f"Cannot read the image {path}: {reason.rstrip('.')}. Replace or remove it.") from error


def _decode(data: bytes) -> Image.Image:
    image = Image.open(io.BytesIO(data))
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"its {image.width}×{image.height} pixels exceed the limit of {MAX_PIXELS:,}")
    # With one block the decoder releases the interpreter lock once, not once in 64 kB.
    image.decodermaxblock = len(data)
    if ImageFile.LOAD_TRUNCATED_IMAGES:
        _forbid_truncation(image, data)
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode in ("I", "F"):
        _deep_pixels(image)  # A bad range is reported here, where the file is known.
    return image


def _forbid_truncation(image: Any, data: bytes) -> None:
    """Undo Pillow's global leniency for this image alone."""

    def load_read(size: int) -> bytes:
        if block := image.fp.read(size):
            return block
        raise OSError("image file is truncated")

    if image.format == "PNG":
        Image.open(io.BytesIO(data)).verify()
    elif image.format in ("JPEG", "MPO") or not hasattr(image, "load_read"):
        image.load_read = load_read


def is_colour_file(path: str) -> bool:
    """Whether the header says so. A broken file is reported when it is read, not here."""
    try:
        with Image.open(path) as image:
            return image.mode not in _GREY
    except Exception:
        return False


def is_deep(image: Image.Image) -> bool:
    """Whether a pixel has more than 8 bits."""
    return image.mode in _DEEP_WHITE


def to_eight_bits(image: Image.Image, channels: int | None) -> Image.Image:
    """The image in mode L, RGB or RGBA, with white still white."""
    mode = _MODES[_count(image, channels)]
    if is_deep(image):
        image = Image.fromarray(np.rint(_deep_pixels(image) * 255).astype(np.uint8))
    elif image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")  # Pillow warns on the direct way.
    return image if image.mode == mode else image.convert(mode)


def image_to_tensor(
    image: Image.Image, channels: int | None, transform: Transform | None, rescale: bool = True
) -> Tensor:
    """An image of 1, 3 or 4 channels as float32 CHW in 0..1 (0..255 without `rescale`), or as `transform` makes it.

    With `channels=None` a grey image has one channel and any other has three.

    >>> image_to_tensor(Image.new("I;16", (2, 1), 65535), 3, None).tolist()
    [[[1.0, 1.0]], [[1.0, 1.0]], [[1.0, 1.0]]]
    """
    if transform is None:
        return torch.from_numpy(_planes(image, _count(image, channels), rescale))
    result = transform(to_eight_bits(image, channels))
    if isinstance(result, Tensor):
        return result
    if isinstance(result, Image.Image):
        return image_to_tensor(result, channels, None, rescale)
    if isinstance(result, np.ndarray):
        return torch.from_numpy(np.require(result, requirements=["C", "W"]))
    raise invalid("transform", "a function that gives a tensor, an array or a PIL image", brief(result))


def _count(image: Image.Image, channels: int | None) -> int:
    if channels is None:
        return 1 if image.mode in _GREY else 3
    if channels not in _MODES:
        raise invalid("channels", "1, 3 or 4", brief(channels))
    return channels


def _planes(image: Image.Image, channels: int, rescale: bool) -> NDArray[np.float32]:
    # NumPy does the arithmetic, since torch would start a team of threads under each decoding thread.
    if is_deep(image):
        planes = np.ones((channels, image.height, image.width), np.float32)
        planes[:3] = _deep_pixels(image)
        return planes if rescale else planes * np.float32(255)
    pixels = np.asarray(to_eight_bits(image, channels)).reshape(image.height, image.width, channels)
    planes = pixels.transpose(2, 0, 1).astype(np.float32, order="C")
    if rescale:
        planes /= 255
    return planes


def _deep_pixels(image: Image.Image) -> NDArray[np.float32]:
    pixels, white = np.asarray(image), _DEEP_WHITE[image.mode]
    if not 0 <= pixels.min() <= pixels.max() <= white:
        found = f"{pixels.min()}..{pixels.max()}"
        raise invalid(f"an image of mode {image.mode}", f"values in 0..{white}", found, "Pass such pixels as arrays.")
    return pixels.astype(np.float32) / np.float32(white)
