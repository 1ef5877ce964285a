"""Run a network to get a record."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import pandas as pd

from testnet.analysis.description import Asked
from testnet.analysis.keeping import DEFAULT_LIMIT
from testnet.analysis.record import TASKS, Record
from testnet.api.jobs import opened
from testnet.api.recording import Recording, Wanted
from testnet.core import checks
from testnet.core.options import Options, ScoreKeywords
from testnet.core.sharing import require_same
from testnet.core.spelling import respell
from testnet.engine.loop import run

if TYPE_CHECKING:
    from testnet.engine.ranks import Team

AS_THEY_ARE = {"execution_environment": "cpu", "progress": False}


class EvaluateKeywords(ScoreKeywords, total=False):
    task: str
    metadata: pd.DataFrame | Mapping[Any, Any] | Sequence[Hashable] | None
    ids: Any
    groups: Any
    keep_scores: bool | float
    network_output: str | int | None


def _limit(value: Any) -> float:
    if isinstance(value, bool):
        return math.inf if value else 0
    return checks.number("True, False or a number of bytes", lambda size: size >= 0)("keep_scores", value)


def spelt(given: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    return {**given, **respell("option", options, list(EvaluateKeywords.__annotations__))}


def record_pass(
    team: Team | None, net: Any, data: Any, targets: Any, keywords: dict[str, Any], has_network: bool = True
) -> Record:
    task = checks.one_of("auto", *TASKS)("task", keywords.get("task", "auto"))
    asked = Asked(*(keywords.get(field.name) for field in fields(Asked)))
    limit = _limit(keywords.get("keep_scores", DEFAULT_LIMIT))
    request = Wanted(task, asked, limit, keywords.get("network_output"), has_network)
    options = Options.parse({name: keywords[name] for name in ScoreKeywords.__annotations__ if name in keywords})
    describing = asked.needs()
    with opened(team, net, data, targets, options, scores=True, **describing) as job:
        if team:
            require_same(team.gather, {"task": task, "keep_scores": limit, "network_output": request.network_output})
        asked.check(job.source.columns, job.source.count)
        return run(job, lambda plan: Recording(request, plan, job))
