"""Pair the named columns of a table of scores with the classes, or with the targets' columns."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from testnet.core.errors import brief, invalid
from testnet.datastores.sources.given import feature_labels, is_column
from testnet.formats.arrays import as_array
from testnet.formats.labels import name_key


def named_scores(scores: pd.DataFrame, targets: Any, keywords: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The scores as an array, and the options with the classes in its order."""
    own = list(map(name_key, scores.columns))
    declared = feature_labels(targets.features) if is_column(targets) and "class_names" not in keywords else None
    if declared and len(own) > 1 and {each.casefold() for each in declared} & {each.casefold() for each in own}:
        return scores.to_numpy(), keywords | {"class_names": list(scores.columns)}
    names = targets.columns if isinstance(targets, pd.DataFrame) else keywords.get("class_names")
    labels, are_text = _labels(targets) if names is None else (list(names), False)
    keys = list(map(name_key, labels))
    if len(own) == 1:
        column = scores.iloc[:, 0]
        # A column of scores that is named after a class is that class's, though it be the first.
        is_of_a_class = len(keys) == 2 and own[0] in keys and column.dtype.kind == "f" and np.ndim(targets) == 1
        if is_of_a_class and not own[0].isdigit() and (are_text or isinstance(labels[0], str)):
            if names is not None and keys[0] == own[0] and not _labels(targets)[1]:
                raise invalid("scores", f"the scores of the second class, {labels[1]!r}", f"those of {labels[0]!r}")
            keywords = keywords | {"class_names": sorted(labels, key=lambda each: name_key(each) == own[0])}
        return column, keywords
    if names is not None and sorted(keys) == sorted(own):
        return scores.to_numpy()[:, [own.index(key) for key in keys]], keywords
    if names is None and set(keys) & set(own):
        return scores.to_numpy(), keywords | {"class_names": [_as_label(each, are_text) for each in scores.columns]}
    is_moved = names is not None and any(key in own and own.index(key) != at for at, key in enumerate(keys))
    if is_moved or (are_text and any(isinstance(each, str) for each in scores.columns)):
        fix = "Rename them, or pass an array in the right order, with class_names if it is of classes."
        raise invalid("scores", f"columns named {brief(labels)}", brief(list(scores.columns)), fix)
    return scores.to_numpy(), keywords


def _labels(targets: Any) -> tuple[list[Hashable], bool]:
    """The distinct labels, and whether they are names."""
    if np.ndim(targets) != 1:
        return [], False
    values, levels = as_array(targets, "targets")
    return (list(levels.names), True) if levels else (np.unique(np.asarray(values.tolist())).tolist(), False)


def _as_label(column: Hashable, are_text: bool) -> Hashable:
    """A file's header turns the label 1 into "1"."""
    return int(column) if isinstance(column, str) and not are_text and column.removeprefix("-").isdecimal() else column
