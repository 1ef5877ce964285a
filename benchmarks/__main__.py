"""Run the rows, each in a process of its own, and print a Markdown table. Exits with 1 if a target is missed."""

import argparse
import multiprocessing
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor

from benchmarks import analyses, classifier, commands, features, overheads, scaling, simulations
from benchmarks.families import FAMILIES
from benchmarks.harness import measure
from benchmarks.rows import ROWS

CHECKS = {
    name: check
    for module in (overheads, analyses, features, classifier, commands, scaling, simulations)
    for name, check in module.CHECKS.items()
}
NETWORKS = [name for name, row in ROWS.items() if row.has_network and row.has_tuned_loop and name not in FAMILIES]
HEADER = "| workload | testnet (first call) | usual | tuned (batch) | × usual (target) | × tuned | peak MB (usual) |"
MEANS = [("networks", NETWORKS, "tuned", 1.6), ("families", FAMILIES, "usual", 3), ("families", FAMILIES, "tuned", 1.6)]


def main():
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join([*ROWS, *CHECKS])}, or families")
    parser.add_argument("--others", action="store_true", help="also ignite, Lightning, torch.compile, ONNX Runtime")
    arguments = parser.parse_args()
    names = [
        name for each in arguments.rows or [*ROWS, *CHECKS] for name in (FAMILIES if each == "families" else [each])
    ]
    if unknown := set(names) - {*ROWS, *CHECKS}:
        parser.error(f"unknown rows: {', '.join(unknown)}")

    if set(names) & set(ROWS):
        print(HEADER, "|---" * 7 + "|", sep="\n")
    missed, ratios, notes = [], {}, []
    for name in filter(ROWS.__contains__, names):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            result = process.submit(measure, name, arguments.others).result()
        row, times, memory = ROWS[name], result["seconds"], result["megabytes"]
        ours, usual, tuned = times.pop("testnet"), times.pop("usual"), times.pop("tuned")
        print(
            f"| {row.title} | {ours:.3f} s ({result['first']:.3f}) | {usual:.3f} s | {tuned:.3f} s "
            f"({result['tuned size']}) | {usual / ours:.1f} ({row.target}) | {tuned / ours:.1f} "
            f"| {memory['testnet']:.0f} ({memory['usual']:.0f}) |",
            flush=True,
        )
        others = "".join(f"; {other} {each / ours:.2f}× our time" for other, each in times.items())
        notes.append(f"{name}: the loops use {', '.join(result['libraries'])}{others}")
        missed += [name] * (usual / ours < row.target or (tuned < ours and row.has_tuned_loop))
        ratios[name] = {"usual": usual / ours, "tuned": tuned / ours}
    for title, members, loop, target in MEANS:
        if set(members) <= set(ratios):
            mean = statistics.geometric_mean(ratios[name][loop] for name in members)
            notes.append(f"{title} against the {loop} loop, geometric mean: {mean:.2f}× (at least {target}×)")
            missed += [f"the mean of the {title}"] * (mean < target)
    print("", *(f"- {note}" for note in notes), sep="\n")
    for name in filter(CHECKS.__contains__, names):
        note, met = CHECKS[name]()
        print(f"- {note}", flush=True)
        missed += [name] * (not met)
    if missed:
        print(f"\nMissed: {', '.join(missed)}")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
