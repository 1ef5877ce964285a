"""Fitting: the objective, the solvers, the options, and what is refused."""

import random

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import optimize, special
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression

from benchmarks import classifier as benchmark
from testnet import TestnetError, TestnetWarning, fitcnet
from testnet.classifier import ClassificationNeuralNetwork, lbfgs, training
from tests.helpers import needs_shared_data

X, CODES = load_iris(return_X_y=True)
SPECIES = np.array(["setosa", "versicolor", "virginica"])[CODES]
ACTIVATIONS = {
    "linear": lambda z: z,
    "sigmoid": lambda z: 1 / (1 + (-z).exp()),
    "relu": lambda z: z.clamp(min=0),
    "tanh": torch.tanh,
    "softmax": lambda z: z.softmax(1),
    "lrelu": lambda z: z.where(z > 0, 0.01 * z),
    "prelu": lambda z: z.where(z > 0, 0.01 * z),
    "elu": lambda z: z.where(z > 0, 0.01 * z.clamp(max=0).expm1()),
    "gelu": lambda z: z * torch.special.ndtr(z),
}


@pytest.fixture(params=["float64", "float32"])
def precision(request, monkeypatch):
    """Both ways to read the rows. It gives the tolerance."""
    monkeypatch.setattr(training, "_LARGE", 0 if request.param == "float32" else 1 << 60)
    return 1e-4 if request.param == "float32" else 1e-9


def by_autograd(model, lambda_=0):
    """The scores, the loss and the largest gradient, from the model's own properties."""
    weights, biases = (
        [torch.tensor(each, requires_grad=True) for each in part] for part in (model.layer_weights, model.layer_biases)
    )
    values, targets = torch.tensor((X - model.mu) / model.sigma), torch.eye(3)[CODES]
    for weight, bias, name in zip(weights, biases, [*model.activations, model.output_layer_activation], strict=True):
        values = ACTIVATIONS[name](values @ weight.T + bias)
    each = -(values.log() * targets).sum(1) if name == "softmax" else (values - targets).square().mean(1)
    loss = each @ torch.tensor(model.w) + lambda_ / 2 * sum(each.square().sum() for each in weights)
    loss.backward()
    return values.detach().numpy(), loss.item(), max(each.grad.abs().max().item() for each in weights + biases)


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("place", ["hidden", "output"])
def test_scores_loss_and_gradient_match_autograd(name, place, precision):
    layers = (
        {"activations": [name, "tanh"]}
        if place == "hidden"
        else {"activations": ["tanh"] * 2, "output_layer_activation": name}
    )
    options = {"weights": np.arange(150) % 3 + 1, "prior": [1, 2, 5], "lambda_": 0.01, "standardize": True}
    model = fitcnet(X, CODES, layer_sizes=[6, 5], iteration_limit=8, **layers, **options)
    scores, loss, gradient = by_autograd(model, 0.01)
    np.testing.assert_allclose(model.predict(X)[1], scores, atol=1e-12)
    assert model.convergence_info["training_loss"] == pytest.approx(loss, rel=precision)
    assert model.convergence_info["gradient"] == pytest.approx(gradient, rel=10 * precision)
    assert (np.diff(model.training_history["training_loss"]) < 0).all()


def test_without_hidden_layers_it_is_ridge_logistic_regression(precision):
    weights = np.arange(150) % 4
    model = fitcnet(X + 1000, CODES, layer_sizes=[], Lambda=0.01, weights=weights, standardize=True)
    scaled = (X + 1000 - model.mu) / model.sigma
    peer = LogisticRegression(C=1 / (0.01 * weights.sum()), tol=1e-10).fit(scaled, CODES, weights)
    np.testing.assert_allclose(model.predict(X + 1000)[1], peer.predict_proba(scaled), atol=2e-3)


