"""A row for each observation, and the slices that its columns give."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from testnet.analysis.description import as_column
from testnet.analysis.measured import Measured
from testnet.analysis.record import Record, in_order
from testnet.analysis.samples import Slicing
from testnet.core.cases import FEW_CHANNELS
from testnet.core.errors import brief, invalid
from testnet.core.spelling import plain, spelt_as
from testnet.metrics.base import mean_of
from testnet.metrics.statistics import Values

MOST_SLICES = 100_000


def means(record: Record, measured: Measured) -> Values:
    """Of a `Sum` over each observation's cases; NaN where it has none."""
    with np.errstate(invalid="ignore"):
        if record.is_single and not measured.are_totals:
            return _placed((measured.values[0] / measured.values[1]).numpy(), measured, record.count)
        return mean_of(measured.totals(None, record.count))


def _placed(values: Any, measured: Measured, count: int) -> Any:
    """From the order of the rows to that of the data. An observation without a row gets a missing value."""
    if len(measured) == count and measured.is_in_order:
        return values
    rows = np.full(count, -1)
    rows[measured.observations.numpy()] = np.arange(len(measured))
    return pd.api.extensions.take(values, rows, allow_fill=True)


def _label_sets(flags: NDArray[np.bool_], names: pd.Index[Any]) -> NDArray[np.object_]:
    """Each row's labels as a tuple, made once for each distinct row."""
    packed = np.ascontiguousarray(np.packbits(flags, axis=1))
    _, first, inverse = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], return_index=True, return_inverse=True)
    listed = np.array(names.tolist(), dtype=object)
    return np.fromiter((tuple(listed[row]) for row in flags[first]), dtype=object, count=len(first))[inverse]


def _class_outcomes(record: Record) -> dict[Hashable, Any]:
    usual, count, multilabel = record.usual, record.count, record.reading.multilabel
    has_counts = not multilabel or (record.is_single and record.can_slice("accuracy"))
    names = ["loss", "confidence", *["accuracy"] * has_counts, *["mistakes"] * multilabel]
    rows = record.measure([usual[name] for name in names])
    columns: dict[Hashable, Any] = {}
    if multilabel:
        mistakes = rows[usual["mistakes"]].totals(None, count)[:, 0].long().numpy()
        counts = rows.get(usual["accuracy"])
        if counts is not None and not counts.are_totals:
            for name, flags in zip(("target", "prediction"), counts.values[:2], strict=True):
                columns[name] = _placed(_label_sets(flags.numpy(), record.names), counts, count)
    else:
        counts = rows[usual["accuracy"]]
        wrong = (counts.values[0] != counts.values[1]) * (1.0 if counts.weights is None else counts.weights)
        mistakes = torch.bincount(counts.observations, wrong.double(), count).long().numpy()
        if record.is_single:
            for name, classes in zip(("target", "prediction"), counts.values, strict=True):
                columns[name] = _placed(record.names.take(classes.numpy()).values, counts, count)
    if record.is_single:
        scored = record.sizes.numpy() > 0
        columns["correct"] = mistakes == 0 if scored.all() else pd.arrays.BooleanArray(mistakes == 0, ~scored)
    if multilabel or not record.is_single:
        columns["mistakes"] = mistakes
    return columns | {name: means(record, rows[usual[name]]) for name in ("confidence", "loss")}


def _value_outcomes(record: Record) -> dict[Hashable, Any]:
    columns: dict[Hashable, Any] = {}
    if record.is_single and record.reading.channels <= FEW_CHANNELS:
        blocks, parts = record.raw().blocks, []
        for block in blocks:
            wide = (
                torch.complex128 if block.outputs.is_complex() or block.targets.values.is_complex() else torch.float64
            )
            targets, scored = block.targets.values.to(wide), block.targets.scored
            targets = targets if scored is None else targets.where(scored, torch.nan)
            parts.append((block.positions, torch.cat([targets, block.outputs.to(wide)], 2)))
        for name, (target, output) in zip(
            record.names, in_order(parts, record.count).permute(1, 2, 0).numpy(), strict=True
        ):
            suffix = f"_{name}" if len(record.names) > 1 else ""
            columns |= {f"target{suffix}": target, f"prediction{suffix}": output, f"error{suffix}": output - target}
    loss = record.usual["loss"]
    return columns | {"loss": means(record, record.measure([loss])[loss])}


def observation_table(record: Record) -> pd.DataFrame:
    described: dict[Any, Any] = dict(record.description.frame.items())
    lead = {name: described.pop(name) for name in ("id", "file") if name in described}
    outcomes = _class_outcomes(record) if record.classifies else _value_outcomes(record)
    if not record.is_single:
        outcomes = {"cases": record.sizes.numpy(), **outcomes}
    if record.weights is not None:
        outcomes["weight"] = record.weights.numpy()
    described = {f"{name}_data" if name in outcomes else name: column for name, column in described.items()}
    columns = (lead or {"id": np.arange(record.count)}) | outcomes | described
    return pd.DataFrame(columns, copy=False).rename_axis("observation")


def column_of(record: Record, table: Any, given: Any, argument: str) -> pd.Series[Any]:
    """The values that were given, or the column that they name. `table` makes the table of observations."""
    if not isinstance(given, str | int):
        return as_column(given, record.count, argument)
    frame = record.description.frame if given in record.description.frame.columns else table()
    if len(alike := spelt_as(given, frame.columns)) != 1:
        raise invalid(argument, f"a column of the observations, one of {brief(frame.columns.tolist())}", brief(given))
    return frame[alike[0]]


def _combined(record: Record, table: Any, names: list[str]) -> pd.Series[Any]:
    columns = [column_of(record, table, name, "by") for name in names]
    combinations = pd.MultiIndex.from_arrays(columns).to_flat_index()
    return pd.Series(combinations, name=", ".join(str(each.name) for each in columns))


def slicing_of(record: Record, table: Any, by: Any) -> Slicing:
    are_names = (
        isinstance(by, list | tuple) and 0 < len(by) < record.count and all(isinstance(each, str) for each in by)
    )
    are_names = are_names and len(set(by)) == len(by)
    by = by[0] if are_names and len(by) == 1 else by
    if isinstance(by, str) and plain(by) == "target" and by not in record.description.frame and record.classifies:
        if record.reading.multilabel:
            counting = record.usual["accuracy"]
            counts = record.measure([counting], "by='target'")[counting]
            flags = counts.totals(None, record.count)[:, 2] > 0 if counts.are_totals else None
            flags = in_order([(counts.observations, counts.values[0])], record.count) if flags is None else flags
            return Slicing("target", record.names, labels=flags.numpy(), of_classes=True)
        if not record.is_single:
            return Slicing("target", record.names, of_classes=True)
        counts = record.measure([record.usual["accuracy"]])[record.usual["accuracy"]]
        classes = in_order([(counts.observations, counts.values[0])], record.count).numpy()
        return Slicing("target", record.names, classes, of_classes=True)
    column = (
        _combined(record, table, by) if are_names and not isinstance(by, str) else column_of(record, table, by, "by")
    )
    groups, names = pd.factorize(column, sort=True, use_na_sentinel=False)
    if len(names) > MOST_SLICES:
        raise invalid(
            "by", f"at most {MOST_SLICES:,} groups", f"{len(names):,}", "Put numbers in ranges with pandas.cut."
        )
    return Slicing("group" if column.name is None else column.name, names, groups)
