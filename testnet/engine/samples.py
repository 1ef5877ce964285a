"""Pick the observations on which the network is tried out."""

from dataclasses import dataclass, replace

import torch

from testnet.core.batch import Batch, is_uniform, joined
from testnet.engine.sequences import Sequencing, Window


@dataclass(frozen=True)
class Samples:
    alone: Batch
    """One observation. In a batch it is the second: a layer that runs along the batch leaves the first as it is."""
    elements: int = 0
    together: Batch | None = None
    """Where shapes vary: a batch that holds it. Otherwise the data's first batch does."""
    other: Batch | None = None
    """An observation of another shape."""
    window: Window | None = None
    extremes: list[int] | None = None
    """The rows of the longest and the shortest sequence that could share a padded batch."""

    @property
    def varied(self) -> bool:
        return self.together is not None


def pick_samples(survey: Batch, sequencing: Sequencing, largest: int) -> Samples:
    """`largest` is the most observations that a forward call may get."""
    if not sequencing.caller_pads and all(map(is_uniform, (*survey.inputs.values(), *survey.targets.values()))):
        row = min(len(survey), largest, 2) - 1
        return Samples(sequencing.completed(survey[row : row + 1].stacked()))
    window = Window(survey, sequencing)
    # Axes of size 1 would not show their place in the outputs and targets.
    groups = window.groups(padded=False)
    lead = next(iter(survey.inputs.values()))
    groups.sort(
        key=lambda rows: (
            window.lengths[rows[0]] != 1,
            -list(lead[rows[0]].shape).count(1),
            len(rows),
            window.elements(rows[0]),
        )
    )
    rows = groups[-1][: min(largest, 4)]
    alone, together = window.batch(rows[1:2] or rows), window.batch(rows)
    if len(rows) == 1 and largest > 1:
        together = _with_companion(alone, sequencing)
    other = window.batch(groups[-2][:1]) if len(groups) > 1 else None

    length = window.lengths.__getitem__
    pairs = [[max(each, key=length), min(each, key=length)] for each in window.groups(padded=True)]
    extremes = max(pairs, key=lambda pair: length(pair[0]) - length(pair[1]))
    return Samples(
        alone,
        window.elements(rows[0]),
        together,
        other,
        window,
        extremes if length(extremes[0]) > length(extremes[1]) else None,
    )


def _with_companion(alone: Batch, sequencing: Sequencing) -> Batch:
    """No other observation has its shape, so it goes behind its own mirror image."""
    mirrored = {
        key: column if key in sequencing.auxiliary else torch.as_tensor(column).flip(list(range(1, column[0].ndim + 1)))
        for key, column in alone.inputs.items()
    }
    return joined([replace(alone, inputs=mirrored), alone])
