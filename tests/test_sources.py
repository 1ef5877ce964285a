"""One data set gives the same values through every kind of source, and no source loses or repeats a row."""

import multiprocessing
import threading
from itertools import product

import datasets
import numpy as np
import pandas as pd
import pytest
import scipy.io
import torch
from pytest import approx
from sklearn import metrics as sk
from torch import nn
from torch.nn import functional as F
from torch.utils import data as td

from testnet import Evaluation, Network, TestnetError, evaluate, minibatchpredict, testnet
from testnet.datastores import ArrayDatastore, Datastore, MinibatchQueue, TabularTextDatastore, combine, transform
from testnet.metrics import AccuracyMetric, MAEMetric
from tests.helpers import Lambda, eager, one_hot_scores

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(300, 4)).astype("f"), np.sort(RNG.integers(3, size=300))[::-1].copy()
NAMES = np.array(["ant", "bee", "cat"])
FRAME = pd.DataFrame(X, columns=list("abcd")).assign(kind=NAMES[Y])
TENSORS = td.TensorDataset(torch.tensor(X), torch.tensor(Y))
PAIRS = list(zip(X, Y.tolist(), strict=True))


class Rows(td.Dataset):
    def __init__(self, item):
        self.item = item

    def __len__(self):
        return len(X)

    def __getitem__(self, index):
        return self.item(index)


class Stream(td.IterableDataset):
    def __iter__(self):
        return iter(PAIRS)


class Reader(Datastore):
    def __init__(self, pieces):
        self.pieces, self.position = pieces, 3

    def reset(self):
        self.position = 0

    def hasdata(self):
        return self.position < len(self.pieces)

    def read(self):
        self.position += 1
        return self.pieces[self.position - 1]


def chunks(*arrays):
    return [tuple(each[start : start + 70] for each in arrays) for start in range(0, 300, 70)]


def reusing_its_buffer():
    buffer = np.empty((50, 4), "f")
    for start in range(0, 300, 50):
        buffer[:] = X[start : start + 50]
        yield buffer, Y[start : start + 50]


def saved(path, write):
    write(path)
    return path


def hugging_face():
    features = datasets.Features(
        {
            "x": datasets.List(datasets.Value("float32")),
            "note": datasets.Value("string"),
            "label": datasets.ClassLabel(names=NAMES.tolist()),
        }
    )
    return datasets.Dataset.from_dict({"x": X, "note": ["a"] * 300, "label": Y}, features)


