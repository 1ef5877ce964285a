"""Logits or probabilities: by the option, else the operation, else the values of the whole run."""

import math

import pytest
import torch
from pytest import approx
from torch import nn
from torch.nn import functional as F

from testnet import Network, TestnetError, testnet
from testnet.metrics import BinaryCrossEntropyMetric
from tests.helpers import Lambda, eager, score

LABELS = torch.arange(12) % 3


def inside_the_unit_interval(function):
    linear = nn.Linear(3, 3)
    linear.weight.data, linear.bias.data = torch.eye(3) / 10, torch.full([3], 0.4)
    return Lambda(lambda s, x: function(s.linear(x)), linear=linear), torch.rand(12, 3)


@pytest.mark.parametrize(
    "function",
    [lambda y: y, lambda y: F.dropout(y, training=False)[:, None].squeeze(1).clone(), lambda y: y.log_softmax(1)],
)
def test_operations_that_give_logits(function):
    net, x = inside_the_unit_interval(function)
    assert testnet(net, x, LABELS, "crossentropy") == approx(F.cross_entropy(eager(net, x), LABELS).item())


@pytest.mark.parametrize(
    "function", [nn.Softmax(1), torch.sigmoid, lambda y: y.sigmoid_(), lambda y: y.softmax(1).flip(1)]
)
def test_operations_that_give_probabilities(function):
    net, x = inside_the_unit_interval(function)
    assert testnet(net, x, LABELS, "crossentropy") == approx(F.nll_loss(eager(net, x).log(), LABELS).item())


@pytest.mark.parametrize("net", [lambda x: x.log_softmax(1)[:, 1], lambda x: F.logsigmoid(x[:, 1] - x[:, 0])])
def test_the_log_of_one_probability_is_no_logit(net):
    x = torch.tensor([[2.0, 0], [0, 2]])
    assert testnet(net, x, [0, 1], ["accuracy", "crossentropy"]) == approx([100, math.log(1 + math.exp(-2))])


def test_merged_classes_are_still_probabilities():
    merge, x = torch.tensor([[1.0, 1, 0], [0, 0, 1]]), torch.zeros(2, 3)
    assert testnet(lambda x: F.linear(x.softmax(1), merge), x, [1, 1], "crossentropy") == approx(math.log(3))


def test_predicted_classes_are_no_scores():
    with pytest.raises(TestnetError, match="give its scores"):
        testnet(lambda x: x.argmax(1), torch.eye(2), [0, 1], "accuracy")


def test_the_option_comes_first():
    net, x = inside_the_unit_interval(lambda y: y)
    expected = approx(F.nll_loss(eager(net, x).log(), LABELS).item())
    assert testnet(Network(net, output_kind="probabilities"), x, LABELS, "crossentropy") == expected
    assert (
        testnet(Network(net, output_kind="logits"), x, LABELS, "crossentropy", output_kind="Probabilities") == expected
    )


def test_the_last_value_can_settle_it():
    y, t = torch.rand(400_000, 3).softmax(1), torch.arange(400_000) % 3
    assert score(y, t, "crossentropy") == approx(F.nll_loss(y.log(), t).item(), rel=1e-5)
    y[-1, 0] = 1.5
    assert score(y, t, "crossentropy") == approx(F.cross_entropy(y, t).item(), rel=1e-5)
    with pytest.raises(TestnetError, match=r"from 0 to 1.*1.5"):
        score(y, t, "crossentropy", output_kind="probabilities")


def test_what_stays_open_is_an_error_only_where_it_matters():
    y = torch.tensor([0.2, 0.9])
    assert list(score(y, [0, 1], ["auc", "mae"])) == approx([1, 0.15])
    assert score(torch.tensor([[0.2, 0.3], [0.9, 0.8]]), [1, 0], "accuracy") == 100
    with pytest.raises(TestnetError, match=r"changes accuracy, crossentropy. Pass output_kind"):
        score(y, [0, 1], ["auc", "accuracy", "crossentropy"])


def test_extreme_scores():
    assert score(torch.tensor([[1.0, 0.0]]), [1], "crossentropy") == approx(-math.log(2**-23))
    logits = torch.tensor([[0, -math.inf, 0], [-math.inf, math.inf, 0], [-math.inf, -math.inf, 2]])
    for targets in ([0, 1, 2], torch.eye(3)):
        assert score(logits, targets, ["crossentropy", "auc", "accuracy"]) == approx([math.log(2) / 3, 1, 100])


def test_binary_crossentropy_does_not_guess_the_activation():
    logits = torch.randn(12, 3)
    with pytest.raises(TestnetError, match="softmax or a sigmoid"):
        score(logits, LABELS, "binary-crossentropy")
    expected = approx(F.binary_cross_entropy_with_logits(logits, F.one_hot(LABELS).float()).item())
    assert score(logits, LABELS, BinaryCrossEntropyMetric(classification_mode="multilabel")) == expected
    assert score(logits, F.one_hot(LABELS), "binary-crossentropy") == expected
