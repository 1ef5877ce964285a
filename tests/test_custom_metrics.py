import numpy as np
import pytest
import torch
import torchmetrics
from pytest import approx
from sklearn import metrics as sk
from torch import nn
from torch.nn import functional as F

from benchmarks.scripting import torcheval
from testnet import TestnetError, testnet
from testnet.metrics import Metric
from tests.helpers import score


@pytest.fixture
def data():
    return torch.randn(300, 4), torch.randint(4, (300,))


class MedianError(Metric):
    def initialize(self, y, t):
        self.width = y.shape[1]

    def reset(self):
        self.errors = [torch.empty(0, self.width)]

    def update(self, y, t):
        self.errors.append((y - t).abs())

    def evaluate(self):
        return torch.cat(self.errors).median()


class SquaredError(torch.autograd.Function):
    @staticmethod
    def forward(ctx, y, t):
        return (y - t).square().mean()


def test_functions_get_consecutive_blocks(data):
    y, t = data
    seen = []
    value = score(y, t.to(torch.uint8), lambda y, t: seen.append((y, t)) or y.max())
    assert [len(y) for y, _ in seen] == [128, 128, 44] and seen[0][1].dtype == torch.int64
    assert torch.equal(torch.cat([y for y, _ in seen]), y)
    assert value == approx(sum(block.max().item() * len(block) for block in y.split(128)) / 300)


def test_losses(data):
    y, t = data
    values = score(y, t, [F.cross_entropy, nn.CrossEntropyLoss(label_smoothing=0.1)], mini_batch_size=7)
    assert values == approx([F.cross_entropy(y, t).item(), F.cross_entropy(y, t, label_smoothing=0.1).item()])
    assert score(y, y + 2, SquaredError) == approx(4)


@pytest.mark.parametrize("dtype", [np.float64, np.int64, bool])
def test_losses_that_need_one_dtype(data, dtype):
    p, t = data[0][:, :1].sigmoid(), data[1] % 2
    expected = F.binary_cross_entropy(p[:, 0], t.float()).item()
    assert score(p, t.numpy().astype(dtype), nn.BCELoss()) == approx(expected)


def test_a_subclass_is_exact_and_reusable():
    y, t, metric = torch.randn(301, 3), torch.randn(301, 3), MedianError()
    for size in (5, None):
        assert score(y, t, metric, mini_batch_size=size, output_mode="dict") == {
            "MedianError": (y - t).abs().median().item()
        }
    assert not vars(metric)


def test_other_libraries(data):
    y, t = data
    used = torchmetrics.F1Score(task="multiclass", num_classes=4, average="macro")
    used.update(t[:10], t[:10])
    metrics = [used, torcheval.MulticlassF1Score(num_classes=4, average="macro")]
    for labels in (t, np.array(list("abcd"))[t]):
        assert score(y, labels, metrics) == approx([sk.f1_score(t, y.argmax(1), average="macro")] * 2)
    assert used.compute() == 1


def test_named_labels_are_encoded(data):
    y, t = data
    names = np.array(list("abcd"))[t]

    def axes(y, t):
        return t.ndim

    assert score(y, names, axes) == 2
    assert score(y, names, [axes, "indexcrossentropy"])[0] == 1
    assert score(y, names, [axes, "indexcrossentropy", "crossentropy"])[0] == 2
    assert score(y, names, axes, categorical_target_encoding="integer") == 1
    assert score(y, names, F.cross_entropy) == approx(F.cross_entropy(y, t).item())


def test_ignored_cases_are_not_shown():
    y, t = torch.randn(9, 3, 4, 5), torch.randint(4, (9, 4, 5))
    t[:2] = 3
    values = score(y, t, [F.cross_entropy, lambda y, t: t.max()], ignore_index=3, mini_batch_size=2)
    assert values == approx([F.cross_entropy(y, t, ignore_index=3).item(), 2])


def test_class_indices_with_gaps():
    value = score(torch.eye(3), [0, None, 2], F.cross_entropy, missing_targets="skip")
    assert value == approx(F.cross_entropy(torch.eye(3), torch.arange(3)).item())


def test_targets_that_only_the_function_understands():
    y, t = torch.randn(9, 2), torch.randn(9, 5)
    assert score(y, t, lambda y, t: (y[:, :1] - t).abs().mean()) == approx((y[:, :1] - t).abs().mean().item())


def test_a_metric_cannot_change_the_data(data):
    y, t = data
    before = y.clone(), t.clone()
    values = score(y, t, [lambda y, t: y.zero_().sum() + t.zero_().sum(), "crossentropy"])
    assert values[1] == approx(F.cross_entropy(*before).item())
    assert torch.equal(y, before[0]) and torch.equal(t, before[1])


def test_errors(data):
    with pytest.raises(TestnetError, match="one real number"):
        score(*data, nn.CrossEntropyLoss(reduction="none"))
    with pytest.raises(TestnetError, match=r"weights.*cross_entropy"):
        score(*data, F.cross_entropy, weights=np.ones(300))
    with pytest.raises(TestnetError, match=r"MedianError\(\)"):
        score(*data, MedianError)
    with pytest.raises(KeyError) as caught:
        testnet(nn.Identity(), *data, lambda y, t: {}["key"])
    assert "observations 0 to 127" in caught.value.__notes__[0] and "(128, 4)" in caught.value.__notes__[0]
