"""A fitted classifier: its methods, cross-validation, its file, and its use as a network."""

import json
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk
from sklearn.datasets import load_iris
from sklearn.model_selection import GroupKFold, ShuffleSplit, StratifiedKFold

from testnet import Evaluation, TestnetError, TestnetWarning, evaluate, fitcnet, loadmodel, minibatchpredict, testnet
from testnet.classifier import CompactClassificationNeuralNetwork, training
from testnet.classifier.layers import Coefficients
from testnet.cli.main import main
from tests.helpers import GROUPED_LOSSES, grouped_scores

X, CODES = load_iris(return_X_y=True)
SPECIES = np.array(["setosa", "versicolor", "virginica"])[CODES]
SAVED = Path(__file__).parent / "saved"
ROWS = np.arange(150)
TABLE = pd.DataFrame(
    {"length": X[:, 2], "bed": np.array(["b", "a", "c"])[ROWS % 3], "plot": ROWS % 2 * 7, "species": SPECIES}
)


@pytest.fixture
def model():
    return fitcnet(X, SPECIES, iteration_limit=6, standardize=True)


def test_matlabs_losses_and_edge():
    scores, truth = grouped_scores()
    model = fitcnet(scores, truth, layer_sizes=[], output_layer_activation="linear")
    model._fitted = replace(
        model._fitted, parameters=Coefficients([np.eye(3)], [np.zeros(3)], np.empty(0), np.empty(0))
    )
    for name, value in GROUPED_LOSSES.items():
        assert model.loss(scores, truth, LossFun=name) == model.resub_loss(name) == pytest.approx(value, abs=5e-5)
    assert model.edge(scores, truth) == model.resub_edge() == pytest.approx(0.9384, abs=5e-5)
    assert model.resub_loss("crossentropy") == pytest.approx(sk.log_loss(truth, scores) / 3)


def test_losses_take_the_training_prior_and_the_cost(model):
    rows, weights = np.r_[0:5, 50:150], np.arange(105) % 3 + 1.0
    labels, scores = model.predict(X[rows])
    shares = weights / np.bincount(CODES[rows], weights)[CODES[rows]] / 3
    margins = scores[range(105), CODES[rows]] - np.where(np.eye(3)[CODES[rows]], -1, scores).max(1)
    np.testing.assert_allclose(model.margin(X[rows], SPECIES[rows]), margins)
    assert model.edge(X[rows], SPECIES[rows], Weights=weights) == pytest.approx(shares @ margins)
    assert model.edge(X[rows], SPECIES[rows], weights=CODES[rows] == 1) == pytest.approx(margins[5:55].mean())
    cost = np.array([[0, 1, 1], [1, 0, 9], [1, 2, 0]])
    model.cost = {"ClassNames": model.class_names[::-1], "ClassificationCosts": cost[::-1, ::-1]}
    assert (model.cost == cost).all() and (model.predict(X[rows])[0] == labels).all()
    for name, called in (("mincost", (scores @ cost).argmin(1)), ("classifcost", scores.argmax(1))):
        assert model.loss(X[rows], SPECIES[rows], name, weights) == pytest.approx(shares @ cost[CODES[rows], called])
    assert model.loss(X, SPECIES, lambda C, S, W, cost: W @ S[C] + cost.max()) == pytest.approx(
        model.predict(X)[1][ROWS, CODES].mean() + 9
    )
    with pytest.raises(TestnetError, match="zeros on the diagonal"):
        model.cost = np.ones((3, 3))


TRANSFORMS = {
    "identity": lambda s: s,
    "logit": lambda s: 1 / (1 + np.exp(-s)),
    "doublelogit": lambda s: 1 / (1 + np.exp(-2 * s)),
    "invlogit": lambda s: np.log(s / (1 - s)),
    "symmetric": lambda s: 2 * s - 1,
    "symmetriclogit": lambda s: 2 / (1 + np.exp(-s)) - 1,
    "sign": np.sign,
    "ismax": lambda s: 1.0 * (s == s.max(1, keepdims=True)),
    "symmetricismax": lambda s: 2.0 * (s == s.max(1, keepdims=True)) - 1,
    np.sqrt: np.sqrt,
}


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_score_transforms(model, transform):
    labels, scores = model.predict(X)
    model.score_transform = transform
    expected = TRANSFORMS[transform](scores)
    assert (model.predict(X)[0] == labels).all() and np.isnan(model.predict([[np.nan] * 4])[1]).all()
    np.testing.assert_allclose(model.compact().predict(X)[1], expected, rtol=1e-6, atol=1e-12)
    assert model.resub_loss("quadratic") == pytest.approx(np.square(1 - expected[ROWS, CODES]).mean())


