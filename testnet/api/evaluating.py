"""``evaluate``."""

from typing import Any, Unpack, overload

from testnet.analysis.keeping import DEFAULT_LIMIT
from testnet.api.evaluation import Evaluation
from testnet.api.jobs import team_for
from testnet.api.passes import EvaluateKeywords, record_pass, spelt
from testnet.core.options import Options
from testnet.core.signatures import listing


@overload
def evaluate(net: Any, data: Any, targets: Any = None, **options: Unpack[EvaluateKeywords]) -> Evaluation: ...
@overload
def evaluate(net: Any, data: Any, targets: Any = None, **options: Any) -> Evaluation: ...


@listing(EvaluateKeywords, Options)
def evaluate(
    net: Any,
    data: Any,
    targets: Any = None,
    *,
    task: str = "auto",
    metadata: Any = None,
    ids: Any = None,
    groups: Any = None,
    keep_scores: bool | float = DEFAULT_LIMIT,
    network_output: str | int | None = None,
    **options: Any,
) -> Evaluation:
    """Run the network once, and keep what every metric, curve, slice and report needs.

    Args:
        net, data, targets, **options: as for `testnet`.
        task: ``"binary"``, ``"multiclass"``, ``"multilabel"``, ``"regression"`` or ``"forecasting"``. By default
            the targets tell it, but never as forecasting.
        metadata: columns to slice by: a DataFrame or dict, or the names of the data's own columns.
        ids: a value for each observation, or a column's name. `compare` pairs by them.
        groups: likewise, the same for observations that belong together, such as one patient's.
        keep_scores: True, False, or the bytes of outputs beyond which only statistics are kept.
        network_output: the output to score, where several have targets.

    >>> import torch
    >>> scores = torch.tensor([[2.0, -1.0], [0.5, 1.5], [3.0, 0.0], [-1.0, 4.0]])
    >>> evaluation = evaluate(torch.nn.Identity(), scores, ["no", "yes", "yes", "yes"])
    >>> evaluation.metrics("accuracy", interval=0.95).round(1).to_dict("records")
    [{'value': 75.0, 'count': 4, 'low': 30.1, 'high': 95.4}]
    >>> evaluation.misclassified().index.tolist()
    [2]
    """
    own = {"task": task, "metadata": metadata, "ids": ids, "groups": groups}
    with team_for(options) as team:
        keywords = spelt(own | {"keep_scores": keep_scores, "network_output": network_output}, options)
        return Evaluation(record_pass(team, net, data, targets, keywords))
