"""Tell a classifier from a regression, where no metric says which it is."""

from collections.abc import Sequence

import torch
from torch import Tensor

from testnet.core.errors import TestnetError
from testnet.engine.heads import Head
from testnet.engine.targets import by_channel

_USUAL_LABELS = ({1, 2}, {-1, 1}, {2, 4}, {0, 255}, {0, 1, 255})
_ROUNDING = 1e-3


def is_declared_classifier(head: Head) -> bool:
    named = head.target.levels is not None or head.class_names or head.target.label_names
    return bool(head.alignment.indexed or named or head.target.dtype == torch.bool or head.declared_kind)


def shows_classes(head: Head, targets: Sequence[Tensor]) -> bool:
    """Whether these targets, one for each output, are those of a classifier."""
    if head.target.dtype.is_complex or head.output.dtype.is_complex:
        return False
    binary, shares, seen = True, head.channels > 1, set[float]()
    for each in targets:
        values = by_channel(each, head.alignment.channel).double()
        values = values.masked_fill(torch.isin(values, values.new_tensor(head.ignore)), torch.nan)
        binary = binary and bool(((values == 0) | (values == 1) | values.isnan()).all())
        shares = shares and not ((values < 0).any() or ((values.sum(1) - 1).abs() > _ROUNDING).any())
        if not binary and len(seen) <= 3:
            values = values[~values.isnan()]
            few = values[:64].unique()
            seen.update((few if len(few) > 3 else values.unique()[:4]).tolist())
    if binary or shares:
        return True
    whole = not (head.output.dtype.is_floating_point or head.target.dtype.is_floating_point)
    if whole or seen in _USUAL_LABELS:
        what = "whole numbers, as the outputs are" if whole else f"only {', '.join(f'{x:g}' for x in sorted(seen))}"
        raise TestnetError(
            f"task: the targets are {what}, so they could be classes or amounts. Pass task='regression', or for "
            "classes give class_names in the order of the outputs, and ignore_index for what is not scored."
        )
    return False
