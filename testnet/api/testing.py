"""``testnet`` itself."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, Unpack, overload

import numpy as np
from numpy.typing import NDArray

from testnet.api.sources import open_source
from testnet.core.errors import TestnetError, invalid
from testnet.core.options import Options, ScoreKeywords
from testnet.engine.loop import run
from testnet.engine.scoring import Scoring
from testnet.metrics.base import BuiltinMetric
from testnet.metrics.custom import CustomMetric, Metric
from testnet.metrics.names import Request, is_several, parse_metrics
from testnet.networks.network import as_network

if TYPE_CHECKING:
    import pandas as pd

OneMetric: TypeAlias = str | BuiltinMetric | Metric | Callable[..., Any]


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
) -> "pd.DataFrame": ...
@overload
def testnet(net: Any, data: Any, targets: Any, metrics: OneMetric, **options: Unpack[ScoreKeywords]) -> float: ...
@overload
def testnet(
    net: Any, data: Any, targets: Any, metrics: list[Any] | tuple[Any, ...], **options: Unpack[ScoreKeywords]
) -> NDArray[np.float64]: ...
@overload
def testnet(net: Any, data: Any, targets: Any = None, metrics: Any = None, **options: Any) -> Any: ...


def testnet(net: Any, data: Any, targets: Any = None, metrics: Any = None, **options: Any) -> Any:
    """Test a trained network: ``testnet(net, data, targets, metrics)`` or ``testnet(net, data, metrics)``.

    Every observation is scored once, in one pass for all metrics. The network, the data and the random
    generators are left as they were.

    Args:
        net: an ``nn.Module``, any callable on tensors, or a `Network`.
        data: an array, tensor or `dlarray`; a tuple or dict of them for several inputs.
        targets: labels or values for each observation; a tuple or dict of them for several outputs.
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
    settings, network = Options.parse(options), as_network(net)
    if metrics is None:
        targets, metrics = None, targets
    requests = parse_metrics(metrics)
    source = open_source(network, data, targets, settings)
    if not source.targets:
        raise TestnetError("targets: arrays need them. Call testnet(net, data, targets, metrics).")
    chosen = [request.metric for request in requests]
    for metric in chosen:
        if source.weighted and isinstance(metric, CustomMetric):
            fix = "Test it in a call without weights."
            raise invalid("weights", "only built-in metrics, which can take them", repr(metric.name), fix)
    values = run(network, source, settings, lambda plan: Scoring(chosen, plan, source, network, settings))
    return _present(values, requests, settings.output_mode, is_several(metrics))


def _present(values: list[float], requests: Sequence[Request], mode: str, several: bool) -> Any:
    if mode == "dict":
        return {request.key: value for request, value in zip(requests, values, strict=True)}
    if mode == "table":
        import pandas as pd

        return pd.DataFrame([values], columns=[request.column for request in requests])
    return np.array(values, dtype=np.float64) if several else values[0]


testnet.__test__ = False  # type: ignore[attr-defined]  # pytest would take it for a test
