"""One class against the rest: its decisions at a threshold, and the tests of those."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from testnet.analysis.record import Raw, Record
from testnet.core import checks
from testnet.core.errors import brief, invalid, warn
from testnet.metrics.base import ratio
from testnet.metrics.counts import Counts, reaches
from testnet.metrics.statistics import Values, binned_sum


def positive_class(record: Record, class_name: Hashable | None) -> int:
    if class_name is not None:
        return record.index_of(class_name)
    if record.reading.multilabel or record.reading.classes > 2:
        expected = f"the class to set against the rest, one of {brief(record.names.tolist())}"
        raise invalid("class_name", expected, "none")
    return 1


@dataclass(frozen=True)
class Problem:
    """The scored cases that have weight."""

    name: Hashable
    ranks: Tensor
    """Log-odds or probabilities; if `mirrored`, the other class's probabilities, negated."""
    log_odds: bool
    mirrored: bool
    positive: Tensor
    weights: Tensor | None
    observations: Tensor

    def probabilities(self, ranks: Tensor) -> Tensor:
        if self.log_odds:
            return ranks.double().sigmoid()
        return (1 + ranks if self.mirrored else ranks).double()

    def predicted(self, threshold: float) -> Tensor:
        return reaches(1 + self.ranks if self.mirrored else self.ranks, threshold, self.log_odds)

    @cached_property
    def sides(self) -> tuple[float, float]:
        """The weight of the negatives, and of the positives."""
        negatives, positives = binned_sum(self.positive.to(torch.uint8), 2, self.weights).tolist()
        return negatives, positives

    def warn_if_one_sided(self, analysis: str) -> None:
        if not all(self.sides):
            absent = "negative" if self.sides[1] else "positive"
            warn(f"Part of {analysis} is undefined, so it is NaN: the targets have no {absent} case for {self.name!r}.")


def problems(record: Record, indices: list[int], purpose: str) -> list[Problem]:
    reading, parts = record.reading, list[list[list[Any]]]()
    for scores in record.scores(purpose, weighted=True):
        cases, ranks = scores.cases, scores.ranks(reading.activation)
        parts.append([])
        for index in indices:
            own = ranks[:, index].clone() if reading.channels > 1 else ranks[:, 0] if index else -ranks[:, 0]
            positive = scores.positives[:, index] if reading.multilabel else scores.true_class == index
            columns = [own, positive, cases.weights, cases.observations]
            if reading.multilabel and cases.known is not None:
                columns = [None if each is None else each[cases.known[:, index]] for each in columns]
            parts[-1].append(columns)
    made = []
    for index, blocks in zip(indices, zip(*parts, strict=True), strict=True):
        joined = _joined(blocks)
        if not len(joined[0]):
            raise invalid("class_name", "a label with at least one known target", brief(record.names[index]))
        mirrored = reading.channels == 1 and index == 0 and not reading.logits
        made.append(Problem(record.names.tolist()[index], joined[0], reading.logits, mirrored, *joined[1:]))
    return made


def pooled_problem(record: Record) -> Problem:
    """Whether each case's top class is right, or whether it has each of its labels."""
    reading, parts = record.reading, []
    for scores in record.scores("calibration", weighted=True):
        values, cases = scores.probabilities(reading.activation), scores.cases
        if reading.multilabel:
            owners = scores.known.nonzero()[:, 0]
            columns = [values[scores.known], scores.positives[scores.known], cases.weights, cases.observations]
            parts.append([*columns[:2], *(None if each is None else each[owners] for each in columns[2:])])
        else:
            parts.append([values.amax(1), scores.top_class == scores.true_class, cases.weights, cases.observations])
    ranks, *rest = _joined(parts)
    return Problem("all labels" if reading.multilabel else "top class", ranks, False, False, *rest)


def _joined(blocks: Iterable[list[Any]]) -> list[Any]:
    return [None if each[0] is None else torch.cat(each) for each in zip(*blocks, strict=True)]


def two_by_two(record: Record, index: int, threshold: float | None, purpose: str) -> Values:
    """[[TN, FP], [FN, TP]]. Without a threshold, of the predictions that the metrics count."""
    same = threshold == 0.5 and (record.reading.multilabel or record.reading.classes == 2)
    if threshold is None or (same and not isinstance(record.kept, Raw)):
        counting = record.usual["accuracy"]
        return matrices(Counts.of(record.totals([counting])[counting])[index])
    (problem,) = problems(record, [index], purpose)
    cells = problem.positive.to(torch.uint8) * 2 + problem.predicted(checks.PROBABILITY("threshold", threshold))
    return binned_sum(cells, 4, problem.weights).double().view(2, 2).numpy()


def matrices(counts: Counts) -> Values:
    cells = [counts.rejections, counts.predicted - counts.hits, counts.actual - counts.hits, counts.hits]
    return np.stack(cells, axis=-1).reshape(*np.shape(counts.hits), 2, 2).clip(min=0)


def _matthews(tn: Any, fp: Any, fn: Any, tp: Any) -> Any:
    return ratio(tp * tn - fp * fn, np.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)))


TESTS = {
    "accuracy": lambda tn, fp, fn, tp: (tp + tn) / (tn + fp + fn + tp),
    "error_rate": lambda tn, fp, fn, tp: (fp + fn) / (tn + fp + fn + tp),
    "sensitivity": lambda tn, fp, fn, tp: ratio(tp, tp + fn),
    "specificity": lambda tn, fp, fn, tp: ratio(tn, tn + fp),
    "precision": lambda tn, fp, fn, tp: ratio(tp, tp + fp),
    "positive_likelihood": lambda tn, fp, fn, tp: tp / (tp + fn) / (fp / (fp + tn)),
    "negative_likelihood": lambda tn, fp, fn, tp: fn / (tp + fn) / (tn / (fp + tn)),
    "f1": lambda tn, fp, fn, tp: ratio(2 * tp, 2 * tp + fp + fn),
    "false_positive_rate": lambda tn, fp, fn, tp: ratio(fp, fp + tn),
    "false_discovery_rate": lambda tn, fp, fn, tp: ratio(fp, fp + tp),
    "false_negative_rate": lambda tn, fp, fn, tp: ratio(fn, fn + tp),
    "negative_predictive_value": lambda tn, fp, fn, tp: ratio(tn, tn + fn),
    "matthews": _matthews,
    "youden": lambda tn, fp, fn, tp: tp / (tp + fn) + tn / (tn + fp) - 1,
    "markedness": lambda tn, fp, fn, tp: tp / (tp + fp) + tn / (tn + fn) - 1,
}


def binary_tests(matrix: Values, name: Hashable) -> pd.Series[float]:
    with np.errstate(all="ignore"):
        tests = pd.Series({test: float(formula(*matrix.ravel())) for test, formula in TESTS.items()}, name=name)
    if tests.hasnans:
        undefined = ", ".join(tests.index[tests.isna()])
        warn(
            f"Some tests are undefined, so they are NaN ({undefined}): the targets or predictions have only one class."
        )
    return tests.rename_axis("test")


def rates(matrix: Values) -> pd.DataFrame:
    if not matrix[:, 1].any():
        warn("The rates among the predicted positives are undefined, so they are NaN: no case reaches the threshold.")
    with np.errstate(invalid="ignore"):
        shares = {"all": matrix.sum(1) / matrix.sum(), "predicted_positive": matrix[:, 1] / matrix[:, 1].sum()}
    return pd.DataFrame(shares, ["negatives", "positives"]).iloc[::-1]
