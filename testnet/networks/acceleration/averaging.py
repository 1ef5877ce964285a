"""Find the values of a tape that reach the outputs only through a sum over all their positions.

Tiles round each position in its own way, and in proportion to the tile's largest input. So equal pixels would no longer
tie, and a sentinel at a masked step would spoil its neighbours. Neither shows behind such a sum.
"""

from testnet.core.checks import listed
from testnet.networks.acceleration.pooling import pooling_windows
from testnet.networks.acceleration.uses import Uses
from testnet.networks.tape import MAYBE_VIEWS, Step, Value

# These neither bound a large value nor leave part of the positions out.
_PASSING = frozenset(
    """add iadd batch_norm cat conv1d conv2d conv3d elu gelu hardswish leaky_relu mish prelu relu silu
    adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d avg_pool1d avg_pool2d avg_pool3d""".split()  # noqa: SIM905
)


def averaged(uses: Uses) -> set[Value]:
    found = set[Value]()
    for step in reversed(uses.steps):
        for value in step.results:
            readers = uses.readers[value] or [None]  # a write to a view is read through its base
            others = [each for each in readers if not (each and _sums(each, uses))]
            if all(each and _passes(each, value) and each.results[0] in found for each in others):
                found.add(value)
    return found


def _sums(step: Step, uses: Uses) -> bool:
    source, result = step.reads[0].shape, step.results[0].shape
    if len(source) < 3:
        return False
    if step.name == "mean":
        axes = listed(step.argument(1, "dim"))
        return all(at in axes or at - len(source) in axes for at in range(2, len(source)))
    if "avg_pool" in step.name:
        return result[2:].numel() == 1
    is_flat = step.name in MAYBE_VIEWS and result == (source[0], source[1:].numel())
    return is_flat and all(each and each.name == "linear" for each in uses.readers[step.results[0]])


def _passes(step: Step, value: Value) -> bool:
    if step.name.strip("_") in ("mul", "imul"):  # by a factor for each channel, which is no mask of positions
        shape = step.results[0].shape
        return all(each is value or each.shape[2 - len(shape) :].numel() == 1 for each in step.reads)
    if step.name == "pad":
        return min(step.argument(1, "pad"), default=0) >= 0
    if step.name in ("max_pool1d", "max_pool2d", "max_pool3d"):  # the maximum of all positions would tie
        return bool(pooling_windows(step)) and step.results[0].shape[2:].numel() > 1
    return step.name.strip("_") in _PASSING
