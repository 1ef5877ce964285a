"""What a fit leaves behind."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from testnet.classifier.labels import Labelling
from testnet.classifier.layers import Coefficients, Layers
from testnet.classifier.predictors import Predictors, Table, refuse_infinite
from testnet.classifier.scored import Scored
from testnet.classifier.settings import Settings
from testnet.classifier.transforms import ScoreTransform, transformed
from testnet.metrics.statistics import Values


@dataclass(frozen=True)
class Fitted:
    settings: Settings
    classes: Labelling
    predictors: Predictors
    response_name: Hashable
    cost: Values
    transform: ScoreTransform
    prior: Values
    parameters: Coefficients

    def layers(self) -> Layers:
        return Layers(self.parameters, self.settings.layer_activations, self.predictors)

    def scores(self, table: Table) -> tuple[Tensor, Tensor]:
        """Before the transform, with each row's best class."""
        coded = self.predictors.coded(table)
        scores, best = self.layers().scores(coded)
        if len(unscored := np.flatnonzero(np.isnan(scores.numpy()[:, 0]))):
            refuse_infinite(coded[unscored], self.predictors, unscored)
        return scores, best

    def predictions(self, scores: Tensor, best: Tensor) -> tuple[Any, Values]:
        """A row without scores gets the class of the largest prior."""
        indices = best.numpy()
        indices[np.isnan(scores.numpy()[:, 0])] = self.prior.argmax()
        return self.classes.labels(indices), transformed(scores, self.transform).numpy()

    def scored(self, scores: Tensor, best: Tensor, truth: Tensor, weights: Tensor | None) -> Scored:
        return Scored(scores, best, truth, weights, self.transform, self.prior)


@dataclass(frozen=True)
class Labelled:
    x: Table
    truth: Tensor
    weights: Tensor


@dataclass(frozen=True)
class Provenance:
    """What a model was fitted to, and how that went."""

    data: Labelled
    rows_used: Any
    prior: Values | None
    """As it was asked for; None for the data's own."""
    validation: Labelled | None
    history: list[dict[str, float]]
    convergence: dict[str, Any]
