"""What a model says about the images that it takes."""

import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from torch import Tensor, nn

from testnet.core.errors import TestnetError
from testnet.core.libraries import is_instance
from testnet.networks.copying import unwrapped
from testnet.networks.huggingface import is_hugging_face
from testnet.networks.loading import input_shapes
from testnet.networks.onnx import image_channels

_FIX = "Pass Network(model, transform=...) with a function from a PIL image to a tensor."


def default_transform(model: object) -> Callable[[Any], Tensor] | None:
    """A timm or Hugging Face vision model's own preprocessing of one PIL image; None for any other model.

    >>> default_transform(nn.Conv2d(3, 8, 3)) is None
    True
    """
    model = unwrapped(model)
    if is_hugging_face(model):
        return _hugging_face_transform(model) if getattr(model, "main_input_name", "") == "pixel_values" else None
    if "timm" in sys.modules and isinstance(model, nn.Module) and getattr(model, "pretrained_cfg", None):
        return _timm_transform(model)
    return None


def input_channels(model: object) -> int | None:
    """1, 3 or 4, from a model's declared input or else its first `Conv2d`; None where neither tells.

    >>> input_channels(nn.Sequential(nn.Conv2d(1, 8, 3), nn.Conv2d(8, 8, 3)))
    1
    """
    if shapes := input_shapes(model):
        # Comparing a symbolic size would add a guard to the exported program.
        return image_channels([tuple(size if isinstance(size, int) else None for size in shape) for shape in shapes])
    layer: Any
    for layer in model.modules() if isinstance(model, nn.Module) else ():
        if isinstance(layer, nn.Conv2d) or is_instance(layer, "torch.ao.nn.quantized", "Conv2d"):
            return layer.in_channels if layer.in_channels in (1, 3, 4) else None
    return None


def _timm_transform(model: nn.Module) -> Callable[[Any], Tensor]:
    data = import_module("timm.data")
    config = data.resolve_model_data_config(model)
    channels, means = input_channels(model), len(config["mean"])
    if channels and means not in (1, channels):
        raise TestnetError(f"net: its pretrained_cfg normalizes {means} channels, but it takes {channels}. {_FIX}")
    return data.create_transform(**config, is_training=False)


def _hugging_face_transform(model: Any) -> Callable[[Any], Tensor]:
    if not (name := model.name_or_path):
        raise TestnetError(f"net: {type(model).__name__} was not loaded from a folder with an image processor. {_FIX}")
    try:
        processor = sys.modules["transformers"].AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    except Exception as error:
        raise TestnetError(f"net: cannot load the image processor of {name}. {_FIX}") from error
    return partial(_process, processor)


def _process(processor: Any, image: Any) -> Tensor:
    return processor(images=image, return_tensors="pt")["pixel_values"][0]
