"""Time one row: a default call, the usual loop and the tuned loop, interleaved in one process."""

import ctypes
import re
import statistics
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks import peers
from benchmarks.peers import seconds
from benchmarks.rows import ROWS
from benchmarks.workloads import Workload
from testnet import minibatchpredict, testnet

BATCH_SIZES = [2**power for power in range(2, 14)]


def interleaved(calls, budget=10.0, fewest=3, most=15, pause=0.0):
    """The median time of each call."""
    times = {name: [] for name in calls}
    start = time.perf_counter()
    for turn in range(most):
        if turn >= fewest and time.perf_counter() - start > budget:
            break
        for name, call in calls.items():
            time.sleep(pause)
            times[name].append(seconds(call))
    return {name: statistics.median(each) for name, each in times.items()}


def peak_megabytes(call):
    """How far the call raises the resident memory. Linux only."""
    status = Path("/proc/self/status")
    if not status.exists():
        return float("nan")
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = int(re.search(r"VmRSS:\s+(\d+)", status.read_text())[1])
    call()
    return (int(re.search(r"VmHWM:\s+(\d+)", status.read_text())[1]) - before) / 1024


def fastest_metrics(work, outputs):
    """For each metric, the name and function of the quickest library."""
    chosen = []
    for metric in work.metrics:
        calls = work.scorers(metric)
        times = interleaved(
            {name: lambda call=call: call(outputs, work.labels) for name, call in calls.items()}, 1, 1, 3
        )
        chosen.append(min(calls.items(), key=lambda item: times[item[0]]))
    return chosen


def best_batch_size(work, usual_seconds):
    """Tried on enough of the data for about two seconds of the usual loop."""
    sample, costs = max(16, int(len(work.labels) * 2 / usual_seconds)), {}
    for size in [size for size in BATCH_SIZES if size <= min(len(work.labels), max(64, sample))]:
        count = max(1, min(sample // size, len(work.labels) // size, 2000)) * size
        costs[size] = interleaved({"loop": partial(work.loop, size, tuned=True, count=count)}, 1, 2, 5)["loop"] / count
    return min(costs, key=costs.get)


def measure(name, others):
    row = ROWS[name]
    torch.manual_seed(0)
    work = row.build()

    def ours():
        return testnet(work.net, *work.arguments(), work.metrics, execution_environment="cpu")

    first = seconds(ours)
    start = time.perf_counter()
    outputs = work.loop(128)
    size = best_batch_size(work, time.perf_counter() - start)
    libraries = fastest_metrics(work, outputs)

    def loop(size, tuned=False):
        outputs = work.loop(size, tuned)
        return [float(call(outputs, work.labels)) for _, call in libraries]

    np.testing.assert_allclose(ours(), [float(call(outputs, work.labels)) for _, call in libraries], rtol=2e-4)
    if row.has_network:
        data, expected = work.sample(outputs)
        predicted = minibatchpredict(work.net, data, execution_environment="cpu")
        torch.testing.assert_close(predicted, expected, rtol=0, atol=1e-4 * float(expected.abs().max()))

    calls = {"testnet": ours, "usual": lambda: loop(128), "tuned": lambda: loop(size, tuned=True)}
    if others and row.has_network and type(work) is Workload:
        for name, build in peers.OTHERS.items():
            calls[name] = build(work.net, work.x, work.labels, size)
            calls[name]()
    return {
        "first": first,
        # ONNX Runtime's threads go on spinning for a while, and would slow whatever comes next.
        "seconds": interleaved(calls, pause=0.2 * others),
        "megabytes": {name: peak_megabytes(calls[name]) for name in ("testnet", "usual")},
        "tuned size": size,
        "libraries": sorted({name for name, _ in libraries}),
    }
