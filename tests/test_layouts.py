"""Every layout of inputs and targets gives what the network's own layout gives."""

import numpy as np
import pandas as pd
import pytest
import torch
from pytest import approx
from sklearn.metrics import f1_score, r2_score
from torch import nn
from torch.nn import functional as F

from testnet import Network, TestnetError, dlarray, minibatchpredict, testnet
from testnet.formats import parse_format
from tests.helpers import Lambda, eager, score

N = 11


def laid_out(tensor, own, wanted):
    """`tensor`, which has format `own`, as a NumPy array in format `wanted`."""
    axes = {letter: [axis for axis, each in enumerate(own) if each == letter] for letter in own}
    return np.ascontiguousarray(tensor.permute([axes[letter].pop(0) for letter in wanted]).numpy())


def tagger(outputs=4):
    return Lambda(lambda s, x: s.head(s.lstm(x)[0]), lstm=nn.LSTM(3, 5, batch_first=True), head=nn.Linear(5, outputs))


@pytest.mark.parametrize(
    ("own", "shape", "formats"),
    [
        ("BC", [3], ["CB", "bc"]),
        ("BCS", [3, 5], ["SCB", "BSC"]),
        ("BCSS", [3, 5, 6], ["SSCB", "BSSC", "SBSC"]),
        ("BCSSS", [3, 4, 5, 6], ["SSSCB"]),
        ("BTC", [7, 3], ["TCB", "CBT", "BCT", "TBC"]),
        ("BTCS", [7, 3, 5], ["SCBT"]),
        ("BTCSS", [7, 3, 5, 6], ["SSCBT", "BCTSS"]),
        ("BTCSSS", [7, 3, 4, 5, 6], ["SSSCBT"]),
    ],
)
def test_inputs_and_targets_in_any_format(own, shape, formats):
    x, t = torch.randn(N, *shape), torch.randn(N, *shape)
    ramp = torch.randn(*shape)
    net = Lambda(lambda s, x: x * ramp)
    channel = own.index("C")
    rows = [each.movedim(channel, -1).flatten(0, -2) for each in (t, x * ramp)]
    expected = [F.mse_loss(x * ramp, t).item()] * 2 + [r2_score(*rows, multioutput="variance_weighted")]
    metrics = ["mse", F.mse_loss, "rsquared"]
    for letters in formats:
        data, targets = (laid_out(each, own, letters.upper()) for each in (x, t))
        assert torch.equal(minibatchpredict(net, data, input_data_formats=letters), x * ramp)
        assert testnet(net, data, targets, metrics, input_data_formats=letters) == approx(expected, rel=1e-5)
        assert testnet(net, dlarray(data, letters), t, metrics) == approx(expected, rel=1e-5)
        assert testnet(net, dlarray(x, own), dlarray(targets, letters), metrics) == approx(expected, rel=1e-5)


@pytest.mark.parametrize("axes", [2, 3])
@pytest.mark.parametrize("label_shape", [(N,), (N, 1), (1, N)])
def test_matlabs_image_layout_needs_no_format(axes, label_shape):
    net, x = nn.Sequential(nn.Flatten(), nn.Linear(2 * 4**axes, 3)), torch.randn(N, 2, *[4] * axes)
    labels = torch.arange(N) % 3
    data = laid_out(x, "BC" + "S" * axes, "S" * axes + "CB").astype(np.float64)
    assert testnet(net, data, labels.reshape(label_shape), "crossentropy") == approx(
        F.cross_entropy(eager(net, x), labels).item()
    )


@pytest.mark.parametrize(
    ("shape", "suggestion"), [((3, N), "'CB'"), ((5, 3, N), "'TCB' or 'SCB'"), ((4, 3), "one target")]
)
def test_a_layout_that_cannot_be_told(shape, suggestion):
    with pytest.raises(TestnetError, match=f"expected {N} observations.*{suggestion}"):
        score(np.zeros(shape), np.zeros(N), "accuracy")


@pytest.mark.parametrize("inputs", ["BCSS", "SSCB", "BSSC"])
@pytest.mark.parametrize("labels", ["BSS", "BCSS", "SSCB", "same less C"])
def test_pixel_labels(inputs, labels):
    net, x, masks = nn.Conv2d(2, 3, 1), torch.randn(N, 2, 4, 5), torch.randint(3, (N, 4, 5))
    letters = inputs.replace("C", "") if labels == "same less C" else labels
    targets = laid_out(masks[:, None], "BCSS", letters) if "C" in letters else laid_out(masks, "BSS", letters)
    values = testnet(net, dlarray(laid_out(x, "BCSS", inputs), inputs), targets, ["crossentropy", F.cross_entropy])
    assert values == approx([F.cross_entropy(eager(net, x), masks).item()] * 2)


