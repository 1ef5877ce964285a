"""The tables of a regression or a forecast. The error is the output less the target."""

import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from testnet.analysis.intervals import normal_quantile
from testnet.analysis.record import Record
from testnet.core.errors import invalid, warn
from testnet.metrics.statistics import Values


@dataclass(frozen=True)
class Response:
    """The scored cases of one response, in data order."""

    name: Hashable
    outputs: Values
    targets: Values
    weights: Values | None
    observations: NDArray[np.intp]
    steps: NDArray[np.intp] | None
    """Each case's place within its observation, if that has several."""

    @cached_property
    def errors(self) -> Values:
        return self.outputs - self.targets

    def mean(self, values: Values) -> float:
        return float(np.average(values, weights=self.weights))

    def mean_product(self, first: Values, second: Values) -> np.float64:
        if self.weights is not None:
            return np.float64(self.mean(first * second))
        return np.einsum("i,i", first, second) / len(first)  # BLAS's threads would fight torch's

    def located(self, rows: Any = slice(None)) -> dict[str, Any]:
        steps = {} if self.steps is None else {"step": self.steps[rows]}
        return steps | {"target": self.targets[rows], "prediction": self.outputs[rows], "error": self.errors[rows]}


def responses(record: Record, chosen: int | None, purpose: str) -> Iterator[Response]:
    """A complex response comes as its real and its imaginary part."""
    blocks = record.raw(purpose).blocks
    owners = torch.cat([block.positions[:, None].expand_as(block.outputs[:, 0]).flatten() for block in blocks]).numpy()
    steps = (
        None
        if record.is_single
        else np.concatenate([np.tile(np.arange(b.outputs.shape[2]), len(b.positions)) for b in blocks])
    )
    order = None if (owners[1:] >= owners[:-1]).all() else owners.argsort(kind="stable")
    weights = None if record.weights is None else record.weights.numpy()[owners]
    for index in range(len(record.names)) if chosen is None else [chosen]:
        outputs = torch.cat([block.outputs[:, index].flatten() for block in blocks]).numpy()
        targets = torch.cat([block.targets.values[:, index].flatten() for block in blocks]).numpy()
        rows: Any = slice(None) if order is None else order
        if weights is not None or any(block.targets.scored is not None for block in blocks):
            # Only missing targets are not scored.
            scored = ~np.isnan(targets) if weights is None else ~np.isnan(targets) & (weights > 0)
            rows = np.flatnonzero(scored) if order is None else order[scored[order]]
        name, is_complex = record.names.tolist()[index], np.iscomplexobj(outputs) or np.iscomplexobj(targets)
        for label, part in (
            ((f"{name} real", np.real), (f"{name} imaginary", np.imag)) if is_complex else ((name, np.real),)
        ):
            pair = (part(each[rows]).astype(np.float64) for each in (outputs, targets))
            response = Response(
                label, *pair, *(None if each is None else each[rows] for each in (weights, owners, steps))
            )
            if len(response.outputs):
                yield response


def each_response(
    record: Record, chosen: int | None, purpose: str, table: Callable[[Response], pd.DataFrame]
) -> pd.DataFrame:
    """With several responses, their tables are stacked under an outer level of the index."""
    with np.errstate(all="ignore"):
        tables = {response.name: table(response) for response in responses(record, chosen, purpose)}
    if not tables:
        raise invalid("response", "one with at least one known target", repr(record.names[chosen or 0]))
    if len(tables) == 1 and (chosen is not None or len(record.names) == 1):
        return next(iter(tables.values()))
    return pd.concat(tables, names=["response"])


def error_statistics(response: Response, target_range: float | None) -> pd.DataFrame:
    sizes, weights = np.abs(response.errors), response.weights
    mean = response.mean(sizes)
    # With equal weights this is the deviation with n − 1.
    bias = 1 - (1 / len(sizes) if weights is None else np.square(weights / weights.sum()).sum())
    deviation = np.sqrt(response.mean_product(centred := sizes - mean, centred) / bias)
    span = target_range or float(np.ptp(response.targets))
    if not span:
        warn("Relative errors are undefined, so they are NaN: the targets do not vary. Pass target_range.")
    scales = [1, 1 / span, 100 / span] if span else [1, math.nan, math.nan]
    return pd.DataFrame(
        np.outer(scales, [sizes.min(), sizes.max(), mean, deviation]),
        pd.Index(["absolute", "relative", "percentage"], name="error"),
        ["minimum", "maximum", "mean", "deviation"],
    )


