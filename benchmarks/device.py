"""`make bench DEVICE=cuda`: a default call beside a hand-written loop on that device, at the same precision.

The models are untrained and the data random, so it needs no downloads. Exits with 1 if a row is under 2×.
"""

import argparse
import sys
from functools import partial

import numpy as np
import torch
from torch.nn import functional as F

from benchmarks import families, models
from benchmarks.harness import interleaved
from benchmarks.peers import seconds, te
from testnet import testnet

METRICS = ["accuracy", "fscore", "crossentropy"]
SIZES = (128, 512, 2048, 8192)
ROWS = {
    "mlp": ("MLP", partial(models.mlp, 32, 128, 128, 10), torch.randn, (32,), 1_000_000),
    "cnn": ("small CNN", models.small_cnn, torch.randn, (1, 28, 28), 100_000),
    "resnet20": ("ResNet-20", models.ResNet20, torch.randn, (3, 32, 32), 50_000),
    "resnet18": ("ResNet-18", families.named("resnet18"), torch.randn, families.PHOTO, 4096),
    "lstm": ("LSTM", models.PlainLSTM, torch.randn, (50, 12), 50_000),
}
FAMILIES = {name: (*row[:-1], 16 * row[-1]) for name, row in families.FAMILIES.items() if name != "language"}


def loop(net, x, labels, size, device, precision):
    with torch.inference_mode():
        with torch.autocast(device.type, getattr(torch, precision, None), enabled=precision != "auto"):
            outputs = torch.cat([net(each.to(device, non_blocking=True)) for each in x.split(size)]).float()
        outputs, labels = outputs.movedim(1, -1).flatten(0, -2), labels.to(device).flatten()
        values = [
            100 * te.multiclass_accuracy(outputs, labels),
            te.multiclass_f1_score(outputs, labels, num_classes=outputs.shape[1], average="macro"),
            F.cross_entropy(outputs, labels),
        ]
        return torch.stack(values).tolist()


def measure(row, device, precision, share):
    """The seconds of testnet's first call, of its later ones, and of the loop at each size that fits the memory."""
    _, build, draw, shape, count = row
    torch.manual_seed(0)
    net, x = build().to(device), draw(max(2, int(count * share)), *shape)
    outputs = models.with_statistics(net, x[:32].to(device))(x[:1].to(device))
    labels = torch.randint(outputs.shape[1], (len(x), *outputs.shape[2:]))
    ours = partial(testnet, net, x, labels, METRICS, execution_environment=device, compute_precision=precision)
    sizes = [size for size in SIZES if size == 128 or size * x[0].nbytes < 1 << 29]
    calls = {size: partial(loop, net, x, labels, size, device, precision) for size in sizes}
    expected, first = calls[128](), seconds(ours)
    np.testing.assert_allclose(ours(), expected, rtol=0.05)
    return first, interleaved(calls | {"ours": ours}, budget=2)


def main():
    parser = argparse.ArgumentParser(prog="make bench DEVICE=", description=__doc__)
    parser.add_argument("device", type=torch.device)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS | FAMILIES)}")
    parser.add_argument("--precision", default="auto", choices=["auto", "bfloat16", "float16"])
    parser.add_argument("--share", type=float, default=1, help="of each row's observations")
    given, ratios = parser.parse_intermixed_args(), []
    print("| workload | testnet (first call) | loop of 128 | × that (target 2) | × the loop at its best size |")
    print("|---|---|---|---|---|")
    for name in given.rows or ROWS | FAMILIES:
        row = (ROWS | FAMILIES)[name]
        first, times = measure(row, given.device, given.precision, given.share)
        ours = times.pop("ours")
        ratios.append(times[128] / ours)
        print(
            f"| {row[0]} | {ours:.3f} s ({first:.3f}) | {times[128]:.3f} s | {ratios[-1]:.1f} "
            f"| {min(times.values()) / ours:.1f} |",
            flush=True,
        )
    return min(ratios) < 2


if __name__ == "__main__":
    sys.exit(main())
