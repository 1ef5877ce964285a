"""Run a tape's fused steps on new inputs. No module is involved, so several threads may do it at once."""

from collections.abc import Sequence

from torch import Tensor

from testnet.core.batch import Key
from testnet.networks.acceleration.fusion import NotReplayable, fuse
from testnet.networks.tape import Step, Tape, Value, leaves, replaced, under


def _is_flat(step: Step) -> bool:
    """Whether every tensor is an argument of its own, which spares a search in each call."""
    return len(step.reads) == sum(type(each) is Value for each in step.args)


class Replay:
    """Stands for the model on inputs of the recorded shapes."""

    def __init__(self, tape: Tape, workers: int) -> None:
        self._inputs, self._outputs = tape.inputs, tape.outputs
        self._autocast = tape.autocast
        with under(tape.autocast):
            steps = fuse(tape, workers)
        self._constants = {
            value: value.constant for step in steps for value in step.reads if value.constant is not None
        }
        last_reader: dict[Value, Step | None] = {
            value: step for step in steps for value in (*step.results, *step.reads)
        }
        last_reader |= dict.fromkeys(tape.outputs.values())
        self._program = [
            (step, _is_flat(step), {value for value in step.reads + step.results if last_reader[value] is step})
            for step in steps
        ]

    def __call__(self, inputs: Sequence[Tensor]) -> dict[Key, Tensor]:
        if any(
            (tensor.shape, tensor.dtype) != (value.shape, value.dtype)
            for value, tensor in zip(self._inputs, inputs, strict=True)
        ):
            raise NotReplayable("its inputs have another shape")
        with under(self._autocast):
            return self._run(inputs)

    def _run(self, inputs: Sequence[Tensor]) -> dict[Key, Tensor]:
        tensors = self._constants | dict(zip(self._inputs, inputs, strict=True))
        fetch = tensors.__getitem__
        for step, is_flat, finished in self._program:
            if is_flat:
                args, kwargs = [tensors[each] if type(each) is Value else each for each in step.args], step.kwargs
            else:
                args, kwargs = replaced((step.args, step.kwargs), Value, fetch)
            result = step.function(*args, **kwargs)
            if result is None:
                result = [fetch(value) for value in step.written]
            results = (result,) if isinstance(result, Tensor) else leaves(result, Tensor)
            for value, tensor in zip(step.results, results, strict=True):
                # The model may have read this shape, and the tape holds what it made of it.
                if tensor.shape != value.shape:
                    raise NotReplayable(f"the shape that {step.name} gives depends on the data")
                tensors[value] = tensor
            for value in finished:
                del tensors[value]
        return {key: tensors[value] for key, value in self._outputs.items()}
