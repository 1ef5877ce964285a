import numpy as np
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


GROUPED_LOSSES = {"binodeviance": 0.1388, "exponential": 0.3829, "hinge": 0.0308, "logit": 0.3232}
GROUPED_LOSSES |= {"quadratic": 0.0154, "classiferror": 0.02, "classifcost": 0.02, "mincost": 0.02}


def grouped_scores():
    """150 rows in five groups, each scored with its group's proportions. MATLAB gives `GROUPED_LOSSES` for them."""
    groups = np.array([(50, 0, 0), (0, 47, 0), (0, 0, 1), (0, 2, 4), (0, 1, 45)])
    scores = (groups / groups.sum(1, keepdims=True)).repeat(groups.sum(1), axis=0)
    return scores, np.tile(np.arange(3), 5).repeat(groups.ravel())