def test_named_pixel_labels():
    net, x, masks = nn.Conv2d(2, 3, 1), torch.randn(N, 2, 4, 5), torch.randint(3, (N, 4, 5))
    names = np.array(["sky", "road", "car"])
    values = testnet(net, x, names[masks], ["crossentropy", F.cross_entropy], class_names=names)
    assert values == approx([F.cross_entropy(eager(net, x), masks).item()] * 2)


def test_images_too_large_for_one_block():
    logits, masks = torch.randn(2, 3, 1000, 1001), torch.randint(4, (2, 1000, 1001))
    expected = F.cross_entropy(logits, masks, ignore_index=3).item()
    assert score(logits, masks, "crossentropy", ignore_index=3) == approx(expected, rel=1e-5)


@pytest.mark.parametrize("steps", [4, 7], ids=["as many steps as classes", "other"])
def test_labels_for_each_step(steps):
    net, x, labels = tagger(), torch.randn(N, steps, 3), torch.randint(4, (N, steps))
    expected = approx(F.cross_entropy(eager(net, x).transpose(1, 2), labels).item())
    assert testnet(net, x, labels, "crossentropy") == expected
    assert testnet(net, x, labels.T[:, None], "crossentropy") == expected
    assert testnet(net, x, F.one_hot(labels, 4), "crossentropy") == expected


def test_one_channel_for_each_step_is_not_multilabel():
    net, x, labels = (
        Lambda(lambda s, x: s.net(x).squeeze(-1), net=nn.Linear(3, 1)),
        torch.randn(N, 7, 3),
        torch.randint(2, (N, 7)),
    )
    assert testnet(net, x, labels, "fscore") == approx(f1_score(labels.ravel(), eager(net, x).ravel() > 0))


def test_an_output_whose_channel_axis_cannot_be_told():
    logits, labels = torch.randn(N, 4, 4), torch.randint(4, (N, 4))
    with pytest.raises(TestnetError, match=r"output_formats.*target_data_formats"):
        score(logits, labels, "accuracy")
    for letters, classes_first in [("BCT", logits), ("BTC", logits.transpose(1, 2))]:
        value = testnet(Network(nn.Identity(), output_formats=letters), logits, labels, "crossentropy")
        assert value == approx(F.cross_entropy(classes_first, labels).item())


def test_only_metrics_that_need_the_channel_axis_ask_for_it():
    y, t = torch.randn(N, 4, 5), torch.randn(N, 4, 5)
    assert score(y, t, "mse") == approx(F.mse_loss(y, t).item())
    with pytest.raises(TestnetError, match="target_data_formats"):
        score(y, t, "rsquared")
    expected = r2_score(t.flatten(0, 1), y.flatten(0, 1), multioutput="variance_weighted")
    assert score(y, t, "rsquared", target_data_formats="BTC") == approx(expected, rel=1e-5)


def test_networks_with_layouts_of_their_own():
    x, t = torch.randn(N, 7, 3), torch.randn(N, 7, 2)
    conv, gru = nn.Conv1d(3, 2, 1), nn.GRU(3, 2)
    value = testnet(Network(conv, input_formats="BCT"), dlarray(x, "BTC"), t, "mse")
    assert value == approx(F.mse_loss(eager(conv, x.mT).mT, t).item())
    expected = eager(gru, x.transpose(0, 1))[0]
    net = Network(Lambda(lambda s, x: s.gru(x)[0], gru=gru), input_formats="TBC")
    for size in (1, 3, None):
        for data, targets in [(x, t), (x.transpose(0, 1), t.transpose(0, 1))]:
            value = testnet(net, dlarray(x, "BTC") if data is x else data, targets, "mse", mini_batch_size=size)
            assert value == approx(F.mse_loss(expected, t.transpose(0, 1)).item())
        torch.testing.assert_close(minibatchpredict(net, dlarray(x, "BTC"), mini_batch_size=size), expected)


@pytest.mark.parametrize("size", [1, None])
@pytest.mark.parametrize("forward", [lambda s, x: s.lstm(x)[0][:, -1], lambda s, x: s.lstm(x)[1][0][-1]])
def test_a_recurrent_layer_that_is_not_batch_first(forward, size):
    with pytest.raises(TestnetError, match='input_formats="TBC"'):
        minibatchpredict(Lambda(forward, lstm=nn.LSTM(3, 2)), torch.randn(N, 7, 3), mini_batch_size=size)


def test_an_array_without_a_batch_axis_is_one_observation():
    net, x, labels = tagger(), torch.randn(7, 3), torch.randint(4, (7,))
    outputs = eager(net, x[None])[0]
    assert testnet(net, dlarray(x.T, "CT"), labels, "crossentropy") == approx(F.cross_entropy(outputs, labels).item())
    assert testnet(net, dlarray(x, "TC"), outputs + 1, "mae") == approx(1)
    assert testnet(nn.Flatten(), dlarray(np.eye(2)[::-1, :, None], "SSC"), 1, "accuracy") == 100


