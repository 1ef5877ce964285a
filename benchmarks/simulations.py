"""How often intervals cover the truth, weak slices are found, and gates fail. Every simulation is seeded."""

import math

import numpy as np
import pandas as pd
from scipy import stats

from testnet import Evaluation, Rule, gate


def _labels(rng, count, shares, recall):
    """True classes, and scores that pick them with this chance and any other class otherwise."""
    size, truth = len(shares), rng.choice(len(shares), count, p=shares)
    predicted = np.where(rng.random(count) < recall, truth, (truth + rng.integers(1, size, count)) % size)
    return np.eye(size)[predicted], truth


def _macro_fscore(shares, recall):
    shares = np.array(shares)
    predicted = shares * recall + (1 - shares) * (1 - recall) / (len(shares) - 1)
    return np.mean(2 * shares * recall / (shares + predicted))


def _ranked(rng, count, auc, prevalence):
    truth = (rng.random(count) < prevalence).astype(int)
    return rng.normal(size=count) + math.sqrt(2) * stats.norm.ppf(auc) * truth, truth


def _with_errors(rng, errors):
    targets = rng.normal(size=len(errors))
    return targets + errors, targets


def _drifting(rng, count, memory=0.7):
    errors = [rng.normal()]
    for noise in rng.normal(size=count - 1) * math.sqrt(1 - memory**2):
        errors.append(memory * errors[-1] + noise)
    return _with_errors(rng, np.array(errors))


def _grouped(rng):
    return *_labels(rng, 500, [0.5, 0.5], np.repeat(rng.beta(4.5, 0.5, 50), 10)), {"groups": np.arange(500) // 10}


COMMON, RARE = [0.3, 0.25, 0.2, 0.15, 0.1], [0.5, 0.3, 0.18, 0.01, 0.01]
PROMISED = {
    "accuracy 90": ("accuracy", 90, lambda rng: _labels(rng, 500, [0.5, 0.5], 0.9)),
    "macro F-score, five classes": ("fscore", _macro_fscore(COMMON, 0.8), lambda rng: _labels(rng, 500, COMMON, 0.8)),
    "AUC 0.85": ("auc", 0.85, lambda rng: _ranked(rng, 500, 0.85, 0.5)),
    "RMSE, normal errors": ("rmse", 1, lambda rng: _with_errors(rng, rng.normal(size=500))),
}
HARDER = {
    "accuracy 90, 50 groups of 10": ("accuracy", 90, _grouped),
    "macro F-score, two classes of 1%": ("fscore", _macro_fscore(RARE, 0.8), lambda rng: _labels(rng, 500, RARE, 0.8)),
    "AUC 0.85, 3% positives": ("auc", 0.85, lambda rng: _ranked(rng, 500, 0.85, 0.03)),
    "RMSE, Student's t with 3 degrees": ("rmse", 3**0.5, lambda rng: _with_errors(rng, rng.standard_t(3, 500))),
    "RMSE, forecast errors with autocorrelation 0.7": (
        "rmse",
        1,
        lambda rng: (*_drifting(rng, 500), {"task": "forecasting"}),
    ),
}


def coverage(metric, truth, draw, runs):
    rng, hits = np.random.default_rng(0), 0
    for _ in range(runs):
        scores, targets, *options = draw(rng)
        row = Evaluation.from_scores(scores, targets, **dict(*options)).metrics(metric, interval=0.95).iloc[0]
        hits += row["low"] <= truth <= row["high"]
    return hits / runs


def coverages():
    shares = {name: coverage(*case, runs=2000) for name, case in (PROMISED | HARDER).items()}
    listed = "; ".join(f"{name} {share:.1%}" for name, share in shares.items())
    met = all(0.93 <= shares[name] <= 0.98 for name in PROMISED)
    return f"coverage of 95% intervals at n = 500: {listed} (the first four 93% to 98%)", met


def slice_search(planted, runs):
    """The share of runs that report the planted column, or with none planted any slice at all."""
    rng, reported = np.random.default_rng(1), 0
    for _ in range(runs):
        metadata = pd.DataFrame(
            {
                name: rng.integers(size, size=5000).astype(str)
                for name, size in [("site", 10), ("device", 50), ("sex", 2)]
            }
        )
        metadata = metadata.assign(age=rng.uniform(0, 100, 5000), income=rng.lognormal(size=5000))
        weak = {"site": metadata["site"] == "3", "age": metadata["age"].between(43, 53), None: False}[planted]
        found = Evaluation.from_scores(
            *_labels(rng, 5000, [0.5, 0.5], np.where(weak, 0.7, 0.9)), metadata=metadata
        ).weak_slices()
        reported += len(found) > 0 and planted in (None, found["column"].iloc[0])
    return reported / runs


def slice_searches():
    group, span, false = slice_search("site", 300), slice_search("age", 300), slice_search(None, 1000)
    text = f"weak_slices finds a planted group {group:.1%} and a range {span:.1%} of the time (at least 90%)"
    return f"{text}, and one that is not there {false:.1%} (at most 5%)", min(group, span) >= 0.9 and false <= 0.05


def gate_failures(runs, count, drop, slices=1, metric="accuracy"):
    """How often a model that is right 0.9 − `drop` of the time fails against one that is right 0.9."""
    rng, failed = np.random.default_rng(2), 0
    rule = Rule(metric, max_drop=0, only_if_significant=0.95, by=np.arange(count) % slices if slices > 1 else None)
    for _ in range(runs):
        truth = rng.integers(2, size=count)
        new, old = (Evaluation.from_scores(truth ^ (rng.random(count) > each), truth) for each in (0.9 - drop, 0.9))
        failed += not gate(new, rule, old)
    return failed / runs


def significance():
    notes, met = [], True
    for metric, runs in (("accuracy", 2000), ("fscore", 500)):
        same, sliced, worse = (gate_failures(runs, 5000, *each, metric) for each in [(0, 1), (0, 20), (0.05, 1)])
        notes.append(f"{metric}: equal {same:.1%}, with 20 slices {sliced:.1%}, 5 points worse {worse:.1%}")
        met &= max(same, sliced) <= 0.05 and worse >= 0.95
    return f"a significance gate fails; {'; '.join(notes)} (at most 5%, and at least 95%)", met


CHECKS = {"coverage": coverages, "slices": slice_searches, "significance": significance}
