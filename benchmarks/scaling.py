"""How time and memory grow with the data, with the calls, and with the ranks. Memory is Linux's `RssAnon`."""

import ctypes
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import nn
from torch.utils import data

from benchmarks import models
from benchmarks.harness import interleaved
from benchmarks.peers import seconds
from testnet import Network, testnet
from testnet.datastores import ArrayDatastore, TabularTextDatastore, combine

STREAMING = ["accuracy", "fscore", "crossentropy"]


def anonymous_megabytes():
    return int(re.search(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def peak(call):
    """The process's highest anonymous memory during the call."""
    highest, ended = [anonymous_megabytes()], threading.Event()

    def watch():
        while not ended.wait(0.002):
            highest[0] = max(highest[0], anonymous_megabytes())

    (watcher := threading.Thread(target=watch)).start()
    try:
        call()
    finally:
        ended.set()
        watcher.join()
    return highest[0]


def apart(function, *arguments):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    with ProcessPoolExecutor(1, context) as process:
        return process.submit(function, *arguments).result()


class Generated(data.Dataset):
    def __init__(self, count):
        self.count, self.x = count, torch.randn(97, 32)

    def __len__(self):
        return self.count

    def __getitem__(self, at):
        return self.x[at % 97], at % 10


class Stream(data.IterableDataset):
    def __init__(self, count):
        self.items = Generated(count)

    def __iter__(self):
        return map(self.items.__getitem__, range(len(self.items)))


def _arrays(count):
    return np.random.default_rng(0).standard_normal((count, 32), np.float32), np.arange(count) % 10


def _table(count):
    x, labels = _arrays(count)
    return pd.DataFrame(x, copy=False).add_prefix("x").assign(label=labels)


def _memmap(count, folder):
    x, labels = _arrays(count)
    np.save(folder / "x.npy", x)
    return np.load(folder / "x.npy", mmap_mode="r"), labels


def _text(count, folder):
    pd.concat([_table(1000).round(2)] * (count // 1000)).to_csv(folder / "test.csv", index=False)
    return [TabularTextDatastore(folder / "test.csv")]


def _images(count, folder):
    for label in range(10):
        (own := folder / str(label)).mkdir()
        Image.new("RGB", (32, 32), (20 * label, 0, 0)).save(own / "0.png")
        for at in range(1, count // 10):
            os.link(own / "0.png", own / f"{at}.png")
    return [folder]


SOURCES = {
    "arrays": (200_000, lambda count, _: _arrays(count)),
    "text labels": (200_000, lambda count, _: (_arrays(count)[0], np.array(list("abcdefghij"))[np.arange(count) % 10])),
    "memmap": (200_000, _memmap),
    "DataFrame": (200_000, lambda count, _: [_table(count)]),
    "ArrayDatastore": (200_000, lambda count, _: [combine(*map(ArrayDatastore, _arrays(count)))]),
    "sequences": (
        20_000,
        lambda count, _: ([np.ones((5 + at % 9, 32), "f") for at in range(count)], np.arange(count) % 10),
    ),
    "Dataset": (30_000, lambda count, _: [Generated(count)]),
    "DataLoader with a worker": (
        30_000,
        lambda count, _: [data.DataLoader(Generated(count), 512, num_workers=1, multiprocessing_context="fork")],
    ),
    "IterableDataset": (30_000, lambda count, _: [Stream(count)]),
    "TabularTextDatastore": (100_000, _text),
    "image folder": (5000, _images),
}


def _measured(name, scale):
    """The times without and with AUC, and the peak memory beyond the input."""
    count, make = SOURCES[name]
    net, trim = models.mlp(32, 128, 128, 10), partial(ctypes.CDLL(None).malloc_trim, 0)
    if name in ("sequences", "image folder"):
        net = Network(net, preprocess=lambda x: x.flatten(1, -2).mean(1))
    with tempfile.TemporaryDirectory() as folder:
        trim()
        before, arguments = anonymous_megabytes(), make(count * scale, Path(folder))
        trim()
        given = anonymous_megabytes() - before
        calls = {"plain": partial(testnet, net, *arguments, STREAMING), "auc": partial(testnet, net, *arguments, "auc")}
        memory = peak(calls["plain"]) - given
        times = interleaved(calls, 2, 5, 9)
        return np.array([times["plain"], times["auc"], memory])


def growth(names=SOURCES):
    ratios = {name: apart(_measured, name, 10) / apart(_measured, name, 1) for name in names}
    listed = "; ".join(
        f"{name} {plain:.1f}×, {auc:.1f}×, {memory - 1:+.0%}" for name, (plain, auc, memory) in ratios.items()
    )
    met = all((each <= [11, 13, 1.1]).all() for each in ratios.values())
    return f"ten times the data: time, time with AUC, and memory: {listed} (at most 11×, 13×, +10%)", met


def _large_memmap():
    with tempfile.TemporaryDirectory() as folder:
        np.lib.format.open_memmap(path := Path(folder, "x.npy"), "w+", np.float32, (2_500_000, 1000)).flush()
        call = partial(testnet, nn.Linear(1000, 10), np.load(path, mmap_mode="r"), np.arange(2_500_000) % 10, STREAMING)
        return peak(call)


def _large_vocabulary(sequences=2000):
    net, tokens = nn.Sequential(nn.Embedding(50_000, 8), nn.Linear(8, 50_000)), torch.randint(50_000, (sequences, 501))
    return peak(partial(testnet, Network(net, shift_targets=True), tokens, "perplexity"))


def large():
    mapped, tokens = apart(_large_memmap), apart(_large_vocabulary)
    text = f"a 10 GB memmap takes {mapped:.0f} MB, and perplexity of a million tokens of 50,000 classes {tokens:.0f} MB"
    return f"{text}, torch included (at most 2,000 MB)", max(mapped, tokens) <= 2000


def _many_calls():
    net, x, labels, found = models.small_cnn(), torch.randn(2000, 1, 28, 28), torch.arange(2000) % 10, []
    for calls in (100, 900):
        for _ in range(calls):
            testnet(net, x, labels, [*STREAMING, "auc"])
        found.append([anonymous_megabytes(), *(len(os.listdir(f"/proc/self/{each}")) for each in ("task", "fd"))])
    return np.subtract(*found[::-1])


def leaks():
    memory, threads, files = apart(_many_calls)
    text = f"from call 100 to call 1,000: {memory:+.1f} MB, {threads:+.0f} threads, {files:+.0f} file descriptors"
    return f"{text} (under 10 MB, and none)", memory < 10 and threads <= 0 and files <= 0


def ranks():
    line = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2", "-m", __name__]
    printed = subprocess.check_output(line, env=os.environ | {"OMP_NUM_THREADS": "1"}, stderr=subprocess.DEVNULL)
    one, two, halves = map(float, printed.split())
    text = f"ResNet-20: one rank of one thread {one:.2f} s, and two {one / two:.2f}× faster (at least 1.7×)"
    return f"{text}; two unconnected halves {one / halves:.2f}×", one >= 1.7 * two


def _time_ranks():
    torch.distributed.init_process_group("gloo")
    (net, x, labels), rank = models.cifar10(), torch.distributed.get_rank()
    test = partial(testnet, net, metrics=STREAMING, execution_environment="cpu")
    calls = [
        lambda: rank or test(x, labels),
        lambda: test(x, labels, distributed=True),
        lambda: test(x.chunk(2)[rank], labels.chunk(2)[rank]),
    ]
    times = [[seconds(lambda call=call: (call(), torch.distributed.barrier())) for call in calls] for _ in range(7)]
    if not rank:
        print(*np.median(times, axis=0))
    torch.distributed.destroy_process_group()


CHECKS = {"growth": growth, "large": large, "leaks": leaks, "ranks": ranks}

if __name__ == "__main__":
    _time_ranks()
