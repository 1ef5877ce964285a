"""What each rank runs under torchrun for test_ranks.py: ``FOLDER GROUP``, where the group is gloo, nccl or none.

Each check compares a distributed call with the same call in this process alone. It writes down how they went.
"""

import copy
import gc
import itertools
import json
import os
import signal
import sys
import time
import traceback
import warnings
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from unittest import mock

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
import torch.distributed as dist
import torchmetrics
from torch import nn
from torch.nn import functional as F
from torch.utils.data import (
    DataLoader,
    Dataset,
    DistributedSampler,
    Subset,
    SubsetRandomSampler,
    TensorDataset,
    default_collate,
)

from benchmarks.scripting import torcheval
from testnet import Evaluation, Network, TestnetError, evaluate, minibatchpredict, testnet
from testnet.datastores import ArrayDatastore, transform
from testnet.engine import wire
from testnet.metrics import FScoreMetric, Metric
from tests.helpers import Lambda, one_hot_scores

FOLDER, RANK, SIZE = Path(sys.argv[1]), int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
CLASSES = ["accuracy", "fscore", "auc", "average-precision", "crossentropy", "ece"]
FORKED = {"num_workers": 1, "multiprocessing_context": "fork"}
torch.manual_seed(0)
NET, X, Y = nn.Linear(4, 3), torch.randn(701, 4), torch.randint(3, (701,))


def same(*arguments, **options):
    np.testing.assert_allclose(testnet(*arguments, distributed=True, **options), testnet(*arguments, **options), 1e-6)


class Items(Dataset):
    def __init__(self, x, y, on_read=lambda count: None):
        self.x, self.y, self.read, self.on_read = x, y, [], on_read

    def __len__(self):
        return len(self.y)

    def __getitem__(self, at):
        self.read.append(at)
        self.on_read(len(self.read))
        return self.x[at], self.y[at]


def check_arrays():
    same(NET, X, Y, CLASSES, weights=np.arange(701) % 3)
    same(NET, X.T.numpy(), X[:, :3] + 5, ["rmse", "rsquared", "max-error"], input_data_formats="CB")
    same(NET, pd.DataFrame(X.numpy()).assign(y=np.array(list("abc"))[Y.sort().values]), CLASSES)
    torch.testing.assert_close(minibatchpredict(NET, X, distributed=True), NET(X).detach())


def check_case_5():
    outputs, labels = one_hot_scores([1, 1, 0, 1, 0], 2), torch.tensor([0, 1, 0, 1, 0])
    assert testnet(nn.Identity(), outputs, labels, "accuracy", distributed=True) == 80
    data = TensorDataset(outputs, labels)
    loader = DataLoader(data, 2, sampler=DistributedSampler(data, SIZE, RANK))
    assert testnet(nn.Identity(), loader, "accuracy", distributed=True) == 80


def check_case_7():
    if dist.is_initialized():
        device = "cuda" if dist.get_backend() == "nccl" else "cpu"
        net = nn.parallel.DistributedDataParallel(nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 3)).to(device))
        net(X.to(device) * (1 + RANK)).sum().backward()
        if RANK == 0:
            assert testnet(net, X, Y, "accuracy") == testnet(net.module, X, Y, "accuracy")
        # Each rank's BatchNorm has seen other data, and rank 0's is the one that a checkpoint would hold.
        before, alone = net.module[0].running_var.clone(), [testnet(net, X, Y, "crossentropy")]
        dist.broadcast_object_list(alone)
        assert testnet(net, X, Y, "crossentropy", distributed=True) == pytest.approx(alone[0], rel=1e-6)
        within = Network(nn.Identity(), preprocess=lambda x: net.module(x))
        assert testnet(within, X, Y, "crossentropy", distributed=True) == pytest.approx(alone[0], rel=1e-6)
        assert torch.equal(net.module[0].running_var, before)


