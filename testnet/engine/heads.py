"""Pair each scored output with its targets."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from testnet.core.batch import Key
from testnet.core.errors import TestnetError, brief, invalid
from testnet.core.options import Options
from testnet.datastores.source import Field, Source
from testnet.engine.outputs import Output
from testnet.engine.plan import Plan
from testnet.formats.alignment import Alignment, find_alignments
from testnet.formats.labels import BOOLEANS, Classes, is_numeral, name_key
from testnet.networks import Network


@dataclass(frozen=True)
class Head:
    """An output and the targets that it is scored against."""

    output_key: Key
    target_key: Key
    output: Output
    target: Field
    fits: list[Alignment]
    class_names: tuple[Hashable, ...] | None
    declared_kind: str | None
    ignore: tuple[int, ...]

    @property
    def alignment(self) -> Alignment:
        if len(self.fits) != 1:
            raise self.layout_error()
        return self.fits[0]

    def layout_error(self) -> TestnetError:
        outputs = f"outputs of shape {self.output.shape} for each observation"
        got = f"shape {self.target.given_shape}"
        if self.fits:
            fix = "Say which axis is which with Network(net, output_formats=...) or target_data_formats."
            return invalid("targets", f"one way to fit {outputs}", f"{got}, which fits in several", fix)
        fix = "Nothing is broadcast. For another order of axes, pass target_data_formats or Network(output_formats=)."
        return invalid("targets", f"a value for each output, or a class for each case, to fit {outputs}", got, fix)

    @property
    def channels(self) -> int:
        return 1 if self.alignment.channel is None else self.output.shape[self.alignment.channel]

    @property
    def kind(self) -> str | None:
        return self.declared_kind or ("probabilities" if self.output.dtype == torch.bool else self.output.origin.kind)

    @cached_property
    def classes(self) -> Classes:
        levels, names = self.target.levels, self.class_names
        labels = self.alignment.indexed or self.channels == 1
        if levels is not None and not labels:
            raise invalid("targets", "one label for each case, or numbers", f"{self.channels} names for each")
        if self.target.dtype == torch.bool and labels:
            unnamed = (
                names and "True" not in map(name_key, names) and (self.channels == 1 or all(map(is_numeral, names)))
            )
            levels = None if unnamed else BOOLEANS
        return Classes.of(max(self.channels, 2), names, levels, self.ignore)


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

    def __init__(self, plan: Plan, source: Source, network: Network, options: Options) -> None:
        self._plan, self._source, self._network, self._options = plan, source, network, options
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
                "Or name them in a dict.",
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
        for value in (getattr(self._options, argument), getattr(self._network, argument)):
            if isinstance(value, Mapping):
                value = {find_key(name, self._outputs, argument): each for name, each in value.items()}.get(key)
            if value not in (None, "auto"):
                return value
        return None

    def _head(self, key: Key) -> Head:
        if key not in self._made:
            target_key = self._targets.get(key, next(iter(self._source.targets)))
            output, target, names = (
                self._plan.outputs[key],
                self._source.targets[target_key],
                self._setting("class_names", key),
            )
            lead, feed = next(iter(self._plan.feeds.items()))
            groups = _channel_groups(output, feed.layout, self._source.inputs[lead].shape, names and len(names))
            formats = [[letters[1:] for letters in group] for group in target.formats]
            fits = find_alignments(
                output.shape, output.format or "U" * len(output.shape), groups, target.shape, formats
            )
            kind = self._setting("output_kind", key)
            self._made[key] = Head(key, target_key, output, target, fits, names, kind, self._options.ignore_index)
        return self._made[key]
