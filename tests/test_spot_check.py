"""Which differences between two ranks' own datasets are refused. Threads stand in for the ranks."""

import threading
from collections import UserDict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from PIL import Image
from scipy import sparse
from torch.utils.data import Subset, TensorDataset

from testnet import TestnetError
from testnet.core.sharing import Share
from testnet.datastores.sources.spot_check import marks_of, spot_check

COUNT = 200
X = np.random.default_rng(0).normal(size=(COUNT, 3))
ORDERS = [np.random.default_rng(rank).permutation(COUNT) for rank in range(2)]


class Holder:
    __slots__ = ("held", "itself")

    def __init__(self, held):
        self.held, self.itself = held, self


@dataclass(slots=True)
class Record:
    file: Path
    reader: object


def reads(held, item):
    """How many items each rank reads, given what its dataset holds and its `item(rank, at)`."""
    barrier, board, counts = threading.Barrier(2), [None, None], [0, 0]

    def run(rank):
        def gather(value):
            board[rank] = value
            barrier.wait(20)
            values = board.copy()
            barrier.wait(20)
            return values

        def read(rows):
            counts[rank] += len(rows)
            return marks_of(item(rank, at) for at in rows)

        spot_check(Holder(held[rank]), range(COUNT), read, Share(rank, 2, gather=gather))()

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run, range(2)))
    return counts


HOLDINGS = {
    "indices": lambda order: order.tolist(),
    "offset": lambda order: int(order[0]),
    "array": lambda order: X[order].T,
    "tensor": lambda order: torch.tensor(X[order]).bfloat16().T,
    "shard": lambda order: f"shard{order[0]}.h5",
    "files": lambda order: [f"/data/case{at}/image.png" for at in order],
    "array of files": lambda order: np.array([f"{at}.png" for at in order]),
    "fewer files than items": lambda order: [(Path(f"{at}.png"), 0) for at in order[:30]],
    "dicts": lambda order: [{"x": X[at], "reader": object()} for at in order],
    "records": lambda order: [Record(Path(f"{at}.png"), object()) for at in order],
    "table": lambda order: pd.DataFrame({"file": [f"{at}.png" for at in order], "label": 1}),
    "padded tokens": lambda order: UserDict(input_ids=[[101, at, *[0] * 99] for at in order.tolist()]),
    "labels by file": lambda order: {f"{at}.png": 0 for at in order},
    "label numbers": lambda order: dict(zip("abc", order.tolist(), strict=False)),
    "configuration": lambda order: SimpleNamespace(files=tuple(map(str, order))),
    "wrapped": lambda order: Holder(Subset(TensorDataset(torch.tensor(X)), order)),
    "Hugging Face": lambda order: datasets.Dataset.from_dict({"x": X}).select(order),
}


@pytest.mark.parametrize("kind", HOLDINGS)
def test_items_are_read_only_where_the_datasets_differ(kind):
    first, other, same = map(HOLDINGS[kind], [*ORDERS, ORDERS[0]])
    assert reads([first, same], lambda _, at: X[at]) == [0, 0]
    assert reads([first, other], lambda _, at: X[at]) == [9, 9]


@pytest.mark.parametrize(
    "held", [sparse.csr_array(X), pa.table({"x": X[:, 0]}), [Image.new("L", (2, 2))], torch.nn.LazyLinear(2)]
)
def test_items_are_read_where_the_attributes_cannot_be_compared(held):
    assert reads([held, held], lambda _, at: X[at]) == [9, 9]


ITEMS = {
    "array": lambda at: X[at],
    "one pixel": lambda at: torch.eye(28 * 28)[at].view(28, 28),
    "number": lambda at: {"x": at / 7},
    "text": lambda at: f"{at} good film <br />",
    "tokens": lambda at: [0] * 500 + [int(at)],
    "random but for the label": lambda at: (torch.rand(3), at % 10),
}


@pytest.mark.parametrize("kind", ITEMS)
def test_items_in_another_order_are_refused(kind):
    reads(ORDERS, lambda _, at: ITEMS[kind](at))
    with pytest.raises(TestnetError, match=r"their data or its order: data\[0\].*, between ranks 0 and 1"):
        reads(ORDERS, lambda rank, at: ITEMS[kind](ORDERS[rank][at]))


@pytest.mark.parametrize("chance", [0.02, 0.1, 0.5, 0.9])
def test_random_augmentation_is_not_refused(chance):
    generators = [np.random.default_rng(rank) for rank in range(2)]
    for _ in range(20):
        reads(ORDERS, lambda rank, at: (X[at][:: -1 if generators[rank].random() < chance else 1], at))


def test_rounding_and_missing_values_are_not_refused():
    reads(ORDERS, lambda rank, at: (X[at] * (1 + 1e-7 * rank), float("nan"), torch.tensor([torch.inf]), torch.ones(0)))


def test_a_file_is_known_by_its_contents(tmp_path):
    for rank, at in np.ndindex(2, COUNT):
        (tmp_path / f"{rank}-{at}").write_text(str(at))
    reads(ORDERS, lambda rank, at: tmp_path / f"{rank}-{at}")
    with pytest.raises(TestnetError, match="their data or its order"):
        reads(ORDERS, lambda rank, at: tmp_path / f"{rank}-{ORDERS[rank][at]}")
