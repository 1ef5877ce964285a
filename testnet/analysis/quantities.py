"""The statistics that describe single observations, and those that are kept when the scores are not."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from testnet.core.cases import FEW_CHANNELS
from testnet.metrics.counts import LabelCounts, reaches
from testnet.metrics.names import parse_metrics
from testnet.metrics.reading import Reading
from testnet.metrics.scores import Scores
from testnet.metrics.settling import need
from testnet.metrics.statistics import Measurement, Spread, Statistic, Sum, Weights

# Saved files refer to these names.
_REGRESSION = ["mse", "mae", "minkowski", "huber", "mape", "max-error", "nse"]
_MULTILABEL = ["accuracy", "binary-crossentropy", "brier"]
_SINGLE_LABEL = ["accuracy", "crossentropy", "brier", "top5-accuracy", "ece", "edge", "entity-fscore"]


@dataclass(frozen=True)
class OfValues(Statistic):
    """A statistic of errors, taken of a classifier's probabilities, or of one response."""

    statistic: Statistic
    activation: str = "none"
    channel: int | None = None

    def measure(self, scores: Scores) -> Measurement:
        span = slice(None) if self.channel is None else slice(self.channel, self.channel + 1)
        known = None if scores.cases.known is None else scores.cases.known[:, span]
        outputs, targets = scores.probabilities(self.activation)[:, span], scores.target_probabilities[:, span]
        return self.statistic.measure(Scores(replace(scores.cases, outputs=outputs, targets=targets, known=known)))

    def total(self, measurement: Measurement, weights: Weights) -> Any:
        return self.statistic.total(measurement, weights)

    def retotal(self, totals: Any, weights: Weights) -> Any:
        return self.statistic.retotal(totals, weights)

    def merge(self, first: Any, second: Any) -> Any:
        return self.statistic.merge(first, second)


def _confidence(scores: Scores, activation: str, each_channel: bool) -> Tensor:
    values = scores.probabilities(activation)
    return torch.maximum(values, 1 - values) if each_channel else values.amax(1)


def _wrong_labels(scores: Scores, activation: str) -> Tensor:
    return reaches(scores.outputs, 0.5, activation != "none") != scores.positives


def loss_name(reading: Reading, classifies: bool) -> str:
    return "mse" if not classifies else "binary-crossentropy" if reading.multilabel else "crossentropy"


def usual_statistics(reading: Reading, classifies: bool) -> dict[str, Statistic]:
    names = _REGRESSION if not classifies else _MULTILABEL if reading.multilabel else _SINGLE_LABEL
    needs = {each.key: need(each.metric, reading) for each in parse_metrics(names)}  # type: ignore[arg-type]
    statistics = {name: each for name, each in needs.items() if isinstance(each, Statistic)}
    if classifies:
        statistics["confidence"] = Sum(_confidence, (reading.activation, reading.multilabel or reading.channels == 1))
    if reading.multilabel:
        statistics["mistakes"] = Sum(_wrong_labels, (reading.activation,))
    return statistics


def is_wide(statistic: Statistic, channels: int) -> bool:
    """Whether keeping it for each observation would take about as much memory as the scores."""
    return channels > FEW_CHANNELS and isinstance(statistic, LabelCounts | Spread)
