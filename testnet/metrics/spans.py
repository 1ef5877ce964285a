"""The F-score of named entities."""

import re
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from testnet.core.errors import brief, invalid
from testnet.metrics.base import ClassificationMetric
from testnet.metrics.reading import Reading
from testnet.metrics.scores import Scores
from testnet.metrics.statistics import Measurement, Statistic, Values, Weights, weighted_sum

_OUTSIDE = 0


@dataclass(frozen=True)
class SpanCounts(Statistic):
    """The right, predicted and true spans, each counted at its first step."""

    prefixes: str
    """Of each class."""
    types: tuple[int, ...]

    def _spans(self, classes: Tensor, first: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each step's entity type, and whether a span starts and ends there."""
        table = torch.tensor(
            [self.types, [each in "BS" for each in self.prefixes], [each in "ES" for each in self.prefixes]]
        )
        types, opens, closes = table.to(classes.device)[:, classes]
        boundary = first | opens.bool() | closes.bool().roll(1) | (types != types.roll(1))
        inside = types != _OUTSIDE
        return types, boundary & inside, boundary.roll(-1) & inside

    def measure(self, scores: Scores) -> Measurement:
        observations = scores.cases.observations
        first = observations != observations.roll(1)
        first[0] = True
        truth, predicted = (
            torch.stack(self._spans(scores.true_class, first)),
            torch.stack(self._spans(scores.top_class, first)),
        )
        starts = truth[1].bool()
        span = starts.cumsum(0)
        wrong = (truth != predicted).any(0) & (truth[0] != _OUTSIDE)
        spoilt = torch.bincount(span[wrong], minlength=len(span) + 1) > 0
        return (torch.stack([starts & ~spoilt[span], predicted[1].bool(), starts], dim=1),)

    def total(self, measurement: Measurement, weights: Weights) -> Tensor:
        return weighted_sum(measurement[0], weights)


def _tags(names: tuple[Hashable, ...] | None) -> SpanCounts:
    found = [re.fullmatch(r"O|([BIES])(?:[-_](.+))?", str(name)) for name in names or ()]
    tags = [each for each in found if each]
    if not tags or len(tags) < len(found):
        got = brief(names) if names else "no class names"
        raise invalid("class_names", "IOB1, IOB2 or IOBES tags such as 'O' and 'B-PER' for entity-fscore", got)
    types = list(dict.fromkeys(tag[2] for tag in tags if tag[1]))
    return SpanCounts(
        "".join(tag[1] or "O" for tag in tags), tuple(types.index(tag[2]) + 1 if tag[1] else _OUTSIDE for tag in tags)
    )


class EntityFScoreMetric(ClassificationMetric):
    """2 × exact spans ÷ (predicted spans + true spans), by conlleval's rules. Ignored steps are passed over.

    >>> from testnet import testnet
    >>> scores, tags = [2 * torch.eye(3)[[1, 2, 0, 0]]], [["B-PER", "I-PER", "O", "B-PER"]]
    >>> round(testnet(lambda x: x, scores, tags, EntityFScoreMetric(), class_names=["O", "B-PER", "I-PER"]), 3)
    0.667
    """

    maximize = True
    limits = (0, 1)
    needs_whole_observations = True
    undefined = "neither the targets nor the predictions have an entity"

    def statistic(self, reading: Reading) -> Statistic:
        self.refuse_multilabel(reading)
        if reading.channels == 1:
            raise invalid("net", "an output for each tag for entity-fscore", "one channel")
        return _tags(reading.class_names)

    def formula(self, total: Tensor, reading: Reading) -> Values:
        right, predicted, actual = np.moveaxis(total.cpu().numpy(), -1, 0)
        return 2 * right / (predicted + actual)