SOURCES = {
    "list": lambda _: (list(X), Y),
    "dict": lambda _: ({"x": X, "labels": Y},),
    "frame": lambda _: (FRAME,),
    "frame, named column": lambda _: (FRAME[["kind", *"abcd"]], "Kind"),
    "frame, shuffled index": lambda _: (FRAME[list("abcd")], FRAME.kind.set_axis(RNG.permutation(300))),
    "csv": lambda folder: (saved(folder / "x.csv", FRAME.to_csv),),
    "csv without header": lambda folder: (
        saved(folder / "x.data", lambda path: FRAME[["kind", *"abcd"]].to_csv(path, header=False, index=False)),
        0,
    ),
    "tsv": lambda folder: (
        str(saved(folder / "x.TSV", lambda path: FRAME.to_csv(path, sep="\t", decimal=",", index=False))),
    ),
    "parquet": lambda folder: (saved(folder / "x.parquet", FRAME.to_parquet),),
    "excel": lambda folder: (saved(folder / "x.xlsx", FRAME.to_excel),),
    "npz": lambda folder: (saved(folder / "x.npz", lambda path: np.savez(path, x=X, y=Y)), "y"),
    "mat": lambda folder: (
        saved(folder / "x.mat", lambda path: scipy.io.savemat(path, {"x": X, "y": Y[:, None] * 1.0})),
        "y",
    ),
    "TensorDataset": lambda _: (TENSORS,),
    "Subset": lambda _: (td.Subset(td.Subset(TENSORS, RNG.permutation(300)), range(300)),),
    "Dataset": lambda _: (Rows(PAIRS.__getitem__),),
    "Dataset, targets apart": lambda _: (Rows(X.__getitem__), NAMES[Y]),
    "Dataset of dicts": lambda _: (Rows(lambda index: {"features": X[index], "target": NAMES[Y[index]], "path": "p"}),),
    "ConcatDataset": lambda _: (td.ConcatDataset(td.random_split(TENSORS, [100, 200])),),
    "IterableDataset": lambda _: (Stream(),),
    "loader": lambda _: (td.DataLoader(TENSORS, 7, shuffle=True, drop_last=True),),
    "loader, targets apart": lambda _: (td.DataLoader(X, 7), Y),
    "loader with workers": lambda _: (td.DataLoader(PAIRS, 64, shuffle=True, num_workers=2, drop_last=True),),
    "loader of a stream with workers": lambda _: (td.DataLoader(Stream(), 64, num_workers=2),),
    "loader with a collate function": lambda _: (
        td.DataLoader(PAIRS, 64, drop_last=True, collate_fn=lambda rows: td.default_collate(rows)),
    ),
    "loader of batches": lambda _: (td.DataLoader(chunks(X, Y), None),),
    "loader of a shard": lambda _: (td.DataLoader(TENSORS, 7, sampler=td.DistributedSampler(TENSORS, 7, 1)),),
    "loader with a batch sampler": lambda _: (
        td.DataLoader(TENSORS, batch_sampler=td.BatchSampler(range(300), 64, True)),
    ),
    "list of a loader": lambda _: (list(td.DataLoader(TENSORS, 64)),),
    "list of pairs": lambda _: (PAIRS,),
    "generator of batches": lambda _: (iter(chunks(X, NAMES[Y])),),
    "generator that reuses a buffer": lambda _: (reusing_its_buffer(),),
    "generator of observations": lambda _: (iter(PAIRS),),
    "Hugging Face": lambda _: (hugging_face(),),
    "Hugging Face as tensors": lambda _: (hugging_face().with_format("torch"),),
    "Hugging Face loader": lambda _: (td.DataLoader(hugging_face(), 32),),
    "Hugging Face stream": lambda _: (hugging_face().to_iterable_dataset(),),
    "ArrayDatastore": lambda _: (ArrayDatastore(X.T, iteration_dimension=1), Y),
    "combined": lambda _: (combine(ArrayDatastore(X), ArrayDatastore(pd.Categorical(NAMES[Y]))),),
    "shuffled": lambda _: (combine(ArrayDatastore(X), ArrayDatastore(pd.Categorical(NAMES[Y]))).shuffle(1),),
    "transformed": lambda _: (transform(ArrayDatastore(X / 2, Y), lambda x, y: (x.__imul__(2), y)),),
    "tabular text": lambda folder: (TabularTextDatastore(saved(folder / "x.csv", FRAME.to_csv), read_size=70),),
    "tabular text, named column": lambda folder: (
        TabularTextDatastore(saved(folder / "x.csv", FRAME[["kind", *"abcd"]].to_csv)),
        "kind",
    ),
    "combined with a stream": lambda folder: (
        combine(TabularTextDatastore(saved(folder / "x.csv", FRAME[list("abcd")].to_csv)), ArrayDatastore(Y)),
    ),
    "own datastore of observations": lambda _: (Reader(PAIRS),),
    "own datastore of batches": lambda _: (Reader(chunks(X, Y)),),
    "own datastore of rows": lambda _: (Reader([rows for (rows,) in chunks(PAIRS)]),),
    "own datastore of tables": lambda _: (Reader([rows for (rows,) in chunks(FRAME)]),),
    "queue": lambda _: (MinibatchQueue(ArrayDatastore(X, Y), mini_batch_size=7, mini_batch_format=["CB", "B"]),),
    "queue with a function": lambda _: (
        MinibatchQueue(Reader(chunks(X, Y)), MiniBatchFcn=lambda x, y: (np.stack(x), np.array(y))),
    ),
}


