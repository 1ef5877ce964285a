"""``gate``."""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import pandas as pd

from testnet.analysis.intervals import check_seed
from testnet.analysis.samples import Slicing
from testnet.api.comparing import Pair, as_evaluation
from testnet.api.evaluation import Evaluation
from testnet.core.errors import brief, holding_warnings, invalid, warn
from testnet.gates.evidence import Witness
from testnet.gates.result import GateResult
from testnet.gates.rules import Rule, checked_rules
from testnet.gates.verdicts import Check, Verdict
from testnet.metrics.base import BuiltinMetric
from testnet.metrics.names import Request, is_several, parse_metrics
from testnet.report.text import shortened

_ROUNDING = 1e-12
"""Of the values' size. In floats, 90.1 − 89.6 is not 0.5."""
_BLOWN_UP = 100


def gate(evaluation: Any, rules: Rule | Iterable[Rule], baseline: Any = None, *, seed: int = 0) -> GateResult:
    """Hold an `Evaluation`, or a saved one, to some rules. `baseline` is another of the same data.

    >>> labels = [1, 1, 1, 0, 0]
    >>> old, new = (Evaluation.from_scores(each, labels) for each in ([1, 1, 1, 0, 0], [1, 1, 0, 0, 0]))
    >>> result = gate(new, [Rule("accuracy", at_least=75), Rule("accuracy", max_drop=5)], baseline=old)
    >>> result.passed, result.table["status"].tolist()
    (False, ['passed', 'failed'])
    """
    listed, seed = checked_rules(rules, baseline is not None), check_seed(seed)
    candidate = as_evaluation(evaluation, "evaluation")
    paired = None if baseline is None else Pair(candidate, as_evaluation(baseline, "baseline"))
    witness, tested = Witness(candidate, paired), sum(rule.only_if_significant is not None for rule in listed)
    judges = [_Judge(rule, candidate, paired, tested, seed) for rule in listed]
    return GateResult([verdict for judge in judges for verdict in judge.verdicts(witness)])


