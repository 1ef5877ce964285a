"""Metrics that average over the classes, when the slices are the true classes themselves.

Among one class's observations precision and AUC mean nothing, and a macro recall would even rise as the mistakes
gather in fewer classes. So each slice gets that class's own value against the rest, over all the data.
"""

import copy
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from testnet.analysis.record import Record
from testnet.analysis.samples import Slicing
from testnet.metrics import AccuracyMetric, BalancedAccuracyMetric
from testnet.metrics.base import PerClassMetric
from testnet.metrics.names import Request

Tabulate = Callable[[Sequence[Request], Slicing | None], pd.DataFrame]


def _is_averaged(metric: object) -> bool:
    if not isinstance(metric, PerClassMetric) or isinstance(metric, AccuracyMetric | BalancedAccuracyMetric):
        return False
    return metric.class_name is None and getattr(metric, "average_type", None) != "micro"


def _of_class(request: Request, record: Record, name: Hashable) -> Request:
    metric, index, names = copy.copy(request.metric), record.index_of(name), record.reading.class_names
    assert isinstance(metric, PerClassMetric)
    metric.class_name = name if names and name in names else index
    metric.name = f"{request.key} of {name}"
    return replace(request, metric=metric)


def sliced(tabulate: Tabulate, record: Record, requests: Sequence[Request], slicing: Slicing | None) -> pd.DataFrame:
    """What `tabulate` gives, but for those metrics."""
    if slicing is None or not slicing.of_classes:
        return tabulate(requests, slicing)
    table = tabulate(
        [replace(each, metric=AccuracyMetric()) if _is_averaged(each.metric) else each for each in requests], slicing
    )
    classes, columns = table.index.get_level_values(0)[:: len(requests)], table.columns.drop("count")
    for at, request in enumerate(requests):
        if _is_averaged(request.metric):
            own = tabulate([_of_class(request, record, name) for name in classes.tolist()], None)
            table.loc[np.arange(len(table)) % len(requests) == at, columns] = own[columns].to_numpy()
    return table
