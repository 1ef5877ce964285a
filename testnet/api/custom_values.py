"""Custom metrics, on the scores that a record has kept."""

import copy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from testnet.analysis.record import Record
from testnet.analysis.restoring import restored_outputs, restored_targets
from testnet.api.jobs import opened
from testnet.api.passes import AS_THEY_ARE
from testnet.core.errors import invalid
from testnet.core.options import Options
from testnet.engine.loop import run
from testnet.engine.scoring import Scoring
from testnet.metrics.custom import CustomMetric


class CustomValues:
    """The values of metrics that are not built in, as `testnet` gives them on the kept scores."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self._data: list[Any] = []

    def __call__(self, metric: CustomMetric, members: Tensor) -> float:
        record = self._record
        if record.weights is not None:
            raise invalid("metrics", "built-in metrics, which can take this evaluation's weights", repr(metric.name))
        self._data = self._data or [restored_outputs(record), restored_targets(record)]
        outputs, targets = (
            each[members] if isinstance(each, Tensor) else [each[at] for at in members] for each in self._data
        )
        options, own = replace(Options.parse(AS_THEY_ARE), missing_targets="skip"), copy.deepcopy(metric)
        with opened(None, torch.nn.Identity(), outputs, targets, options, scores=True) as job:
            return run(job, lambda plan: Scoring([own], plan, job), in_order=True)[0]
