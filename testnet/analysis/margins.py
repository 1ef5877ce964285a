"""MATLAB's edge and classification losses, for the scores of any classifier."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import softplus

from testnet.analysis.record import Record
from testnet.core.errors import TestnetError, brief, invalid
from testnet.core.spelling import choose
from testnet.formats.labels import name_key
from testnet.metrics.probability import margins
from testnet.metrics.scores import Scores, pick
from testnet.metrics.statistics import Values

_OF_TRUE_SCORE: dict[str, Callable[[Tensor, int], Tensor]] = {
    "binodeviance": lambda s, classes: softplus(-2 * s, threshold=40),
    "exponential": lambda s, classes: (-s).exp(),
    "hinge": lambda s, classes: (1 - s).clamp(min=0),
    "logit": lambda s, classes: softplus(-s, threshold=40),
    "quadratic": lambda s, classes: (1 - s).square(),
    "crossentropy": lambda s, classes: -s.where(s != 0, torch.finfo(s.dtype).tiny).log() / classes,
}
LOSSES = (*_OF_TRUE_SCORE, "classiferror", "classifcost", "mincost")


@dataclass(frozen=True)
class Classified:
    """Some cases with their scores for each class, in float64."""

    scores: Tensor
    truth: Tensor
    predicted: Tensor
    weights: Tensor | None


def _in_class_order(given: Mapping[Any, Any], names: Sequence[Hashable], argument: str) -> list[Any]:
    values = {name_key(name): value for name, value in given.items()}
    if sorted(values) != sorted(map(name_key, names)):
        raise invalid(argument, f"an entry for each of the classes {brief(list(names))}", brief(list(given.keys())))
    return [values[name_key(name)] for name in names]


def _numbers(value: Any, shape: tuple[int, ...], argument: str, expected: str) -> Values:
    try:
        array = np.array(value)
    except ValueError:
        array = np.array(None)
    if array.dtype.kind not in "iuf" or array.shape != shape or not (np.isfinite(array) & (array >= 0)).all():
        raise invalid(argument, expected, brief(array.tolist() if 1 < array.size <= 16 else value))
    return array.astype(np.float64)


def read_prior(prior: Any, names: Sequence[Hashable]) -> Values | None:
    """Summing to 1; None for the data's own."""
    if prior is None or isinstance(prior, str):
        uniform = prior is not None and choose("prior", prior, ("empirical", "uniform")) == "uniform"
        return np.full(len(names), 1 / len(names)) if uniform else None
    if isinstance(prior, Mapping | pd.Series):
        prior = _in_class_order(dict(prior.items()), names, "prior")
    values = _numbers(prior, (len(names),), "prior", f"{len(names)} numbers of at least 0, one for each class")
    if not values.any():
        raise invalid("prior", "at least one positive number", "only zeros")
    return values / values.sum()


def read_cost(cost: Any, names: Sequence[Hashable]) -> Values | None:
    """Rows are true classes, and columns predicted ones. A DataFrame or a dict of dicts goes by name."""
    if cost is None:
        return None
    if isinstance(cost, pd.DataFrame):
        cost = cost.to_dict("index")
    if isinstance(cost, Mapping):
        rows = _in_class_order(cost, names, "cost")
        cost = [
            _in_class_order({name: 0} | dict(row), names, "cost") if isinstance(row, Mapping) else row
            for name, row in zip(names, rows, strict=True)
        ]
    size = len(names)
    values = _numbers(cost, (size, size), "cost", f"a {size} × {size} matrix of finite numbers of at least 0")
    if values.diagonal().any():
        raise invalid(
            "cost", "zeros on the diagonal, since a right answer costs nothing", brief(values.diagonal().tolist())
        )
    return values


def prior_weights(truth: Tensor, weights: Tensor | None, prior: Values | None) -> Tensor:
    """Each class sums to its prior, then all to 1. A class without weight drops out."""
    weights = torch.ones(len(truth), dtype=torch.float64) if weights is None else weights
    if prior is not None:
        sums = torch.bincount(truth, weights, len(prior))
        weights = weights * (torch.from_numpy(prior) / sums).where(sums > 0, 0)[truth]
    if not weights.any():
        raise TestnetError("weights: no observation has any, once the weights and the prior are applied.")
    return weights / weights.sum()


def _joined(
    parts: Iterable[Classified], quantity: Callable[[Classified], Tensor], prior: Values | None
) -> tuple[Tensor, Tensor, Tensor]:
    values, truth, weights = zip(*((quantity(part), part.truth, part.weights) for part in parts), strict=True)
    classes = torch.cat(truth)
    return torch.cat(values), classes, prior_weights(classes, None if weights[0] is None else torch.cat(weights), prior)


def _mean(parts: Iterable[Classified], quantity: Callable[[Classified], Tensor], prior: Values | None) -> float:
    values, _, weights = _joined(parts, quantity, prior)
    return float(values.where(weights > 0, 0) @ weights)


def edge(parts: Iterable[Classified], prior: Values | None) -> float:
    return _mean(parts, lambda part: margins(part.scores, part.truth), prior)


def loss(parts: Iterable[Classified], loss_fun: Any, cost: Values | None, prior: Values | None) -> float:
    if callable(loss_fun):
        scores, truth, weights = (each.numpy() for each in _joined(parts, lambda part: part.scores, prior))
        size = scores.shape[1]
        value = loss_fun(
            truth[:, None] == np.arange(size), scores, weights, 1 - np.eye(size) if cost is None else cost.copy()
        )
        if np.size(value) != 1:
            raise invalid("loss_fun", "a function f(C, S, W, cost) that gives one number", brief(value))
        return float(np.asarray(value).item())
    name = choose("loss_fun", loss_fun, LOSSES)

    def each_case(part: Classified) -> Tensor:
        if name in _OF_TRUE_SCORE:
            return _OF_TRUE_SCORE[name](pick(part.scores, part.truth), part.scores.shape[1])
        if cost is None or name == "classiferror":
            return (part.predicted != part.truth).double()
        costs = torch.from_numpy(cost)
        return costs[part.truth, part.predicted if name == "classifcost" else (part.scores @ costs).argmin(1)]

    return _mean(parts, each_case, prior)


def classified(record: Record, purpose: str) -> Iterable[Classified]:
    """The record's cases, with probabilities as their scores."""
    for scores in record.scores(purpose, weighted=True):
        wide = Scores(replace(scores.cases, outputs=scores.outputs.double()))
        truth, predicted = record.usual["accuracy"].measure(scores)
        yield Classified(wide.class_probabilities(record.reading.activation), truth, predicted, scores.cases.weights)
