"""What an evaluation costs beside `testnet`, and its analyses beside scikit-learn and SciPy."""

from functools import partial

import numpy as np
import pandas as pd
import torch
from scipy.stats import bootstrap
from sklearn.metrics import f1_score, roc_auc_score, roc_curve

from benchmarks import models
from benchmarks.harness import interleaved
from benchmarks.peers import seconds
from benchmarks.workloads import FOUR_METRICS
from testnet import Evaluation, compare, evaluate, testnet


def evaluation_cost():
    net, x, labels = models.mlp(32, 128, 128, 10).eval(), torch.randn(200_000, 32), torch.arange(200_000) % 10
    calls = {
        "testnet": lambda: testnet(net, x, labels, FOUR_METRICS, execution_environment="cpu"),
        "evaluate": lambda: evaluate(net, x, labels, execution_environment="cpu").metrics(FOUR_METRICS)["value"],
    }
    np.testing.assert_allclose(calls["evaluate"](), calls["testnet"]())
    times = interleaved(calls, 15, most=61)
    ratio = times["evaluate"] / times["testnet"]
    return f"evaluate(...).metrics() on the MLP row: {ratio:.2f}× testnet's time (at most 1.15×)", ratio <= 1.15


def _against_bootstrap(evaluation, metric, data, statistic):
    """Our time, on a new seed each so that no draws are reused, and SciPy's."""
    seeds, found = iter(range(100)), []
    ours = interleaved({"ours": lambda: evaluation.metrics(metric, interval=0.95, seed=next(seeds))})["ours"]
    options = {"n_resamples": 1000, "paired": True, "vectorized": False, "method": "percentile", "batch": 10}
    theirs = seconds(lambda: found.extend(bootstrap(data, statistic, rng=0, **options).confidence_interval))
    bounds = evaluation.metrics(metric, interval=0.95)[["low", "high"]].iloc[0]
    np.testing.assert_allclose(bounds, found, atol=0.1 * (found[1] - found[0]))
    return ours, theirs


def fscore_interval():
    rng = np.random.default_rng(0)
    labels = rng.integers(10, size=50_000)
    scores = rng.normal(size=(50_000, 10)) + 2.5 * np.eye(10)[labels]
    evaluation, macro = Evaluation.from_scores(scores, labels), partial(f1_score, average="macro")
    ours, theirs = _against_bootstrap(evaluation, "fscore", (labels, scores.argmax(1)), macro)
    text = (
        f"interval of F-score, 50,000 rows: {1000 * ours:.1f} ms, {theirs / ours:.0f}× SciPy's bootstrap (at least 50×)"
    )
    return text, theirs / ours >= 50


def _binary(seed, count=1_000_000):
    labels = np.random.default_rng(0).integers(2, size=count)
    return labels, (np.random.default_rng(seed + 1).normal(size=count) + 1.5 * labels - 0.75).astype(np.float32)


def auc_interval():
    labels, scores = _binary(0)
    ours, theirs = _against_bootstrap(Evaluation.from_scores(scores, labels), "auc", (labels, scores), roc_auc_score)
    text = f"interval of AUC, a million rows: {ours:.2f} s, {theirs / ours:.0f}× SciPy's bootstrap (at least 10×)"
    return text, theirs / ours >= 10


def analyses():
    (labels, scores), rng = _binary(0), np.random.default_rng(5)
    metadata = pd.DataFrame(
        {"site": rng.choice(list("abcdefgh"), len(labels)), "age": rng.uniform(18, 90, len(labels))}
    )
    record, other = (
        Evaluation.from_scores(each, labels, metadata=metadata)._record for each in (scores, _binary(1)[1])
    )
    names = "confusion_matrix binary_tests class_report misclassified roc precision_recall cumulative_gain lift rates"
    names += " calibration best_threshold margin edge loss errors weak_slices metrics"
    # A new evaluation each time, so that none is helped by an earlier one's table of observations.
    calls = {name: lambda name=name: getattr(Evaluation(record), name)() for name in names.split()}
    calls |= {
        "profit": lambda: Evaluation(record).profit(1, 2),
        "observations": lambda: Evaluation(record).observations,
        "metrics by site": lambda: Evaluation(record).metrics(by="site"),
        "compare accuracy": lambda: compare(Evaluation(record), Evaluation(other), "accuracy"),
        "roc_curve": partial(roc_curve, labels, scores),
    }
    times = interleaved(calls, 20)
    peer = times.pop("roc_curve")
    listed = ", ".join(f"{name} {times[name] / peer:.2f}×" for name in sorted(times, key=times.get, reverse=True))
    text = f"a million binary observations, against roc_curve's {peer:.2f} s: {listed} (each under 2×)"
    return text, max(times.values()) < 2 * peer


CHECKS = {"evaluate": evaluation_cost, "interval": fscore_interval, "auc-interval": auc_interval, "analyses": analyses}
