"""Every metric and option, with its value by scikit-learn, torch or plain arithmetic."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import expit, softmax
from sklearn import metrics as sk
from torch.nn import functional as F

from testnet import metrics as m

COUNT = 240


@dataclass
class Problem:
    y: np.ndarray
    """Logits, or predicted values. Rows repeat, so scores tie."""
    t: np.ndarray
    p: np.ndarray | None = None

    @property
    def predicted(self):
        return self.p.argmax(1) if self.t.ndim == 1 and self.p.ndim == 2 else (self.p >= 0.5).astype(int)

    @property
    def one_hot(self):
        return np.eye(self.p.shape[1])[self.t]


def _problems():
    rng = np.random.default_rng(0)

    def logits(*shape):
        return rng.normal(0, 2, (COUNT // 2, *shape))[rng.integers(COUNT // 2, size=COUNT)]

    def single_label(classes):
        y = logits(classes)
        return Problem(y, (y + rng.gumbel(size=y.shape) * 3).argmax(1), softmax(y, axis=1))

    def labels(*shape):
        y = logits(*shape)
        return Problem(y, (y + rng.logistic(size=y.shape) * 2 > 0).astype(int), expit(y))

    t = rng.normal([5, -20, 100], [1, 2, 3], (COUNT, 3))
    return {
        "multiclass": single_label(5),
        "wide": single_label(40),
        "two": single_label(2),
        "binary": labels(),
        "multilabel": labels(4),
        "regression": Problem(t + rng.normal(size=t.shape), t),
    }


PROBLEMS = _problems()


def on_labels(function, scale=1, **options):
    return lambda q: scale * function(q.t, q.predicted, **options)


def at_threshold(function, level, column=None, **options):
    def reference(q):
        return function(
            q.t if column is None else q.t == column, (q.p if column is None else q.p[:, column]) >= level, **options
        )

    return reference


def specificity(q):
    tables = sk.multilabel_confusion_matrix(q.t, q.predicted)
    return np.mean(tables[:, 0, 0] / tables[:, 0].sum(1))


def ece(confidence, right, bins=15):
    confidence, right = confidence.ravel(), right.ravel()
    members = [(confidence > low / bins) & (confidence <= (low + 1) / bins) for low in range(bins)]
    return sum(each.mean() * abs(confidence[each].mean() - right[each].mean()) for each in members if each.any())


def edge(q):
    return np.mean([row[t] - np.delete(row, t).max() for row, t in zip(q.p, q.t, strict=True)])


def with_torch(function, cast=None, **options):
    return lambda q: function(torch.tensor(q.y), torch.tensor(q.t, dtype=cast), **options).item()


def errors(q):
    return np.abs(q.y - q.t)


def ranked(function, **options):
    def reference(q):
        if q.t.ndim == q.p.ndim:
            return function(q.t, q.p, **options)
        present = q.one_hot.any(0) | (options.get("average") == "micro")
        return function(q.one_hot[:, present], q.p[:, present], **options)

    return reference


cross_entropy = with_torch(F.cross_entropy)
binary_cross_entropy = with_torch(F.binary_cross_entropy_with_logits, torch.float64)
AVERAGED = {
    m.PrecisionMetric: sk.precision_score,
    m.RecallMetric: sk.recall_score,
    m.FScoreMetric: sk.f1_score,
    m.IoUMetric: sk.jaccard_score,
    m.DiceMetric: sk.f1_score,
}
RANKED = {m.AUCMetric: sk.roc_auc_score, m.AveragePrecisionMetric: sk.average_precision_score}
AVERAGES = ("micro", "macro", "weighted")

TABLE = [
    *(
        (problem, kind(average_type=average), on_labels(function, average=average, zero_division=0))
        for kind, function in AVERAGED.items()
        for problem in ("multiclass", "multilabel")
        for average in AVERAGES
    ),
    *(
        (problem, kind(), on_labels(function, average="macro", zero_division=0))
        for kind, function in AVERAGED.items()
        for problem in ("wide", "two")
    ),
    *(("binary", kind(), on_labels(function)) for kind, function in AVERAGED.items()),
    *(
        ("multiclass", kind(class_name=3), on_labels(function, labels=[3], average="macro"))
        for kind, function in AVERAGED.items()
    ),
    *(
        (problem, kind(average_type=average), ranked(function, average=average))
        for kind, function in RANKED.items()
        for problem in ("multiclass", "multilabel", "two", "wide")
        for average in AVERAGES
    ),
    *(("binary", kind(), ranked(function)) for kind, function in RANKED.items()),
    *(("binary", kind(class_name=0), lambda q, f=function: f(1 - q.t, -q.y)) for kind, function in RANKED.items()),
    *(
        ("multiclass", kind(class_name=2), lambda q, f=function: f(q.t == 2, q.p[:, 2]))
        for kind, function in RANKED.items()
    ),
    *((problem, m.AccuracyMetric(), on_labels(sk.accuracy_score, 100)) for problem in ("multiclass", "wide", "binary")),
    ("multilabel", m.AccuracyMetric(), lambda q: 100 * (1 - sk.hamming_loss(q.t, q.predicted))),
    ("multiclass", m.AccuracyMetric(average_type="macro"), on_labels(sk.balanced_accuracy_score, 100)),
    ("multiclass", m.AccuracyMetric(average_type="weighted"), on_labels(sk.accuracy_score, 100)),
    ("multiclass", m.AccuracyMetric(class_name=1), on_labels(sk.recall_score, 100, labels=[1], average="macro")),
    ("multiclass", m.AccuracyMetric(num_top_k_classes=2), lambda q: 100 * sk.top_k_accuracy_score(q.t, q.p, k=2)),
    (
        "wide",
        m.AccuracyMetric(num_top_k_classes=5),
        lambda q: 100 * sk.top_k_accuracy_score(q.t, q.p, k=5, labels=range(40)),
    ),
    *(
        (problem, m.BalancedAccuracyMetric(), on_labels(sk.balanced_accuracy_score, 100))
        for problem in ("multiclass", "binary")
    ),
    (
        "multilabel",
        m.BalancedAccuracyMetric(),
        lambda q: 100 * np.mean(list(map(sk.balanced_accuracy_score, q.t.T, q.predicted.T, strict=True))),
    ),
    ("multiclass", m.FScoreMetric(beta=2), on_labels(sk.fbeta_score, beta=2, average="macro")),
    ("binary", m.FScoreMetric(threshold=0.8), at_threshold(sk.f1_score, 0.8)),
    ("binary", m.RecallMetric(class_name=0), on_labels(sk.recall_score, pos_label=0)),
    ("multilabel", m.FScoreMetric(threshold=0.3), at_threshold(sk.f1_score, 0.3, average="macro")),
    ("two", m.FScoreMetric(threshold=0.7), at_threshold(sk.f1_score, 0.7, 1, average="macro")),
    ("multiclass", m.PrecisionMetric(threshold=0.2, class_name=4), at_threshold(sk.precision_score, 0.2, 4)),
    *((problem, m.SpecificityMetric(), specificity) for problem in ("multiclass", "multilabel")),
    ("binary", m.SpecificityMetric(), on_labels(sk.recall_score, pos_label=0)),
    *((problem, m.MCCMetric(), on_labels(sk.matthews_corrcoef)) for problem in ("multiclass", "binary")),
    ("multilabel", m.MCCMetric(), lambda q: sk.matthews_corrcoef(q.t.ravel(), q.predicted.ravel())),
    ("multiclass", m.MCCMetric(class_name=1), lambda q: sk.matthews_corrcoef(q.t == 1, q.predicted == 1)),
    *((problem, m.KappaMetric(), on_labels(sk.cohen_kappa_score)) for problem in ("multiclass", "binary")),
    *((problem, m.CrossEntropyMetric(), cross_entropy) for problem in ("multiclass", "wide", "two")),
    ("binary", m.CrossEntropyMetric(), binary_cross_entropy),
    ("multiclass", m.IndexCrossEntropyMetric(), lambda q: sk.log_loss(q.t, q.p)),
    ("wide", m.PerplexityMetric(), lambda q: np.exp(cross_entropy(q))),
    *((problem, m.BinaryCrossEntropyMetric(), binary_cross_entropy) for problem in ("binary", "multilabel")),
    *(
        (problem, m.BrierMetric(), lambda q: sk.brier_score_loss(q.t, q.p))
        for problem in ("multiclass", "two", "binary")
    ),
    ("multilabel", m.BrierMetric(), lambda q: np.mean((q.p - q.t) ** 2)),
    ("multiclass", m.ECEMetric(), lambda q: ece(q.p.max(1), q.predicted == q.t)),
    ("multiclass", m.ECEMetric(num_bins=4), lambda q: ece(q.p.max(1), q.predicted == q.t, 4)),
    *(
        (problem, m.ECEMetric(), lambda q: ece(np.maximum(q.p, 1 - q.p), q.predicted == q.t))
        for problem in ("binary", "multilabel")
    ),
    ("multiclass", m.EdgeMetric(), edge),
    ("binary", m.EdgeMetric(), lambda q: np.mean((2 * q.p - 1) * (2 * q.t - 1))),
    ("regression", m.MAEMetric(), lambda q: sk.mean_absolute_error(q.t, q.y)),
    ("regression", m.MSEMetric(), with_torch(F.mse_loss)),
    ("regression", m.RMSEMetric(), lambda q: sk.root_mean_squared_error(q.t.ravel(), q.y.ravel())),
    ("regression", m.RMSEMetric(normalization_factor="batch-size"), lambda q: np.sqrt((errors(q) ** 2).sum() / COUNT)),
    ("regression", m.MAPEMetric(), lambda q: sk.mean_absolute_percentage_error(q.t, q.y)),
    ("regression", m.HuberMetric(), with_torch(F.huber_loss)),
    ("regression", m.HuberMetric(transition_point=0.3), with_torch(F.huber_loss, delta=0.3)),
    ("regression", m.RSquaredMetric(), lambda q: sk.r2_score(q.t, q.y, multioutput="variance_weighted")),
    ("regression", m.NSEMetric(), lambda q: 1 - sk.r2_score(q.t, q.y, multioutput="variance_weighted")),
    ("regression", m.SSEMetric(), with_torch(F.mse_loss, reduction="sum")),
    ("regression", m.MinkowskiMetric(), lambda q: np.mean(errors(q) ** 1.5)),
    ("regression", m.MinkowskiMetric(p=3), lambda q: np.mean(errors(q) ** 3)),
    ("regression", m.MaxErrorMetric(), lambda q: sk.max_error(q.t.ravel(), q.y.ravel())),
]
