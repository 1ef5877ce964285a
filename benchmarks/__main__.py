"""Run the rows, each in a process of its own, and print a Markdown table. Exits with 1 if a target is missed."""

import argparse
import multiprocessing
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor

from benchmarks import analyses, classifier, commands, overheads, scaling, simulations
from benchmarks.harness import measure
from benchmarks.rows import ROWS

TUNED_MEAN = 1.6
CHECKS = overheads.CHECKS | analyses.CHECKS | classifier.CHECKS | commands.CHECKS | scaling.CHECKS | simulations.CHECKS


def main():
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join([*ROWS, *CHECKS])}")
    parser.add_argument("--others", action="store_true", help="also ignite, Lightning, torch.compile, ONNX Runtime")
    arguments = parser.parse_args()
    names = arguments.rows or [*ROWS, *CHECKS]
    if unknown := set(names) - {*ROWS, *CHECKS}:
        parser.error(f"unknown rows: {', '.join(unknown)}")

    print("| workload | testnet (first call) | usual | tuned (batch) | × usual (target) | × tuned | peak MB (usual) |")
    print("|---|---|---|---|---|---|---|")
    missed, against_tuned, notes = [], [], []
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
        against_tuned += [tuned / ours] * (row.has_network and row.has_tuned_loop)
    if against_tuned:
        mean = statistics.geometric_mean(against_tuned)
        notes.append(f"networks against the tuned loop, geometric mean: {mean:.2f}× (at least {TUNED_MEAN}×)")
        missed += ["geometric mean"] * (mean < TUNED_MEAN and not arguments.rows)
    for name in filter(CHECKS.__contains__, names):
        note, met = CHECKS[name]()
        notes.append(note)
        missed += [name] * (not met)
    print("", *(f"- {note}" for note in notes), f"\nMissed: {', '.join(missed)}" if missed else "", sep="\n")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
