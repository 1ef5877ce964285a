"""A fitted network, as a module from coded predictors to scores."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from testnet.classifier.activations import ACTIVATIONS
from testnet.classifier.predictors import Predictors
from testnet.core import threads
from testnet.formats.arrays import as_tensor
from testnet.metrics.statistics import Values

_BLOCK_ELEMENTS = 1 << 16


@dataclass(frozen=True)
class Coefficients:
    weights: list[Values]
    biases: list[Values]
    mu: Values
    """Like `sigma`, empty unless the predictors are standardised."""
    sigma: Values


class Layers(nn.Module):
    mu: Tensor | None

    def __init__(self, parameters: Coefficients, activations: tuple[str, ...], predictors: Predictors) -> None:
        super().__init__()
        first, *others = parameters.weights
        weights = [first / parameters.sigma if len(parameters.sigma) else first, *others]
        self.weights, self.biases = (
            nn.ParameterList(nn.Parameter(torch.tensor(each, device="cpu"), requires_grad=False) for each in arrays)
            for arrays in (weights, parameters.biases)
        )
        self.activations = activations
        self.register_buffer("mu", torch.tensor(parameters.mu, device="cpu") if len(parameters.mu) else None)
        self.predictors = predictors

    def forward(self, x: Tensor) -> Tensor:
        x = self.predictors.expanded(x) if self.predictors.categorical else x
        # With the observations along the last axis, a softmax over a few classes is vectorised.
        x = (x.double() if self.mu is None else x - self.mu).T[None]
        for weight, bias, name in zip(self.weights, self.biases, self.activations, strict=True):
            x = ACTIVATIONS[name].forward(torch.addmm(bias[:, None], weight, x[0])[None])
        return x[0].T

    def scores(self, coded: NDArray[Any]) -> tuple[Tensor, Tensor]:
        """Of any number of rows, a block that fits the cache at a time; and each row's best class."""
        widths = [size for weight in self.weights for size in weight.shape]
        size, count = max(256, _BLOCK_ELEMENTS // max(widths)), len(coded)
        scores, best = torch.from_numpy(np.empty((count, widths[-2]))), torch.from_numpy(np.empty(count, np.int64))

        def fill(start: int) -> None:
            rows = slice(start, start + size)
            scores[rows] = self.forward(as_tensor(coded[rows]))
            scores[rows].numpy().argmax(1, out=best[rows].numpy())

        workers = torch.get_num_threads() if count > 8 * size and threads.can_split() else 1
        with threads.alone(workers > 1), threads.mapped(fill, range(0, count, size), workers) as blocks:
            list(blocks)
        return scores, best
