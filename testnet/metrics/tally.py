"""The running totals of the built-in metrics on one output, for every reading that is still possible."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from testnet.core.cases import Cases
from testnet.core.errors import TestnetError, invalid, warn
from testnet.core.sharing import Gather
from testnet.metrics.base import BuiltinMetric
from testnet.metrics.scores import Scores
from testnet.metrics.settling import Readings
from testnet.metrics.statistics import Statistic, add_totals


def nothing_to_score() -> TestnetError:
    fix = "Check ignore_index, missing_targets and weights."
    return invalid("targets", "at least one case to score", "only ignored or missing ones", fix)


def warn_undefined(metric: BuiltinMetric, where: str = "") -> None:
    warn(f"{metric.labels()[1]} is undefined{where}, so it is NaN: {metric.undefined}.")


class Tally:
    def __init__(self, metrics: Sequence[BuiltinMetric], readings: Readings) -> None:
        self._metrics, self._readings = metrics, readings
        self._totals: dict[Any, Any] = {}

    def update(self, cases: Cases) -> None:
        self._readings.settle(cases)
        needed = dict.fromkeys(each for needs in self._readings.needs.values() for each in needs)
        self._totals = {each: total for each, total in self._totals.items() if each in needed}
        add_totals(self._totals, (each for each in needed if isinstance(each, Statistic)), Scores(cases))

    def merge(self, gather: Gather) -> None:
        self._readings.merge(gather)
        states = [each for each in gather(self._totals) if each]
        shared = [statistic for statistic in (states[0] if states else ()) if all(statistic in each for each in states)]
        self._totals = {each: reduce(each.merge, (state[each] for state in states)) for each in shared}

    def values(self) -> list[float]:
        if not self._totals:
            raise nothing_to_score()
        reading, values = self._readings.final(), []
        for metric, statistic in zip(self._metrics, self._readings.needs[reading], strict=True):
            values.append(float(metric.value(self._totals[statistic], reading)))
            if np.isnan(values[-1]):
                warn_undefined(metric)
        return values
