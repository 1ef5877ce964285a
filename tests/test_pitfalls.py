"""Faults that users of evaluation tools report, each with its right value."""

import copy
import math
import subprocess
import sys
import textwrap

import numpy as np
import pytest
import torch
from pytest import approx
from torch import nn
from torch.nn import functional as F

from testnet import TestnetError, TestnetWarning, minibatchpredict, testnet
from testnet.metrics import RecallMetric
from tests.helpers import Lambda, eager, one_hot_scores, score


@pytest.mark.parametrize("size", [1, 2, 3, 4, 128])
def test_a_short_last_batch_is_not_overweighted(size):
    assert score(np.array([0.0, 0, 0, 0, 10]), np.zeros(5), ["mae", F.l1_loss], mini_batch_size=size) == approx([2, 2])


@pytest.mark.parametrize("size", [1, 2])
def test_loss_is_per_token(size):
    logits = torch.zeros(2, 3, 2)
    logits[0, :, 1], logits[1, :, 1] = math.log(math.exp(4) - 1), -100
    targets = torch.tensor([[0, -100, -100], [0, 0, 0]])
    metrics = ["crossentropy", lambda y, t: F.cross_entropy(y.transpose(1, 2), t)]
    assert score(logits, targets, metrics, mini_batch_size=size) == approx([1, 1])


def test_fscore_comes_from_pooled_counts():
    value = score(np.array([1.0, 1, 0, 1]), [1, 1, 1, 0], "fscore", output_kind="probabilities", mini_batch_size=2)
    assert value == approx(2 / 3)


def test_logits_are_not_guessed_per_batch():
    assert score(np.array([0.9, 2.0]), [0, 1], "auc", mini_batch_size=1) == 1


def test_a_final_linear_layer_gives_logits():
    net = nn.Linear(1, 1, bias=False)
    nn.init.ones_(net.weight)
    assert testnet(net, torch.tensor([[0.2], [0.4]]), [1, 1], "accuracy") == 100


@pytest.mark.parametrize(
    "logits",
    [
        torch.tensor([30.0, 31, 32, 33]),
        torch.tensor([7, 7.5, 8, 8.5], dtype=torch.bfloat16),
        torch.tensor([[0.0, 40], [0, 41], [0, 42], [0, 43]]),
        torch.tensor([[0.0, 400, -5], [0, 401, -5], [0, 402, -5], [0, 403, -5]]),
    ],
)
def test_saturation_makes_no_ties(logits):
    assert score(logits, [0, 0, 1, 1], "auc") == 1


def test_float16_is_summed_wide():
    targets = torch.zeros(20_000, dtype=torch.float16)
    assert list(score(targets + 4, targets, ["mae", "mse"])) == [4, 16]


def test_rsquared_with_a_large_offset():
    targets = np.float32(1e6) + np.arange(4, dtype="f")
    assert score(targets + 0.5, targets, "rsquared") == approx(0.8, abs=1e-12)


def test_rsquared_with_tiny_targets():
    targets = np.array([0.001, 0.002, 0.003])
    assert score(targets[::-1], targets, "rsquared") == approx(-3)


def test_counts_pass_float32s_range():
    logits, masks = torch.ones(65, 1, 512, 512), torch.ones(65, 512, 512, dtype=torch.uint8)
    logits[0, 0, 0, :3] = -1
    assert masks.numel() > 2**24
    assert score(logits, masks, "iou") == (masks.numel() - 3) / masks.numel()


def test_uint8_labels_do_not_overflow():
    labels = np.arange(2000) % 20
    assert list(score(one_hot_scores(labels, 20), labels.astype(np.uint8), ["accuracy", "iou"])) == [100, 1]


def peak_growth(setup, call):
    """The megabytes by which `call` raises the peak memory of a new process."""
    script = f"""
        import resource, torch
        from testnet import testnet
        {setup}
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        {call}
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
    """
    result = subprocess.run([sys.executable, "-c", textwrap.dedent(script)], check=True, capture_output=True)
    return int(result.stdout) / 1024


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's peak memory")
def test_many_classes_over_sequences_stream():
    """All the logits together would take 1,900 MB."""
    setup = "net = torch.nn.Sequential(torch.nn.Embedding(30_000, 8), torch.nn.Linear(8, 30_000)); x = torch.randint(30_000, (256, 64))"  # noqa: E501
    assert peak_growth(setup, "testnet(net, x, x, ['crossentropy', 'accuracy'], execution_environment='cpu')") < 500


