"""Drive several fits to their ends, with one call of the objective for all that are still going."""

from collections.abc import Callable

import numpy as np

from testnet.classifier.lbfgs import minimize
from testnet.classifier.monitoring import Monitor, diverged
from testnet.classifier.objective import Objective
from testnet.classifier.settings import Settings

_MOMENTUM = 0.9
_RUNAWAY = 1000
"""A loss this many times the first one has diverged, though it be finite."""


def run_lbfgs(objective: Objective, monitors: list[Monitor], tick: Callable[[], None]) -> None:
    searches = [minimize(each.point, each.report) for each in monitors]
    points = list(map(next, searches))
    while searches:
        losses, gradients = objective(points)
        going, points = [], []
        for at, loss in enumerate(losses.tolist()):
            try:
                points.append(searches[at].send((loss, gradients[at])))
                going.append(at)
            except StopIteration:
                continue
        if len(going) < len(searches):
            searches = [searches[at] for at in going]
            objective.keep(going)
        tick()


def run_sgd(
    objective: Objective, monitors: list[Monitor], tick: Callable[[], None], settings: Settings, rows: int
) -> None:
    rng, size = np.random.default_rng([settings.seed, 1]), min(max(rows // 10, 8), 128, rows)
    points = np.array([each.point for each in monitors])
    velocities, first = np.zeros_like(points), objective.measure(list(points))[0]
    while monitors:
        for block in objective.mini_batches(size, rng):
            velocities = _MOMENTUM * velocities - settings.learning_rate * objective(points, [block])[1]
            points = points + velocities
        losses, accuracies = objective.measure(points)
        going = []
        for at, monitor in enumerate(monitors):
            ends = monitor.report(points[at], float(losses[at]), training_accuracy=float(accuracies[at]))
            if losses[at] > max(first[at], 1) * (2 if ends else _RUNAWAY):
                raise diverged(settings, len(monitor.history), losses[at])
            going += [at] * (not ends)
        if len(going) < len(monitors):
            monitors, points, velocities, first = (
                [monitors[at] for at in going],
                points[going],
                velocities[going],
                first[going],
            )
            objective.keep(going)
        tick()
