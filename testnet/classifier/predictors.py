"""A table's predictors, and their way to a matrix of numbers."""

import os
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from testnet.classifier.labels import distinct, indices_in
from testnet.core import checks
from testnet.core.archive import storable
from testnet.core.errors import TestnetError, brief, invalid
from testnet.core.spelling import plain
from testnet.datastores.sources.tables import find_column
from testnet.formats.labels import written_numbers

Table = pd.DataFrame | NDArray[Any]
_MOST_LEVELS = 5000


def as_table(x: Any, argument: str = "x") -> Table:
    """A DataFrame, or a matrix of numbers. An array with text in it becomes a DataFrame without names."""
    if isinstance(x, str | os.PathLike):
        from testnet.datastores.files.tables import read_table

        return read_table(x).frame
    if isinstance(x, pd.DataFrame):
        if not x.columns.is_unique:
            raise invalid(argument, "distinct column names", f"{x.columns[x.columns.duplicated()][0]!r} twice")
        return x
    if isinstance(x, Tensor):
        x = (x.float() if x.dtype == torch.bfloat16 else x).numpy(force=True)
    if np.ma.is_masked(x):
        x = np.where(x.mask, np.array(None), x.data)
    try:
        array = np.asarray(x)
    except ValueError:
        raise invalid(argument, "rows of one length", "rows that differ") from None
    if array.ndim != 2 or array.dtype.kind not in "biufOUT":
        fix = "Use reshape(-1, 1) for one predictor, and reshape(1, -1) for one row." * (array.ndim == 1)
        got = f"{array.dtype} of shape {array.shape}" if array.ndim else brief(x)
        raise invalid(argument, "a DataFrame, or a matrix with a row for each observation", got, fix)
    return array if array.dtype.kind in "biuf" else pd.DataFrame(np.array(x, dtype=object)).infer_objects()


def has_names(table: Table) -> bool:
    return isinstance(table, pd.DataFrame) and not isinstance(table.columns, pd.RangeIndex)


def _is_numeric(column: pd.Series[Any]) -> bool:
    kind = pd.api.types.infer_dtype(column)
    return kind in ("integer", "floating", "mixed-integer-float", "decimal", "empty")


def _refuse_stray_text(name: Hashable, levels: tuple[Hashable, ...]) -> None:
    words = [each for each in written_numbers(levels) if isinstance(each, str)]
    if 0 < len(words) <= 2 and len(levels) >= 8 + len(words):
        fix = "Put NaN where a number is missing, or list the column in categorical_predictors."
        raise invalid(f"predictor {name!r}", "only numbers, since most of its values are", brief(words), fix)


def _marked(given: Any, names: list[Hashable]) -> set[int]:
    """The positions that ``categorical_predictors`` means."""
    argument = "categorical_predictors"
    if given is None or (isinstance(given, str) and plain(given) == "all" and given not in names):
        return set() if given is None else set(range(len(names)))
    items = [checks.python_scalar(each) for each in ([given] if np.ndim(given) == 0 else given)]
    if items and all(isinstance(each, bool) for each in items):
        if len(items) != len(names):
            raise invalid(argument, f"True or False for each of the {len(names)} predictors", len(items))
        return set(np.flatnonzero(items).tolist())
    return {names.index(find_column(each, names, argument)) for each in items}


