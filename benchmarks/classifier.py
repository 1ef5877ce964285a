"""`fitcnet` beside scikit-learn's `MLPClassifier`: the same layers, folds and standardisation."""

import statistics
import warnings
from functools import partial

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.harness import interleaved
from benchmarks.models import SHARED_DATA
from testnet import fitcnet

PEER_TOLERANCE = 1e-4
"""scikit-learn's, on the largest gradient."""
PAUSE = 0.15
"""OpenBLAS's threads go on spinning for a while, and would slow whatever comes next."""


def dataset(name):
    if name == "mnist":
        with np.load(SHARED_DATA / "mnist/test.npz") as data:
            return data["images"].reshape(-1, 784) / 255, data["labels"]
    if name == "wine":
        table = pd.read_csv(SHARED_DATA / "tabular/wine.data", header=None)
        return table.iloc[:, 1:].to_numpy(), table[0].to_numpy()
    file = {"iris": "iris_plant_original.csv", "breast cancer": "breast_cancer.csv"}[name]
    table = pd.read_csv(SHARED_DATA / "tabular" / file, sep=";").dropna()
    return table.iloc[:, :-1].to_numpy(float), pd.factorize(table.iloc[:, -1])[0]


def peer(seed):
    warnings.simplefilter("ignore", ConvergenceWarning)
    return make_pipeline(
        StandardScaler(), MLPClassifier((10,), solver="lbfgs", alpha=0, max_iter=1000, random_state=seed)
    )


def errors(name, seeds=10):
    """Our 10-fold error in percent, and the peer's."""
    (x, y), found = dataset(name), []
    for seed in range(seeds):
        folds = StratifiedKFold(10, shuffle=True, random_state=seed)
        ours = fitcnet(x, y, standardize=True, seed=seed).crossval(partition=folds).kfold_loss()
        found.append((ours, 1 - cross_val_score(peer(seed), x, y, cv=folds).mean()))
    return 100 * np.mean(found, axis=0)


def accuracy():
    found = {name: errors(name) for name in ("iris", "wine", "breast cancer")}
    listed = ", ".join(f"{name} {ours:.2f} ({theirs:.2f})" for name, (ours, theirs) in found.items())
    met = all(ours <= theirs + 1 for ours, theirs in found.values())
    return f"10-fold error in percent over 10 seeds: {listed} (the peer's, plus 1 at most)", met


def _reaching(x, y, seed):
    """Both times. A fit that settles above the peer's loss never reaches it."""
    theirs = partial(peer(seed).fit, x, y)
    goal = theirs()[-1].loss_
    ours = partial(fitcnet, x, y, standardize=True, seed=seed, loss_tolerance=goal)
    times = interleaved({"ours": ours, "theirs": theirs}, 2, 2, 5, PAUSE)
    return times["ours"] if ours().convergence_info["training_loss"] <= goal else np.inf, times["theirs"]


def fitting():
    notes, met = [], True
    for name, seeds, target in (("iris", 15, 1), ("mnist", 5, 2)):
        pairs = [_reaching(*dataset(name), seed) for seed in range(seeds)]
        ratio, missed = statistics.median(theirs / ours for ours, theirs in pairs), np.isinf(pairs).sum()
        notes.append(f"{name} {ratio:.1f}× faster (at least {target}×; {missed} of {seeds} seeds settle above it)")
        met &= ratio >= target
    return f"reaching the peer's training loss, the median over seeds: {', '.join(notes)}", met


def cross_validation():
    notes, met = [], True
    for name, seeds in (("iris", 5), ("mnist", 1)):
        (x, y), times = dataset(name), []
        for seed in range(seeds):
            folds = StratifiedKFold(10, shuffle=True, random_state=seed)
            model = fitcnet(x, y, standardize=True, seed=seed, gradient_tolerance=PEER_TOLERANCE)
            calls = {jobs: partial(cross_val_score, peer(seed), x, y, cv=folds, n_jobs=jobs) for jobs in (1, 2)}
            calls["ours"] = lambda model=model, folds=folds: model.crossval(partition=folds).kfold_loss()
            times.append(interleaved(calls, 3, 2 if name == "mnist" else 5, 7, PAUSE))
        ours, *theirs = (sum(each[key] for each in times) / seeds for key in ("ours", 1, 2))
        notes.append(f"{name} {ours:.3f} s, {min(theirs) / ours:.1f}×")
        met &= min(theirs) / ours >= 2
    return f"10-fold crossval against cross_val_score at its best n_jobs: {', '.join(notes)} (at least 2×)", met


def prediction():
    ratios = {}
    for name in ("iris", "wine"):
        x, y = dataset(name)
        many = x[np.random.default_rng(0).integers(len(x), size=1_000_000)]
        ours, theirs = fitcnet(x, y, standardize=True), peer(0).fit(x, y)
        scaled = theirs[0].transform(many)  # the peer is spared its scaler
        times = interleaved(
            {"ours": partial(ours.predict, many), "theirs": partial(theirs[1].predict, scaled)}, pause=PAUSE
        )
        ratios[name] = times["theirs"] / times["ours"]
    listed = ", ".join(f"{name} {ratio:.1f}×" for name, ratio in ratios.items())
    return f"predict on a million rows, times faster than the peer: {listed} (at least 1×)", min(ratios.values()) >= 1


CHECKS = {"fit-error": accuracy, "fit": fitting, "crossval": cross_validation, "predict": prediction}
