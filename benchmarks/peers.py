"""What a careful user has today: a hand-written loop, and the metric libraries."""

import logging
import tempfile
import time
import warnings
from pathlib import Path

import torch
from sklearn import metrics as sk
from torch.nn import functional as F
from torchmetrics import functional as tm

from benchmarks.scripting import torcheval

te = torcheval.functional


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def loader(dataset, size, workers):
    """Forked workers start soonest."""
    context = "fork" if workers else None
    return torch.utils.data.DataLoader(dataset, size, num_workers=workers, multiprocessing_context=context)


def forward_loop(net, x, size, reduce=None):
    with torch.inference_mode():
        outputs = (net(x[start : start + size]) for start in range(0, len(x), size))
        return torch.cat(list(map(reduce, outputs) if reduce else outputs))


def _mean_iou(matrix):
    hits = matrix.diagonal().double()
    return (hits / (matrix.sum(0) + matrix.sum(1) - hits)).mean()


def implementations(metric, classes):
    """Each library's way from outputs and targets to the metric. For IoU the outputs are predicted classes."""
    multiclass = {"task": "multiclass", "num_classes": classes, "validate_args": False}
    if metric == "auc" and classes == 1:
        return {
            "scikit-learn": lambda y, t: sk.roc_auc_score(t.numpy(), y.numpy()),
            "torchmetrics": lambda y, t: tm.auroc(y, t, task="binary", validate_args=False),
            "torcheval": te.binary_auroc,
        }
    return {
        "accuracy": {
            "torch": lambda y, t: 100 * (y.argmax(1) == t).double().mean(),
            "torcheval": lambda y, t: 100 * te.multiclass_accuracy(y, t),
        },
        "crossentropy": {"torch": F.cross_entropy},
        "fscore": {
            "scikit-learn": lambda y, t: sk.f1_score(t.numpy(), y.argmax(1).numpy(), average="macro"),
            "torchmetrics": lambda y, t: tm.f1_score(y, t, average="macro", **multiclass),
            "torcheval": lambda y, t: te.multiclass_f1_score(y, t, num_classes=classes, average="macro"),
        },
        "auc": {
            "scikit-learn": lambda y, t: sk.roc_auc_score(t.numpy(), y.softmax(1).numpy(), multi_class="ovr"),
            "torchmetrics": lambda y, t: tm.auroc(y.softmax(1), t, **multiclass),
            "torcheval": lambda y, t: te.multiclass_auroc(y.softmax(1), t, num_classes=classes),
        },
        "iou": {
            "scikit-learn": lambda y, t: sk.jaccard_score(t.ravel().numpy(), y.ravel().numpy(), average="macro"),
            "torchmetrics": lambda y, t: tm.jaccard_index(y, t, **multiclass),
            "torcheval": lambda y, t: _mean_iou(te.multiclass_confusion_matrix(y.ravel(), t.ravel(), classes)),
        },
    }[metric]


def ignite_loop(net, x, labels, size):
    from ignite.engine import create_supervised_evaluator
    from ignite.metrics import Accuracy

    evaluator = create_supervised_evaluator(net, metrics={"accuracy": Accuracy()})
    return lambda: evaluator.run(list(zip(x.split(size), labels.split(size), strict=True)))


def lightning_loop(net, x, labels, size):
    import lightning

    class Wrapped(lightning.LightningModule):
        def test_step(self, batch):
            self.log("accuracy", (net(batch[0]).argmax(1) == batch[1]).float().mean(), batch_size=len(batch[1]))

    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    trainer = lightning.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False, enable_checkpointing=False)
    return lambda: trainer.test(Wrapped(), zip(x.split(size), labels.split(size), strict=True), verbose=False)


def compiled_forward(net, x, labels, size):
    compiled = torch.compile(net, options={"freezing": True}, dynamic=False)
    return lambda: forward_loop(compiled, x, size)


def onnx_forward(net, x, labels, size):
    import onnxruntime

    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = Path(folder) / "net.onnx"
        batch = ({0: torch.export.Dim("batch")},)
        torch.onnx.export(net, (x[:4],), path, input_names=["x"], dynamic_shapes=batch, verbose=False)
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = torch.get_num_threads()
        session = onnxruntime.InferenceSession(path, settings)
    return lambda: [session.run(None, {"x": each.numpy()}) for each in x.split(size)]


# Frameworks compute accuracy alone, and the other two only the forward pass. All get the tuned batch size.
OTHERS = {
    "ignite": ignite_loop,
    "Lightning": lightning_loop,
    "torch.compile": compiled_forward,
    "ONNX Runtime": onnx_forward,
}
