"""The differences between two networks on the same observations, with paired intervals."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy import special

from testnet.analysis.estimates import builtin_among, indexed, warn_of_gaps
from testnet.analysis.intervals import has_plain_trials, is_collapsed, normal_quantile, unseen_reach
from testnet.analysis.record import Record, in_order
from testnet.analysis.resampling import Units, reach
from testnet.analysis.samples import Sample, Slicing
from testnet.core.errors import TestnetError
from testnet.formats.labels import name_key
from testnet.metrics import AccuracyMetric
from testnet.metrics.base import BuiltinMetric, PerClassMetric
from testnet.metrics.counts import ClassCounts
from testnet.metrics.names import Request

COLUMNS = ["baseline", "candidate", "difference", "low", "high", "p_value", "count"]
Test = tuple[float, float, float]
"""The bounds of a difference, and its p-value."""
_ROUNDING = 1e-12
_UNTESTED = (math.nan, math.nan, math.nan)
Custom = Callable[[Any, torch.Tensor], float]


class Testing(NamedTuple):
    drawn: float
    """The level at which the bootstrap's draws are read. More extreme tails would take many more of them."""
    level: float
    seed: int


def flip_test(fixed: int, broken: int, count: int, level: float) -> Test:
    """Of a difference of shares: Bonett and Price's interval, and McNemar's exact test."""
    up, down, difference = (fixed + 1) / (count + 2), (broken + 1) / (count + 2), (fixed - broken) / count
    half = normal_quantile(level) * math.sqrt((up + down - (up - down) ** 2) / (count + 2))
    p_value = min(1.0, 2 * float(special.bdtr(min(fixed, broken), fixed + broken, 0.5))) if fixed + broken else 1.0
    return max(-1, min(difference, up - down - half)), min(1, max(difference, up - down + half)), p_value


def _hits(sample: Sample, index: int) -> torch.Tensor | None:
    """Whether each member was right, if the metric is the share of those."""
    metric, measured = sample.metrics[index], sample.measured[sample.statistics[index]]
    plain = isinstance(metric, AccuracyMetric) and metric.class_name is None and metric.average_type != "macro"
    if not (plain and isinstance(measured.statistic, ClassCounts) and has_plain_trials(sample.record)):
        return None
    hits = measured.values[0] == measured.values[1]
    return hits if measured.is_in_order else hits[measured.observations.argsort()]


def _tests(ours: Sample, theirs: Sample, groups: NDArray[np.intp] | None, testing: Testing) -> list[Test] | None:
    tests, indices, (drawn, level, seed) = {}, range(len(ours.metrics)), testing
    if len(ours.members) < 2:
        return None
    for index in indices:
        new, old = _hits(ours, index), _hits(theirs, index)
        if new is not None and old is not None:
            low, high, p_value = flip_test(int((new & ~old).sum()), int((old & ~new).sum()), len(new), level)
            tests[index] = 100 * low, 100 * high, p_value
        elif not math.isfinite(ours.value(index) - theirs.value(index)):
            tests[index] = _UNTESTED
    if others := [index for index in indices if index not in tests]:
        lead = theirs.record if theirs.record.task == "forecasting" else ours.record
        units = Units.of(lead, ours.members, groups, seed)
        if units.count < 2:
            return None
        after, before = (each.reweighted(others, units.bundles, units.draws(drawn, seed)) for each in (ours, theirs))
        for index in others:
            difference = ours.value(index) - theirs.value(index)
            reaches = reach(after[index] - before[index], drawn)
            below, above = np.multiply(reaches, units.widening(drawn, level)).tolist()
            if below + above <= _ROUNDING * abs(theirs.value(index)) and is_collapsed(
                *reach(before[index], drawn), theirs.value(index)
            ):
                below = above = unseen_reach(theirs, index, units.count, level)
            if max(abs(difference), below, above) <= _ROUNDING * abs(theirs.value(index)):
                difference = 0
            tests[index] = difference - below, difference + above, _p_value(difference, below, above, units, level)
    return [tests[index] for index in indices]


def _p_value(difference: float, below: float, above: float, units: Units, level: float) -> float:
    """By the interval's reach towards zero, so that it is below 1 − level just when the interval leaves zero out."""
    towards, freedom = below if difference > 0 else above, units.bundle_count - 1
    if difference == 0 or towards == 0:
        return float(difference == 0)
    return float(2 * special.stdtr(freedom, -abs(difference) / towards * special.stdtrit(freedom, (1 + level) / 2)))


