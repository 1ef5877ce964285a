"""L-BFGS with a strong Wolfe line search (Nocedal and Wright, Numerical Optimization, 3.5 and 7.2).

It is a generator: it yields a point, and is sent the loss and the gradient there. So one call of the network can serve
the searches of all the folds.
"""

import math
from collections.abc import Callable, Generator
from typing import NamedTuple

import numpy as np
import torch

from testnet.metrics.statistics import Values

type Search[T] = Generator[Values, tuple[float, Values], T]
_MEMORY = 10
_DECREASE, _CURVATURE = 1e-4, 0.9
_MOST_TRIALS = 25
_SHORT = 4096


def _product(first: Values, second: Values) -> Values:
    """NumPy's BLAS would start threads of its own on long vectors, which fight torch's for the cores."""
    if max(first.shape[-1], second.shape[-1]) < _SHORT:
        return first @ second
    return (torch.from_numpy(first) @ torch.from_numpy(second)).numpy()


class _Memory:
    """The latest steps S and changes of the gradient Y, in the compact form of Byrd, Nocedal and Schnabel."""

    def __init__(self, size: int) -> None:
        self._pairs = np.zeros((2 * _MEMORY, size))
        self._inverse = np.zeros((_MEMORY, _MEMORY))  # of the triangle of S·Y, whose order is that of age
        self._changes = np.zeros((_MEMORY, _MEMORY))  # Y·Y
        self._curvatures = np.zeros(_MEMORY)
        self._scale, self.count = 1.0, 0

    def add(self, step: Values, change: Values, curvature: float) -> None:
        slot, inverse = self.count % _MEMORY, self._inverse
        self._pairs[slot], self._pairs[_MEMORY + slot] = step, change
        products = _product(self._pairs, change)
        inverse[slot] = inverse[:, slot] = 0
        inverse[:, slot] = inverse @ products[:_MEMORY] / -curvature
        inverse[slot, slot], self._curvatures[slot] = 1 / curvature, curvature
        self._changes[slot] = self._changes[:, slot] = products[_MEMORY:]
        self._scale, self.count = curvature / products[_MEMORY + slot], self.count + 1

    def direction(self, gradient: Values) -> Values:
        products, scale = _product(self._pairs, gradient), self._scale
        inner = self._inverse @ products[:_MEMORY]
        outer = (scale * (products[_MEMORY:] - self._changes @ inner) - self._curvatures * inner) @ self._inverse
        return _product(np.concatenate((outer, scale * inner)), self._pairs) - scale * gradient


class _Trial(NamedTuple):
    length: float
    loss: float
    slope: float
    gradient: Values


def _between(first: _Trial, second: _Trial, low: float, high: float) -> float:
    """The minimum of the cubic through two trials, kept within bounds."""
    gap = second.length - first.length
    bend = first.slope + second.slope - 3 * (second.loss - first.loss) / gap
    square = bend * bend - first.slope * second.slope
    if 0 <= square < math.inf:
        root = math.copysign(math.sqrt(square), gap)
        if divisor := second.slope - first.slope + 2 * root:
            return min(max(second.length - gap * (second.slope + root - bend) / divisor, low), high)
    return (low + high) / 2


def _line_search(x: Values, direction: Values, start: _Trial, length: float) -> Search[_Trial]:
    """A trial that meets both conditions, or else the best that it saw, which may be `start`."""
    best, beyond = start, None
    for _ in range(_MOST_TRIALS):
        loss, gradient = yield x + length * direction
        trial, before = _Trial(length, loss, float(_product(gradient, direction)), gradient), best
        if not (loss <= start.loss + _DECREASE * length * start.slope and loss < best.loss):
            beyond = trial
        elif abs(trial.slope) <= -_CURVATURE * start.slope:
            return trial
        else:
            best, beyond = trial, best if trial.slope * (length - best.length) >= 0 else beyond
        if beyond is None:
            length = _between(before, best, 2 * length, 10 * length)
            continue
        low, high = sorted((best.length, beyond.length))
        if high - low <= 1e-3 * low:  # a rectifier's kink, at which no slope is small
            break
        length = _between(best, beyond, low + (high - low) / 10, high - (high - low) / 10)
    return best


def minimize(x: Values, report: Callable[..., bool]) -> Search[None]:
    """`report` gets each iteration's point, loss, largest gradient and largest step, and says whether to stop."""
    loss, gradient = yield x
    memory = _Memory(len(x))
    while True:
        direction = memory.direction(gradient)
        start = found = _Trial(0, loss, float(_product(gradient, direction)), gradient)
        if start.slope < 0:
            found = yield from _line_search(x, direction, start, 1 if memory.count else min(1, (-start.slope) ** -0.5))
        if found is start and memory.count:
            memory = _Memory(len(x))
            continue
        step = found.length * direction
        if (curvature := found.length * (found.slope - start.slope)) > -1e-8 * found.length * start.slope:
            memory.add(step, found.gradient - gradient, curvature)
        x, loss, gradient = x + step, found.loss, found.gradient
        if report(x, loss, gradient=float(np.abs(gradient).max()), step=float(np.abs(step).max())):
            return