def test_lbfgs_finds_rosenbrocks_minimum_as_fast_as_scipy():
    start, seen = np.full(20, -1.2), []
    search = lbfgs.minimize(start, lambda x, loss, gradient, step: seen.append(x) or gradient < 1e-7)
    point = next(search)
    with pytest.raises(StopIteration):
        for _ in range(1000):
            point = search.send((optimize.rosen(point), optimize.rosen_der(point)))
    peer = optimize.minimize(optimize.rosen, start, jac=optimize.rosen_der, method="L-BFGS-B", tol=1e-15)
    np.testing.assert_allclose(seen[-1], 1, atol=1e-6)
    assert len(seen) < 1.3 * peer.nit


def test_matlabs_mu_and_sigma():
    x = X.copy()
    x[[2, 16, 139], [1, 3, 0]] = np.nan
    model = fitcnet(x, SPECIES, standardize=True)
    np.testing.assert_allclose(model.mu, [5.8405997732, 3.0547817460, 3.7612840136, 1.1980799320], atol=1e-9)
    np.testing.assert_allclose(model.sigma, [0.8280331715, 0.4353340040, 1.7640762593, 0.7629728630], atol=1e-9)
    assert model.num_observations == 150 and model.rows_used.size == 0
    assert np.isnan(model.resub_predict()[1]).any(1).nonzero()[0].tolist() == [2, 16, 139]


def test_a_constant_predictor_has_no_effect():
    model = fitcnet(np.c_[X, np.full(150, 0.1)], CODES, standardize=True)
    assert (model.mu[-1], model.sigma[-1]) == (0.1, 1)
    np.testing.assert_array_equal(model.predict(np.c_[X, np.full(150, 99)])[1], model.resub_predict()[1])


def test_defaults():
    model = ClassificationNeuralNetwork(X, SPECIES)
    assert (model.layer_sizes, model.activations, model.output_layer_activation) == ([10], "relu", "softmax")
    assert (model.solver, model.learning_rate, model.iteration_limit, model.display_info) == (
        "LBFGS",
        0.003,
        1000,
        False,
    )
    assert (model.predictor_names, model.response_name) == (["x1", "x2", "x3", "x4"], "Y")
    assert model.mu.size == model.sigma.size == 0 and model.categorical_predictors == []
    assert [each.shape for each in model.layer_weights + model.layer_biases] == [(10, 4), (3, 10), (10,), (3,)]
    assert model.model_parameters["layer_weights_initializers"] == ["he", "glorot"]
    assert list(model.training_history) == ["iteration", "training_loss", "gradient", "step"]
    assert model.cost.tolist() == (1 - np.eye(3)).tolist() and model.resub_loss() < 0.03
    with pytest.raises(AttributeError):
        model.prior = [1, 0, 0]
    with pytest.raises(ValueError, match="read-only"):
        model.layer_weights[0][0, 0] = 1


@pytest.mark.parametrize(("name", "fan"), [("relu", 4), ("tanh", 504)])
def test_first_weights(name, fan):
    model = fitcnet(X, CODES, layer_sizes=500, activations=name, solver="sgd", learning_rate=1e-12, iteration_limit=1)
    assert np.abs(model.layer_weights[0]).max() == pytest.approx((6 / fan) ** 0.5, rel=0.01)


@pytest.mark.parametrize(
    ("option", "column", "criterion"),
    [
        ("gradient_tolerance", "gradient", "Gradient"),
        ("step_tolerance", "step", "Step"),
        ("loss_tolerance", "training_loss", "Loss"),
    ],
)
def test_each_tolerance_stops_at_its_first_chance(option, column, criterion):
    model = fitcnet(X, CODES, standardize=True, **{option: 0.06})
    *earlier, last = model.training_history[column]
    assert last <= 0.06 < min(earlier) and model.convergence_info["convergence_criterion"].startswith(criterion)


def test_sgd(capsys):
    model = fitcnet(X, SPECIES, Solver="sgd", IterationLimit=120, DisplayInfo=True, standardize=True, progress=True)
    assert list(model.training_history) == ["iteration", "training_loss", "training_accuracy"]
    assert model.convergence_info["training_accuracy"] == pytest.approx(100 * (1 - model.resub_loss()))
    assert (
        model.resub_loss() < 0.05 and model.crossval(kfold=3).kfold_loss() < 0.1 and model.solver == "Gradient Descent"
    )
    printed = capsys.readouterr()
    assert len(printed.out.splitlines()) == 121 and "120/120" in printed.err


