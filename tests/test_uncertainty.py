"""Intervals, slices and comparisons."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn import metrics as sk

from benchmarks import simulations
from testnet import Evaluation, TestnetError, TestnetWarning, compare
from testnet import metrics as m
from testnet.analysis.samples import Sample
from tests.helpers import score
from tests.metric_table import COUNT, PROBLEMS, TABLE

from_scores = Evaluation.from_scores
ROWS = [pytest.param(problem, metric, reference, id=f"{problem}-{metric}") for problem, metric, reference in TABLE]


@pytest.mark.parametrize(("problem", "metric", "reference"), ROWS)
def test_every_metric_overall_by_slice_and_redrawn(problem, metric, reference):
    q, rng = PROBLEMS[problem], np.random.default_rng(0)
    assert from_scores(q.y, q.t).metrics(metric)["value"].item() == pytest.approx(reference(q), rel=1e-6)

    weights, half = rng.integers(3, size=COUNT), rng.integers(2, size=COUNT)
    evaluation = from_scores(q.y, q.t, weights=weights)
    table = evaluation.metrics(metric, by=half, interval=0.9)
    expected = [score(q.y, q.t, metric, weights=weights * (half == each)) for each in (0, 1)]
    np.testing.assert_allclose(table["value"], expected, rtol=1e-9)
    assert ((table["low"] <= table["value"]) & (table["value"] <= table["high"]) & (table["low"] < table["high"])).all()

    # Draws of ranks are right to first order, so these stay near 1.
    groups, change = rng.integers(6, size=COUNT), 1e-4 * rng.normal(size=6)
    draws = torch.tensor(np.stack([np.ones(6), 1 + change]))
    before, after = Sample.of(evaluation._record, [metric]).reweighted([0], torch.tensor(groups), draws)[0]
    moved = score(q.y, q.t, metric, weights=weights * (1 + change[groups])) - score(q.y, q.t, metric, weights=weights)
    assert after - before == pytest.approx(moved, rel=0.02, abs=1e-10)


def test_wilsons_interval():
    targets = np.r_[np.ones(45), np.zeros(5)].astype(int)
    row = from_scores(np.full(50, 0.9), targets).metrics("accuracy", interval=0.9).iloc[0]
    np.testing.assert_allclose(row[["low", "high"]] / 100, stats.binomtest(45, 50).proportion_ci(0.9, "wilson"))


@pytest.mark.parametrize("name", simulations.PROMISED)
def test_coverage(name):
    assert 0.92 <= simulations.coverage(*simulations.PROMISED[name], runs=300) <= 0.985


def test_bundled_draws_give_the_standard_error():
    errors = np.random.default_rng(0).exponential(size=30_000)
    evaluation = from_scores(errors + 0.5, np.full(30_000, 0.5))
    row = evaluation.metrics("mae", interval=0.95).iloc[0]
    assert row["high"] - row["low"] == pytest.approx(2 * 1.96 * stats.sem(errors), rel=0.1)
    assert row.equals(evaluation.metrics("mae", interval=0.95).iloc[0])
    assert not row.equals(evaluation.metrics("mae", interval=0.95, seed=1).iloc[0])


def test_pixels_and_groups_are_drawn_whole():
    rng = np.random.default_rng(0)
    scores, targets = rng.normal(size=(60, 3)), rng.integers(3, size=60)

    def bounds(*arguments, **options):
        return from_scores(*arguments, **options).metrics(["fscore", "crossentropy"], interval=0.95)[["low", "high"]]

    images = np.tile(scores[:, :, None, None], (1, 1, 4, 5)), np.tile(targets[:, None, None], (1, 4, 5))
    np.testing.assert_allclose(bounds(*images), bounds(scores, targets))
    np.testing.assert_allclose(
        bounds(scores.repeat(9, 0), targets.repeat(9), groups=np.arange(540) // 9), bounds(scores, targets)
    )


def test_a_perfect_model_has_no_point_interval():
    labels, values = np.arange(90) % 3, np.linspace(1, 5, 90)
    perfect = from_scores(np.eye(3)[labels], labels).metrics(
        ["accuracy", "fscore", "auc", "mcc", "crossentropy"], interval=0.95
    )
    exact = from_scores(values, values).metrics(["rmse", "rsquared", "mape"], interval=0.95)
    assert (pd.concat([perfect, exact]).eval("high - low") > 1e-3).all()


@pytest.mark.parametrize("options", [{"groups": ["a"] * 4}, {"weights": [0, 0, 1, 0]}])
def test_one_unit_has_no_bounds(options):
    with pytest.warns(TestnetWarning, match="at least two"):
        row = from_scores([0.1, 0.9, 0.2, 0.3], [0, 1, 0, 1], **options).metrics("accuracy", interval=0.95).iloc[0]
    assert np.isnan([row["low"], row["high"]]).all()


def test_slices_by_true_class_of_pixels_and_by_missing_values():
    rng = np.random.default_rng(0)
    logits, targets = rng.normal(size=(8, 3, 4, 5)), rng.integers(3, size=(8, 4, 5))
    table = from_scores(logits, targets, class_names=list("cba")).metrics(by="target")["value"].unstack()
    recalls = sk.recall_score(targets.ravel(), logits.argmax(1).ravel(), average=None)
    np.testing.assert_allclose(table.loc[list("cba"), "accuracy"], 100 * recalls)
    assert table.loc["b", "crossentropy"] == pytest.approx(
        score(logits, np.where(targets == 1, 1, -100), "crossentropy")
    )
    sliced = from_scores([0.9, 0.9, 0.9], [1, 0, 1]).metrics("accuracy", by=["a", None, "a"])
    assert sliced.to_numpy().tolist() == [[100, 2], [0, 1]]


@pytest.mark.parametrize(
    ("planted", "runs", "low", "high"), [("site", 15, 0.9, 1), ("age", 15, 0.9, 1), (None, 60, 0, 0.05)]
)
def test_weak_slices_in_simulations(planted, runs, low, high):
    assert low <= simulations.slice_search(planted, runs) <= high


@pytest.mark.parametrize("metric", ["rmse", "sse", "rsquared"])
def test_weak_slices_of_dates_and_missing_values(metric):
    rng = np.random.default_rng(0)
    metadata = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=2000, tz="UTC"), "dose": rng.random(2000)})
    metadata.loc[rng.random(2000) < 0.1, "dose"] = np.nan
    t = rng.normal(size=2000)
    y = t + rng.normal(size=2000) * np.where(metadata["dose"].isna() | (metadata.index >= 1800), 1, 0.2)
    found = from_scores(y, t, metadata=metadata).weak_slices(metric).set_index("column")
    assert (found.loc["dose", "slice"], found.loc["day", "slice"][:13], found.loc["day", "count"]) == (
        "missing",
        ">= 2024-12-05",
        200,
    )


def test_small_slices_are_not_weak_for_their_size_alone():
    rng = np.random.default_rng(0)
    labels = rng.integers(40, size=4000)
    evaluation = from_scores(
        rng.normal(size=(4000, 40)) + 3 * np.eye(40)[labels],
        labels,
        metadata={"user": rng.integers(80, size=4000).astype(str)},
    )
    assert evaluation.weak_slices("fscore").empty


def _two_models(count=400):
    rng = np.random.default_rng(0)
    labels, noise = rng.integers(2, size=count), rng.normal(size=count)
    return labels, *(size * (2 * labels - 1) + noise + 0.5 * rng.normal(size=count) for size in (1.1, 0.9))


def test_compare_is_paired():
    labels, new, old = _two_models()
    order = np.random.default_rng(1).permutation(400)
    result = compare(
        from_scores(new, labels, ids=np.arange(400)), from_scores(old[order], labels[order], ids=order.astype(str))
    )
    right, was_right = (new > 0) == labels, (old > 0) == labels
    assert sorted(result.broken.index) == list(np.flatnonzero(was_right & ~right))
    assert sorted(result.fixed.index) == list(np.flatnonzero(right & ~was_right))
    assert (result.fixed["baseline_prediction"] != result.fixed["prediction"]).all()
    row = result.table.loc["accuracy"]
    assert row["difference"] == pytest.approx(100 * (right.mean() - was_right.mean()))
    assert row["p_value"] == pytest.approx(
        stats.binomtest(len(result.fixed), len(result.fixed) + len(result.broken)).pvalue
    )

    def gain(t, a, b):
        return sk.roc_auc_score(t, a) - sk.roc_auc_score(t, b)

    peer = stats.bootstrap((labels, new, old), gain, paired=True, n_resamples=400, method="percentile", rng=0)
    np.testing.assert_allclose(result.table.loc["auc", ["low", "high"]], peer.confidence_interval, atol=0.005)
    assert ((result.table["p_value"] < 0.05) == (result.table["low"] * result.table["high"] > 0)).all()


def test_a_model_does_not_differ_from_itself():
    labels, new, _ = _two_models()
    result = compare(
        from_scores(new, labels), from_scores(new, labels.astype(np.float32), keep_scores=False), by=labels * 0
    )
    assert (result.table["difference"].abs().max(), result.table["p_value"].min(), len(result.broken)) == pytest.approx(
        (0, 1, 0)
    )


def test_classes_pair_by_name():
    rng = np.random.default_rng(0)
    scores, names = rng.normal(size=(90, 3)), rng.choice(list("abc"), 90)
    ours, theirs = from_scores(scores, names), from_scores(scores[:, ::-1], names, class_names=list("cba"))
    np.testing.assert_allclose(compare(ours, theirs, by="target").table["difference"], 0, atol=1e-12)
    one, two = from_scores(scores[:, 0], names == "a"), from_scores(scores[:, :2], names == "a")
    with pytest.raises(TestnetError, match="other classes"):
        compare(one, two, "fscore")
    assert len(compare(one, two, m.FScoreMetric(class_name=True)).table) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"targets": [1.5, 3.5, 2.5]}, "targets of 2 observations"),
        ({"weights": [1, 2, 1]}, "weights of 1"),
        ({"ids": list("abx")}, "the id 'c'"),
        ({"ids": list("aab")}, "more than once"),
        ({"targets": [0, 1, 1]}, "task is binary"),
        ({"scores": [1.0, 2], "targets": [1.5, 2.5], "ids": None}, "2 observations"),
    ],
)
def test_other_data_is_refused(change, message):
    given = {"scores": [1.0, 2, 3], "targets": [1.5, 2.5, 3.5], "ids": list("abc")}
    with pytest.raises(TestnetError, match=message):
        compare(from_scores(**given), from_scores(**given | change))


def test_two_swapped_pixels_are_other_data():
    logits, targets = np.random.default_rng(0).normal(size=(2, 3, 200, 200)), np.ones((2, 200, 200), int)
    first, second = targets.copy(), targets.copy()
    first[1, 7, 7] = second[1, 7, 8] = 2
    with pytest.raises(TestnetError, match="first at observation 1"):
        compare(from_scores(logits, first), from_scores(logits, second))


def test_by_target_gives_each_class_its_own_precision_recall_and_auc():
    rng = np.random.default_rng(0)
    labels = rng.integers(4, size=400)
    scores = torch.tensor(rng.normal(size=(400, 4)) + np.eye(4)[labels]).softmax(1).numpy()
    new, old = (from_scores(each, labels, class_names=list("dcba")) for each in (scores, np.roll(scores, 1, 0)))
    names = ["precision", "accuracy", "recall", "auc"]
    precision, recall, *_ = sk.precision_recall_fscore_support(labels, scores.argmax(1))
    expected = np.c_[precision, 100 * recall, recall, sk.roc_auc_score(labels, scores, multi_class="ovr", average=None)]
    table = new.metrics(names, by="target", interval=0.9)
    np.testing.assert_allclose(table["value"], expected.ravel())
    assert (table["low"] < table["value"]).all() and (table["count"] == np.bincount(labels).repeat(4)).all()
    np.testing.assert_allclose(compare(new, old, names, by="target").table["candidate"], expected.ravel())


def test_slices_of_several_columns():
    evaluation = from_scores([0.9, 0.2, 0.8, 0.7, 0.1], [1, 1, 0, 1, 0], metadata={"site": list("aabbb")})
    table = evaluation.metrics("accuracy", by=["site", "target"])["value"].droplevel(1)
    assert table.to_dict() == {("a", 1): 50, ("b", 0): 50, ("b", 1): 100}


def test_rounding_is_never_a_significant_difference():
    rng, names, order = np.random.default_rng(11), np.array(list("abcd")), [2, 0, 3, 1]
    logits = rng.normal(size=(600, 4))
    labels = names[(logits + rng.normal(size=logits.shape)).argmax(1)]
    table = compare(from_scores(logits[:, order], labels, class_names=names[order]), from_scores(logits, labels)).table
    assert (table["p_value"] == 1).all() and (table["low"] <= 0).all() and (table["high"] >= 0).all()


def test_other_groups_are_other_data():
    new, old = (from_scores([0.1, 0.9, 0.2, 0.8], [0, 1, 0, 1], groups=list(each)) for each in ("aabb", "abab"))
    with pytest.raises(TestnetError, match="the groups of 2 observations differ"):
        compare(new, old)
    assert compare(new, from_scores([0.1, 0.9, 0.2, 0.8], [0, 1, 0, 1], groups=[7, 7, 3, 3])).broken.empty


def test_a_threshold_that_no_probability_can_express_comes_with_a_warning():
    with pytest.warns(TestnetWarning, match="logit of 50"):
        from_scores([40.0, 45, 50, 55], [0, 0, 1, 1]).best_threshold()
