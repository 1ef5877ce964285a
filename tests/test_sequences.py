"""Sequences of any lengths get what each gets alone, or MATLAB's padding where that is asked for."""

import numpy as np
import pandas as pd
import pytest
import torch
from pytest import approx
from seqeval.metrics import f1_score as seqeval_f1
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_sequence
from torch.utils.data import DataLoader

from testnet import Network, TestnetError, TestnetWarning, dlarray, minibatchpredict, padsequences, testnet
from testnet.engine import builtin
from tests.helpers import eager, one_hot_scores, score

LENGTHS = [2, 9, 4, 4, 1, 7, 3, 9, 4, 12, 3]


@pytest.fixture
def sequences():
    return [torch.randn(length, 3) for length in LENGTHS]


class Recurrent(nn.Module):
    def __init__(self, bidirectional=False):
        super().__init__()
        self.lstm = nn.LSTM(3, 2 if bidirectional else 4, batch_first=True, bidirectional=bidirectional)
        self.head = nn.Linear(4, 4)

    def steps(self, x):
        return self.head(self.lstm(x)[0])


class Last(Recurrent):
    def forward(self, x):
        return self.steps(x)[:, -1]


class Tagger(Recurrent):
    def forward(self, x):
        return self.steps(x)


class Gathering(Recurrent):
    def forward(self, x, lengths):
        return self.steps(x)[torch.arange(len(x)), lengths - 1]


class Packing(Recurrent):
    def forward(self, x, lengths):
        return self.head(self.lstm(pack_padded_sequence(x, lengths, True, False))[1][0][-1])


class Attending(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(3, 4)
        self.encoder = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)

    def forward(self, x, src_key_padding_mask=None):
        return 3 * self.encoder(self.embed(x), src_key_padding_mask=src_key_padding_mask)


def alone(net, sequences):
    takes_lengths = isinstance(net, Gathering | Packing)
    return [eager(net, x[None], *[torch.tensor([len(x)])] * takes_lengths)[0] for x in sequences]


@pytest.mark.parametrize("options", [{}, {"mini_batch_size": 1}, {"mini_batch_size": 2}, {"acceleration": "none"}])
@pytest.mark.parametrize("build", [Last, lambda: Last(True), Gathering, lambda: Gathering(True), Packing])
def test_sequence_to_one(build, options, sequences):
    net, labels = build(), torch.arange(len(LENGTHS)) % 4
    expected = torch.stack(alone(net, sequences))
    torch.testing.assert_close(minibatchpredict(net, sequences, **options), expected)
    values = testnet(net, sequences, labels, ["crossentropy", F.cross_entropy], **options)
    assert values == approx([F.cross_entropy(expected, labels).item()] * 2)


@pytest.mark.parametrize(
    ("net", "padding"), [(Gathering(), "longest"), (Gathering(True), None), (Last(), None), (Attending(), "longest")]
)
def test_padding_is_used_only_where_it_changes_nothing(net, padding, sequences, plans):
    minibatchpredict(net, sequences)
    assert plans().batching.padding == padding


@pytest.mark.parametrize("size", [1, 3, None])
@pytest.mark.parametrize("build", [lambda: Tagger(True), Attending])
def test_sequence_to_sequence(build, size, sequences):
    net, labels = build(), [torch.randint(4, (length,)) for length in LENGTHS]
    expected = alone(net, sequences)
    torch.testing.assert_close(minibatchpredict(net, sequences, mini_batch_size=size), expected)
    loss = F.cross_entropy(torch.cat(expected), torch.cat(labels)).item()
    metrics = ["crossentropy", lambda y, t: F.cross_entropy(y.transpose(1, 2), t)]
    assert testnet(net, sequences, labels, metrics, mini_batch_size=size) == approx([loss] * 2)
    names = [np.array(list("abcd"))[each.numpy()] for each in labels]
    for targets in (names, [each[:, None] for each in names], [pd.Categorical(each) for each in names]):
        assert testnet(net, sequences, targets, "crossentropy", class_names=list("abcd")) == approx(loss)
    assert testnet(net, sequences, [each + 1 for each in expected], ["mae", F.l1_loss]) == approx([1, 1])


def test_functions_get_blocks_in_data_order(sequences):
    seen = []
    testnet(Last(), sequences, torch.arange(11), lambda y, t: seen.append(t.tolist()) or 0, mini_batch_size=4)
    assert seen == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10]]