@pytest.mark.parametrize("name", SOURCES)
def test_every_source_gives_the_same_values(name, tmp_path):
    net = nn.Linear(4, 3)
    logits = eager(net, torch.tensor(X))
    loss = F.cross_entropy(logits, torch.tensor(Y)).item()
    expected = [
        100 * sk.accuracy_score(Y, logits.argmax(1)),
        sk.roc_auc_score(Y, logits.softmax(1), multi_class="ovr"),
        loss,
        loss,
    ]
    arguments = SOURCES[name](tmp_path)
    assert testnet(net, *arguments, ["accuracy", "auc", "crossentropy", F.cross_entropy]) == approx(expected, rel=1e-5)
    assert not multiprocessing.active_children()
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("testnet")]


@pytest.mark.parametrize(
    "name", ["TensorDataset", "Dataset of dicts", "loader", "generator of batches", "Hugging Face", "queue", "dict"]
)
def test_predictions_ignore_the_targets(name, tmp_path):
    assert np.array_equal(minibatchpredict(nn.Identity(), SOURCES[name](tmp_path)[0]), X)


def last_two_wrong():
    return td.TensorDataset(one_hot_scores([0] * 8 + [1] * 2, 2), torch.zeros(10).long())


def test_drop_last_drops_nothing():
    assert testnet(nn.Identity(), td.DataLoader(last_two_wrong(), 4, drop_last=True), "accuracy") == 80


def test_a_stream_is_not_repeated_by_workers():
    assert (
        len(
            minibatchpredict(
                nn.Identity(),
                td.DataLoader(Stream(), 8, num_workers=2, collate_fn=lambda rows: td.default_collate(rows)),
            )
        )
        == 300
    )


def test_a_sampler_keeps_its_subset():
    loader = td.DataLoader(last_two_wrong(), 2, sampler=td.SubsetRandomSampler([0, 1, 2, 9]))
    assert testnet(nn.Identity(), loader, "accuracy") == 75


@pytest.mark.parametrize(
    "sampler", [[0, 1, 1], td.WeightedRandomSampler([1] * 10, 2), td.RandomSampler(range(10), num_samples=15)]
)
def test_a_sampler_that_repeats_is_refused(sampler):
    with pytest.raises(TestnetError, match="each observation once"):
        testnet(nn.Identity(), td.DataLoader(last_two_wrong(), sampler=sampler), "accuracy")


def test_generators_are_left_alone():
    generator = torch.Generator().manual_seed(3)
    noisy = Rows(lambda index: (X[index] + 0 * np.random.rand() * torch.rand(()).item(), Y[index]))
    samplers = [{"shuffle": True}, {"sampler": td.RandomSampler(noisy, num_samples=9, generator=generator)}]
    before = generator.get_state(), torch.get_rng_state(), np.random.get_state()[2]
    for sampler in samplers:
        for workers in ({}, {"num_workers": 1, "multiprocessing_context": "fork"}):
            testnet(nn.Identity(), td.DataLoader(noisy, 50, generator=generator, **workers, **sampler), "accuracy")
    assert torch.equal(generator.get_state(), before[0]) and torch.equal(torch.get_rng_state(), before[1])
    assert np.random.get_state()[2] == before[2]


@pytest.mark.parametrize(
    "data", [td.DataLoader(X, 4, shuffle=True), td.DataLoader(X, 4, sampler=range(299, -1, -1)), Stream(), iter([X])]
)
def test_targets_apart_need_a_known_order(data):
    with pytest.raises(TestnetError, match="apart"):
        testnet(nn.Identity(), data, Y, "accuracy")


