"""TorchScript and torcheval, which needs it. Since torch 2.16 ``torch.jit.script`` has only its private name."""

import warnings
from unittest import mock

import torch
from torch.jit._script import script

__all__ = ["script", "torcheval"]

with warnings.catch_warnings(action="ignore"), mock.patch.object(torch.jit, "script", script, create=True):
    from torcheval import metrics as torcheval
