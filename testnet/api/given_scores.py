"""Scores or predicted labels of any origin, as a record."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from testnet.analysis.record import CLASSIFICATION, PREDICTED_LABELS, TASKS, Record
from testnet.api.passes import AS_THEY_ARE, record_pass
from testnet.api.score_columns import named_scores
from testnet.core import checks
from testnet.core.errors import brief, invalid
from testnet.core.options import DEFAULT_IGNORE_INDEX, Options
from testnet.formats.arrays import MISSING, as_array
from testnet.formats.labels import is_numeral, match_names, name_key

if TYPE_CHECKING:
    from testnet.engine.ranks import Team


def record_scores(team: Team | None, scores: Any, targets: Any, keywords: dict[str, Any]) -> Record:
    if targets is None or isinstance(targets, str):
        raise invalid("targets", "a label or a value for each observation", brief(targets))
    if isinstance(scores, pd.DataFrame) or (isinstance(scores, pd.Series) and isinstance(scores.name, str)):
        scores, keywords = named_scores(pd.DataFrame(scores), targets, keywords)
    is_ragged = isinstance(scores, list) and any(np.ndim(each) for each in scores[:1])
    if not is_ragged and (isinstance(scores, list | tuple | range) or hasattr(scores, "__array__")):
        scores, keywords = _of_labels(scores, targets, keywords)
    record = record_pass(team, torch.nn.Identity(), scores, targets, AS_THEY_ARE | keywords, has_network=False)
    if record.classifies and str(getattr(scores, "dtype", "")).endswith("bool"):
        record.info["scores"] = PREDICTED_LABELS
    return record


def _of_labels(scores: Any, targets: Any, keywords: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Predicted labels become probabilities of 0 and 1."""
    values, levels = as_array(scores, "scores")
    is_whole = (
        not (values.is_floating_point() or values.is_complex())
        if isinstance(values, Tensor)
        else values.dtype.kind in "iu"
    )
    if not is_whole:
        return values, keywords
    values = np.asarray(values.cpu() if isinstance(values, Tensor) else values)
    wanted, target_levels = as_array(targets, "targets")
    task, names = checks.one_of("auto", *TASKS)("task", keywords.get("task", "auto")), keywords.get("class_names")
    if levels is None:
        if values.shape != tuple(wanted.shape) or task not in ("auto", *CLASSIFICATION) or not values.size:
            return values, keywords
        if (
            values.min() >= 0
            and values.max() <= 1
            and task != "multiclass"
            and (names is None or values.ndim > 1 or len(names) == 2)
        ):
            return values.astype(bool), keywords
        if task == "auto" and names is None:
            return values, keywords
    labels: list[Hashable]
    labels, codes = (list(levels.names), values) if levels else _coded(values)
    if names is None:
        ignored = Options.parse({"ignore_index": keywords.get("ignore_index", DEFAULT_IGNORE_INDEX)}).ignore_index
        others = (
            target_levels.names
            if target_levels
            else [each for each in _coded(np.asarray(wanted))[0] if each not in ignored and each == each]
        )
        names = sorted(
            {name_key(each): each for each in (*labels, *others)}.values(),
            key=lambda name: (isinstance(name, str), name),
        )
    names = checks.names("class_names", names)
    by_index = levels is None and not all(map(is_numeral, names))
    indices = match_names(labels, range(len(names)) if by_index else names, "class_names").numpy()[codes]
    if (indices < 0).any():
        at = tuple(np.argwhere(indices < 0)[0])
        got = "a missing one" if indices[at] == MISSING else repr(labels[codes[at]])
        raise invalid("scores", f"labels among {brief(names)}", got, at=int(at[0]))
    one_hot = indices[:, None] == np.arange(len(names)).reshape(-1, *[1] * (indices.ndim - 1))
    layout = {"input_data_formats": "BC" + "S" * (indices.ndim - 1)} if indices.ndim > 1 else {}
    return one_hot, layout | keywords | {"class_names": names}


def _coded(values: Any) -> tuple[list[Hashable], Any]:
    labels, codes = np.unique(values, return_inverse=True)
    return labels.tolist(), codes
