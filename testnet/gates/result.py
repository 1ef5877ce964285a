"""What ``gate`` gives."""

from functools import cached_property

import pandas as pd

from testnet.core.writing import PathLike, write_text
from testnet.gates import junit, layouts
from testnet.gates.verdicts import Verdict
from testnet.report.plain import as_json, records


class GateError(AssertionError):
    """A rule of a gate failed."""


class GateResult:
    """The verdicts of a gate. It is true if it passed, and prints as a table.

    Each ``to_`` method returns its text, and writes it, whole or not at all, to `path` if there is one.

    >>> from testnet import Evaluation, Rule, gate
    >>> result = gate(Evaluation.from_scores([0.9, 0.6], [1, 0]), [Rule("accuracy", at_least=90)])
    >>> result.passed, result.table["status"].tolist()
    (False, ['failed'])
    """

    def __init__(self, verdicts: list[Verdict]) -> None:
        self._verdicts = verdicts

    @property
    def passed(self) -> bool:
        """Whether no check failed. Inconclusive and skipped ones do not."""
        return not any(verdict.failures for verdict in self._verdicts)

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each limit and slice. docs/gates.md has the columns."""
        rows = [
            {"rule": each.title, "metric": each.metric, "kind": each.kind, "limit": each.limit, "by": each.by}
            | vars(check)
            | {"passed": check.status != "failed"}
            for each in self._verdicts
            for check in each.checks
        ]
        names = {name: pd.Series([row[name] for row in rows], dtype=object) for name in ("by", "slice")}
        return pd.DataFrame(rows).assign(**names)

    def raise_if_failed(self) -> None:
        """Raise an ``AssertionError`` with each failed rule, its values, and the observations behind it."""
        __tracebackhide__ = True  # pytest shows the caller's line
        if not self.passed:
            raise GateError(layouts.failures(self._verdicts))

    def to_json(self, path: PathLike | None = None) -> str:
        """``{"passed": ..., "checks": [...]}``, with the rows of `table`."""
        return _written(path, as_json({"passed": self.passed, "checks": records(self.table)}))

    def to_junit(self, path: PathLike | None = None) -> str:
        """JUnit XML, with a test case for each row of `table`."""
        return _written(path, junit.document(self._verdicts))

    def to_markdown(self, path: PathLike | None = None) -> str:
        """For a pull request or a job summary."""
        return _written(path, layouts.markdown(self._verdicts))

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return layouts.terminal(self._verdicts)


def _written(path: PathLike | None, text: str) -> str:
    if path is not None:
        write_text(path, text)
    return text
