"""Each feature beside its fastest peer, on little data and on much. The table is ranked, with the worst gap first.

A contest is a name, our call, and the peers' calls, whose results must be ours. The peers of a metric or an analysis
get the scores themselves, and those of a source use a loop at a good batch size.
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.features import analyses, metrics, sources
from benchmarks.harness import interleaved

GROUPS = {
    "metrics": metrics.contests,
    "sources": sources.contests,
    "interfaces": analyses.contests,
}
SIZES = {"small": 1000, "large": 1_000_000}


def timed(name, ours, peers):
    """Our seconds, the fastest peer's, and its name."""
    found = np.asarray(ours(), float)
    for peer, call in peers.items():
        np.testing.assert_allclose(found, np.asarray(call(), float), rtol=2e-3, atol=1e-4, err_msg=f"{name}, {peer}")
    times = interleaved({None: ours, **peers}, budget=0.5, most=25)
    return times.pop(None), min(times.values()), min(times, key=times.get)


def ranking(group, wanted=""):
    results = {}
    for size, count in SIZES.items():
        torch.manual_seed(0)
        with tempfile.TemporaryDirectory() as folder:
            for name, ours, peers in GROUPS[group](count, Path(folder)):
                if wanted in name:
                    results.setdefault(name, {})[size] = timed(name, ours, peers)
    lines = [f"| {group} | large: testnet | × the fastest peer | small: ms over the peer |", "|---|---|---|---|"]
    for name, each in sorted(results.items(), key=lambda item: item[1]["large"][1] / item[1]["large"][0]):
        (ours, theirs, peer), small = each["large"], each["small"]
        lines.append(
            f"| {name} | {1000 * ours:.0f} ms | {theirs / ours:.2f} ({peer}) | {1000 * (small[0] - small[1]):+.1f} |"
        )
    return "\n" + "\n".join(lines), True


CHECKS = {group: partial(ranking, group) for group in GROUPS}