def test_rows_with_missing_values_in_a_test(model):
    x = np.where((ROWS < 3)[:, None], np.nan, X)
    with pytest.warns(TestnetWarning, match="3 of the 150 rows"):
        assert model.loss(x, SPECIES, "hinge") == model.loss(X[3:], SPECIES[3:], "hinge")
    assert np.isnan(model.margin(x, SPECIES)).sum() == 3
    with pytest.raises(TestnetError, match="y: expected one of the classes"):
        model.loss(X, CODES)
    with pytest.raises(TestnetError, match="finite numbers"):
        model.predict(X * np.inf)


def test_many_rows_are_predicted_as_few_are(model):
    picks = np.random.default_rng(0).integers(150, size=100_000)
    (labels, scores), few = model.predict(X[picks]), model.predict(X)
    assert (labels == few[0][picks]).all() and model.predict(X[:0])[1].shape == (0, 3)
    np.testing.assert_allclose(scores, few[1][picks], atol=1e-12)


@pytest.mark.parametrize("large", [0, 1 << 60], ids=["float32", "float64"])
def test_each_fold_is_the_fit_to_its_own_rows(monkeypatch, large):
    monkeypatch.setattr(training, "_LARGE", large)
    options = {"standardize": True, "activations": "tanh", "lambda_": 0.01, "gradient_tolerance": 0.02}
    x, weights, folds = np.where((ROWS == 7)[:, None], np.nan, X), ROWS % 4 + 1, ROWS // 3 % 20
    validated = fitcnet(x, SPECIES, weights=weights, **options).crossval(partition=folds)
    labels, scores = validated.kfold_predict()
    assert validated.kfold == len(validated.trained) == 20
    for fold, trained in enumerate(validated.trained):
        alone = fitcnet(x[folds != fold], SPECIES[folds != fold], weights=weights[folds != fold], **options)
        np.testing.assert_allclose(
            [*trained.mu, *trained.sigma, *trained.prior], [*alone.mu, *alone.sigma, *alone.prior]
        )
        np.testing.assert_allclose(scores[folds == fold], alone.predict(x[folds == fold])[1], atol=1e-3)
    shares = (
        np.where(ROWS == 7, 0, weights)
        * (np.bincount(CODES, weights) / np.bincount(CODES, weights * (ROWS != 7)))[CODES]
    )
    assert validated.kfold_loss() == pytest.approx(np.average(labels != SPECIES, weights=shares))
    assert validated.kfold_edge() == pytest.approx(np.average(np.nan_to_num(validated.kfold_margin()), weights=shares))


def test_held_out_rows_do_not_reach_their_fold():
    held = ROWS % 5 == 0
    changed = np.where(held[:, None], 3 * X, X), np.where(held, (CODES + 1) % 3, CODES)
    first, second = (
        fitcnet(x, y, standardize=True).crossval(partition=ROWS % 5).trained[0] for x, y in ((X, CODES), changed)
    )
    np.testing.assert_allclose(first.layer_weights[0], second.layer_weights[0], rtol=1e-6)


