"""Plots, and the page."""

import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from examples.reports import REPORTS
from testnet import Evaluation, compare
from testnet.analysis.fitting import fitting_analyses
from tests.helpers import needs_shared_data

from_scores = Evaluation.from_scores
NAMES = ["<script>document.title='x'</script>", "$\\frac{$", "_кошка"]
BROWSER = shutil.which("chromium") or shutil.which("chromium-browser")
PROBE = """<iframe src="report.html" width="1000" height="800"></iframe><script>
onload = () => {
  const page = frames[0].document, root = page.documentElement;
  document.body.textContent = JSON.stringify({
    title: page.title, text: page.body.innerText, scripts: page.scripts.length,
    images: [...page.images].map(image => image.naturalWidth), overflow: root.scrollWidth - root.clientWidth,
  });
};
</script>"""


def _evaluation(task):
    rng = np.random.default_rng(0)
    scores, options = rng.normal(size=(200, 3)), {"metadata": {NAMES[1]: rng.choice(NAMES, 200)}, "task": task}
    options["ids"] = [f"{NAMES[at % 3]} {at}" for at in range(200)]
    noisy = scores + rng.normal(size=scores.shape)
    if task == "binary":
        return from_scores(scores[:, 0], noisy[:, 0] > 0, class_names=NAMES[:2], **options)
    targets = {"multiclass": np.array(NAMES)[noisy.argmax(1)], "multilabel": pd.DataFrame(noisy > 0, columns=NAMES)}
    return from_scores(scores, targets.get(task, pd.DataFrame(noisy, columns=NAMES)), **options)


TASKS = ["binary", "multiclass", "multilabel", "forecasting"]


@pytest.mark.parametrize("task", TASKS)
def test_every_analysis_that_fits_has_a_plot(task):
    evaluation = _evaluation(task)
    for name in set(fitting_analyses(evaluation._record)) - {"edge", "loss"}:
        options = {"class_name": NAMES[1]} if name in ("binary_tests", "rates", "profit", "best_threshold") else {}
        ax = Figure().subplots()
        assert getattr(evaluation.plot, name)(*(1, 2) * (name == "profit"), ax=ax, **options) is ax
        ax.figure.draw_without_rendering()  # a name that was read as a formula would fail here
        assert ax.has_data(), name


def test_plots_show_the_tables():
    evaluation = _evaluation("multiclass")
    ax = evaluation.plot.roc(Figure().subplots(), class_name=NAMES[2])
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), evaluation.roc(NAMES[2]).iloc[:, 1:])
    assert ax.get_legend().get_texts()[0].get_text().startswith(NAMES[2])
    ax = evaluation.plot.confusion_matrix(Figure().subplots())
    assert [int(text.get_text()) for text in ax.texts] == evaluation.confusion_matrix().to_numpy().ravel().tolist()


def test_a_thinned_curve_keeps_its_area():
    rng = np.random.default_rng(0)
    labels = rng.random(100_000) < 0.0005
    evaluation = from_scores(rng.normal(size=100_000) + 4 * labels, labels)
    recall, precision = evaluation.plot.precision_recall(Figure().subplots()).lines[0].get_data()
    assert len(recall) < 3000
    assert np.diff(recall) @ precision[1:] == pytest.approx(
        evaluation.precision_recall().attrs["average_precision"], abs=0.005
    )


def test_summaries_escape_names():
    evaluation = _evaluation("multiclass")
    assert "200 observations" in evaluation._repr_html_() and '<th class="number">low</th>' in evaluation._repr_html_()
    assert "&lt;script&gt;" in compare(evaluation, evaluation, by="target")._repr_html_()


@pytest.mark.parametrize(("count", "classes"), [(1_000_000, 2), (5000, 1000)])
def test_the_page_stays_small(count, classes):
    rng = np.random.default_rng(0)
    page = from_scores(rng.standard_normal((count, classes), np.float32), rng.integers(classes, size=count)).to_html()
    assert len(page) < 1_000_000 and page.count("<tr>") < 150


@pytest.mark.skipif(not BROWSER, reason="Chromium is not installed")
@pytest.mark.parametrize("task", TASKS)
def test_the_page_in_a_browser(task, tmp_path):
    page = _evaluation(task).to_html(tmp_path / "report.html", title=NAMES[0])
    assert all(address.startswith(("data:", "#")) for address in re.findall(r'(?:src|href)="([^"]*)', page))
    (tmp_path / "probe.html").write_text(PROBE)
    flags = "--headless --disable-gpu --no-first-run --disable-background-networking --disable-component-update"
    command = [BROWSER, *flags.split(), *["--no-sandbox"] * (os.geteuid() == 0), "--allow-file-access-from-files"]
    command += [f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", (tmp_path / "probe.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    seen = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))
    assert (seen["title"], seen["scripts"], seen["overflow"]) == (NAMES[0], 0, 0)
    assert len(seen["images"]) >= 7 and all(seen["images"])
    assert all(name in seen["text"] for name in NAMES)


@needs_shared_data
@pytest.mark.parametrize(
    ("name", "metric", "low", "high"),
    [
        ("cifar", "accuracy", 91.725, 91.735),
        ("breast_cancer", "auc", 0.98, 1),
        ("airfoil", "rsquared", 0.8, 1),
        ("airline", "rsquared", 0.9, 1),
    ],
)
def test_the_examples(name, metric, low, high, tmp_path):
    assert low < REPORTS[name](tmp_path / "report.html").metrics(metric)["value"].item() < high
    assert (tmp_path / "report.html").read_text().count("<figure>") == 24 * (name == "cifar")
