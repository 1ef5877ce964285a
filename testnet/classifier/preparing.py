"""From the arguments of ``fitcnet`` to a fitted model."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from testnet.analysis.margins import read_prior
from testnet.classifier.compact import cost_matrix, labelled
from testnet.classifier.fitted import Fitted, Labelled, Origin
from testnet.classifier.labels import Classes, by_class, indices_in
from testnet.classifier.predictors import Predictors, Table, as_table, expanded, has_names, refuse_infinite
from testnet.classifier.settings import FitKeywords, Settings
from testnet.classifier.training import Rows, Training
from testnet.classifier.transforms import check_transform
from testnet.core import checks
from testnet.core.archive import storable
from testnet.core.errors import TestnetError, brief, invalid, warn
from testnet.core.spelling import respell
from testnet.datastores.sources.tables import find_column
from testnet.formats.arrays import as_tensor
from testnet.metrics.base import Values


def fit(x: Any, y: Any, options: Mapping[str, Any]) -> tuple[Fitted, Origin]:
    given = respell("option", options, list(FitKeywords.__annotations__))
    settings, transform = Settings.of(given), check_transform("score_transform", given.get("score_transform"))
    table = as_table(x)
    labels, weights, taken = labelled(
        table, y, given.get("weights"), -1 if given.get("response_name") is None else given["response_name"]
    )
    own_name = taken[0] if taken and (y is None or isinstance(y, str | int)) else getattr(y, "name", None)
    response = checks.optional(checks.text)("response_name", given.get("response_name")) or own_name
    classes, truth = Classes.of(labels, given.get("class_names"))
    table, names = _predictor_columns(table, y, taken, given.get("predictor_names"))
    used = truth >= 0
    data = _used(table, truth, weights, used)
    predictors = Predictors.of(data.x, names, given.get("categorical_predictors"))
    response = "Y" if response is None else storable(response)
    prior = read_prior(by_class(given.get("prior"), "ClassProbs"), classes.names)
    cost = cost_matrix(given.get("cost"), classes.names)
    validation = _validation(given.get("validation_data"), classes, predictors, own_name, given.get("weights"))
    origin = Origin(data, used[:0] if used.all() else used, prior, validation, [], {})
    training = training_of(origin, predictors, classes, settings)
    _check_classes(training, classes)
    (found,) = training.fits([np.ones(len(data.truth), bool)], 1)
    fitted = Fitted(settings, classes, predictors, response, cost, transform, found.prior, found.parameters)
    _warn_if_blind(fitted, data.x)
    return fitted, replace(origin, history=found.history, convergence=found.convergence)


def _predictor_columns(table: Table, y: Any, taken: list[Hashable], given: Any) -> tuple[Table, list[Hashable] | None]:
    """Of a DataFrame with names, `given` picks the columns. Of anything else it names them."""
    names = (
        None if given is None else list(checks.names("predictor_names", [given] if isinstance(given, str) else given))
    )
    if not isinstance(table, pd.DataFrame):
        return table, names
    name = getattr(y, "name", None)
    if isinstance(y, pd.Series) and name in table.columns and np.array_equal(table[name].astype(str), y.astype(str)):
        taken = [*taken, name]  # the labels would predict themselves
    others: list[Any] = [each for each in table.columns if each not in taken]
    if not has_names(table):
        return table[others].set_axis(range(len(others)), axis=1), names
    others = others if names is None else [find_column(each, others, "predictor_names") for each in names]
    return table.loc[:, others], others


def _used(table: Table, truth: Any, weights: torch.Tensor | None, used: Any) -> Labelled:
    """A copy, so that later changes to the caller's data do not reach the model."""
    weights = torch.ones(len(truth), dtype=torch.float64) if weights is None else weights
    return Labelled(
        table[used].copy() if isinstance(table, pd.DataFrame) else table[used],
        torch.from_numpy(truth[used]),
        weights[used],
    )


def _validation(
    given: Any, classes: Classes, predictors: Predictors, response: Hashable, weights: Any
) -> Labelled | None:
    if given is None:
        return None
    parts = list(given) if isinstance(given, tuple | list) else [given]
    if not 1 <= len(parts) <= 3 or (len(parts) == 1 and response is None):
        raise invalid("validation_data", "(x, y), (x, y, weights), or a DataFrame like x", brief(given))
    try:
        table = as_table(parts[0])
        has_weights = isinstance(weights, str) and isinstance(table, pd.DataFrame) and weights in table
        y, own = parts[1:] + [None, weights if has_weights else None][len(parts) - 1 :]
        labels, own, taken = labelled(table, y, own, response)
        truth = indices_in(labels, classes.names, "y", "classes")
        coded = predictors.coded(table.drop(columns=taken) if isinstance(table, pd.DataFrame) else table)
        refuse_infinite(coded, predictors, np.arange(len(coded)))
        used = (truth >= 0) & ~np.isnan(coded).any(1)
        if not used.any():
            raise invalid("x", "a row with a label and no missing predictor", "none")
    except TestnetError as error:
        error.place("validation_data")
        raise
    return _used(coded, truth, own, used)


def _rows(coded: Any, data: Labelled, predictors: Predictors) -> Rows:
    x, complete = as_tensor(coded), np.ones(len(coded), bool)
    if x.is_floating_point() and not np.isfinite(coded.sum()):
        refuse_infinite(coded, predictors, np.arange(len(coded)))
        complete = ~np.isnan(coded).any(1)
    x = expanded(x.double(), *predictors.expansion) if predictors.categorical else x
    return Rows(x, data.truth, data.weights, torch.from_numpy(complete))


def training_of(origin: Origin, predictors: Predictors, classes: Classes, settings: Settings) -> Training:
    with np.errstate(all="ignore"):
        rows = _rows(coded := predictors.coded(origin.data.x), origin.data, predictors)
        validation = _rows(origin.validation.x, origin.validation, predictors) if origin.validation else None
    if not rows.complete.any():
        emptiest = predictors.names[int(np.isnan(coded).sum(0).argmax())]
        raise invalid("x", "rows with no missing predictor", "none", f"The one that is missing most is {emptiest!r}.")
    return Training(rows, len(classes.names), ~predictors.expansion[1].isnan(), origin.prior, validation, settings)


def _check_classes(training: Training, classes: Classes) -> None:
    rows = training.rows
    shares: Values = torch.bincount(rows.truth, rows.weights * rows.complete, len(classes.names)).numpy()
    left = [
        name
        for name, share in zip(classes.names, shares * (1 if training.prior is None else training.prior), strict=True)
        if share
    ]
    if len(left) < 2:
        fix = "The others have only rows with a missing predictor, or no weight or prior."
        raise invalid("y", "at least two classes to fit", f"only {brief(left)}", fix)


def _warn_if_blind(fitted: Fitted, table: Table) -> None:
    scores = fitted.scores(table[:: max(1, len(table) // 512)])[0].numpy()
    scores = scores[~np.isnan(scores[:, 0])]
    if len(scores) > 1 and not np.ptp(scores, axis=0).any():
        fix = "another seed, more units or other activations" if fitted.settings.standardize else "standardize=True"
        warn(f"The fitted network gives every row the same scores: its units are dead or saturated. Try {fix}.")
