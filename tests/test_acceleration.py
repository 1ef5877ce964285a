"""The tuned path gives the model's own outputs, or steps aside and says why."""

import math
import threading
import warnings

import numpy as np
import pytest
import torch
import torchvision
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from benchmarks import models
from benchmarks.scripting import script
from testnet import Network, TestnetError, TestnetWarning, minibatchpredict, testnet
from testnet.networks.acceleration import kernels, pooling
from tests.helpers import Lambda, eager

pytestmark = [
    pytest.mark.usefixtures("always_tuned"),
    pytest.mark.skipif(not kernels.available(), reason="this build of torch has no oneDNN"),
]
OFFSET = torch.tensor([0.1, 0.2, 0.3, 0.4]).view(4, 1, 1)


def norm(kind=nn.BatchNorm2d, width=4):
    layer = kind(width)
    for tensor in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
        tensor.data.uniform_(0.5, 2)
    return layer


def graph(function):
    parts = {"a": nn.Conv2d(4, 4, 3, padding=1), "b": nn.Conv2d(4, 4, 1, bias=False), "m": norm(), "n": norm()}
    return Lambda(function, **parts)


anywhere = pytest.mark.parametrize("on", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])


def check(net, plans, method, x=None, size=4, on="cpu"):
    x = torch.randn(43, 4, 6, 6) if x is None else x
    outputs = minibatchpredict(net, x, mini_batch_size=size, execution_environment=on, compute_precision="float32")
    assert plans().tuning.acceleration == method, plans()
    expected = eager(net, x)
    torch.testing.assert_close(
        outputs, expected, rtol=0, atol=5e-5 * float(expected.nan_to_num().abs().max()), equal_nan=True
    )


def branch_before_norm(s, x):
    y = s.a(x)
    return s.m(y) + y


def sum_into_the_shortcut(s, x):
    shortcut = s.b(x)
    view = shortcut[:, :2]
    shortcut += s.m(s.a(x))
    return torch.cat([shortcut, view], 1)


def input_changes_before_the_sum(s, x):
    x = x * 2
    y = s.a(x)
    x.tanh_()
    return F.relu(y + x)


def shortcut_used_again(s, x):
    shortcut = s.b(x)
    return F.relu(s.a(x) + shortcut) * shortcut


def fills_a_new_tensor(s, x):
    out = torch.zeros(len(x), 8, 6, 6, device=x.device)
    out[:, :4] += s.a(x)
    out[:, 4:] = s.b(x)
    return out


class ShiftedNorm(nn.BatchNorm2d):
    def forward(self, x):
        return super().forward(x + 1).abs()


