"""The ``testnet`` command: most cases in this process, and some through the installed script."""

import argparse
import json
import os
import shlex
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file, save_model
from sklearn import metrics as sk
from torch import nn

from benchmarks.models import SHARED_DATA
from testnet import Evaluation, TestnetError
from testnet.api.passes import EvaluateKeywords
from testnet.cli.flags import OPTIONS
from testnet.cli.main import main
from testnet.networks.checkpoints import load_checkpoint
from tests.helpers import needs_shared_data

ROOT = Path(__file__).parents[1]
SCRIPT = Path(sysconfig.get_path("scripts")) / "testnet"
CODE = """
import os, sys, time, torch

def net():
    print("building")
    os.write(1, b"from C\\n")
    return torch.nn.Sequential(torch.nn.Linear(2, 3))

def trained() -> OnlyForTypeCheckers:
    model = net()
    model.load_state_dict(torch.load("weights.pt"))
    return model

instance = torch.nn.Identity()
def pair(): return torch.eye(3), [0, 1, 1]
def described(): return {"data": torch.eye(3), "targets": [0, 1, 1], "metadata": {"site": list("aab")}}
def brightness(): return lambda x: 20 * (x.mean((1, 2, 3)) - 0.5)
def needs(size): pass
def forgets(): pass
def fails(): raise KeyError("in the factory")
def exits(): sys.exit(0)
def ends(): raise EOFError("in the factory")
def too_wide(): return torch.nn.Linear(5, 3)
def hangs():
    print("waiting", flush=True)
    for _ in range(600):  # Python may miss a signal that comes just as a sleep begins
        time.sleep(0.1)
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A folder with code, weights and a table. It gives the table's true and predicted classes."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    Path("mine.py").write_text(CODE)
    net, x = nn.Sequential(nn.Linear(2, 3)), torch.randn(300, 2)
    labels = (net(x) + 0.2 * torch.randn(300, 3)).argmax(1)
    torch.save(net.state_dict(), "weights.pt")
    torch.save({name: value.roll(1, 0) for name, value in net.state_dict().items()}, "bad.pt")
    table = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "kind": np.array(["ant", "bee", "cow"])[labels]})
    table.to_csv("test.csv", index=False)
    table.assign(site=list("xyz") * 100, w=np.arange(300) % 4).to_csv("more.csv", index=False)
    return labels, net(x).argmax(1)


@pytest.fixture
def command(project, capfd):
    def call(line):
        code = main(shlex.split(line))
        return code, *capfd.readouterr()

    return call


def installed(line, **options):
    return subprocess.run([SCRIPT, *shlex.split(line)], capture_output=True, text=True, **options)


def test_every_option_of_evaluate_has_a_flag():
    assert set(OPTIONS) == set(EvaluateKeywords.__annotations__)


@pytest.mark.cuda
def test_a_run_on_a_gpu(command, project):
    code, out, _ = command("run mine:trained test.csv --execution-environment gpu --json --save run.testnet")
    assert code == 0 and json.loads(out)["metrics"]["accuracy"] == pytest.approx(100 * sk.accuracy_score(*project))
    assert Evaluation.load("run.testnet").info["device"].startswith("cuda")


@pytest.mark.parametrize("extra", ["", "--save run.testnet --report run.html"])
def test_standard_output_holds_only_the_result(command, project, extra):
    code, out, err = command(
        f"run mine:net test.csv --checkpoint weights.pt -m accuracy -m FScore --json --progress {extra}"
    )
    expected = {"accuracy": 100 * sk.accuracy_score(*project), "fscore": sk.f1_score(*project, average="macro")}
    assert (
        code == 0 and json.loads(out)["metrics"] == pytest.approx(expected) and json.loads(out)["observations"] == 300
    )
    assert "building" in err and "from C" in err and "300/300" in err
    assert Path("run.html").exists() == Path("run.testnet").exists() == bool(extra)


def test_columns_slices_and_intervals(command, project):
    flags = "--target kind --metadata site --weights w --class_names ant,bee,cow --by site --interval 0.9 --json"
    result = json.loads(command(f"run mine.py:trained more.csv -m accuracy {flags}")[1])
    truth, predicted, weights = *project, np.arange(300) % 4
    expected = [
        100 * sk.accuracy_score(truth[at::3], predicted[at::3], sample_weight=weights[at::3]) for at in range(3)
    ]
    assert {each["slice"]: each["value"] for each in result["slices"]} == pytest.approx(
        dict(zip("xyz", expected, strict=True))
    )
    assert result["intervals"]["accuracy"][0] < result["metrics"]["accuracy"] < result["intervals"]["accuracy"][1]


def test_kinds_of_model_and_data(command):
    np.savez("test.npz", x=np.eye(3, dtype=np.float32), y=[1, 2, 2])
    torch.export.save(torch.export.export(nn.ReLU(), (torch.eye(3),)), "net.pt2")
    for name, shade in [("dark/a", 0), ("dark/b", 255), ("light/c", 255)]:
        Path("images", name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), shade).save(f"images/{name}.png")
    for line in [
        "mine:instance mine:pair",
        "mine:instance mine:described --by site",
        "net.pt2 test.npz --target y --inputs x --class-names 1,2,3",
        "mine:brightness images",
    ]:
        assert command(f"run {line} -m accuracy")[1].splitlines()[:2] == ["metric      value", "accuracy  66.6667"]


def test_gate_compare_and_report(command):
    for name in ("weights", "bad"):
        assert command(f"run mine:net test.csv --checkpoint {name}.pt --save {name}.testnet")[0] == 0
    assert command("gate weights.testnet --baseline weights.testnet --max-drop accuracy=0 --min auc=0.6")[0] == 0
    flags = "--max-drop accuracy=1 --only-if-significant 0.95 --junit gate.xml --markdown gate.md --json"
    code, out, _ = command(f"gate bad.testnet --baseline weights.testnet {flags}")
    assert code == 1 and json.loads(out)["passed"] is False
    assert "<failure" in Path("gate.xml").read_text() and "The gate failed" in Path("gate.md").read_text()
    Path("pyproject.toml").write_text('[[tool.testnet.rule]]\nmetric = "accuracy"\nat_least = 50')
    assert [command(f"gate {name}.testnet")[0] for name in ("weights", "bad")] == [0, 1]
    (row,) = json.loads(command("compare bad.testnet weights.testnet -m accuracy --json")[1])["table"]
    assert row["difference"] == json.loads(out)["checks"][0]["difference"] < -30
    assert "observations broken" in command("compare bad.testnet weights.testnet --by target")[1]
    assert (
        command("report bad.testnet -o page.html --title Bad")[:2] == (0, "") and "Bad" in Path("page.html").read_text()
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run mine:fails test.csv -m acuracy", "Did you mean 'accuracy'"),
        ("run mine:fails gone.csv", "gone.csv', which does not exist"),
        ("run mine:fails test.csv --checkpoint gone.pt", "no such file"),
        ("run mine:fails test.csv --acceleration fast", "acceleration: expected one of"),
        ("run mine:fails test.csv --save test.csv", "also DATA, which would be lost"),
        ("run mine:fails test.csv --save out --report out", "also --save"),
        ("run mine:fails test.csv --save test.csv/out", "cannot be written"),
        ("run mine:fails mine:nothing", "a name in <module 'mine'"),
        ("run yours:net test.csv", "a module that can be imported"),
        ("run mine:needs test.csv", "needs no arguments"),
        ("run mine:forgets test.csv", "to return it"),
        ("run weights.pt test.csv", "a checkpoint"),
        ("run mine:instance test.csv --checkpoint test.csv", "test.csv: "),
        ("run mine:instance test.csv --target knd", "'knd'"),
        ("gate a.testnet", "--min, --max, --max-drop or --config"),
        ("gate a.testnet --min accuracy", "METRIC=VALUE"),
        ("gate a.testnet --min accuracy=nan", "a finite number"),
        ("gate a.testnet --max-drop accuracy=1", "baseline: expected an evaluation"),
        ("gate a.testnet --min accuracy=1 --baseline b.testnet", "not of the same data"),
        ("gate a.testnet --min accuracy=1 --only-if-significant 0.9", "applies to --max-drop"),
        ("gate cut.testnet --min accuracy=1 --junit old.xml", "cut off"),
        ("compare a.testnet test.csv", "cannot be read as a saved evaluation"),
        ("report a.testnet -o a.testnet", "would be lost"),
    ],
)
def test_bad_input_gets_one_message(command, line, message):
    Evaluation.from_scores([0.2, 0.9], [0, 1]).save("a.testnet")
    Evaluation.from_scores([0.2, 0.9], [1, 1]).save("b.testnet")
    Path("cut.testnet").write_bytes(Path("a.testnet").read_bytes()[:-30])
    Path("old.xml").write_text("earlier")
    code, out, err = command(line)
    assert (code, out) == (2, "") and message in err and len(err.splitlines()) == 1
    assert Path("old.xml").read_text() == "earlier"


@pytest.mark.parametrize("name", ["fails", "exits", "ends", "too_wide"])
def test_an_error_in_the_callers_code_shows_its_traceback(command, name):
    Path("old.testnet").write_text("earlier")
    code, out, err = command(f"run mine:{name} test.csv --save old.testnet")
    assert (code, out) == (2, "") and "Traceback" in err and Path("old.testnet").read_text() == "earlier"


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_earlier_files(project, stop):
    Path("old.testnet").write_text("earlier")
    line = [sys.executable, "-m", "testnet", "run", "mine:hangs", "test.csv", "--save", "old.testnet"]
    with subprocess.Popen(
        line, stderr=subprocess.PIPE, text=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        assert "waiting\n" in process.stderr
        process.send_signal(stop)
        assert process.wait(20) == 2 and process.stderr.read() == "Interrupted.\n"
    assert Path("old.testnet").read_text() == "earlier"


@pytest.mark.parametrize(
    ("line", "code"),
    [
        *((f"{name} --help", 0) for name in ("", "run", "gate", "compare", "report")),
        *((line, 2) for line in ("", "rn", "run", "gate x --min acuracy=1", "run a:b c:d --mini-batch-size 0")),
    ],
)
def test_help_and_usage_errors_load_no_torch(line, code):
    result = installed(line, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert (
        result.returncode == code and "typer" in result.stderr and not {"torch", "numpy"} & set(result.stderr.split())
    )
    assert code or f"  testnet {line.removesuffix('--help').lstrip()}" in result.stdout


def block():
    return nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))


@pytest.mark.parametrize("prefix", ["", "module.", "_orig_mod.", "module._orig_mod.", "model."])
@pytest.mark.parametrize("wrapped", [False, True])
def test_58_wrappers_in_a_checkpoints_keys(tmp_path, prefix, wrapped):
    saved = block()
    state = {prefix + name: value for name, value in saved.state_dict().items()}
    extras = {"epoch": 3, "best": np.float64(0.5), "args": argparse.Namespace(rate=1)}
    torch.save({"state_dict": state, **extras}, tmp_path / "a.ckpt")
    save_file(state, tmp_path / "a.safetensors")
    np.savez(tmp_path / "a.npz", **{name: value for name, value in state.items() if "tracked" not in name})
    for file in tmp_path.iterdir():
        net = block()
        load_checkpoint(nn.DataParallel(net) if wrapped else net, file)
        torch.testing.assert_close(net.state_dict(), saved.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: {name: state[name] for name in list(state)[1:]}, r"lacks \['0.weight'\]"),
        (lambda state: state | {"2.weight": torch.ones(1)}, r"has no \['2.weight'\]"),
        (lambda state: state | {"0.bias": torch.ones(3)}, "size mismatch for 0.bias"),
        (lambda state: {"model": state, "net": state}, "several sets"),
        (lambda state: {"epoch": 1}, "expected weights"),
        (lambda state: block(), "could run code"),
    ],
)
def test_58_a_checkpoint_that_does_not_fit(tmp_path, change, message):
    torch.save(change(block().state_dict()), tmp_path / "a.pt")
    with pytest.raises(TestnetError, match=message):
        load_checkpoint(block(), tmp_path / "a.pt")


def test_tied_weights_are_saved_once(tmp_path):
    saved, net = (nn.Sequential(nn.Embedding(5, 2), nn.Linear(2, 5)) for _ in range(2))
    for each in (saved, net):
        each[1].weight = each[0].weight
    save_model(saved, tmp_path / "a.safetensors")
    load_checkpoint(net, tmp_path / "a.safetensors")
    assert torch.equal(net[1].weight, saved[1].weight)


@needs_shared_data
def test_resnet_passes_against_itself_and_a_damaged_copy_fails(tmp_path):
    weights = dict(np.load(SHARED_DATA / "cifar10/resnet20.npz"))
    weights["linear.weight"][[3, 8]] *= 0.3
    np.savez(tmp_path / "damaged.npz", **weights)
    for name, file in (("good", SHARED_DATA / "cifar10/resnet20.npz"), ("bad", tmp_path / "damaged.npz")):
        flags = f"--checkpoint {file} --save {tmp_path / name} --json"
        line = f"run benchmarks.models:ResNet20 benchmarks.models:cifar_test {flags}"
        accuracy = json.loads(installed(line, cwd=ROOT).stdout)["metrics"]["accuracy"]
        assert (accuracy == pytest.approx(91.73, abs=0.02)) == (name == "good")
    flags = "--baseline good --max-drop accuracy=1 --by target"
    assert installed(f"gate good {flags}", cwd=tmp_path).returncode == 0
    result = installed(f"gate bad {flags}", cwd=tmp_path)
    named = [line.split("target = ")[1].split()[0] for line in result.stdout.splitlines() if line.startswith("FAILED")]
    assert result.returncode == 1 and named == ["cat", "ship"]


def test_every_config_counts(command):
    Evaluation.from_scores([0.2, 0.4], [0, 1]).save("a.testnet")
    for name, floor in (("strict", 90), ("lax", 10)):
        Path(f"{name}.toml").write_text(f'[[rule]]\nmetric = "accuracy"\nat_least = {floor}')
    assert command("gate a.testnet --config strict.toml --config lax.toml")[0] == 1


def test_outputs_spare_the_inputs_and_stay_where_they_were_named(command):
    Path("images/cat").mkdir(parents=True)
    Path("images/cat/a.png").write_text("picture")
    for output in ("images/cat/a.png", "mine.py"):
        assert "would be lost" in command(f"run mine:instance images --report {output}")[2]
    Path("mine.py").write_text(f"{CODE}\nos.chdir('images')")
    here = Path.cwd()
    assert command("run mine:instance mine:pair --save run.testnet --output-kind logits")[0] == 0
    assert (here / "run.testnet").exists()


def test_a_model_file_that_refuses_the_data_gets_one_message(command):
    torch.export.save(torch.export.export(nn.Linear(5, 3), (torch.ones(4, 5),)), "net.pt2")
    code, _, err = command("run net.pt2 test.csv")
    assert code == 2 and "net.pt2 refuses the data" in err and "(4, 2)" in err and "Traceback" not in err


def test_every_path_may_start_at_home(project, monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    assert (
        main(["run", "mine:net", "~/test.csv", "--checkpoint=~/weights.pt", "--save=~/new", "--report=~/a.html"]) == 0
    )
    assert main(["gate", "~/new", "--baseline=~/new", "--max-drop", "accuracy=0"]) == 0
    assert Path("a.html").exists() and not Path("~").exists()