def error_histogram(response: Response, bins: Any) -> pd.DataFrame:
    finite = np.isfinite(response.errors)
    errors, weights = response.errors[finite], None if response.weights is None else response.weights[finite]
    span = None
    if len(errors) and np.ptp(errors) <= 1e-9 * np.abs(errors).max():  # too narrow to divide
        span = (errors[0] - max(0.5, abs(errors[0]) / 2), errors[0] + max(0.5, abs(errors[0]) / 2))
    counts, edges = np.histogram(errors, bins, span, weights=weights)
    whole = len(finite) if response.weights is None else response.weights.sum()
    columns = {"low": edges[:-1], "high": edges[1:], "center": (edges[:-1] + edges[1:]) / 2, "count": counts}
    return pd.DataFrame(columns | {"percent": 100 * counts / whole}).rename_axis("bin")


def maximal_errors(response: Response, most: int, described: pd.DataFrame) -> pd.DataFrame:
    sizes = np.nan_to_num(np.abs(response.errors), nan=np.inf, posinf=np.inf)
    rows = np.flatnonzero(sizes >= np.partition(sizes, -most)[-most]) if most < len(sizes) else np.arange(len(sizes))
    rows = rows[np.argsort(-sizes[rows], kind="stable")[:most]]
    index = pd.Index(response.observations[rows], name="observation")
    data = described.take(index.to_numpy()).set_axis(index)
    own: dict[str, Any] = {"rank": np.arange(1, len(rows) + 1)}
    own |= {} if {"id", "file"} & set(data) else {"id": index}
    own |= response.located(rows) | {"absolute_error": sizes[rows]}
    return pd.concat([pd.DataFrame(own, index), data.rename(columns={name: f"{name}_data" for name in own})], axis=1)


def goodness_of_fit(response: Response) -> pd.DataFrame:
    """The line is that of the outputs on the targets."""
    target, output = response.mean(response.targets), response.mean(response.outputs)
    across, up = response.targets - target, response.outputs - output
    variance, covariance, own = map(response.mean_product, (across, across, up), (across, up, up), strict=True)
    if not np.ptp(response.targets):
        warn("The goodness of fit is undefined, so it is NaN: the targets do not vary.")
        variance = np.float64(math.nan)
    fit = {
        "rsquared": 1 - response.mean_product(response.errors, response.errors) / variance,
        "slope": covariance / variance,
        "intercept": output - target * covariance / variance,
        "squared_correlation": covariance**2 / (variance * own),
    }
    return pd.DataFrame(fit, pd.Index([response.name], name="response"))


def outputs(response: Response, time: pd.Series[Any] | None) -> pd.DataFrame:
    index = pd.Index(response.observations, name="observation")
    if time is not None:
        index = pd.Index(time.take(response.observations), name="time" if time.name is None else time.name)
    return pd.DataFrame(response.located(), index, copy=False)


def error_autocorrelation(response: Response, groups: NDArray[np.intp] | None, most: int | None) -> pd.DataFrame:
    """Along the steps of each observation, or else along the rows of each group. Gaps keep their place."""
    places: Any = response.steps
    series = response.observations
    if places is None:
        own = np.zeros(series[-1] + 1, dtype=np.intp) if groups is None else groups
        places = series if groups is None else pd.Series(own).groupby(own).cumcount().to_numpy()[series]
        series = own[series]
    lengths = np.zeros(series.max() + 1, dtype=np.intp)
    np.maximum.at(lengths, series, places + 1)
    most = min(most or round(10 * math.log10(max(2, len(places)))), int(lengths.max()) - 1)
    # The series lie end to end, with enough zeros between them that no lag spans two.
    starts = np.append(0, np.cumsum(lengths + most))
    line = np.zeros(starts[-1])
    line[starts[series] + places] = response.errors - response.errors.mean()
    products = np.array([line[lag:] @ line[: len(line) - lag] for lag in range(most + 1)])
    columns = {"autocorrelation": products / products[0], "bound": normal_quantile(0.95) / math.sqrt(len(places))}
    return pd.DataFrame(columns).rename_axis("lag")
