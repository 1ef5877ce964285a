"""The training loss and its gradient, for several fits to the same rows at once.

The gradient is written out, since on a small table autograd would cost more than the arithmetic.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from testnet.classifier.activations import ACTIVATIONS
from testnet.classifier.inputs import Inputs, OwnCopies, Scaling, SharedRows
from testnet.classifier.settings import Settings
from testnet.metrics.statistics import Values

Points = Sequence[Values] | Values
_BLOCK_ELEMENTS = 1 << 19
_HEADROOM = 3
"""The most, in standard deviations of a unit's sum."""


def layer_views(points: Tensor, widths: Sequence[int]) -> list[Tensor]:
    """From (fits, parameters) to each layer's (fits, units, inputs + 1), with the bias last."""
    shapes = [(units, inputs + 1) for inputs, units in pairwise(widths)]
    parts = points.split([units * inputs for units, inputs in shapes], 1)
    return [part.unflatten(1, shape) for part, shape in zip(parts, shapes, strict=True)]


@dataclass(frozen=True)
class Fitting:
    x: Tensor
    """(rows, predictors), expanded but not standardised."""
    truth: Tensor
    weights: Tensor
    """(fits, rows). Each fit's sum to 1."""
    scaling: Scaling
    widths: tuple[int, ...]
    settings: Settings


class Stretch(NamedTuple):
    inputs: Inputs
    targets: Tensor
    """(classes, rows), one-hot."""
    weights: Tensor
    """(fits, 1, rows)."""
    debits: Tensor
    """−targets × weights."""

    @classmethod
    def of(cls, inputs: Inputs, targets: Tensor, weights: Tensor) -> Stretch:
        return cls(inputs, targets, weights, -targets * weights)


