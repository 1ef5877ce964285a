"""Give the columns of a table their roles: features, targets and weights."""

from collections.abc import Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from testnet.core.checks import is_integer
from testnet.core.errors import TestnetError, brief, invalid
from testnet.core.spelling import spelt_as
from testnet.datastores.sources.given import Listed, is_array, members
from testnet.datastores.sources.items import DESCRIBING, Parts
from testnet.datastores.sources.needs import Needs
from testnet.formats.arrays import MISSING, as_array
from testnet.formats.labels import match_names

if TYPE_CHECKING:
    import pandas as pd


def find_column(name: Hashable, frame: Iterable[Hashable], argument: str) -> Hashable:
    """The column of this name, in any letter case; or for an integer that names none, at this position."""
    columns = list(frame)
    alike = spelt_as(name, columns)
    if len(alike) == 1:
        return alike[0]
    if not alike and isinstance(name, int) and -len(columns) <= name < len(columns):
        return columns[name]
    raise invalid(argument, f"a name that occurs once among the columns {brief(columns)}", brief(name))


def _named_columns(targets: Any, frame: pd.DataFrame) -> list[Hashable] | None:
    """The columns that `targets` names, or None if it holds values."""
    if isinstance(targets, str) or is_integer(targets):
        return [find_column(targets if isinstance(targets, str) else int(targets), frame, "targets")]
    if not isinstance(targets, list | tuple) or not all(isinstance(each, str) or is_integer(each) for each in targets):
        return None
    if len(targets) == len(frame) and not (
        len(set(targets)) == len(targets) < frame.shape[1] and set(targets) <= set(frame.columns)
    ):
        return None
    if len(targets) >= frame.shape[1]:
        return None
    return [find_column(name, frame, "targets") for name in targets]


def _values(frame: pd.DataFrame, columns: list[Hashable]) -> Any:
    return frame[columns[0]] if len(columns) == 1 else frame[columns]


def _target_parts(frame: pd.DataFrame, targets: Any) -> tuple[dict[Any, Any], list[Hashable]]:
    """The targets, and the columns that they take."""
    values, taken = {}, list[Hashable]()
    for key, each in members(targets).items():
        columns = _named_columns(each, frame)
        values[key] = each if columns is None else _values(frame, columns)
        taken += columns or []
    return values, taken


def table_parts(
    frame: pd.DataFrame, targets: Any, needs: Needs, start: int = 0, coded: dict[Any, Any] | None = None
) -> Parts:
    """`start` is the position in the data of the frame's first row. `coded` keeps the levels of a stream's columns."""
    if frame.empty:
        raise invalid("data", "at least one observation", f"an empty table of shape {frame.shape}")
    if not frame.columns.is_unique:
        raise invalid("data", "distinct column names", f"{frame.columns[frame.columns.duplicated()][0]!r} twice")
    weights, taken = needs.options.weights, list[Hashable]()
    if isinstance(weights, str):
        taken.append(find_column(weights, frame, "weights"))
        weights = frame[taken[0]]
    declared = [find_column(name, frame, "feature_names") for name in needs.feature_names or ()]
    described = {name: find_column(name, frame, DESCRIBING) for name in needs.described or ()}
    taken += [column for column in described.values() if column not in declared]
    wanted: dict[Any, Any] = {}
    if targets is None and needs.target_name is not None and needs.target_name in frame:
        targets = needs.target_name
    if targets is not None:
        wanted, columns = _target_parts(frame, targets)
        taken += columns
    elif needs.scores:
        spare = [column for column in frame.columns if column not in taken and column not in declared]
        if not spare or (len(spare) > 1 and spare[-1] != [each for each in frame.columns if each not in taken][-1]):
            raise invalid(
                "targets", "the last column, or the only one that is no feature", brief(spare), "Name it with targets=."
            )
        wanted, taken = {0: frame[spare[-1]]}, [*taken, spare[-1]]
    if leaked := [column for column in declared if column in taken]:
        raise invalid("feature_names", "no target or weight among them", brief(leaked[0]))
    features: list[Any] = declared or [column for column in frame.columns if column not in taken]
    if not features:
        raise invalid("data", "at least one feature column", f"only {brief(taken)}")
    for name in features if coded is not None else ():
        levels = list(frame[name].cat.categories) if str(frame.dtypes[name]) == "category" else None
        if coded is not None and coded.setdefault(name, levels) != levels and name not in (needs.categories or ()):
            fix = "List them all in Network(categories=...)."
            raise invalid(f"column {name!r}", f"the categories {brief(coded[name])} in every table", brief(levels), fix)
    parts = Parts({0: _features(frame, features, needs, start)}, wanted, weights)
    if needs.described is not None:
        flat = [name for name in features if not is_array(frame[name].iloc[0]) and name not in described.values()]
        parts.columns = {name: frame[column] for name, column in described.items()} | {
            name: frame[name] for name in flat
        }
    return parts


def _features(frame: pd.DataFrame, columns: list[Any], needs: Needs, start: int) -> Any:
    if needs.table_transform is not None:
        return needs.table_transform(frame[columns])
    categories = needs.categories if isinstance(needs.categories, Mapping) else {}
    categories = {find_column(name, frame, "categories"): levels for name, levels in categories.items()}
    dtypes = frame.dtypes
    if all(
        isinstance(dtypes[name], np.dtype) and dtypes[name].kind in "iufc" and name not in categories
        for name in columns
    ):
        first = list(frame.columns).index(columns[0])
        adjacent = list(frame.columns[first : first + len(columns)]) == columns
        # Adjacent columns of one dtype are a view.
        return (frame.iloc[:, first : first + len(columns)] if adjacent else frame[columns]).to_numpy()
    if len(columns) == 1 and is_array(frame[columns[0]].iloc[0]):
        return Listed(frame[columns[0]].tolist())
    return np.concatenate([_encoded(frame[name], categories.get(name), needs, start) for name in columns]).T


def _encoded(series: pd.Series[Any], categories: tuple[Hashable, ...] | None, needs: Needs, start: int) -> NDArray[Any]:
    """(channels, rows)."""
    argument = f"column {series.name!r}"
    array, levels = as_array(series.astype("category") if categories else series, argument)
    if levels is None:
        return np.asarray(array)[None]
    if categories is None and not levels.declared:
        raise TestnetError(
            f"{argument}: expected numbers, got text such as {brief(levels.names[0])}. List its levels in the order "
            f"of their codes with Network(categories={{{series.name!r}: [...]}}), or name it as metadata or ids."
        )
    categories = categories or levels.names
    codes = match_names(levels.names, categories, "categories").numpy()[array]
    if len(unknown := np.flatnonzero(codes < 0)):
        got = "a missing value" if codes[unknown[0]] == MISSING else repr(series.iloc[unknown[0]])
        raise invalid(argument, f"one of the categories {brief(categories)}", got, at=start + int(unknown[0]))
    if needs.options.categorical_input_encoding == "one-hot":
        return (codes == np.arange(len(categories))[:, None]).astype(np.float32)
    return codes[None]
