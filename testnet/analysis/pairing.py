"""Pair the observations of two evaluations, and refuse those of different data."""

import os
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from testnet.analysis.fingerprints import differ
from testnet.analysis.record import Record
from testnet.core.errors import TestnetError, brief
from testnet.formats.labels import name_key


def relative_paths(files: pd.Series[Any]) -> pd.Series[Any]:
    """From the deepest folder that holds them all."""
    paths = [os.path.abspath(file) for file in files]
    start = len(os.path.commonpath(list({os.path.dirname(path) for path in paths})).rstrip(os.sep)) + 1
    return pd.Series([PurePath(path[start:]).as_posix() for path in paths], files.index)


def _other_data(why: str) -> TestnetError:
    return TestnetError(f"baseline: it is not of the same data as the candidate: {why}.")


def _order(candidate: Record, baseline: Record) -> tuple[NDArray[np.intp], str]:
    for role in ("id", "file"):
        ours, theirs = candidate.description.role(role), baseline.description.role(role)
        if ours is None or theirs is None:
            continue
        if role == "file":
            ours, theirs = relative_paths(ours), relative_paths(theirs)
        elif ours.dtype != theirs.dtype:
            ours, theirs = ours.astype(object).map(name_key), theirs.astype(object).map(name_key)
        if ours.equals(theirs):
            return np.arange(len(ours)), role
        for keys in (ours, theirs):
            if not keys.is_unique:
                repeated = brief(keys[keys.duplicated()].tolist()[0])
                raise TestnetError(f"ids: observations are paired by {role}, but {repeated} occurs more than once.")
        order = pd.Index(theirs).get_indexer(pd.Index(ours))
        if (order < 0).any():
            raise _other_data(f"it has no observation with the {role} {brief(ours[order < 0].tolist()[0])}")
        return order, role
    return np.arange(candidate.count), "position"


def pair(candidate: Record, baseline: Record) -> NDArray[np.intp]:
    """The baseline's position of each of the candidate's observations."""
    if candidate.count != baseline.count:
        raise _other_data(f"it has {baseline.count:,} observations, and the candidate {candidate.count:,}")
    if (candidate.classifies, candidate.reading.multilabel) != (baseline.classifies, baseline.reading.multilabel):
        raise _other_data(f"its task is {baseline.task}, and the candidate's {candidate.task}")
    order, key = _order(candidate, baseline)
    by_name = bool(candidate.reading.class_names and baseline.reading.class_names)
    exact = candidate.classifies and not candidate.is_single
    rows = slice(None) if key == "position" else order
    changes = {
        "targets": differ(candidate.fingerprints, baseline.fingerprints[rows], candidate.classifies, by_name, exact)
        | (candidate.sizes != baseline.sizes[rows])
    }
    if candidate.weights is not None or baseline.weights is not None:
        ours, theirs = (
            torch.ones(each.count).double() if each.weights is None else each.weights for each in (candidate, baseline)
        )
        changes["weights"] = ~torch.isclose(ours, theirs[rows], rtol=1e-6, atol=0)
    groups, old_groups = candidate.description.groups, baseline.description.groups
    if groups is not None and old_groups is not None:
        changes["groups"] = torch.from_numpy(groups != pd.factorize(old_groups[order])[0])
    for what, changed in changes.items():
        if changed.any():
            fix = ". If only the order differs, pass ids= to both" * (key == "position")
            if not candidate.classifies and by_name and not candidate.names.equals(baseline.names):
                fix = f". Its responses are {brief(baseline.names.tolist())}, not {brief(candidate.names.tolist())}"
            first = int(changed.nonzero()[0])
            raise _other_data(
                f"paired by {key}, the {what} of {int(changed.sum()):,} observations differ, "
                f"first at observation {first}{fix}"
            )
    return order
