"""The tables of an evaluation, against published values, scikit-learn and SciPy."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, softmax
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

from testnet import Evaluation, TestnetError, TestnetWarning
from tests.helpers import GROUPED_LOSSES, grouped_scores

from_scores = Evaluation.from_scores
TARGETS = [1, 1, 1, 1, 0, 1, 0, 1, 0, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0]
SCORES = np.array([99, 85, 70, 60, 55, 54, 53, 52, 51, 49, 41, 40, 28, 27, 26, 25, 24, 23, 20, 10]) / 100


def test_the_known_binary_values():
    evaluation = from_scores(SCORES, TARGETS)
    assert evaluation.confusion_matrix().to_numpy().tolist() == [[9, 3], [2, 6]]
    expected = {
        **{"accuracy": 0.75, "error_rate": 0.25, "sensitivity": 0.75, "specificity": 0.75, "precision": 6 / 9},
        **{"positive_likelihood": 3, "negative_likelihood": 1 / 3, "f1": 12 / 17, "false_positive_rate": 0.25},
        **{"false_discovery_rate": 3 / 9, "false_negative_rate": 0.25, "negative_predictive_value": 9 / 11},
        **{"matthews": 0.492366, "youden": 0.5, "markedness": 6 / 9 + 9 / 11 - 1},
    }
    assert list(evaluation.binary_tests().index) == list(expected)
    assert evaluation.binary_tests().to_dict() == pytest.approx(expected, abs=1e-6)
    assert evaluation.roc().attrs["auc"] == 0.90625
    assert evaluation.cumulative_gain(ratios=0.5).iloc[0, :3].tolist() == [0.5, 0.875, 0.25]
    assert evaluation.lift(ratios=0.5)["lift"].item() == 1.75
    profit = evaluation.profit(1, 2)
    assert [profit.attrs[name] for name in ("maximum_profit", "best_ratio", "best_threshold")] == [5, 0.55, 0.41]
    assert profit["random"].iloc[[10, -1]].tolist() == [-2, -4]
    np.testing.assert_allclose(evaluation.rates(), [[0.4, 6 / 9], [0.6, 3 / 9]])
    assert evaluation.misclassified("false_positive").index.tolist() == [4, 6, 8]
    assert evaluation.misclassified("FalseNegatives", threshold=0.53).index.tolist() == [10, 9, 7]
    assert set(
        evaluation.misclassified(threshold=0.53)["prediction"] + evaluation.misclassified(threshold=0.53)["target"]
    ) == {1}


@pytest.mark.parametrize(("name", "value"), GROUPED_LOSSES.items())
def test_matlabs_losses(name, value):
    assert from_scores(*grouped_scores()).loss(name) == pytest.approx(value, abs=5e-5)


def test_edge_priors_costs_and_a_custom_loss():
    assert from_scores(*grouped_scores()).edge() == pytest.approx(0.9384, abs=5e-5)
    evaluation = from_scores(
        [[0.8, 0.2], [0.6, 0.4], [0.3, 0.7], [0.6, 0.4]], ["a", "a", "a", "b"], weights=[1, 1, 2, 4]
    )
    np.testing.assert_allclose(evaluation.margin(), [0.6, 0.2, -0.4, -0.2])
    assert evaluation.edge() == pytest.approx(-0.1)
    assert evaluation.edge(prior={"b": 3, "a": 1}) == pytest.approx(-0.15)
    assert evaluation.loss("classiferror", prior=[1, 3]) == pytest.approx(0.125 + 0.75)
    cost = pd.DataFrame([[0, 5], [1, 0]], ["b", "a"], ["b", "a"])
    assert evaluation.loss("classifcost", cost=cost) == pytest.approx((2 + 4 * 5) / 8)
    assert evaluation.loss(cost=cost) == pytest.approx(4 / 8)  # b is the cheaper guess in every row
    assert evaluation.loss("crossentropy") == pytest.approx(-np.log([0.8, 0.6, 0.3, 0.4]) @ [1, 1, 2, 4] / 16)
    assert evaluation.loss(lambda c, s, w, cost: w @ s[c] + cost.sum()) == pytest.approx(3.6 / 8 + 2)
    for options in (
        {"cost": np.ones((2, 2))},
        {"cost": [[0, 1]]},
        {"prior": [1]},
        {"prior": {"a": 1}},
        {"loss_fun": "x"},
    ):
        with pytest.raises(TestnetError, match=next(iter(options))):
            evaluation.loss(**options)


def test_case_57_the_named_class_is_the_positive_one():
    fraud = np.array([0.9, 0.8, 0.3, 0.1])
    evaluation = from_scores(np.c_[fraud, 1 - fraud], ["ok", "fraud", "ok", "ok"], class_names=["fraud", "ok"])
    curve = evaluation.precision_recall(class_name="fraud")
    assert (curve.attrs["average_precision"], curve["threshold"].tolist()) == (0.5, [np.inf, *fraud])
    assert evaluation.binary_tests(class_name="fraud")[["sensitivity", "precision"]].tolist() == [1, 0.5]
    assert evaluation.confusion_matrix(threshold=0.85, class_name="fraud").to_numpy().tolist() == [[0, 1], [1, 2]]


def _one_class(kind, rng):
    """Scores with ties, their targets, a class, and that class's probabilities and cases."""
    logits = rng.normal(0, 2, (60, 4))[rng.integers(60, size=400)]
    noisy = logits + 2 * rng.logistic(size=logits.shape)
    first, positive = logits[:, 0], noisy[:, 0] > 0
    return {
        "logit": (first, positive.astype(int), 1, expit(first), positive),
        "other logit": (first, positive.astype(int), 0, expit(-first), ~positive),
        "other probability": (expit(first), positive.astype(int), 0, expit(-first), ~positive),
        "softmax": (logits, noisy.argmax(1), 2, softmax(logits, 1)[:, 2], noisy.argmax(1) == 2),
        "multilabel": (logits, (noisy > 0).astype(int), 3, expit(logits[:, 3]), noisy[:, 3] > 0),
    }[kind]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("kind", ["logit", "other logit", "other probability", "softmax", "multilabel"])