def check_case_8():
    for count in (1, 2, 5):
        same(NET, X[:count], Y[:count], ["accuracy", "crossentropy", nn.CrossEntropyLoss()], mini_batch_size=2)
        same(NET, Items(X[:count], Y[:count]), ["accuracy", "crossentropy"])
        assert len(evaluate(NET, Items(X[:count], Y[:count]), distributed=True)) == count
        assert minibatchpredict(NET, X[:count], distributed=True).shape == (count, 3)


def check_ranks_agree_on_what_only_one_sees():
    probabilities = NET(X).softmax(1).detach()
    identity, one_hot = Lambda(lambda _, x: x * 1), torch.eye(3)[Y]
    same(identity, probabilities.index_fill(0, torch.tensor(700), 2), Y, CLASSES)
    same(identity, probabilities, Y, CLASSES)
    same(NET, X, one_hot.index_fill(0, torch.tensor(700), 1), ["accuracy", "auc"])
    same(NET, Items(X, np.array(list("cba"))[Y.sort().values].tolist()), CLASSES)
    same(NET, X, Y.masked_fill(torch.arange(701) < 600, -100), [*CLASSES, nn.CrossEntropyLoss()])
    assert evaluate(NET, X, one_hot.index_fill(0, torch.tensor(700), 7), distributed=True).task == "regression"


def check_sequences():
    lengths, rnn, head = (
        torch.randint(1, 12, (300,)).sort().values.tolist(),
        nn.GRU(4, 5, batch_first=True),
        nn.Linear(5, 3),
    )
    net = Lambda(lambda self, x: self.head(self.rnn(x)[0]), rnn=rnn, head=head)
    x, y = [torch.randn(n, 4) for n in lengths], [torch.randint(3, (n,)) for n in lengths]
    same(net, x, y, [*CLASSES, lambda y, t: y.square().mean().sqrt()])
    last = Lambda(lambda self, x: self.head(self.rnn(x)[0][:, -1]), rnn=rnn, head=head)
    same(last, x, Y[:300], CLASSES, sequence_length="longest", mini_batch_size=32)
    torch.testing.assert_close(minibatchpredict(net, x, distributed=True), minibatchpredict(net, x))


def check_loaders():
    data = Items(X, Y)
    assert testnet(NET, data, "accuracy", distributed=True) == testnet(NET, X, Y, "accuracy")
    assert len(set(data.read)) == len(data.read) and abs(len(data.read) - 701 / SIZE) < 1
    same(NET, DataLoader(data, 32, shuffle=True, drop_last=True, **FORKED), CLASSES)
    same(NET, DataLoader(data, 50, collate_fn=lambda items: default_collate(items)), CLASSES)
    same(NET, DataLoader(data, 8, sampler=SubsetRandomSampler(range(0, 701, 2))), CLASSES)
    same(NET, DataLoader(data, batch_sampler=[range(0, 9), range(9, 400), range(400, 410)], **FORKED), CLASSES)
    same(NET, Subset(TensorDataset(X), range(700, 0, -2)), Y[:350], CLASSES)


def check_a_samplers_order_is_rank_0s():
    orders = [torch.randperm(701, generator=torch.Generator().manual_seed(rank)) for rank in range(SIZE)]
    for data, options in ((TensorDataset(X, Y), {}), (Items(X, Y), {}), (Items(X, Y), FORKED)):
        loader = DataLoader(data, 8, sampler=orders[RANK].tolist(), **options)
        assert torch.equal(minibatchpredict(nn.Identity(), loader, distributed=True), X[orders[0]])
    with pytest.raises(TestnetError, match="ranks differ in their data"):
        minibatchpredict(NET, DataLoader(Items(X, Y), 8, sampler=orders[RANK][:600].tolist()), distributed=True)


def check_large_states_travel_in_pieces():
    with mock.patch.object(wire, "_BYTES_AT_ONCE", 1000):
        assert torch.equal(minibatchpredict(nn.Identity(), X, mini_batch_size=300, distributed=True), X)