def is_alike(metric: object, candidate: Record, baseline: Record) -> bool:
    """Whether it is of the same classes for both: with one channel of the positive class, and with two of both."""
    if not isinstance(metric, PerClassMetric) or metric.key in ("accuracy", "balanced-accuracy", "auc", "mcc", "kappa"):
        return True
    named = bool(candidate.reading.class_names and baseline.reading.class_names)
    singles = [(each, metric.single_class(each.reading)) for each in (candidate, baseline)]
    return len({index if index is None or not named else name_key(each.names[index]) for each, index in singles}) == 1


def _renumbered(sample: Sample, order: NDArray[np.intp]) -> Sample:
    """The baseline's sample, with the candidate's positions."""
    if (order[1:] > order[:-1]).all():
        return sample
    positions = in_order([(torch.from_numpy(order), torch.arange(len(order)))], len(order))
    return replace(
        sample,
        measured={
            key: replace(each, observations=positions[each.observations]) for key, each in sample.measured.items()
        },
    )


def _paired_slices(ours: Sample, theirs: Sample, slicing: Slicing | None) -> Iterator[tuple[Hashable, Sample, Sample]]:
    if slicing is None:
        yield None, ours, theirs
    elif slicing.by_class and ours.record.reading.class_names and theirs.record.reading.class_names:
        old = {name_key(name): part for name, part in replace(slicing, names=theirs.record.names).apply(theirs)}
        yield from ((name, part, old[name_key(name)]) for name, part in slicing.apply(ours))
    else:
        yield from (
            (name, new, old) for (name, new), (_, old) in zip(slicing.apply(ours), slicing.apply(theirs), strict=True)
        )


def difference_table(
    candidate: Record,
    baseline: Record,
    order: NDArray[np.intp],
    requests: Sequence[Request],
    slicing: Slicing | None,
    testing: Testing | None,
    custom: tuple[Custom, Custom],
) -> pd.DataFrame:
    """`custom` gives the candidate's and the baseline's value of a metric that is not built in."""
    metrics, by_class = builtin_among(requests, testing is not None), bool(slicing and slicing.by_class)
    ours, theirs = (Sample.of(each, metrics, by_class=by_class) for each in (candidate, baseline))
    for metric in metrics:
        if not is_alike(metric, candidate, baseline):
            raise TestnetError(
                f"metrics: {metric.labels()[0]} would be of other classes for the candidate than for the baseline, "
                f"since their outputs differ. Name one class, as in {type(metric).__name__}(class_name=...)."
            )
    groups, old_groups = candidate.description.groups, baseline.description.groups
    groups = old_groups[order] if groups is None and old_groups is not None else groups
    rows, lone, values = [], [], dict[Hashable, list[float]]()
    for name, new, old in _paired_slices(ours, _renumbered(theirs, order), slicing):
        tests = testing and _tests(new, old, groups, testing)
        lone += [name] * (testing is not None and tests is None)
        pairs = [(old.value(index), new.value(index)) for index in range(len(metrics))]
        values[name] = [math.nan if math.isnan(before) else after for before, after in pairs]
        for at, request in enumerate(requests):
            if not isinstance(request.metric, BuiltinMetric):
                before = custom[1](request.metric, torch.from_numpy(order)[new.members])
                pairs.insert(at, (before, custom[0](request.metric, new.members)))
        for (before, after), test in zip(pairs, tests or [_UNTESTED] * len(pairs), strict=True):
            rows.append((before, after, after - before, *test, len(new.members)))
    warn_of_gaps(metrics, values, lone, slicing)
    return indexed(rows, COLUMNS, [each.key for each in requests], list(values), slicing)


def flipped(ours: pd.DataFrame, theirs: pd.DataFrame, worse: bool) -> pd.DataFrame:
    """Of two tables of the same observations: those that got worse, or better, the largest change first."""
    theirs = theirs.set_axis(ours.index)
    change = ours["loss"] - theirs["loss"]
    if "mistakes" in ours:
        change = ours["mistakes"] - theirs["mistakes"]
        moved = change
    elif "correct" in ours:
        moved = theirs["correct"].astype(float) - ours["correct"].astype(float)
    else:  # what two orders of the same arithmetic leave is no change
        moved = change.where(change.abs() > 1e-5 * (theirs["loss"] + theirs["loss"].mean()), 0)
    chosen = (moved > 0 if worse else moved < 0) & (ours["weight"] > 0 if "weight" in ours else True)
    table = ours[chosen].copy()
    for name in [each for each in ours if str(each).startswith("prediction") or each in ("mistakes", "loss")]:
        if name in theirs:
            table.insert(list(table).index(name) + 1, f"baseline_{name}", theirs[name][chosen], allow_duplicates=True)
    return table.loc[change[chosen].sort_values(ascending=not worse, kind="stable").index]
