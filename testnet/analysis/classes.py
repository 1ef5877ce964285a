"""Tables over all the classes: the confusion matrix, the report, and what was misclassified."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import torch

from testnet.analysis.binary import matrices, positive_class, problems, two_by_two
from testnet.analysis.measured import Measured
from testnet.analysis.record import Record
from testnet.core import checks
from testnet.core.errors import invalid
from testnet.core.spelling import choose, plain
from testnet.metrics import FScoreMetric, PrecisionMetric, RecallMetric
from testnet.metrics.base import ratio
from testnet.metrics.counts import Counts
from testnet.metrics.statistics import Values, binned_sum

MOST_CLASSES = 10_000
_SUMMED_AXES = {"true": -1, "pred": -2, "all": (-2, -1)}
_KINDS = ("all", "false_positive", "false_negative")


def _counted(record: Record) -> Measured:
    counting = record.usual["accuracy"]
    return record.measure([counting])[counting].weighted(record.weights)


def _scaled(record: Record, matrix: Values, normalize: Any) -> Any:
    if normalize is None or normalize is False:
        return matrix.round().astype(np.int64) if record.weights is None else matrix
    name = choose("normalize", "true" if normalize is True else normalize, _SUMMED_AXES)
    with np.errstate(invalid="ignore"):
        return ratio(matrix, matrix.sum(_SUMMED_AXES[name], keepdims=True))  # type: ignore[call-overload]


def _framed(matrix: Any, names: Any) -> pd.DataFrame:
    return pd.DataFrame(matrix, pd.Index(names, name="target"), pd.Index(names, name="prediction"), copy=False)


def confusion_matrix(
    record: Record, normalize: Any, threshold: float | None, class_name: Hashable | None
) -> pd.DataFrame:
    names, size = record.names, len(record.names)
    if record.reading.multilabel and class_name is None:
        metric = RecallMetric(threshold=threshold)
        (total,) = record.totals([record.statistic(metric)]).values()
        index = pd.MultiIndex.from_product([names, [False, True]], names=["label", "target"])
        cells = _scaled(record, matrices(Counts.of(total)), normalize).reshape(-1, 2)
        return pd.DataFrame(cells, index, pd.Index([False, True], name="prediction"))
    if class_name is not None or threshold is not None:
        at = positive_class(record, class_name)
        matrix = _scaled(record, two_by_two(record, at, threshold, "a threshold"), normalize)
        if size == 2 and not record.reading.multilabel:
            return _framed(matrix if at else matrix[::-1, ::-1], names)
        return _framed(matrix, [f"not {names[at]}", names[at]])
    if size > MOST_CLASSES:
        fix = "confusions() lists the commonest mistakes, and class_name= sets one class against the rest."
        raise invalid("confusion_matrix", f"at most {MOST_CLASSES:,} classes", f"{size:,}", fix)
    counts = _counted(record)
    matrix = binned_sum(counts.values[0] * size + counts.values[1], size * size, counts.weights).view(size, size)
    return _framed(_scaled(record, matrix.double().numpy(), normalize), names)


def confusions(record: Record, most: int) -> pd.DataFrame:
    counts, size = _counted(record), len(record.names)
    wrong = counts[(counts.values[0] != counts.values[1]).nonzero()[:, 0]]
    cells, index = (wrong.values[0] * size + wrong.values[1]).unique(return_inverse=True)
    weights = binned_sum(index, len(cells), wrong.weights).double()
    top = weights.argsort(descending=True, stable=True)[:most]
    truth, predicted, found = (cells[top] // size).numpy(), (cells[top] % size).numpy(), weights[top].numpy()
    actual = binned_sum(counts.values[0], size, counts.weights).numpy()
    columns = {"target": record.names.take(truth), "prediction": record.names.take(predicted)}
    return pd.DataFrame(columns | {"count": _scaled(record, found, None), "share_of_target": found / actual[truth]})


def class_report(record: Record) -> pd.DataFrame:
    (total,) = record.totals([record.usual["accuracy"]]).values()
    scored = [index for index in range(len(record.names)) if index not in record.reading.ignored]
    counts = Counts.of(total)[scored]
    occurs, columns = counts.actual + counts.predicted > 0, {}
    with np.errstate(invalid="ignore"):
        for kind in (PrecisionMetric, RecallMetric, FScoreMetric):
            values = ratio(*kind().fraction(counts))
            columns[kind.key] = [*values, values[occurs].mean(), values @ counts.actual / counts.actual.sum()]
    columns["support"] = _scaled(record, np.append(counts.actual, [counts.actual.sum()] * 2), None)
    names = record.names.take(scored).tolist()
    averages = [f"{name} average" if name in names else name for name in ("macro", "weighted")]
    return pd.DataFrame(columns, pd.Index([*names, *averages], name="class"))


def misclassified(
    record: Record, table: pd.DataFrame, kind: str | None, threshold: float | None, class_name: Hashable | None
) -> pd.DataFrame:
    """Of the table of observations, the worst first."""
    kind = {"fp": "false_positive", "fn": "false_negative"}.get(plain(str(kind)), kind)
    kind = choose("kind", "all" if kind is None else str(kind).removesuffix("s"), _KINDS)
    chosen = np.zeros(record.count, dtype=bool)
    if kind == "all" and threshold is None and class_name is None:
        wrong = table["mistakes"] > 0 if "mistakes" in table else ~table["correct"].fillna(True)
        chosen[record.members.numpy()] = wrong.to_numpy(bool)[record.members.numpy()]
    else:
        at = positive_class(record, class_name)
        if threshold is None and not record.reading.multilabel:
            counts = _counted(record)
            observations, (positive, predicted) = counts.observations, (each == at for each in counts.values)
        else:
            (problem,) = problems(record, [at], "a threshold")
            predicted = problem.predicted(checks.PROBABILITY("threshold", 0.5 if threshold is None else threshold))
            observations, positive = problem.observations, problem.positive
        errors = {
            "all": positive != predicted,
            "false_positive": predicted & ~positive,
            "false_negative": positive & ~predicted,
        }
        chosen[observations[errors[kind]].numpy()] = True
        if threshold is not None and record.is_single and record.reading.classes == 2 and "mistakes" not in table:
            classes = np.zeros(record.count, dtype=np.intp)
            classes[observations.numpy()] = torch.where(predicted, at, 1 - at).numpy()
            table = table.assign(prediction=record.names.take(classes), correct=False)
    rows = np.flatnonzero(chosen)
    return table.take(rows[np.argsort(-table["loss"].to_numpy()[rows], kind="stable")])
