"""Making an evaluation, and keeping it."""

import json
import os
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn import metrics as sk
from torch import nn
from torch.utils.data import DataLoader

from testnet import Evaluation, Network, TestnetError, compare, evaluate, minibatchpredict, testnet
from testnet.engine import builtin
from tests.helpers import Lambda

from_scores = Evaluation.from_scores
SAVED = Path(__file__).parent / "saved"
TAGS = ["O", "B-X", "I-X"]


def _workloads():
    generator = torch.Generator().manual_seed(0)

    def normal(*shape):
        return torch.randn(shape, generator=generator)

    def classes(count, *shape):
        return torch.randint(count, shape, generator=generator)

    lengths = [3 + at % 7 for at in range(40)]
    tokens = [classes(3, size).index_fill(0, torch.tensor(0), -100) for size in lengths]
    counts, values = ["accuracy", "fscore", "iou", "crossentropy", "brier"], ["rmse", "mae", "max-error", "huber"]
    return {
        "binary": (nn.Linear(4, 1), normal(90, 4), classes(2, 90).float(), {}, [*counts, "ece", "edge"]),
        "multiclass": (nn.Linear(4, 7), normal(90, 4), classes(7, 90), {}, [*counts, "top5-accuracy", "perplexity"]),
        "multilabel": (nn.Linear(4, 3), normal(90, 4), classes(2, 90, 3), {}, ["accuracy", "fscore", "brier"]),
        "pixels": (nn.Conv2d(3, 4, 1), normal(20, 3, 6, 5), classes(4, 20, 6, 5), {}, [*counts, "ece"]),
        "masks": (
            nn.Conv2d(3, 2, 1),
            normal(20, 3, 6, 5),
            classes(2, 20, 2, 6, 5),
            {},
            ["dice", "binary-crossentropy"],
        ),
        "tokens": (
            nn.Linear(4, 3),
            [normal(size, 4) for size in lengths],
            tokens,
            {"class_names": TAGS},
            [*counts, "entity-fscore"],
        ),
        "values": (nn.Linear(4, 2), normal(90, 4), normal(90, 2), {}, [*values, "rsquared"]),
        "depth": (nn.Conv2d(3, 1, 1), normal(20, 3, 6, 5), normal(20, 1, 6, 5), {}, [*values, "rsquared"]),
        "wide": (nn.Linear(4, 40), normal(90, 4), normal(90, 40), {}, values),
    }


@pytest.mark.parametrize("name", _workloads())
def test_kept_condensed_and_saved_evaluations_agree_with_testnet(name, tmp_path, monkeypatch):
    monkeypatch.setattr(builtin, "BLOCK_ELEMENTS", 100)
    net, x, targets, options, metrics = _workloads()[name]
    weights, half = np.arange(len(x)) % 3, np.arange(len(x)) % 2
    kept = evaluate(net, x, targets, weights=weights, **options)
    torch.testing.assert_close(kept.scores, minibatchpredict(net, x))
    for limit in (True, 300, False):
        evaluate(net, x, targets, weights=weights, keep_scores=limit, MiniBatchSize=7, **options).save(tmp_path / "e")
        loaded = Evaluation.load(tmp_path / "e")
        expected = testnet(net, x, targets, metrics, weights=weights, **options)
        np.testing.assert_allclose(loaded.metrics(metrics)["value"], expected, rtol=1e-5)
        table = loaded.metrics(metrics, by=half, interval=0.95)
        expected = testnet(net, x, targets, metrics, weights=weights * half, **options)
        np.testing.assert_allclose(table.loc[1, "value"], expected, rtol=1e-5)
        np.testing.assert_allclose(table, kept.metrics(metrics, by=half, interval=0.95), rtol=1e-4, atol=1e-6)
        pd.testing.assert_frame_equal(loaded.observations, kept.observations, atol=1e-5)
        assert compare(loaded, kept).broken.empty
    assert "<h2>Worst" in loaded.to_html()


