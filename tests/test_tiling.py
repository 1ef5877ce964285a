"""Convolutions by tiles give torch's own outputs."""

import pytest
import torch
from torch import nn

from testnet import minibatchpredict, testnet
from testnet.networks.acceleration import kernels, tiling
from tests.helpers import Lambda, eager

pytestmark = [
    pytest.mark.usefixtures("always_tuned"),
    pytest.mark.skipif(not kernels.available(), reason="this build of torch has no oneDNN"),
]


@pytest.fixture
def tiled(monkeypatch, plans):
    """A function that checks a network's outputs, and counts the layers that ran by tiles."""
    monkeypatch.setattr(kernels, "has_quick_linear", lambda: False)
    used, convolve = set(), tiling.TiledConvolution._convolve
    monkeypatch.setattr(tiling.TiledConvolution, "_convolve", lambda self, x: used.add(self) or convolve(self, x))

    def check(net, x):
        expected, outputs = eager(net, x), minibatchpredict(net, x, mini_batch_size=4)
        torch.testing.assert_close(outputs, expected, rtol=1e-5, atol=3e-5, equal_nan=True)
        assert plans().tuning.acceleration == "replay", plans()
        return len(used)

    return check


def summed(*layers):
    return nn.Sequential(*layers, nn.Flatten(), nn.LazyLinear(40))


@pytest.fixture
def at_any_cost(monkeypatch):
    monkeypatch.setattr(tiling, "_WORTHWHILE", 1e9)


@pytest.mark.parametrize(
    ("kernel", "padding", "shape", "size"),
    [
        *[((7,), 3, (150,), size) for size in tiling._TILE_SIZES[3:]],
        ((2,), 0, (9,), 4),
        ((5,), 9, (3,), 6),
        ((39,), "same", (50,), 64),
        ((8,), "same", (50,), 24),
        ((2, 3), "same", (6, 7), 6),
        ((3, 3), 1, (7, 10), 4),
        ((3, 3), 1, (3, 7), 5),
        ((3, 3), (0, 2), (8, 5), 6),
        ((3, 3), 1, (1, 1), 6),
        ((1, 7), (1, 3), (3, 17), 16),
        ((5, 2), "valid", (9, 9), 6),
        ((3, 1, 3), 1, (5, 4, 7), 6),
    ],
)
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_every_shape_of_tile(kernel, padding, shape, size, bias, tiled, at_any_cost, monkeypatch):
    monkeypatch.setattr(tiling, "_TILE_SIZES", [size])
    layer = getattr(nn, f"Conv{len(kernel)}d")(3, 5, kernel, padding=padding, bias=bias)
    assert tiled(summed(layer), torch.randn(19, 3, *shape)) == 1


@pytest.mark.parametrize("usual", [1, 2, 7, 20, 80])
@pytest.mark.parametrize("shortcut", [False, True])
def test_tiles_in_pieces(usual, shortcut, tiled, at_any_cost, monkeypatch):
    monkeypatch.setattr(tiling, "_PIECE_ELEMENTS", 0)
    monkeypatch.setattr(tiling, "_FEWEST_TILES", usual)
    net = Lambda(lambda s, x: (s.a(x) + x if shortcut else s.a(x)).relu(), a=nn.Conv2d(3, 3, 3, padding=1))
    assert tiled(summed(net), torch.randn(19, 3, 26, 13)) == 1


@pytest.mark.parametrize("options", [{"stride": 2}, {"dilation": 2}, {"groups": 2}, {"kernel_size": 1}])
def test_what_tiles_do_not_cover(options, tiled, at_any_cost):
    assert tiled(summed(nn.Conv2d(4, 4, **{"kernel_size": 3} | options)), torch.randn(19, 4, 9, 9)) == 0