def check_images():
    net = Network(nn.Sequential(nn.Conv2d(3, 2, 8), nn.Flatten()))
    same(net, FOLDER / "images", ["accuracy", "auc"])
    ours, alone = (evaluate(net, FOLDER / "images", distributed=each) for each in (True, False))
    pd.testing.assert_frame_equal(ours.observations, alone.observations, atol=1e-6)
    assert ours.to_html().count("image/png") == alone.to_html().count("image/png") == 24


def check_custom_metrics():
    class Median(Metric):
        def reset(self):
            self.values, self.pick = [], lambda y: y[:, 0].tolist()

        def update(self, y, t):
            self.values += self.pick(y)

        def aggregate(self, other):
            self.values += other.values

        def evaluate(self):
            return np.median(self.values) + self.values[200]

    libraries = [torchmetrics.AUROC("multiclass", num_classes=3), torchmetrics.F1Score("multiclass", num_classes=3)]
    libraries.append(torchmetrics.Recall("multiclass", num_classes=3, average=None)[1])
    same(NET, X, Y, [lambda y, t: y.max(), Median(), torcheval.MulticlassAccuracy(), *libraries])
    same(nn.Linear(4, 1), X, X[:, :1], [torchmetrics.PearsonCorrCoef(), torchmetrics.R2Score()])


def check_evaluate():
    items = [{"x": x, "label": y, "site": f"s{at % 4}"} for at, (x, y) in enumerate(zip(X, Y, strict=True))]
    for keep_scores in (True, 6000):
        options = {"metadata": ["site"], "keep_scores": keep_scores}
        ours, alone = (evaluate(NET, DataLoader(items), distributed=each, **options) for each in (True, False))
        pd.testing.assert_frame_equal(ours.observations, alone.observations, atol=1e-6)
        pd.testing.assert_frame_equal(*(each.metrics(by="site", interval=0.9) for each in (ours, alone)), atol=1e-6)
    ours.save(path := FOLDER / f"from-{RANK}.testnet")
    assert len(Evaluation.load(path)) == 701 if RANK == 0 else not path.exists()


def check_one_rank_fails():
    def forward(_, x):
        if RANK == 1 and x[0, 0] > 10_020:
            raise KeyError("boom")
        time.sleep(0.01)
        return x

    began, count = time.monotonic(), 10_000 * SIZE
    with pytest.raises(KeyError if RANK == 1 else RuntimeError) as caught:
        testnet(
            Lambda(forward),
            np.arange(count, dtype="f")[:, None],
            np.ones(count),
            "mae",
            mini_batch_size=2,
            distributed=True,
        )
    assert caught.match("rank 1 failed") and caught.match("boom") and time.monotonic() - began < 15
    with pytest.raises(TestnetError, match=f"rank {SIZE - 1} failed.*NaN for observation 700"):
        testnet(NET, X.index_fill(0, torch.tensor(700), torch.nan), Y, "accuracy", distributed=True)
    with pytest.raises(TestnetError, match=r"rank 1 failed.*does not exist"):
        testnet(NET, "gone.csv" if RANK == 1 else TensorDataset(X, Y), "accuracy", distributed=True)
    same(NET, X, Y, "accuracy")


def check_slow_items_stop_soon():
    def on_read(count):
        time.sleep(0.01)
        if RANK == 1 and count == 20:
            raise KeyError("boom")

    data = Items(X.repeat(SIZE, 1), Y.repeat(SIZE), on_read)
    with pytest.raises((KeyError, RuntimeError), match="rank 1 failed"):
        testnet(NET, data, "accuracy", distributed=True)
    assert len(data.read) < 400


def check_ctrl_c_on_a_rank_that_waits():
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    # Rank 1 is still reading its share, or else working out the last value.
    reading = Items(X, Y, lambda _: time.sleep(0.02 * (RANK == 1)))

    class Slow(Metric):
        reset = update = aggregate = lambda *_: None

        def evaluate(self):
            signal.setitimer(signal.ITIMER_REAL, 0.3 * (RANK == 0))
            time.sleep(RANK == 1)
            return 7

    signal.setitimer(signal.ITIMER_REAL, RANK == 0)
    with pytest.raises(RuntimeError, match="rank 0 failed: Key") if RANK else pytest.raises(KeyboardInterrupt):
        testnet(NET, reading, "accuracy", distributed=True)
    same(NET, X, Y, "accuracy")
    with nullcontext() if RANK else pytest.raises(KeyboardInterrupt):
        assert testnet(NET, X, Y, Slow(), distributed=True) == 7
    same(NET, X, Y, "accuracy")


