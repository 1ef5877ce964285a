"""Whatever ends a call, it ends promptly and leaves nothing behind. Nor do many calls."""

import gc
import multiprocessing
import os
import resource
import signal
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, default_collate

from benchmarks import models
from testnet import Evaluation, TestnetError, TestnetWarning, evaluate, fitcnet, testnet
from testnet.datastores import ArrayDatastore, MinibatchQueue, transform
from tests.helpers import Lambda

pytestmark = pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="needs Linux's /proc")
X, Y = torch.randn(4000, 4), torch.arange(4000) % 3
FORKED = {"num_workers": 2, "multiprocessing_context": "fork"}  # the faults are closures, which cannot be pickled


def state():
    flags = torch.is_grad_enabled(), torch.get_num_threads(), torch.backends.mkldnn.matmul.fp32_precision
    return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), flags


@contextmanager
def leaving_nothing(error, match=None):
    """The exception is still held when the threads and processes are counted."""
    before, threads, began = state(), set(threading.enumerate()), time.monotonic()
    with pytest.raises(error, match=match) as caught:
        yield
    assert time.monotonic() - began < 15 and state() == before and not multiprocessing.active_children()
    for thread in set(threading.enumerate()) - threads:
        thread.join(2 * (thread.name == "QueueFeederThread"))  # it has been told to end
        assert not thread.is_alive(), (thread, caught)


class Items(Dataset):
    def __init__(self, fault=None):
        self.fault = fault

    def __len__(self):
        return len(X)

    def __getitem__(self, at):
        if at == 3000 and self.fault:
            self.fault()
        return X[at], Y[at]


def raising(error, after=0):
    calls = iter(range(1 << 30))

    def call(*arguments):
        if next(calls) >= after:
            raise error
        return arguments[-1].float().mean() if len(arguments) == 2 else arguments[-1][:, :3] * 2

    return call


LOADERS = {
    "dataset": lambda data: data,
    "workers": lambda data: DataLoader(data, 50, **FORKED),
    "own collate": lambda data: DataLoader(data, 50, **FORKED, collate_fn=lambda items: default_collate(items)),
}


@pytest.mark.parametrize("loader", LOADERS.values(), ids=LOADERS)
@pytest.mark.parametrize("place", ["model", "data", "metric"])
def test_an_exception(loader, place):
    error = KeyError("boom")
    net = raising(error, 20) if place == "model" else nn.Linear(4, 3)
    data = loader(Items(raising(error) if place == "data" else None))
    with leaving_nothing(KeyError, "boom"):
        metric = raising(error, 20) if place == "metric" else "accuracy"
        testnet(net, data, metric, mini_batch_size=50, compute_precision="float32", progress=True)


def test_a_workers_error_leaves_no_descriptors_to_the_garbage_collector():
    def fault():
        raise KeyError("boom")

    def descriptors_after(calls):
        for _ in range(calls):
            with suppress(KeyError):
                testnet(nn.Linear(4, 3), LOADERS["workers"](Items(fault)), "accuracy")
        time.sleep(0.3)
        return len(os.listdir("/proc/self/fd"))

    gc.disable()
    try:
        assert descriptors_after(1) + 4 > descriptors_after(3)
    finally:
        gc.enable()


def test_a_memmap_of_weights_is_not_copied_whole(tmp_path):
    data = torch.eye(2).repeat(1_000_000, 1), torch.zeros(2_000_000, dtype=torch.int64)
    np.save(tmp_path / "weights.npy", np.tile([3.0, 1.0], 1_000_000))
    weights = np.load(tmp_path / "weights.npy", mmap_mode="r")
    call = partial(testnet, nn.Identity(), *data, "accuracy", weights=weights, mini_batch_size=8192)
    assert call() == 75
    tracemalloc.start()
    try:
        call()
        assert tracemalloc.get_traced_memory()[1] < weights.nbytes / 2
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("loader", list(LOADERS.values())[1:], ids=list(LOADERS)[1:])
def test_a_dead_worker(loader):
    net = nn.Linear(4, 3)
    with leaving_nothing(RuntimeError, "worker"):
        testnet(net, loader(Items(lambda: os.kill(os.getpid(), signal.SIGKILL))), "accuracy")


@pytest.mark.parametrize("source", ["array", "images", "workers"])
def test_ctrl_c(source, tmp_path, always_tuned):
    net, images = models.plain_stack(), torch.zeros(1, 3, 32, 32).expand(100_000, -1, -1, -1)
    data = TensorDataset(images, torch.zeros(100_000, dtype=torch.int64))
    if source == "images":
        (tmp_path / "0").mkdir()
        Image.new("RGB", (128, 128)).save(tmp_path / "0/0.png")
        for at in range(1, 3000):
            os.link(tmp_path / "0/0.png", tmp_path / f"0/{at}.png")
        data = tmp_path
    elif source == "workers":
        data = LOADERS["own collate"](data)
    usual = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with leaving_nothing(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 1)
            testnet(net, data, "accuracy", class_names=list("0123456789"))
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, usual)


def test_a_full_disk(tmp_path):
    evaluation, model = Evaluation.from_scores(X[:, :3], Y), fitcnet(X, Y, iteration_limit=2)
    (path := tmp_path / "file").write_text("earlier")
    evaluation.to_html()  # Matplotlib writes its cache of fonts
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for write in (evaluation.save, evaluation.to_html, model.savemodel):
        with leaving_nothing(TestnetError, "cannot be written"):
            resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
            try:
                write(path)
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert list(tmp_path.iterdir()) == [path] and path.read_text() == "earlier"


