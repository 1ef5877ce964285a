"""`make bench DEVICE=cuda`: a default call beside a hand-written loop on that device, at the same precision.

The models are untrained and the data random, so it needs no downloads. Exits with 1 if a row is under 2×.
"""

import argparse
import sys
from functools import partial

import numpy as np
import torch
import torchvision
from torch import nn
from torcheval.metrics import functional

from benchmarks import models
from benchmarks.harness import interleaved
from testnet import testnet

METRICS = ["accuracy", "fscore", "crossentropy"]
ROWS = {
    "mlp": (lambda: models.mlp(32, 128, 128, 10), (32,), 1_000_000),
    "cnn": (models.small_cnn, (1, 28, 28), 100_000),
    "resnet20": (models.ResNet20, (3, 32, 32), 50_000),
    "resnet18": (lambda: torchvision.models.resnet18(num_classes=10), (3, 224, 224), 4096),
    "lstm": (models.PlainLSTM, (50, 12), 50_000),
}


def loop(net, x, labels, size, device, precision):
    with torch.inference_mode():
        with torch.autocast(device.type, getattr(torch, precision, None), enabled=precision != "auto"):
            outputs = torch.cat([net(each.to(device)) for each in x.split(size)]).float()
        labels = labels.to(device)
        values = [
            100 * functional.multiclass_accuracy(outputs, labels),
            functional.multiclass_f1_score(outputs, labels, num_classes=outputs.shape[1], average="macro"),
            nn.functional.cross_entropy(outputs, labels),
        ]
        return torch.stack(values).tolist()


def main():
    parser = argparse.ArgumentParser(prog="make bench DEVICE=", description=__doc__)
    parser.add_argument("device", type=torch.device)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}")
    parser.add_argument("--precision", default="auto", choices=["auto", "bfloat16", "float16"])
    parser.add_argument("--share", type=float, default=1, help="of each row's observations")
    given, ratios = parser.parse_args(), []
    options = {"execution_environment": given.device, "compute_precision": given.precision}
    print(
        "| workload | testnet | loop of 128 | × that (target 2) | × the loop at its best size |\n|---|---|---|---|---|"
    )
    for name in given.rows or ROWS:
        build, shape, count = ROWS[name]
        torch.manual_seed(0)
        x = torch.randn(max(1, int(count * given.share)), *shape)
        net, labels = models.with_statistics(build(), x[:64]).to(given.device), torch.arange(len(x)) % 9
        calls = {size: partial(loop, net, x, labels, size, given.device, given.precision) for size in (128, 512, 2048)}
        calls["ours"] = partial(testnet, net, x, labels, METRICS, **options)
        np.testing.assert_allclose(calls["ours"](), calls[128](), rtol=0.05)
        times = interleaved(calls)
        ours = times.pop("ours")
        ratios.append(times[128] / ours)
        print(f"| {name} | {ours:.3f} s | {times[128]:.3f} s | {ratios[-1]:.1f} | {min(times.values()) / ours:.1f} |")
    return min(ratios) < 2


if __name__ == "__main__":
    sys.exit(main())