@pytest.mark.parametrize(
    "forward",
    [
        lambda s, x: s.m(s.a(x)) + s.n(s.a(x * 2)),
        lambda s, x: s.a(F.relu(s.m(s.a(x)))),
        lambda s, x: s.m(s.a(x)).view(x.size(0), -1),
        lambda s, x: F.relu(s.m(s.a(x)) + s.n(s.b(x))),
        lambda s, x: F.silu(s.a(x) + x),
        lambda s, x: s.m(F.relu(s.a(x))),
        lambda s, x: torch.add(s.a(x), x, alpha=3),
        lambda s, x: s.a(x) + x.mean((2, 3), keepdim=True),
        lambda s, x: s.a((x - OFFSET.to(x.device)) / 2),
        lambda s, x: F.conv2d(x, s.a.weight - s.a.weight.mean(), s.m.weight.repeat(2)[::2], padding="same"),
        lambda s, x: F.conv2d(x, s.b.weight.expand(4, 4, 2, 2), padding="same"),
        lambda s, x: F.relu(F.conv2d(x, s.a.weight[..., :2], padding="same") + s.b(x)),
        lambda s, x: F.max_pool2d(s.a(x), 2, ceil_mode=True, dilation=2),
        lambda s, x: F.max_pool2d(s.a(x), 2, return_indices=True)[0],
        lambda s, x: torch.cat(s.a(x).chunk(2, 1)[::-1], 1),
        lambda s, x: s.a(x).max(1).values,
        branch_before_norm,
        sum_into_the_shortcut,
        input_changes_before_the_sum,
        shortcut_used_again,
        fills_a_new_tensor,
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
@anywhere
def test_graphs_that_are_easy_to_fuse_wrongly(forward, plans, on):
    check(graph(forward), plans, "replay", on=on)


def test_a_batch_norm_subclass(plans):
    check(nn.Sequential(nn.Conv2d(4, 4, 1), norm(ShiftedNorm)), plans, "replay")


@pytest.mark.parametrize(
    "activation",
    [
        nn.ReLU(True),
        nn.ReLU6(),
        nn.LeakyReLU(0.2),
        nn.GELU(),
        nn.GELU("tanh"),
        nn.SiLU(True),
        nn.Hardswish(),
        nn.Tanh(),
        nn.ELU(),
    ],
    ids=repr,
)
def test_activations(activation, plans):
    check(nn.Sequential(nn.Conv2d(4, 4, 3), norm(), activation), plans, "replay", 5 * torch.randn(43, 4, 6, 6))
    net = nn.Sequential(nn.Linear(256, 256), norm(nn.BatchNorm1d, 256), activation)
    check(net, plans, "replay", torch.randn(70, 256), size=16)


@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"stride": 2, "padding": 1},
        {"groups": 4, "dilation": 2},
        {"padding": 1, "padding_mode": "reflect"},
        {"kernel_size": 4, "padding": "same"},
        {"stride": 3, "padding": 13},
        {"groups": 4, "dilation": 5, "padding": 5},
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
@anywhere
def test_convolutions(axes, options, plans, on):
    conv, batch_norm, pool = (getattr(nn, f"{name}{axes}d") for name in ("Conv", "BatchNorm", "MaxPool"))
    first = conv(4, 8, **{"kernel_size": 3} | options)
    net = nn.Sequential(first, norm(batch_norm, 8), nn.ReLU(), pool(3, 2, 1), conv(8, 1, 1))
    check(net, plans, "replay", torch.randn(19, 4, *[7, 8, 9][:axes]), on=on)


@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v3_small", "shufflenet_v2_x0_5", "squeezenet1_1"])
@anywhere
def test_torchvision_families(name, plans, on):
    x = torch.randn(17, 3, 64, 64)
    check(models.with_statistics(torchvision.models.get_model(name), x), plans, "replay", x, on=on)


@pytest.mark.cuda
@pytest.mark.parametrize("way", ["autocast", "weights"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_on_a_gpu(way, dtype, plans):
    x = torch.randn(200, 3, 32, 32)
    net = models.with_statistics(models.ResNet20(), x)
    expected, options = eager(net, x), {"compute_precision": dtype} if way == "autocast" else {}
    outputs = minibatchpredict(net if options else net.to(getattr(torch, dtype)), x, mini_batch_size=16, **options)
    assert plans().tuning.acceleration == "replay" and outputs.dtype == getattr(torch, dtype)
    torch.testing.assert_close(outputs.float(), expected, rtol=0, atol=0.05 * float(expected.abs().max()))


def test_a_transformer_with_padding(plans):
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    net = Lambda(
        lambda s, x: s.encoder(x, src_key_padding_mask=x[..., 0] == 0).mean(1), encoder=nn.TransformerEncoder(layer, 1)
    )
    x = torch.randn(20, 6, 16)
    x[1::2, 4:] = 0
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        torch.testing.assert_close(minibatchpredict(net, x, mini_batch_size=4), eager(net, x))
    assert plans().tuning.batch_size == 4


def test_hooks_see_every_call(plans):
    net, seen = graph(lambda s, x: s.m(s.a(x)).view(len(x), -1)), []
    net.a.register_forward_hook(lambda module, inputs, output: seen.append(len(output)) or output * 2)
    check(net, plans, "routing")
    assert sum(seen) >= 2 * 43 and "hooks" in plans().tuning.reason


def counting(s, x):
    s.calls = getattr(s, "calls", 0) + 1
    return s.a(x)


@pytest.mark.parametrize(
    ("forward", "reason"),
    [
        (lambda s, x: torch.stack([s.a(row) if row.sum() > 0 else s.b(row) for row in x]), "__bool__"),
        (lambda s, x: s.a(torch.from_numpy(np.tanh(x.numpy()))), "numpy"),
        (lambda s, x: s.a(x) * torch.tensor(x[:, 0, 0, 0].tolist()).view(-1, 1, 1, 1), "tolist"),
        (counting, "attributes"),
    ],
)
def test_models_that_a_tape_cannot_stand_for(forward, reason, plans):
    check(graph(forward), plans, "routing")
    assert reason in plans().tuning.reason


def clip_in_place(x):
    return x.clamp_(max=10.0)


def clip_if_large(x):
    return x.clamp(max=10.0) if bool(x.max() > 10) else x


@pytest.mark.parametrize("function", [clip_in_place, clip_if_large])
@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_scripted_code_that_the_first_batch_does_not_show(function, plans):
    scripted, x = script(function), torch.randn(43, 4, 6, 6)
    x[30, 0, 3, 3] = 99
    check(graph(lambda s, x: s.a(scripted(x))), plans, "routing", x)
    assert x.max() == 99


def test_vmap(plans):
    check(graph(lambda s, x: s.b(torch.vmap(lambda row: row * row.sum())(x))), plans, "routing")


@anywhere
def test_shapes_that_depend_on_the_data(plans, on):
    def forward(s, x):
        y, rows = s.a(x), (x[:, 0, 0, 0] > 0).nonzero()[:, 0]
        for at in range(len(rows)):
            y[rows[at]] *= 2
        return y

    check(graph(forward), plans, "replay", on=on)


def test_a_write_through_a_view_runs_eager(plans):
    def forward(s, x):
        y = s.a(x)
        y.view(len(x), -1)[:, :5].clamp_(max=100)
        return y

    x = torch.randn(43, 4, 6, 6)
    x[30:] *= 1000
    check(graph(forward), plans, "none", x)


@pytest.mark.parametrize("source", ["input", "inside"])
@anywhere
def test_a_fused_relu_does_not_hide_nan(source, plans, on):
    net, x = graph(lambda s, x: F.relu(s.b(F.relu(s.a(x.sqrt()))))), torch.rand(43, 4, 6, 6)
    x[30, 0, 0, 0] = math.nan if source == "input" else -1
    check(net, plans, "replay", x, on=on)
    with pytest.raises(TestnetError, match="NaN for observation 30"):
        testnet(net, x, torch.zeros_like(x), "mse", mini_batch_size=4)


@pytest.mark.parametrize(("form", "method"), [("plain", "replay"), ("hooked", "routing"), ("scripted", "routing")])
@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_group_norm_keeps_the_variance_under_a_large_mean(form, method, plans):
    layer, x = nn.GroupNorm(4, 4), torch.randn(43, 4, 20, 20)
    net = nn.Sequential(nn.Conv2d(4, 4, 1), script(layer) if form == "scripted" else layer)
    if form == "hooked":
        net.register_forward_hook(lambda *_: None)
    x[30:] += 50
    check(net, plans, method, x)


def test_a_wrong_kernel_is_caught(plans, monkeypatch):
    call = kernels.Convolution.__call__
    monkeypatch.setattr(kernels.Convolution, "__call__", lambda *args: call(*args) * 1.01)
    check(graph(lambda s, x: s.a(x)), plans, "none")
    assert "other outputs" in plans().tuning.reason


def test_a_network_that_magnifies_rounding_does_not_depend_on_its_batch(plans):
    x = torch.randn(40, 3)
    minibatchpredict(Lambda(lambda _, x: x * (1.0005 if len(x) > 1 else 1)), x)
    assert plans().independent
    for forward in (lambda _, x: x * (1.01 if len(x) > 1 else 1), lambda _, x: x + 1e-3 * x.roll(1, 0).sign()):
        with pytest.warns(TestnetWarning, match="another output alone"):
            minibatchpredict(Lambda(forward), x)


def test_routing_lays_out_weights_for_each_shape(plans, monkeypatch):
    build, call, pairs = kernels.Convolution.__init__, kernels.Convolution.__call__, []

    def built(self, weight, bias, shape, *rest):
        self.shape = shape
        build(self, weight, bias, shape, *rest)

    monkeypatch.setattr(kernels.Convolution, "__init__", built)
    monkeypatch.setattr(kernels.Convolution, "__call__", lambda s, x: pairs.append((s.shape, x.shape)) or call(s, x))
    net, x = graph(lambda s, x: s.a(x).mean((2, 3))), [torch.randn(4, 5 + at % 3, 6) for at in range(43)]
    outputs = minibatchpredict(net, x, mini_batch_size=4)
    torch.testing.assert_close(outputs, torch.cat([eager(net, each[None]) for each in x]))
    assert len(set(pairs)) > 2 and all(laid_out == given for laid_out, given in pairs)


def test_without_the_private_operators(plans, monkeypatch):
    monkeypatch.setattr(kernels, "_ONEDNN", object())
    check(graph(lambda s, x: s.a(x)), plans, "none")


def test_little_data_is_not_tuned(plans):
    check(graph(lambda s, x: s.a(x)), plans, "none", size=None)
    assert "too little data" in plans().tuning.reason


def test_preprocess_runs_on_the_tape(plans):
    net, x = nn.Conv2d(3, 2, 3), torch.randint(256, (40, 3, 5, 5), dtype=torch.uint8)
    outputs = minibatchpredict(
        Network(net, preprocess=lambda x: x / 255), x, mini_batch_size=4, execution_environment="cpu"
    )
    torch.testing.assert_close(outputs, eager(net, x / 255))
    assert plans().tuning.acceleration == "replay"


def test_repeated_calls_give_the_same_bits_and_leave_no_threads(plans):
    net, x = models.small_cnn().eval(), torch.randn(1500, 1, 28, 28)
    before = threading.active_count(), torch.get_num_threads()
    first, second = (minibatchpredict(net, x, execution_environment="cpu") for _ in range(2))
    assert torch.equal(first, second) and plans().tuning.acceleration == "replay"
    assert (threading.active_count(), torch.get_num_threads()) == before


def test_a_failed_compilation_warns_and_runs_eager(plans, monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda model: lambda x: 1 / 0)
    net, x = nn.Linear(3, 2), torch.randn(9, 3)
    with pytest.warns(TestnetWarning, match="uncompiled"):
        torch.testing.assert_close(minibatchpredict(net, x, acceleration="mex"), eager(net, x))
    assert plans().tuning.acceleration == "none"


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(size=st.integers(1, 4), stride=st.integers(1, 4), padding=st.integers(0, 1), length=st.integers(1, 9))
def test_max_pool_is_torchs(size, stride, padding, length):
    padding = min(padding, (size - 1) // 2)
    x = torch.randn(2, 3, max(length, size - 2 * padding), 5)
    before = x.clone()
    assert torch.equal(pooling.max_pool(x, [(size, stride, padding)] * 2), F.max_pool2d(x, size, stride, padding))
    assert torch.equal(x, before)