def check_one_rank_has_a_bad_argument():
    with pytest.raises(TestnetError, match=r"rank 1 failed.*acuracy"):
        testnet(NET, X, Y, "acuracy" if RANK == 1 else "accuracy", distributed=True)
    for call in (
        partial(testnet, NET, X, Y, "accuracy"),
        partial(evaluate, NET, X, Y),
        partial(minibatchpredict, NET, X),
    ):
        for options in ({"mini_batch_size": 0}, {"colour": 1}):
            with pytest.raises(TestnetError, match="rank 1 failed"):
                call(distributed=True, **options if RANK == 1 else {})
    same(NET, X, Y, "accuracy")


def check_ctrl_c_at_any_moment():
    """It is raised in one Python call after another, of those that take part in the rounds."""
    for stop in range(0, 400, 13):
        calls = itertools.count()

        def interrupt(frame, event, _, calls=calls, stop=stop):
            is_ours = frame.f_code.co_filename.endswith(("engine/ranks.py", "torch/serialization.py"))
            if (
                event == "call"
                and is_ours
                and frame.f_code.co_name not in ("joined_team", "__init__", "_together")
                and next(calls) == stop
            ):
                raise KeyboardInterrupt

        sys.setprofile(None if RANK else interrupt)
        with suppress(KeyboardInterrupt, RuntimeError):
            testnet(nn.Identity(), Items(X[:9], X[:9] + 1), "mae", distributed=True)
        sys.setprofile(None)
        assert testnet(nn.Identity(), Items(X[:9], X[:9] + 2), "mae", distributed=True) == pytest.approx(2)


def check_random_networks_are_not_refused():
    generator = torch.Generator().manual_seed(RANK)
    for _ in range(12):
        flips = lambda x: x * (1 - 2 * (torch.rand(1, generator=generator).item() < 0.3))  # noqa: E731
        assert testnet(flips, X[:9], X[:9] * 0, "mae", distributed=True) == pytest.approx(X[:9].abs().mean().item())


def check_data_that_each_rank_has_shuffled_or_cut_is_refused():
    store, table = ArrayDatastore(X[:600], Y[:600]), datasets.Dataset.from_dict({"x": X[:600], "label": Y[:600]})
    same(NET, store.shuffle(1), CLASSES)
    same(NET, table.shuffle(1), CLASSES)
    for data in (
        store.shuffle(RANK),
        transform(store.partition(SIZE, RANK), lambda x, y: (x, y)),
        transform(ArrayDatastore(X[RANK:][:600], Y[:600]), lambda x, y: (x, y)),
        table.shuffle(RANK),
        DataLoader(table.shard(SIZE, RANK).with_format("torch"), 50, collate_fn=lambda items: default_collate(items)),
        DataLoader(Subset(Items(X, Y), range(RANK, 600, SIZE)), 50, **FORKED),
    ):
        with pytest.raises(TestnetError, match="ranks differ in their data"):
            testnet(NET, data, "accuracy", distributed=True)


def check_a_custom_dataset_that_shuffles_itself_is_refused():
    order = torch.randperm(701, generator=torch.Generator().manual_seed(RANK))
    for options in ({}, FORKED):
        with pytest.raises(TestnetError, match=r"differ in their data or its order: data\[0\]\[0\], between"):
            testnet(NET, DataLoader(Items(X[order], Y[order]), 50, **options), "accuracy", distributed=True)
    # After one call its log of reads differs between the ranks.
    data = Items(X[:600], Y[:600])
    for options in ({}, {}, FORKED):
        loader = DataLoader(data, 50, **options)
        assert testnet(NET, loader, "accuracy", distributed=True) == testnet(NET, X[:600], Y[:600], "accuracy")