@pytest.mark.parametrize("letters", ["auto", "TBC"])
def test_a_single_time_major_sequence(letters):
    gru, x, labels = nn.GRU(3, 4), torch.randn(9, 1, 3), torch.randint(4, (9, 1))
    value = testnet(Network(gru, input_formats="TBC"), x, labels, "crossentropy", input_data_formats=letters)
    assert value == approx(F.cross_entropy(eager(gru, x)[0][:, 0], labels[:, 0]).item())


def test_a_channel_axis_is_added_to_grey_images():
    net, x = nn.Conv2d(1, 2, 3), torch.randn(N, 4, 5)
    torch.testing.assert_close(minibatchpredict(net, x, input_data_formats="BSS"), eager(net, x[:, None]))


@pytest.mark.parametrize("targets", [(N,), (N, 2), (N, 3, 2)])
def test_nothing_is_broadcast(targets):
    with pytest.raises(TestnetError, match="Nothing is broadcast"):
        score(torch.zeros(N, 3), torch.zeros(targets), "mse")


def test_complex_values():
    net = nn.Linear(3, 2, dtype=torch.complex64)
    x, t = torch.randn(N, 3, dtype=torch.complex128), torch.randn(N, 2, dtype=torch.complex128)
    errors = (eager(net, x.to(torch.complex64)) - t).abs()
    expected = [errors.mean(), errors.square().mean(), 1 - errors.square().sum() / (t - t.mean(0)).abs().square().sum()]
    assert testnet(net, x.numpy(), t.numpy(), ["mae", "mse", "rsquared"]) == approx([float(each) for each in expected])
    with pytest.raises(TestnetError, match="complex"):
        testnet(net, x, [0] * N, "accuracy")


def test_integers_are_cast_only_if_refused():
    ids = np.arange(12, dtype=np.uint8).reshape(4, 3)
    embedding, linear = nn.Embedding(12, 2), nn.Linear(3, 2)
    assert minibatchpredict(nn.Identity(), ids).dtype == torch.uint8
    torch.testing.assert_close(
        minibatchpredict(embedding, dlarray(ids.T, "TB")), eager(embedding, torch.tensor(ids).long())
    )
    torch.testing.assert_close(minibatchpredict(linear, ids), eager(linear, torch.tensor(ids).float()))


def test_targets_are_not_narrowed():
    assert score(np.ones(3, "f"), np.full(3, 1 + 1e-12), "mae") == approx(1e-12, rel=1e-3)


def test_awkward_arrays(tmp_path):
    x = np.random.default_rng(0).normal(size=(N, 3))
    np.save(tmp_path / "x.npy", x)
    for data in (
        np.load(tmp_path / "x.npy", mmap_mode="r"),
        x.astype(">f8"),
        x[::-1].copy()[::-1],
        x.tolist(),
        list(x),
        x.astype(np.longdouble),
    ):
        assert np.array_equal(minibatchpredict(nn.Identity(), data), x)


def test_categorical_inputs():
    sizes = pd.Categorical(["low", "high", "low"], categories=["low", "mid", "high"])
    assert minibatchpredict(nn.Identity(), sizes).tolist() == [[0], [2], [0]]
    assert minibatchpredict(nn.Identity(), sizes, categorical_input_encoding="one-hot").tolist()[1] == [0, 0, 1]
    net, pixels = Network(nn.Identity(), categories=["b", "a"]), np.array([["a", "b"]]).reshape(1, 2, 1, 1)
    outputs = minibatchpredict(net, dlarray(pixels, "SSCB"), categorical_input_encoding="one-hot")
    assert outputs.tolist() == [[[[0, 1]], [[1, 0]]]]
    with pytest.raises(TestnetError, match="'c' at observation 2"):
        minibatchpredict(net, np.array(["a", "b", "c"]))
    with pytest.raises(TestnetError, match="categories"):
        minibatchpredict(nn.Identity(), np.array(["a", "b"]))


@pytest.mark.parametrize(("text", "message"), [("BB", "B once"), ("NCHW", "'BCSS'"), ("", "a format"), (3, "a format")])
def test_bad_formats(text, message):
    with pytest.raises(TestnetError, match=message):
        parse_format(text)


def test_formats_must_fit():
    x = np.zeros((3, 4))
    with pytest.raises(TestnetError, match="each of the 2 axes"):
        dlarray(x, "SSCB")
    with pytest.raises(TestnetError, match="dlarray's own"):
        minibatchpredict(nn.Identity(), dlarray(x, "CB"), input_data_formats="BC")
    with pytest.raises(TestnetError, match="network's format 'BCS'"):
        minibatchpredict(Network(nn.Identity(), input_formats="BCS"), dlarray(x, "BT"))
    assert dlarray(x, "CBU").extractdata() is x
    assert minibatchpredict(nn.Identity(), x, input_data_formats="CBUU").shape == (4, 3)
