"""Read from a tape what kind of scores an output holds, and along which axis its channels lie."""

from collections import defaultdict
from dataclasses import dataclass, replace

from testnet.core.batch import Key
from testnet.networks.tape import MAYBE_VIEWS, Step, Tape, Value

# These move, pick or average scores, which leaves them the kind that they were.
_KEEP_KIND = MAYBE_VIEWS | frozenset(
    """__getitem__ amax cat clone concat concatenate cpu cuda double flip float half bfloat16 index_select
    interpolate mean pixel_shuffle stack to type type_as upsample_bilinear2d upsample_nearest2d""".split()  # noqa: SIM905
)

LOG_PROBABILITIES = "log-probabilities"
LOG_SOFTMAX = "log-softmax"
"""Logits too, as long as more than one channel is left."""


@dataclass(frozen=True)
class Origin:
    kind: str | None = None
    """"logits", "probabilities" or a log of those; None where the operation does not tell."""
    channel: int | None = None
    one_channel: bool = False
    """Whether the last layer has one channel, whatever has become of that axis."""
    is_softmax: bool = False


def find_origins(tape: Tape) -> dict[Key, Origin]:
    origins: dict[Value, Origin] = defaultdict(Origin)
    by_root: dict[Value, list[Value]] = defaultdict(list)
    for step in tape.steps:
        made = {result: _origin(step, result, origins) for result in step.results}
        for written in step.written:
            for alias in by_root.pop(written.root, []):
                origins[alias] = replace(origins[alias], kind=None)
        origins.update(made)
        for result in step.results:
            by_root[result.root].append(result)
    return {key: origins[value] for key, value in tape.outputs.items()}


def _along(kind: str | None, axis: int, value: Value) -> Origin:
    axis %= max(len(value.shape), 1)
    return Origin(kind, axis, not value.shape or value.shape[axis] == 1)


def _origin(step: Step, result: Value, origins: dict[Value, Origin]) -> Origin:
    name = step.name if step.name.startswith("__") else step.name.strip("_")
    if name in ("linear", "addmm"):
        # Of probabilities, a linear map may merge classes or be one more layer.
        merges = name == "linear" and origins[step.reads[0]].kind == "probabilities" and len(step.reads) == 2
        return _along(None if merges else "logits", -1, result)
    if name.startswith("conv"):
        return _along("logits", 1, result)
    if name in ("softmax", "log_softmax"):
        axis = step.argument(1, "dim")
        origin = _along(
            "probabilities" if name == "softmax" else LOG_SOFTMAX, axis if isinstance(axis, int) else 1, result
        )
        return replace(origin, is_softmax=True)
    if not step.reads:
        return Origin()
    source = step.reads[0]
    inherited = origins[source]
    is_view = result.root is source.root and not step.written
    kind = None
    if name in ("sigmoid", "expit"):
        kind = "probabilities"
    elif name in ("log_sigmoid", "logsigmoid"):
        kind = LOG_PROBABILITIES
    elif name in ("cat", "concat", "concatenate", "stack"):
        kind = inherited.kind if all(origins[each].kind == inherited.kind for each in step.reads) else None
    elif is_view or name in _KEEP_KIND or "pool" in name or (name == "batch_norm" and inherited.kind == "logits"):
        kind = inherited.kind
    grown = result.shape.numel() > source.shape.numel() and name not in ("interpolate", "pad")
    channel = _follow(inherited.channel, source, result, is_view and name != "contiguous")
    return Origin(
        kind,
        channel,
        inherited.one_channel and not grown,
        inherited.is_softmax and is_view and result.shape.numel() == source.shape.numel(),
    )


def _follow(axis: int | None, source: Value, result: Value, is_view: bool) -> int | None:
    """Where an axis of `source` is in `result`."""
    if axis is None or axis >= len(source.shape):
        return None
    if is_view and source.stride and result.stride:
        wanted = (source.shape[axis], source.stride[axis])
        return next(
            (at for at, each in enumerate(zip(result.shape, result.stride, strict=True)) if each == wanted),
            None,
        )
    return axis if len(source.shape) == len(result.shape) and source.shape[axis] == result.shape[axis] else None