def test_the_forms_of_crossval(model):
    tenfold, fivefold = model.crossval(), model.crossval(KFold=5)
    assert tenfold.kfold == 10 and sorted(np.concatenate(tenfold.test_rows)) == ROWS.tolist()
    assert all(np.bincount(CODES[rows]).tolist() == [5, 5, 5] for rows in tenfold.test_rows)
    wrong = fivefold.kfold_predict()[0] != SPECIES
    assert [fivefold.kfold_loss(folds=at) for at in range(5)] == pytest.approx(
        [wrong[each].mean() for each in fivefold.test_rows]
    )
    assert not np.array_equal(tenfold.test_rows, model.crossval(seed=1).test_rows)

    holdout = model.crossval(holdout=0.3)
    (rows,), (labels, scores) = holdout.test_rows, holdout.kfold_predict()
    assert np.bincount(CODES[rows]).tolist() == [15, 15, 15] and np.isnan(scores[:, 0]).sum() == 105
    assert holdout.kfold_loss() == pytest.approx((labels != SPECIES)[rows].mean())

    each = fitcnet(X[::5], SPECIES[::5]).crossval(Leaveout="on")
    assert each.kfold == 30 and each.kfold_loss() < 0.2

    splitter = StratifiedKFold(3, shuffle=True, random_state=0)
    assert np.array_equal(model.crossval(partition=splitter).test_rows, [test for _, test in splitter.split(X, CODES)])
    assert model.crossval(partition=GroupKFold(4).split(X, CODES, ROWS % 8)).kfold == 4
    repeated = model.crossval(partition=ShuffleSplit(4, test_size=0.5, random_state=0))
    assert repeated.kfold_loss() < 0.2
    with pytest.raises(TestnetError, match="more than once"):
        repeated.kfold_predict()


def test_a_partition_may_count_the_rows_that_were_dropped():
    model = fitcnet(X, np.where(ROWS < 10, np.nan, CODES), iteration_limit=3)
    assert model.crossval(partition=ROWS % 3).test_rows[0][:2].tolist() == [2, 5]


def test_a_fold_that_lacks_a_class_keeps_its_column():
    validated = fitcnet(X[:101], CODES[:101], iteration_limit=20).crossval(kfold=4)
    assert validated.kfold_predict()[1].shape == (101, 3) and validated.kfold_loss() == pytest.approx(1 / 101)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kfold": 1}, "from 2 to the 150"),
        ({"kfold": 3, "holdout": 0.2}, "kfold and holdout"),
        ({"holdout": 30}, "between 0 and 1"),
        ({"partition": [0, 1]}, "each of the 150 rows"),
        ({"partition": [0] * 150}, "at least two folds"),
        ({"partition": GroupKFold(3)}, "needs groups"),
        ({"partition": [([0, 60], [60])]}, "not also training rows"),
        ({"kfolds": 3}, "Did you mean 'kfold'"),
    ],
)
def test_bad_folds(model, options, message):
    with pytest.raises(TestnetError, match=message):
        model.crossval(**options)


def of_table():
    table = TABLE.astype({"species": "category"}).set_index(ROWS + 1000)
    options = {"cost": 2 - 2 * np.eye(3), "prior": "uniform", "score_transform": "symmetric", "standardize": True}
    return fitcnet(table, categorical_predictors="plot", validation_data=table[::7], layer_sizes=[4, 3], **options)


def public(model):
    return {name: getattr(model, name) for name in dir(model) if isinstance(getattr(type(model), name, None), property)}


@pytest.mark.parametrize("make", [of_table, lambda: fitcnet(X.astype("f4"), CODES > 0), lambda: of_table().compact()])
def test_a_saved_model_comes_back_whole(tmp_path, make):
    model = make()
    model.savemodel(tmp_path / "model")
    loaded = loadmodel(tmp_path / "model")
    assert type(loaded) is type(model) and repr(loaded) == repr(model)
    for name, value in public(model).items():
        if isinstance(value, pd.DataFrame):
            pd.testing.assert_frame_equal(getattr(loaded, name), value)
        else:
            np.testing.assert_equal(
                *(each.tolist() if hasattr(each, "tolist") else each for each in (getattr(loaded, name), value))
            )
            assert getattr(getattr(loaded, name), "dtype", None) == getattr(value, "dtype", None)
    if type(model) is not CompactClassificationNeuralNetwork:
        assert loaded.crossval(kfold=3).kfold_edge() == model.crossval(kfold=3).kfold_edge()


def test_version_1_opens():
    model = loadmodel(SAVED / "classifier-1.testnet")
    labels, scores = model.predict(TABLE)
    assert model.class_names.tolist() == ["setosa", "versicolor", "virginica"] and model.x.index[0] == 1000
    assert model.expanded_predictor_names[-1] == "plot == 7" and model.score_transform == "symmetric"
    assert (labels == SPECIES).mean() > 0.9 and scores.sum(1) == pytest.approx(-1)
    model.score_transform = "none"
    assert 3 * model.resub_loss("crossentropy") == pytest.approx(model.convergence_info["training_loss"])


