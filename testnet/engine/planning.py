"""Make the plan of a call by trying the network on a few observations."""

from dataclasses import replace

import torch
from torch import Tensor

from testnet.core.batch import Batch, Key
from testnet.core.errors import TestnetError, warn
from testnet.engine.batching import Batching
from testnet.engine.calling import Caller
from testnet.engine.feeding import feed_attempts
from testnet.engine.outputs import time_major_error
from testnet.engine.plan import MANY, Job, Plan, Prepared
from testnet.engine.probing import Outputs, Probe
from testnet.engine.samples import pick_samples
from testnet.engine.sequences import Sequencing
from testnet.engine.trial import REFUSALS, Copies, Watched, try_alone, watch
from testnet.engine.tuning import Tuning, Workload, choose_tuning
from testnet.formats.layouts import is_labelled, matlab_layouts
from testnet.networks.acceleration.recurrent import can_unpack
from testnet.networks.tape import RECURRENT, Tape

_WINDOW_BYTES = 64 << 20
_WINDOW_OBSERVATIONS = 1 << 16


def prepare(job: Job, copies: Copies, survey: Batch, sequencing: Sequencing, in_order: bool) -> Prepared:
    """With `in_order`, the consumer holds outputs until those before them have come."""
    errors = []
    largest = job.largest_batch
    # A network that is built for one length refuses sequences without their padding.
    for each in [sequencing, *[replace(sequencing, trims=False)] * (sequencing.caller_pads and sequencing.trims)]:
        samples = pick_samples(survey, each, largest)
        for feeds in feed_attempts(job, samples.alone, each, copies.dtype):
            try:
                trial = try_alone(copies, feeds, samples.alone, job.traits.smallest_batch, may_repeat=largest > 1)
                return _Planner(Probe(job, each, samples, trial), copies).prepare(survey, in_order)
            except TestnetError, torch.OutOfMemoryError:
                raise
            except REFUSALS as error:
                errors.append(error)
    refusal = next((each for each in errors if "type" not in str(each)), errors[0])
    for field in job.source.inputs.values():
        if not is_labelled(field.format) and (usual := matlab_layouts(len(field.given_shape))):
            refusal.add_note(f"If the data has another layout, give it, as with input_data_formats={usual[0]!r}.")
    raise refusal


def _reads_rows_as_steps(tape: Tape) -> bool:
    """Whether the input goes straight into a recurrent layer, which takes a matrix for a single sequence."""
    return any(step.name in RECURRENT and step.reads[0].root is tape.inputs[0] for step in tape.steps)