def test_curves_agree_with_peers(kind, weighted):
    rng = np.random.default_rng(1)
    scores, targets, name, p, truth = _one_class(kind, rng)
    weights = rng.integers(4, size=400) if weighted else None
    evaluation, by_weight = from_scores(scores, targets, weights=weights), {"sample_weight": weights}
    p_all, truth_all = (np.repeat(each, 1 if weights is None else weights) for each in (p, truth))

    raised, found, thresholds = sk.roc_curve(truth, p, drop_intermediate=False, **by_weight)
    np.testing.assert_allclose(evaluation.roc(name), np.c_[thresholds, raised, found], atol=1e-12)
    precision, recall, _ = sk.precision_recall_curve(truth_all, p_all)
    curve = evaluation.precision_recall(name)
    np.testing.assert_allclose(curve[["recall", "precision"]][::-1], np.c_[recall, precision], atol=1e-12)
    assert curve.attrs["average_precision"] == pytest.approx(sk.average_precision_score(truth, p, **by_weight))
    separation = stats.ks_2samp(p_all[truth_all], p_all[~truth_all]).statistic
    assert evaluation.cumulative_gain(name).attrs["kolmogorov_smirnov"] == pytest.approx(separation)
    observed, predicted = calibration_curve(truth_all, p_all, n_bins=7, strategy="uniform")
    np.testing.assert_allclose(
        evaluation.calibration(7, class_name=name)[["observed", "predicted"]], np.c_[observed, predicted]
    )

    tests = evaluation.binary_tests(0.3, class_name=name)
    peers = [each(truth, p >= 0.3, **by_weight) for each in (sk.f1_score, sk.matthews_corrcoef, sk.precision_score)]
    np.testing.assert_allclose(tests[["f1", "matthews", "precision"]], peers)
    ratios = sk.class_likelihood_ratios(truth, p >= 0.3, **by_weight)
    np.testing.assert_allclose(tests[["positive_likelihood", "negative_likelihood"]], ratios)
    best = evaluation.best_threshold(class_name=name)
    assert evaluation.binary_tests(best, class_name=name)["youden"] == pytest.approx((found - raised).max())


def test_tied_scores_are_interpolated_whatever_their_order():
    for targets in ([1, 1, 0, 0], [1, 0, 0, 1]):
        assert from_scores([0.9, 0.5, 0.5, 0.5], targets).cumulative_gain(ratios=0.5)[
            "positive_gain"
        ].item() == pytest.approx(2 / 3)


@pytest.mark.parametrize("pixels", [False, True])
def test_tables_of_all_classes_agree_with_scikit_learn(pixels):
    rng = np.random.default_rng(2)
    logits, weights = rng.normal(size=(40, 4, 5, 6) if pixels else (300, 4)), rng.random(40 if pixels else 300)
    targets = (logits + rng.normal(size=logits.shape)).argmax(1)
    evaluation = from_scores(logits, targets, weights=weights)
    flat, by_weight = (targets.ravel(), logits.argmax(1).ravel()), {"sample_weight": weights.repeat(targets[0].size)}
    for normalize in (None, "true", "pred", "all"):
        np.testing.assert_allclose(
            evaluation.confusion_matrix(normalize), sk.confusion_matrix(*flat, normalize=normalize, **by_weight)
        )
    report = pd.DataFrame(sk.classification_report(*flat, output_dict=True, **by_weight)).T.drop("accuracy")
    np.testing.assert_allclose(evaluation.class_report(), report)
    mistakes = sk.confusion_matrix(*flat, **by_weight) * (1 - np.eye(4))
    assert evaluation.confusions(1).iloc[0, :3].tolist() == pytest.approx(
        [*divmod(mistakes.argmax(), 4), mistakes.max()]
    )
    wrong = (flat[0] != flat[1]).reshape(len(logits), -1)
    assert sorted(evaluation.misclassified().index) == list(np.flatnonzero(wrong.any(1)))
    p = np.moveaxis(softmax(logits, 1), 1, -1).reshape(-1, 4)
    expected = [sk.mean_squared_error(np.eye(4)[flat[0]], p, **by_weight), sk.log_loss(flat[0], p, **by_weight)]
    np.testing.assert_allclose(evaluation.errors().loc[["mse", "crossentropy"], "value"], expected)
    assert evaluation.roc(1).attrs["auc"] == pytest.approx(sk.roc_auc_score(flat[0] == 1, p[:, 1], **by_weight))


