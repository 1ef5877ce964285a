"""Make sure that all ranks test one network."""

import copy
from collections.abc import Hashable

import torch
from torch import Tensor

from testnet.core.sharing import Gather, checksum, disagreement, sampled
from testnet.networks.copying import Copier, is_plain
from testnet.networks.network import Network


def _tensors(copier: Copier, kind: str) -> dict[Hashable, Tensor]:
    return {
        (at, name, tuple(tensor.shape)): tensor
        for at, module in enumerate(copier.modules)
        for name, tensor in getattr(module, f"named_{kind}")(recurse=isinstance(module, torch.jit.ScriptModule))
        if is_plain(tensor)
    }


def as_on_rank_0(network: Network, rank: int, gather: Gather) -> Network:
    """Parameters must agree. Buffers become rank 0's, as in DDP's forward call: BatchNorm's differ by training."""
    copier, twin = Copier(None), copy.copy(network)
    twin.module, twin.preprocess, twin.postprocess = map(
        copier, (network.module, network.preprocess, network.postprocess)
    )
    buffers = _tensors(copier, "buffers")
    weights = torch.tensor(
        [value for each in _tensors(copier, "parameters").values() for value in sampled(each)],
        dtype=torch.complex128,
        device="cpu",
    )
    (first, marks), *others = gather((weights, {key: checksum(sampled(each)) for key, each in buffers.items()}))
    if any(each.shape != first.shape or not each.allclose(first, 1e-4, 1e-6, equal_nan=True) for each, _ in others):
        raise disagreement("their networks' weights")
    differing = [key for key, mark in marks.items() if any(own.get(key, mark) != mark for _, own in others)]
    if not differing:
        return network
    for key, values in gather({} if rank else {key: buffers[key].cpu() for key in differing})[0].items():
        if key in buffers:
            buffers[key].data = values.to(buffers[key].device)
    return twin
