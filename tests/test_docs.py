"""The examples of each page run in order, and print what their `# →` comments say.

A block whose first line is a file's name becomes that file, and lines that start with `testnet` or `torchrun` run.
"""

import inspect
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import testnet
from testnet import classifier, datastores, metrics
from testnet.cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text()]


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    scope = {}
    for language, block in blocks(page):
        if name := re.match(r"# (\w+\.\w+)\n", block):
            Path(name[1]).write_text(block)
        elif language == "python":
            exec(compile(block, page.name, "exec"), scope)
            for test in re.findall(r"^def (test_\w+)", block, re.MULTILINE):
                scope[test]()
        for line in re.findall(r"^testnet (.*)", block, re.MULTILINE) if language == "sh" else ():
            assert main(shlex.split(line, comments=True)) == 0, line
        for line in re.findall(r"^torchrun (.*)", block, re.MULTILINE):
            subprocess.run([sys.executable, "-m", "torch.distributed.run", *line.split()], check=True, timeout=120)
        printed = capsys.readouterr().out.splitlines()
        assert [line for line in re.findall(r"# → (.*)", block) if line not in printed] == []


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_the_workflow():
    (workflow,) = (block for language, block in blocks(ROOT / "docs/gates.md") if language == "yaml")
    subprocess.run(["actionlint", "-"], input=workflow, text=True, check=True)


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / link).exists(), f"{page.name}: {link}"


@pytest.mark.parametrize("module", [testnet, metrics, datastores, classifier], ids=lambda module: module.__name__)
def test_public_names_have_examples_and_their_members_docstrings(module):
    public = {name: getattr(module, name) for name in module.__all__}
    assert [name for name, each in public.items() if ">>>" not in each.__doc__] == []
    for kind in [each for name, each in public.items() if inspect.isclass(each) and not name.endswith("Metric")]:
        members = inspect.getmembers(kind, lambda each: inspect.isfunction(each) or isinstance(each, property))
        assert [name for name, each in members if name[0] != "_" and not inspect.getdoc(each)] == []
        assert all(inspect.signature(each) for name, each in members if name[0] != "_" and callable(each))


def test_signatures_show_the_options():
    for name in ("testnet", "minibatchpredict", "evaluate"):
        parameters = inspect.signature(getattr(testnet, name)).parameters
        assert parameters["sequence_length"].default == "exact" and ("weights" in parameters) == (name[0] != "m")
    assert inspect.signature(testnet.fitcnet).parameters["iteration_limit"].default == 1000
    assert inspect.signature(testnet.metrics.FScoreMetric).parameters["beta"].default == 1


def test_the_demo_learns(capsys):
    runpy.run_path(str(ROOT / "examples/digits.py"), run_name="__main__")
    assert float(capsys.readouterr().out.splitlines()[-1].split()[0]) > 95


def test_the_job_example(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    runpy.run_module("examples.job")
    assert testnet.Evaluation.load("out/digits.testnet").metrics("accuracy")["value"].item() > 95
    assert "Digits" in Path("out/digits.html").read_text()


def test_the_classifier_example(capsys, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path / "picture.png")])
    runpy.run_path(str(ROOT / "examples/classifier.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) < 0.15 and (tmp_path / "picture.png").exists()
