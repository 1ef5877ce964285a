"""Pair each scored output with its targets."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from testnet.core.batch import Key
from testnet.core.errors import TestnetError, brief, invalid
from testnet.engine.heads import Head
from testnet.engine.outputs import Output
from testnet.engine.plan import Job, Plan
from testnet.formats.alignment import find_alignments


def _channel_groups(
    output: Output, layout: str, input_sizes: tuple[int, ...], classes: int | None
) -> list[list[int | None]]:
    """Where the channel axis may be, in groups from the likeliest down."""
    shape, origin = output.shape, output.origin
    if output.format is not None and set(output.format) != {"U"}:
        return [[output.format.index("C") if "C" in output.format else None]]
    anywhere: list[int | None] = [*range(len(shape)), None]
    likely: list[int | None] = []
    if origin.one_channel and (len(shape) > 1 or (shape and shape[0] in input_sizes)):
        likely.append(None)
    elif origin.channel is not None:
        likely.append(origin.channel)
    layout = layout.replace("B", "")
    if len(layout) == len(shape) > 1 and "C" in layout:
        likely.append(layout.index("C"))
    named = [axis for axis in anywhere if max(1 if axis is None else shape[axis], 2) == classes]
    usual: list[int | None] = [None] if len(shape) == 2 and 1 in shape else [] if len(shape) in (0, 2) else [0]
    groups = [
        [axis for axis in likely if axis in named],
        likely,
        [axis for axis in usual if axis in named],
        named,
        usual,
        anywhere,
    ]
    fixed = [axis for axis in anywhere if axis is None or axis not in (*output.varying, output.time_axis)]
    if len(shape) == 2 and len(fixed) == 2:
        usual = fixed[:1]
        groups.insert(2, usual)
    groups = [[axis for axis in group if axis in fixed] for group in groups]
    # An axis of size 1 is no different from none.
    return [
        list(dict.fromkeys(None if axis is None or shape[axis] == 1 else axis for axis in group)) for group in groups
    ]


def find_key(key: Key, keys: list[Key], argument: str) -> Key:
    """The member of `keys` with this name, or at this position."""
    if key in keys:
        return key
    if isinstance(key, int) and key < len(keys) and isinstance(keys[key], str):
        return keys[key]
    raise invalid(argument, f"one of the network's outputs {keys}", brief(key))


class Heads:
    """All the pairs of a call."""

    def __init__(self, plan: Plan, job: Job) -> None:
        self._plan, self._job, self._source = plan, job, job.source
        self._outputs = list(plan.outputs)
        self._made: dict[Key, Head] = {}

    @cached_property
    def _targets(self) -> dict[Key, Key]:
        """The target of each output that has one of its own."""
        targets = list(self._source.targets)
        if len(targets) == 1 and targets[0] not in self._outputs[1:] + [
            key for key in self._outputs if isinstance(key, str)
        ]:
            return {}
        if isinstance(targets[0], int) and len(targets) != len(self._outputs):
            raise invalid(
                "targets",
                f"one for each of the outputs {self._outputs}",
                len(targets),
                "Or name them in a dict. If the others are inputs, say so with Network(input_names=) or mask_argument.",
            )
        return {find_key(key, self._outputs, "targets"): key for key in targets}

    def all(self) -> list[Head]:
        """The pairs in the order of the outputs."""
        return [self._head(key) for key in self._outputs if key in self._targets] or [self.of(None)]

    def of(self, network_output: Key | None, metric: str = "each metric") -> Head:
        if network_output is not None:
            key = find_key(network_output, self._outputs, "network_output")
            if self._targets and key not in self._targets:
                raise invalid("network_output", f"an output with targets: {list(self._targets)}", brief(network_output))
            return self._head(key)
        keys = list(self._targets) or [key for key in ("logits", "out") if key in self._outputs][:1] or self._outputs
        if len(keys) > 1 and not self._targets:
            keys = [key for key in keys if self._head(key).fits] or keys[:1]
        if len(keys) > 1:
            raise TestnetError(
                f"metrics: the outputs {keys} could each be scored. Say which one {metric} is for, with a metric "
                f"object such as AccuracyMetric(network_output={keys[0]!r})."
            )
        return self._head(keys[0])

    def _setting(self, argument: str, key: Key) -> Any:
        """The call's value of an option for this output, or else the network's."""
        for value in (getattr(self._job.options, argument), getattr(self._job.network, argument)):
            if isinstance(value, Mapping):
                value = {find_key(name, self._outputs, argument): each for name, each in value.items()}.get(key)
            if value not in (None, "auto"):
                return value
        return None

    def _head(self, key: Key) -> Head:
        if key not in self._made:
            self._made[key] = self._make(key, self._targets.get(key, next(iter(self._source.targets))))
        return self._made[key]

    def _make(self, key: Key, target_key: Key) -> Head:
        output, target, sample = self._plan.outputs[key], self._source.targets[target_key], self._plan.sample
        target_shape = tuple(sample.targets[target_key][0].shape)
        if sample.steps and output.time_axis is not None and int(sample.steps.given[0]) in target_shape:
            # These targets have the steps that the caller gave, padding and all.
            shape = list(output.shape)
            shape[output.time_axis] = int(sample.steps.given[0])
            output = replace(output, shape=tuple(shape))
        names, (lead, feed) = self._setting("class_names", key), next(iter(self._plan.feeds.items()))
        groups = _channel_groups(output, feed.layout, sample.inputs[lead][0].shape, names and len(names))
        formats = [[letters[1:] for letters in group] for group in target.formats]
        letters = output.format or "".join(
            "T" if axis == output.time_axis else "U" for axis in range(len(output.shape))
        )
        fits = find_alignments(output.shape, letters, groups, target_shape, formats)
        seen = (int(sample.positions[0]), target_shape) if self._plan.varied else None
        traits = self._job.traits
        implied = traits.output_kind.get(key) if isinstance(traits.output_kind, Mapping) else traits.output_kind
        if implied:
            output = replace(output, origin=replace(output.origin, kind=implied))
        return Head(key, target_key, output, target, fits, names, self._setting("output_kind", key), self._job, seen)