def test_weights_follow_their_sequences(sequences):
    net, counts = Tagger(), np.arange(11) % 3
    targets = [torch.zeros(length, 4) for length in LENGTHS]
    repeated = [
        np.repeat(np.array([*each, None], dtype=object)[:-1], counts).tolist()
        for each in ([x.tolist() for x in sequences], [t.tolist() for t in targets])
    ]
    assert testnet(net, sequences, targets, "mse", weights=counts) == approx(testnet(net, *repeated, "mse"))


def test_containers_and_formats(sequences):
    net = Last()
    expected = torch.stack(alone(net, sequences))
    cells = np.empty((11, 1), dtype=object)
    cells[:, 0] = [x.numpy().T.astype(float) for x in sequences]
    for data, letters in [
        (cells, "CT"),
        (list(cells[:, 0]), "CBT"),
        ([dlarray(x.T, "CT") for x in sequences], "auto"),
        (pd.Series(list(sequences)), "BTC"),
    ]:
        torch.testing.assert_close(minibatchpredict(net, data, input_data_formats=letters), expected)


def test_token_ids_and_categoricals():
    embedding, ids = nn.EmbeddingBag(3, 2), [[0, 2, 1], [1], [2, 2]]
    expected = torch.cat([eager(embedding, torch.tensor([each])) for each in ids])
    torch.testing.assert_close(minibatchpredict(embedding, ids), expected)
    words = [["xyz"[index] for index in each] for each in ids]
    torch.testing.assert_close(minibatchpredict(Network(embedding, categories=list("xyz")), words), expected)
    columns = [pd.Categorical(each, categories=list("xyz")) for each in words]
    outputs = minibatchpredict(nn.Identity(), columns, input_data_formats="T", categorical_input_encoding="one-hot")
    assert [each.argmax(1).tolist() for each in outputs] == ids


def test_image_sequences_and_images_of_different_sizes():
    clips = [torch.randn(length, 2, 3, 4) for length in (2, 5, 2)]
    matlab = [clip.permute(2, 3, 1, 0).numpy() for clip in clips]
    torch.testing.assert_close(minibatchpredict(nn.Identity(), matlab, input_data_formats="SSCT"), clips)
    net, images = nn.Conv2d(2, 3, 1), [torch.randn(2, *size) for size in [(3, 3), (4, 6), (3, 5), (4, 6)]]
    masks = [torch.randint(3, image.shape[1:]) for image in images]
    logits = torch.cat([each.flatten(1).T for each in alone(net, images)])
    expected = F.cross_entropy(logits, torch.cat([each.flatten() for each in masks])).item()
    assert testnet(net, images, masks, ["crossentropy", F.cross_entropy]) == approx([expected] * 2)


@pytest.mark.parametrize("side", ["right", "left"])
def test_the_callers_own_padding_is_never_scored(side, sequences):
    net, labels = Attending(), [torch.randint(4, (length,)) for length in LENGTHS]
    expected = alone(net, sequences)
    x, t = (pad_sequence(each, True, 1, side) for each in (sequences, labels))
    padding = pad_sequence([torch.zeros(length, dtype=torch.bool) for length in LENGTHS], True, 1, side)
    loss = F.cross_entropy(torch.cat(expected), torch.cat(labels)).item()
    metrics = ["crossentropy", lambda y, t: F.cross_entropy(y.flatten(0, 1), t.flatten())]
    for data in ((x, padding), {"src_key_padding_mask": padding, "x": x}):
        for length in ("exact", "longest"):
            assert testnet(net, data, t, metrics, sequence_length=length) == approx([loss] * 2)
    torch.testing.assert_close(minibatchpredict(net, (x, padding)), pad_sequence(expected, True, 0, side))


def test_masked_steps_within_a_sequence():
    mask, x = torch.tensor([[1, 0, 1, 0], [0, 1, 1, 1]]), torch.arange(8.0).view(2, 4, 1)
    assert testnet(lambda x, attention_mask: x, (x, mask), torch.zeros(2, 4), "mae") == (0 + 2 + 5 + 6 + 7) / 5


def test_the_callers_own_lengths(sequences):
    net = Gathering(bidirectional=True)
    outputs = minibatchpredict(net, (pad_sequence(sequences, True), np.array(LENGTHS)), input_data_formats="BTC")
    torch.testing.assert_close(outputs, torch.stack(alone(net, sequences)))