class _Planner:
    def __init__(self, probe: Probe, copies: Copies) -> None:
        self._probe, self._copies = probe, copies
        self._job, self._trial, self._varied = probe.job, probe.trial, probe.samples.varied
        source, options, sequencing = probe.job.source, probe.job.options, probe.sequencing
        self._pads_as_matlab = options.sequence_length != "exact" and bool(sequencing.axes)
        self._resizes = source.resizable or (sequencing.caller_pads and sequencing.trims)
        fixed = options.plain_batch_size if self._pads_as_matlab else None
        fixed = fixed if self._resizes else len(source.head(self._job.largest_batch))
        work = Workload(source.own_count or MANY, self._job.largest_batch, fixed, self._varied)
        self._tuning = choose_tuning(probe.trial, copies, work, options)

    def prepare(self, survey: Batch, in_order: bool) -> Prepared:
        probe, trial = self._probe, self._trial
        batch = probe.samples.together or self._first_batch()
        batch = batch[: self._job.fits_memory] if self._job.fits_memory else batch
        try:
            return self._prepare(batch, survey, in_order)
        except torch.OutOfMemoryError:
            if len(batch) <= trial.caller.smallest:
                raise
        # Outside the handler, whose traceback holds the failed call's activations.
        job = replace(self._job, fits_memory=len(batch) // 2)
        return prepare(job, self._copies, survey, probe.sequencing, in_order)

    def _prepare(self, batch: Batch, survey: Batch, in_order: bool) -> Prepared:
        probe, trial = self._probe, self._trial
        count = max(len(batch), trial.caller.smallest)
        try:
            raw, seen = self._first_call(batch)
        except REFUSALS as error:
            if not trial.seen.changed_tensors or isinstance(error, torch.OutOfMemoryError):
                raise
            # What it kept from the one observation does not fit a batch.
            return self._in_plain_batches(probe.describe(self._fresh_caller()(batch), count))
        outputs = probe.describe(raw, count)
        first = {key: each.observations(raw[key], batch, count).clone() for key, each in outputs.items()}
        if not probe.is_independent(outputs, first, lambda: self._as_batch(self._job.source.head(2)[-1:])):
            return self._in_plain_batches(outputs)
        outputs = probe.with_time_axes(outputs)
        batching = self._batching(outputs, survey, in_order)
        value = self._job.traits.pad_token or 0
        if self._gains_from_padding(batching) and (padded := probe.padded_call(outputs, value)):
            batching, (batch, first) = replace(batching, padding="longest", value=value), padded
        tuning, fast = self._tuning, None
        if tuning.acceleration != "none":
            from testnet.engine.accelerating import Accelerator  # a small call loads none of it

            accelerator = Accelerator(trial, self._copies, seen, self._varied)
            tuning, fast, first = accelerator.accelerate(tuning, batch, first, outputs, probe.tolerance)
        if tuning.batch_size != self._tuning.batch_size:
            batching = self._in_data_order(tuning.batch_size)
        if self._job.options.acceleration == "compile" and fast is None:
            warn(f"The network runs uncompiled: {tuning.reason}")
        kept = (batch, first) if not self._varied and batch.positions[0] == self._job.source.start else None
        return Prepared(self._plan(outputs, tuning, batching), trial.eager, probe.tolerance, fast, kept)

    def _as_batch(self, observations: Batch) -> Batch:
        return next(self._in_data_order(len(observations)).batches([observations]))

    def _first_batch(self) -> Batch:
        batch = self._as_batch(self._job.source.head(self._tuning.batch_size))
        return batch if len(batch) > 1 else self._trial.batch

    def _first_call(self, batch: Batch) -> tuple[dict[Key, Tensor], Watched | None]:
        eager = self._trial.eager
        if self._tuning.acceleration != "replay":
            return eager(batch), None
        seen = watch(self._trial.runner, eager, batch)
        # Torch's attention layers take another path while they are watched, which differs at padded steps.
        return eager(batch) if seen.tape.uses("multi_head_attention_forward") else seen.outputs, seen

    def _fresh_caller(self) -> Caller:
        return replace(self._trial.caller, forward=self._copies.fresh())

    def _plan(self, outputs: Outputs, tuning: Tuning, batching: Batching) -> Plan:
        feeds, sample = self._trial.caller.feeds, self._trial.batch
        return Plan(self._copies.device, feeds, outputs, tuning, batching, sample, self._varied)

    def _in_data_order(self, size: int) -> Batching:
        options, resizable = self._job.options, self._job.source.resizable
        size = options.plain_batch_size if self._pads_as_matlab else size
        batching = Batching(
            self._probe.sequencing, min(self._job.largest_batch, size if resizable else MANY), resizable
        )
        if not self._pads_as_matlab:
            return batching
        direction, value = options.sequence_padding_direction, options.sequence_padding_value
        return replace(batching, padding=options.sequence_length, direction=direction, value=value)

    def _batching(self, outputs: Outputs, survey: Batch, in_order: bool) -> Batching:
        options, size, tape = self._job.options, self._tuning.batch_size, self._trial.seen.tape
        if not self._varied or self._pads_as_matlab or not self._resizes:
            return self._in_data_order(size)
        nbytes = survey.nbytes // len(survey) + in_order * sum(each.nbytes for each in outputs.values())
        block = options.plain_batch_size if in_order else 1
        window = max(1, min(_WINDOW_OBSERVATIONS, _WINDOW_BYTES // nbytes) // block) * block
        batching = Batching(self._probe.sequencing, size, window=max(window, size))
        if options.acceleration != "auto":
            return batching
        # Smaller observations than the trial's make larger batches, where the tape shows what they cost.
        most = min(self._job.largest_batch, 8 * size if tape.steps else size)
        return replace(batching, size=most, elements=size * self._probe.samples.elements)

    def _gains_from_padding(self, batching: Batching) -> bool:
        """Torch's own layers run packed sequences much faster when they are of one length."""
        tape = self._trial.seen.tape
        unpacked = self._tuning.acceleration != "none" and can_unpack(tape)
        return batching.elements is not None and (unpacked or not tape.uses("_pack_padded_sequence"))

    def _in_plain_batches(self, outputs: Outputs) -> Prepared:
        if error := time_major_error(self._trial.seen.tape, attention_too=True):
            raise error
        tape = self._trial.seen.tape
        if len(tape.inputs[0].shape) == 2 and not self._trial.may_keep_state and _reads_rows_as_steps(tape):
            raise TestnetError(
                "data: the network takes the rows of a batch for the steps of one sequence. If each item of the data "
                "is one sequence, pass the sequences and the targets as two lists, or the items in a DataLoader."
            )
        size = min(self._job.largest_batch, self._job.options.plain_batch_size)
        warn(
            "The network gives an observation another output alone than within a batch: it is stochastic, keeps "
            "state, mixes the observations of a batch, or greatly magnifies rounding. It runs in plain mini-batches "
            f"of {size}, in data order, and the result may depend on that size, which mini_batch_size sets."
        )
        outputs = replace(self._probe, trial=replace(self._trial, caller=self._fresh_caller())).with_time_axes(outputs)
        batching = replace(self._in_data_order(size), sequencing=replace(self._probe.sequencing, trims=False))
        tuning = Tuning(size, reason="its outputs depend on the batch")
        plan = replace(self._plan(outputs, tuning, batching), independent=False)
        return Prepared(plan, self._fresh_caller(), self._probe.tolerance)
