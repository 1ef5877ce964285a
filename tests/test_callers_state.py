"""Nothing of the caller's changes, whatever the model does and however the call ends."""

import copy
import functools
import random
import threading
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

from benchmarks import models
from testnet import TestnetError, TestnetWarning, minibatchpredict, testnet
from tests.helpers import Lambda, eager

X = torch.linspace(-2, 2, 80).view(20, 4)
GLOBAL_NET = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.Dropout())


class Predictor:
    def __init__(self, net):
        self.net = net

    def __call__(self, x):
        return self.net(x)


class WithShortcuts(nn.Module):
    """Reaches its child by a list, a lambda and a bound method, none of which torch knows of."""

    def __init__(self, net):
        super().__init__()
        self.net, self.listed = net, [net]
        self.by_lambda, self.by_method = lambda x: self.listed[0](x), self.step

    def step(self, x):
        return self.by_lambda(x)

    def forward(self, x):
        return self.by_method(x)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda net: lambda x: net(x),
        lambda net: lambda x: GLOBAL_NET(x),
        lambda net: net.forward,
        lambda net: functools.partial(lambda model, x: model(x), net),
        lambda net: Predictor(net).__call__,
        Predictor,
        lambda net: lambda x, owner=SimpleNamespace(parts={"net": Predictor(net)}): owner.parts["net"].net(x),  # noqa: B008
        WithShortcuts,
        lambda net: nn.DataParallel(net).cpu(),
        torch.compile,
    ],
)
def test_a_model_in_training_mode_is_found_wherever_it_is(wrap):
    before = copy.deepcopy(GLOBAL_NET)
    torch.testing.assert_close(minibatchpredict(wrap(GLOBAL_NET), X), eager(copy.deepcopy(before), X))
    torch.testing.assert_close(GLOBAL_NET.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert all(module.training for module in GLOBAL_NET.modules())


def test_a_batch_norm_out_of_reach_is_refused_before_it_changes():
    class CallsAGlobal(nn.Module):
        def forward(self, x):
            return GLOBAL_NET(x)

    before = copy.deepcopy(GLOBAL_NET.state_dict())
    with pytest.raises(TestnetError, match="training mode"):
        minibatchpredict(CallsAGlobal(), X)
    assert testnet(nn.Identity(), X, X, lambda y, t: (GLOBAL_NET(y) - GLOBAL_NET(t)).abs().max()) == 0
    torch.testing.assert_close(GLOBAL_NET.state_dict(), before, rtol=0, atol=0)


class Merging(nn.Linear):
    def train(self, mode=True):
        self.weight.data += 1
        return super().train(mode)


def clamping(s, x):
    s.linear.weight.data.clamp_(min=0)
    return s.linear(x)


def replacing(s, x):
    s.linear.weight.data = s.linear.weight.data.abs()
    return s.linear(x)


@pytest.mark.parametrize("width", [3, 100_000])
@pytest.mark.parametrize("forward", [clamping, replacing, None])
def test_a_model_that_edits_its_weights(forward, width):
    net = Lambda(forward, linear=nn.Linear(4, width)) if forward else Merging(4, width)
    before = copy.deepcopy(net)
    torch.testing.assert_close(minibatchpredict(net, X), eager(copy.deepcopy(net), X))
    torch.testing.assert_close(net.state_dict(), before.state_dict(), rtol=0, atol=0)


def test_modules_that_deepcopy_refuses():
    pruned, normed = nn.Linear(4, 3), parametrizations.weight_norm(nn.Linear(4, 3))
    prune.l1_unstructured(pruned, "weight", 0.5)
    pruned.lock = threading.Lock()
    for net in (pruned, normed):
        torch.testing.assert_close(minibatchpredict(net, X), eager(net, X))


def test_attributes_and_hooks_stay():
    def forward(s, x):
        s.history.append(len(x))
        s.latest = x
        return s.linear(x)

    net = Lambda(forward, linear=nn.Linear(4, 3).requires_grad_(False), history=[])
    minibatchpredict(net, X)
    assert net.history == [] and not hasattr(net, "latest")
    assert not net.linear._forward_hooks and not net.linear.weight.requires_grad


def test_a_model_that_reuses_its_output_buffer():
    net = Lambda(lambda s, x: s.out[: len(x)].copy_(x), out=torch.empty(128, 4))
    x = torch.randn(1000, 4)
    assert torch.equal(minibatchpredict(net, x), x)
    assert testnet(net, x, x, "mse", mini_batch_size=7) == 0


def global_state():
    backends = torch.backends
    return (
        torch.get_rng_state().tolist(),
        random.getstate(),
        np.random.get_state()[1].tolist(),
        np.random.get_state()[2],
        torch.get_num_threads(),
        torch.is_grad_enabled(),
        threading.active_count(),
        backends.mkldnn.matmul.fp32_precision,
        backends.cudnn.conv.fp32_precision,
    )


@pytest.mark.parametrize("ending", [None, RuntimeError, KeyboardInterrupt])
def test_global_state_stays(ending):
    def metric(y, t):
        if ending:
            raise ending
        return torch.rand(()) + random.random() + np.random.rand()

    net, x = models.small_cnn(), torch.randn(1500, 1, 28, 28)
    before = global_state()
    with pytest.raises(ending) if ending else nullcontext():
        testnet(net, x, torch.zeros(1500).long(), metric, compute_precision="float32")
    assert global_state() == before


def running_mean(s, x):
    s.memory = x if s.memory is None else (s.memory[: len(x)] + x) / 2
    return s.memory


@pytest.mark.parametrize(
    "net",
    [
        nn.BatchNorm1d(4, track_running_stats=False),
        Lambda(lambda s, x: x - x.mean(0)),
        Lambda(lambda s, x: x + torch.randn_like(x)),
        Lambda(running_mean, memory=None),
    ],
)
def test_models_that_depend_on_the_batch_run_in_plain_batches(net):
    x = torch.randn(300, 4)
    with pytest.warns(TestnetWarning, match="plain mini-batches of 128"):
        outputs = minibatchpredict(net, x, execution_environment="cpu")
    torch.testing.assert_close(outputs, torch.cat([eager(net, batch) for batch in x.split(128)]))


def test_training_goes_on_as_if_there_had_been_no_call():
    def train(with_tests):
        torch.manual_seed(1)
        net = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 1))
        optimizer = torch.optim.SGD(net.parameters(), 0.1)
        for _ in range(3):
            loss = net(X).square().mean()
            if with_tests:
                testnet(net, X, X[:, 0], "rmse")
            loss.backward()
            optimizer.step()
        return net.state_dict()

    torch.testing.assert_close(train(True), train(False), rtol=0, atol=0)
