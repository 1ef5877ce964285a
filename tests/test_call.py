"""Signatures, results, options and errors of the public calls."""

import io
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from pytest import approx
from torch import nn
from torch.nn import functional as F

from testnet import Network, Rule, TestnetError, TestnetWarning, minibatchpredict, onehotencode, testnet
from testnet.engine import progress
from testnet.metrics import AccuracyMetric, FScoreMetric, MSEMetric, RMSEMetric
from tests.helpers import Lambda, eager, one_hot_scores, score

SCORES, LABELS = one_hot_scores([0, 1, 1, 2], 3), [0, 1, 2, 2]


def test_results():
    value = testnet(nn.Identity(), SCORES, metrics="accuracy", targets=LABELS)
    assert type(value) is float and value == 75
    values = score(SCORES, LABELS, ["accuracy"])
    assert values.dtype == np.float64 and values.shape == (1,)
    metrics = [
        "F-Score",
        "top2_accuracy",
        FScoreMetric(AverageType="Micro"),
        AccuracyMetric(name="mine"),
        F.cross_entropy,
    ]
    table = score(SCORES, LABELS, metrics, OutputMode="Table")
    assert list(table.columns) == ["FScore", "Top2Accuracy", "FScore_2", "mine", "cross_entropy"] and len(table) == 1
    named = score(SCORES, LABELS, metrics, output_mode="dict")
    assert list(named) == ["fscore", "top2-accuracy", "fscore_2", "mine", "cross_entropy"]
    assert list(named.values()) == table.iloc[0].tolist() and named["fscore"] == approx(7 / 9)


def test_aliases():
    names = ["mean-absolute-error", "l1loss", "MeanSquaredError", "L2Loss"]
    assert list(score(np.full(3, 2.0), np.zeros(3), names)) == [2, 2, 4, 4]


