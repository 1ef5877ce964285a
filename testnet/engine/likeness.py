"""Find ranks whose networks differ in what no parameter shows, such as a temperature or a function's own tensor."""

from typing import TYPE_CHECKING

from torch import Tensor

from testnet.core.batch import Key
from testnet.core.sharing import disagreement
from testnet.engine.agreement import agree
from testnet.engine.plan import Prepared

if TYPE_CHECKING:
    from testnet.engine.ranks import Team


def check_same_outputs(prepared: Prepared, team: Team) -> None:
    """Each runs rank 0's trial observation. A network that is random, or keeps state, cannot be compared."""
    plan, caller = prepared.plan, prepared.eager

    def outputs_for(inputs: list[Tensor]) -> dict[Key, Tensor]:
        devices = ("cpu" if feed.stays_on_cpu else plan.device for feed in caller.feeds.values())
        found = caller.forward([each.to(device, copy=True) for each, device in zip(inputs, devices, strict=True)])
        return {key: found[key].to("cpu", copy=True) for key in plan.outputs if found[key].is_floating_point()}

    example = None
    if plan.independent and not team.rank:
        inputs = [each.to("cpu", copy=True) for each in caller.inputs(plan.sample)]
        example = inputs, outputs_for(inputs)
    example, tolerance = team.gather((example, prepared.tolerance))[0]
    if example and plan.independent and team.rank:
        inputs, expected = example
        # Their kernels may differ, and a deep network magnifies that.
        found, tolerance = outputs_for(inputs), min(10 * max(tolerance, prepared.tolerance), 0.1)
        if found.keys() != expected.keys() or not all(agree(found[key], expected[key], tolerance) for key in found):
            raise disagreement("their networks' outputs for one observation")
