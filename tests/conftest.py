import logging

import pytest
import torch

from testnet.core.libraries import importing_for_good
from testnet.engine import tuning


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with importing_for_good():
        return (yield)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def on_the_cpu(request, monkeypatch):
    """Only tests that are marked `cuda` find a GPU."""
    if torch.accelerator.is_available() and not request.node.get_closest_marker("cuda"):
        monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda check_available=False: None)


@pytest.fixture
def plans(caplog):
    """A function that gives the plan of the latest call."""
    caplog.set_level(logging.INFO, "testnet")
    return lambda: [record.plan for record in caplog.records if hasattr(record, "plan")][-1]


@pytest.fixture
def always_tuned(monkeypatch):
    """Take the tuned path on data that is too small to repay it. Calls still need four mini-batches."""
    monkeypatch.setattr(tuning, "_FEWEST_MULTIPLICATIONS_PER_LAYER", 0)
    monkeypatch.setattr(tuning, "_FEWEST_BYTES_PER_STEP", 0)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not (torch.cuda.is_available() or hasattr(torch, "sim")):
        pytest.skip("no CUDA device")
