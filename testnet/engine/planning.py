"""Make the plan of a call by trying the network on a few observations."""

from dataclasses import replace

from torch import Tensor

from testnet.core.batch import Batch, Key
from testnet.core.errors import TestnetError, invalid, warn
from testnet.engine.accelerating import Accelerator
from testnet.engine.batching import Batching
from testnet.engine.calling import Caller
from testnet.engine.feeding import feed_attempts
from testnet.engine.outputs import Output, agree, describe_outputs, outputs_of, rounding_tolerance, time_major_error
from testnet.engine.plan import Job, Plan, Prepared
from testnet.engine.samples import Samples, pick_samples
from testnet.engine.sequences import Sequencing
from testnet.engine.trial import REFUSALS, Copies, Trial, Watched, try_alone, watch
from testnet.engine.tuning import Tuning, Workload, choose_tuning
from testnet.formats.layouts import is_labelled, matlab_layouts
from testnet.formats.parser import parse_formats
from testnet.networks.origin import find_origins

_MANY = 1 << 40
_WINDOW_BYTES = 64 << 20
_WINDOW_OBSERVATIONS = 1 << 16


def prepare(job: Job, copies: Copies, survey: Batch, sequencing: Sequencing, in_order: bool) -> Prepared:
    """With `in_order`, the consumer holds outputs until those before them have come."""
    errors = []
    largest = job.largest_batch or _MANY
    # A network that is built for one length refuses sequences without their padding.
    for each in [sequencing, *[replace(sequencing, trims=False)] * (sequencing.caller_pads and sequencing.trims)]:
        samples = pick_samples(survey, each, largest)
        for feeds in feed_attempts(job, samples.alone, each, copies.dtype):
            try:
                trial = try_alone(copies, feeds, samples.alone, job.traits.smallest_batch, may_repeat=largest > 1)
                return _Planner(job, copies, each, samples, trial).prepare(survey, in_order)
            except TestnetError:
                raise
            except REFUSALS as error:
                errors.append(error)
    refusal = next((each for each in errors if "type" not in str(each)), errors[0])
    for field in job.source.inputs.values():
        if not is_labelled(field.format) and (usual := matlab_layouts(len(field.given_shape))):
            refusal.add_note(f"If the data has another layout, give it, as with input_data_formats={usual[0]!r}.")
    raise refusal


