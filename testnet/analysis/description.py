"""What the caller has said of the observations: their ids, files, groups and metadata."""

from collections.abc import Hashable, Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from testnet.core.archive import storable, storable_column
from testnet.core.errors import brief, invalid

_OUTCOMES = {"target", "prediction", "confidence", "loss", "correct", "error", "cases", "mistakes", "weight"}


@dataclass(frozen=True)
class Description:
    frame: pd.DataFrame
    """A row for each observation. The columns id, file and group have those roles only if `roles` lists them."""
    roles: tuple[str, ...]
    metadata: tuple[Hashable, ...]
    """The other columns are a table's features."""

    def role(self, name: str) -> pd.Series[Any] | None:
        return self.frame[name] if name in self.roles else None

    @property
    def searchable(self) -> list[Hashable]:
        """The columns in which weak slices are looked for."""
        return list(self.metadata or (name for name in self.frame if name not in self.roles))

    @cached_property
    def groups(self) -> NDArray[np.intp] | None:
        return pd.factorize(self.frame["group"])[0] if "group" in self.roles else None


def as_column(values: Any, count: int | None, argument: str) -> pd.Series[Any]:
    """One value for each observation, paired by position. Objects that a file could not hold become text."""
    if isinstance(values, list | tuple) and values and isinstance(values[0], torch.Tensor):
        values = [each.tolist() for each in values]
    if isinstance(values, torch.Tensor):
        values = (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    if getattr(values, "shape", ())[1:] == (1,):
        values = values.iloc[:, 0] if isinstance(values, pd.DataFrame) else values[:, 0]
    is_flat = (
        isinstance(values, Iterable) and not isinstance(values, str | Mapping | set) and hasattr(values, "__len__")
    )
    if not is_flat or getattr(values, "ndim", 1) != 1 or count not in (None, len(values)):
        expected = f"one value for each of the {count or ''} observations".replace("  ", " ")
        raise invalid(
            argument,
            expected,
            f"{len(values)} values" if is_flat and getattr(values, "ndim", 1) == 1 else brief(values),
        )
    column = pd.Series(values.to_flat_index() if isinstance(values, pd.Index) else values, copy=True)
    return storable_column(column.reset_index(drop=True))


@dataclass(frozen=True)
class Asked:
    """The arguments ``metadata``, ``ids`` and ``groups``, each as names of the data's columns or as values."""

    metadata: Any = None
    ids: Any = None
    groups: Any = None

    def __post_init__(self) -> None:
        named = isinstance(self.metadata, str | list | tuple | pd.Index) and all(
            isinstance(each, str | int) for each in self.metadata
        )
        if not (self.metadata is None or named or isinstance(self.metadata, pd.DataFrame | pd.Series | Mapping)):
            expected = "a DataFrame, a dict of columns, or names of the data's columns"
            raise invalid("metadata", expected, brief(self.metadata))
        if isinstance(self.metadata, pd.DataFrame) and not self.metadata.columns.is_unique:
            raise invalid("metadata", "distinct column names", brief(list(self.metadata.columns)))

    @property
    def _metadata_names(self) -> list[Hashable]:
        if isinstance(self.metadata, str):
            return [self.metadata]
        return list(self.metadata) if isinstance(self.metadata, list | tuple | pd.Index) else []

    @property
    def names(self) -> tuple[Hashable, ...]:
        return (*self._metadata_names, *(each for each in (self.ids, self.groups) if isinstance(each, str)))

    @property
    def _apart(self) -> dict[str, dict[Any, Any]]:
        metadata = self.metadata
        if isinstance(metadata, pd.Series):
            metadata = {"metadata" if metadata.name is None else metadata.name: metadata}
        given = {"metadata": dict(metadata.items()) if isinstance(metadata, pd.DataFrame | Mapping) else {}}
        for argument, role, values in (("ids", "id", self.ids), ("groups", "group", self.groups)):
            given[argument] = {} if values is None or isinstance(values, str) else {role: values}
        return {argument: columns for argument, columns in given.items() if columns}

    def needs(self) -> dict[str, Any]:
        """What the source has to know. A name that is in `metadata` itself is not looked for in the data."""
        own = self._apart.get("metadata", {})
        described = tuple(name for name in self.names if name not in own)
        return {"described": described, "passed_apart": next(iter(self._apart), None)}

    def check(self, chunks: Sequence[Mapping[Any, Any]], count: int | None) -> None:
        """What can be refused before the network runs."""
        if missing := [name for name in self.needs()["described"] if not chunks or name not in chunks[0]]:
            fix = "Only tables and dict items have named columns. For other data, pass the values themselves."
            raise invalid("metadata, ids or groups", "a column of the data", brief(missing[0]), fix)
        for argument, columns in self._apart.items():
            for values in columns.values():
                if count is not None and not (
                    isinstance(values, Sized) and getattr(values, "ndim", 1) > 0 and len(values) == count
                ):
                    as_column(values, count, argument)

    def describe(self, chunks: Sequence[Mapping[Any, Any]], count: int, files: list[str] | None) -> Description:
        own = {
            name: as_column(
                pd.concat([as_column(chunk[name], None, repr(name)) for chunk in chunks]), count, repr(name)
            )
            for name in (chunks[0] if chunks else ())
        }
        apart = {
            argument: {name: as_column(values, count, argument) for name, values in columns.items()}
            for argument, columns in self._apart.items()
        }
        own |= apart.get("metadata", {})
        roles = (
            {"file": pd.Series([each.encode(errors="backslashreplace").decode() for each in files])} if files else {}
        )
        for argument, role, given in (("ids", "id", self.ids), ("groups", "group", self.groups)):
            if given is not None:
                roles[role] = own[given] if isinstance(given, str) else apart[argument][role]
                if roles[role].hasnans:
                    raise invalid(
                        argument, "a value for every observation", "none", at=int(roles[role].isna().argmax())
                    )
                if isinstance(given, str) and given == role:
                    del own[given]
        taken, renamed = {*_OUTCOMES, *roles}, {}
        for name in own:
            renamed[name] = storable(name)
            while renamed[name] in taken or (renamed[name] != name and renamed[name] in own):
                renamed[name] = f"{renamed[name]}_data"
        metadata = [*self._metadata_names, *apart.get("metadata", ())]
        columns: dict[Any, Any] = dict(sorted(roles.items(), key=lambda item: item[0] != "id"))
        columns |= {renamed[name]: own[name] for name in dict.fromkeys([*metadata, *own]) if name in own}
        frame = pd.DataFrame(columns, pd.RangeIndex(count), copy=False)
        return Description(frame, tuple(roles), tuple(renamed[name] for name in metadata if name in own))
