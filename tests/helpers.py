import pytest
import torch
from torch import nn

from benchmarks.models import SHARED_DATA
from testnet import testnet

needs_shared_data = pytest.mark.skipif(not SHARED_DATA.exists(), reason="the folder ../shared/data is absent")


def score(outputs, targets, metrics, **options):
    """Test a network that gives these outputs."""
    return testnet(nn.Identity(), outputs, targets, metrics, **options)


def one_hot_scores(predictions, classes):
    return 10 * torch.eye(classes)[list(predictions)] - 5


def eager(net, *inputs):
    with torch.no_grad():
        return net.eval()(*(each.clone() for each in inputs))


class Lambda(nn.Module):
    """A module from a function of itself and its inputs."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)