class _Planner:
    def __init__(self, job: Job, copies: Copies, sequencing: Sequencing, samples: Samples, trial: Trial) -> None:
        self._job, self._copies, self._sequencing = job, copies, sequencing
        self._samples, self._trial = samples, trial
        source, options = job.source, job.options
        self._most = job.largest_batch or _MANY
        self._matlab_padding = options.sequence_length != "exact" and bool(sequencing.axes) and samples.varied
        self._resizes = source.resizable or (sequencing.caller_pads and sequencing.trims)
        fixed = options.plain_batch_size if self._matlab_padding else None
        fixed = fixed if self._resizes else len(source.head(self._most))
        self._tuning = choose_tuning(
            trial, copies, Workload(source.count or _MANY, self._most, fixed, samples.varied), options
        )
        self._batch = samples.together or self._first_batch()
        self._count = max(len(self._batch), trial.caller.smallest)
        autocast = trial.runner.autocast
        self._tolerance = rounding_tolerance(copies.device, copies.dtype, autocast and autocast[1])

    def _first_batch(self) -> Batch:
        batch = next(
            self._in_data_order(self._tuning.batch_size).batches([self._job.source.head(self._tuning.batch_size)])
        )
        return batch if len(batch) > 1 else self._trial.batch

    def _in_data_order(self, size: int) -> Batching:
        options, resizable = self._job.options, self._job.source.resizable
        batching = Batching(self._sequencing, size if resizable else self._most, merges=resizable)
        if options.sequence_length == "exact" or not self._sequencing.axes:
            return batching
        direction, value = options.sequence_padding_direction, options.sequence_padding_value
        size = min(self._most, options.plain_batch_size) if resizable else self._most
        return replace(batching, size=size, padding=options.sequence_length, direction=direction, value=value)

    def prepare(self, survey: Batch, in_order: bool) -> Prepared:
        trial = self._trial
        try:
            raw, seen = self._first_call()
        except REFUSALS:
            if not trial.seen.changed_tensors:
                raise
            # What it kept from the one observation does not fit a batch.
            return self._in_plain_batches(self._describe(self._fresh_caller()(self._batch)))
        outputs = self._describe(raw)
        first = {key: each.observations(raw[key], self._batch, self._count).clone() for key, each in outputs.items()}
        if not self._is_independent(outputs, first):
            return self._in_plain_batches(outputs)
        outputs = self._with_time_axes(outputs)
        batching = self._batching(outputs, survey, in_order)
        accelerator = Accelerator(trial, self._copies, seen, self._samples.varied)
        tuning, fast, first = accelerator.accelerate(self._tuning, self._batch, first, outputs, self._tolerance)
        if self._job.options.acceleration == "compile" and fast is None:
            warn(f"The network runs uncompiled: {tuning.reason}")
        reusable = not self._samples.varied and self._batch.positions[0] == 0
        return Prepared(
            self._plan(outputs, tuning, batching), trial.eager, fast, (self._batch, first) if reusable else None
        )

    def _plan(self, outputs: dict[Key, Output], tuning: Tuning, batching: Batching) -> Plan:
        samples = self._samples
        return Plan(
            self._copies.device, self._trial.caller.feeds, outputs, tuning, batching, samples.alone, samples.varied
        )

    def _first_call(self) -> tuple[dict[Key, Tensor], Watched | None]:
        eager = self._trial.eager
        if self._tuning.acceleration != "replay":
            return eager(self._batch), None
        seen = watch(self._trial.runner, eager, self._batch)
        # Torch's attention layers take another path while they are watched, which differs at padded steps.
        return eager(self._batch) if seen.tape.uses("multi_head_attention_forward") else seen.outputs, seen

    def _fresh_caller(self) -> Caller:
        return replace(self._trial.caller, forward=self._copies.fresh())

    def _describe(self, raw: dict[Key, Tensor]) -> dict[Key, Output]:
        trial = self._trial
        formats = parse_formats(self._job.network.output_formats, list(raw), "output_formats")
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

    def _agree(self, alone: Tensor, together: Tensor, context: Tensor) -> bool:
        return agree(
            alone, together, max(self._tolerance, rounding_tolerance(self._copies.device, alone.dtype)), context
        )

    def _is_independent(self, outputs: dict[Key, Output], first: dict[Key, Tensor]) -> bool:
        """Whether the trial's observation has the same outputs in the first batch as alone."""
        trial, row = self._trial, min(len(self._batch), 2) - 1

        def matches(alone: dict[Key, Tensor]) -> bool:
            own = (each.observations(alone[key], trial.batch, trial.caller.smallest) for key, each in outputs.items())
            return all(
                self._agree(each[0], first[key][row], first[key]) for key, each in zip(outputs, own, strict=True)
            )

        watched_differs = trial.seen.tape.uses("multi_head_attention_forward")
        if not watched_differs and not matches(trial.seen.outputs):
            return False
        if trial.may_keep_state and len(self._batch) == 1:
            *_, another = self._in_data_order(1).batches([self._job.source.head(2)[-1:]])
            trial.caller(another)
        try:
            # State shows only after other observations have passed.
            return not (watched_differs or trial.may_keep_state) or matches(trial.caller(trial.batch))
        except REFUSALS:
            if not trial.seen.changed_tensors:
                raise
            return False

    def _steps(self, batch: Batch) -> int | None:
        return next((batch.inputs[key][0].shape[axis] for key, axis in self._sequencing.axes.items()), None)

    def _with_time_axes(self, outputs: dict[Key, Output]) -> dict[Key, Output]:
        """Find from an observation of another shape which axes of the outputs follow the inputs'."""
        other, steps = self._samples.other, self._steps(self._samples.alone)
        steps = None if self._job.traits.decodes_targets else steps
        if other is None:
            return {key: each.with_time_by_size(steps) for key, each in outputs.items()}
        caller = replace(self._trial.caller, smallest=max(self._trial.caller.smallest, min(2, self._most)))
        found = outputs_of(caller, other, outputs)
        return {
            key: each.compared(tuple(found[key].shape[1:]), steps, self._steps(other)) for key, each in outputs.items()
        }

    def _batching(self, outputs: dict[Key, Output], survey: Batch, in_order: bool) -> Batching:
        options, size = self._job.options, self._tuning.batch_size
        if not self._samples.varied or self._matlab_padding or not self._resizes:
            return self._in_data_order(size)
        nbytes = survey.nbytes // len(survey) + in_order * sum(each.nbytes for each in outputs.values())
        block = options.plain_batch_size if in_order else 1
        window = max(1, min(_WINDOW_OBSERVATIONS, _WINDOW_BYTES // nbytes) // block) * block
        if options.acceleration != "auto":
            return Batching(self._sequencing, size, window=max(window, size))
        most = min(self._most, size if not self._trial.is_transparent and not self._trial.seen.tape.steps else 8 * size)
        batching = Batching(self._sequencing, most, window=max(window, size), elements=size * self._samples.elements)
        value = self._job.traits.pad_token or 0
        return replace(batching, padding="longest", value=value) if self._may_pad(outputs, value) else batching

    def _may_pad(self, outputs: dict[Key, Output], value: float) -> bool:
        """Whether the most-padded sequence has its own outputs still."""
        window, rows = self._samples.window, self._samples.extremes
        # Torch runs packed sequences much faster when they are of one length.
        packs = self._trial.seen.tape.uses("_pack_padded_sequence")
        if not self._sequencing.auxiliary or window is None or rows is None or self._most < 2 or packs:
            return False
        padded, alone = window.batch(rows, value=value), window.batch(rows[1:])
        expected = {key: each.clone() for key, each in outputs_of(self._trial.caller, alone, outputs).items()}
        try:
            found = outputs_of(self._trial.caller, padded, outputs)
        except REFUSALS:
            return False
        return all(
            self._agree(
                each.real_steps(expected[key], alone, [0]), each.real_steps(found[key], padded, [1]), expected[key]
            )
            for key, each in outputs.items()
        )

    def _in_plain_batches(self, outputs: dict[Key, Output]) -> Prepared:
        if error := time_major_error(self._trial.seen.tape, attention_too=True):
            raise error
        size = min(self._most, self._job.options.plain_batch_size)
        warn(
            "The network gives an observation another output alone than within a batch: it is stochastic, keeps "
            f"state, or mixes the observations of a batch. It runs in plain mini-batches of {size}, in data order, "
            "and the result may depend on that size."
        )
        self._trial = replace(self._trial, caller=self._fresh_caller())
        outputs = self._with_time_axes(outputs)
        batching = replace(self._in_data_order(size), sequencing=replace(self._sequencing, trims=False))
        return Prepared(
            self._plan(outputs, Tuning(size, reason="its outputs depend on the batch"), batching), self._fresh_caller()
        )
