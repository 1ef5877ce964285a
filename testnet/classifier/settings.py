"""The options of a fit."""

import math
import secrets
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, TypedDict

from testnet.classifier.activations import ACTIVATIONS
from testnet.classifier.transforms import ScoreTransform
from testnet.core import checks
from testnet.core.checks import option
from testnet.core.errors import brief, invalid
from testnet.core.spelling import choose, plain

_NOT_NEGATIVE = checks.number("a finite number of at least 0", lambda value: 0 <= value < math.inf)


class FitKeywords(TypedDict, total=False):
    layer_sizes: int | Sequence[int]
    activations: str | Sequence[str]
    output_layer_activation: str
    solver: str
    learning_rate: float
    iteration_limit: int
    gradient_tolerance: float
    loss_tolerance: float
    step_tolerance: float
    standardize: bool
    lambda_: float
    validation_patience: int
    display_info: bool
    progress: bool | str
    seed: int | None
    class_names: Iterable[Hashable] | None
    predictor_names: Iterable[Hashable] | None
    response_name: str | None
    categorical_predictors: Any
    weights: Any
    prior: Any
    cost: Any
    score_transform: ScoreTransform
    validation_data: Any


def _sizes(name: str, value: Any) -> tuple[int, ...]:
    return tuple(checks.positive_integer(name, each) for each in checks.listed(value))


def _activation(name: str, value: Any) -> str:
    return choose(name, value, [*ACTIVATIONS, "none"]).replace("none", "linear")


def _activations(name: str, value: Any) -> str | tuple[str, ...]:
    return (
        _activation(name, value)
        if isinstance(value, str)
        else tuple(_activation(name, each) for each in checks.listed(value))
    )


def _solver(name: str, value: Any) -> str:
    return "sgd" if plain(str(value)) == "gradientdescent" else choose(name, value, ("lbfgs", "sgd"))


def _switch(name: str, value: Any) -> bool:
    """MATLAB's programs also write 0 and 1."""
    value = checks.python_scalar(value)
    return bool(value) if checks.is_integer(value) and value in (0, 1) else checks.flag(name, value)


def read_seed(name: str, value: Any) -> int:
    if value is not None and not (checks.is_integer(value) and value >= 0):
        raise invalid(name, "a whole number from 0, or None for a new one", brief(value))
    return secrets.randbits(32) if value is None else int(value)


@dataclass(frozen=True)
class Settings:
    """Those that do not depend on the data."""

    layer_sizes: tuple[int, ...] = option((10,), _sizes)
    activations: str | tuple[str, ...] = option("relu", _activations)
    output_layer_activation: str = option("softmax", _activation)
    solver: str = option("lbfgs", _solver)
    learning_rate: float = option(0.003, checks.positive_number)
    iteration_limit: int = option(1000, checks.positive_integer)
    gradient_tolerance: float = option(1e-6, _NOT_NEGATIVE)
    loss_tolerance: float = option(1e-6, _NOT_NEGATIVE)
    step_tolerance: float = option(1e-6, _NOT_NEGATIVE)
    standardize: bool = option(False, _switch)
    lambda_: float = option(0.0, _NOT_NEGATIVE)
    validation_patience: int = option(6, checks.positive_integer)
    display_info: bool = option(False, _switch)
    progress: bool | None = option(None, checks.optional(checks.progress))
    seed: int = option(0, read_seed)

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Settings:
        """From those of `given` that it has."""
        own = [each for each in fields(cls) if each.name in given]
        return cls(**{each.name: each.metadata["check"](each.name, given[each.name]) for each in own})

    def __post_init__(self) -> None:
        if len(self.layer_activations) != len(self.layer_sizes) + 1:
            expected = f"one name, or one for each of the {len(self.layer_sizes)} hidden layers"
            raise invalid("activations", expected, brief(self.activations))

    @property
    def layer_activations(self) -> tuple[str, ...]:
        """The output layer's is the last."""
        hidden = (self.activations,) if isinstance(self.activations, str) else self.activations
        return *(hidden * len(self.layer_sizes) if len(hidden) == 1 else hidden), self.output_layer_activation
