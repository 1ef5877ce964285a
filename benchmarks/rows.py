"""The workloads, and the ratio to the usual loop that each must reach."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import nn

from benchmarks import families, models, workloads
from benchmarks.workloads import FOUR_METRICS, Workload


@dataclass
class Row:
    title: str
    build: Callable[[], Workload]
    target: float
    has_network: bool = True
    has_tuned_loop: bool = True


def classifier(net, count, shape, classes=10, metrics=FOUR_METRICS):
    x = torch.randn(count, *shape)
    return Workload(models.with_statistics(net, x[:32]), x, torch.arange(count) % classes, classes, metrics)


def from_torchvision(name, count=256):
    import torchvision

    return classifier(torchvision.models.get_model(name), count, (3, 224, 224), 1000, ["accuracy", "crossentropy"])


def resnet20():
    if (models.SHARED_DATA / "cifar10").exists():
        return Workload(*models.cifar10(), 10)
    return classifier(models.ResNet20(), 10_000, (3, 32, 32))


def many_classes():
    labels = torch.arange(50_000) % 1000
    scores = torch.randn(50_000, 1000).scatter_add_(1, labels[:, None], torch.full((50_000, 1), 2.0))
    return Workload(nn.Identity(), scores, labels, 1000, ["auc"])


def binary():
    labels = torch.randint(2, (10_000_000,))
    return Workload(nn.Identity(), torch.randn(10_000_000) + labels, labels, 1, ["auc"])


def segmentation():
    scores, labels = torch.randn(200, 21, 256, 256), torch.randint(21, (200, 256, 256))
    return Workload(nn.Identity(), scores, labels, 21, ["iou"], lambda y: y.max(1).indices)


def of_family(build, draw, shape, count):
    x = draw(count, *shape)
    net = models.with_statistics(build(), x[:16])
    cases = net(x[:1]).shape[1:]
    classes, cases = (cases[-1], cases[:-1]) if len(cases) < 3 else (cases[0], cases[1:])
    kind = workloads.Dense if cases else Workload
    return kind(net, x, torch.randint(classes, (count, *cases)), classes, ["accuracy", "crossentropy"])


ROWS = {
    "mlp": Row("MLP 32-128-128-10, 200,000 rows", lambda: classifier(models.mlp(32, 128, 128, 10), 200_000, [32]), 3),
    "cnn": Row("small CNN, 10,000 of 28²", lambda: classifier(models.small_cnn(), 10_000, (1, 28, 28)), 2),
    "resnet20": Row("ResNet-20, CIFAR-10", resnet20, 2),
    "resnet18": Row("ResNet-18, 256 of 224²", lambda: from_torchvision("resnet18"), 2),
    "stack": Row("plain stack, 2,000 of 32²", lambda: classifier(models.plain_stack(), 2000, (3, 32, 32)), 2),
    "mobilenet": Row("MobileNetV2, 256 of 224²", lambda: from_torchvision("mobilenet_v2"), 2),
    "jpeg": Row("ResNet-18, 1,000 JPEG photos", workloads.Photos, 2),
    "lstm": Row("LSTM with lengths, packed", lambda: workloads.Sequences(models.PackingLSTM()), 4),
    "lstm-gather": Row("LSTM with lengths, last step", lambda: workloads.Sequences(models.GatheringLSTM()), 4),
    "lstm-plain": Row(
        "LSTM without lengths", lambda: workloads.Sequences(models.PlainLSTM()), 2.5, has_tuned_loop=False
    ),
    "distilbert": Row("DistilBERT, SST-2", workloads.Sentences, 3),
    "auc": Row("exact AUC, 50,000 × 1,000", many_classes, 10, has_network=False),
    "binary-auc": Row("exact AUC, 10 million binary", binary, 4, has_network=False),
    "iou": Row("IoU, 200 × 21 × 256²", segmentation, 3, has_network=False),
}
ROWS |= {
    name: Row(f"{title}, {rest[-1]:,} of {'×'.join(map(str, rest[-2]))}", partial(of_family, *rest), 1)
    for name, (title, *rest) in families.FAMILIES.items()
}
