"""From the arguments of ``fitcnet`` to a fitted model."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from testnet.analysis.margins import read_prior
from testnet.classifier.compact import cost_matrix, labelled
from testnet.classifier.fitted import Fitted, Labelled, Provenance
from testnet.classifier.labels import Labelling, by_class, indices_in
from testnet.classifier.predictors import Predictors, Table, as_table, has_names, refuse_infinite
from testnet.classifier.settings import FitKeywords, Settings
from testnet.classifier.training import Fit, Rows, Training
from testnet.classifier.transforms import check_transform
from testnet.core import checks
from testnet.core.archive import storable
from testnet.core.errors import TestnetError, brief, invalid, warn
from testnet.core.spelling import respell
from testnet.datastores.sources.tables import find_column
from testnet.formats.arrays import as_tensor
from testnet.metrics.statistics import Values

_MOST_EXPANDED = 500_000_000


def fit(x: Any, y: Any, options: Mapping[str, Any]) -> tuple[Fitted, Provenance]:
    given = respell("option", options, list(FitKeywords.__annotations__))
    settings, transform = Settings.of(given), check_transform("score_transform", given.get("score_transform"))
    table = as_table(x)
    labels, weights, taken = labelled(table, y, given.get("weights"), given.get("response_name"))
    own_name = taken[0] if taken and (y is None or isinstance(y, str | int)) else getattr(y, "name", None)
    response = checks.optional(checks.text)("response_name", given.get("response_name")) or own_name
    classes, truth = Labelling.of(labels, given.get("class_names"))
    table, names = _predictor_columns(table, [y, given.get("weights")], taken, given.get("predictor_names"))
    used = truth >= 0
    data = _used(table, truth, weights, used)
    predictors = Predictors.of(data.x, names, given.get("categorical_predictors"))
    response = "Y" if response is None else storable(response)
    prior = read_prior(by_class(given.get("prior"), "ClassProbs"), classes.names)
    cost = cost_matrix(given.get("cost"), classes.names)
    validation = _validation(given.get("validation_data"), classes, predictors, own_name, given.get("weights"))
    provenance = Provenance(data, used[:0] if used.all() else used, prior, validation, [], {})
    training = training_of(provenance, predictors, classes, settings)
    _check_classes(training, classes)
    (found,) = training.fits([np.ones(len(data.truth), bool)], 1)
    fitted = Fitted(settings, classes, predictors, response, cost, transform, found.prior, found.parameters)
    _warn_if_useless(found, settings)
    return fitted, replace(provenance, history=found.history, convergence=found.convergence)


def _predictor_columns(
    table: Table, apart: list[Any], taken: list[Hashable], given: Any
) -> tuple[Table, list[Hashable] | None]:
    """Of a DataFrame with names, `given` picks the columns. Of anything else it names them."""
    names = (
        None if given is None else list(checks.names("predictor_names", [given] if isinstance(given, str) else given))
    )
    if not isinstance(table, pd.DataFrame):
        return table, names
    taken = [*taken, *(name for values in apart for name in _copies_of(values, table, warns=names is None))]
    others: list[Any] = [each for each in table.columns if each not in taken]
    if not has_names(table):
        return table[others].set_axis(range(len(others)), axis=1), names
    others = others if names is None else [find_column(each, others, "predictor_names") for each in names]
    return table.loc[:, others], others


def _copies_of(values: Any, table: pd.DataFrame, warns: bool) -> list[Hashable]:
    """The columns that labels or weights were taken from. Labels among the predictors would predict themselves."""
    if not isinstance(values, pd.Series | np.ndarray | list) or np.ndim(values) != 1:
        return []
    given = pd.Series(values).reset_index(drop=True)
    alike = table.columns[(given.iloc[:16].astype(str).to_numpy() == table.iloc[:16].astype(str).to_numpy().T).all(1)]
    found = [name for name in alike if table[name].reset_index(drop=True).astype(str).equals(given.astype(str))]
    if given.name in found:
        return [given.name]
    if warns and (suspects := found or [given.name] * (given.name is not None and given.name in table)):
        warn(f"The predictor {suspects[0]!r} has the name or the values of y or the weights. If so, drop it from x.")
    return []


def _used(table: Table, truth: Any, weights: torch.Tensor | None, used: Any) -> Labelled:
    """A copy, so that later changes to the caller's data do not reach the model."""
    weights = torch.ones(len(truth), dtype=torch.float64) if weights is None else weights
    return Labelled(
        table[used].copy() if isinstance(table, pd.DataFrame) else table[used],
        torch.from_numpy(truth[used]),
        weights[used],
    )


def _validation(
    given: Any, classes: Labelling, predictors: Predictors, response: Hashable, weights: Any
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
    if predictors.categorical:
        width = len(predictors.is_indicator)
        if len(x) * width > _MOST_EXPANDED:
            fix = "Merge the rare levels of its categorical predictors, or use fewer rows."
            raise invalid("x", f"{_MOST_EXPANDED:,} rows × expanded predictors at most", f"{len(x):,} × {width:,}", fix)
        parts, x = x.split(size := max(1, (1 << 18) // width)), torch.empty(len(x), width, dtype=torch.float64)
        for part, own in zip(parts, x.split(size), strict=True):
            own.copy_(predictors.expanded(part))
    return Rows(x, data.truth, data.weights, torch.from_numpy(complete))


def training_of(provenance: Provenance, predictors: Predictors, classes: Labelling, settings: Settings) -> Training:
    with np.errstate(all="ignore"):
        rows = _rows(coded := predictors.coded(provenance.data.x), provenance.data, predictors)
        validation = (
            _rows(provenance.validation.x, provenance.validation, predictors) if provenance.validation else None
        )
    if not rows.complete.any():
        emptiest = predictors.names[int(np.isnan(coded).sum(0).argmax())]
        raise invalid("x", "rows with no missing predictor", "none", f"The one that is missing most is {emptiest!r}.")
    return Training(rows, len(classes.names), predictors.is_indicator, provenance.prior, validation, settings)


def _check_classes(training: Training, classes: Labelling) -> None:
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
    complete = torch.bincount(rows.truth[rows.complete], minlength=len(classes.names)).tolist()
    if lost := [name for name, count in zip(classes.names, complete, strict=True) if not count]:
        warn(f"Every row of the classes {brief(lost)} has a missing predictor, so the model never learns them.")


def _warn_if_useless(found: Fit, settings: Settings) -> None:
    """Of a fit that has ended by itself, no better than one that gives every row the prior."""
    prior, stop = found.prior[found.prior > 0], found.convergence
    is_softmax = settings.output_layer_activation == "softmax"
    guessing = -prior @ np.log(prior) if is_softmax else (1 - prior @ prior) / len(found.prior)
    if "tolerance" in stop["convergence_criterion"] and stop["training_loss"] > 0.9999 * guessing:
        fix = "another seed, more units or other activations" if settings.standardize else "standardize=True"
        warn(f"The fit stopped no better than a guess: its units may be dead or saturated. Try {fix}.")