def test_a_network_for_one_length_keeps_its_padding():
    linear, x = nn.Linear(4, 2), torch.randn(5, 4)
    mask = torch.arange(4) < torch.tensor([[4], [4], [2], [3], [4]])
    outputs = minibatchpredict(lambda x, attention_mask: linear(x * attention_mask), (x, mask))
    torch.testing.assert_close(outputs, eager(linear, x * mask))


def test_an_input_that_has_the_same_size_by_chance_is_not_cut():
    data = torch.ones(2, 3, 1), torch.ones(2, 3), torch.tensor([1, 3])
    assert minibatchpredict(lambda x, z, lengths: z.sum(1), data).tolist() == [3, 3]


def test_padded_inputs_with_unpadded_targets(sequences):
    data = pad_sequence(sequences, True), torch.tensor(LENGTHS)
    assert testnet(lambda x, lengths: x, data, [x + 1 for x in sequences], "mae") == approx(1)


def test_sequences_that_pass_for_batches(sequences):
    with pytest.raises(TestnetError, match="two lists"):
        testnet(Tagger(), [(x, torch.zeros(len(x)).long()) for x in sequences], "accuracy")


def test_left_padding_with_lengths_warns(sequences):
    with pytest.warns(TestnetWarning, match="left"):
        minibatchpredict(Gathering(), sequences, sequence_padding_direction="left")


def test_declared_arguments(sequences):
    def mean(x, keep):
        return (x * keep[..., None]).sum(1) / keep.sum(1, keepdim=True)

    expected = torch.stack([x.mean(0) for x in sequences])
    for net in (Network(mean, mask_argument="keep"), Network(lambda x, n: x.sum(1) / n[:, None], lengths_argument="n")):
        for length in ("exact", "longest"):
            torch.testing.assert_close(minibatchpredict(net, sequences, sequence_length=length), expected)
    with pytest.raises(TestnetError, match="mask_argument"):
        minibatchpredict(Network(mean, mask_argument="mask"), sequences)


@pytest.mark.parametrize("side", ["right", "left"])
def test_matlabs_modes(side, sequences):
    net, batches = Last(), [sequences[start : start + 4] for start in (0, 4, 8)]
    options = {"mini_batch_size": 4, "sequence_padding_direction": side}
    padded = torch.cat([eager(net, pad_sequence(batch, True, 0.5, side)) for batch in batches])
    torch.testing.assert_close(minibatchpredict(net, sequences, sequence_padding_value=0.5, **options), padded)

    def cut(batch):
        steps = min(map(len, batch))
        return torch.stack([x[:steps] if side == "right" else x[-steps:] for x in batch])

    expected = torch.cat([eager(net, cut(batch)) for batch in batches])
    torch.testing.assert_close(minibatchpredict(net, sequences, sequence_length="shortest", **options), expected)
    kept = torch.cat([cut(batch).flatten() for batch in batches])
    for length, steps in [("shortest", kept), ("longest", torch.cat(sequences))]:
        value = testnet(nn.Identity(), sequences, [2 * x for x in sequences], "mae", sequence_length=length, **options)
        assert value == approx(steps.abs().mean().item())


def test_a_loader_of_sequences_needs_no_collate_function(sequences):
    net, labels = Last(), [index % 4 for index in range(11)]
    expected = F.cross_entropy(torch.stack(alone(net, sequences)), torch.tensor(labels)).item()
    assert testnet(net, DataLoader(list(zip(sequences, labels, strict=True)), 4), "crossentropy") == approx(expected)


def test_shapes_that_change_late_in_a_stream():
    lengths = [3] * 1500 + [5, 2, 5]
    batches = ((torch.ones(1, length, 2), torch.full((1, length, 2), float(length))) for length in lengths)
    expected = sum(length * (length - 1) for length in lengths) / sum(lengths)
    assert testnet(nn.Identity(), batches, ["mae", F.l1_loss]) == approx([expected] * 2)


def test_recurrent_networks_run_on_every_core(always_tuned, plans):
    net, sequences = Packing(), [torch.randn(length % 40 + 1, 3) for length in range(200)]
    outputs = minibatchpredict(net, sequences, mini_batch_size=4, execution_environment="cpu")
    torch.testing.assert_close(outputs, torch.stack(alone(net, sequences)))
    assert plans().tuning.acceleration == ("threads" if torch.get_num_threads() > 1 else "routing")


