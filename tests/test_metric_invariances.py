"""Every row of the metric table, against its reference and through every invariance."""

import numpy as np
import pytest
import torch
from torch import nn

from testnet import Network, metrics, testnet
from testnet.core.cases import Cases
from testnet.engine import builtin
from testnet.metrics.names import BUILTINS
from testnet.metrics.reading import Reading
from testnet.metrics.scores import Scores
from tests.helpers import score
from tests.metric_table import COUNT, PROBLEMS, TABLE


@pytest.fixture(params=TABLE, ids=lambda row: f"{row[0]}-{row[1]!r}")
def row(request):
    name, metric, reference = request.param
    return PROBLEMS[name], metric, reference(PROBLEMS[name])


def close(value, tolerance=1e-9):
    return pytest.approx(value, rel=tolerance, abs=tolerance)


def test_the_table_has_every_metric():
    """Spans depend on the order of the cases, so entity-fscore has tests of its own."""
    assert {metrics.EntityFScoreMetric, *(type(metric) for _, metric, _ in TABLE)} == set(BUILTINS.values())


def test_value(row):
    q, metric, expected = row
    assert score(q.y, q.t, metric) == close(expected)
    assert score(q.y.astype("f"), q.t, metric) == close(expected, 1e-5)


@pytest.mark.parametrize("size", [1, 7])
def test_batch_and_block_size(row, size, monkeypatch):
    q, metric, expected = row
    monkeypatch.setattr(builtin, "BLOCK_ELEMENTS", 150)
    assert score(q.y, q.t, metric, mini_batch_size=size) == close(expected)


def test_order(row):
    q, metric, expected = row
    order = np.argsort(q.t.reshape(COUNT, -1)[:, 0])
    assert score(q.y[order], q.t[order], metric) == close(expected)


def test_weights_are_repeated_rows(row):
    q, metric, _ = row
    counts = np.random.default_rng(1).integers(4, size=COUNT)
    repeated = score(q.y.repeat(counts, 0), q.t.repeat(counts, 0), metric)
    assert score(q.y, q.t, metric, weights=counts) == close(repeated)


def totals(q, metric, rows, weights=None):
    y = torch.tensor(q.y[rows]).reshape(len(rows), -1)
    t = torch.tensor(q.t[rows])
    reading = Reading(y.shape[1], logits=True, multilabel=t.ndim == 2 and metric.classifies, indexed=t.ndim == 1)
    cases = Cases(y, t.double() if t.ndim == 2 else t, None, torch.tensor(rows), torch.ones(len(rows)).double(), None)
    statistic = metric.statistic(reading)
    return statistic, statistic.total(statistic.measure(Scores(cases)), weights), reading


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_split_and_merge(row):
    q, metric, expected = row
    for grouped_left in (True, False):
        (statistic, a, reading), (_, b, _), (_, c, _) = (
            totals(q, metric, rows) for rows in np.split(np.arange(COUNT), [1, 100])
        )
        merge = statistic.merge
        total = merge(merge(a, b), c) if grouped_left else merge(c, merge(b, a))
        assert metric.formula(total, reading) == close(expected)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_many_weightings_at_once(row):
    q, metric, _ = row
    draws = np.random.default_rng(2).multinomial(COUNT, [1 / COUNT] * COUNT, size=3)
    _, total, reading = totals(q, metric, np.arange(COUNT), torch.tensor(draws).double())
    assert metric.formula(total, reading) == close([score(q.y.repeat(n, 0), q.t.repeat(n, 0), metric) for n in draws])


def test_probabilities_are_as_logits(row):
    q, metric, expected = row
    outputs = q.y if q.p is None else q.p
    assert score(outputs, q.t, metric, output_kind="probabilities") == close(expected)


def test_other_encodings_of_the_targets(row):
    q, metric, expected = row
    labels = q.one_hot if q.t.ndim < q.y.ndim else q.t.astype(bool)
    assert score(q.y, labels if metric.classifies else q.t.tolist(), metric) == close(expected)


def test_layout(row):
    q, metric, expected = row
    y, t = q.y.reshape(COUNT, -1), q.t.reshape(COUNT, -1)
    assert score(y.T, t.T, metric, input_data_formats="CB") == close(expected)
    if getattr(metric, "normalization_factor", None) != "batch-size":
        images, masks = (each.reshape(6, 8, 5, -1).transpose(1, 2, 3, 0) for each in (y, t))
        assert score(images, masks, metric, input_data_formats="SSCB") == close(expected)
        steps, wanted = (each.reshape(4, 60, -1) for each in (y, t))
        assert score(steps, wanted, metric, input_data_formats="BTC") == close(expected)


def test_unscored_rows_change_nothing(row):
    q, metric, expected = row
    y, t = np.concatenate([q.y[:9] * np.nan, q.y]), np.concatenate([q.t[:9] * np.nan, q.t])
    assert score(y, t, metric, missing_targets="skip") == close(expected)


@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.cuda)])
def test_acceleration_and_device(row, device, always_tuned, plans):
    q, metric, expected = row
    y = q.y.reshape(COUNT, -1, 1, 1).astype("f")
    identity = nn.Conv2d(y.shape[1], y.shape[1], 1, bias=False)
    nn.init.dirac_(identity.weight)
    options = {"mini_batch_size": 16, "execution_environment": device, "compute_precision": "float32"}
    assert testnet(Network(identity), y, q.t, metric, **options) == close(expected, 1e-5)
    assert plans().tuning.acceleration == "replay"
