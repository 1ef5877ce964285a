"""What ``crossval`` gives."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from testnet.classifier.compact import CompactClassificationNeuralNetwork, LossFunction, described
from testnet.classifier.fitted import Fitted, Provenance
from testnet.classifier.partitions import Fold
from testnet.classifier.preparing import training_of
from testnet.classifier.scored import Scored
from testnet.core import checks
from testnet.core.errors import TestnetError, brief, invalid
from testnet.core.spelling import any_spelling
from testnet.metrics.statistics import Values

Folds = int | Sequence[int] | None


class ClassificationPartitionedModel:
    """A model for each fold, and its scores on the rows that it did not see.

    Attributes:
        trained: the compact model of each fold.

    >>> from testnet import fitcnet
    >>> model = fitcnet([[1.0], [2.0], [3.0], [7.0], [8.0], [9.0]], list("aaabbb"), standardize=True, seed=0)
    >>> model.crossval(kfold=3).kfold_loss()
    0.0
    """

    __slots__ = ("_data", "_fitted", "_folds", "_scores", "trained")

    def __init__(self, fitted: Fitted, provenance: Provenance, folds: list[Fold]) -> None:
        self._fitted, self._data, self._folds = fitted, provenance.data, folds
        training = training_of(
            provenance, fitted.predictors, fitted.classes, replace(fitted.settings, display_info=False)
        )
        count, table = len(provenance.data.truth), provenance.data.x
        fits = training.fits((fold.training_rows(count) for fold in folds), len(folds))
        own = [replace(fitted, prior=each.prior, parameters=each.parameters) for each in fits]
        self.trained = list(map(CompactClassificationNeuralNetwork, own))
        self._scores = [
            each.scores(table.iloc[fold.test] if isinstance(table, pd.DataFrame) else table[fold.test])
            for each, fold in zip(own, folds, strict=True)
        ]

    @property
    def kfold(self) -> int:
        """The number of folds."""
        return len(self._folds)

    @property
    def test_rows(self) -> list[Any]:
        """For each fold, the positions of its rows in the model's `x`."""
        return [fold.test.copy() for fold in self._folds]

    @property
    def class_names(self) -> Any:
        """In the order of the scores."""
        return self._fitted.classes.all

    @property
    def response_name(self) -> Hashable:
        """The name of the labels' column."""
        return self._fitted.response_name

    @property
    def num_observations(self) -> int:
        """The number of rows in the model's `x`."""
        return len(self._data.truth)

    def _pooled(self, folds: Folds) -> tuple[Tensor, Tensor, Tensor]:
        """Positions, scores and best classes."""
        chosen = list(range(self.kfold)) if folds is None else np.ravel(folds).tolist()
        if not chosen or not all(checks.is_integer(each) and 0 <= each < self.kfold for each in chosen):
            raise invalid("folds", f"numbers from 0 to {self.kfold - 1}", brief(folds))
        parts = [(torch.from_numpy(self._folds[at].test), *self._scores[at]) for at in dict.fromkeys(chosen)]
        rows, scores, best = map(torch.cat, zip(*parts, strict=True))
        return rows, scores, best

    def _scored(self, folds: Folds) -> Scored:
        rows, scores, best = self._pooled(folds)
        return self._fitted.scored(scores, best, self._data.truth[rows], self._data.weights[rows])

    def _in_order(self) -> tuple[Tensor, Tensor]:
        rows, scores, best = self._pooled(None)
        if len(rows.unique()) < len(rows):
            raise TestnetError("partition: it tests some rows more than once, so they have no one prediction.")
        count = self.num_observations
        return scores.new_full((count, scores.shape[1]), torch.nan).index_copy_(0, rows, scores), best.new_zeros(
            count
        ).index_copy_(0, rows, best)

    def kfold_predict(self) -> tuple[Any, Values]:
        """Each row's label and scores, from the model that did not see it. A row in no fold gets NaN scores."""
        return self._fitted.predictions(*self._in_order())

    def kfold_margin(self) -> Values:
        """Each row's margin, from the model that did not see it."""
        return self._fitted.scored(*self._in_order(), self._data.truth, None).margin()

    @any_spelling
    def kfold_edge(self, folds: Folds = None) -> float:
        """The mean margin, over the same rows as `kfold_loss`."""
        return self._scored(folds).edge()

    @any_spelling
    def kfold_loss(self, loss_fun: LossFunction = "mincost", folds: Folds = None) -> float:
        """Over the pooled rows of all the folds, or of those numbered in `folds`, from 0."""
        return self._scored(folds).loss(loss_fun, self._fitted.cost)

    def __repr__(self) -> str:
        shown = {"response_name": self.response_name, "class_names": list(self._fitted.classes.names)}
        sizes = {"num_observations": self.num_observations, "kfold": self.kfold}
        return described(self, shown | sizes | {"score_transform": self._fitted.transform})
