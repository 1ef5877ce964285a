"""Decide, once for the whole run, whether outputs are logits and whether targets are multilabel."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from testnet.core.cases import Cases
from testnet.core.errors import TestnetError, invalid
from testnet.core.sharing import Gather, disagreement
from testnet.metrics.base import BuiltinMetric
from testnet.metrics.reading import Reading
from testnet.metrics.statistics import Statistic

_ROUNDING = 1e-6
_LABEL_ROUNDING = 0.05


class Readings:
    """The readings that are still possible, and the statistic that each metric needs under each."""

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
        self._seen: dict[str, Tensor] = {}
        """The extremes of the cases that are yet to be concluded from."""
        self._tolerance = max(1e-3, 2 * epsilon)
        modes = [False] if known.indexed or known.channels == 1 else [False, True]
        self.needs = {
            reading: [need(metric, reading) for metric in metrics]
            for logits in ([True, False] if kind is None else [kind == "logits"])
            for reading in (replace(known, logits=logits, multilabel=multilabel) for multilabel in modes)
        }
        self._kind_matters = any(self._depends_on_kind(metric) for metric in metrics)
        self._mode_matters = len(modes) > 1 and any(metric.classifies for metric in metrics)
        self._rows_sum_to_one = known.channels > 1
        self._refuse_if_impossible()

    @property
    def are_watched(self) -> bool:
        """Whether `settle` has to see more cases."""
        return self._mode_matters or (self._kind_matters and (self._declared or self._kind_is_open))

    @property
    def _kind_is_open(self) -> bool:
        return len({reading.logits for reading in self.needs}) > 1

    def _depends_on_kind(self, metric: BuiltinMetric) -> bool:
        return any(
            need(metric, replace(reading, logits=not reading.logits)) != need(metric, reading) for reading in self.needs
        )

    def _keep(self, **aspects: Any) -> None:
        self.needs = {reading: needs for reading, needs in self.needs.items() if replace(reading, **aspects) == reading}
        self._refuse_if_impossible()

    def _refuse_if_impossible(self) -> None:
        for needs in zip(*self.needs.values(), strict=True):
            if all(isinstance(each, str) for each in needs):
                raise TestnetError(needs[0])

    def settle(self, cases: Cases) -> None:
        """Drop the readings that these cases rule out. On a GPU that is put off to the end, so as not to wait."""
        outputs, kinds, seen = cases.outputs, {reading.logits for reading in self.needs}, {}
        if self._kind_matters and False in kinds and (True in kinds or self._declared):
            seen = {"below": -outputs.amin(), "above": outputs.amax()}
            if self._rows_sum_to_one and True in kinds:
                seen["outputs"] = _distance_from_one(outputs)
        if self._mode_matters:
            is_partial = cases.known is not None
            seen["targets"] = outputs.new_full((), torch.inf) if is_partial else _distance_from_one(cases.targets)
        self._seen |= {name: value.maximum(self._seen.get(name, value)) for name, value in seen.items()}
        if outputs.is_cpu:
            self._conclude()

    def _conclude(self) -> None:
        seen, self._seen = defaultdict(float, {name: value.item() for name, value in self._seen.items()}), {}
        if seen["below"] > _ROUNDING or seen["above"] > 1 + _ROUNDING:
            if not any(reading.logits for reading in self.needs):
                stray = -seen["below"] if seen["below"] > _ROUNDING else seen["above"]
                fix = "If the network gives logits, pass output_kind='logits'."
                raise invalid("output_kind", "outputs from 0 to 1 for 'probabilities'", f"{stray:g}", fix)
            self._keep(logits=True)
        self._rows_sum_to_one &= seen["outputs"] <= self._tolerance
        self._targets_sum_to_one &= seen["targets"] <= _LABEL_ROUNDING
        if seen["targets"] > 0.75:
            if self._softmax:
                self._refuse_open_mode("the outputs come from a softmax, but some rows have no class, or several")
            self._mode_matters = False
            self._keep(multilabel=True)

    def merge(self, gather: Gather) -> None:
        """Keep the readings that no rank has ruled out."""
        self._conclude()
        possible, *flags = zip(
            *gather((set(self.needs), self._mode_matters, self._rows_sum_to_one, self._targets_sum_to_one)), strict=True
        )
        self._mode_matters, self._rows_sum_to_one, self._targets_sum_to_one = map(all, flags)
        self.needs = {
            reading: needs for reading, needs in self.needs.items() if all(reading in each for each in possible)
        }
        if not self.needs:
            raise disagreement("the classes or the layout that they find; class_names and output_formats say them")
        self._refuse_if_impossible()

    def _refuse_open_mode(self, why: str) -> None:
        single = replace(next(iter(self.needs)), multilabel=False)
        for metric in self._metrics:
            automatic = getattr(metric, "classification_mode", None) == "auto"
            if automatic and need(metric, single) != need(metric, replace(single, multilabel=True)):
                raise TestnetError(
                    f"targets: {why}, so {metric.labels()[0]} could be single-label or multilabel. Mark rows without a "
                    "label with NaN and pass missing_targets='skip', or give the metric a classification_mode "
                    "(evaluate: a task)."
                )

    def final(self, presume_probabilities: bool = False) -> Reading:
        """Once all cases have been seen. The presumption is for outputs that all lie from 0 to 1."""
        self._conclude()
        if self._mode_matters:
            if not self._targets_sum_to_one:
                self._refuse_open_mode("their rows sum to about 1, but not to 1")
            self._keep(multilabel=False)
        if self._kind_is_open and self._kind_matters:
            if self._rows_sum_to_one or presume_probabilities:
                self._keep(logits=False)
            elif undecided := [each.labels()[0] for each in self._metrics if self._depends_on_kind(each)]:
                raise TestnetError(
                    "output_kind: all outputs lie between 0 and 1, and nothing shows whether they are logits or "
                    f"probabilities, which changes {', '.join(undecided)}. "
                    "Pass output_kind='probabilities' or output_kind='logits'."
                )
        return next(iter(self.needs))


def need(metric: BuiltinMetric, reading: Reading) -> Statistic | str:
    """The metric's statistic under this reading, or why it has none."""
    try:
        return metric.statistic(metric.resolve(reading))
    except TestnetError as error:
        return str(error)


def _distance_from_one(rows: Tensor) -> Tensor:
    """The largest, of a row's sum."""
    return (rows.sum(1, dtype=torch.float32) - 1).abs().amax()