def test_what_needs_the_scores_says_so():
    evaluation = evaluate(nn.Linear(2, 1), torch.randn(9, 2), torch.arange(9) % 2, keep_scores=False)
    assert evaluation.binary_tests()["accuracy"] == pytest.approx(evaluation.observations["correct"].mean())
    for needy in (
        evaluation.roc,
        lambda: evaluation.scores,
        lambda: evaluation.metrics("auc"),
        lambda: evaluation.rates(0.3),
    ):
        with pytest.raises(TestnetError, match="keep_scores=True"):
            needy()


@pytest.mark.parametrize(
    ("scores", "targets", "options", "task"),
    [
        ([0.2, 0.7], [0.0, 1.0], {}, "binary"),
        ([0.2, 0.7], [0.0, 1.0], {"task": "regression"}, "regression"),
        ([0.2, 0.7], [0.1, 0.9], {}, "regression"),
        ([0.2, 0.7], [1, 2], {"class_names": [1, 2]}, "binary"),
        ([3.2, 0.7, 5], [3, 1, 4], {}, "regression"),
        ([[2.0, 0, 1]], [[0.5, 0.25, 0.25]], {}, "multiclass"),
        ([[2.0, 0, 1]], [[1, 0, 1]], {}, "multilabel"),
        ([[2.0, 0, 1]], [[1, 0, 0]], {"Task": "Multilabel"}, "multilabel"),
        ([0, 1, 1], [0, 1, 0], {}, "binary"),
        ([0, 2, 1], [0, 1, 2], {"task": "multiclass"}, "multiclass"),
    ],
)
def test_the_task_is_told(scores, targets, options, task):
    assert from_scores(scores, targets, **options).task == task


@pytest.mark.parametrize(("scores", "targets"), [([0.2, 0.7], [1, 2]), ([0.2, 0.7], [-1, 1]), ([0, 2, 1], [0, 1, 2])])
def test_an_open_task_is_asked_for(scores, targets):
    with pytest.raises(TestnetError, match="task="):
        from_scores(scores, targets)


def test_predicted_labels():
    predicted, truth = np.random.default_rng(0).integers(1, 5, (2, 6, 7, 8))
    matrix = from_scores(predicted, truth, task="multiclass").confusion_matrix()
    np.testing.assert_array_equal(matrix, sk.confusion_matrix(truth.ravel(), predicted.ravel()))
    assert list(matrix) == [1, 2, 3, 4]
    named = from_scores(pd.Series(["b", "c", "a"]), ["b", "a", "a"], class_names=list("cba"))
    assert named.observations["prediction"].tolist() == ["b", "c", "a"]


def test_a_tables_columns_describe_the_observations():
    frame = pd.DataFrame(
        {"name": list("pqrs"), "x": [2.0, -1, 1, -3], "loss": list("aabb"), "y": [1, 0, 0, 0]}, index=[7, 7, 3, 1]
    )
    evaluation = evaluate(nn.Identity(), frame, "y", ids="name", metadata=["loss"], groups="loss")
    frame.loc[:, "x"] = 0.0
    table = evaluation.observations
    assert table[["id", "prediction", "x", "loss_data", "group"]].iloc[2].tolist() == ["r", 1, 1, "b", "b"]
    np.testing.assert_allclose(table["loss"], np.log1p(np.exp([-2, -1, 1, -3])))
    np.testing.assert_allclose(table["confidence"], 1 / (1 + np.exp([-2, -1, -1, -3])))
    table["target"] = 5
    assert evaluation.misclassified()["target"].tolist() == [0]


