"""What all built-in metrics have in common: options, a statistic and a formula."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import replace
from functools import cache
from typing import Any, ClassVar, dataclass_transform

import numpy as np
from numpy.typing import NDArray

from testnet.core import checks
from testnet.core.batch import Key
from testnet.core.errors import TestnetError, brief, invalid
from testnet.core.metric_names import METRICS
from testnet.core.spelling import respell
from testnet.metrics.reading import Reading
from testnet.metrics.statistics import Statistic, Values

_KEYS = {kind: name for name, (_, kind) in METRICS.items()}


def _output_key(name: str, value: Any) -> Key:
    if not isinstance(value, str) and not (checks.is_integer(value) and value >= 0):
        raise invalid(name, "an output's name, or its position from 0", brief(value))
    return checks.python_scalar(value)


_CHECKS: dict[str, checks.Check] = {
    "name": checks.optional(checks.text),
    "network_output": checks.optional(_output_key),
    "average_type": checks.one_of("micro", "macro", "weighted"),
    "classification_mode": checks.one_of("auto", "single-label", "multilabel"),
    "class_name": checks.optional(lambda name, value: checks.names(name, [value])[0]),
    "threshold": checks.optional(checks.PROBABILITY),
    "num_top_k_classes": checks.positive_integer,
    "num_bins": checks.positive_integer,
    "beta": checks.positive_number,
    "p": checks.positive_number,
    "transition_point": checks.positive_number,
    "normalization_factor": checks.one_of("all-elements", "batch-size"),
}


class _Signature:
    """What ``help`` shows of a class's options."""

    def __get__(self, instance: object, kind: Any) -> inspect.Signature:
        keyword = inspect.Parameter.KEYWORD_ONLY
        return inspect.Signature(
            [inspect.Parameter(each, keyword, default=getattr(kind, each)) for each in kind._options()]
        )


@dataclass_transform(kw_only_default=True)
class _Configurable:
    """Annotated attributes are keyword options, in any spelling, and are checked whenever they are set."""

    __signature__ = _Signature()

    def __init__(self, **options: Any) -> None:
        for name, value in respell(type(self).__name__, options, self._options()).items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        ((name, value),) = respell(type(self).__name__, {name: value}, self._options()).items()
        super().__setattr__(name, _CHECKS[name](name, value))

    @classmethod
    @cache
    def _options(cls) -> list[str]:
        declared = {name for each in cls.__mro__ for name in inspect.get_annotations(each)}
        return [name for name in _CHECKS if name in declared]

    def settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._options()}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"


class BuiltinMetric(_Configurable, ABC):
    key: ClassVar[str] = "metric"
    """The name that selects it, and its key in a dict of results."""
    maximize: ClassVar[bool] = False
    limits: ClassVar[tuple[float, float]] = (0, np.inf)
    classifies: ClassVar[bool] = False
    needs_channels: ClassVar[bool] = False
    """Whether it matters which axis of the outputs holds the channels."""
    needs_whole_observations: ClassVar[bool] = False
    undefined: ClassVar[str] = "the outputs or targets are not finite"
    """Why its value may be NaN."""

    name: str | None = None
    network_output: Key | None = None

    def __init_subclass__(cls) -> None:
        if cls.__name__ in _KEYS:
            cls.key = _KEYS[cls.__name__]

    def labels(self) -> tuple[str, str]:
        """Its key in a dict, and its column in a table."""
        return self.name or self.key, self.name or type(self).__name__.removesuffix("Metric")

    def resolve(self, reading: Reading) -> Reading:
        """The reading as this metric's own options change it."""
        return reading

    @abstractmethod
    def statistic(self, reading: Reading) -> Statistic: ...

    @abstractmethod
    def formula(self, total: Any, reading: Reading) -> Values:
        """The value, with the leading axes of the weights."""

    def value(self, total: Any, reading: Reading) -> Values:
        with np.errstate(all="ignore"):
            return self.formula(total, self.resolve(reading))

    def trials(self, total: Any, reading: Reading) -> float | None:
        """If the value is the share of successes among some cases, on the scale of `limits`: how many cases."""
        return None


class ClassificationMetric(BuiltinMetric):
    classifies = True
    needs_channels = True

    classification_mode: str = "auto"

    def resolve(self, reading: Reading) -> Reading:
        if self.classification_mode == "auto" or reading.channels == 1:
            return reading
        if self.classification_mode == "single-label":
            self.refuse_multilabel(reading)
        return replace(reading, multilabel=self.classification_mode == "multilabel")

    def refuse_multilabel(self, reading: Reading) -> None:
        if reading.multilabel:
            raise TestnetError(
                f"metrics: {self.labels()[0]} needs one class for each case, but the targets are multilabel: "
                "their rows do not all sum to 1."
            )


class PerClassMetric(ClassificationMetric):
    """A metric that can be asked for one class."""

    class_name: Hashable | None = None

    def single_class(self, reading: Reading) -> int | None:
        """The class that is scored alone: the one named, or a single channel's positive class."""
        if self.class_name is not None:
            return reading.class_index(self.class_name)
        return 1 if reading.channels == 1 else None

    def scored_classes(self, reading: Reading) -> list[int]:
        if (single := self.single_class(reading)) is not None:
            return [single]
        return [index for index in range(reading.classes) if index not in reading.ignored]


def average(values: Values, weights: NDArray[Any]) -> Values:
    """The weighted mean along the last axis. Entries without weight do not count, even if they are NaN."""
    return np.where(weights > 0, values * weights, 0).sum(-1) / weights.sum(-1)


def ratio(numerator: Values, denominator: Values) -> Values:
    """A zero denominator gives 0."""
    return np.where(denominator > 0, numerator / denominator, 0)


def mean_of(total: Any, normalization_factor: str = "all-elements") -> Values:
    """The mean from the total of a `Sum`."""
    sums = total.cpu().numpy()
    return sums[..., 0] / sums[..., 2 if normalization_factor == "batch-size" else 1]
