"""``Rule``. It loads no torch, so that the command refuses a bad one at once."""

from typing import Any

from testnet.core import checks
from testnet.core.errors import TestnetError, brief, invalid
from testnet.core.metric_names import read_metric_name
from testnet.core.spelling import any_spelling

LIMITS = ("at_least", "at_most", "max_drop")
_CHECKS: dict[str, checks.Check] = {
    **dict.fromkeys(LIMITS, checks.optional(checks.finite_number)),
    "by": checks.anything,
    "min_count": checks.optional(checks.positive_integer),
    "only_if_significant": checks.optional(checks.LEVEL),
}
KEYWORDS = tuple(_CHECKS)


class Rule:
    """What one metric has to keep to. The limits are in its own units, so accuracy's are in percent.

    Args:
        metric: a name or a metric object, as for `testnet`.
        at_least, at_most: a floor and a ceiling.
        max_drop: how much worse than the baseline it may be: lower for an accuracy, higher for an error.
            A negative one asks for a gain.
        by: a column of the observations, ``"target"``, or a value for each; the limits then hold for every slice.
        min_count: slices with fewer observations are skipped, and listed.
        only_if_significant: a level such as 0.95. A drop then fails only if the paired interval puts it beyond
            `max_drop`.

    >>> Rule("accuracy", max_drop=0.5, by="site")
    Rule('accuracy', max_drop=0.5, by='site')
    """

    at_least: float | None
    at_most: float | None
    max_drop: float | None
    by: Any
    min_count: int | None
    only_if_significant: float | None

    @any_spelling
    def __init__(
        self,
        metric: Any,
        *,
        at_least: float | None = None,
        at_most: float | None = None,
        max_drop: float | None = None,
        by: Any = None,
        min_count: int | None = None,
        only_if_significant: float | None = None,
    ) -> None:
        given = locals()
        if isinstance(metric, str):
            read_metric_name(metric, "metric")
        self.metric = metric
        for name, check in _CHECKS.items():
            setattr(self, name, check(name, given[name]))
        if not self.limits:
            raise invalid("Rule", "at_least, at_most or max_drop", f"no limit for {brief(metric)}")
        if self.at_least is not None and self.at_most is not None and self.at_least > self.at_most:
            raise invalid("at_least", f"no more than at_most, {self.at_most:g}", f"{self.at_least:g}")
        if self.only_if_significant is not None and self.max_drop is None:
            raise TestnetError("only_if_significant: it applies to max_drop, which the rule lacks. Add one, such as 0.")

    @property
    def limits(self) -> dict[str, float]:
        """Those that are set, by the name of their option."""
        return {name: limit for name in LIMITS if (limit := getattr(self, name)) is not None}

    def __repr__(self) -> str:
        given = [f"{name}={brief(value)}" for name in KEYWORDS if (value := getattr(self, name)) is not None]
        return f"Rule({', '.join([brief(self.metric), *given])})"


def checked_rules(rules: Any, has_baseline: bool) -> list[Rule]:
    listed = list(rules) if hasattr(rules, "__iter__") and not isinstance(rules, str) else [rules]
    if not listed:
        raise invalid("rules", "at least one rule", "none", "A gate without rules could never fail.")
    for rule in listed:
        if not isinstance(rule, Rule):
            raise invalid("rules", "a Rule or a list of them", brief(rule))
        if rule.max_drop is not None and not has_baseline:
            raise invalid("baseline", f"an evaluation to measure the drop of {brief(rule.metric)} from", "none")
    return listed
