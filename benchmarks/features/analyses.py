"""`minibatchpredict`, `evaluate`, each analysis, `compare`, `gate` and a fitted `fitcnet`, beside their peers."""

from functools import partial

import numpy as np
import pandas as pd
import torch
from scipy import signal, stats
from scipy.special import expit
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve
from sklearn.datasets import make_classification
from sklearn.neural_network import MLPClassifier

from benchmarks import models, peers
from testnet import Evaluation, Rule, compare, evaluate, fitcnet, gate, minibatchpredict


def fresh(*arguments, **options):
    """A function that gives a new evaluation, so that none is helped by an earlier one's table of observations."""
    return partial(Evaluation, Evaluation.from_scores(*arguments, **options)._record)


def passes(count):
    net, x, labels = models.mlp(32, 128, 128, 10).eval(), torch.randn(count, 32), torch.arange(count) % 10
    loop, cpu = partial(peers.forward_loop, net, x, 4096), {"execution_environment": "cpu"}
    yield "minibatchpredict", partial(minibatchpredict, net, x, **cpu), {"loop": loop}
    yield (
        "evaluate",
        lambda: evaluate(net, x, labels, **cpu).metrics("crossentropy")["value"].item(),
        {"loop": lambda: torch.nn.functional.cross_entropy(loop(), labels)},
    )


def classification(count):
    rng = np.random.default_rng(0)
    t, site = rng.integers(2, size=count), pd.Series(rng.choice(list("abcdefgh"), count), name="site")
    p, q = expit(rng.normal(size=(2, count)) + 1.5 * t - 0.75).astype(np.float32)
    new, old = (fresh(each, t, metadata=site.to_frame()) for each in (p, q))

    def roc():
        return sk.roc_curve(t, p, drop_intermediate=False)

    def found():
        return t[np.argsort(-p)].cumsum()

    def worst_first():
        table = pd.DataFrame({"site": site, "target": t, "score": p, "loss": -np.log(np.where(t, p, 1 - p))})
        return len(table[(p >= 0.5) != t].sort_values("loss", ascending=False))

    def youden():
        false, true, thresholds = roc()
        return thresholds[np.argmax(true - false)]

    def right(scores):
        return (scores >= 0.5) == t

    def difference():
        gained, lost = (right(p) & ~right(q)).sum(), (right(q) & ~right(p)).sum()
        return 100 * (gained - lost) / count + 0 * stats.binomtest(gained, gained + lost).pvalue

    def by_site(scores):
        return 100 * pd.Series(right(scores)).groupby(site).mean()

    def tests():
        (_, _), (missed, hits) = sk.confusion_matrix(t, p >= 0.5)
        return hits / (hits + missed)

    def own():
        return np.where(t, p, 1 - p)

    report, half = partial(sk.precision_recall_fscore_support, t, average=None), count // 2 - 1
    by_scikit_learn = {
        "confusion_matrix": (lambda e: e.confusion_matrix(), lambda: sk.confusion_matrix(t, p >= 0.5)),
        "binary_tests, rates": (lambda e: e.binary_tests()["sensitivity"], tests),
        "class_report": (lambda e: e.class_report()["fscore"][:2], lambda: report(p >= 0.5)[2]),
        "roc": (lambda e: e.roc().attrs["auc"], lambda: sk.auc(*roc()[:2])),
        "precision_recall": (
            lambda e: e.precision_recall().attrs["average_precision"],
            lambda: sk.average_precision_score(t, p),
        ),
        "best_threshold": (lambda e: e.best_threshold(), youden),
        "calibration": (
            lambda e: e.calibration()["observed"],
            lambda: calibration_curve(t, p, n_bins=10, strategy="uniform")[0],
        ),
        "errors": (lambda e: e.errors().loc["mse"].item(), lambda: sk.brier_score_loss(t, p) + 0 * sk.log_loss(t, p)),
    }
    by_hand = {
        "cumulative_gain, lift": (lambda e: e.lift(ratios=[0.5])["lift"], lambda: 2 * found()[half] / t.sum()),
        "profit": (
            lambda e: e.profit(1, 2).attrs["maximum_profit"],
            lambda: (2 * found() - np.arange(1, count + 1)).max(),
        ),
        "misclassified": (lambda e: len(e.misclassified()), worst_first),
        "margin": (lambda e: e.margin(), lambda: 2 * own() - 1),
        "edge": (lambda e: e.edge(), lambda: (2 * own() - 1).mean()),
        "loss": (lambda e: e.loss("logit"), lambda: np.log1p(np.exp(-own())).mean()),
        "metrics by a column": (lambda e: e.metrics("accuracy", by="site")["value"], lambda: by_site(p)),
        "compare": (lambda e: compare(e, old(), "accuracy").table["difference"], difference),
        "gate": (
            lambda e: gate(e, [Rule("accuracy", max_drop=1, by="site")], old()).passed,
            lambda: (by_site(q) - by_site(p) <= 1).all(),
        ),
    }
    yield from _contests(new, {"scikit-learn": by_scikit_learn, "NumPy and pandas": by_hand})


def regression(count):
    t, noise = np.random.default_rng(0).normal(size=(2, count))
    y = t + noise / 3

    def autocorrelation():
        centred = (y - t) - (y - t).mean()
        return signal.correlate(centred, centred)[count : count + 20] / (centred @ centred)

    by_hand = {
        "error_statistics": (
            lambda e: e.error_statistics().loc["absolute"],
            lambda: pd.Series(np.abs(y - t)).agg(["min", "max", "mean", "std"]),
        ),
        "error_histogram": (lambda e: e.error_histogram()["count"], lambda: np.histogram(y - t)[0]),
        "maximal_errors": (lambda e: e.maximal_errors().index, lambda: pd.Series(np.abs(y - t)).nlargest(10).index),
        "outputs": (lambda e: e.outputs()["error"], lambda: pd.DataFrame({"t": t, "y": y, "error": y - t})["error"]),
    }
    by_scipy = {
        "goodness_of_fit": (lambda e: e.goodness_of_fit()["slope"], lambda: stats.linregress(t, y).slope),
        "error_autocorrelation": (lambda e: e.error_autocorrelation(20)["autocorrelation"].iloc[-20:], autocorrelation),
    }
    yield from _contests(fresh(y, t, task="forecasting"), {"NumPy and pandas": by_hand, "SciPy": by_scipy})


def classifier(count):
    """The peer gets our weights, so that both give the same scores."""
    x, labels = make_classification(count, 20, n_informative=8, n_classes=4, random_state=0)
    ours, theirs = (
        fitcnet(x[:1000], labels[:1000]),
        MLPClassifier((10,)).partial_fit(x[:9], labels[:9], classes=range(4)),
    )
    theirs.coefs_, theirs.intercepts_ = [each.T.copy() for each in ours.layer_weights], ours.layer_biases
    weights = (ours.prior / np.bincount(labels))[labels]
    yield "fitcnet's predict", lambda: ours.predict(x)[0], {"scikit-learn": partial(theirs.predict, x)}
    yield (
        "fitcnet's loss",
        partial(ours.loss, x, labels),
        {"scikit-learn": lambda: 1 - theirs.score(x, labels, sample_weight=weights)},
    )


def _contests(evaluation, libraries):
    for library, pairs in libraries.items():
        for name, (ours, theirs) in pairs.items():
            yield name, lambda ours=ours: ours(evaluation()), {library: theirs}


def contests(count, folder):
    for each in (passes, classification, regression, classifier):
        yield from each(count)