@pytest.mark.parametrize("solver", ["lbfgs", "sgd"])
def test_validation_keeps_the_best_iteration(solver):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 10))
    y = (x[:, 0] + rng.normal(size=200) > 0).astype(int)
    model = fitcnet(x[:100], y[:100], validation_data=(x[100:], y[100:]), solver=solver, learning_rate=0.02)
    losses = model.training_history["validation_loss"]
    assert len(losses) == losses.argmin() + 7 == model.convergence_info["iterations"] + 6
    assert 2 * model.loss(x[100:], y[100:], "crossentropy") == pytest.approx(losses.min())


def test_a_prior_moves_the_scores_as_bayes_says():
    x, y = np.tile([[0.0], [1.0]], (50, 1)), np.repeat(["a", "b"], 50)
    y[:20:2] = "b"
    model = fitcnet(x, y, prior={"b": 1, "a": 3}, layer_sizes=[])
    np.testing.assert_allclose(model.w, np.where(y == "a", 0.75 / 40, 0.25 / 60))
    assert model.predict([[0]])[1][0, 0] == pytest.approx(
        special.expit(np.log((0.75 * 15 / 40) / (0.25 * 35 / 60))), abs=1e-4
    )
    structure = fitcnet(x, y, prior={"ClassNames": ["b", "a"], "ClassProbs": [1, 3]})
    assert structure.prior.tolist() == [0.75, 0.25]


@pytest.mark.parametrize(
    "labels",
    [
        SPECIES,
        SPECIES.astype(object),
        (CODES * 2 - 1).astype(np.int8),
        CODES + 0.5,
        CODES == 0,
        pd.Categorical(SPECIES, ["virginica", "unseen", "versicolor", "setosa"], ordered=True),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_come_back_in_their_kind(labels):
    for given in (labels, pd.Series(labels, dtype=labels.dtype)):
        model = fitcnet(X, given)
        predicted = model.predict(X)[0]
        assert predicted.dtype == model.y.dtype == given.dtype and (predicted == labels).mean() > 0.95


@pytest.mark.parametrize("missing", [[None, 1, 2], [np.nan, True, False], ["", "a", "b"]])
def test_rows_without_a_label_are_dropped(missing):
    model = fitcnet(X, [missing[each] for each in CODES], weights=np.arange(150))
    assert model.rows_used.tolist() == (CODES > 0).tolist() and (model.x == X[50:]).all()
    assert model.class_names.tolist() == sorted(missing[1:]) and type(model.class_names.tolist()[0]) is type(missing[1])


def test_class_names_order_and_select():
    model = fitcnet(X, SPECIES, class_names=["virginica", "setosa"])
    assert model.num_observations == 100 and model.predict(X[:1])[1].argmax() == 1


def test_a_table_with_categorical_predictors():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"size": rng.normal(5, 2, 300), "colour": rng.choice(["red", "NA", "blue"], 300)})
    table = table.assign(zip=rng.choice([10, 20, 90], 300), flag=rng.random(300) < 0.5, w=1.0)
    table["y"] = (table["colour"] == "red") ^ (table["zip"] == 20)
    model = fitcnet(table, "y", categorical_predictors=["zip"], weights="w", standardize=True)
    assert model.categorical_predictors == [1, 2, 3] and model.response_name == "y"
    assert model.expanded_predictor_names[:5] == [
        "size",
        "colour == NA",
        "colour == blue",
        "colour == red",
        "zip == 10",
    ]
    assert model.mu.tolist()[1:] == [0] * 8 and model.sigma.tolist()[1:] == [1] * 8
    reds = table[table["colour"] == "red"].iloc[:, ::-1].astype({"zip": "category"})
    assert (model.predict(reds)[0] == reds["y"]).all() and model.loss(table) == 0
    assert np.isnan(model.predict(reds.assign(colour=None))[1]).all()
    with pytest.raises(TestnetError, match=r"'colour': expected one of the levels.*'green'"):
        model.predict(table.assign(colour="green"))
    assert fitcnet(table, table["y"]).predictor_names == ["size", "colour", "zip", "flag", "w"]
    assert fitcnet(table[["size", "y", "w"]], weights="w").response_name == "y"
    for labels in (table["y"].to_numpy(), ~table["y"]):
        with pytest.warns(TestnetWarning, match="predictor 'y' has the name or the values"):
            fitcnet(table, labels)
    assert fitcnet(table, predictor_names=["zip", "size"]).predictor_names == ["zip", "size"]


