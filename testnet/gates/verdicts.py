"""What a gate found, for each limit of each rule and each slice."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from testnet.report.tables import Table
from testnet.report.text import cell, shortened

STATUSES = ("failed", "inconclusive", "skipped", "passed")
_LONGEST_NAME = 400


@dataclass(frozen=True)
class Check:
    """One value against one limit. The difference is the value less the baseline's, and so are its bounds."""

    slice: Hashable
    """None over all the data."""
    status: str
    count: int
    value: float
    baseline: float = math.nan
    difference: float = math.nan
    low: float = math.nan
    high: float = math.nan
    note: str = ""


@dataclass(frozen=True)
class Evidence:
    caption: str
    table: Table


@dataclass(frozen=True)
class Verdict:
    """On one limit of one rule."""

    title: str
    metric: str
    kind: str
    limit: float
    by: Hashable
    checks: list[Check]
    evidence: Callable[[Sequence[Check]], Evidence | None]
    """The observations behind some checks."""

    @property
    def failures(self) -> list[Check]:
        return [check for check in self.checks if check.status == "failed"]

    @property
    def status(self) -> str:
        found = {check.status for check in self.checks}
        return next((each for each in STATUSES[:2] if each in found), "passed")

    def place(self, check: Check) -> str:
        if check.slice is None:
            return "all"
        name = "(missing)" if cell(check.slice) == "–" else check.slice
        return f"{shortened(self.by)} = {shortened(name, _LONGEST_NAME)}"

    def figures(self, check: Check) -> list[str]:
        """Value, baseline and change, with digits enough to show on which side of the limit they are."""
        judged = abs(check.difference) if self.kind == "max_drop" else check.value
        limit = abs(self.limit) if self.kind == "max_drop" else self.limit
        digits = next((n for n in range(4, 13) if f"{judged:.{n}g}" != f"{limit:.{n}g}"), 4)
        change = f"{check.difference:+.{digits}g}" * (not math.isnan(check.difference))
        change += f" ({check.low:+.4g} to {check.high:+.4g})" * (not math.isnan(check.low))
        while digits < 12 and check.difference and f"{check.value:.{digits}g}" == f"{check.baseline:.{digits}g}":
            digits += 1
        baseline = _figure(check.baseline, digits) * (self.kind == "max_drop")
        return [_figure(check.value, digits), baseline, change]

    def sentence(self, check: Check) -> str:
        value, baseline, change = self.figures(check)
        parts = [
            f"{shortened(self.metric)} is {value}",
            baseline and f"baseline {baseline}",
            change and f"change {change}",
        ]
        text = f"{', '.join(filter(None, parts))}, on {check.count:,} observations"
        return f"{self.place(check)}: " * (check.slice is not None) + text + f"; {check.note}" * bool(check.note)

    def shown(self, most: int) -> tuple[list[Check], str]:
        """The checks that matter most, and a sentence on the rest."""
        ordered = sorted(self.checks, key=lambda check: STATUSES.index(check.status))
        return ordered[:most], f"And {tally(ordered[most:])}." * (len(ordered) > most)


def _figure(value: float, digits: int) -> str:
    return "NaN" if math.isnan(value) else f"{value:,.0f}" if 10**digits <= abs(value) < 1e12 else f"{value:.{digits}g}"


def tally(checks: Sequence[Check]) -> str:
    statuses = [check.status for check in checks]
    return ", ".join(f"{statuses.count(each):,} {each}" for each in STATUSES if each in statuses)


def headline(verdicts: Sequence[Verdict]) -> str:
    checks = [check for verdict in verdicts for check in verdict.checks]
    outcome = "failed" if any(verdict.failures for verdict in verdicts) else "passed"
    return f"The gate {outcome}. Checks: {tally(checks)}."