def test_direction():
    assert AccuracyMetric().maximize and not RMSEMetric().maximize


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"minibatch": 3}, "mini_batch_size"),
        ({"MiniBatchSize": 3, "mini_batch_size": 3}, "twice"),
        ({"mini_batch_size": 0}, "positive integer"),
        ({"mini_batch_size": 2.5}, "positive integer"),
        ({"output_mode": "tabel"}, "Did you mean 'table'"),
        ({"sequence_padding_value": float("nan")}, "NaN"),
        ({"execution_environment": "tpu"}, "execution_environment"),
        ({"execution_environment": "cuda:99"}, "execution_environment"),
        ({"ignore_index": "void"}, "ignore_index"),
        ({"progress": "yes"}, "True or False"),
        ({"weights": [1, 2]}, "each of the 4 observations"),
        ({"weights": [1, -1, 1, 1]}, "observation 1"),
        ({"weights": [1, 1, np.nan, 1]}, "observation 2"),
        ({"weights": [0, 0, 0, 0]}, "positive weight"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(TestnetError, match=message):
        score(SCORES, LABELS, "accuracy", **options)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((nn.Identity(), SCORES, LABELS, "acuracy"), "Did you mean 'accuracy'"),
        ((nn.Identity(), SCORES, LABELS, "f1"), "fscore"),
        ((nn.Identity(), SCORES, LABELS, "top9-accuracy"), "at most the 3 outputs"),
        ((nn.Identity(), SCORES, LABELS, []), "at least one metric"),
        ((nn.Identity(), SCORES, LABELS), "metrics"),
        ((nn.Identity(), SCORES, "accuracy"), "targets"),
        ((nn.Identity(), SCORES[:0], [], "accuracy"), "at least one observation"),
        ((nn.Identity(), SCORES, LABELS[:2], "accuracy"), "expected 2 observations"),
        ((nn.Identity(), None, LABELS, "accuracy"), "data"),
        ((nn.Linear(3, 3).state_dict(), SCORES, LABELS, "accuracy"), "load the state dict"),
        ((nn.LazyLinear(3), SCORES, LABELS, "accuracy"), "uninitialized"),
        ((lambda x: None, SCORES, LABELS, "accuracy"), "as its output"),
        ((lambda x: x.sum(), SCORES, LABELS, "accuracy"), "an output for each"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(TestnetError, match=message):
        testnet(*arguments)


def test_bad_metric_options():
    for options, message in [
        ({"avarage_type": "micro"}, "average_type"),
        ({"beta": -1}, "positive"),
        ({"threshold": 2}, "0 to 1"),
    ]:
        with pytest.raises(TestnetError, match=message):
            FScoreMetric(**options)
    with pytest.raises(TestnetError, match="class_name"):
        score(SCORES, LABELS, FScoreMetric(threshold=0.3))
    with pytest.raises(TestnetError, match="class_names"):
        score(SCORES, LABELS, FScoreMetric(class_name="cat"))


@pytest.mark.parametrize(
    ("metric", "targets", "why"), [("mape", [0.0, 1.0], "is 0"), ("rsquared", [0.1, 0.1], "do not vary")]
)
def test_undefined_values(metric, targets, why):
    with pytest.warns(TestnetWarning, match=why) as caught:
        assert np.isnan(score(np.ones(2), targets, metric))
    assert caught[0].filename.endswith("helpers.py")


@pytest.mark.skipif(torch.accelerator.is_available(), reason="there is a GPU")
def test_asking_for_a_gpu_without_one():
    with pytest.raises(TestnetError, match="finds none"):
        score(SCORES, LABELS, "accuracy", execution_environment="gpu")


def test_an_error_in_the_model_keeps_its_type():
    def net(x):
        if (x > 250).any():
            raise KeyError("mine")
        return x

    with pytest.raises(KeyError) as caught:
        minibatchpredict(net, np.arange(300.0).reshape(1, 300), input_data_formats="CB", mini_batch_size=100)
    assert all(part in caught.value.__notes__[0] for part in ("observations 200 to 299", "(100, 1)", "BC"))


@pytest.mark.parametrize("acceleration", ["auto", "none"])
@pytest.mark.parametrize("size", [1, 7])
def test_no_call_gets_more_than_the_mini_batch_size(acceleration, size):
    sizes = []
    minibatchpredict(
        lambda x: sizes.append(len(x)) or x, torch.randn(50, 2), mini_batch_size=size, acceleration=acceleration
    )
    assert max(sizes) == size


def test_compute_precision():
    net, x = nn.Linear(8, 3), torch.randn(20, 8)
    with torch.autocast("cpu", torch.bfloat16):
        low = eager(net, x)
        assert torch.equal(minibatchpredict(net, x, execution_environment="cpu"), low)
        assert minibatchpredict(net, x, compute_precision="float32").dtype == torch.float32
    assert torch.equal(minibatchpredict(net, x, compute_precision="bfloat16", execution_environment="cpu"), low)
    assert minibatchpredict(net, x, compute_precision="float16").dtype == torch.float16
    assert minibatchpredict(net, x, compute_precision="tf32").dtype == torch.float32
    assert minibatchpredict(net.double(), x).dtype == torch.float64
    assert minibatchpredict(net.bfloat16(), x, compute_precision="float32").dtype == torch.float32
    assert net.weight.dtype == torch.bfloat16


def test_several_inputs():
    net = Lambda(
        lambda s, ids, values: s.embedding(ids) + s.linear(values), embedding=nn.Embedding(5, 2), linear=nn.Linear(3, 2)
    )
    ids, values = torch.arange(5), torch.randint(9, (5, 3))
    expected = eager(net, ids, values.float())
    torch.testing.assert_close(minibatchpredict(net, (ids, values.T), input_data_formats=["auto", "CB"]), expected)
    torch.testing.assert_close(minibatchpredict(net, {"values": values, "ids": ids}), expected)
    torch.testing.assert_close(
        minibatchpredict(Network(net, input_names=["a", "b"]), {"b": values, "a": ids}), expected
    )
    with pytest.raises(TestnetError, match="5 observations"):
        minibatchpredict(net, (ids, values[:4]))


def test_several_outputs():
    x, values = SCORES, SCORES[:, :2] + 2
    for net, keys in [
        (lambda x: (x, x[:, :2]), (0, 1)),
        (lambda x: {"class": x, "size": x[:, :2], "loss": x.sum()}, ("class", 1)),
    ]:
        metrics = [
            AccuracyMetric(network_output=keys[0]),
            MSEMetric(network_output=keys[1]),
            lambda a, b, s, t: (b - t).mean(),
        ]
        assert list(testnet(net, x, (LABELS, values), metrics)) == [75, 4, -2]
        assert testnet(net, x, values, "mse") == 4
        with pytest.raises(TestnetError, match="network_output"):
            testnet(net, x, (LABELS, values), "accuracy")
    assert testnet(lambda x: {"aux": -x, "logits": x}, x, LABELS, "accuracy") == 75
    named = Network(lambda x: (-x, x), output_names=["aux", "main"])
    assert testnet(named, x, {"main": LABELS}, "accuracy") == 75
    assert list(minibatchpredict(named, x)) == ["aux", "main"]
    with pytest.raises(TestnetError, match="network_output"):
        testnet(named, x, LABELS, "accuracy")


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("option", "stream", "patience", "shown"),
    [
        (True, io.StringIO, 60, True),
        (False, Terminal, 0, False),
        ("auto", Terminal, 0, True),
        ("auto", Terminal, 60, False),
        ("auto", io.StringIO, 0, False),
    ],
)
def test_progress(option, stream, patience, shown, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream())
    monkeypatch.setattr(progress, "_PATIENCE_SECONDS", patience)
    minibatchpredict(lambda x: time.sleep(0.001) or x, torch.ones(4, 1), progress=option, mini_batch_size=2)
    assert ("testnet" in sys.stderr.getvalue()) == shown


def test_imports_stay_light():
    script = """
import sys, testnet
assert "torch" not in sys.modules
import torch
before = set(sys.modules)
from testnet import testnet, Network, Rule, onehotencode
testnet(torch.nn.Linear(2, 2), torch.ones(3, 2), ["a", "b", "a"], ["accuracy", "auc"])
print({name.split(".")[0] for name in set(sys.modules) - before} - set(sys.stdlib_module_names) - {"numpy", "torch"})
print("torch._dynamo" in sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert result.stdout.split() == ["{'testnet'}", "False"]


@pytest.mark.parametrize(
    "call",
    [
        lambda: Network(nn.Identity(), class_names=["a", "b"], ClassNames=["b", "a"]),
        lambda: onehotencode([0, 1], axis=0, Axis=1),
        lambda: Rule("accuracy", at_least=90, AtLeast=9),
    ],
)
def test_two_spellings_of_one_keyword_are_refused(call):
    with pytest.raises(TestnetError, match="given twice"):
        call()
