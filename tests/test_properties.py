"""Any format, shape, dtype and option ends in the value of a plain loop, or in a `TestnetError`."""

import warnings
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special
from sklearn import metrics as sk
from torch import nn

from testnet import TestnetError, dlarray, minibatchpredict, testnet

seeded = settings(max_examples=300, derandomize=True, deadline=None, database=None)
SHAPES = st.lists(st.integers(1, 4), min_size=1, max_size=5).map(tuple)
DTYPES = st.sampled_from(["f2", "f4", "f8", ">f4", "i1", "u1", "i8", "u8", "?"])


@seeded
@given(st.text("SCBTUscb X,", max_size=6) | st.text(max_size=3), SHAPES)
def test_a_format_is_refused_or_keeps_each_observation_whole(letters, shape):
    x = np.arange(np.prod(shape), dtype="f").reshape(shape)
    try:
        dims = dlarray(x, letters).dims
        sums = minibatchpredict(lambda x: x.reshape(len(x), -1).sum(1), x, input_data_formats=letters)
    except TestnetError:
        return
    assert set(dims) <= set("SCBTU") and all(dims.count(each) <= 1 for each in "CBT")
    rows = np.moveaxis(x, dims.index("B"), 0) if "B" in dims[: x.ndim] else x[None]
    assert sums.tolist() == rows.reshape(len(rows), -1).sum(1).tolist()


OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "mini_batch_size": st.sampled_from([1, 2, 5, 1000, 0]),
        "acceleration": st.sampled_from(["auto", "none"]),
        "compute_precision": st.sampled_from(["auto", "float32"]),
        "sequence_length": st.sampled_from(["exact", "longest", "shortest"]),
        "missing_targets": st.sampled_from(["error", "skip"]),
        "categorical_target_encoding": st.sampled_from(["auto", "integer", "one-hot"]),
    },
)
CONTAINERS = {
    "array": lambda x: x,
    "reversed view": lambda x: x[::-1].copy()[::-1],
    "list": lambda x: list(x),
}


def test_random_calls():
    outcomes = Counter()

    @seeded
    @given(st.data(), st.integers(1, 9), st.integers(2, 4), st.lists(st.integers(1, 3), max_size=2), OPTIONS)
    def check(data, count, classes, sides, options):
        rng = np.random.default_rng(data.draw(st.integers(0, 99)))
        x = rng.integers(0, 5, (count, 2, *sides)).astype(data.draw(DTYPES))
        torch.manual_seed(0)
        net = [nn.Linear(2, classes), nn.Conv1d(2, classes, 1), nn.Conv2d(2, classes, 1)][len(sides)]
        outputs = np.stack([net(torch.tensor(each.astype("f"))[None])[0].detach().double().numpy() for each in x])
        weights = data.draw(st.none() | st.just(rng.integers(3, size=count)))
        each_case = np.broadcast_to(
            (np.ones(count) if weights is None else weights).reshape(-1, *[1] * len(sides)), (count, *sides)
        )
        metric = data.draw(st.sampled_from(["accuracy", "crossentropy", "fscore", "mae", "rmse"]))
        if metric in ("mae", "rmse"):
            targets = rng.integers(0, 5, outputs.shape).astype(data.draw(DTYPES))
        else:
            targets = rng.integers(classes, size=(count, *sides)).astype(data.draw(DTYPES.filter("?".__ne__)))
        letters, order = "BC" + "S" * len(sides), data.draw(st.sampled_from(["torch", "matlab"]))
        if order == "matlab":
            given_x, formats = x.transpose(*range(2, x.ndim), 1, 0), {"input_data_formats": letters[::-1]}
            formats["target_data_formats"] = letters if targets.ndim == x.ndim else letters.replace("C", "")
        else:
            given_x, formats = CONTAINERS[data.draw(st.sampled_from(list(CONTAINERS)))](x), {}
        try:
            with warnings.catch_warnings(action="ignore"):
                value = testnet(net, given_x, targets, metric, weights=weights, **formats, **options)
        except TestnetError:
            outcomes["refused"] += 1
            return
        outcomes["scored"] += 1
        kept = each_case.ravel() > 0
        if metric in ("mae", "rmse"):
            power = 1 if metric == "mae" else 2
            expected = np.average((np.abs(outputs - targets) ** power).mean(1), weights=each_case) ** (1 / power)
        elif metric == "crossentropy":
            picked = np.take_along_axis(special.log_softmax(outputs, 1), targets.astype(int)[:, None], 1)[:, 0]
            expected = -np.average(picked, weights=each_case)
        else:
            pair, own = (targets.astype(int).ravel()[kept], outputs.argmax(1).ravel()[kept]), each_case.ravel()[kept]
            expected = (
                100 * sk.accuracy_score(*pair, sample_weight=own)
                if metric == "accuracy"
                else sk.f1_score(*pair, average="macro", sample_weight=own)
            )
        assert value == pytest.approx(expected, rel=1e-5, abs=1e-6)

    check()
    assert outcomes["scored"] > 2 * outcomes["refused"]
