"""What a DataLoader would read, without its faults: dropped rows, padded shards and repeats."""

import copy
import math
import traceback
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from multiprocessing import connection
from typing import Any

import torch
from torch.utils import data

from testnet.core.errors import TestnetError, invalid
from testnet.core.sharing import Share, Span, checksum

type Order = tuple[range | list[Any], Iterable[Any], bool]
"""All the indices of a loader over an indexable dataset, the same in its batches, and whether they are in order."""


def _private(sampler: Any) -> Any:
    """A copy whose iteration moves neither the caller's generator nor its counters."""
    twin = copy.copy(sampler)
    for name, value in getattr(sampler, "__dict__", {}).items():
        if isinstance(value, torch.Generator):
            setattr(twin, name, value.clone_state())
        elif isinstance(value, data.Sampler):
            setattr(twin, name, _private(value))
        elif name == "drop_last":
            twin.drop_last = False
        elif type(value).__module__.startswith(("numpy.random", "random")):
            setattr(twin, name, copy.deepcopy(value))
    return twin


def _repeats(got: object) -> TestnetError:
    fix = "Use a loader without this sampler. To count some observations more, pass weights."
    return invalid("data", "a sampler that gives each observation once", got, fix)


def _indices(sampler: Any) -> tuple[range | list[Any], bool]:
    """The sampler's indices, and whether a caller can know their order."""
    if getattr(sampler, "replacement", False):
        raise _repeats("one that draws with replacement")
    if isinstance(sampler, data.DistributedSampler):
        return range(len(sampler.dataset)), not sampler.shuffle  # type: ignore[arg-type]
    if type(sampler) in (data.SequentialSampler, data.RandomSampler) and len(sampler) == len(sampler.data_source):
        return range(len(sampler)), type(sampler) is data.SequentialSampler
    if type(sampler) is data.SubsetRandomSampler:
        return _listed(sampler.indices), False
    indices = _listed(_private(sampler))
    return indices, indices == sorted(indices)


def _listed(indices: Iterable[Any]) -> list[Any]:
    return [each.tolist() if hasattr(each, "tolist") else each for each in indices]


@dataclass(frozen=True)
class _Batches:
    """Made as they are needed, since a list of them would grow with the data."""

    indices: range | list[Any]
    size: int

    def __iter__(self) -> Iterator[list[Any]]:
        return (list(self.indices[start : start + self.size]) for start in range(0, len(self.indices), self.size))


def share_of(batches: Iterable[Any], count: int, share: Share, resizable: bool) -> tuple[Span, Iterable[Any]]:
    """The batches of one rank. Those that reach the network as they are stay whole."""
    if isinstance(batches, _Batches):
        span = share.of(count, None if resizable else math.lcm(share.unit if share.strict else 1, batches.size))
        return span, _Batches(batches.indices[span.rows.start : span.rows.stop], batches.size)
    sizes = list(map(len, batches))
    own, _, idle = share.of(len(sizes), len(sizes) if share.strict else 1)
    rows = range(sum(sizes[: own.start]), sum(sizes[: own.stop]))
    return Span(rows, count, idle), list(islice(batches, own.start, own.stop))


def in_rank_0s_order(own: Order, share: Share) -> Order:
    """A sampler may shuffle in another way on each rank. One that has other indices keeps them, to be refused."""
    indices = own[0]
    mark = checksum([indices] if isinstance(indices, range) else sorted(indices))
    first_mark, first = share.gather((mark, None if share.rank else own))[0]
    return first if mark == first_mark else own


def loader_batches(loader: data.DataLoader[Any]) -> Order:
    sampler = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    indices: range | list[Any]
    if type(sampler) is data.BatchSampler:
        indices, ordered = _indices(sampler.sampler)
        batches: Iterable[Any] = _Batches(indices, sampler.batch_size)
    elif loader.batch_sampler is None:
        indices, ordered = _indices(sampler)
        batches = list(indices)
        indices = [index for each in batches for index in (each if isinstance(each, list) else [each])]
    else:
        batches = [_listed(batch) for batch in _private(sampler)]
        indices = [index for batch in batches for index in batch]
        ordered = indices == sorted(indices)
    if isinstance(indices, list) and len(set(indices)) < len(indices):
        raise _repeats(f"index {Counter(indices).most_common(1)[0][0]} more than once")
    return indices, batches, ordered


def twin_loader(
    loader: data.DataLoader[Any], batches: Iterable[Any] | None, collate: Callable[[Any], Any]
) -> Generator[Any]:
    """These batches, read by as many workers. They end with it, though a traceback may still hold the iterator."""
    iterator = iter(_twin(loader, batches, collate))
    try:
        # Counted, since a StopIteration from the dataset's own code would pass for the end.
        yield from iterator if batches is None else (next(iterator) for _ in batches)
    except Exception as error:
        sentinels = [worker.sentinel for worker in getattr(iterator, "_workers", ())]
        if sentinels:
            # Torch's frames hold a worker's error in a cycle, and with it the batches' shared memory.
            traceback.clear_frames(error.__traceback__)
        # A worker that dies with a batch on its way shows first as a broken connection.
        if sentinels and isinstance(error, OSError | EOFError) and connection.wait(sentinels, 1):
            raise RuntimeError("A DataLoader worker exited unexpectedly. It may have run out of memory.") from error
        raise
    finally:
        getattr(iterator, "_shutdown_workers", lambda: None)()


def _twin(
    loader: data.DataLoader[Any], batches: Iterable[Any] | None, collate: Callable[[Any], Any]
) -> data.DataLoader[Any]:
    """An iterable dataset gets no workers: each would repeat it."""
    generator = torch.Generator() if loader.generator is None else loader.generator.clone_state()
    if batches is None:
        return data.DataLoader(loader.dataset, loader.batch_size, collate_fn=collate, generator=generator)
    sampling: dict[str, Any] = {"batch_size": None, "sampler": batches}
    if loader.batch_sampler is not None:
        sampling = {"batch_sampler": batches}
    return data.DataLoader(
        loader.dataset,
        **sampling,
        collate_fn=collate,
        generator=generator,
        num_workers=loader.num_workers,
        timeout=loader.timeout,
        worker_init_fn=loader.worker_init_fn,
        multiprocessing_context=loader.multiprocessing_context,
        prefetch_factor=loader.prefetch_factor,
    )


def collate_if_possible(items: list[Any]) -> tuple[bool, Any]:
    """Whether the items could be stacked, and the result. Stacked ones leave a worker much faster."""
    try:
        if _all_arrays(items[0]):
            batch = data.default_collate(items)
            return True, tuple(batch) if isinstance(batch, list) else batch
    except RuntimeError, TypeError, KeyError:
        pass
    return False, items


def _all_arrays(item: Any) -> bool:
    parts = item.values() if isinstance(item, dict) else item if isinstance(item, tuple) else [item]
    return all(hasattr(part, "shape") or isinstance(part, int | float) for part in parts)