@dataclass(frozen=True)
class _Judge:
    rule: Rule
    candidate: Evaluation
    paired: Pair | None
    tested_rules: int
    seed: int

    @cached_property
    def _request(self) -> Request:
        if is_several(self.rule.metric):
            raise invalid("metric", "one metric for each rule", brief(self.rule.metric))
        return parse_metrics(self.rule.metric)[0]

    @cached_property
    def _slicing(self) -> Slicing | None:
        return self.paired.slicing(self.rule.by) if self.paired else self.candidate._slicing(self.rule.by)

    @property
    def _name(self) -> str:
        metric, key = self._request.metric, self._request.key
        if not isinstance(metric, BuiltinMetric) or metric.name:
            return key
        options = [f"{name}={value}" for name, value in vars(metric).items() if name != "num_top_k_classes"]
        return f"{key} ({', '.join(options)})" if options else key

    @cached_property
    def _better(self) -> int:
        """1 if a higher value is."""
        given = self._request.metric if isinstance(self._request.metric, BuiltinMetric) else self.rule.metric
        maximize = getattr(given, "maximize", getattr(given, "higher_is_better", None))
        if maximize is None:
            fix = "Set its attribute maximize to True if higher is better, or to False."
            raise invalid("max_drop", "a metric that says which direction is worse", self._name, fix)
        return 1 if maximize else -1

    def verdicts(self, witness: Witness) -> Iterator[Verdict]:
        rule, slicing = self.rule, self._slicing
        self._warn_of_units()
        for kind, limit in rule.limits.items():
            with holding_warnings():
                checks = list(self._drops(limit) if kind == "max_drop" else self._bounded(kind, limit))
            checks = self._without_small(list(map(self._failing_on_nan, checks)))
            if slicing is not None and not slicing.of_classes and len(checks) < len(slicing.names):
                empty = slicing.names[~pd.Series(slicing.names).isin([each.slice for each in checks]).to_numpy()]
                checks += [Check(name, "skipped", 0, math.nan, note="nothing in it is scored") for name in empty]
            evidence = partial(witness.broken if kind == "max_drop" else witness.worst, slicing)
            by = None if slicing is None else slicing.name
            verdict = Verdict(self._title(kind, limit), self._name, kind, limit, by, checks, evidence)
            if undefined := [each for each in verdict.failures if math.isnan(each.value)]:
                warn(f"{verdict.sentence(undefined[0])}.")
            yield verdict

    def _warn_of_units(self) -> None:
        rule, (low, high) = self.rule, getattr(self._request.metric, "limits", (-math.inf, math.inf))
        if high == 100 and 0 < (rule.at_least or 0) < 1:
            warn(f"{self._name} is in percent, so at_least={rule.at_least} is a floor of under one in a hundred.")
        if high == 1 and (rule.max_drop or 0) >= high - low:
            warn(f"{self._name} lies from {low} to {high}, so max_drop={rule.max_drop:g} can never fail.")

    def _has_blown_up(self, check: Check) -> bool:
        """A regression's interval widens with its few wild errors, so no size of them would be significant."""
        metric = self._request.metric
        if not isinstance(metric, BuiltinMetric) or metric.classifies:
            return False
        perfect = metric.limits[metric.maximize]
        return 0 < _BLOWN_UP * abs(check.baseline - perfect) < abs(check.value - perfect)

    def _title(self, kind: str, limit: float) -> str:
        rule, words, by = self.rule, kind.replace("_", " "), self._slicing and shortened(self._slicing.name)
        if kind == "max_drop":
            verb = "drops" if (self._better > 0) == (limit >= 0) else "rises"
            words, limit = f"{verb} by at {'most' if limit >= 0 else 'least'}", abs(limit)
        title = f"{shortened(self._name, 200)} {words} {limit:.12g}" + f" for each {by}" * (self._slicing is not None)
        if kind == "max_drop" and rule.only_if_significant:
            return f"{title}, unless within the noise at {100 * rule.only_if_significant:g}%"
        return title

    def _rows(self, table: pd.DataFrame) -> Iterator[tuple[Hashable, dict[Any, Any]]]:
        names = [None] if self._slicing is None else table.index.get_level_values(0).tolist()
        return zip(names, table.to_dict("records"), strict=True)

    def _bounded(self, kind: str, limit: float) -> Iterator[Check]:
        sign = 1 if kind == "at_least" else -1
        for name, row in self._rows(self.candidate._metrics([self._request], self._slicing, None, 0)):
            holds = sign * (row["value"] - limit) >= -_ROUNDING * abs(limit)
            yield Check(name, "passed" if holds else "failed", row["count"], row["value"])

    def _drops(self, limit: float) -> Iterator[Check]:
        assert self.paired is not None
        better, level = self._better, self.rule.only_if_significant
        table = self.paired.table(self.rule.metric, self._slicing, None, self.seed)
        if level is not None:
            # A two-sided interval spends half of 1 − level on the side that fails. The gate as a whole gets all of it.
            tests = self.tested_rules * max(1, int((table["count"] >= (self.rule.min_count or 0)).sum()))
            widened = max(level, 1 - 2 * (1 - level) / tests)
            table = self.paired.table(self.rule.metric, self._slicing, level, self.seed, widened)
        for name, row in self._rows(table):
            check = Check(
                name, "passed", value=row.pop("candidate"), **{key: row[key] for key in row if key != "p_value"}
            )
            allowed = limit + _ROUNDING * min(abs(check.value), abs(check.baseline))
            if math.isnan(check.baseline) and not math.isnan(check.value):
                yield replace(check, status="failed", note=f"the baseline's value is undefined{self._why_undefined}")
            elif -better * check.difference <= allowed:
                yield check
            elif level is not None and math.isnan(check.low):
                yield replace(check, status="failed", note="no interval can be had, so the plain change is judged")
            elif level is not None and self._has_blown_up(check):
                yield replace(check, status="failed", note=f"the error is over {_BLOWN_UP} times the baseline's")
            elif level is not None and min(-better * check.low, -better * check.high) <= allowed:
                yield replace(check, status="inconclusive", note="beyond the limit, but within the noise")
            else:
                yield replace(check, status="failed")

    @property
    def _why_undefined(self) -> str:
        metric = self._request.metric
        return f", since {metric.undefined}" if isinstance(metric, BuiltinMetric) else ""

    def _failing_on_nan(self, check: Check) -> Check:
        if math.isnan(check.value):
            return replace(check, status="failed", note=f"it is undefined{self._why_undefined}")
        return check

    def _without_small(self, checks: Sequence[Check]) -> list[Check]:
        fewest = self.rule.min_count or 0
        note = f"fewer than min_count, {fewest:,}"
        kept = [each if each.count >= fewest else replace(each, status="skipped", note=note) for each in checks]
        if all(each.status == "skipped" for each in kept):
            largest = max(range(len(kept)), key=lambda at: kept[at].count)
            note = f"nothing reaches min_count, {fewest:,}, so the rule would check nothing"
            kept[largest] = replace(kept[largest], status="failed", note=note)
        return kept
