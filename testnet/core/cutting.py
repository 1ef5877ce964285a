"""Cut a block of observations into the cases that metrics measure."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from testnet.core.cases import FEW_CHANNELS, Cases
from testnet.core.errors import invalid
from testnet.core.transfers import upload

BLOCK_ELEMENTS = 1 << 19
"""Outputs are measured about this many at a time: enough to hide Python's cost, and few enough to stay cached."""
_NOWHERE = 1 << 62


@dataclass(frozen=True)
class Targets:
    values: Tensor
    """(observations, 1, positions) class indices, or (observations, channels, positions) values."""
    are_classes: bool
    scored: Tensor | None
    """Of the same shape; None if all are scored."""


def first_observation(mask: Tensor, positions: Tensor) -> int:
    return int(positions[mask.reshape(len(mask), -1).any(1).cpu()].min())


def both(first: Tensor | None, second: Tensor | None) -> Tensor | None:
    return second if first is None else first if second is None else first & second


class Block(NamedTuple):
    """Observations of one shape, with their checked targets."""

    outputs: Tensor
    """(observations, channels, positions)."""
    targets: Targets
    positions: Tensor
    weights: Tensor | None


def refuse_nan(outputs: Tensor, scored: Tensor | None, positions: Tensor) -> bool:
    """Raise for a NaN in what is scored. Returns whether every output is certainly finite."""
    if not (outputs.is_floating_point() or outputs.is_complex()) or outputs.sum().isfinite():
        return True
    refuse_nan_at(first_nan(outputs, scored, positions))
    return False


def first_nan(outputs: Tensor, scored: Tensor | None, positions: Tensor) -> Tensor:
    """The earliest observation with a NaN in what is scored, found without waiting for the device."""
    nan = outputs.isnan() if scored is None else outputs.isnan() & upload(scored, outputs.device)
    return upload(positions, outputs.device).where(nan.reshape(len(nan), -1).any(1), _NOWHERE).amin()


def refuse_nan_at(position: Tensor) -> None:
    if (first := int(position)) != _NOWHERE:
        fix = "Look for NaN or infinity in its inputs, or in the network's weights."
        error = invalid("net", "numbers as outputs", f"NaN for observation {first}", fix)
        error.observation = first
        raise error


def _as_rows(values: Tensor, channel_major: bool) -> Tensor:
    """(observations, channels, positions) as (cases, channels)."""
    if channel_major:
        return values.permute(1, 0, 2).contiguous().view(values.shape[1], -1).T
    return values.permute(0, 2, 1).reshape(-1, values.shape[1]).contiguous()


def _take(rows: Tensor, kept: Tensor | None) -> Tensor:
    if kept is None:
        return rows
    if rows.ndim == 1 or rows.is_contiguous():
        return rows.index_select(0, kept)
    return rows.T.gather(1, kept.expand(rows.shape[1], -1)).T


def make_cases(block: Block, classifies: bool, splits: bool, checks_nan: bool = True) -> Iterator[Cases]:
    """With `splits`, the cases of a large observation may come in several parts.

    What is scored is decided where the targets are. So if that is the host, only `checks_nan` waits for a GPU.
    """
    outputs, targets, positions, weights = block
    count, channels, length = outputs.shape
    send = partial(upload, device=outputs.device)
    finite = checks_nan and refuse_nan(outputs, targets.scored, positions)
    scored = None if targets.scored is None else targets.scored.any(1)
    shares = (
        outputs.new_full((), 1 / max(1, length), dtype=torch.float64).expand(count)
        if scored is None
        else send(scored.sum(1, dtype=torch.float64).reciprocal_())
    )
    if weights is not None and not weights.all():
        scored = both(scored, (weights > 0)[:, None].expand(count, length))
    channel_major = channels <= FEW_CHANNELS or (length > 1 and outputs.stride(2) == 1)
    dtype = (
        torch.float64
        if outputs.dtype in (torch.int32, torch.int64)
        else torch.promote_types(outputs.dtype, torch.float32)
    )
    step = (
        length
        if not splits or outputs.numel() <= 4 * BLOCK_ELEMENTS
        else max(1, 2 * BLOCK_ELEMENTS // (count * channels))
    )

    def each_case(values: Tensor, width: int, kept: Tensor | None) -> Tensor:
        return _take(send(values)[:, None].expand(count, width).reshape(-1), kept)

    for start in range(0, length, step):
        span, width = slice(start, start + step), min(step, length - start)
        kept = None if scored is None or scored[:, span].all() else scored[:, span].reshape(-1).nonzero()[:, 0]
        if kept is not None and not len(kept):
            continue
        known = None
        if targets.scored is not None and not targets.are_classes:
            known = _take(_as_rows(targets.scored[..., span], channel_major), kept)
            known = None if known.all() else send(known)
        kept = None if kept is None else send(kept)
        scores = _take(_as_rows(outputs[..., span], channel_major), kept).to(dtype)
        values = _take(_as_rows(send(targets.values[..., span]), channel_major), kept)
        if known is not None:
            scores, values = scores.masked_fill(~known & scores.isnan(), 0), values.masked_fill(~known, 0)
        if classifies and not finite:
            scores = scores.clamp(max=torch.finfo(dtype).max)  # so that the top score less itself is 0
        yield Cases(
            outputs=scores,
            targets=values[:, 0].long() if targets.are_classes else values,
            known=known,
            observations=each_case(positions, width, kept),
            shares=each_case(shares, width, kept),
            weights=None if weights is None else each_case(weights, width, kept),
        )
