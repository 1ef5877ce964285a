"""Published figures: MATLAB's manual, and a pretrained network on real data."""

import numpy as np
import pytest
from pytest import approx
from scipy.special import softmax

from benchmarks.models import cifar10
from testnet import testnet
from testnet.metrics import MAEMetric, MSEMetric
from tests.helpers import needs_shared_data, score


def matlab_rand():
    stream = np.random.RandomState(5489)
    return lambda rows, columns: stream.rand(columns, rows).T


def test_matlabs_l1_and_l2_loss():
    rand = matlab_rand()
    by_observation = [kind(normalization_factor="batch-size") for kind in (MAEMetric, MSEMetric)]
    values = score(rand(10, 12), rand(10, 12), [*by_observation, "l1loss", "l2loss"], InputDataFormats="CB")
    assert values * [1, 1, 10, 10] == approx([3.1679, 1.4748] * 2, abs=5e-5)


def test_matlabs_cross_entropy():
    scores, classes = softmax(matlab_rand()(10, 12), axis=0), [2, 10, 1, 8, 9, 9, 1, 4, 3, 9, 5, 10]
    values = score(
        scores, classes, ["crossentropy", "index-crossentropy"], InputDataFormats="CB", class_names=range(1, 11)
    )
    assert values == approx([2.3343] * 2, abs=5e-5)


@needs_shared_data
@pytest.mark.parametrize("layout", ["BCSS", "SSCB"])
def test_resnet20_on_cifar10(layout, plans):
    net, images, labels = cifar10()
    images = images if layout == "BCSS" else np.ascontiguousarray(images.permute(2, 3, 1, 0).numpy())
    metrics = ["accuracy", "crossentropy", "fscore", "auc"]
    values = testnet(net, images, labels, metrics, input_data_formats=layout, execution_environment="cpu")
    assert values[:2] == approx([91.73, 0.3727], abs=5e-5)
    assert values[2:] == approx([0.917236, 0.995610], abs=1e-6)
    assert plans().tuning.acceleration == "replay"
