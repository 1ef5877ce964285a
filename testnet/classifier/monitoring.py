"""Follow one fit: keep its history, and say when it stops."""

import math
import time
from collections.abc import Callable
from typing import Any

from testnet.classifier.settings import Settings
from testnet.core.errors import TestnetError
from testnet.metrics.statistics import Values


def diverged(settings: Settings, iteration: int, loss: float) -> TestnetError:
    fixes = ["lower learning_rate"] * (settings.solver == "sgd") + ["pass standardize=True"] * (
        not settings.standardize
    )
    fix = " or ".join(fixes or ["look for extreme values in x"])
    return TestnetError(
        f"The fit diverged: the training loss is {loss:.3g} at iteration {iteration}. To mend it, {fix}."
    )


class Monitor:
    def __init__(self, settings: Settings, start: Values, validate: Callable[[Values], float] | None) -> None:
        self._settings, self._validate, self._began = settings, validate, time.perf_counter()
        self.point = start
        """The latest, or with validation data the best."""
        self.history: list[dict[str, float]] = []
        self.convergence: dict[str, Any] = {}
        self._kept, self._lowest, self._checks = 0, math.inf, 0

    def report(self, point: Values, loss: float, **measured: float) -> bool:
        """Take in one iteration, and say whether it is the last."""
        row = {"iteration": len(self.history) + 1, "training_loss": loss, **measured}
        if not math.isfinite(loss + sum(measured.values())):
            raise diverged(self._settings, len(self.history) + 1, loss)
        if self._validate is not None:
            row["validation_loss"] = own = self._validate(point)
            self._checks = row["validation_checks"] = 0 if own < self._lowest else self._checks + 1
            self._lowest = min(self._lowest, own)
        if not self._checks:
            self.point, self._kept = point, len(self.history)
        self.history.append(row)
        if self._settings.display_info:
            print(", ".join(f"{name.replace('_', ' ')} {value:.6g}" for name, value in row.items()))
        if criterion := self._criterion(row):
            kept = {name: value for name, value in self.history[self._kept].items() if name != "validation_checks"}
            self.convergence = {"iterations": kept.pop("iteration"), **kept}
            self.convergence |= {"time": time.perf_counter() - self._began, "convergence_criterion": criterion}
            if self._settings.display_info:
                print(criterion)
        return bool(criterion)

    def _criterion(self, row: dict[str, float]) -> str:
        settings = self._settings
        if row.get("gradient", math.inf) <= settings.gradient_tolerance:
            return "Gradient tolerance reached."
        if row.get("step", math.inf) <= settings.step_tolerance:
            return "Step tolerance reached."
        if row["training_loss"] <= settings.loss_tolerance:
            return "Loss tolerance reached."
        if self._checks >= settings.validation_patience:
            return "Validation patience reached."
        return "Iteration limit reached." if row["iteration"] >= settings.iteration_limit else ""