def test_files_that_are_refused(tmp_path, model):
    model.savemodel(path := tmp_path / "model")
    (tmp_path / "cut").write_bytes(path.read_bytes()[:-40])
    Evaluation.from_scores([0.1, 0.9], [0, 1]).save(tmp_path / "evaluation")
    with zipfile.ZipFile(tmp_path / "newer", "w") as archive:
        archive.writestr("testnet.json", json.dumps({"kind": "classifier", "version": 2}))
    for name, message in {"cut": "cut off", "evaluation": "not a saved classifier", "newer": "Upgrade"}.items():
        with pytest.raises(TestnetError, match=message):
            loadmodel(tmp_path / name)
    model.score_transform = np.sqrt
    with pytest.raises(TestnetError, match="a function cannot be saved"):
        model.savemodel(path)
    assert loadmodel(path).score_transform == "none"


@pytest.mark.parametrize("labels", [SPECIES, CODES * 3 + 1, CODES == 1, CODES + 0.5], ids=lambda each: str(each.dtype))
def test_as_a_network(labels):
    model = fitcnet(X, labels, iteration_limit=10, standardize=True)
    predicted, scores = model.predict(X)
    assert testnet(model, X, labels, "accuracy") == pytest.approx(100 * (predicted == labels).mean())
    np.testing.assert_allclose(minibatchpredict(model.compact(), X), scores, atol=1e-12)
    assert evaluate(model, X, labels).loss("hinge") == pytest.approx(model.resub_loss("hinge"))


def test_as_a_network_on_a_table_and_in_the_command(tmp_path, capsys):
    model = of_table()
    test = TABLE.query("bed != 'a'").iloc[:, ::-1].astype({"plot": "category"}).assign(note="x")
    expected = 100 * (model.predict(test)[0] == test["species"]).mean()
    assert testnet(model, test, "accuracy") == pytest.approx(expected)
    assert evaluate(model, test, metadata=["bed"]).metrics("accuracy", by="bed")["count"].tolist() == [50, 50]
    model.savemodel(tmp_path / "model.testnet")
    test.to_csv(tmp_path / "test.csv", index=False)
    assert main(["run", str(tmp_path / "model.testnet"), str(tmp_path / "test.csv"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["metrics"]["accuracy"] == pytest.approx(expected)


@pytest.mark.parametrize("names", [["1", "10", "2"], ["01", "02", "00"], ["2", "1", "x"]])
def test_text_that_a_file_turns_into_numbers_is_matched_by_name(tmp_path, names):
    table = TABLE.assign(
        species=np.array(names)[CODES],
        bed=np.array(["07", "8", "09"])[ROWS % 3],
        plot=np.where(ROWS % 2, "true", "false"),
    )
    model = fitcnet(table, standardize=True)
    table[:100].to_csv(tmp_path / "test.csv", index=False)
    expected = (model.predict(table[:100])[0] == table["species"][:100]).mean()
    assert testnet(model, tmp_path / "test.csv", "accuracy") == pytest.approx(100 * expected) and expected > 0.9
    assert model.loss(tmp_path / "test.csv") == pytest.approx(1 - expected)


def test_predictor_names_find_a_tables_columns():
    model, table = fitcnet(X, SPECIES, predictor_names=list("abcd")), pd.DataFrame(X, columns=list("abcd"))
    np.testing.assert_allclose(model.predict(table.iloc[:, ::-1])[1], model.predict(X)[1], atol=1e-12)
    with pytest.raises(TestnetError, match=r"'c': expected a value in every row.*observation 0"):
        testnet(model, table.assign(c=np.nan), SPECIES, "accuracy")


def test_only_the_cost_and_the_transform_can_be_set(model):
    model.ScoreTransform = "logit"
    assert model.score_transform == "logit"
    for target, name in ((model, "costs"), (model.crossval(kfold=2), "cost")):
        with pytest.raises(AttributeError):
            setattr(target, name, 1 - np.eye(3))


def test_ranges_as_labels_and_predictors():
    table = pd.DataFrame({"width": pd.cut(X[:, 3], 6), "length": pd.cut(X[:, 2], 2)})
    assert fitcnet(table).loss(table) < 0.15