def test_multilabel_tables():
    targets = pd.DataFrame({"a": [1, 0, 1], "b": [1, 0, 0]})
    evaluation = from_scores(pd.DataFrame({"b": [0.2, 0.1, 0.3], "a": [0.9, 0.6, 0.8]}), targets)
    expected = sk.multilabel_confusion_matrix(targets, [[1, 0]] * 3)
    np.testing.assert_array_equal(evaluation.confusion_matrix(), expected.reshape(4, 2))
    assert evaluation.observations["target"].tolist() == [("a", "b"), (), ("a",)]
    assert evaluation.misclassified("false_negative", class_name="b").index.tolist() == [0]
    assert evaluation.metrics("accuracy", by="target")["value"].tolist() == [75, 50]
    with pytest.raises(TestnetError, match="class_name"):
        evaluation.roc()


def test_regression_tables_for_several_responses():
    rng = np.random.default_rng(3)
    targets = pd.DataFrame(rng.normal([0, 50], [1, 9], (200, 2)), columns=["slump", "flow"])
    outputs = 0.8 * targets.to_numpy() + rng.normal(size=(200, 2))
    targets.loc[5, "flow"] = np.nan
    stage = np.repeat(["test", "validation", "training", "training"], 50)
    evaluation = from_scores(outputs, targets, missing_targets="skip", metadata={"stage": stage}, task="forecasting")
    t, y = targets["flow"].dropna().to_numpy(), np.delete(outputs[:, 1], 5)
    sizes, line = np.abs(y - t), stats.linregress(t, y)

    summary = np.array([sizes.min(), sizes.max(), sizes.mean(), sizes.std(ddof=1)])
    np.testing.assert_allclose(
        evaluation.error_statistics().loc["flow"], np.outer([1, 1 / np.ptp(t), 100 / np.ptp(t)], summary)
    )
    np.testing.assert_allclose(
        evaluation.goodness_of_fit().loc["flow"], [sk.r2_score(t, y), line.slope, line.intercept, line.rvalue**2]
    )
    np.testing.assert_array_equal(evaluation.error_histogram(7, response="flow")["count"], np.histogram(y - t, 7)[0])
    worst = evaluation.maximal_errors(3).loc["flow"]
    assert worst.index.tolist() == (targets["flow"] - outputs[:, 1]).abs().nlargest(3).index.tolist()
    assert worst["stage"].tolist() == list(stage[worst.index])
    days = pd.date_range("2020-01-01", periods=200)
    assert evaluation.outputs(days, response="flow").index.equals(days.delete(5))
    errors = evaluation.errors("stage", response="slump")
    assert list(errors) == ["training", "validation", "test"]
    assert errors.loc["nse", "test"] == pytest.approx(1 - sk.r2_score(targets["slump"][:50], outputs[:50, 0]))
    centred = outputs[:, 0] - targets["slump"].to_numpy()
    products = np.correlate(centred - centred.mean(), centred - centred.mean(), "full")[199:205]
    np.testing.assert_allclose(
        evaluation.error_autocorrelation(5).loc["slump", "autocorrelation"], products / products[0]
    )


def test_weights_count_as_repeats_in_the_fit():
    rng = np.random.default_rng(4)
    y, t, weights = rng.normal(size=50), rng.normal(size=50), rng.integers(3, size=50)
    weighted, repeated = from_scores(y, t, weights=weights), from_scores(y.repeat(weights), t.repeat(weights))
    for analysis in ("goodness_of_fit", "error_histogram", "errors"):
        np.testing.assert_allclose(getattr(weighted, analysis)(), getattr(repeated, analysis)())


def test_autocorrelation_stays_within_a_series():
    errors = np.array([1.0, 1, -1, -1])
    apart = from_scores(errors + 5.5, np.full(4, 5.5), task="forecasting", groups=list("aabb"))
    steps = from_scores(list((errors + 5.5).reshape(2, 2, 1)), np.full((2, 2, 1), 5.5), input_data_formats="BTC")
    for evaluation in (apart, steps):
        assert evaluation.error_autocorrelation()["autocorrelation"].tolist() == [1, 0.5]


def test_what_does_not_fit_says_what_does():
    with pytest.raises(TestnetError, match=r"roc: .*'regression'.* goodness_of_fit"):
        from_scores([1.5, 2.5], [1.5, 3.5]).roc()
    with pytest.raises(TestnetError, match=r"outputs: .*'binary'.* confusion_matrix"):
        from_scores(SCORES, TARGETS).plot.outputs()
    with pytest.raises(TestnetError, match="'rmse', 'mae'"):
        from_scores([1.5, 2.5], [1.5, 3.5]).metrics("accuracy")
    with pytest.warns(TestnetWarning, match="no negative case"):
        assert np.isnan(from_scores([0.2, 0.7], [1, 1]).roc().attrs["auc"])
