"""Which differences between two ranks' datasets are refused. test_ranks.py has real ranks."""

from collections import UserDict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import ConcatDataset, Dataset, Subset, TensorDataset

from testnet import TestnetError
from testnet.core.sharing import require_same
from testnet.datastores.sources.landmarks import holdings

COUNT = 200
X = np.random.default_rng(0).normal(size=(COUNT, 3))


class Holder(Dataset):
    def __init__(self, held):
        self.held, self.itself = held, self

    def __len__(self):
        return COUNT

    def __getitem__(self, at):
        raise AssertionError("no item may be read")


@dataclass(slots=True)
class Record:
    file: Path
    reader: object


def compare(first, second):
    require_same(lambda own: [own, holdings(second)], holdings(first))


KINDS = {
    "indices": lambda order, _: order.tolist(),
    "array": lambda order, _: X[order],
    "tensor": lambda order, _: torch.tensor(X[order]),
    "files": lambda order, folder: [f"{folder}/{at}.png" for at in order],
    "array of files": lambda order, folder: np.array([f"{folder}/{at}.png" for at in order]),
    "files and labels": lambda order, folder: [(Path(folder, f"{at}.png"), at % 2) for at in order],
    "dicts": lambda order, _: [{"x": X[at], "reader": object()} for at in order],
    "records": lambda order, folder: [Record(Path(folder, f"{at}.png"), object()) for at in order],
    "table": lambda order, folder: pd.DataFrame({"file": [f"{folder}/{at}.png" for at in order], "label": 1}),
    "encodings": lambda order, _: UserDict(input_ids=[[101, at, 102] for at in order]),
    "pair": lambda order, _: (X[order], np.zeros(COUNT)),
    "subset": lambda order, _: Subset(Holder(None), order),
    "tensors": lambda order, _: TensorDataset(torch.tensor(X[order])),
    "parts": lambda order, _: ConcatDataset([Holder(order), Holder(None)]),
}


@pytest.mark.parametrize("kind", KINDS)
def test_another_order_is_refused_and_another_folder_is_not(kind):
    ours, theirs = (np.random.default_rng(rank).permutation(COUNT) for rank in range(2))
    compare(Holder(KINDS[kind](ours, "/a")), Holder(KINDS[kind](ours, "/b")))
    with pytest.raises(TestnetError, match=r"contents or order of data\.held"):
        compare(Holder(KINDS[kind](ours, "/a")), Holder(KINDS[kind](theirs, "/a")))


def test_a_list_as_a_loaders_dataset():
    with pytest.raises(TestnetError, match="contents or order of data,"):
        compare([(each, 0) for each in X], [(each, 0) for each in X[::-1]])


@pytest.mark.parametrize(
    "traces",
    [
        lambda read: read.astype(int),
        lambda read: np.flatnonzero(read).tolist(),
        lambda read: np.flatnonzero(read).tolist() * 2,
        lambda read: np.where(read[:, None], X, 0),
        lambda read: [torch.tensor(row) if was else None for row, was in zip(X, read, strict=True)],
        lambda read: {at: X[at] for at in np.flatnonzero(read)},
        lambda read: np.random.default_rng(read.argmax()).normal(size=1000),
        lambda read: list(range(COUNT)) if read[0] else [],
    ],
    ids=["counter", "log", "log of two calls", "array cache", "list cache", "dict cache", "last item", "read by one"],
)
def test_what_earlier_calls_left_behind_is_not_refused(traces):
    half = np.arange(COUNT) < COUNT // 2
    compare(Holder(traces(half)), Holder(traces(~half)))
