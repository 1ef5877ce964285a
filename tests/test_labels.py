import numpy as np
import pandas as pd
import pytest
import torch
from pytest import approx
from torch import nn
from torch.nn import functional as F

from testnet import Network, TestnetError, dlarray, onehotencode, scores2label, testnet
from testnet.metrics import AccuracyMetric, RecallMetric
from tests.helpers import one_hot_scores, score

SCORES = one_hot_scores([0, 1, 2, 2], 3)


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        (["a", "b", "c", "c"], None),
        (np.array([b"a", b"b", b"c", b"c"]), None),
        (pd.Series(["c", "a", "b", "b"], index=[9, 8, 7, 6]), ["c", "a", "b"]),
        (pd.Categorical(["z", "y", "x", "x"], categories=["z", "y", "x"]), None),
        (pd.Series(["z", "y", "x", "x"], dtype="category"), np.array(["z", "y", "x"])),
        (pd.Categorical([5, 6, 7, 7], categories=[7, 6, 5, 4]), [5, 6, 7]),
        (["7", "8", "9", "9"], range(7, 10)),
        ([30, 10, 20, 20], [30, 10, 20]),
        ([2, 1, 0, 0], torch.tensor([2, 1, 0])),
        ([1.0, 2.0, 3.0, 3.0], range(1, 4)),
        ((0, 1, 2, 2), {"x": 0, "y": 1, "z": 2}.keys()),
        (pd.Series([0, 1, 2, 2], dtype="Int64"), None),
    ],
)
def test_labels_of_every_kind(labels, names):
    assert score(SCORES, labels, "accuracy", class_names=names) == 100
    assert testnet(Network(nn.Identity(), class_names=names), SCORES, labels, "accuracy") == 100


@pytest.mark.parametrize(
    ("labels", "names", "message"),
    [
        (["a", "a", "c", "c"], None, "labels of 3 classes.*class_names"),
        (["1", "2", "10", "10"], None, r"\('1', '10', '2'\) by text.*\('1', '2', '10'\) by number"),
        (["a", "b", "c", "d"], ["a", "b", "c"], "'d' at observation 3"),
        (["a", "b", None, "c"], None, "missing one at observation 2"),
        (["a", "b", float("nan"), "c"], None, "missing one at observation 2"),
        ([0, 1, 2, 2], ["a", "b"], "expected 3 names"),
        ([0, 1, 2, 2], {"a", "b", "c"}, "in order"),
        ([0, 1, 2, -1], None, "ignore_index=-1"),
        ([0, 0.5, 1, 2], None, "0.5 at observation 1"),
        ([True, False, True, True], None, "labels of 3 classes"),
        ([1, 2, 3, 4], range(1, 4), "4 at observation 3"),
        (np.ma.array([0, 1, 2, 2], mask=[0, 1, 0, 0]), None, "missing one at observation 1"),
        (2 * np.eye(3)[[0, 1, 2, 2]], None, "from 0 to 1"),
    ],
)
def test_bad_labels(labels, names, message):
    with pytest.raises(TestnetError, match=message):
        score(SCORES, labels, "accuracy", class_names=names)


def test_missing_names_can_be_skipped():
    assert score(SCORES, pd.Series(["a", "b", pd.NA, "c"]), "accuracy", missing_targets="skip") == 100


def test_the_second_class_is_positive():
    logits = np.array([-2.0, 3.0, 3.0])
    for labels, names in [
        (["no", "yes", "no"], None),
        (["z", "a", "z"], ["z", "a"]),
        ([False, True, False], ["n", "p"]),
        ([-1, 1, -1], [-1, 1]),
    ]:
        assert list(score(logits, labels, ["precision", "recall"], class_names=names)) == [0.5, 1]
    assert score(logits, [True, False, True], "recall", class_names=[True, False]) == 1
    assert score(logits, ["no", "yes", "no"], RecallMetric(class_name="no")) == 0.5


def test_soft_targets():
    logits, soft = torch.randn(30, 4), torch.randn(30, 4).softmax(1)
    expected = [F.cross_entropy(logits, soft), 100 * (logits.argmax(1) == soft.argmax(1)).double().mean()]
    assert score(logits, soft, ["crossentropy", "accuracy"]) == approx([float(each) for each in expected])