class Objective:
    """Call it with a point for each fit that is still going, and `keep` when some have ended."""

    def __init__(self, problem: Fitting, shared: bool = False, ridge: float = 0.0) -> None:
        self._problem, self._ridge, self._dtype = problem, ridge, torch.float32 if shared else torch.float64
        fits, widths = len(problem.weights), problem.widths
        self._activations = [ACTIVATIONS[name] for name in problem.settings.layer_activations]
        self._is_softmax = problem.settings.output_layer_activation == "softmax"
        size = max(256, _BLOCK_ELEMENTS // (fits * max(widths[1:])))
        self.blocks = []
        for x, truth, weights in zip(
            problem.x.split(size), problem.truth.split(size), problem.weights.split(size, 1), strict=True
        ):
            inputs: Inputs = (
                SharedRows.of(x, problem.scaling, fits * widths[1])
                if shared
                else OwnCopies.of(x, problem.scaling, weights > 0)
            )
            targets = (truth == torch.arange(widths[-1])[:, None]).to(self._dtype)
            self.blocks.append(Stretch.of(inputs, targets, weights[:, None].to(self._dtype).contiguous()))
        self.size = sum(units * (inputs + 1) for inputs, units in pairwise(widths))
        self._penalised = np.ones(self.size)
        for layer in layer_views(torch.from_numpy(self._penalised)[None], widths):
            layer[..., -1] = 0
        self._allocate(fits)

    def _allocate(self, fits: int) -> None:
        points, gradients = torch.empty(2, fits, self.size, dtype=self._dtype)
        self._points, self._gradients = points.numpy(), gradients.numpy()
        self._layers, self._slopes = (layer_views(each, self._problem.widths) for each in (points, gradients))
        self._parts = [(each[..., :-1], each[..., -1:], each[..., :-1].mT) for each in self._layers]
        self._slope_parts = [(each[..., :-1], each[..., -1]) for each in self._slopes]

    def keep(self, fits: list[int]) -> None:
        """Go on with only these, by their places among the present ones."""
        self.blocks = [Stretch.of(each.inputs.of_fits(fits), each.targets, each.weights[fits]) for each in self.blocks]
        self._allocate(len(fits))

    def _forward(self, block: Stretch) -> tuple[list[Tensor], list[Tensor]]:
        """Each layer's sums, and each hidden layer's activations."""
        sums, activations = [block.inputs.forward(self._layers[0])], []
        for activation, (weights, bias, _) in zip(self._activations, self._parts[1:], strict=False):
            activations.append(activation.forward(sums[-1]))
            sums.append(torch.baddbmm(bias, weights, activations[-1]))
        return sums, activations

    def _losses(self, sums: Tensor, block: Stretch) -> tuple[Tensor, Tensor]:
        """Each fit's, and their gradient by the output layer's sums."""
        if self._is_softmax:
            logs = sums.log_softmax(1)
            losses = (logs * block.debits).sum((1, 2))
            return losses, torch.addcmul(block.debits, logs.exp_(), block.weights)
        outputs = self._activations[-1].forward(sums)
        errors = outputs - block.targets
        weighted = errors * (block.weights / len(block.targets))
        return (errors * weighted).sum((1, 2)), self._activations[-1].backward(2 * weighted, sums, outputs)

    def _block(self, block: Stretch) -> Values:
        sums, activations = self._forward(block)
        losses, errors = self._losses(sums[-1], block)
        for at in range(len(activations), 0, -1):
            weights, bias = self._slope_parts[at]
            weights.copy_(torch.bmm(errors, activations[at - 1].mT))
            torch.sum(errors, 2, out=bias)
            errors = torch.bmm(self._parts[at][2], errors)
            errors = self._activations[at - 1].backward(errors, sums[at - 1], activations[at - 1])
        self._slopes[0].copy_(block.inputs.backward(errors))
        return losses.numpy()

    def __call__(self, points: Points, blocks: Sequence[Stretch] = ()) -> tuple[Values, Values]:
        """The losses and the gradients, over all the rows unless `blocks` has some."""
        self._points[:] = points
        first, *others = blocks or self.blocks
        losses, gradients = self._block(first).astype(np.float64), self._gradients.astype(np.float64)
        for block in others:
            losses += self._block(block)
            gradients += self._gradients
        if self._ridge:
            weights = self._penalised * points
            losses += self._ridge / 2 * np.square(weights).sum(1)
            gradients += self._ridge * weights
        return losses, gradients

    def measure(self, points: Points) -> tuple[Values, Values]:
        """The losses, and the weighted accuracies in percent."""
        self._points[:] = points
        losses, right = self._ridge / 2 * np.square(self._penalised * points).sum(1), np.zeros(len(points))
        for block in self.blocks:
            sums = self._forward(block)[0][-1]
            best = self._activations[-1].forward(sums).argmax(1)
            right += (block.targets.gather(0, best) * block.weights[:, 0]).sum(1).numpy()
            losses += self._losses(sums, block)[0].numpy()
        return losses, 100 * right.clip(max=1)

    def with_biases(self, points: Points) -> Values:
        """Biases that centre each hidden unit on the data.

        A row for which every rectifier is off has no gradient, and would stay wrong for good. Where that is likely,
        with many rows, few units or raw scales, the kinks are spread from the middle of the data to below it.
        """
        problem = self._problem
        self._points[:] = points
        for at, activation in enumerate(self._activations[:-1]):
            mean = square = torch.zeros(())
            for block in self.blocks:
                sums = self._forward(block)[0][at]
                mean, square = mean + (sums * block.weights).sum(2), square + (sums.square() * block.weights).sum(2)
            deviation = (square - mean.square()).clamp(min=0).sqrt()
            units = mean.shape[1]
            is_at_risk = len(problem.truth) > 2 ** (units - 1) or not problem.settings.standardize
            headroom = _HEADROOM * (is_at_risk and activation.initializer == "he") * torch.linspace(1, 0, units) ** 2
            self._layers[at][..., -1] += headroom * deviation - mean
        return self._points.astype(np.float64)

    def mini_batches(self, size: int, rng: np.random.Generator) -> Iterator[Stretch]:
        """Of rows that are in random order already, weighted so that each estimates the whole loss."""
        count = len(self._problem.truth)
        for at in rng.permutation(len(self.blocks)).tolist():
            inputs, targets, weights, _ = self.blocks[at]
            assert isinstance(inputs, OwnCopies)
            order = torch.from_numpy(rng.permutation(targets.shape[1]))
            shuffled = (
                inputs.x[..., order],
                *Stretch.of(inputs, targets[:, order], weights[..., order] * (count / size))[1:],
            )
            for x, *rest in zip(*(each.split(size, -1) for each in shuffled), strict=True):
                yield Stretch(OwnCopies(x), *rest)
