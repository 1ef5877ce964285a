"""A few numbers for each observation's targets, by which two evaluations show that they had the same ones."""

import zlib
from collections.abc import Iterable

import torch
from torch import Tensor

from testnet.core.cutting import Block
from testnet.formats.labels import name_key
from testnet.metrics.reading import Reading

_GOLDEN_RATIO = 0.6180339887498949


def _scattered(numbers: Tensor) -> Tensor:
    """Numbers from 1 to 2, of which no few have the same sum as others."""
    return 1 + (numbers.double() * _GOLDEN_RATIO).frac().square()


def _codes(texts: Iterable[str]) -> list[float]:
    return [1 + zlib.crc32(text.encode(errors="replace")) / 2**32 for text in texts]


def fingerprints(block: Block, reading: Reading, classifies: bool) -> Tensor:
    """(observations, 2). For classes: by index, and by name. For values: a weighted sum, and that of their sizes."""
    values, scored = block.targets.values, block.targets.scored
    indices = [str(index) for index in range(reading.classes)]
    names = list(map(name_key, reading.class_names or indices))
    codes = torch.tensor([_codes(indices), _codes(names)], dtype=torch.float64).T
    if block.targets.are_classes:
        cases = codes[values[:, 0].long().clamp(0, reading.classes - 1)]
    else:
        values = (values.real + _GOLDEN_RATIO * values.imag if values.is_complex() else values).double().mT
        values = values if scored is None else values.where(scored.mT, 0)
        if not classifies:
            cases = torch.stack([values, values.abs()], dim=-2) @ codes[: reading.channels, 0]
        else:
            cases = (torch.cat([1 - values, values], dim=-1) if reading.channels == 1 else values) @ codes
    present = torch.ones(cases.shape[:2], dtype=torch.bool) if scored is None else scored.any(1)
    return (cases * (_scattered(present.cumsum(1)) * present)[..., None]).sum(1)


def differ(first: Tensor, second: Tensor, classifies: bool, by_name: bool, exact: bool) -> Tensor:
    """Which observations have other targets. Unless `exact`, float32's rounding is no difference."""
    column = int(classifies and by_name)
    scale = torch.maximum(first[:, 1], second[:, 1])
    return (first[:, column] - second[:, column]).abs() > (1e-11 if exact else 3e-7) * scale
