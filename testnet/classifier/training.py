"""Fit a network to each of several sets of a table's rows."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from testnet.analysis.margins import prior_weights
from testnet.classifier.activations import ACTIVATIONS
from testnet.classifier.inputs import Scaling
from testnet.classifier.layers import Coefficients
from testnet.classifier.monitoring import Monitor
from testnet.classifier.objective import Fitting, Objective, layer_views
from testnet.classifier.settings import Settings
from testnet.classifier.solvers import run_lbfgs, run_sgd
from testnet.core import threads
from testnet.core.errors import TestnetError, invalid
from testnet.engine.progress import Progress
from testnet.metrics.statistics import Values

_LARGE = 1 << 20
"""From this many rows × weights, L-BFGS works in float32."""
_MOST_AT_ONCE, _MOST_ELEMENTS, _MOST_WEIGHTS = 16, 1 << 24, 10**8


@contextmanager
def plain_torch() -> Iterator[None]:
    """Whatever autocast and default device the caller has set. A device context slows every operation."""
    device = nullcontext() if torch.get_default_device().type == "cpu" else torch.device("cpu")
    with torch.no_grad(), torch.autocast("cpu", enabled=False), device:
        yield


@dataclass(frozen=True)
class Rows:
    x: Tensor
    """Expanded."""
    truth: Tensor
    weights: Tensor
    complete: Tensor

    def __getitem__(self, rows: Tensor) -> Rows:
        return Rows(self.x[rows], self.truth[rows], self.weights[rows], self.complete[rows])


class Fit(NamedTuple):
    parameters: Coefficients
    prior: Values
    history: list[dict[str, float]]
    convergence: dict[str, Any]


@dataclass(frozen=True)
class Training:
    rows: Rows
    classes: int
    is_indicator: Tensor
    prior: Values | None
    """None for each fit's own."""
    validation: Rows | None
    settings: Settings

    @property
    def _widths(self) -> tuple[int, ...]:
        return self.rows.x.shape[1], *self.settings.layer_sizes, self.classes

    def fits(self, subsets: Iterable[NDArray[np.bool_]], count: int) -> Iterator[Fit]:
        """One for each of the `count` subsets of the rows."""
        size = sum(inputs * units for inputs, units in pairwise(self._widths))
        if size > _MOST_WEIGHTS:
            raise invalid("layer_sizes", f"a network of {_MOST_WEIGHTS:,} weights at most", f"{size:,}")
        is_large = size * len(self.rows.x) >= _LARGE
        shared = is_large and self.settings.solver == "lbfgs"
        each = max(20 * size, len(self.rows.x) * (self.classes + (0 if shared else self._widths[0])))
        at_once, pending = min(_MOST_AT_ONCE, max(1, _MOST_ELEMENTS // each)), iter(subsets)
        total, unit = (self.settings.iteration_limit, "it") if count == 1 else (count, "fit")
        with closing(Progress(total, self.settings.progress, unit)) as progress:
            while group := list(islice(pending, at_once)):
                with threads.alone(not is_large and threads.can_split()), np.errstate(all="ignore"):
                    fits = self._fit_together(group, shared, progress, count == 1)
                yield from fits

    def _fit_together(
        self, subsets: list[NDArray[np.bool_]], shared: bool, progress: Progress, lone: bool
    ) -> list[Fit]:
        rows, settings, widths = self.rows, self.settings, self._widths
        given = [rows.weights * torch.from_numpy(each) for each in subsets]
        priors = [self._shares(each) if self.prior is None else self.prior for each in given]
        weights = torch.stack(
            [prior_weights(rows.truth, own * rows.complete, prior) for own, prior in zip(given, priors, strict=True)]
        )
        used = weights.any(0).nonzero()[:, 0]
        if settings.solver == "sgd":
            used = used[torch.from_numpy(np.random.default_rng([settings.seed, 2]).permutation(len(used)))]
        if len(used) < len(rows.x) or settings.solver == "sgd":
            rows, weights = rows[used], weights[:, used]
        mu, sigma, is_used = map(torch.stack, zip(*(self._moments(rows.x, each) for each in weights), strict=True))
        problem = Fitting(rows.x, rows.truth, weights, Scaling(mu, is_used / sigma), widths, settings)
        objective = Objective(problem, shared, settings.lambda_)
        starts = objective.with_biases([self._start(objective.size, each) for each in is_used])
        monitors = [
            Monitor(settings, starts[at], self._validator(problem, at, prior)) for at, prior in enumerate(priors)
        ]
        done = progress.done

        def tick() -> None:
            now = len(monitors[0].history) if lone else done + sum(bool(each.convergence) for each in monitors)
            progress.advance(now - progress.done)

        if settings.solver == "lbfgs":
            run_lbfgs(objective, monitors, tick)
        else:
            run_sgd(objective, monitors, tick, settings, len(used))
        scales = np.stack([mu, sigma], 1) if settings.standardize else np.empty((len(mu), 2, 0))
        return [
            Fit(self._parameters(each.point, *own), prior, each.history, each.convergence)
            for each, own, prior in zip(monitors, scales, priors, strict=True)
        ]

    def _shares(self, weights: Tensor) -> Values:
        sums = torch.bincount(self.rows.truth, weights, self.classes)
        return (sums / sums.sum()).numpy()

    def _moments(self, x: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """μ, σ, and whether each predictor is anywhere other than μ."""
        rows = weights.nonzero()[:, 0]
        origin = torch.zeros(x.shape[1], dtype=torch.float64)
        if self.settings.standardize:
            origin = x[weights.argmax()].double().where(~self.is_indicator, 0)
        first, second = torch.zeros(2, x.shape[1], dtype=torch.float64)
        # From one of the rows, so that a constant leaves exactly 0 and a large offset cancels first.
        for part in rows.split(max(1, (1 << 16) // x.shape[1])):
            centred = x[part] - origin
            first.addmv_(centred.T, weights[part])
            second.addmv_(centred.square_().T, weights[part])
        scaled = ~self.is_indicator & self.settings.standardize & (second > 0)
        sigma = ((second - first.square()) / (1 - weights.square().sum())).sqrt()
        if not sigma[scaled].isfinite().all():
            raise TestnetError("x: some values are too large to standardise. Rescale them, or mend them.")
        return origin + first.where(scaled, 0), sigma.where(scaled & (sigma > 0), 1), second > 0

    def _start(self, size: int, is_used: Tensor) -> Values:
        """A predictor that never varies gets no weight, which training could not correct."""
        point = np.random.default_rng(self.settings.seed).uniform(-1, 1, size)
        layers = layer_views(torch.from_numpy(point)[None], self._widths)
        for layer, name in zip(layers, self.settings.layer_activations, strict=True):
            _, units, inputs = layer[..., :-1].shape
            layer *= (6 / (inputs + units * (ACTIVATIONS[name].initializer == "glorot"))) ** 0.5
            layer[..., -1] = 0
        layers[0][..., :-1] *= is_used
        return point

    def _validator(self, problem: Fitting, fit: int, prior: Values) -> Any:
        if (rows := self.validation) is None:
            return None
        weights, scaling = (
            prior_weights(rows.truth, rows.weights, prior),
            Scaling(*(each[[fit]] for each in problem.scaling)),
        )
        objective = Objective(replace(problem, x=rows.x, truth=rows.truth, weights=weights[None], scaling=scaling))
        return lambda point: float(objective.measure([point])[0][0])

    def _parameters(self, point: Values, mu: Values, sigma: Values) -> Coefficients:
        layers = [each[0].numpy() for each in layer_views(torch.from_numpy(point)[None], self._widths)]
        return Coefficients(
            [each[:, :-1].copy() for each in layers], [each[:, -1].copy() for each in layers], mu, sigma
        )