@dataclass(frozen=True)
class Predictors:
    names: tuple[Hashable, ...]
    levels: tuple[tuple[Hashable, ...] | None, ...]
    """Of each that is categorical."""
    named: bool
    """Whether a DataFrame's columns are taken by these names, and not by position."""

    @classmethod
    def of(cls, table: Table, names: list[Hashable] | None, categorical: Any) -> Predictors:
        width = table.shape[1]
        own = names or [f"x{at + 1}" for at in range(width)]
        if len(own) != width or len(set(own)) < width or not width:
            raise invalid("predictor_names", f"{width or 'some'} distinct names, one for each column of x", brief(own))
        marked, levels = _marked(categorical, own), list[Any]([None] * width)
        inferred = set[int]()
        if isinstance(table, pd.DataFrame):
            others = [
                at
                for at, dtype in enumerate(table.dtypes)
                if not isinstance(dtype, np.dtype) or dtype.kind not in "iuf"
            ]
            inferred = {at for at in others if not _is_numeric(table.iloc[:, at])} - marked
        for at in marked | inferred:
            column = table.iloc[:, at] if isinstance(table, pd.DataFrame) else table[:, at]
            levels[at] = tuple(distinct(column, f"predictor {own[at]!r}")[1])
            if at in inferred and not isinstance(column.dtype, pd.CategoricalDtype):
                _refuse_stray_text(own[at], levels[at])
            if len(levels[at]) > _MOST_LEVELS:
                fix = "If it is an id, leave it out."
                raise invalid(f"predictor {own[at]!r}", f"{_MOST_LEVELS:,} levels at most", f"{len(levels[at]):,}", fix)
        return cls(tuple(map(storable, own)), tuple(levels), has_names(table))

    @cached_property
    def categorical(self) -> list[int]:
        return [at for at, levels in enumerate(self.levels) if levels is not None]

    @cached_property
    def expanded_names(self) -> list[Hashable]:
        pairs = zip(self.names, self.levels, strict=True)
        groups = ([name] if own is None else [f"{name} == {level}" for level in own] for name, own in pairs)
        return [name for group in groups for name in group]

    @cached_property
    def is_indicator(self) -> Tensor:
        """Of each expanded predictor."""
        flags = np.repeat(
            [own is not None for own in self.levels], [1 if own is None else len(own) for own in self.levels]
        )
        return torch.from_numpy(flags)

    def expanded(self, x: Tensor) -> Tensor:
        """A coded matrix with an indicator for each level. A row whose level is missing or unknown gets a NaN."""
        parts = list(x.double().split(1, 1))
        for at, codes in self._codes.items():
            found = parts[at] == codes.to(x.device)
            parts[at] = found.double()
            parts[at][:, :1].masked_fill_(~found.any(1, keepdim=True), torch.nan)
        return torch.cat(parts, 1)

    @cached_property
    def _codes(self) -> dict[int, Tensor]:
        return {
            at: torch.from_numpy(np.array(_level_codes(own))) for at, own in enumerate(self.levels) if own is not None
        }

    def complete(self, table: Table) -> NDArray[Any]:
        """As `coded`, but a missing value is an error."""
        coded = self.coded(table)
        for row, column in np.argwhere(np.isnan(coded))[:1].tolist():
            fix = "Leave such rows out, as with dropna(), or use the model's own loss()."
            raise invalid(f"predictor {self.names[column]!r}", "a value in every row", "none", fix, row)
        return coded

    def coded(self, table: Table) -> NDArray[Any]:
        """Numbers, with NaN where one is missing. A level of text is its position, and one that is a number itself."""
        if isinstance(table, pd.DataFrame) and self._goes_by_name(table):
            columns = list(table.columns)
            table = table[[name if name in table else find_column(name, columns, "x") for name in self.names]]
        if table.shape[1] != len(self.names):
            raise invalid("x", f"the {len(self.names)} predictors {brief(self.names)}", f"{table.shape[1]} columns")
        dtypes = set(table.dtypes) if isinstance(table, pd.DataFrame) else {table.dtype}
        if not self.categorical and all(isinstance(each, np.dtype) and each.kind in "biuf" for each in dtypes):
            return np.asarray(table, None if len(dtypes) == 1 else np.float64)
        frame = pd.DataFrame(table, copy=False)
        return np.array([self._coded_column(frame.iloc[:, at], at) for at in range(len(self.names))]).T

    def _goes_by_name(self, table: pd.DataFrame) -> bool:
        if self.named:
            return has_names(table) or table.shape[1] != len(self.names)
        return all(name in table for name in self.names)

    def _coded_column(self, column: pd.Series[Any], at: int) -> NDArray[np.float64]:
        argument, levels = f"predictor {self.names[at]!r}", self.levels[at]
        if levels is not None:
            if levels and isinstance(levels[0], bool) and _is_numeric(column):
                column = column.astype(object).replace({0: False, 1: True})
            return np.array([*_level_codes(levels), np.nan])[indices_in(column, levels, argument, "levels")]
        try:
            if column.dtype.kind in "mMc":
                raise TypeError(f"it is {column.dtype}")
            return column.to_numpy(np.float64, na_value=np.nan)
        except (ValueError, TypeError) as error:
            raise TestnetError(f"{argument}: expected numbers, as in the training data ({error}).") from None


def _level_codes(levels: tuple[Any, ...]) -> list[float]:
    are_numbers = not any(isinstance(each, str) or abs(each) > 2**53 for each in levels)
    return list(map(float, levels if are_numbers else range(len(levels))))


def refuse_infinite(coded: NDArray[Any], predictors: Predictors, rows: NDArray[np.intp]) -> None:
    """`rows` are the positions of those in `coded`."""
    for row, column in np.argwhere(np.isinf(coded))[:1].tolist():
        fix = "Mend it, or mark it as missing with NaN."
        raise invalid(
            f"predictor {predictors.names[column]!r}", "finite numbers", coded[row, column], fix, int(rows[row])
        )
