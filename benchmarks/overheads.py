"""The fixed costs: importing the package, a call on little data, and getting at the data."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from torch.utils.data import DataLoader, TensorDataset

from benchmarks import models, peers
from benchmarks.features.sources import of_arrays, of_batches, split
from benchmarks.harness import interleaved
from benchmarks.scaling import Generated
from benchmarks.workloads import FOUR_METRICS
from testnet import testnet
from testnet.datastores import ArrayDatastore, combine
from testnet.datastores.files.tables import read_table


def import_time():
    def importing(statement):
        return lambda: subprocess.run([sys.executable, "-c", statement], check=True)

    times = interleaved({"ours": importing("from testnet import testnet"), "torch": importing("import torch")}, 30)
    ratio = times["ours"] / times["torch"]
    return f"import: {times['ours']:.2f} s, {ratio:.2f}× `import torch` (at most 1.15×)", ratio <= 1.15


def small_call():
    net, x, labels = models.mlp(32, 128, 128, 10).eval(), torch.randn(100, 32).round(decimals=3), torch.arange(100) % 10
    frame, items, extras = pd.DataFrame(x.numpy()).add_prefix("x").assign(label=labels.numpy()), Generated(100), {}
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder) / "test.csv", index=False)
        contests = {
            "arrays": ((x, labels), lambda: of_arrays(net, x, labels)),
            "a DataFrame": ((frame,), lambda: of_arrays(net, *split(frame))),
            "a Dataset": ((items,), lambda: of_batches(net, DataLoader(items, 128))),
            "a CSV file": ((path,), lambda: of_arrays(net, *split(pd.read_csv(path)))),
        }
        for name, (data, loop) in contests.items():
            ours = partial(testnet, net, *data, "accuracy", execution_environment="cpu")
            assert abs(ours() - loop()) < 1e-9
            times = interleaved({"ours": ours, "loop": loop}, most=300)
            extras[name] = 1000 * (times["ours"] - times["loop"])
    listed = ", ".join(f"{each:.1f} ms on {name}" for name, each in extras.items())
    return f"a call on 100 rows, over the loop: {listed} (at most 3 ms)", max(extras.values()) <= 3


def short_runs():
    """Deep networks on few images, where preparing the tuned path is a good part of the call."""
    x, labels, ratios = torch.randn(192, 3, 96, 96), torch.arange(192) % 10, {}
    for name in ("resnet34", "seresnet18", "wide_resnet50_2", "darknet53", "repvgg_a1", "vgg13_bn", "inception_v3"):
        torch.manual_seed(0)
        net = models.with_statistics(timm.create_model(name, num_classes=10), x[:32])
        calls = {
            "ours": partial(testnet, net, x, labels, "crossentropy", execution_environment="cpu"),
            "loop": lambda net=net: torch.nn.functional.cross_entropy(peers.forward_loop(net, x, 128), labels),
        }
        np.testing.assert_allclose(calls["ours"](), calls["loop"](), rtol=1e-4)
        times = interleaved(calls, 0)
        ratios[name] = times["loop"] / times["ours"]
    listed = ", ".join(f"{name} {ratio:.1f}×" for name, ratio in ratios.items())
    return f"192 images of 96², against the usual loop: {listed} (at least 2×)", min(ratios.values()) >= 2


def containers():
    net, x, labels = models.mlp(32, 128, 128, 10).eval(), torch.randn(200_000, 32), torch.arange(200_000) % 10
    sources = {
        "arrays": (x, labels),
        "DataLoader": (DataLoader(TensorDataset(x, labels), 128, shuffle=True),),
        "DataFrame": (pd.DataFrame(x.numpy()).assign(label=labels.numpy()),),
        "ArrayDatastore": (combine(ArrayDatastore(x), ArrayDatastore(labels)),),
    }
    calls = {
        name: partial(testnet, net, *data, FOUR_METRICS, execution_environment="cpu") for name, data in sources.items()
    }
    for call in calls.values():
        np.testing.assert_allclose(call(), calls["arrays"](), rtol=1e-6)
    times = interleaved(calls, most=25)
    ratios = {name: each / times["arrays"] for name, each in times.items() if name != "arrays"}
    listed = ", ".join(f"{name} {ratio:.2f}×" for name, ratio in ratios.items())
    return f"the MLP row's time against arrays: {listed} (at most 1.2×)", max(ratios.values()) <= 1.2


def csv_reading():
    rng, ratios = np.random.default_rng(0), {}
    frames = {
        "4 short numbers": pd.DataFrame(rng.normal(size=(1_000_000, 4)).round(3)),
        "10 full-precision numbers": pd.DataFrame(rng.normal(size=(1_000_000, 10))),
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "test.csv"
        for name, frame in frames.items():
            frame.add_prefix("x").assign(label=rng.choice(["cat", "dog", "eel"], len(frame))).to_csv(path, index=False)
            pd.testing.assert_frame_equal(read_table(path).frame, pd.read_csv(path), check_dtype=False)
            times = interleaved({"ours": partial(read_table, path), "pandas": partial(pd.read_csv, path)})
            ratios[name] = times["ours"] / times["pandas"]
    listed = ", ".join(f"{ratio:.2f}× with {name}" for name, ratio in ratios.items())
    return f"a CSV of a million labelled rows against `pandas.read_csv`: {listed} (at most 1.2×)", max(
        ratios.values()
    ) <= 1.2


CHECKS = {"containers": containers, "csv": csv_reading, "import": import_time, "short": short_runs, "small": small_call}
