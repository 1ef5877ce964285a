"""Check a block's targets, and find what in it is scored."""

import torch
from torch import Tensor

from testnet.core.cutting import Targets, both, first_observation
from testnet.core.errors import invalid
from testnet.engine.heads import Head
from testnet.formats.arrays import MISSING


def by_channel(tensor: Tensor, channel: int | None) -> Tensor:
    """A batch as (observations, channels, positions)."""
    tensor = tensor.unsqueeze(1) if channel is None else tensor.movedim(channel + 1, 1)
    return tensor.reshape(*tensor.shape[:2], -1)


def present(values: Tensor, coded: bool, positions: Tensor, skip: bool) -> Tensor | None:
    """Which targets are not missing; None if none is."""
    if not coded and not ((values.is_floating_point() or values.is_complex()) and values.sum().isnan()):
        return None
    missing = values == MISSING if coded else values.isnan()
    if not missing.any():
        return None
    if not skip:
        fix = "To leave those out, pass missing_targets='skip'."
        raise invalid("targets", "a value for every case", "a missing one", fix, first_observation(missing, positions))
    return ~missing


def not_ignored(values: Tensor, ignore: tuple[int, ...]) -> Tensor | None:
    # Compared as uint8, the label 156 would equal -100.
    wide = values if values.is_floating_point() else values.long()
    ignored = torch.isin(wide, torch.tensor(ignore, dtype=wide.dtype, device=wide.device))
    return ~ignored if ignored.any() else None


def class_indices(head: Head, labels: Tensor, scored: Tensor | None, positions: Tensor) -> Targets:
    observations = positions.to(labels.device)[:, None, None].expand_as(labels)
    if scored is None:
        indices, kept = head.classes.indices(labels, observations)
        return Targets(indices, True, kept)
    indices, keep = torch.zeros_like(labels, dtype=torch.int64), scored.clone()
    if scored.any():
        indices[scored], kept = head.classes.indices(labels[scored], observations[scored])
        keep[scored] = True if kept is None else kept
    return Targets(indices, True, keep)


def one_hot(indices: Tensor, channels: int, dtype: torch.dtype) -> Tensor:
    """(observations, channels, positions). One channel stands for the second class."""
    classes = torch.arange(channels, device=indices.device) + (channels == 1)
    return (indices == classes[:, None]).to(dtype)


def _probabilities(head: Head, values: Tensor, scored: Tensor | None, positions: Tensor) -> Targets:
    """One-hot, soft or multilabel targets."""
    values = values.to(torch.promote_types(values.dtype, torch.float32))
    ignored_classes = head.classes.ignored if head.channels > 1 else ()
    marks = tuple(index for index in head.ignore if index not in ignored_classes)
    low, high = values.amin(), values.amax()
    if not (low >= 0 and high <= 1) or {0, 1} & set(marks):
        scored = both(scored, not_ignored(values, marks))
        values = values if scored is None else values.masked_fill(~scored, 0)
        if (stray := (values < 0) | (values > 1 + 1e-6)).any():
            value = values[stray][0].item()
            raise invalid(
                "targets",
                "values from 0 to 1, since there is one for each output of a classifier",
                f"{value:g}",
                f"If it marks what is not scored, pass ignore_index={value:.0f}. Class indices start at 0; "
                "other labels need class_names. For regression, use a metric such as 'rmse'.",
                first_observation(stray, positions),
            )
    if ignored_classes:
        sums = values.sum(1, keepdim=True)
        if (((sums - 1).abs() > 1e-2) & (True if scored is None else scored)).any():
            fix = "Mark the elements that are not scored with -100."
            raise invalid("ignore_index", "no class index, since the targets are multilabel", ignored_classes[0], fix)
        kept = not_ignored(values.argmax(1, keepdim=True), ignored_classes)
        scored = both(scored, None if kept is None else kept.expand_as(values))
    return Targets(values, False, scored)


def checked_targets(head: Head, values: Tensor, positions: Tensor, classifies: bool) -> Targets:
    """The targets of built-in metrics, from (observations, channels or 1, positions) labels."""
    indexed, named = head.alignment.indexed, head.target.levels is not None
    skip = head.job.options.missing_targets == "skip"
    scored = present(values, named, positions, skip)
    if not classifies:
        if not named:
            return Targets(values, False, scored)
        classes = class_indices(head, values, scored, positions)
        values = one_hot(classes.values, head.channels, torch.float32)
        return Targets(values, False, None if classes.scored is None else classes.scored.expand_as(values))
    if indexed or (head.channels == 1 and (head.classes.lookup is not None or not values.is_floating_point())):
        return class_indices(head, values, scored, positions)
    return _probabilities(head, values, scored, positions)
