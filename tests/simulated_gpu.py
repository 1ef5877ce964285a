"""A pretend accelerator: it refuses mixed devices as CUDA does, and counts the waits. Its tensors wrap CPU tensors.

It cannot be taken out of a process again. ``pytest -p tests.simulated_gpu -m cuda`` runs the GPU's tests on it.
"""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

from testnet.core import transfers

aten = torch.ops.aten
WAITING = {aten._local_scalar_dense, aten.nonzero, aten.bincount, aten.equal, aten.masked_select, aten._unique2}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


class Backend(_DummyBackendModule):
    def get_rng_state(self, device):
        return torch.zeros(1)

    def set_rng_state(self, state, device):
        pass

    def get_amp_supported_dtype(self):
        return [torch.float16]


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, inner):
        layout = {"strides": inner.stride(), "storage_offset": inner.storage_offset(), "dtype": inner.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, inner.shape, device="sim:0", **layout)
        tensor.inner = inner
        return tensor

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return Simulation.__torch_dispatch__(Simulation(), func, types, args, kwargs)


class Simulation(TorchDispatchMode):
    waits = 0

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = {name: value for name, value in (kwargs or {}).items() if name != "pin_memory"}
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        there, goal = any(isinstance(each, OnDevice) for each in tensors), kwargs.get("device")
        if not there and (goal is None or goal.type == "cpu"):
            return func(*args, **kwargs)
        kind, mixed = func.overloadpacket, any(each.ndim and not isinstance(each, OnDevice) for each in tensors)
        if kind is aten._to_copy:
            self.waits += goal is not None and (goal.type == "cpu") == there and not kwargs.get("non_blocking")
        elif there and mixed and kind is not aten.copy_ and not (kind in INDEXING and isinstance(args[0], OnDevice)):
            raise RuntimeError(f"Expected all tensors to be on the same device: {func}")
        else:
            by_mask = kind in INDEXING and any(each is not None and each.dtype == torch.bool for each in args[1])
            self.waits += kind in WAITING or by_mask or (there and mixed)
        plain, named = tree_map_only(OnDevice, lambda each: each.inner, (args, kwargs))
        result = func(*plain, **named | ({"device": torch.device("cpu")} if goal else {}))
        if (goal and goal.type == "cpu") or (kind is aten.copy_ and not isinstance(args[0], OnDevice)):
            return result
        return return_and_correct_aliasing(func, args, kwargs, tree_map_only(torch.Tensor, OnDevice, result))


def pytest_configure():
    _setup_privateuseone_for_python_backend("sim", Backend())
    transfers.ASYNCHRONOUS.add("sim")


@pytest.fixture(autouse=True)
def simulation(monkeypatch):
    empty, tensor = torch.empty, torch.tensor
    monkeypatch.setattr(torch, "tensor", lambda data, device=None, **options: tensor(data, **options).to(device))
    monkeypatch.setattr(torch, "empty", lambda *size, pin_memory=False, **options: empty(*size, **options))
    with Simulation() as simulation:
        yield simulation
