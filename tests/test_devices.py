"""On a GPU the values are the CPU's, and the loop does not wait. Without one, these run on a simulated GPU."""

import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

from benchmarks import models
from testnet import Network, TestnetError, evaluate, minibatchpredict, testnet
from testnet.engine import builtin
from tests.helpers import Lambda
from tests.metric_table import COUNT, PROBLEMS, TABLE

cuda = pytest.mark.cuda
GPU = {"execution_environment": "gpu", "compute_precision": "float32"}
ROWS = [pytest.param(*row, id=f"{row[0]}-{row[1]}") for row in TABLE]


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(builtin, "BLOCK_ELEMENTS", 32)


@pytest.fixture
def waits(request):
    """A function that counts how often a call waits for the device."""

    def count(call):
        if hasattr(torch, "sim"):
            simulation = request.getfixturevalue("simulation")
            simulation.waits = 0
            call()
            return simulation.waits
        with warnings.catch_warnings(record=True, action="always") as caught:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                call()
            finally:
                torch.cuda.set_sync_debug_mode("default")
        return sum("synchroniz" in str(each.message) and "prototype" not in str(each.message) for each in caught)

    return count


@pytest.mark.skipif(hasattr(torch, "sim") or torch.cuda.is_available(), reason="these tests run on a device already")
@pytest.mark.skipif(not hasattr(torch._C, "_acc"), reason="this torch cannot simulate a device")
def test_on_a_simulated_gpu():
    line = [sys.executable, "-m", "pytest", "-q", "-p", "tests.simulated_gpu", "-m", "cuda", __file__]
    result = subprocess.run(line, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert result.returncode == 0 and "skipped" not in result.stdout, result.stdout[-3000:]


@cuda
@pytest.mark.parametrize(("problem", "metric", "reference"), ROWS)
def test_every_metric_with_weights_and_missing_targets(problem, metric, reference, monkeypatch):
    q, weights = PROBLEMS[problem], np.arange(COUNT + 41) % 3
    y, t = np.concatenate([q.y[:41] * np.nan, q.y]), np.concatenate([q.t[:41] * np.nan, q.t])
    options = {"weights": weights, "missing_targets": "skip", "mini_batch_size": 100}
    expected = testnet(nn.Identity(), y, t, metric, execution_environment="cpu", **options)
    # Blocks of 32 rows on a device: the first has no target at all, and the second has some.
    monkeypatch.setattr(builtin, "BLOCK_ELEMENTS", 4 * max(4, q.y[0].size))
    assert testnet(nn.Identity(), q.y, q.t, metric, **GPU) == pytest.approx(reference(q), rel=1e-5)
    assert testnet(nn.Identity(), y, t, metric, **GPU, **options) == pytest.approx(expected, rel=1e-5)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 4)

    def forward(self, x, attention_mask):
        return self.layer(x + (x * attention_mask[..., None]).sum(1, keepdim=True))


def workload(name, count):
    classes, lengths = ["accuracy", "fscore", "auc", "crossentropy", "ece"], [2 + at % 7 for at in range(count)]
    x, labels = torch.randn(count, 3), torch.arange(count) % 4
    if name == "pixels":
        masks = torch.randint(4, (count, 4, 4)).masked_fill(torch.rand(count, 4, 4) < 0.2, -100)
        return nn.Conv2d(3, 4, 1), torch.randn(count, 3, 4, 4), masks, ["iou", "crossentropy"]
    if name == "tokens":
        return Tagger(), [torch.randn(n, 3) for n in lengths], [torch.randint(4, (n,)) for n in lengths], classes
    return {
        "classes": (models.mlp(3, 8, 4), x, labels, classes),
        "open kind": (Lambda(lambda _, x: x * 2), torch.randn(count, 4), torch.eye(4)[labels], classes),
        "regression": (nn.Linear(3, 3), x.double().numpy(), x + 1, ["rmse", "rsquared", "max-error"]),
        "loader": (nn.Linear(3, 4), DataLoader(list(zip(x, labels, strict=True)), 16), None, classes),
    }[name]


WORKLOADS = ["classes", "open kind", "regression", "loader", "pixels", "tokens"]


@cuda
@pytest.mark.parametrize("name", WORKLOADS)
def test_the_loop_never_waits(name, waits, small_blocks):
    def counted(count):
        arguments = workload(name, count)
        return waits(lambda: testnet(*arguments, mini_batch_size=16, **GPU))

    assert counted(700) <= counted(140) + 2


@cuda
@pytest.mark.parametrize("name", WORKLOADS)
def test_every_call_gives_the_cpus_values(name, small_blocks):
    net, data, targets, metrics = workload(name, 100)

    def results(**options):
        outputs = minibatchpredict(net, data, **options)
        values = testnet(net, data, targets, [*metrics, lambda y, t: y.mean()], **options)
        return outputs, values, evaluate(net, data, targets, **options).metrics(metrics)["value"].to_numpy()

    torch.testing.assert_close(results(**GPU), results(execution_environment="cpu"), rtol=1e-4, atol=1e-5)
    assert all(each.is_cpu for each in net.parameters())


@cuda
def test_a_slight_leak_of_padding_is_not_taken_for_rounding():
    class Leaky(Tagger):
        def forward(self, x, attention_mask):
            return self.layer(x) + 3e-4 * x.shape[1]

    net, x = Leaky(), workload("tokens", 100)[1]
    expected = [net(each[None], None)[0].detach() for each in x]
    torch.testing.assert_close(minibatchpredict(net, x, execution_environment="gpu"), expected)


@cuda
def test_data_on_the_device_and_errors_that_are_put_off(small_blocks):
    device, x, labels = torch.accelerator.current_accelerator(), torch.rand(300, 3), torch.arange(300) % 3
    expected = 100 * (x.argmax(1) == labels).double().mean().item()
    assert testnet(nn.Identity(), x.to(device), labels.to(device), "accuracy") == pytest.approx(expected)
    x[[150, 290], 1] = torch.nan
    with pytest.raises(TestnetError, match="NaN for observation 150"):
        testnet(nn.Identity(), x, labels, "accuracy", **GPU)
    with pytest.raises(TestnetError, match="from 0 to 1 for 'probabilities', got 7"):
        testnet(Network(nn.Identity(), output_kind="probabilities"), x.nan_to_num(7), labels, "crossentropy", **GPU)


@pytest.mark.parametrize("options", [{}, {"acceleration": "none"}, {"sequence_length": "longest"}])
@pytest.mark.parametrize("room", [60, 600])
def test_a_smaller_call_after_running_out_of_memory(options, room):
    class Cramped(Tagger):
        def forward(self, x, attention_mask):
            if x.shape[0] * x.shape[1] > (room if x.shape[1] > 2 else 10_000):
                raise torch.OutOfMemoryError("CUDA out of memory")
            return super().forward(x, attention_mask)

    ample, x, y, metrics = workload("tokens", 500)
    (net := Cramped()).load_state_dict(ample.state_dict())
    assert testnet(net, x, y, metrics, **options) == pytest.approx(testnet(ample, x, y, metrics, **options), rel=1e-5)
    x, y = torch.randn(500, 8, 3), torch.randint(4, (500, 8))
    assert testnet(net, x, y, metrics, **options) == pytest.approx(testnet(ample, x, y, metrics, **options), rel=1e-5)


def test_one_observation_that_does_not_fit_is_the_models_error():
    def refuse(_, x):
        raise torch.OutOfMemoryError("CUDA out of memory")

    with pytest.raises(torch.OutOfMemoryError):
        minibatchpredict(Lambda(refuse), torch.ones(9, 2))
