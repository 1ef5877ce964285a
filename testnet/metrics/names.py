"""From what the caller passes as `metrics` to metric objects."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from testnet import metrics as public
from testnet.core.errors import brief, invalid
from testnet.core.libraries import is_instance
from testnet.core.metric_names import ALIASES, METRICS, read_metric_name
from testnet.core.spelling import plain
from testnet.metrics.base import BuiltinMetric
from testnet.metrics.custom import CustomMetric, adapt

BUILTINS: dict[str, type[BuiltinMetric]] = {name: getattr(public, kind) for name, (_, kind) in METRICS.items()}


@dataclass(frozen=True)
class Request:
    """A metric that was asked for, with the names of its value in a dict and in a table."""

    metric: BuiltinMetric | CustomMetric
    key: str
    column: str


def is_several(metrics: Any) -> bool:
    return isinstance(metrics, list | tuple | np.ndarray) or is_instance(metrics, "torchmetrics", "MetricCollection")


def parse_metrics(metrics: Any) -> list[Request]:
    """A request for each metric. A name that would come twice gets a number: fscore, fscore_2."""
    items = (list(metrics.values() if hasattr(metrics, "values") else metrics)) if is_several(metrics) else [metrics]
    if not items:
        raise invalid("metrics", "at least one metric", "none", "Pass a name such as 'accuracy'.")
    requests: list[Request] = []
    for item in items:
        metric = _metric(item)
        key, column = metric.labels()
        if isinstance(item, str):
            key = next((alias for alias in ALIASES if plain(alias) == plain(item)), key)
        keys, columns = {each.key for each in requests}, {each.column for each in requests}
        requests.append(Request(metric, _unused(key, keys), _unused(column, columns)))
    return requests


def _unused(name: str, taken: set[str]) -> str:
    candidates = (name if count == 1 else f"{name}_{count}" for count in range(1, len(taken) + 2))
    return next(each for each in candidates if each not in taken)


def _metric(item: Any) -> BuiltinMetric | CustomMetric:
    if isinstance(item, str):
        name, options = read_metric_name(str(item))
        return BUILTINS[name](**options)
    metric = item if isinstance(item, BuiltinMetric) else adapt(item)
    if metric is None:
        fix = f"Pass an object: {item.__name__}()." if isinstance(item, type) else "The metrics are the last argument."
        raise invalid("metrics", "a name, a metric object or a function, or a list of them", brief(item), fix)
    return metric
