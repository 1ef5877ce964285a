"""Learn how a network behaves by comparing a few of its calls."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from torch import Tensor

from testnet.core.batch import Batch, Key
from testnet.core.errors import invalid
from testnet.engine.agreement import agree, rounding_tolerance
from testnet.engine.outputs import Output, describe_outputs, outputs_of, time_major_error
from testnet.engine.plan import Job
from testnet.engine.samples import Samples
from testnet.engine.sequences import Sequencing
from testnet.engine.trial import REFUSALS, Trial
from testnet.formats.parser import parse_formats
from testnet.networks.origin import find_origins
from testnet.networks.precision import uses_tf32
from testnet.networks.tape import RECURRENT

Outputs = dict[Key, Output]


@dataclass(frozen=True)
class Probe:
    job: Job
    sequencing: Sequencing
    samples: Samples
    trial: Trial

    @property
    def tolerance(self) -> float:
        trial, runner = self.trial, self.trial.runner
        shows_cudnn = any(step.name.startswith("conv") or step.name in RECURRENT for step in trial.seen.tape.steps)
        tf32 = uses_tf32(trial.caller.device, cudnn=shows_cudnn or not trial.is_transparent)
        dtypes = [each.dtype for each in trial.seen.outputs.values()]
        return rounding_tolerance(tf32, runner.dtype, runner.autocast and runner.autocast[1], *dtypes)

    def describe(self, raw: dict[Key, Tensor], count: int) -> Outputs:
        """The outputs' layouts, from those of a call on `count` observations."""
        trial, tape = self.trial, self.trial.seen.tape
        formats = parse_formats(self.job.network.output_formats, list(raw), "output_formats")
        batch_axis = next(iter(trial.caller.feeds.values())).layout.index("B")
        alone, repeats = trial.seen.outputs, trial.caller.smallest
        outputs = describe_outputs(raw, count, alone, repeats, formats, find_origins(tape), batch_axis)
        if (not outputs or count == 1) and (error := time_major_error(tape, not outputs)):
            raise error
        if not outputs:
            shapes = " and ".join(str(tuple(each.shape)) for each in raw.values())
            fix = "Have the network keep the batch axis, or restore it in Network(postprocess=...)."
            raise invalid("net", f"an output for each of {count} observations", f"shape {shapes}", fix)
        return outputs

    def is_independent(self, outputs: Outputs, first: dict[Key, Tensor], another: Callable[[], Batch]) -> bool:
        """Whether the trial's observation has the same outputs in the first batch as alone."""
        trial, count = self.trial, len(next(iter(first.values())))

        def is_within(tolerance: float, raw: dict[Key, Tensor], repeats: int = trial.caller.smallest) -> bool:
            alone = {key: each.observations(raw[key], trial.batch, repeats) for key, each in outputs.items()}
            return all(agree(alone[key][0], first[key][min(count, 2) - 1], tolerance, first[key]) for key in outputs)

        def matches(raw: dict[Key, Tensor]) -> bool:
            if is_within(self.tolerance, raw):
                return True
            # A deep network may only magnify the rounding of another size's kernels. Among its own repeats it has none.
            among_repeats = replace(trial.caller, smallest=max(count, trial.caller.smallest))
            return is_within(min(10 * self.tolerance, 0.05), raw) and is_within(
                self.tolerance / 10, among_repeats(trial.batch), among_repeats.smallest
            )

        watched_differs = trial.seen.tape.uses("multi_head_attention_forward")
        if not watched_differs and not matches(trial.seen.outputs):
            return False
        try:
            # State shows only after other observations have passed.
            if trial.may_keep_state and count == 1:
                trial.caller(another())
            return not (watched_differs or trial.may_keep_state) or matches(trial.caller(trial.batch))
        except REFUSALS:
            if not trial.seen.changed_tensors:
                raise
            return False

    def _steps(self, batch: Batch) -> int | None:
        return next((batch.inputs[key][0].shape[axis] for key, axis in self.sequencing.axes.items()), None)

    def with_time_axes(self, outputs: Outputs) -> Outputs:
        """Find from an observation of another shape which axes of the outputs follow the inputs'."""
        other, caller = self.samples.other, self.trial.caller
        steps = None if self.job.traits.decodes_targets else self._steps(self.samples.alone)
        if other is None:
            return {key: each.with_time_by_size(steps) for key, each in outputs.items()}
        # Twice over if that is allowed, so that the model cannot squeeze the batch axis away.
        found = outputs_of(
            replace(caller, smallest=max(caller.smallest, min(2, self.job.largest_batch))), other, outputs
        )
        other_steps = self._steps(other)
        return {key: each.compared(tuple(found[key].shape[1:]), steps, other_steps) for key, each in outputs.items()}

    def padded_call(self, outputs: Outputs, value: float) -> tuple[Batch, dict[Key, Tensor]] | None:
        """A padded batch and its outputs, if its most-padded sequence has the same as alone."""
        window, rows, caller = self.samples.window, self.samples.extremes, self.trial.caller
        if not self.sequencing.auxiliary or window is None or rows is None or self.job.largest_batch < 2:
            return None
        padded, alone = window.batch(rows, value=value), window.batch(rows[1:])
        raw = outputs_of(caller, alone, outputs)
        expected = {key: each.real_steps(raw[key], alone, [0]) for key, each in outputs.items()}
        try:
            raw = outputs_of(caller, padded, outputs)
        except REFUSALS:
            return None
        found = {key: each.real_steps(raw[key], padded, [1]) for key, each in outputs.items()}
        if not all(agree(found[key], expected[key], self.tolerance) for key in outputs):
            return None
        return padded, {key: each.clone() for key, each in raw.items()}