def check_what_is_refused():
    for data, labels in ((X[RANK : 600 + RANK], Y[:600]), (X[RANK:], Y[RANK:])):
        with pytest.raises(TestnetError, match="ranks differ in their data"):
            testnet(NET, data, labels, "accuracy", distributed=True)
    with pytest.raises(TestnetError, match="ranks differ in their data"):
        testnet(NET, Subset(Items(X, Y), range(RANK, 600, SIZE)), "accuracy", distributed=True)
    for name, value in {"weights": np.arange(701.0) + RANK, "mini_batch_size": 8 + RANK}.items():
        with pytest.raises(TestnetError, match=f"ranks differ in {name}"):
            testnet(NET, X, Y, "accuracy", distributed=True, **{name: value})
    other = copy.deepcopy(NET)
    other.bias.data += RANK / 100
    with pytest.raises(TestnetError, match="ranks differ in their networks"):
        testnet(other, X, Y, "accuracy", distributed=True)
    with pytest.raises(TestnetError, match="networks' outputs for one observation, between ranks 0 and 1"):
        testnet(lambda x: x[:, :3] * (1 + (RANK == 1) / 4), X, Y, "crossentropy", distributed=True)
    for metric in (FScoreMetric(beta=1 + RANK), torchmetrics.FBetaScore("multiclass", 1.0 + RANK, num_classes=3)):
        with pytest.raises(TestnetError, match=r"the beta of metric 1, \w+: 1.0 on rank 0, 2.0 on rank 1"):
            testnet(NET, X, Y, ["accuracy", metric], distributed=True)
    for loss in (nn.CrossEntropyLoss(label_smoothing=RANK / 9), partial(F.cross_entropy, label_smoothing=RANK / 9)):
        with pytest.raises(TestnetError, match="the label_smoothing of metric 0"):
            testnet(NET, X, Y, loss, distributed=True)
    with pytest.raises(TestnetError, match="the weight of metric 0"):
        testnet(NET, X, Y, nn.CrossEntropyLoss(torch.tensor([1.0, 1, 1 + RANK])), distributed=True)
    with pytest.raises(TestnetError, match="ranks differ in keep_scores"):
        evaluate(NET, X, Y, keep_scores=RANK == 0, distributed=True)
    with pytest.raises(TestnetError, match="'evaluate' on rank 0, 'minibatchpredict' on rank 1"):
        (minibatchpredict if RANK else evaluate)(NET, DataLoader(Items(X, Y)), distributed=True)
    for metric in (
        torchmetrics.wrappers.Running(torchmetrics.MeanSquaredError(), 2),
        torcheval.WindowedMeanSquaredError(),
    ):
        with pytest.raises(TestnetError, match="a window"):
            testnet(NET, X, X[:, :3], metric, distributed=True)
    with pytest.raises(TestnetError, match="got a stream"):
        testnet(NET, iter([(X, Y)]), "accuracy", distributed=True)


if __name__ == "__main__":
    gc.freeze()  # searching the libraries for garbage would take seconds
    warnings.simplefilter("ignore")
    if sys.argv[2] == "nccl":
        # As if on a machine each, so that they may share one GPU.
        os.environ.update(NCCL_HOSTID=str(RANK), NCCL_SOCKET_IFNAME="lo")
        torch.backends.cudnn.allow_tf32 = False
    if sys.argv[2] != "none":
        dist.init_process_group(sys.argv[2])
    outcomes = {}
    for name, check in [(name, check) for name, check in globals().items() if name.startswith("check_")]:
        try:
            outcomes[name] = check()
        except BaseException:
            outcomes[name] = traceback.format_exc()
    (FOLDER / f"{RANK}.json").write_text(json.dumps(outcomes))
    assert dist.is_initialized() == (sys.argv[2] != "none")
    if dist.is_initialized():
        dist.destroy_process_group()