def test_entries_of_shuffled_items_stay_with_their_observations():
    items = [{"x": torch.tensor([at - 4.5]), "label": at % 2, "who": f"n{at}", "number": at} for at in range(10)]
    loader = DataLoader(items, 3, shuffle=True)
    table = evaluate(nn.Identity(), loader, ids="who", metadata=["number"]).observations
    assert (table["id"] == "n" + table["number"].astype(str)).all()
    assert table["prediction"].tolist() == (table["number"] > 4).tolist()
    with pytest.raises(TestnetError, match="ids: they cannot be passed apart"):
        evaluate(nn.Identity(), loader, ids=range(10), metadata=["who", "number"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ids": [1, 2]}, "each of the 3 observations"),
        ({"groups": ["a", None, "b"]}, "observation 1"),
        ({"metadata": ["site"]}, "a column of the data"),
        ({"metadata": np.ones(3)}, "a DataFrame"),
        ({"task": "ranking"}, "task"),
        ({"task": "binary"}, "one or two output channels"),
        ({"keep_scores": "all"}, "keep_scores"),
        ({"weights": [0, 0, 1], "ignore_index": 2}, "at least one case"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(TestnetError, match=message):
        evaluate(nn.Linear(2, 3), torch.ones(3, 2), [0, 1, 2], **options)


def test_one_of_several_outputs_and_a_custom_metric():
    net = Network(Lambda(lambda _, x: (x, x.sum(1))), output_names=["kind", "size"])
    x, labels = torch.randn(30, 3), torch.arange(30) % 3
    with pytest.raises(TestnetError, match="network_output"):
        evaluate(net, x, (labels, x.sum(1)))
    table = evaluate(net, x, (labels, x.sum(1)), network_output="kind").metrics(
        nn.functional.cross_entropy, by=labels > 0
    )
    assert table["value"].iloc[1] == pytest.approx(
        nn.functional.cross_entropy(x[labels > 0], labels[labels > 0]).item()
    )


def test_images_keep_their_files_and_the_worst_their_thumbnails(tmp_path):
    for at in range(60):
        (folder := tmp_path / "a" / ["dark", "light"][at % 2]).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (200, 100), (4 * at, 0, 0)).save(folder / f"{at}.png")
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    net = Network(Lambda(lambda _, x: 9 * x[:, 0].mean((1, 2)) - 4), output_kind="logits")
    first, second = evaluate(net, tmp_path / "a"), evaluate(net, tmp_path / "b")
    worst = first.observations.nlargest(24, "loss")
    assert Path(worst["file"].iloc[0]).name == "58.png"
    assert set(first._record.thumbnails) == set(worst.index)
    assert first._record.thumbnails[worst.index[0]].shape == (48, 96, 3)
    assert compare(first, second).fixed.empty
    page = first.to_html()
    assert "dark/58.png" in page and str(tmp_path) not in page


def test_metadata_survives_a_file(tmp_path):
    metadata = pd.DataFrame(
        {
            "day": pd.to_datetime(["2020-01-01", None], utc=True),
            "band": pd.cut([1, 5], 2),
            "mixed": [1, "a"],
            "month": pd.period_range("2020-01", periods=2, freq="M"),
            "kind": pd.Categorical([1, "a"]),
            "sparse": pd.arrays.SparseArray([0, 1.5]),
            "half": np.ones(2, np.float16),
            3: pd.array([1, None]),
            "text": ["é", None],
        }
    )
    evaluation = from_scores([0.2, 0.7], [True, False], metadata=metadata, ids=[(1, 2), (3, 4)])
    evaluation.save(tmp_path / "new" / "e.testnet")
    loaded = Evaluation.load(tmp_path / "new" / "e.testnet")
    pd.testing.assert_frame_equal(loaded.observations, evaluation.observations)
    assert loaded.info == evaluation.info


@pytest.mark.parametrize("name", ["evaluation-1.testnet", "evaluation-1-condensed.testnet"])
def test_files_of_version_1(name):
    """Outputs 4 × the eye's rows 0 1 2 2, targets a b c a, weights 1 1 1 3."""
    evaluation = Evaluation.load(SAVED / name)
    values = evaluation.metrics(["accuracy", "crossentropy", "ece", "edge"])["value"]
    total = np.exp(4) + 2
    np.testing.assert_allclose(values, [50, np.log(total) - 2, np.exp(4) / total - 0.5, 0], atol=1e-6)
    assert evaluation.misclassified()[["id", "target", "prediction", "site"]].to_numpy().tolist() == [
        ["z", "a", "c", "south"]
    ]
    assert evaluation.to_html().count("<figure>") == 4
    same = from_scores(4 * np.eye(3)[[0, 1, 2, 2]], list("abca"), weights=[1, 1, 1, 3])
    assert compare(same, evaluation, "accuracy").table["difference"].item() == 0


def test_bad_files_are_clear_errors(tmp_path):
    whole, path = (SAVED / "evaluation-1.testnet").read_bytes(), tmp_path / "e"
    flipped = bytearray(whole)
    flipped[whole.index(b"NUMPY") + 135] ^= 1
    for content, message in [(whole[:-99], "cut off"), (b"", "empty"), (b"a,b", "another format"), (flipped, "CRC")]:
        path.write_bytes(content)
        with pytest.raises(TestnetError, match=message):
            Evaluation.load(path)
    torch.save({}, path)
    with pytest.raises(TestnetError, match="another program"):
        Evaluation.load(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("testnet.json", json.dumps({"kind": "evaluation", "version": 2}))
    with pytest.raises(TestnetError, match="Upgrade testnet"):
        Evaluation.load(path)


@pytest.mark.parametrize(
    ("fault", "raised"), [(OSError(28, "No space left"), TestnetError), (KeyboardInterrupt(), KeyboardInterrupt)]
)
def test_a_failed_save_leaves_the_earlier_file(tmp_path, monkeypatch, fault, raised):
    def fail(descriptor):
        raise fault

    (tmp_path / "e").write_text("earlier")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(raised):
        from_scores([0.2, 0.7], [0, 1]).save(tmp_path / "e")
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("e", "earlier")]


@pytest.mark.parametrize(
    ("scores", "labels"),
    [
        (pd.DataFrame({"fraud": [0.9, 0.1]}), ["fraud", "ok"]),
        (pd.Series([0.9, 0.1], name="fraud"), ["fraud", "ok"]),
        (pd.Series([0.1, 0.9], name="ok"), ["fraud", "ok"]),
        (pd.DataFrame({True: [0.9, 0.1], False: [0.1, 0.9]}), [True, False]),
        (pd.DataFrame({"1": [0.9, 0.1], "0": [0.1, 0.9]}), [1, 0]),
        (pd.DataFrame({"cat": [0.1, 0.9], "dog": [0.9, 0.1]}), [1, 0]),
    ],
)
def test_columns_of_scores_pair_by_name(scores, labels):
    assert from_scores(scores, labels).metrics("accuracy")["value"].item() == 100


@pytest.mark.parametrize(
    ("scores", "targets"),
    [
        ({"p_ok": [0.1, 0.9], "p_fraud": [0.9, 0.1]}, ["fraud", "ok"]),
        ({"b": [100.5, 200], "a_pred": [1.5, 2]}, pd.DataFrame({"a": [1.5, 2], "b": [100.5, 200]})),
    ],
)
def test_columns_that_may_be_in_another_order_are_refused(scores, targets):
    with pytest.raises(TestnetError, match="expected columns named"):
        from_scores(pd.DataFrame(scores), targets)


@pytest.mark.parametrize("labels", [["a", "b", "b"], [0, 1, 1]])
def test_predicted_labels_get_no_metrics_of_scores_by_default(labels):
    assert from_scores(labels, labels).metrics().index.tolist() == ["accuracy", "precision", "recall", "fscore"]


def test_half_precision_and_ragged_metadata():
    scores = np.linspace(0.01, 0.99, 200)
    metadata = {"size": scores.astype(np.float16), "tags": [["a"], ["a", "b"]] * 100}
    evaluation = from_scores(scores, np.arange(200) % 2, metadata=metadata)
    assert evaluation.weak_slices().empty
    assert evaluation.metrics("accuracy", by="tags")["count"].tolist() == [100, 100]


def test_the_default_limit_keeps_scores_that_are_smaller_than_their_statistics(monkeypatch):
    for module in ("analysis.keeping", "api.passes"):
        monkeypatch.setattr(f"testnet.{module}.DEFAULT_LIMIT", 100)
    kept = [Evaluation.from_scores(torch.randn(50, n), torch.arange(50) % 3).info["scores_kept"] for n in (32, 33)]
    assert kept == [True, False]
