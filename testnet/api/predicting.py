"""``minibatchpredict``."""

from typing import Any, Unpack, overload

from testnet.api.jobs import opened, team_for
from testnet.core.options import Options, PredictKeywords
from testnet.core.signatures import listing
from testnet.engine.collecting import Collecting
from testnet.engine.loop import run


@overload
def minibatchpredict(net: Any, data: Any, **options: Unpack[PredictKeywords]) -> Any: ...
@overload
def minibatchpredict(net: Any, data: Any, **options: Any) -> Any: ...


@listing(PredictKeywords, Options)
def minibatchpredict(net: Any, data: Any, **options: Any) -> Any:
    """The network's outputs for all the data, in input order, as a tensor on the CPU.

    It runs as `testnet` does, and takes the options that say how the network runs. Where shapes differ it gives a
    list. Several outputs come as a tuple, or as a dict if they have names. The data's own targets are ignored.

    >>> import torch
    >>> minibatchpredict(torch.nn.Linear(4, 3), torch.ones(4, 1000), input_data_formats="CB").shape
    torch.Size([1000, 3])
    """
    with team_for(options) as team:
        settings = Options.parse(options, PredictKeywords.__annotations__)
        with opened(team, net, data, None, settings, scores=False) as job:
            outputs = run(job, Collecting)
    if len(outputs) == 1:
        return next(iter(outputs.values()))
    return outputs if any(isinstance(key, str) for key in outputs) else tuple(outputs.values())
