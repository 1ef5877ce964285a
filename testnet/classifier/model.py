"""``fitcnet``, ``loadmodel``, and the model that keeps its training data."""

from dataclasses import asdict
from typing import Any, Unpack, overload

import pandas as pd

from testnet.analysis.margins import prior_weights
from testnet.classifier import storage
from testnet.classifier.activations import ACTIVATIONS
from testnet.classifier.compact import CompactClassificationNeuralNetwork, LossFunction, frozen
from testnet.classifier.partitioned import ClassificationPartitionedModel
from testnet.classifier.partitions import read_folds
from testnet.classifier.preparing import fit
from testnet.classifier.scored import Scored
from testnet.classifier.settings import FitKeywords, Settings, read_seed
from testnet.classifier.training import plain_torch
from testnet.core.signatures import listing
from testnet.core.spelling import any_spelling
from testnet.core.writing import PathLike
from testnet.metrics.statistics import Values


class ClassificationNeuralNetwork(CompactClassificationNeuralNetwork):
    """A fully connected classifier with its training data. The constructor is `fitcnet`.

    >>> model = fitcnet([[1.0], [2.0], [3.0], [7.0], [8.0], [9.0]], list("aaabbb"), standardize=True, seed=0)
    >>> model.num_observations, model.resub_loss()
    (6, 0.0)
    """

    def __init__(self, x: Any, y: Any = None, **options: Any) -> None:
        with plain_torch():
            self._fitted, self._provenance = fit(x, y, options)

    @property
    def x(self) -> Any:
        """The predictors of the rows used, as they were given."""
        table = self._provenance.data.x
        return table.copy() if isinstance(table, pd.DataFrame) else frozen(table)

    @property
    def y(self) -> Any:
        """The labels of the rows used."""
        return self._fitted.classes.labels(self._provenance.data.truth.numpy())

    @property
    def w(self) -> Values:
        """The weights, rescaled so that each class's sum to its prior."""
        return prior_weights(self._provenance.data.truth, self._provenance.data.weights, self._fitted.prior).numpy()

    @property
    def num_observations(self) -> int:
        """The number of rows used."""
        return len(self._provenance.data.truth)

    @property
    def rows_used(self) -> Any:
        """Whether each of the given rows had a label; empty if all did."""
        return frozen(self._provenance.rows_used)

    @property
    def solver(self) -> str:
        """Either "LBFGS" or "Gradient Descent"."""
        return {"lbfgs": "LBFGS", "sgd": "Gradient Descent"}[self._fitted.settings.solver]

    @property
    def learning_rate(self) -> float:
        """The step size of gradient descent."""
        return self._fitted.settings.learning_rate

    @property
    def iteration_limit(self) -> int:
        """As asked for; `convergence_info` has the iterations taken."""
        return self._fitted.settings.iteration_limit

    @property
    def display_info(self) -> bool:
        """Whether the fit printed its progress."""
        return self._fitted.settings.display_info

    @property
    def model_parameters(self) -> dict[str, Any]:
        """The fit as it was asked for, and how each layer's first weights were drawn."""
        settings = self._fitted.settings
        asked = asdict(settings) | {"layer_sizes": self.layer_sizes, "activations": self.activations}
        initializers = [ACTIVATIONS[name].initializer for name in settings.layer_activations]
        tags = {"version": storage.VERSION, "method": "NeuralNetwork", "type": "classification"}
        return asked | {"layer_weights_initializers": initializers} | tags

    @property
    def convergence_info(self) -> dict[str, Any]:
        """The row of the history that the model is from, the `time` in seconds, and the `convergence_criterion`."""
        return dict(self._provenance.convergence)

    @property
    def training_history(self) -> pd.DataFrame:
        """A row for each iteration."""
        return pd.DataFrame(self._provenance.history)

    def _resubstituted(self) -> Scored:
        data = self._provenance.data
        return self._fitted.scored(*self._fitted.scores(data.x), data.truth, data.weights)

    def resub_predict(self) -> tuple[Any, Values]:
        """`predict`, on the training data."""
        return self.predict(self._provenance.data.x)

    def resub_margin(self) -> Values:
        """`margin`, on the training data."""
        return self._resubstituted().margin()

    def resub_edge(self) -> float:
        """`edge`, on the training data."""
        return self._resubstituted().edge()

    @any_spelling
    def resub_loss(self, loss_fun: LossFunction = "mincost") -> float:
        """`loss`, on the training data."""
        return self._resubstituted().loss(loss_fun, self._fitted.cost)

    def compact(self) -> CompactClassificationNeuralNetwork:
        """The same model without the training data."""
        return CompactClassificationNeuralNetwork(self._fitted)

    @any_spelling
    def crossval(
        self,
        *,
        kfold: int | None = None,
        holdout: float | None = None,
        leaveout: bool | str = False,
        partition: Any = None,
        seed: int | None = None,
    ) -> ClassificationPartitionedModel:
        """Fit again, with the same options, without each fold in turn. By default there are 10 stratified folds.

        Args:
            kfold: the number of folds.
            holdout: the share of the rows that one fit leaves out.
            leaveout: a fold for each row.
            partition: each row's fold, a scikit-learn splitter, or pairs of training and test positions.
            seed: of the split; by default the model's.
        """
        seed = self._fitted.settings.seed if seed is None else read_seed("seed", seed)
        folds = read_folds(self._provenance, seed, kfold=kfold, holdout=holdout, leaveout=leaveout, partition=partition)
        with plain_torch():
            return ClassificationPartitionedModel(self._fitted, self._provenance, folds)

    def savemodel(self, path: PathLike) -> None:
        """Write one file for `loadmodel`, whole or not at all. Unlike a compact model's, it holds the data."""
        storage.save(path, self._fitted, self._provenance)

    def _shown(self) -> dict[str, Any]:
        stop = self._provenance.convergence
        ending = {name: stop[name] for name in ("iterations", "convergence_criterion")}
        return super()._shown() | {"num_observations": self.num_observations, "solver": self.solver} | ending


@overload
def fitcnet(x: Any, y: Any = None, **options: Unpack[FitKeywords]) -> ClassificationNeuralNetwork: ...
@overload
def fitcnet(x: Any, y: Any = None, **options: Any) -> ClassificationNeuralNetwork: ...


@listing(FitKeywords, Settings)
def fitcnet(x: Any, y: Any = None, **options: Any) -> ClassificationNeuralNetwork:
    """Fit a fully connected classification network to a table.

    Args:
        x: a matrix with a row for each observation, a DataFrame, or the path of a table.
        y: the labels, or the name of their column; by default a table's last.
        **options: see docs/fitcnet.md. MATLAB's spellings, such as ``LayerSizes``, work too.

    >>> model = fitcnet([[1.0], [2.0], [8.0], [9.0]], ["low", "low", "high", "high"], standardize=True)
    >>> model.predict([[1.5], [10.0]])[0].tolist(), model.resub_loss()
    (['low', 'high'], 0.0)
    """
    return ClassificationNeuralNetwork(x, y, **options)


def loadmodel(path: PathLike) -> Any:
    """The model, whole or compact, that `savemodel` wrote. Opening it runs no code.

    >>> file = getfixture("tmp_path") / "model.testnet"
    >>> fitcnet([[0.0], [1.0]], [False, True]).savemodel(file)
    >>> loadmodel(file).class_names.tolist()
    [False, True]
    """
    fitted, provenance = storage.load(path)
    if provenance is None:
        return CompactClassificationNeuralNetwork(fitted)
    model = object.__new__(ClassificationNeuralNetwork)
    model._fitted, model._provenance = fitted, provenance
    return model
