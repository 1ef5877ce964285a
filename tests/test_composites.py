"""Attention, GRUs and products with a matrix of weights give torch's own outputs through our kernels."""

import pytest
import torch
from torch import nn

from benchmarks import families
from testnet import minibatchpredict
from testnet.networks.acceleration import composites, kernels, replay
from tests.helpers import Lambda, eager

pytestmark = [
    pytest.mark.usefixtures("always_tuned"),
    pytest.mark.skipif(not kernels.available(), reason="this build of torch has no oneDNN"),
]
STEPS, WIDTH, HEADS = 6, 16, 2


@pytest.fixture(params=[False, True], ids=["AVX2", "AVX-512"])
def replayed(request, monkeypatch, plans):
    """A function that checks a network's outputs, and gives the steps that stood for it."""
    found, fuse = [], replay.fuse
    monkeypatch.setattr(kernels, "has_quick_linear", lambda: request.param)
    monkeypatch.setattr(kernels, "SMALLEST_PRODUCT", 0)
    monkeypatch.setattr(composites, "_SMALLEST_STATE", 0)
    monkeypatch.setattr(replay, "fuse", lambda *given: found.extend(fuse(*given)) or found)

    def check(net, x=None, method="replay"):
        x = torch.randn(43, STEPS, WIDTH) if x is None else x
        torch.testing.assert_close(minibatchpredict(net, x, mini_batch_size=4), eager(net, x), rtol=1e-4, atol=1e-5)
        assert plans().tuning.acceleration == method, plans()
        return found

    return check


def attending(options, pick=0, **layer):
    def forward(s, x):
        x = s.first(x)
        return s.attention(x, x, x, **options(x))[pick]

    attention = nn.MultiheadAttention(WIDTH, HEADS, batch_first=True, dropout=0.5, **layer)
    for each in attention.parameters():
        nn.init.normal_(each, std=0.3)
    return Lambda(forward, first=nn.Linear(WIDTH, WIDTH), attention=attention)


def padding(x):
    return (x[..., 0] > 0) & (torch.arange(STEPS) > 0)


CAUSAL = torch.ones(STEPS, STEPS, dtype=torch.bool).triu(1)
MASKS = {
    "none": lambda x: {},
    "causal": lambda x: {"attn_mask": CAUSAL, "is_causal": True},
    "padding": lambda x: {"key_padding_mask": padding(x)},
    "both": lambda x: {"attn_mask": CAUSAL, "is_causal": True, "key_padding_mask": padding(x)},
    "each head": lambda x: {
        "attn_mask": x[..., : HEADS * STEPS].unflatten(2, (HEADS, -1)).transpose(1, 2).flatten(0, 1)
    },
}


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("mask", MASKS)
def test_self_attention(mask, bias, replayed):
    steps = replayed(attending(lambda x: {"need_weights": False, **MASKS[mask](x)}, bias=bias))
    assert "attention" in [step.name for step in steps]


@pytest.mark.parametrize(("pick", "layer"), [(1, {}), (0, {"add_bias_kv": True}), (0, {"add_zero_attn": True})])
def test_other_attention_is_torchs_own(pick, layer, replayed):
    assert "attention" not in [step.name for step in replayed(attending(lambda x: {}, pick, **layer))]


@pytest.mark.parametrize("options", [{}, {"num_layers": 2, "bidirectional": True}, {"batch_first": False}])
def test_gru(options, replayed):
    def forward(s, x):
        initial = s.first(x[:, 0]).expand(s.gru.num_layers * (1 + s.gru.bidirectional), -1, -1).contiguous()
        outputs, last = s.gru(x if s.gru.batch_first else x.transpose(0, 1), initial)
        return torch.cat([outputs.movedim(int(not s.gru.batch_first), 0).flatten(1), *last], 1)

    steps = replayed(
        Lambda(forward, first=nn.Linear(WIDTH, 5), gru=nn.GRU(WIDTH, 5, **{"batch_first": True} | options))
    )
    assert [step.function is torch.gru for step in steps if step.name == "gru"] == [False]


@pytest.mark.parametrize(
    "product",
    [lambda s, x: (x @ s.weight).relu(), lambda s, x: torch.addmm(s.bias, x[:, 0], s.weight).tanh()],
    ids=["matmul", "addmm"],
)
def test_products_with_a_matrix_of_weights(product, replayed):
    net = Lambda(product, weight=nn.Parameter(torch.randn(WIDTH, WIDTH)), bias=nn.Parameter(torch.randn(WIDTH)))
    assert replayed(net)[-1].name == "fused"
    net.register_forward_hook(lambda *_: None)
    replayed(net, method="routing")


def test_gpt2(replayed):
    replayed(families.LanguageModel(), torch.randint(8000, (20, 5)))


def through_a_view(x):
    flags = torch.zeros(2)
    flags[:1] += x.max() > 9
    return flags.sum()


@pytest.mark.parametrize(
    ("condition", "method"),
    [
        (lambda x: torch.arange(x.shape[1]).sum(), "replay"),
        (lambda x: x.max() > 9, "routing"),
        (through_a_view, "routing"),
    ],
)
def test_a_branch_on_shapes_alone_is_replayed(condition, method, replayed):
    x = torch.randn(43, STEPS, WIDTH)
    x[30, 0, 0] = 99
    replayed(Lambda(lambda s, x: s.a(x.clamp(max=9) if condition(x) else x), a=nn.Linear(WIDTH, 3)), x, method)
