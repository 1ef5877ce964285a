"""Score transforms."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from testnet.core.errors import brief, invalid
from testnet.core.spelling import choose

ScoreTransform = str | Callable[[Any], Any]


def _is_max(scores: Tensor) -> Tensor:
    return torch.zeros_like(scores).scatter_(1, scores.argmax(1, keepdim=True), 1)


_TRANSFORMS: dict[str, Callable[[Tensor], Tensor]] = {
    "none": lambda x: x,
    "identity": lambda x: x,
    "logit": torch.sigmoid,
    "doublelogit": lambda x: (2 * x).sigmoid(),
    "invlogit": torch.logit,
    "symmetric": lambda x: 2 * x - 1,
    "symmetriclogit": lambda x: 2 * x.sigmoid() - 1,
    "sign": torch.sign,
    "ismax": _is_max,
    "symmetricismax": lambda x: 2 * _is_max(x) - 1,
}


def check_transform(name: str, value: Any) -> ScoreTransform:
    return value if callable(value) else choose(name, "none" if value is None else value, _TRANSFORMS)


def transformed(scores: Tensor, transform: ScoreTransform) -> Tensor:
    """Rows of NaN stay so."""
    if transform in ("none", "identity"):
        return scores
    if isinstance(transform, str):
        return _TRANSFORMS[transform](scores).where(~scores.isnan(), torch.nan)
    result = np.array(transform(scores.numpy().copy()))
    if result.shape != scores.shape or result.dtype.kind not in "biuf":
        raise invalid("score_transform", f"a function that gives numbers of shape {tuple(scores.shape)}", brief(result))
    return torch.from_numpy(result.astype(np.float64)).where(~scores.isnan(), torch.nan)
