"""An LSTM on packed sequences by way of the dense kernel. Torch's own packed one goes step by step."""

from collections.abc import Sequence

import torch
from torch import Tensor

from testnet.networks.tape import RECURRENT, Step, Tape


def is_packed(step: Step) -> bool:
    return len(step.args[0].shape) == 2


def can_unpack(tape: Tape) -> bool:
    """Whether `packed_lstm` can stand for every packed layer: all are LSTMs whose last cell states go unused."""
    packed = [step for step in tape.steps if step.name in RECURRENT and is_packed(step)]
    if not packed or any(step.name != "lstm" for step in packed):
        return False
    tainted = {step.results[2] for step in packed}
    for step in tape.steps:
        if not tainted.isdisjoint(step.reads):
            tainted.update(step.results, (value.root for value in step.written))
    return not any(value in tainted or value.root in tainted for value in tape.outputs.values())


def packed_lstm(
    data: Tensor,
    batch_sizes: Tensor,
    initial: Sequence[Tensor],
    weights: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """As ``torch.lstm``, but the last cell states are NaN: the dense kernel gives them only after the padding."""
    steps, columns = len(batch_sizes), torch.arange(int(batch_sizes[0]))
    real = columns < batch_sizes[:, None]
    places, last = real.flatten().nonzero()[:, 0], real.sum(0) - 1
    x = data.new_zeros(real.numel(), data.shape[1]).index_copy_(0, places, data).unflatten(0, real.shape)
    directions = 1 + bidirectional
    size, hidden = len(weights) // (layers * directions), list[Tensor]()

    def run(x: Tensor) -> Tensor:
        at = len(hidden)
        state, own = [each[at : at + 1] for each in initial], weights[at * size : (at + 1) * size]
        outputs = torch.lstm(x, state, list(own), has_biases, 1, 0.0, False, False, False)[0]
        hidden.append(outputs[last, columns])
        return outputs

    for _ in range(layers):
        forward = run(x)
        if bidirectional:
            mirror = (last - torch.arange(steps)[:, None]).clamp_(min=0)
            forward = torch.cat([forward, run(x[mirror, columns])[mirror, columns]], dim=2)
        x = forward
    return x.flatten(0, 1).index_select(0, places), torch.stack(hidden), torch.full_like(initial[1], torch.nan)
