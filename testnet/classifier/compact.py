"""A fitted classifier without its training data."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from testnet.analysis.margins import read_cost
from testnet.classifier import storage
from testnet.classifier.fitted import Fitted
from testnet.classifier.labels import as_vector, by_class, indices_in
from testnet.classifier.predictors import Table, as_table
from testnet.classifier.scored import Scored
from testnet.classifier.transforms import ScoreTransform, check_transform
from testnet.core.errors import brief, warn
from testnet.core.spelling import any_spelling, plain
from testnet.core.writing import PathLike
from testnet.datastores.sources.tables import find_column
from testnet.datastores.sources.weights import Weights
from testnet.metrics.statistics import Values
from testnet.networks import Network

LossFunction = str | Callable[..., Any]


def frozen(array: Any) -> Any:
    """A view that cannot change the model."""
    view = array.view()
    view.flags.writeable = False
    return view


def labelled(table: Table, y: Any, weights: Any, response: Hashable) -> tuple[Any, Tensor | None, list[Hashable]]:
    """The labels and the weights, each given as values or as a column's name; and the columns that they take.

    Without `y` the labels are the column `response`, or else the last.
    """
    taken = []

    def values(given: Any, argument: str) -> Any:
        if not (isinstance(table, pd.DataFrame) and isinstance(given, str | int)):
            return given
        taken.append(find_column(given, list(table.columns), argument))
        return table[taken[-1]]

    if y is None and isinstance(table, pd.DataFrame):
        spare = [each for each in table.columns if not isinstance(weights, str) or plain(str(each)) != plain(weights)]
        y = response if response is not None else next(reversed(spare), -1)
    labels = as_vector(values(y, "y"), len(table), "y")
    return labels, None if weights is None else Weights(values(weights, "weights"), len(table))[:], taken


class CompactClassificationNeuralNetwork:
    """What `compact` gives: all that it takes to predict and to test. See docs/fitcnet.md.

    In its methods `x` is as for `fitcnet`, and `y` the labels or a column's name: by default the response's.

    >>> from testnet import fitcnet
    >>> model = fitcnet([[1.0], [2.0], [3.0], [7.0], [8.0], [9.0]], list("aaabbb"), standardize=True, seed=0)
    >>> model.compact().loss([[0.0], [10.0]], ["a", "a"])
    0.5
    """

    def __init__(self, fitted: Fitted) -> None:
        self._fitted = fitted

    def __setattr__(self, name: str, value: Any) -> None:
        """MATLAB's spellings work. Any other name would silently change nothing."""
        writable = {"cost": "cost", "scoretransform": "score_transform"}
        if not name.startswith("_") and plain(name) not in writable:
            raise AttributeError(f"{name} cannot be set: only cost and score_transform can.")
        super().__setattr__(writable.get(plain(name), name), value)

    @property
    def class_names(self) -> Any:
        """In the order of the scores."""
        return self._fitted.classes.all

    @property
    def response_name(self) -> Hashable:
        """The name of the labels' column."""
        return self._fitted.response_name

    @property
    def num_predictors(self) -> int:
        """A categorical one counts once."""
        return len(self._fitted.predictors.names)

    @property
    def predictor_names(self) -> list[Hashable]:
        """In the order of a matrix's columns."""
        return list(self._fitted.predictors.names)

    @property
    def expanded_predictor_names(self) -> list[Hashable]:
        """With one for each level of a categorical predictor."""
        return list(self._fitted.predictors.expanded_names)

    @property
    def categorical_predictors(self) -> list[int]:
        """Their positions, from 0."""
        return list(self._fitted.predictors.categorical)

    @property
    def mu(self) -> Values:
        """Of each expanded predictor; empty unless they are standardised."""
        return frozen(self._fitted.parameters.mu)

    @property
    def sigma(self) -> Values:
        """The deviations that go with `mu`."""
        return frozen(self._fitted.parameters.sigma)

    @property
    def layer_sizes(self) -> list[int]:
        """Of the hidden layers."""
        return list(self._fitted.settings.layer_sizes)

    @property
    def activations(self) -> str | list[str]:
        """One name for all hidden layers, or one for each."""
        given = self._fitted.settings.activations
        return given if isinstance(given, str) else list(given)

    @property
    def output_layer_activation(self) -> str:
        """What turns the last layer into scores."""
        return self._fitted.settings.output_layer_activation

    @property
    def layer_weights(self) -> list[Values]:
        """(units, inputs) for each layer, the output layer last."""
        return list(map(frozen, self._fitted.parameters.weights))

    @property
    def layer_biases(self) -> list[Values]:
        """A vector for each of `layer_weights`."""
        return list(map(frozen, self._fitted.parameters.biases))

    @property
    def prior(self) -> Values:
        """Each class's probability, as used in training."""
        return frozen(self._fitted.prior)

    @property
    def cost(self) -> Values:
        """Of calling a row's class a column's. Set it to a matrix, or to a DataFrame or dict of dicts by class."""
        return frozen(self._fitted.cost)

    @cost.setter
    def cost(self, value: Any) -> None:
        self._fitted = replace(self._fitted, cost=cost_matrix(value, self._fitted.classes.names))

    @property
    def score_transform(self) -> ScoreTransform:
        """A name, or a function from the matrix of scores to another. It can be set."""
        return self._fitted.transform

    @score_transform.setter
    def score_transform(self, value: ScoreTransform) -> None:
        self._fitted = replace(self._fitted, transform=check_transform("score_transform", value))

    def predict(self, x: Any) -> tuple[Any, Values]:
        """Each row's label, and its score for each class. A row with a missing predictor gets NaN scores."""
        return self._fitted.predictions(*self._fitted.scores(as_table(x)))

    def _scored(self, x: Any, y: Any, weights: Any = None, warns: bool = True) -> Scored:
        fitted, table = self._fitted, as_table(x)
        labels, weights, taken = labelled(table, y, weights, fitted.response_name)
        if isinstance(table, pd.DataFrame) and taken:
            table = table.drop(columns=taken)
        truth = torch.from_numpy(indices_in(labels, fitted.classes.names, "y", "classes"))
        scored = fitted.scored(*fitted.scores(table), truth, weights)
        if warns and 0 < (known := int(scored.known.sum())) < len(truth):
            warn(f"{len(truth) - known:,} of the {len(truth):,} rows have a missing value, and are left out.")
        return scored

    def margin(self, x: Any, y: Any = None) -> Values:
        """For each row, its true class's score less the best of the others; NaN where a value is missing."""
        return self._scored(x, y, warns=False).margin()

    @any_spelling
    def edge(self, x: Any, y: Any = None, weights: Any = None) -> float:
        """The mean margin, with each class's weights rescaled to its training prior."""
        return self._scored(x, y, weights).edge()

    @any_spelling
    def loss(self, x: Any, y: Any = None, loss_fun: LossFunction = "mincost", weights: Any = None) -> float:
        """One of the nine losses, or a function ``f(C, S, W, cost)``, weighted as for `edge`."""
        return self._scored(x, y, weights).loss(loss_fun, self._fitted.cost)

    def savemodel(self, path: PathLike) -> None:
        """Write one file for `loadmodel`, whole or not at all."""
        storage.save(path, self._fitted, None)

    def to_network(self) -> Network:
        """What `testnet` and `evaluate` run. Its outputs are the scores before any score transform."""
        fitted = self._fitted
        return Network(
            fitted.layers(),
            class_names=fitted.classes.names,
            output_kind="probabilities" if self.output_layer_activation in ("softmax", "sigmoid") else "logits",
            labels_are_names=True,
            feature_names=fitted.predictors.names if fitted.predictors.named else None,
            target_name=fitted.response_name,
            table_transform=fitted.predictors.complete,
        )

    def _shown(self) -> dict[str, Any]:
        names = (
            "response_name class_names score_transform num_predictors layer_sizes activations output_layer_activation"
        )
        return {name: getattr(self, name) for name in names.split()} | {"class_names": list(self._fitted.classes.names)}

    def __repr__(self) -> str:
        return described(self, self._shown())


def cost_matrix(given: Any, names: tuple[Hashable, ...]) -> Values:
    matrix = read_cost(by_class(given, "ClassificationCosts"), names)
    return 1 - np.eye(len(names)) if matrix is None else matrix


def described(model: object, shown: dict[str, Any]) -> str:
    width = max(map(len, shown))
    return "\n".join([type(model).__name__, *(f"  {name:>{width}}: {brief(value)}" for name, value in shown.items())])
