"""What is planned for a GPU, from its properties and a tape. None is needed to work that out."""

from types import SimpleNamespace

import pytest
import torch
from torch import nn

from testnet.networks.acceleration import cudnn, kernels
from testnet.networks.acceleration.sizing import Cost
from testnet.networks.recorder import Recorder


def tape_of(net, *shape):
    x = torch.randn(shape)
    with torch.no_grad(), Recorder([x], ()) as recorder:
        y = net(x)
    return recorder.finish({0: y})


@pytest.mark.parametrize(
    ("widths", "gigabytes", "expected"),
    [
        ((4, 1 << 16, 4), 8, 1024),  # 256 MB of activations
        ((4, 1 << 16, 4), 32, 2048),  # a 64th of the memory
        ((4, 1 << 16, 4), 140, 4096),  # 1 GB
        ((1 << 16, 4, 4), 64, 512),  # 128 MB of inputs
        ((4, 4, 1 << 16), 64, 1024),  # 256 MB of outputs
        ((4, 4, 4), 64, 1 << 16),
    ],
)
def test_calls_are_sized_for_the_memory(widths, gigabytes, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=gigabytes << 30))
    net = nn.Sequential(nn.Linear(*widths[:2]), nn.Linear(*widths[1:]))
    assert Cost.of(tape_of(net, 1, widths[0])).batch_size(torch.device("cuda"), 1) == expected


@pytest.mark.parametrize(("groups", "reorders"), [(1, True), (2, True), (4, False)])
def test_only_depthwise_networks_keep_their_order(groups, reorders):
    layer, x = nn.Conv2d(4, 4, 3, groups=groups), torch.randn(2, 4, 6, 6)
    steps = tape_of(layer, *x.shape).steps
    kernel = cudnn.kind_for(steps)(layer.weight, layer.bias, x.shape, kernels.geometry_of(steps[0]), kernels.IDENTITY)
    residual = torch.randn(2, 4, 4, 4)
    torch.testing.assert_close(y := kernel(x, residual), layer(x).detach() + residual)
    assert y.is_contiguous() != reorders
