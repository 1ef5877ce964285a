"""``testnet`` itself."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

import numpy as np
from numpy.typing import NDArray

from testnet.api.jobs import opened, team_for
from testnet.core.errors import invalid
from testnet.core.options import Options, ScoreKeywords
from testnet.core.sharing import require_same
from testnet.core.signatures import listing
from testnet.engine.loop import run
from testnet.engine.scoring import Scoring
from testnet.metrics.base import BuiltinMetric
from testnet.metrics.custom import CustomMetric, Metric
from testnet.metrics.names import Request, is_several, parse_metrics

if TYPE_CHECKING:
    import pandas as pd

    from testnet.engine.ranks import Team

type OneMetric = str | BuiltinMetric | Metric | Callable[..., Any]


@overload
def testnet(
    net: Any,
    data: Any,
    targets: Any = None,
    metrics: Any = None,
    *,
    output_mode: Literal["dict"],
    **options: Unpack[ScoreKeywords],
) -> dict[str, float]: ...
@overload
def testnet(
    net: Any,
    data: Any,
    targets: Any = None,
    metrics: Any = None,
    *,
    output_mode: Literal["table"],
    **options: Unpack[ScoreKeywords],
) -> pd.DataFrame: ...
@overload
def testnet(net: Any, data: Any, targets: Any, metrics: OneMetric, **options: Unpack[ScoreKeywords]) -> float: ...
@overload
def testnet(
    net: Any, data: Any, targets: Any, metrics: list[Any] | tuple[Any, ...], **options: Unpack[ScoreKeywords]
) -> NDArray[np.float64]: ...
@overload
def testnet(net: Any, data: Any, targets: Any = None, metrics: Any = None, **options: Any) -> Any: ...


@listing(Options, Options)
def testnet(net: Any, data: Any, targets: Any = None, metrics: Any = None, **options: Any) -> Any:
    """Test a trained network: ``testnet(net, data, targets, metrics)`` or ``testnet(net, data, metrics)``.

    Every observation is scored once, in one pass for all metrics. The network, the data and the random
    generators are left as they were.

    Args:
        net: an ``nn.Module``, any callable on tensors, a `Network`, or a path for `load_network`.
        data: an array, tensor, `dlarray` or list of observations, or a tuple or dict of them; a DataFrame; a
            dataset, loader or datastore; or the path of a file or an image folder.
        targets: labels or values for each observation, or the name of a column or variable; a tuple or dict of
            them for several outputs. Left out, they come from the data.
        metrics: a name, a metric object or a function ``f(y, t)``, or a list of them.
        **options: see docs/testnet.md. MATLAB's spellings, such as ``MiniBatchSize``, work too.

    Returns:
        A float for one metric, and an array for a list. ``output_mode="dict"`` or ``"table"`` names the values.

    Raises:
        TestnetError: for bad input, with the fix.

    >>> import torch
    >>> scores = torch.tensor([[2.0, -1.0], [0.5, 1.5], [3.0, 0.0], [-1.0, 4.0]])
    >>> testnet(torch.nn.Identity(), scores, [0, 1, 1, 1], "accuracy")
    75.0
    >>> testnet(torch.nn.Identity(), scores, [0, 1, 1, 1], ["recall", "auc"], output_mode="dict")
    {'recall': 0.8333333333333333, 'auc': 0.8333333333333334}
    """
    with team_for(options) as team:
        settings = Options.parse(options)
        if metrics is None:
            targets, metrics = None, targets
        requests, values, _ = score(team, net, data, targets, metrics, settings)
    return _present(values, requests, settings.output_mode, is_several(metrics))


def score(
    team: Team | None, net: Any, data: Any, targets: Any, metrics: Any, settings: Options
) -> tuple[list[Request], list[float], int]:
    """The metrics, their values, and the number of observations."""
    requests = parse_metrics(metrics)
    chosen = [request.metric for request in requests]
    custom = [metric for metric in chosen if isinstance(metric, CustomMetric)]
    if custom and settings.weights is not None:
        fix = "Test it in a call without weights."
        raise invalid("weights", "only built-in metrics, which can take them", repr(custom[0].name), fix)
    for metric in custom if team else ():
        metric.check_mergeable()
    with opened(team, net, data, targets, settings, scores=True, in_blocks=bool(custom)) as job:
        if team:
            require_same(team.gather, _metric_facts(chosen))
        values = run(job, lambda plan: Scoring(chosen, plan, job), in_order=bool(custom))
    return requests, values, job.source.count or 0


def _metric_facts(metrics: Sequence[BuiltinMetric | CustomMetric]) -> dict[str, Any]:
    return {"their metrics": [each.labels() for each in metrics]} | {
        f"the {name} of metric {at}, {metric.labels()[0]}": value
        for at, metric in enumerate(metrics)
        for name, value in metric.settings().items()
    }


def _present(values: list[float], requests: Sequence[Request], mode: str, several: bool) -> Any:
    if mode == "dict":
        return {request.key: value for request, value in zip(requests, values, strict=True)}
    if mode == "table":
        import pandas as pd

        return pd.DataFrame([values], columns=[request.column for request in requests])
    return np.array(values, dtype=np.float64) if several else values[0]


testnet.__test__ = False  # type: ignore[attr-defined]  # pytest would take it for a test