@pytest.mark.parametrize("activation", [nn.ReLU(), nn.GELU(), nn.SiLU(inplace=True)])
def test_with_norms_sums_and_activations(activation, tiled, at_any_cost):
    norm = nn.BatchNorm2d(4)
    norm(3 + torch.randn(9, 4, 2, 2))
    layers = {"a": nn.Conv2d(4, 4, 3, padding=1), "b": nn.Conv2d(4, 4, 3, padding=1), "norm": norm, "f": activation}
    net = Lambda(lambda s, x: s.f(s.norm(s.b(s.f(s.a(x)))) + x), **layers)
    assert tiled(summed(net), torch.randn(19, 4, 6, 7)) == 2


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_what_is_not_finite_spreads_no_further_than_in_torch(value, tiled, at_any_cost):
    x = torch.randn(19, 2, 60)
    x[13, 0, 30] = value
    assert tiled(nn.Sequential(nn.Conv1d(2, 3, 7), nn.ReLU(), nn.AdaptiveAvgPool1d(1)), x) == 1


def test_only_wide_layers_repay_it(tiled):
    net = summed(nn.Conv1d(8, 128, 7), nn.Conv1d(128, 128, 7), nn.Conv1d(128, 4, 3))
    assert tiled(net, torch.randn(19, 8, 500)) == 1


ENDINGS = {
    "each step": (lambda y: y, 0),
    "the last step": (lambda y: y[..., -1], 0),
    "a mean of the channels": (lambda y: y.mean(1), 0),
    "a masked mean": (lambda y: (y * (torch.arange(y.shape[2]) < 20)).mean(2), 0),
    "a mask for each observation": (lambda y: (y * (torch.arange(54).expand(len(y), 1, 54) < 20)).mean(2), 0),
    "a gated mean": (lambda y: (y * y.mean(2, keepdim=True).sigmoid()).mean(2), 1),
    "a cropped mean": (lambda y: nn.functional.pad(y, (0, -40)).mean(2), 0),
    "a padded mean": (lambda y: nn.functional.pad(y, (1, 2)).mean(2), 1),
    "a bounded mean": (lambda y: y.tanh().mean(2), 0),
    "a maximum": (lambda y: nn.functional.max_pool1d(y, y.shape[2]).mean(2), 0),
    "a mean beside a step": (lambda y: y.mean(2) + y[..., 0], 0),
    "a sum into a view": (lambda y: ((whole := torch.zeros(len(y), 54, 60))[..., :54].add_(y), whole)[1], 0),
    "a mean": (lambda y: nn.functional.max_pool1d(y, 2).mean(2), 1),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_sentinel_spoils_no_output_that_torch_keeps_from_it(ending, tiled, at_any_cost):
    (end, count), x = ENDINGS[ending], torch.randn(19, 1, 60)
    x[9:, :, 30] = 1e9
    net = Lambda(lambda s, x: end(s.layer(x).relu()), layer=nn.Conv1d(1, 54, 7))  # as many channels as steps
    assert tiled(net, x) == count


@pytest.mark.parametrize("value", [1e6, 1e9, 1e20])
@pytest.mark.parametrize("first", [2, 13])
@pytest.mark.parametrize("dropped", ["by a pool", "by a stride", "by ReLU"])
def test_a_sentinel_that_the_network_drops(dropped, first, value, tiled, at_any_cost):
    layer, x = nn.Conv1d(4, 4, 8), torch.randn(19, 4, 60)
    rest = {"by a pool": nn.MaxPool1d(2), "by a stride": nn.Conv1d(4, 4, 1, 3), "by ReLU": nn.Identity()}[dropped]
    if dropped == "by ReLU":
        layer.weight.data.abs_()
    x[first::5, :, -1] = -value
    tiled(nn.Sequential(layer, nn.ReLU(), rest, nn.AdaptiveAvgPool1d(1)), x)


def test_a_norm_would_magnify_the_rounding_of_a_blank_image(tiled, at_any_cost):
    x = torch.randn(19, 8, 9, 9)
    x[9:] = 1.3
    assert tiled(nn.Sequential(nn.Conv2d(8, 8, 3), nn.GroupNorm(8, 8), nn.ReLU(), nn.AdaptiveAvgPool2d(1)), x) == 0


def test_the_same_pattern_at_two_places_ties(tiled, at_any_cost):
    net, labels = summed(nn.Conv1d(1, 9, 15), nn.ReLU(), nn.AdaptiveMaxPool1d(1)), torch.arange(40) % 2
    x = torch.eye(200)[50 + 71 * labels, None]
    assert tiled(net, x) == 0
    assert testnet(net, x, labels, "auc", mini_batch_size=4) == 0.5
