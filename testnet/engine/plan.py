"""Make the plan of a call from its options, its source, its network and a first batch."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from testnet.core.batch import Batch, Key
from testnet.core.errors import TestnetError, invalid, warn
from testnet.core.options import Options
from testnet.datastores.source import Source
from testnet.engine.calling import Caller
from testnet.engine.feeding import Feed, feed_attempts
from testnet.engine.outputs import Output, agree, describe_outputs, rounding_tolerance, time_major_error
from testnet.engine.trial import REFUSALS, Copies, Trial, Watched, try_alone, watch
from testnet.engine.tuning import Tuning, accelerate, choose_tuning
from testnet.formats.layouts import is_labelled, matlab_layouts
from testnet.formats.parser import parse_formats
from testnet.networks import Network
from testnet.networks.origin import find_origins


@dataclass(frozen=True)
class Plan:
    """How a call runs. The same model, data and hardware give the same plan."""

    device: torch.device
    feeds: dict[Key, Feed]
    outputs: dict[Key, Output]
    tuning: Tuning

    def __str__(self) -> str:
        tuning = self.tuning
        because = f" ({tuning.reason})" if tuning.reason else ""
        return (
            f"device {self.device}, acceleration {tuning.acceleration}{because}, "
            f"{tuning.batch_size} observations a call, {tuning.workers} at a time"
        )


@dataclass(frozen=True)
class Prepared:
    """A plan, the callers that carry it out, and the outputs of the first batch where they can be kept."""

    plan: Plan
    eager: Caller
    fast: Caller | None = None
    first: tuple[Batch, dict[Key, Tensor]] | None = None


def prepare(network: Network, source: Source, copies: Copies, options: Options) -> Prepared:
    # Not the first observation: a layer that runs along the batch gives that one the same output alone.
    position = min(len(source), options.plain_batch_size, 2) - 1
    single = source.read(range(position, position + 1))
    errors = []
    for feeds in feed_attempts(source, single, network, copies.dtype, options):
        try:
            trial = try_alone(copies, feeds, single, may_repeat=options.mini_batch_size != 1)
            return _Planner(network, source, copies, options, trial).prepare()
        except TestnetError:
            raise
        except REFUSALS as error:
            errors.append(error)
    refusal = next((each for each in errors if "type" not in str(each)), errors[0])
    for field in source.inputs.values():
        if not is_labelled(field.format) and (usual := matlab_layouts(len(field.given_shape))):
            refusal.add_note(f"If the data has another layout, give it, as with input_data_formats={usual[0]!r}.")
    raise refusal


class _Planner:
    def __init__(self, network: Network, source: Source, copies: Copies, options: Options, trial: Trial) -> None:
        self._network, self._source, self._options = network, source, options
        self._copies, self._trial = copies, trial
        self._tuning = choose_tuning(trial, copies, len(source), options)
        size = self._tuning.batch_size
        self._batch = source.read(range(size)) if size > 1 else trial.batch
        self._count = max(size, trial.caller.smallest)
        autocast = trial.runner.autocast
        self._tolerance = rounding_tolerance(copies.device, copies.dtype, autocast and autocast[1])

    def prepare(self) -> Prepared:
        trial, tuning = self._trial, self._tuning
        eager = replace(trial.caller, copies_inputs=not trial.is_transparent or trial.seen.tape.writes_inputs)
        try:
            raw, seen = self._first_call(eager)
        except REFUSALS:
            if not trial.seen.changed_tensors:
                raise
            # What it kept from the one observation does not fit a batch.
            return self._in_plain_batches(self._describe(self._fresh_caller()(self._batch)))
        outputs = self._describe(raw)
        first = {key: each.observations(raw[key], self._batch, self._count).clone() for key, each in outputs.items()}
        if not self._is_independent(outputs, first):
            return self._in_plain_batches(outputs)
        tuning, fast, first = accelerate(tuning, trial, seen, self._batch, first, outputs, self._tolerance)
        if self._options.acceleration == "compile" and fast is None:
            warn(f"The network runs uncompiled: {tuning.reason}")
        plan = Plan(self._copies.device, eager.feeds, outputs, tuning)
        return Prepared(plan, eager, fast, (self._batch, first) if self._batch.positions[0] == 0 else None)

    def _first_call(self, eager: Caller) -> tuple[dict[Key, Tensor], Watched | None]:
        if self._tuning.acceleration != "replay":
            return eager(self._batch), None
        seen = watch(self._trial.runner, eager, self._batch)
        # Torch's attention layers take another path while they are watched, which differs at padded steps.
        return eager(self._batch) if seen.tape.uses("multi_head_attention_forward") else seen.outputs, seen

    def _fresh_caller(self) -> Caller:
        return replace(self._trial.caller, forward=self._copies.fresh())

    def _describe(self, raw: dict[Key, Tensor]) -> dict[Key, Output]:
        trial = self._trial
        formats = parse_formats(self._network.output_formats, list(raw), "output_formats")
        batch_axis = next(iter(trial.caller.feeds.values())).layout.index("B")
        origins = find_origins(trial.seen.tape)
        outputs = describe_outputs(
            raw, self._count, trial.seen.outputs, trial.caller.smallest, formats, origins, batch_axis
        )
        if (not outputs or self._count == 1) and (error := time_major_error(trial.seen.tape, not outputs)):
            raise error
        if not outputs:
            shapes = " and ".join(str(tuple(each.shape)) for each in raw.values())
            fix = "Have the network keep the batch axis, or restore it in Network(postprocess=...)."
            raise invalid("net", f"an output for each of {self._count} observations", f"shape {shapes}", fix)
        return outputs

    def _is_independent(self, outputs: dict[Key, Output], first: dict[Key, Tensor]) -> bool:
        """Whether the trial's observation has the same outputs in the first batch as alone."""
        trial = self._trial
        row = min(len(self._batch), 2) - 1

        def matches(alone: dict[Key, Tensor]) -> bool:
            tolerance = max(
                self._tolerance,
                rounding_tolerance(self._copies.device, *(each.dtype for each in alone.values())),
            )
            own = {
                key: each.observations(alone[key], trial.batch, trial.caller.smallest) for key, each in outputs.items()
            }
            return all(agree(own[key][0], first[key][row], tolerance, first[key]) for key in outputs)

        watched_differs = trial.seen.tape.uses("multi_head_attention_forward")
        if not watched_differs and not matches(trial.seen.outputs):
            return False
        if trial.may_keep_state and len(self._batch) == 1:
            trial.caller(self._source.read(range(len(self._source))[-1:]))
        try:
            # State shows only after other observations have passed.
            return not (watched_differs or trial.may_keep_state) or matches(trial.caller(trial.batch))
        except REFUSALS:
            if not trial.seen.changed_tensors:
                raise
            return False

    def _in_plain_batches(self, outputs: dict[Key, Output]) -> Prepared:
        if error := time_major_error(self._trial.seen.tape, attention_too=True):
            raise error
        size = self._options.plain_batch_size
        warn(
            "The network gives an observation another output alone than within a batch: it is stochastic, keeps "
            f"state, or mixes the observations of a batch. It runs in plain mini-batches of {size}, in data order, "
            "and the result may depend on that size."
        )
        tuning = Tuning(size, reason="its outputs depend on the batch")
        return Prepared(Plan(self._copies.device, self._trial.caller.feeds, outputs, tuning), self._fresh_caller())