def test_calls_from_two_threads(always_tuned):
    net, images, labels = models.small_cnn(), torch.randn(600, 1, 28, 28), torch.arange(600) % 10
    noisy = Lambda(lambda _, x: x + torch.randn_like(x))
    calls = [
        lambda: testnet(net, images, labels, "crossentropy", mini_batch_size=16),
        lambda: testnet(net, images, labels, "crossentropy", compute_precision="float32"),
        lambda: evaluate(net, images, labels).metrics("crossentropy")["value"].item(),
    ]
    expected, before = calls[0](), state()
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda call: call(), calls * 3)) == pytest.approx([expected] * 9)
        with pytest.warns(TestnetWarning):
            list(pool.map(lambda _: testnet(noisy, X, X, "mse"), range(8)))
    assert state() == before and net.training


def trained(test):
    """`test` is called between the forward and the backward pass, and after each epoch."""
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(4, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(), nn.Linear(16, 3))
    optimizer, loader = torch.optim.Adam(net.parameters()), DataLoader(TensorDataset(X[:300], Y[:300]), 100, True)
    for _ in range(3):
        for x, y in loader:
            optimizer.zero_grad()
            with torch.autocast("cpu"):
                loss = nn.functional.cross_entropy(net(x), y)
                test(net, loader)
            loss.backward()
            optimizer.step()
        test(net, loader)
    return net.state_dict()


def test_training_ends_with_the_same_bits(always_tuned):
    tested = trained(lambda net, loader: testnet(net, loader, ["accuracy", "auc"], mini_batch_size=16))
    torch.testing.assert_close(tested, trained(lambda *_: None), rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore")
def test_within_lightnings_hooks():
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self, tests):
            super().__init__()
            self.net, self.tests, self.values = nn.Sequential(nn.Dropout(), nn.Linear(4, 3)), tests, []

        def forward(self, x):
            return self.net(x)

        def training_step(self, batch):
            self.on_validation_epoch_end()
            return nn.functional.cross_entropy(self(batch[0]), batch[1])

        def validation_step(self, batch):
            pass

        def on_validation_epoch_end(self):
            if self.tests:
                self.values.append(testnet(self, X, Y, "crossentropy"))

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def fitted(tests):
        torch.manual_seed(0)
        model, loader = Model(tests), DataLoader(TensorDataset(X, Y), 2000, shuffle=True)
        quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
        lightning.Trainer(max_epochs=2, accelerator="cpu", **quiet).fit(model, loader, loader)
        return model

    model = fitted(True)
    torch.testing.assert_close(model.state_dict(), fitted(False).state_dict(), rtol=0, atol=0)
    assert model.values[-1] == pytest.approx(nn.functional.cross_entropy(model.eval()(X), Y).item())


def test_many_calls_leave_no_threads_files_or_objects(always_tuned, caplog):
    caplog.set_level("WARNING", "testnet")  # pytest would keep the records
    net = models.mlp(4, 8, 3)

    def counts(calls):
        for _ in range(calls):
            testnet(net, X[:256], Y[:256], ["accuracy", "auc"], mini_batch_size=16)
        gc.collect()
        return len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd")), len(gc.get_objects())

    (threads, files, objects), later = counts(10), counts(100)
    assert later[0] <= threads and later[1] <= files and later[2] < objects + 50


def stop():
    next(iter(()))


def stopping(x, label):
    return stop() if torch.equal(torch.as_tensor(x), X[3000]) else (x, label)


@pytest.mark.parametrize(
    "data",
    [
        lambda: Items(stop),
        lambda: DataLoader(Items(stop), 64, num_workers=1),
        lambda: DataLoader(Items(stop), 64, collate_fn=lambda items: default_collate(items)),
        lambda: DataLoader(Items(stop), None),
        lambda: transform(ArrayDatastore(X, Y), stopping),
        lambda: MinibatchQueue(transform(ArrayDatastore(X, Y), stopping), mini_batch_format=["BC", "B"]),
    ],
)
def test_a_stray_stop_iteration_is_not_the_end_of_the_data(data):
    with leaving_nothing(RuntimeError, "StopIteration"):
        testnet(nn.Identity(), data(), "accuracy")


def test_a_collate_function_that_drops_items_cannot_shift_the_targets():
    loader = DataLoader(list(X), 64, collate_fn=lambda items: default_collate(items[1:]))
    with pytest.raises(TestnetError, match="keep every item"):
        testnet(nn.Linear(4, 3), loader, Y, "accuracy")


@pytest.mark.parametrize("metrics", [None, ["accuracy", "auc"], [lambda y, t: y.mean()]])
def test_a_call_leaves_no_tensor_for_the_garbage_collector(metrics):
    net, x = models.small_cnn(), torch.randn(600, 1, 28, 28)
    call = partial(testnet, metrics=metrics) if metrics else evaluate
    call(net, x, Y[:600])
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        call(net, x, Y[:600])
        gc.collect()
        assert not any(type(each) in (torch.Tensor, nn.Parameter) for each in gc.garbage)
    finally:
        gc.set_debug(0)
        gc.garbage.clear()


@pytest.mark.cuda
def test_a_gpu_that_really_runs_out_of_memory(plans):
    net, x, labels = models.plain_stack().eval(), torch.randn(9000, 3, 32, 32), torch.arange(9000) % 10
    call = partial(testnet, net, x, labels, "crossentropy", execution_environment="gpu", compute_precision="float32")
    expected, ample = call(), plans().tuning.batch_size
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + (200 << 20)
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        assert call() == pytest.approx(expected, rel=1e-5)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert plans().tuning.batch_size < ample