def test_collated_batches_are_not_resized():
    loader = td.DataLoader(
        PAIRS, 64, collate_fn=lambda rows: (torch.full((len(rows), 1), float(len(rows))), torch.zeros(len(rows)))
    )
    sizes = []
    assert testnet(lambda x: sizes.append(len(x)) or x, loader, "mae") == approx((256 * 64 + 44 * 44) / 300)
    assert set(sizes) == {1, 64, 44}


def test_items_with_several_inputs_and_targets():
    a, b = torch.randn(9, 2), torch.randn(9, 2)
    net = Lambda(lambda s, a, b: (a + b, a - b))
    metrics = [MAEMetric(network_output=0), MAEMetric(network_output=1)]
    flat = td.TensorDataset(a, b, a + b + 1, a - b + 2)
    nested = [((one[0], one[1]), (one[2], one[3])) for one in flat]
    assert testnet(lambda a, b: (a + b, a - b), flat, metrics) == approx([1, 2])
    assert testnet(Network(net, input_names=["a", "b"]), flat, metrics) == approx([1, 2])
    assert testnet(net, td.DataLoader(nested, 4), metrics) == approx([1, 2])


@pytest.mark.parametrize("extra", [[], [torch.tensor(Y), torch.arange(300)]])
def test_any_other_count_of_parts_is_an_error(extra):
    def net(x, hidden=None):
        assert hidden is None
        return x

    with pytest.raises(TestnetError, match="targets"):
        testnet(net, td.TensorDataset(torch.tensor(X), *extra), "accuracy")


def test_a_datasets_label_names_are_matched_to_the_networks():
    data = Rows(lambda index: (one_hot_scores([2 - index % 3], 3)[0], index % 3))
    data.classes = ["a", "b", "c"]
    for whole in (data, td.ConcatDataset(td.random_split(data, [100, 200]))):
        assert testnet(nn.Identity(), whole, "accuracy", class_names=["c", "b", "a"]) == 100
    assert (
        testnet(nn.Identity(), td.DataLoader(data, 8), AccuracyMetric(class_name="A"), class_names=["C", "B", "A"])
        == 100
    )
    assert testnet(nn.Identity(), data, "accuracy", class_names=["x", "y", "z"]) == approx(100 / 3)
    with pytest.raises(TestnetError, match="another order"):
        testnet(nn.Identity(), data, "accuracy", class_names=["c", "b", "x"])


def test_batches_of_single_scores():
    scores, labels = X[:, 0], Y == 1
    assert testnet(nn.Identity(), chunks(scores, labels), "auc") == approx(sk.roc_auc_score(labels, scores))
    assert np.array_equal(minibatchpredict(nn.Identity(), Reader([(row, row) for row in X])), X)


def test_weights_in_the_items():
    data = Rows(lambda index: {"x": np.array([float(index)]), "target": 0.0, "w": index < 3})
    assert testnet(nn.Identity(), data, "mae", weights="w") == 1


def test_a_late_fraction_is_not_cut_to_an_integer():
    batches = [(np.ones((2000, 1), int), np.zeros(2000, int)), (np.array([[2.5]]), np.array([0.25]))]
    assert testnet(nn.Identity(), batches, "max-error") == 2.25


def test_an_error_closes_the_source():
    loader = td.DataLoader(PAIRS * 20, 8, num_workers=2)
    with pytest.raises(TestnetError, match="class indices") as caught:
        testnet(nn.Linear(4, 2), loader, "accuracy")
    assert caught.value and not multiprocessing.active_children()
    with pytest.raises(TestnetError, match="only once"):
        testnet(nn.Identity(), iter([]), "accuracy")


