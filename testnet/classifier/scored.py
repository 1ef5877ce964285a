"""Labelled rows with their scores, and their margins, edge and losses."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from testnet.analysis import margins
from testnet.classifier.transforms import ScoreTransform, transformed
from testnet.core.errors import invalid
from testnet.metrics.probability import margins as margins_of
from testnet.metrics.statistics import Values


@dataclass(frozen=True)
class Scored:
    """A row with a missing predictor has NaN scores, and one with a missing label a negative `truth`."""

    raw: Tensor
    predicted: Tensor
    truth: Tensor
    weights: Tensor | None
    transform: ScoreTransform
    prior: Values

    @property
    def known(self) -> Tensor:
        return (self.truth >= 0) & ~self.raw[:, 0].isnan()

    def _classified(self) -> margins.Classified:
        known = self.known
        if not known.any():
            raise invalid("x", "a row with a label and no missing predictor", "none")
        weights = None if self.weights is None else self.weights[known]
        scores = transformed(self.raw[known], self.transform)
        return margins.Classified(scores, self.truth[known], self.predicted[known], weights)

    def margin(self) -> Values:
        values = margins_of(transformed(self.raw, self.transform), self.truth.clamp(min=0))
        return values.where(self.known, torch.nan).numpy()

    def edge(self) -> float:
        return margins.edge([self._classified()], self.prior)

    def loss(self, loss_fun: Any, cost: Values) -> float:
        # At unit costs the cheapest class is the best one, which infinite or saturated scores would no longer show.
        keeps_order = isinstance(self.transform, str) and self.transform != "sign"
        is_plain = keeps_order and np.array_equal(cost, 1 - np.eye(len(cost)))
        return margins.loss([self._classified()], loss_fun, None if is_plain else cost, self.prior)