def test_counts_are_linear_in_the_classes():
    """A confusion matrix would take 80 GB."""
    labels = torch.arange(8) * 1000
    logits = F.one_hot(labels, 100_000).float()
    assert score(logits, labels, "fscore") == 1


def test_absent_classes_are_not_averaged():
    assert score(one_hot_scores([0, 1, 1], 5), [0, 1, 1], "fscore") == 1


def test_a_class_that_is_never_predicted_counts_as_zero():
    assert score(one_hot_scores([0, 0, 1, 1], 3), [0, 0, 1, 2], "fscore") == approx(4 / 9 + 1 / 9)


def test_an_ignored_class_is_not_averaged():
    assert score(one_hot_scores([0, 1, 0, 2], 3), [0, 1, 1, 2], RecallMetric(), ignore_index=0) == 0.75


def test_auc_of_one_class_is_nan():
    with pytest.warns(TestnetWarning, match="AUC is undefined.*positive and negative"):
        auc, accuracy = score(np.array([2.0, -1.0]), [1, 1], ["auc", "accuracy"])
    assert math.isnan(auc) and accuracy == 50


def test_top_k_ties_go_to_the_lowest_index():
    assert list(score(torch.zeros(10, 10), range(10), ["top3-accuracy", "accuracy"])) == approx([30, 10])


@pytest.mark.parametrize("metric", ["accuracy", "auc", F.cross_entropy])
def test_nan_scores_name_the_observation(metric):
    scores = torch.randn(300, 3)
    scores[[211, 250], 1] = math.nan
    with pytest.raises(TestnetError, match="NaN for observation 211"):
        score(scores, torch.zeros(300).long(), metric)


def test_a_column_of_outputs_is_not_broadcast():
    targets = torch.tensor([1.0, 2, 3])
    assert list(score(targets[:, None], targets, ["mse", F.mse_loss])) == [0, 0]


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("width", [1, 4])
def test_a_model_that_squeezes_a_batch_of_one(size, width):
    x = torch.randn(3, width)
    assert testnet(lambda x: x.squeeze(), x, x.squeeze(), "mse", mini_batch_size=size) == 0


def test_a_model_that_fails_on_a_batch_of_one():
    net = Lambda(lambda self, x: x.squeeze().softmax(dim=1))
    x = torch.randn(5, 3, 1)
    torch.testing.assert_close(minibatchpredict(net, x, mini_batch_size=2), net(x))


def test_modes_and_buffers_stay():
    net = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 3), nn.Dropout().eval())
    x, labels = torch.randn(50, 4), torch.arange(50) % 3
    flags, state = [module.training for module in net.modules()], copy.deepcopy(net.state_dict())
    expected = F.cross_entropy(eager(copy.deepcopy(net), x), labels).item()
    assert testnet(net, x, labels, "crossentropy") == testnet(net, x, labels, "crossentropy") == approx(expected)
    with pytest.raises(ZeroDivisionError):
        testnet(net, x, labels, lambda y, t: 1 / 0)
    assert [module.training for module in net.modules()] == flags
    torch.testing.assert_close(net.state_dict(), state, rtol=0, atol=0)


@pytest.mark.parametrize("where", ["attribute", "global"])
def test_a_cached_tensor_can_be_trained_with(where):
    elsewhere = {}

    def forward(self, x):
        cache = vars(self) if where == "attribute" else elsewhere
        return self.linear(x) * cache.setdefault("scale", torch.full([2], 2.0))

    net, x = Lambda(forward, linear=nn.Linear(3, 2)), torch.randn(4, 3)
    with torch.inference_mode():
        testnet(net, x, [0, 1, 0, 1], "accuracy")
    net(x).sum().backward()
    torch.testing.assert_close(net.linear.bias.grad, torch.full([2], 8.0))


def test_labels_from_one():
    scores, labels = one_hot_scores([0, 1, 2], 3), [1, 2, 3]
    with pytest.raises(TestnetError, match=r"start at 0.*class_names=range\(1, 4\)"):
        score(scores, labels, "accuracy")
    assert score(scores, labels, "accuracy", class_names=range(1, 4)) == 100


@pytest.mark.parametrize("acceleration", ["auto", "none", "compile"])
def test_new_weights_are_used(acceleration, always_tuned, plans):
    def build():
        return nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(16, 3))

    net, x = build().eval(), torch.randn(32, 2, 4, 4)
    edits = [
        lambda: None,
        lambda: net[0].weight.detach().mul_(2),
        lambda: net[1].running_mean.data.add_(1),
        lambda: net.load_state_dict(build().state_dict()),
    ]
    for edit in edits:
        edit()
        outputs = minibatchpredict(net, x, acceleration=acceleration, mini_batch_size=8, execution_environment="cpu")
        torch.testing.assert_close(outputs, eager(net, x))
        assert plans().tuning.acceleration == acceleration.replace("auto", "replay")


