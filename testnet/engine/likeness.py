"""Find ranks whose networks differ in what no parameter shows, such as a temperature or a function's own tensor."""

from typing import TYPE_CHECKING

from torch import Tensor

from testnet.core.batch import Key
from testnet.core.sharing import disagreement
from testnet.engine.agreement import agree
from testnet.engine.plan import Prepared

if TYPE_CHECKING:
    from testnet.engine.ranks import Team

_REPEATS = 12
"""A random network gives one output so often on one rank, and another on the next, under once in a million calls."""


def check_same_outputs(prepared: Prepared, team: Team) -> None:
    """Each runs rank 0's trial observation. A network that is random, or keeps state, cannot be compared."""
    plan, caller = prepared.plan, prepared.eager
    own = None if team.rank else [each.to("cpu", copy=True) for each in caller.inputs(plan.sample)]
    given, tolerances, independent = zip(*team.gather((own, prepared.tolerance, plan.independent)), strict=True)
    if not all(independent):
        return

    def outputs() -> dict[Key, Tensor]:
        devices = ("cpu" if feed.stays_on_cpu else plan.device for feed in caller.feeds.values())
        found = caller.forward([each.to(device, copy=True) for each, device in zip(given[0], devices, strict=True)])
        return {key: found[key].to("cpu", copy=True) for key in plan.outputs if found[key].is_floating_point()}

    def matches(other: dict[Key, Tensor], tolerance: float) -> bool:
        return other.keys() == first.keys() and all(agree(other[key], first[key], tolerance) for key in first)

    first = outputs()
    # Their kernels may differ, and a deep network magnifies that.
    alike = team.gather(matches(team.gather(None if team.rank else first)[0], min(10 * max(tolerances), 0.1)))
    if not all(alike) and all(team.gather(all(matches(outputs(), prepared.tolerance) for _ in range(_REPEATS)))):
        raise disagreement(f"their networks' outputs for one observation, between ranks 0 and {alike.index(False)}")
