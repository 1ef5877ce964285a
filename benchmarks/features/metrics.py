"""Each built-in metric, with weights and without, beside scikit-learn, torcheval, torchmetrics and plain torch."""

from functools import partial

import torch
from seqeval.metrics import f1_score as entity_f1
from sklearn import metrics as sk
from torch.nn import functional as F

from benchmarks.peers import te, tm
from testnet import testnet
from testnet.metrics.names import BUILTINS

CLASSES = 10
MULTICLASS = {"task": "multiclass", "num_classes": CLASSES, "validate_args": False}
MACRO = {"num_classes": CLASSES, "average": "macro"}
TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]


def mean(values, weights):
    return values.mean() if weights is None else values @ weights / weights.sum()


def by_case(quantity, finish=lambda value: value):
    return {"torch": lambda y, t, w: finish(mean(quantity(y, t), w))}


def of_labels(function, scale=1, **options):
    return {
        "scikit-learn": lambda y, t, w: scale * function(t.numpy(), y.numpy().argmax(1), sample_weight=w, **options)
    }


def of_values(function, finish=lambda value: value):
    return {"scikit-learn": lambda y, t, w: finish(function(t.numpy(), y.numpy(), sample_weight=w))}


def of_ranks(function):
    return {"scikit-learn": lambda y, t, w: function(F.one_hot(t).numpy(), y.softmax(1).numpy(), sample_weight=w)}


def unweighted(library, function, scale=1, **options):
    """The libraries for torch take no weights."""
    return {f"{library}*": lambda y, t, w: scale * function(y, t, **options)}


def specificity(t, predicted, sample_weight):
    tables = sk.multilabel_confusion_matrix(t, predicted, sample_weight=sample_weight)
    return (tables[:, 0, 0] / tables[:, 0].sum(1)).mean()


def calibration_error(y, t, w):
    confidence, predicted = y.softmax(1).max(1)
    gaps = (confidence - (predicted == t).float()) * (1 if w is None else w)
    return torch.bincount((15 * confidence).ceil().long(), gaps).abs().sum() / (len(t) if w is None else w.sum())


def margin(y, t):
    p = y.softmax(1)
    return p.gather(1, t[:, None])[:, 0] - p.scatter(1, t[:, None], 0).amax(1)


def entities(y, t, w):
    return entity_f1(*([[TAGS[tag] for tag in row] for row in each.tolist()] for each in (t, y.argmax(2))))


cross_entropy = partial(F.cross_entropy, reduction="none")
torcheval, torchmetrics = partial(unweighted, "torcheval"), partial(unweighted, "torchmetrics")
fscore = of_labels(sk.f1_score, average="macro") | torcheval(te.multiclass_f1_score, **MACRO)
PEERS = {
    "classes": {
        "accuracy": by_case(lambda y, t: (y.max(1).indices == t).float(), lambda value: 100 * value),
        "top5-accuracy": by_case(lambda y, t: 100.0 * (y.topk(5).indices == t[:, None]).any(1))
        | torcheval(te.multiclass_accuracy, 100, k=5),
        "balanced-accuracy": of_labels(sk.balanced_accuracy_score, 100) | torcheval(te.multiclass_recall, 100, **MACRO),
        "precision": of_labels(sk.precision_score, average="macro") | torcheval(te.multiclass_precision, **MACRO),
        "recall": of_labels(sk.recall_score, average="macro") | torcheval(te.multiclass_recall, **MACRO),
        "fscore": fscore,
        "dice": fscore,
        "iou": of_labels(sk.jaccard_score, average="macro") | torchmetrics(tm.jaccard_index, **MULTICLASS),
        "specificity": of_labels(specificity) | torchmetrics(tm.specificity, average="macro", **MULTICLASS),
        "mcc": of_labels(sk.matthews_corrcoef) | torchmetrics(tm.matthews_corrcoef, **MULTICLASS),
        "kappa": of_labels(sk.cohen_kappa_score) | torchmetrics(tm.cohen_kappa, **MULTICLASS),
        "auc": of_ranks(sk.roc_auc_score) | torchmetrics(tm.auroc, **MULTICLASS),
        "average-precision": of_ranks(sk.average_precision_score) | torchmetrics(tm.average_precision, **MULTICLASS),
        "crossentropy": by_case(cross_entropy),
        "indexcrossentropy": by_case(cross_entropy),
        "perplexity": by_case(cross_entropy, torch.exp),
        "brier": by_case(lambda y, t: (y.softmax(1) - F.one_hot(t)).square().sum(1)),
        "ece": {"torch": calibration_error},
        "edge": by_case(margin),
    },
    "labels": {
        "binary-crossentropy": by_case(lambda y, t: F.binary_cross_entropy_with_logits(y, t, reduction="none").mean(1))
    },
    "values": {
        "mae": by_case(lambda y, t: (y - t).abs()),
        "mse": by_case(partial(F.mse_loss, reduction="none")),
        "rmse": by_case(partial(F.mse_loss, reduction="none"), torch.sqrt),
        "sse": {"torch": lambda y, t, w: (y - t).square().sum() if w is None else (y - t).square() @ w},
        "huber": by_case(partial(F.huber_loss, reduction="none")),
        "minkowski": by_case(lambda y, t: (y - t).abs() ** 1.5),
        "mape": by_case(lambda y, t: ((y - t) / t).abs()),
        "max-error": {"torch": lambda y, t, w: (y - t).abs().max()},
        "rsquared": of_values(sk.r2_score) | torcheval(te.r2_score),
        "nse": of_values(sk.r2_score, lambda value: 1 - value),
    },
    "tags": {"entity-fscore": {"seqeval*": entities}},
}


def problems(count):
    labels, values = torch.arange(count) % CLASSES, torch.rand(count) + 1
    scores, tags = torch.randn(count, CLASSES) + 2 * F.one_hot(labels), torch.randint(5, (count // 100, 20))
    return {
        "classes": (scores, labels, {}),
        "labels": (scores, (scores + torch.randn_like(scores) > 0).float(), {}),
        "values": (values + torch.randn(count) / 9, values, {}),
        "tags": (torch.randn(*tags.shape, 5) + 3 * F.one_hot(tags), tags, {"class_names": TAGS}),
    }


def contests(count, folder):
    assert set(BUILTINS) <= {name for each in PEERS.values() for name in each}
    for kind, (y, t, options) in problems(count).items():
        for metric, peers in PEERS[kind].items():
            for w in (None, torch.rand(len(t)) + 0.5):
                able = {name.rstrip("*"): call for name, call in peers.items() if w is None or "*" not in name}
                ours = partial(testnet, torch.nn.Identity(), y, t, metric, weights=w, execution_environment="cpu")
                if able:
                    calls = {name: partial(call, y, t, w) for name, call in able.items()}
                    yield metric + ", weighted" * (w is not None), partial(ours, **options), calls
