"""Run a tape's fused steps on new inputs. No module is involved, so several threads may do it at once."""

from collections.abc import Sequence

from torch import Tensor

from testnet.core.batch import Key
from testnet.networks.acceleration.fusion import NotReplayable, fuse
from testnet.networks.tape import Tape, Value, leaves, replaced, under


class Replay:
    """Stands for the model on inputs of the recorded shapes."""

    def __init__(self, tape: Tape) -> None:
        self._inputs, self._outputs = tape.inputs, tape.outputs
        self._autocast = tape.autocast
        with under(tape.autocast):
            steps = fuse(tape)
        self._constants = {
            value: value.constant for step in steps for value in step.reads if value.constant is not None
        }
        last_reader = {value: step for step in steps for value in (*step.results, *step.reads)}
        self._program = [
            (
                step,
                {value for value in step.reads + step.results if last_reader[value] is step} - {*tape.outputs.values()},
            )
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
        for step, finished in self._program:
            args = [fetch(each) if type(each) is Value else replaced(each, Value, fetch) for each in step.args]
            result = step.function(*args, **replaced(step.kwargs, Value, fetch))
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
