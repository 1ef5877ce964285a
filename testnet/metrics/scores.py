"""What several metrics need of a block of cases, each worked out once."""

import math
from functools import cached_property

import torch
from torch import Tensor

from testnet.core.cases import FEW_CHANNELS, Cases


def transposed(matrix: Tensor, copy: bool = False) -> Tensor:
    """The contiguous transpose. With a third axis torch copies on all cores, and not on one."""
    return (matrix.T[None].clone(memory_format=torch.contiguous_format) if copy else matrix.T[None].contiguous())[0]


def _row_sums(terms: Tensor) -> Tensor:
    """Equal rows get equal sums, wherever they are in a block, so that ties stay ties."""
    if terms.dtype == torch.float64 or (terms.is_contiguous() and terms.shape[1] > FEW_CHANNELS):
        return terms.contiguous().sum(1, keepdim=True)
    # Across contiguous columns the order of the terms depends on the row's place, and float64 hides that.
    return terms.sum(1, keepdim=True, dtype=torch.float64).to(terms.dtype)


def pick(values: Tensor, indices: Tensor) -> Tensor:
    """One entry of each row."""
    return values.gather(1, indices[:, None])[:, 0]


def first_largest(values: Tensor) -> Tensor:
    """The index of each row's largest entry; of equal ones, the first."""
    cases, channels = values.shape
    if values.device.type != "cpu":
        return values.argmax(1)
    if not values.T.is_contiguous():
        return torch.from_numpy(values.numpy().argmax(1))
    # Across contiguous columns, only channels-last max pooling is vectorised: 20 times as fast as max.
    rows = math.gcd(cases, 256) if cases >= 4096 else 1
    image = values.T.view(1, channels, rows, -1).permute(0, 3, 1, 2)
    _, flat = torch.nn.functional.max_pool2d_with_indices(image, (channels, 1))
    return flat.permute(0, 2, 3, 1).reshape(cases) >> (rows.bit_length() - 1)


class Scores:
    def __init__(self, cases: Cases) -> None:
        self.cases = cases
        self.outputs, self.targets = cases.outputs, cases.targets

    @cached_property
    def top_class(self) -> Tensor:
        return first_largest(self.outputs)

    @cached_property
    def top_score(self) -> Tensor:
        return self.outputs.amax(1, keepdim=True)

    @cached_property
    def true_class(self) -> Tensor:
        """Of soft targets, the likeliest."""
        if self.targets.ndim == 1:
            return self.targets
        return self.positives[:, 0].long() if self.cases.channels == 1 else first_largest(self.targets)

    @cached_property
    def target_probabilities(self) -> Tensor:
        """(cases, channels), whether the targets are classes or not."""
        if self.targets.ndim == 2:
            return self.targets
        if self.cases.channels == 1:
            return self.targets[:, None].to(self.outputs.dtype)
        return torch.zeros_like(self.outputs).scatter_(1, self.targets[:, None], 1)

    @cached_property
    def positives(self) -> Tensor:
        """(cases, channels): which labels each case has."""
        return self.target_probabilities >= 0.5

    @cached_property
    def log_sum(self) -> Tensor:
        """ln Σ exp(z − the top z), so that ln softmax is z − top − this."""
        return _row_sums((self.outputs - self.top_score).exp_()).log_()

    @cached_property
    def _softmax(self) -> Tensor:
        return (self.outputs - self.top_score).sub_(self.log_sum).exp_()

    def probabilities(self, activation: str) -> Tensor:
        if activation == "softmax":
            return self._softmax
        return self.outputs.sigmoid() if activation == "sigmoid" else self.outputs

    def class_probabilities(self, activation: str) -> Tensor:
        """As `probabilities`, but with both classes of a single channel."""
        values = self.probabilities(activation)
        return torch.cat([1 - values, values], dim=1) if self.cases.channels == 1 else values

    def ranks(self, activation: str) -> Tensor:
        """The probabilities, or for logits their log-odds."""
        return self.log_odds() if activation == "softmax" else self.outputs

    def log_odds(self) -> Tensor:
        """z − logsumexp(the others): ordered as the softmax is, but without its saturation."""
        if self.cases.channels == 2:
            return self.outputs - self.outputs.flip(1)
        top, index = self.top_score, self.top_class[:, None]
        others = self.outputs.clone().scatter_(1, index, -math.inf)
        second = others.amax(1, keepdim=True).clamp_(min=torch.finfo(top.dtype).min)
        terms = others.sub_(second).exp_()
        total = _row_sums(terms)
        # Relative to the top score, the sum without class k is 1 + exp(second − top) × (total − term k).
        logs = torch.sub(total, terms, out=terms).mul_((second - top).exp_()).add_(1).log_()
        return torch.sub(self.outputs - top, logs, out=logs).scatter_(1, index, top - second - total.log())

    @cached_property
    def errors(self) -> Tensor:
        """abs(output − target) in float64; 0 where the target is not known."""
        wide = torch.complex128 if self.outputs.is_complex() or self.targets.is_complex() else torch.float64
        errors = self.outputs.to(wide, copy=True).sub_(self.targets.to(wide))
        return self.masked(errors.abs() if errors.is_complex() else errors.abs_())

    def masked(self, values: Tensor) -> Tensor:
        """(cases, channels) values, with 0 at the elements that are not scored."""
        return values if self.cases.known is None else values.masked_fill(~self.cases.known, 0)

    @cached_property
    def known(self) -> Tensor:
        """(cases, channels): which elements are scored."""
        if self.cases.known is not None:
            return self.cases.known
        return self.outputs.new_ones((), dtype=torch.bool).expand_as(self.outputs)
