"""The observations behind a failed check."""

from collections.abc import Sequence
from functools import cached_property

import pandas as pd

from testnet.analysis.pairing import relative_paths
from testnet.analysis.samples import Slicing
from testnet.api.comparing import Pair
from testnet.api.evaluation import Evaluation
from testnet.gates.verdicts import Check, Evidence
from testnet.report.tables import Table

_SHOWN = 10
_OUTCOMES = ("target", "prediction", "baseline_prediction", "mistakes", "baseline_mistakes", "loss", "baseline_loss")


class Witness:
    """It works only when it is asked, so a gate that passes pays nothing for it."""

    def __init__(self, candidate: Evaluation, paired: Pair | None) -> None:
        self._candidate, self._paired, self._record = candidate, paired, candidate._record

    @cached_property
    def _flipped(self) -> pd.DataFrame:
        assert self._paired is not None
        return self._paired.flipped(worse=True)

    @cached_property
    def _by_loss(self) -> pd.DataFrame:
        table = self._candidate._table.take(self._record.members.numpy())
        return table.sort_values("loss", ascending=False, kind="stable")

    @cached_property
    def _files(self) -> pd.Series[str] | None:
        files = self._record.description.role("file")
        return None if files is None else relative_paths(files)

    def broken(self, slicing: Slicing | None, checks: Sequence[Check]) -> Evidence | None:
        what = "broke" if self._record.classifies else "got worse"
        return self._evidence(self._flipped, slicing, checks, f"Observations that {what}: {{:,}}. The worst:")

    def worst(self, slicing: Slicing | None, checks: Sequence[Check]) -> Evidence | None:
        return self._evidence(self._by_loss, slicing, checks, "The observations with the largest loss:")

    def _evidence(
        self, table: pd.DataFrame, slicing: Slicing | None, checks: Sequence[Check], caption: str
    ) -> Evidence | None:
        if slicing is not None:
            table = table[slicing.holds([check.slice for check in checks], table.index.to_numpy())]
        if not (checks and len(table)):
            return None
        named = ["id", "file", *([slicing.name] if slicing else ()), *_OUTCOMES]
        shown = table.iloc[:_SHOWN][[name for name in dict.fromkeys(named) if name in table]]
        if self._files is not None:
            shown = shown.assign(file=self._files)
        if "id" in shown and "id" not in self._record.description.roles:
            shown = shown.drop(columns="id")
        return Evidence(caption.format(len(table)), Table.of(shown))