@pytest.mark.parametrize("as_numpy", [False, True])
def test_inputs_are_not_written_to(as_numpy, always_tuned):
    net, x = nn.Sequential(nn.ReLU(inplace=True), nn.Conv1d(2, 3, 1)), torch.randn(64, 2, 5)
    before = x.clone()
    torch.testing.assert_close(minibatchpredict(net, x.numpy() if as_numpy else x, mini_batch_size=8), eager(net, x))
    assert torch.equal(x, before)


@pytest.mark.parametrize("words", [10, 50_000])
def test_max_norm_does_not_shrink_the_callers_weights(words):
    net, x = nn.Embedding(words, 4, max_norm=0.1), torch.arange(10)
    before = net.weight.detach().clone()
    torch.testing.assert_close(minibatchpredict(net, x), eager(copy.deepcopy(net), x))
    assert torch.equal(net.weight, before)


def test_a_fake_quantize_observer_is_not_moved():
    net, x = nn.Sequential(nn.Linear(4, 3), torch.ao.quantization.FakeQuantize()), torch.randn(300, 4)
    before = copy.deepcopy(net.state_dict())
    with pytest.warns(TestnetWarning, match="keeps state"):
        outputs = minibatchpredict(net, x)
    torch.testing.assert_close(net.state_dict(), before, rtol=0, atol=0)
    torch.testing.assert_close(outputs, torch.cat([eager(net, batch) for batch in x.split(128)]))


def test_uint8_label_156_is_scored():
    assert score(one_hot_scores([156, 0], 200), np.array([156, 1], np.uint8), "accuracy") == 50


def test_a_void_label_suggests_ignore_index():
    scores, labels = one_hot_scores([0, 1, 1], 2), np.array([0, 255, 1], np.uint8)
    with pytest.raises(TestnetError, match=r"255 at observation 1.*ignore_index=255"):
        score(scores, labels, "accuracy")
    assert score(scores, labels, "accuracy", ignore_index=255) == 100


def test_pytest_collects_neither_name(tmp_path):
    (tmp_path / "test_user.py").write_text("from testnet import testnet, TestnetError\ndef test_mine(): pass\n")
    command = [sys.executable, "-m", "pytest", "--collect-only", "-q", "-W", "error::pytest.PytestCollectionWarning"]
    output = subprocess.run([*command, tmp_path], capture_output=True, text=True, check=True).stdout
    assert "1 test collected" in output


def test_class_names_may_repeat_with_indices():
    scores, names = one_hot_scores([0, 1, 2], 3), ["crane", "cat", "crane"]
    assert list(score(scores, [0, 1, 2], ["accuracy", "fscore"], class_names=names)) == [100, 1]
    with pytest.raises(TestnetError, match="'crane' more than once"):
        score(scores, names, "accuracy", class_names=names)


@pytest.mark.parametrize("metric", ["iou", "dice"])
def test_two_empty_masks(metric):
    with pytest.warns(TestnetWarning, match="both empty"):
        assert math.isnan(score(-torch.ones(2, 1, 4, 4), torch.zeros(2, 4, 4), metric))


def test_missing_targets():
    outputs, targets = np.array([[1.0, 2], [3, 4]]), np.array([[2, np.nan], [3, 6]])
    with pytest.raises(TestnetError, match=r"observation 0.*missing_targets='skip'"):
        score(outputs, targets, "mae")
    assert list(score(outputs, targets, ["mae", F.l1_loss], missing_targets="skip")) == [1, 1]


def slope_with_enable_grad(self, x):
    with torch.enable_grad():
        x.requires_grad_()
        return torch.autograd.grad((self.scale * x**2).sum(), x)[0]


def slope_by_backward(self, x):
    x.requires_grad_()
    (self.scale * x**2).sum().backward()
    return x.grad


@pytest.mark.parametrize(
    "forward", [slope_with_enable_grad, slope_by_backward, lambda self, x: torch.autograd.grad((x**2).sum(), x)[0]]
)
def test_a_forward_that_takes_gradients(forward):
    net, x = Lambda(forward, scale=nn.Parameter(torch.ones(()))), torch.tensor([1.0, 2])
    assert testnet(net, x, [2.0, 4.0], "mse") == 0
    assert net.scale.grad is None and x.grad is None and not x.requires_grad
