"""The table of metrics: overall or by slice, with or without intervals."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import pandas as pd
from torch import Tensor

from testnet.analysis.intervals import NO_BOUNDS, intervals
from testnet.analysis.quantities import OfValues, loss_name
from testnet.analysis.record import PREDICTED_LABELS, Raw, Record
from testnet.analysis.samples import Sample, Slicing
from testnet.core.errors import brief, invalid, warn
from testnet.core.spelling import plain
from testnet.metrics.base import BuiltinMetric
from testnet.metrics.names import Request, parse_metrics
from testnet.metrics.tally import warn_undefined

_STAGES = ("train", "val", "dev", "test")


def default_metrics(record: Record, by_target: bool = False) -> list[str]:
    if not record.classifies:
        return ["rmse", "mae", *["rsquared"] * record.can_slice("nse")]
    loss = loss_name(record.reading, True)
    if not record.can_slice("accuracy"):
        return [loss, "brier"]
    if record.info.get("scores") == PREDICTED_LABELS:
        return ["accuracy", *["precision", "recall", "fscore"] * (not by_target), *["iou"] * (not record.is_single)]
    if by_target:
        return ["accuracy", *[loss] * (record.is_single or isinstance(record.kept, Raw))]
    ranks = isinstance(record.kept, Raw) and record.is_single and record.reading.channels <= 100
    top = ["top5-accuracy"] * (record.task == "multiclass" and record.reading.channels > 20)
    spans = ["entity-fscore"] if "entity-fscore" in record.usual else ["iou"]
    return ["accuracy", *top, "precision", "recall", "fscore", *["auc"] * ranks, *spans * (not record.is_single), loss]


def requests_for(record: Record, metrics: Any, slicing: Slicing | None) -> list[Request]:
    by_target = slicing is not None and slicing.of_classes
    return parse_metrics(default_metrics(record, by_target) if metrics is None else metrics)


def builtin(requests: Sequence[Request], purpose: str) -> list[BuiltinMetric]:
    if custom := [each.key for each in requests if not isinstance(each.metric, BuiltinMetric)]:
        raise invalid("metrics", f"built-in metrics for {purpose}, since only they take weights", repr(custom[0]))
    return [each.metric for each in requests if isinstance(each.metric, BuiltinMetric)]


def builtin_among(requests: Sequence[Request], has_intervals: bool) -> list[BuiltinMetric]:
    if has_intervals:
        return builtin(requests, "intervals")
    return [each.metric for each in requests if isinstance(each.metric, BuiltinMetric)]


def _places(names: Sequence[Hashable], slicing: Slicing | None) -> str:
    return "" if slicing is None else f" for {slicing.name} {brief(list(names))}"


def warn_of_gaps(
    metrics: Sequence[BuiltinMetric], values: dict[Hashable, list[float]], lone: list[Hashable], slicing: Slicing | None
) -> None:
    """`values` are those of each slice, and `lone` the slices that are too small for an interval."""
    for index, metric in enumerate(metrics):
        if names := [name for name, own in values.items() if math.isnan(own[index])]:
            warn_undefined(metric, _places(names, slicing))
    if lone:
        warn(f"An interval needs at least two observations or groups, so the bounds are NaN{_places(lone, slicing)}.")


def indexed(
    rows: list[Any], columns: list[str], keys: list[str], names: list[Hashable], slicing: Slicing | None
) -> pd.DataFrame:
    """The rows hold each metric in turn, for each slice in turn."""
    index = pd.Index(keys, name="metric")
    if slicing is not None:
        groups = pd.Index(names, name=slicing.name, tupleize_cols=False).repeat(len(keys))
        index = pd.MultiIndex.from_arrays([groups, pd.Index(keys * len(names), name="metric")])
    return pd.DataFrame(rows, index, columns)


def metric_table(
    record: Record,
    requests: Sequence[Request],
    slicing: Slicing | None,
    level: float | None,
    seed: int,
    custom: Callable[[Any, Tensor], float],
) -> pd.DataFrame:
    """`custom` gives the value of a metric that is not built in, on some observations."""
    metrics = builtin_among(requests, level is not None)
    values: dict[Hashable, list[float]] = {}
    rows, lone = [], []

    def add(name: Hashable, own: list[float], members: Tensor, bounds: Any) -> None:
        values[name], known = own, iter(own)
        for index, request in enumerate(requests):
            value = next(known) if isinstance(request.metric, BuiltinMetric) else custom(request.metric, members)
            rows.append((value, len(members), *(() if level is None else bounds[index] if bounds else NO_BOUNDS)))

    if slicing is None and level is None:
        statistics = list(map(record.statistic, metrics))
        totals = record.totals(statistics)
        pairs = zip(metrics, statistics, strict=True)
        add(None, [float(metric.value(totals[each], record.reading)) for metric, each in pairs], record.members, None)
    else:
        whole = Sample.of(record, metrics, by_class=bool(slicing and slicing.by_class))
        for name, sample in [(None, whole)] if slicing is None else slicing.apply(whole):
            bounds = None if level is None else intervals(sample, level, seed)
            lone += [name] * (level is not None and bounds is None)
            add(name, list(map(sample.value, range(len(metrics)))), sample.members, bounds)
    warn_of_gaps(metrics, values, lone, slicing)
    columns = ["value", "count", *["low", "high"] * (level is not None)]
    return indexed(rows, columns, [each.key for each in requests], list(values), slicing)


def _stage(name: Hashable) -> int:
    return next((at for at, start in enumerate(_STAGES) if plain(str(name)).startswith(start)), len(_STAGES))


def error_table(record: Record, slicing: Slicing | None, response: int | None) -> pd.DataFrame:
    names = ["sse", "mse", "rmse", "nse", "minkowski", *[loss_name(record.reading, True)] * record.classifies]
    metrics = builtin(parse_metrics(names), "errors")
    statistics = [metric.statistic(metric.resolve(record.reading)) for metric in metrics]
    if record.classifies or response is not None:
        statistics[:5] = [
            OfValues(each, record.reading.activation if record.classifies else "none", response)
            for each in statistics[:5]
        ]
    values: dict[Hashable, list[float]]
    if slicing is None:
        totals = record.totals(statistics, "errors")
        values = {
            "value": [
                float(metric.value(totals[each], record.reading))
                for metric, each in zip(metrics, statistics, strict=True)
            ]
        }
    else:
        parts = slicing.apply(Sample.of(record, metrics, statistics, slicing.by_class))
        values = {
            name: list(map(part.value, range(len(names))))
            for name, part in sorted(parts, key=lambda each: _stage(each[0]))
        }
    warn_of_gaps(metrics, values, [], slicing)
    table = pd.DataFrame(values, pd.Index(names, name="metric"))
    table.columns.name = None if slicing is None else slicing.name
    return table
