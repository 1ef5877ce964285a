"""The running totals of the built-in metrics on one output.

Whether outputs are logits, and whether targets are multilabel, is decided once for the whole run. Until the
values settle it, totals are kept for every reading that is still possible.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from testnet.core.cases import Cases
from testnet.core.errors import TestnetError, invalid, warn
from testnet.metrics.base import BuiltinMetric
from testnet.metrics.reading import Reading
from testnet.metrics.scores import Scores
from testnet.metrics.statistics import Statistic

_ROUNDING = 1e-6
_LABEL_ROUNDING = 0.05


class Tally:
    def __init__(
        self,
        metrics: Sequence[BuiltinMetric],
        known: Reading,
        kind: str | None,
        declared: bool,
        epsilon: float,
        softmax: bool,
    ) -> None:
        """`kind` is None if only values can tell it, and `epsilon` is that of the outputs' own dtype."""
        self._metrics, self._declared, self._softmax = metrics, declared, softmax
        self._targets_sum_to_one = True
        self._tolerance = max(1e-3, 2 * epsilon)
        modes = [False] if known.indexed or known.channels == 1 else [False, True]
        self._needs = {
            reading: [_need(metric, reading) for metric in metrics]
            for logits in ([True, False] if kind is None else [kind == "logits"])
            for reading in (replace(known, logits=logits, multilabel=multilabel) for multilabel in modes)
        }
        self._kind_matters = any(self._depends_on_kind(metric) for metric in metrics)
        self._mode_matters = len(modes) > 1 and any(metric.classifies for metric in metrics)
        self._rows_sum_to_one = known.channels > 1
        self._totals: dict[Statistic, Any] = {}
        self._refuse_if_impossible()

    def _depends_on_kind(self, metric: BuiltinMetric) -> bool:
        return any(
            _need(metric, replace(reading, logits=not reading.logits)) != _need(metric, reading)
            for reading in self._needs
        )

    def _keep(self, **aspects: Any) -> None:
        self._needs = {
            reading: needs for reading, needs in self._needs.items() if replace(reading, **aspects) == reading
        }
        self._refuse_if_impossible()

    def _refuse_if_impossible(self) -> None:
        for needs in zip(*self._needs.values(), strict=True):
            if all(isinstance(need, str) for need in needs):
                raise TestnetError(needs[0])

    def _settle(self, cases: Cases) -> None:
        kinds = {reading.logits for reading in self._needs}
        if self._kind_matters and False in kinds and (True in kinds or self._declared):
            low, high = cases.outputs.amin().item(), cases.outputs.amax().item()
            if low < -_ROUNDING or high > 1 + _ROUNDING:
                if True not in kinds:
                    stray = low if low < -_ROUNDING else high
                    fix = "If the network gives logits, pass output_kind='logits'."
                    raise invalid("output_kind", "outputs from 0 to 1 for 'probabilities'", f"{stray:g}", fix)
                self._keep(logits=True)
            elif self._rows_sum_to_one and True in kinds:
                self._rows_sum_to_one = _sum_to_one(cases.outputs, self._tolerance)
        if self._mode_matters and (cases.known is not None or not _sum_to_one(cases.targets, _LABEL_ROUNDING)):
            self._targets_sum_to_one = False
            if cases.known is not None or not _sum_to_one(cases.targets, 0.75):
                if self._softmax:
                    self._refuse_open_mode("the outputs come from a softmax, but some rows have no class, or several")
                self._mode_matters = False
                self._keep(multilabel=True)

    def _refuse_open_mode(self, why: str) -> None:
        single = replace(next(iter(self._needs)), multilabel=False)
        for metric in self._metrics:
            automatic = getattr(metric, "classification_mode", None) == "auto"
            if automatic and _need(metric, single) != _need(metric, replace(single, multilabel=True)):
                raise TestnetError(
                    f"targets: {why}, so {metric.labels()[0]} could be single-label or multilabel. Mark rows without a "
                    "label with NaN and pass missing_targets='skip', or give the metric a classification_mode."
                )

    def update(self, cases: Cases) -> None:
        self._settle(cases)
        scores, totals = Scores(cases), {}
        for needs in self._needs.values():
            for statistic in needs:
                if isinstance(statistic, Statistic) and statistic not in totals:
                    total = statistic.total(statistic.measure(scores), cases.weights)
                    earlier = self._totals.get(statistic)
                    totals[statistic] = total if earlier is None else statistic.merge(earlier, total)
        self._totals = totals

    def values(self) -> list[float]:
        if not self._totals:
            fix = "Check ignore_index, missing_targets and weights."
            raise invalid("targets", "at least one case to score", "only ignored or missing ones", fix)
        if self._mode_matters:
            if not self._targets_sum_to_one:
                self._refuse_open_mode("their rows sum to about 1, but not to 1")
            self._keep(multilabel=False)
        if len({reading.logits for reading in self._needs}) > 1 and self._kind_matters:
            if self._rows_sum_to_one:
                self._keep(logits=False)
            elif undecided := [each.labels()[0] for each in self._metrics if self._depends_on_kind(each)]:
                raise TestnetError(
                    "output_kind: all outputs lie between 0 and 1, and nothing shows whether they are logits or "
                    f"probabilities, which changes {', '.join(undecided)}. "
                    "Pass output_kind='probabilities' or output_kind='logits'."
                )
        reading, needs = next(iter(self._needs.items()))
        return [self._value(metric, need, reading) for metric, need in zip(self._metrics, needs, strict=True)]

    def _value(self, metric: BuiltinMetric, statistic: Any, reading: Reading) -> float:
        with np.errstate(all="ignore"):
            value = float(metric.formula(self._totals[statistic], metric.resolve(reading)))
        if np.isnan(value):
            warn(f"{metric.labels()[1]} is undefined, so it is NaN: {metric.undefined}.")
        return value


def _need(metric: BuiltinMetric, reading: Reading) -> Statistic | str:
    """The metric's statistic under this reading, or why it has none."""
    try:
        return metric.statistic(metric.resolve(reading))
    except TestnetError as error:
        return str(error)


def _sum_to_one(rows: Tensor, tolerance: float) -> bool:
    return bool(((rows.sum(1, dtype=torch.float32) - 1).abs() <= tolerance).all())