def test_ignore_index():
    scores = one_hot_scores([0, 0, 0, 0], 3)
    assert score(scores, [0, -100, 0, 1], "accuracy") == approx(200 / 3)
    assert score(scores, [0, 255, 2, 1], "accuracy", ignore_index=[255, 2]) == 50
    assert score(scores, ["a", "b", "c", "c"], "accuracy", ignore_index=2) == 50
    assert score(scores, np.eye(3)[[0, 1, 2, 2]], "accuracy", ignore_index=2) == 50
    assert score(scores, [1, 0, 0, 2], "accuracy", ignore_index=0, class_names=range(1, 4)) == 50
    assert score(np.ones(3) * 2, [1.0, 255.0, 0.0], "accuracy", ignore_index=255) == 50
    assert score(np.full((2, 2), 2.0), [[1, -100], [1, 0]], "accuracy") == approx(200 / 3)
    assert list(score(np.zeros(2), [-100, 0], ["mae", F.l1_loss])) == [50, 50]
    with pytest.raises(TestnetError, match="at least one case"):
        score(scores, [-100] * 4, "accuracy")


def test_multilabel_is_decided_by_all_the_targets():
    logits, targets = -torch.ones(300_000, 3), F.one_hot(torch.arange(300_000) % 3)
    assert score(logits, targets, "accuracy") == approx(100 / 3)
    assert score(logits, targets, AccuracyMetric(classification_mode="multilabel")) == approx(200 / 3)
    targets[-1] = 0
    assert score(logits, targets, "accuracy") == approx(100 * 600_001 / 900_000)
    for metric in ("top2-accuracy", "edge", AccuracyMetric(classification_mode="single-label")):
        with pytest.raises(TestnetError, match="multilabel"):
            score(logits, targets, metric)


def test_imperfect_one_hot_rows_do_not_turn_multilabel_in_silence():
    logits, targets = 3 * torch.eye(4), torch.eye(4).roll(1, 0)
    assert score(logits, 0.98 * targets, "accuracy") == 0
    with pytest.raises(TestnetError, match="about 1"):
        score(logits, 0.8 * targets, "accuracy")
    assert score(logits, 0.8 * targets, AccuracyMetric(classification_mode="single-label")) == 0
    targets[0] = 0
    with pytest.raises(TestnetError, match="softmax"):
        testnet(nn.Softmax(1), logits, targets, "accuracy")


def test_onehotencode():
    assert onehotencode([2, 0]).tolist() == [[0, 0, 1], [1, 0, 0]]
    assert onehotencode(np.array([["b"], ["a"]])).tolist() == [[0, 1], [1, 0]]
    assert onehotencode(np.array([["b", "a", "a"]]), 0).tolist() == [[0, 1, 1], [1, 0, 0]]
    assert onehotencode([1, 2], ClassNames=range(1, 4)).tolist() == [[1, 0, 0], [0, 1, 0]]
    assert np.isnan(onehotencode(["a", None, "b"])[1]).all()
    masks = torch.randint(3, (2, 4, 5))
    assert torch.equal(onehotencode(masks, axis=1), F.one_hot(masks).movedim(-1, 1).float())
    with pytest.raises(TestnetError, match="'x' at observation 1"):
        onehotencode(["a", "x"], class_names=["a", "b"])


def test_scores2label():
    assert scores2label(SCORES).tolist() == [0, 1, 2, 2]
    assert scores2label(dlarray(SCORES.T, "CB"), ["a", "b", "c"]).tolist() == ["a", "b", "c", "c"]
    assert scores2label(torch.zeros(2, 3, 4, 5), ["a", "b", "c"]).shape == (2, 4, 5)
    assert scores2label([[1, 1]], ["first", "second"]).tolist() == ["first"]
    for scores, names in [(SCORES, ["a", "b"]), ([[np.nan, 1]], None), (np.zeros((2, 3, 3)), ["a", "b", "c"])]:
        with pytest.raises(TestnetError, match="scores"):
            scores2label(scores, names)
