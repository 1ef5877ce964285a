"""The folds of a cross-validation."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from testnet.classifier.fitted import Provenance
from testnet.classifier.labels import Indices, as_vector, distinct
from testnet.core import checks
from testnet.core.errors import brief, invalid
from testnet.core.spelling import choose

_SHARE = checks.number("a share between 0 and 1", lambda value: 0 < value < 1)


@dataclass(frozen=True)
class Fold:
    test: Indices
    train: Indices | None = None
    """None for all the other rows."""

    def training_rows(self, count: int) -> NDArray[np.bool_]:
        chosen = np.full(count, self.train is None)
        chosen[self.test if self.train is None else self.train] = self.train is not None
        return chosen


def read_folds(provenance: Provenance, seed: int, **forms: Any) -> list[Fold]:
    leaveout = forms["leaveout"]
    if isinstance(leaveout, str):
        leaveout = choose("leaveout", leaveout, ("on", "off")) == "on"
    forms["leaveout"] = checks.flag("leaveout", leaveout) or None
    given = {name: value for name, value in forms.items() if value is not None}
    if len(given) > 1:
        raise invalid("crossval", "one of kfold, holdout, leaveout and partition", " and ".join(given))
    truth = provenance.data.truth.numpy()
    count = len(truth)
    if "partition" in given:
        return _given_folds(given["partition"], provenance)
    if "leaveout" in given:
        return _numbered(np.arange(count))
    # Class by class, at random within each. Dealing them out in this order keeps every class's share.
    order = np.random.default_rng([seed, 3]).permutation(count)
    order = order[truth[order].argsort(kind="stable")]
    if "holdout" in given:
        size = min(max(1, round(_SHARE("holdout", given["holdout"]) * count)), count - 1)
        return [Fold(np.sort(order[(2 * np.arange(size) + 1) * count // (2 * size)]))]
    kfold = checks.python_scalar(given.get("kfold", min(10, count)))
    if not checks.is_integer(kfold) or not 2 <= kfold <= count:
        raise invalid("kfold", f"a whole number from 2 to the {count:,} rows", brief(kfold))
    return [Fold(np.sort(order[start::kfold])) for start in range(kfold)]


def _numbered(numbers: Indices) -> list[Fold]:
    order = numbers.argsort(kind="stable")
    return list(map(Fold, np.split(order, np.searchsorted(numbers[order], np.arange(numbers.max() + 1)))[1:]))


def _given_folds(partition: Any, provenance: Provenance) -> list[Fold]:
    truth, used = provenance.data.truth.numpy(), provenance.rows_used
    if hasattr(partition, "get_n_splits"):
        try:
            partition = list(partition.split(provenance.data.x, truth))
        except ValueError as error:
            fix = "For one that needs groups, pass the groups themselves, or list(splitter.split(x, y, groups))."
            raise invalid("partition", "a splitter that works on x and y", f"this error: {error}", fix) from error
    elif hasattr(partition, "__next__"):
        partition = list(partition)
    if isinstance(partition, list | tuple) and partition and isinstance(partition[0], list | tuple):
        return [_pair(each, len(truth)) for each in partition]
    is_whole = len(used) > 0 and np.shape(partition)[:1] == used.shape
    values = as_vector(partition, len(used) if is_whole else len(truth), "partition")
    numbers, names = distinct(values[used] if is_whole else values, "partition")
    if (numbers < 0).any():
        raise invalid("partition", "a fold for each row, or -1 for one that is never tested", "a missing value")
    folds = _numbered(numbers)
    if len(folds) < 2:
        raise invalid("partition", "at least two folds", f"only {brief(names[0])}")
    return [fold for fold, name in zip(folds, names, strict=True) if name != -1]


def _pair(pair: Any, count: int) -> Fold:
    parts = [np.asarray(each) for each in pair]
    if len(parts) != 2 or not all(
        each.ndim == 1 and each.size and each.dtype.kind in "iu" and each.min() >= 0 and each.max() < count
        for each in parts
    ):
        raise invalid("partition", f"pairs of training and test positions below {count:,}", brief(pair))
    if len(both := np.intersect1d(parts[0], parts[1])):
        raise invalid("partition", "test rows that are not also training rows", "one that is", at=int(both[0]))
    return Fold(parts[1].astype(np.intp), parts[0])