@pytest.mark.parametrize("options", [{}, {"num_layers": 2, "bidirectional": True}, {"bias": False, "proj_size": 2}])
@pytest.mark.parametrize("part", ["steps", "hidden", "cell"])
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_packed_lstms(options, part, always_tuned, plans):
    class Net(Packing):
        def forward(self, x, lengths):
            steps, (hidden, cell) = self.lstm(pack_padded_sequence(x, lengths, True))
            if part == "steps":
                return nn.utils.rnn.pad_packed_sequence(steps, True)[0]
            return (hidden if part == "hidden" else cell).transpose(0, 1)

    net, sequences = Net(), [torch.randn(length % 20 + 1, 3) for length in range(60)]
    net.lstm = nn.LSTM(3, 4, **options)
    outputs = minibatchpredict(net, sequences, mini_batch_size=8, execution_environment="cpu")
    torch.testing.assert_close(list(outputs), alone(net, sequences))
    assert plans().tuning.acceleration != "none" and (plans().batching.padding is None) == (part == "cell")


def test_many_lengths_compile_a_few_times(plans):
    from torch._dynamo.utils import counters

    net, sequences = nn.Sequential(nn.Linear(3, 4), nn.Tanh()), [torch.randn(length, 3) for length in range(1, 51)]
    before = counters["stats"]["unique_graphs"]
    torch.testing.assert_close(minibatchpredict(net, sequences, acceleration="compile"), alone(net, sequences))
    assert plans().tuning.acceleration == "compile" and 1 <= counters["stats"]["unique_graphs"] - before <= 3


@pytest.mark.parametrize(
    ("data", "targets", "message"),
    [
        ([np.ones((2, 3)), np.ones((0, 3))], [0, 1], "observation 1"),
        ([np.ones((2, 3)), np.ones(3)], [0, 1], "observation 1"),
        ([np.ones((2, 3))] * 2 + [np.ones((4, 3))], [[0, 1], [0, 1], [0, 1, 2]], "observation 2"),
        ([np.ones((2, 3)), np.ones((4, 3))], [[0, 1]], "observations"),
    ],
)
def test_bad_sequences(data, targets, message):
    with pytest.raises(TestnetError, match=message):
        score(data, targets, "accuracy")


def test_padsequences(sequences):
    padded, mask = padsequences(sequences, padding_value=-1)
    assert torch.equal(padded, pad_sequence(sequences, True, -1)) and mask[..., 0].sum(1).tolist() == LENGTHS
    columns = [np.array([[1, 2, 3]]), np.array([[4]])]
    assert padsequences(columns, 1, length="shortest", Direction="left")[0].tolist() == [[[3]], [[4]]]
    assert padsequences(columns, 1, length=3, direction="both", padding_value=0.5)[0][1].tolist() == [[0.5, 4, 0.5]]
    with pytest.raises(TestnetError, match="axis"):
        padsequences(columns)


@pytest.mark.parametrize("prefixes", ["BI", "I", "BIES"])
@pytest.mark.parametrize("block", [7, 1 << 19])
def test_entity_fscore_is_seqevals(prefixes, block, monkeypatch):
    monkeypatch.setattr(builtin, "BLOCK_ELEMENTS", block)
    tags, rng = (
        np.array(["O", *(f"{prefix}-{kind}" for prefix in prefixes for kind in ("PER", "LOC"))]),
        np.random.default_rng(0),
    )
    truth = [rng.integers(len(tags), size=rng.integers(1, 9)) for _ in range(80)]
    predicted = [np.where(rng.random(len(each)) < 0.3, rng.integers(len(tags), size=len(each)), each) for each in truth]
    scores, counts = [one_hot_scores(each, len(tags)) for each in predicted], rng.integers(3, size=80)

    def reference(counts):
        return seqeval_f1(
            *(
                [tags[each].tolist() for each, n in zip(side, counts, strict=True) for _ in range(n)]
                for side in (truth, predicted)
            )
        )

    assert score(scores, truth, "entity-fscore", class_names=tags) == approx(reference([1] * 80))
    assert score(scores, truth, "entity-fscore", class_names=tags, weights=counts) == approx(reference(counts))
    with pytest.raises(TestnetError, match="IOB"):
        score(scores, truth, "entity-fscore", class_names=[f"class {index}" for index in range(len(tags))])
