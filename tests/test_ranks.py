"""Real runs under torchrun, on loopback. The checks themselves are in ranks_program.py."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from testnet import Evaluation, TestnetError, testnet
from testnet.cli.main import main
from testnet.core.sharing import Share

ROOT = Path(__file__).parents[1]
CHECKS = re.findall(r"^def (check_\w+)", (ROOT / "tests/ranks_program.py").read_text(), re.MULTILINE)


def torchrun(ranks, *line, cwd=ROOT, gpus=False):
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    variables = os.environ | ({} if gpus else {"CUDA_VISIBLE_DEVICES": ""})
    options = {"capture_output": True, "text": True, "timeout": 200, "env": variables}
    result = subprocess.run([*launch, f"--nproc-per-node={ranks}", *map(str, line)], cwd=cwd, **options)
    assert result.returncode == 0, result.stderr[-4000:]
    return result


GROUPS = [(2, "gloo"), (3, "none"), pytest.param((2, "nccl"), marks=pytest.mark.cuda)]


@pytest.fixture(scope="module", params=GROUPS, ids=str)
def outcomes(request, tmp_path_factory):
    (ranks, group), folder, rng = request.param, tmp_path_factory.mktemp("ranks"), np.random.default_rng(0)
    for at in range(41):
        (own := folder / "images" / "ab"[at % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(8, 8, 3), dtype=np.uint8)).save(own / f"{at}.png")
    torchrun(ranks, "-m", "tests.ranks_program", folder, group, gpus=group == "nccl")
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(ranks)]


@pytest.mark.parametrize("check", CHECKS)
def test_on_every_rank(outcomes, check):
    failures = [each[check] for each in outcomes if each[check]]
    assert not failures, "\n".join(failures)


def test_the_command(tmp_path):
    np.savez(tmp_path / "test.npz", x=np.eye(3, dtype="f")[[0, 1, 2, 0, 1]] * 4, y=[0, 1, 2, 0, 2])
    flags = "--target y --distributed --progress --json --save run.testnet".split()  # noqa: SIM905
    result = torchrun(2, "-m", "testnet", "run", "torch.nn:Identity", "test.npz", *flags, cwd=tmp_path)
    assert (
        json.loads(result.stdout)["metrics"]["accuracy"] == 80 and "3/3" in result.stderr and "2/2" not in result.stderr
    )
    assert Evaluation.load(tmp_path / "run.testnet").info["ranks"] == 2


LEAVING = """
import os, time, pytest, torch
from testnet import testnet
from testnet.engine import wire

def metric(y, t):
    if os.environ["RANK"] == "0":
        raise KeyboardInterrupt
    time.sleep(2)
    return 0

wire._PATIENCE_SECONDS = 0.5
call = lambda: testnet(torch.nn.Identity(), torch.eye(2), [0, 1], metric, mini_batch_size=1, distributed=True)
with pytest.raises((KeyboardInterrupt, RuntimeError), match="rank 0 failed"):
    call()
with pytest.raises(RuntimeError, match="earlier call broke off"):
    call()
time.sleep(4 * (os.environ["RANK"] == "0"))
"""


def test_a_rank_that_did_not_wait_for_the_others_ends_their_call_and_refuses_the_next(tmp_path):
    (tmp_path / "job.py").write_text(LEAVING)
    torchrun(2, "job.py", cwd=tmp_path)


def test_the_command_names_a_rank_whose_factory_fails(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("RANK", "1")
    np.savez(tmp_path / "test.npz", x=np.eye(3), y=[0, 1, 2])
    assert main(["run", "torch.nn:Linear", str(tmp_path / "test.npz"), "--distributed"]) == 2
    assert "rank 1 failed" in capfd.readouterr().err


@pytest.mark.parametrize("strict", [False, True])
def test_shares_cover_every_observation_once(strict):
    for count, size, unit in np.ndindex(70, 5, 4):
        spans = [Share(rank, size + 1, unit + 1, strict).of(count + 1) for rank in range(size + 1)]
        assert [row for each in spans if not each.idle for row in each.rows] == list(range(count + 1))
        assert not spans[0].idle and not (strict and any(each.rows.start % (unit + 1) for each in spans))


def test_without_ranks(monkeypatch):
    monkeypatch.delenv("RANK", raising=False)
    with pytest.raises(TestnetError, match="torchrun"):
        testnet(torch.nn.Identity(), torch.eye(2), [0, 1], "accuracy", distributed=True)
