"""Layers whose matrix products torch keeps to itself, rebuilt around the CPU's linear kernel."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from testnet.networks.acceleration import kernels
from testnet.networks.acceleration.uses import Uses
from testnet.networks.tape import Step, Value, are_constant, constant_of

_SMALLEST_STATE = 1 << 13
"""With fewer elements than this in a GRU's step, Python's share of it outweighs the gain."""


def rebuilt(step: Step, uses: Uses) -> Step | None:
    """A step that computes the same, if this is such a layer."""
    builder = {"multi_head_attention_forward": _attention, "gru": _gru}.get(step.name)
    return builder(step, uses) if builder and step.reads[0].dtype == torch.float32 else None


class SelfAttention:
    def __init__(self, shape: Sequence[int], heads: int, parameters: Sequence[Value | None]) -> None:
        weight, bias, last_weight, last_bias = map(constant_of, parameters)
        self._first = kernels.linear(weight, bias, shape[0] * shape[1])
        self._last = kernels.linear(last_weight, last_bias, shape[0] * shape[1])
        self._heads = heads

    def __call__(self, x: Tensor, mask: Tensor | None, padding: Tensor | None, is_causal: bool) -> Tensor:
        """`x` is (steps, observations, channels), and the masks are added to the scores."""
        query, key, value = self._first(x.transpose(0, 1)).unflatten(2, (3, self._heads, -1)).permute(2, 0, 3, 1, 4)
        if mask is not None and mask.ndim == 3:
            mask = mask.unflatten(0, (-1, self._heads))
        if padding is not None:
            mask = padding[:, None, None] if mask is None else padding[:, None, None] + mask
        y = F.scaled_dot_product_attention(query, key, value, mask, is_causal=is_causal)
        return self._last(y.transpose(1, 2).flatten(2)).transpose(0, 1)


def _attention(step: Step, uses: Uses) -> Step | None:
    if len(step.args) != 13:
        return None
    x, key, value, _, heads, weight, bias, *extras, dropout, last_weight, last_bias = step.args
    options, parameters = step.kwargs, (weight, bias, last_weight, last_bias)
    mask, padding = options.get("attn_mask"), options.get("key_padding_mask")
    masks = [each for each in (mask, padding) if each is not None]
    extras += [dropout and options["training"], *map(options.get, ("use_separate_proj_weight", "static_k", "static_v"))]
    if not x is key is value or len(x.shape) != 3 or any(extras) or not are_constant(*parameters):
        return None
    # With its weights, torch gives NaN for a step that the masks leave nothing to attend to.
    gives_weights = len(step.results) > 1 and (masks or uses.readers[step.results[1]])
    if gives_weights or any(each.dtype != x.dtype for each in masks):
        return None
    is_causal = bool(options.get("is_causal")) and padding is None
    arguments = (x, None if is_causal else mask, padding, is_causal)
    return Step(SelfAttention(x.shape, heads, parameters), "attention", arguments, {}, step.results[:1])


class GatedUnit:
    """One layer of a GRU, in one direction. It works a step at a time, so that all stays in the cache."""

    def __init__(self, rows: int, weight: Tensor, own_weight: Tensor, bias: Tensor, own_bias: Tensor) -> None:
        cut = 2 * own_weight.shape[1]
        gates = torch.cat([weight[:cut], own_weight[:cut]], 1), bias[:cut] + own_bias[:cut]
        self._gates = kernels.linear(*gates, rows)
        # tanh(a) is 2 × sigmoid(2a) − 1, which takes half the time.
        self._new = kernels.linear(2 * weight[cut:], 2 * bias[cut:], rows)
        self._own = kernels.linear(2 * own_weight[cut:], 2 * own_bias[cut:], rows)

    def __call__(self, steps: Sequence[Tensor], hidden: Tensor) -> list[Tensor]:
        states = []
        for x in steps:
            reset, update = self._gates(torch.cat([x, hidden], 1)).sigmoid_().chunk(2, 1)
            new = self._new(x).addcmul_(reset, self._own(hidden)).sigmoid_().mul_(2).sub_(1)
            states.append(hidden := new.lerp_(hidden, update))
        return states


def _gru(step: Step, uses: Uses) -> Step | None:
    if len(step.args[0].shape) != 3 or step.args[1].shape[1:].numel() < _SMALLEST_STATE:
        return None
    x, initial, weights, has_biases, _, dropout, train, bidirectional, batch_first = step.args
    if not has_biases or (dropout and train) or not are_constant(*weights):
        return None
    rows, tensors, time = initial.shape[1], list(map(constant_of, weights)), int(batch_first)
    units = [GatedUnit(rows, *tensors[at : at + 4]) for at in range(0, len(tensors), 4)]

    def run(x: Tensor, initial: Tensor) -> tuple[Tensor, Tensor]:
        steps, last = list(x.unbind(time)), list[Tensor]()
        for at in range(0, len(units), 1 + bidirectional):
            states = units[at](steps, initial[at])
            last.append(states[-1])
            if bidirectional:
                backward = units[at + 1](steps[::-1], initial[at + 1])
                last.append(backward[-1])
                states = [torch.cat(pair, 1) for pair in zip(states, backward[::-1], strict=True)]
            steps = states
        return torch.stack(steps, time), torch.stack(last)

    return Step(run, "gru", (x, initial), {}, step.results)
