"""Whether two calls of a network gave the same outputs, but for rounding."""

import torch
from torch import Tensor


def agree(first: Tensor, second: Tensor, tolerance: float, context: Tensor | None = None) -> bool:
    """Whether they differ by no more than this share of the largest finite value in `context`, or in `second`."""
    if first.shape != second.shape:
        return False
    dtype = torch.promote_types(first.dtype, second.dtype)
    first, second = first.to(dtype), second.to(dtype)
    if torch.equal(first, second):
        return True
    if not (first.is_floating_point() or first.is_complex()):
        return False
    scale = float((second if context is None else context).abs().nan_to_num(0, 0, 0).max())
    return torch.allclose(first, second, rtol=0, atol=tolerance * scale, equal_nan=True)


def rounding_tolerance(tf32: bool, *dtypes: torch.dtype | None) -> float:
    """How far two orders of the same arithmetic may lie apart."""
    if torch.bfloat16 in dtypes:
        return 5e-2
    return 1e-2 if torch.float16 in dtypes or tf32 else 1e-4
