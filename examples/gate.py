"""A CI gate: may the half-precision copy of a model ship? Run it with ``python -m pytest examples/gate.py``."""

import copy

import pytest
import torch

from examples.digits import labels_test, train, x_test
from testnet import Rule, evaluate, gate

RULES = [
    Rule("accuracy", at_least=95),
    Rule("fscore", max_drop=0, only_if_significant=0.95),
    Rule("accuracy", max_drop=5, by="target"),
]


@pytest.fixture(scope="module")
def net():
    return train()


@pytest.fixture
def baseline(net, tmp_path):
    """In a project this file is saved once, for the accepted model, and committed."""
    evaluate(net, x_test, labels_test).save(path := tmp_path / "baseline.testnet")
    return path


def test_half_precision_is_no_worse(net, baseline):
    candidate = evaluate(copy.deepcopy(net).bfloat16(), x_test, labels_test)
    gate(candidate, RULES, baseline=baseline).raise_if_failed()


def test_the_gate_names_a_class_that_is_lost(net, baseline):
    damaged = copy.deepcopy(net)
    with torch.no_grad():
        damaged[-1].bias[8] -= 20
    with pytest.raises(AssertionError, match="target = 8"):
        gate(evaluate(damaged, x_test, labels_test), RULES, baseline=baseline).raise_if_failed()
