"""The ``testnet`` command, timed as whole processes."""

import re
import subprocess
import sys
import sysconfig
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.features import SIZES
from benchmarks.harness import interleaved
from testnet import Evaluation

SCRIPT = Path(sysconfig.get_path("scripts")) / "testnet"
FACTORIES = """
import torch
from torch import nn

def net():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(32, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 10))

def data(count=200_000):
    return torch.randn(count, 32, generator=torch.Generator().manual_seed(0)), torch.arange(count) % 10
"""
METRICS = ["accuracy", "fscore", "auc", "crossentropy"]
LOOP = """
with torch.inference_mode():
    net = mine.net().eval()
    print(100 * (torch.cat([net(each) for each in x.split(4096)]).max(1).indices == t).double().mean().item())
"""
HITS = """import numpy as np
new, old = ((each["y"].argmax(1) == each["t"]) for each in map(np.load, ["new.npz", "old.npz"]))
print(100 * new.mean())
"""
SCRIPTS = {
    "run mine:net mine:sized -m accuracy": "import mine, torch; x, t = mine.sized()" + LOOP,
    "run mine:net test.csv -m accuracy": "import mine, pandas, torch; table = pandas.read_csv('test.csv')\n"
    "t, x = torch.tensor(table.pop('label').to_numpy()), torch.from_numpy(table.to_numpy('f'))" + LOOP,
    "gate new --baseline old --max-drop accuracy=50": HITS + "assert old.mean() - new.mean() <= 0.5",
    "compare new old -m accuracy": HITS
    + "from scipy.stats import binomtest; print(binomtest((new > old).sum(), (new != old).sum()))",
    "report new -o report.html": """import numpy as np
from scipy.special import softmax
from sklearn import calibration, metrics
y, t = np.load("new.npz").values()
p, predicted = softmax(y, 1), y.argmax(1)
print(100 * (t == predicted).mean(), metrics.classification_report(t, predicted))
metrics.ConfusionMatrixDisplay.from_predictions(t, predicted).figure_.savefig("0.svg")
calibration.CalibrationDisplay.from_predictions(t == predicted, p.max(1)).figure_.savefig("1.svg")
for kind in (metrics.RocCurveDisplay, metrics.PrecisionRecallDisplay):
    ax = None
    for at in range(10):
        ax = kind.from_predictions(t == at, p[:, at], ax=ax).ax_
    ax.figure.savefig("2.svg")
""",
}
"""Each prints the accuracy first. The report's script draws four of its eight plots, and has no intervals."""


def _process(*line, cwd=None, codes=(0,)):
    result = subprocess.run(line, cwd=cwd, capture_output=True, text=True)
    assert result.returncode in codes, result.stderr
    return result.stdout


def usage():
    lines = {"--help": 0, "run --help": 0, "run": 2, "gate x --min acuracy=1": 2}
    calls = {line: partial(_process, SCRIPT, *line.split(), codes=[code]) for line, code in lines.items()}
    slowest = max(interleaved(calls).values())
    return f"testnet --help and usage errors: at most {slowest:.2f} s (under 0.5 s)", slowest < 0.5


def run():
    start, flags = "import mine; from testnet import ", ["run", "mine:net", "mine:data", "-m", ",".join(METRICS)]
    saving = f"e = evaluate(mine.net(), *mine.data()); print(e.metrics({METRICS})); e.save('a')"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "mine.py").write_text(FACTORIES)
        process = partial(partial, _process, cwd=folder)
        calls = {
            "run": process(SCRIPT, *flags),
            "script": process(
                sys.executable, "-c", f"{start}testnet; print(testnet(mine.net(), *mine.data(), {METRICS}))"
            ),
            "save": process(SCRIPT, *flags, "--save", "a"),
            "saving script": process(sys.executable, "-c", f"{start}evaluate; {saving}"),
        }
        times = interleaved(calls, 90)
    plain, saved = times["run"] / times["script"], times["save"] / times["saving script"]
    text = f"testnet run on the MLP row: {plain:.2f}× a script's {times['script']:.2f} s, with --save {saved:.2f}×"
    return f"{text} (at most 1.1×)", max(plain, saved) <= 1.1


def gate():
    rng, count = np.random.default_rng(0), 100_000
    labels, described = rng.integers(10, size=count), {"site": rng.choice(list("abcdefgh"), count)}
    rules = {
        "a drop": "--max-drop accuracy=0.5 --min auc=0.5",
        "significance by class": "--max-drop accuracy=0.5 --max-drop fscore=0 --only-if-significant 0.95 --by target",
        "significance of AUC": "--max-drop auc=0 --max-drop crossentropy=0 --only-if-significant 0.95",
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, signal in (("old", 2.5), ("new", 2.3)):
            scores = (rng.normal(size=(count, 10)) + signal * np.eye(10)[labels]).astype(np.float32)
            ids = [f"case-{at}" for at in range(count)]
            Evaluation.from_scores(scores, labels, metadata=described, ids=ids).save(Path(folder, name))
        line = [SCRIPT, "gate", "new", "--baseline", "old", "--junit", "gate.xml", "--markdown", "gate.md"]
        calls = {name: partial(_process, *line, *flags.split(), cwd=folder, codes=[1]) for name, flags in rules.items()}
        calls["imports"] = partial(_process, sys.executable, "-c", "from testnet import gate")
        times = interleaved(calls, 60)
    imports = times.pop("imports")
    listed = ", ".join(f"{name} {each - imports:+.2f} s" for name, each in times.items())
    text = f"a failing gate on 100,000 observations, beyond the imports' {imports:.2f} s: {listed} (at most 1 s)"
    return text, max(times.values()) <= imports + 1


def _inputs(folder, count):
    Path(folder, "mine.py").write_text(f"{FACTORIES}\ndef sized():\n    return data({count})\n")
    labels, x = np.arange(count) % 10, np.random.default_rng(0).normal(size=(count, 32)).astype(np.float32)
    pd.DataFrame(x).add_prefix("x").assign(label=labels).to_csv(Path(folder, "test.csv"), index=False)
    for name, signal in (("old", 2.5), ("new", 2.3)):
        Evaluation.from_scores(x[:, :10] + signal * np.eye(10, dtype="f")[labels], labels).save(Path(folder, name))
        np.savez(Path(folder, name), y=x[:, :10] + signal * np.eye(10, dtype="f")[labels], t=labels)


def commands():
    """Each command on little data and on much, beside a script that does its work without testnet."""
    lines = ["| command | small: testnet | × the script | large: testnet | × the script |", "|---|---|---|---|---|"]
    cells = {line: [] for line in SCRIPTS}
    for count in SIZES.values():
        with tempfile.TemporaryDirectory() as folder:
            _inputs(folder, count)
            for line, script in SCRIPTS.items():
                ours = partial(_process, SCRIPT, *line.split(), cwd=folder)
                theirs = partial(_process, sys.executable, "-c", script, cwd=folder)
                shown = ours() + "".join(map(Path.read_text, Path(folder).glob("*.html")))
                expected = float(theirs().split()[0])
                numbers = map(float, re.findall(r"(?<=[\s>])\d+(?:\.\d+)?(?=[\s<])", shown))
                assert any(abs(each - expected) < 0.006 for each in numbers), line
                times = interleaved({"ours": ours, "theirs": theirs}, 0)
                cells[line] += [f"{times['ours']:.2f} s", f"{times['theirs'] / times['ours']:.2f}"]
    return "\n" + "\n".join([*lines, *(f"| `{line}` | {' | '.join(each)} |" for line, each in cells.items())]), True


CHECKS = {"usage": usage, "run": run, "gate": gate, "commands": commands}