def test_a_seed_repeats_and_the_callers_state_is_left():
    states = lambda: (torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate())  # noqa: E731
    before, threads, x = states(), torch.get_num_threads(), X.copy()
    first, other, fresh = (fitcnet(x, CODES, seed=seed, solver="sgd", iteration_limit=3) for seed in (1, 2, None))
    with torch.inference_mode(), torch.autocast("cpu"), torch.device("meta"):
        again = fitcnet(x, CODES, seed=1, solver="sgd", iteration_limit=3)
    assert states() == before and torch.get_num_threads() == threads
    assert [np.array_equal(first.layer_weights[0], each.layer_weights[0]) for each in (again, other, fresh)] == [
        True,
        False,
        False,
    ]
    x[:] = 0
    assert (first.x == X).all()


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        (X[:50], SPECIES[:50], {}, "only one class, 'setosa'"),
        (X, SPECIES[1:], {}, "each of the 150 rows of x, got 149"),
        (X[:, 0], CODES, {}, r"reshape\(-1, 1\)"),
        (X, X[:, 0] + np.arange(150) / 1000, {}, "id or a measurement"),
        (X, CODES, {"cost": np.eye(2)}, "a 3 × 3 matrix"),
        (X, CODES, {"prior": [1, 2]}, "3 numbers"),
        (X, CODES, {"prior": [1, 0, 0]}, "at least two classes to fit"),
        (X, CODES, {"weights": [1, 2]}, "weights: expected one real number for each"),
        (X, CODES, {"layersize": 3}, "Did you mean 'layer_sizes'"),
        (X, CODES, {"layer_sizes": [3, 0]}, "a positive integer"),
        (X, CODES, {"layer_sizes": [20_000] * 2}, "weights at most"),
        (X, CODES, {"activations": ["relu", "tanh"]}, "one for each of the 1 hidden"),
        (X, CODES, {"activations": "rleu"}, "Did you mean"),
        (X, CODES, {"class_names": [0, 7]}, "distinct classes of y"),
        (X, CODES, {"predictor_names": ["a"]}, "4 distinct names"),
        (X, CODES, {"categorical_predictors": [9]}, "categorical_predictors"),
        (X, CODES, {"validation_data": (X[:, :2], CODES)}, "validation_data: x: expected the 4 predictors"),
        (X, CODES, {"solver": "sgd", "learning_rate": 1000}, "diverged.*lower learning_rate"),
        (X * 1e307, CODES, {}, "diverged.*standardize"),
        (np.where(X == 7.9, np.inf, X), CODES, {}, "'x1': expected finite numbers, got inf at observation 131"),
        (np.c_[X, np.full(150, np.nan)], CODES, {}, "missing most is 'x5'"),
        (pd.DataFrame({"day": pd.date_range("2020", periods=150)}), CODES, {}, "'day': expected numbers, text or"),
        (pd.DataFrame({"a": ["?", *X[1:, 0]]}), CODES, {}, r"only numbers, since most.*'\?'"),
        (pd.DataFrame({"a": X[:, 0]}), "b", {}, "y: expected a name"),
    ],
)
def test_bad_input(x, y, options, message):
    with pytest.raises(TestnetError, match=message):
        fitcnet(x, y, **options)


def test_a_network_that_sees_nothing_comes_with_a_warning():
    with pytest.warns(TestnetWarning, match="no better than a guess"):
        fitcnet(np.ones((150, 2)), CODES)


@needs_shared_data
@pytest.mark.parametrize("name", ["iris", "wine", "breast cancer"])
def test_the_error_is_scikit_learns_or_better(name):
    ours, theirs = benchmark.errors(name)
    assert ours <= theirs + 1