def test_datastore_methods():
    store = ArrayDatastore(np.arange(5), list("abcde"))
    assert (store.read(), store.preview(), store.read()) == ((0, "a"), (0, "a"), (1, "b"))
    assert [len(store.partition(2, index)) for index in range(2)] == [3, 2]
    assert store.subset([4, 0]).readall() == [(4, "e"), (0, "a")]
    assert sorted(store.shuffle(0).readall()) == store.readall() != store.shuffle(0).readall()
    queue = MinibatchQueue(store, mini_batch_size=3)
    assert [queue.next()[0].tolist(), queue.next()[1].tolist(), queue.hasdata()] == [[0, 1, 2], ["d", "e"], False]
    queue.reset()
    assert queue.hasdata()
    with pytest.raises(TestnetError, match="one length"):
        combine(store, store.subset([0]))
    with pytest.raises(TestnetError, match="ends after 5"):
        combine(store, Reader(PAIRS)).readall()


def test_a_datastore_keeps_its_place():
    reader = Reader(PAIRS)
    testnet(nn.Identity(), reader, "accuracy")
    assert reader.position == 3


def test_a_datastore_with_a_queue_keeps_its_place():
    class Queued(Reader):
        def reset(self):
            self.pieces[:] = PAIRS

        def hasdata(self):
            return bool(self.pieces)

        def read(self):
            return self.pieces.pop()

    reader = Queued(PAIRS[:2])
    assert len(minibatchpredict(nn.Identity(), reader)) == 300 and len(reader.pieces) == 2


def test_an_id_is_not_taken_for_the_input():
    data = datasets.Dataset.from_dict({"sentence": ["good", "bad"], "label": [1, 0], "idx": [0, 1]})
    with pytest.raises(TestnetError, match="tokenize"):
        testnet(nn.Embedding(5, 2), data, "accuracy")


def test_named_targets_and_columns():
    data = datasets.Dataset.from_dict({"x": 5 * np.eye(2), "y": [0, 0]})
    for arguments in [
        (data, "y"),
        (td.DataLoader(list(data), 2), "y"),
        (data["x"], data["y"]),
        (data.remove_columns("y"), data["y"]),
    ]:
        assert testnet(nn.Identity(), *arguments, "accuracy") == 50


def test_tables_in_a_stream_agree_on_columns_and_categories():
    frame = pd.DataFrame({"a": [0.0, 0, 5, 5], "b": [5.0, 5, 0, 0], "y": list("qqpp")})
    halves = [frame[:2].astype({"y": "category"}), frame[2:][["b", "y", "a"]].astype({"y": "category"})]
    assert testnet(nn.Identity(), iter(halves), "accuracy") == 100
    with pytest.raises(TestnetError, match="categories"):
        testnet(nn.Identity(), iter(halves), "a", "mae")


def test_a_dataset_that_reuses_its_buffer():
    buffer = np.zeros(1)

    def item(index):
        buffer[:] = index
        return buffer, float(index)

    class Reusing(td.IterableDataset):
        def __iter__(self):
            return map(item, range(9))

    assert testnet(nn.Identity(), Reusing(), "mae") == testnet(nn.Identity(), td.DataLoader(Rows(item)), "mae") == 0


