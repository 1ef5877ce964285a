"""The fixed costs: importing the package, and a call on next to no data."""

import subprocess
import sys

import torch

from benchmarks import models, peers
from benchmarks.harness import interleaved
from testnet import testnet


def import_time():
    def importing(statement):
        return lambda: subprocess.run([sys.executable, "-c", statement], check=True)

    times = interleaved({"ours": importing("from testnet import testnet"), "torch": importing("import torch")}, 30)
    ratio = times["ours"] / times["torch"]
    return f"import: {times['ours']:.2f} s, {ratio:.2f}× `import torch` (at most 1.15×)", ratio <= 1.15


def small_call():
    net, x, labels = models.mlp(32, 128, 128, 10).eval(), torch.randn(100, 32), torch.arange(100) % 10
    calls = {
        "ours": lambda: testnet(net, x, labels, "accuracy", execution_environment="cpu"),
        "loop": lambda: 100 * (peers.forward_loop(net, x, 128).argmax(1) == labels).double().mean().item(),
    }
    assert abs(calls["ours"]() - calls["loop"]()) < 1e-9
    times = interleaved(calls, most=300)
    extra = 1000 * (times["ours"] - times["loop"])
    return f"small call: {extra:.2f} ms over the loop's {1000 * times['loop']:.2f} ms (at most 3 ms)", extra <= 3


OVERHEADS = {"import": import_time, "small": small_call}