@pytest.mark.parametrize("form", [None, "arrow", "numpy", "torch"])
@pytest.mark.parametrize("ragged", [False, True])
def test_a_hugging_face_dataset_gives_what_its_items_hold(form, ragged, monkeypatch):
    monkeypatch.setattr("testnet.datastores.sources.arrow.CHUNK_BYTES", 300)
    ids = [[at % 5] * (2 + ragged * (at // 20)) for at in range(90)]
    columns = {"input": ids, "label": [at % 3 if at % 7 else None for at in range(90)], "site": list("abc") * 30}
    data = datasets.Dataset.from_dict(columns).cast_column("input", datasets.List(datasets.Value("int8")))
    data, net = data.select(order := RNG.permutation(90)[:70].tolist()).with_format(form), nn.EmbeddingBag(5, 3)
    outputs = torch.cat([net(torch.tensor([ids[at]])) for at in order]).detach()
    torch.testing.assert_close(minibatchpredict(net, data), outputs)
    labels = torch.tensor([at % 3 if at % 7 else -100 for at in order])
    found = evaluate(net, data, missing_targets="skip", metadata=["site"])
    assert found.metrics("crossentropy")["value"].item() == pytest.approx(nn.functional.cross_entropy(outputs, labels))
    assert found.observations["site"].tolist() == ["abc"[at % 3] for at in order]
    relabelled = data.with_transform(lambda rows: {"input": rows["input"], "label": [0] * len(rows["input"])})
    expected = nn.functional.cross_entropy(outputs, torch.zeros_like(labels))
    assert testnet(net, relabelled, "crossentropy") == pytest.approx(expected)


def test_a_column_of_class_labels_keeps_its_names():
    data = datasets.Dataset.from_dict({"x": 5 * np.eye(2), "label": ["pos", "neg"]}).class_encode_column("label")
    for inputs in (data, data["x"], 5 * np.eye(2)):
        assert testnet(nn.Identity(), inputs, data["label"], "accuracy", class_names=["pos", "neg"]) == 100


@pytest.mark.parametrize("form", ["dataset", "tuple of columns", "dict of columns"])
def test_each_target_has_its_own_label_names(form):
    features = {"x": datasets.List(datasets.Value("float32"))}
    features |= {"pet": datasets.ClassLabel(names=["cat", "dog"]), "size": datasets.ClassLabel(names=["big", "small"])}
    rows = {"x": [[0, 1], [1, 0], [1, 0], [1, 0]], "pet": [0, 1, 1, 1], "size": [0, 1, 1, 0]}
    data = datasets.Dataset.from_dict(rows, datasets.Features(features))
    names = {"pet": ["dog", "cat"], "size": ["small", "big"]}
    net = Network(lambda x: (x, x), output_names=["pet", "size"], class_names=names)
    arguments = {
        "dataset": [data],
        "tuple of columns": [data["x"], (data["pet"], data["size"])],
        "dict of columns": [{"x": data["x"], "pet": data["pet"], "size": data["size"]}],
    }
    metrics = [AccuracyMetric(network_output=name) for name in names]
    assert testnet(net, *arguments[form], metrics).tolist() == [100, 75]


def test_a_stream_that_refills_one_list():
    def items(row):
        for at in range(9):
            row[:] = [at % 2, 0.5]
            yield row, 1 - at % 2

    assert testnet(nn.Identity(), items([]), "accuracy") == 100


@pytest.mark.parametrize(
    ("way", "column"),
    [
        *product(["collate", "renumbering collate", "renumbering transform", "scores"], ["label", "pet"]),
        ("sorting collate", "label"),
    ],
)
def test_label_names_behind_the_callers_own_code(way, column):
    names, codes = ["cat", "dog", "eel"], [0, 1, 2, 2, 1, 0, 0, 1, 1]
    features = {"x": datasets.List(datasets.Value("float32")), column: datasets.ClassLabel(names=["eel", "Cat", "dog"])}
    rows = {"x": np.eye(3)[(np.array(codes) + 2) % 3], column: codes}
    data, net = datasets.Dataset.from_dict(rows, datasets.Features(features)), Network(nn.Identity(), class_names=names)

    def collate(items):
        items = items[::-1] if way == "sorting collate" else items
        x, labels = (torch.tensor([item[key] for item in items]) for key in ("x", column))
        return x, (labels + 2) % 3 if way == "renumbering collate" else labels

    if way == "scores":
        evaluation = Evaluation.from_scores(pd.DataFrame(rows["x"], columns=names), data[column])
        assert evaluation.metrics("accuracy")["value"].item() == 100
    elif way == "renumbering transform":
        renumbered = data.with_transform(lambda batch: batch | {column: [(each + 2) % 3 for each in batch[column]]})
        assert testnet(net, renumbered, column, "accuracy") == 100
    else:
        assert testnet(net, torch.utils.data.DataLoader(data, 4, collate_fn=collate), "accuracy") == 100
