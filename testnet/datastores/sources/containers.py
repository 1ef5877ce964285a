"""Files, tables, datasets, loaders and datastores as sources."""

import os
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.utils import data as torchdata

from testnet.core.errors import TestnetError, brief, invalid
from testnet.core.libraries import is_instance
from testnet.core.sharing import checksum
from testnet.core.writing import as_path
from testnet.datastores.base import Datastore, IndexableDatastore
from testnet.datastores.queue import MinibatchQueue
from testnet.datastores.sources import loaders
from testnet.datastores.sources.arrays import ArraySource
from testnet.datastores.sources.datasets import file_of, innermost, label_names, landmarks, names_behind
from testnet.datastores.sources.given import Listed, members
from testnet.datastores.sources.items import TARGET_KEYS, by_part, split_item
from testnet.datastores.sources.needs import Needs
from testnet.datastores.sources.paths import open_file
from testnet.datastores.sources.pieces import (
    CHUNK_BYTES,
    Chunks,
    indexed_chunks,
    observation_chunks,
    own_copy,
    piece_chunks,
)
from testnet.datastores.sources.source import Source
from testnet.datastores.sources.spot_check import marks_of, spot_check
from testnet.datastores.sources.stream import StreamSource
from testnet.datastores.sources.tables import table_parts


def open_container(data: Any, targets: Any, needs: Needs) -> Source:
    if isinstance(data, str | os.PathLike):
        if not as_path(data).is_dir():
            return open_file(as_path(data), targets, needs)
        from testnet.datastores.images import ImageDatastore

        data = ImageDatastore(data)
    if is_instance(data, "pandas", "DataFrame"):
        return ArraySource(table_parts(data, targets, needs), needs)
    if isinstance(targets, str) and not is_instance(data, "testnet.datastores.tabular_text", "TabularTextDatastore"):
        needs, targets = replace(needs, target_keys=(targets,)), None
    if isinstance(data, torchdata.DataLoader):
        return _open_loader(data, targets, needs)
    if isinstance(data, MinibatchQueue) and not (data.mini_batch_fcn or data.mini_batch_format):
        data = data.datastore if data.datastore.is_indexable else data  # it would only stack what we can slice
    if isinstance(data, MinibatchQueue):
        queue = data.for_network(needs.image_channels(), needs.image_transform)
        queue.mini_batch_size = needs.options.plain_batch_size
        return _as_they_come(_streamed(piece_chunks(queue, needs, batched=True), targets, needs))
    if isinstance(data, Datastore):
        return _open_datastore(data.for_network(needs.image_channels(), needs.image_transform), targets, needs)
    if isinstance(data, torchdata.IterableDataset) or is_instance(data, "datasets", "IterableDataset"):
        return _named(_streamed(observation_chunks(map(own_copy, data), needs), targets, needs), data, needs)
    if hasattr(data, "__len__") and hasattr(data, "__getitem__") and not isinstance(data, Sequence):
        return _open_dataset(data, range(len(data)), targets, needs)
    if isinstance(data, Iterable):
        return _streamed(piece_chunks(data, needs), targets, needs)
    raise invalid("data", "arrays, a table, a dataset, a loader, a datastore or a path", brief(data))


def _weights_apart(needs: Needs) -> Any:
    return None if isinstance(needs.options.weights, str) else needs.options.weights


def _refuse_apart(targets: Any, needs: Needs, why: str) -> None:
    given = {needs.passed_apart: needs.passed_apart, "weights": _weights_apart(needs), "targets": targets}
    if names := [name for name, value in given.items() if value is not None]:
        raise TestnetError(
            f"{names[-1]}: they cannot be passed apart from data that {why}, since "
            "nothing pairs them with its observations. Put them in its items, or pass data that is read in order."
        )


def _streamed(chunks: Chunks, targets: Any, needs: Needs) -> Source:
    _refuse_apart(targets, needs, "is a stream")
    if needs.share.size > 1:
        fix = "Pass arrays, a table, a file, or a dataset or loader with a length and indices."
        raise invalid("distributed", "data from which each rank can read its own share", "a stream", fix)
    return StreamSource(chunks, needs)


def _as_they_come(source: Source) -> Source:
    source.resizable = False
    return source


def _whole(item: Any, targets: Any, needs: Needs) -> Source:
    parts = split_item(item, needs, apart=targets is not None)
    weights = needs.options.weights if parts.weights is None else parts.weights
    wanted = parts.targets if targets is None else members(targets)
    return ArraySource(replace(parts, targets=wanted, weights=weights), needs)


def _open_datastore(store: Any, targets: Any, needs: Needs) -> Source:
    if arrays := store.arrays():
        return _whole(tuple(map(Listed, arrays)), targets, needs)
    if store.is_indexable:
        if targets is None and needs.scores and is_instance(store, "testnet.datastores.images", "ImageDatastore"):
            targets = None if store.labels is None else Listed(store.labels)

        def read(positions: Sequence[int]) -> list[Any]:
            return [store[position] for position in positions]

        check = spot_check(store, range(len(store)), lambda rows: marks_of(read(rows)), needs.share)
        span, workers = needs.share.of(len(store)), torch.get_num_threads() * store.decodes
        chunks = indexed_chunks(read, range(len(store)), span.rows, needs, targets is not None, workers)
        source: Source = StreamSource(chunks, needs, span, targets, _weights_apart(needs))
        source.spot_check = check
    elif is_instance(store, "testnet.datastores.tabular_text", "TabularTextDatastore") and _names_columns(targets):
        source = _streamed(piece_chunks(store, needs, targets), None, needs)
    else:
        source = _streamed(piece_chunks(store, needs, vectors=True), targets, needs)
    source.locate, source.has_files = getattr(store, "locate", None), store.is_indexable
    if needs.share.size > 1:
        source.checksum = checksum(store.marks_for_ranks())
    return source


def _read_items(dataset: Any, positions: Sequence[int]) -> list[Any]:
    several = getattr(dataset, "__getitems__", None)
    return several(list(positions)) if several else [own_copy(dataset[position]) for position in positions]


def _open_dataset(dataset: Any, positions: Sequence[int], targets: Any, needs: Needs) -> Source:
    while type(dataset) is torchdata.Subset:
        indices = dataset.indices.tolist() if hasattr(dataset.indices, "tolist") else dataset.indices
        whole = positions == range(len(indices))
        dataset, positions = dataset.dataset, indices if whole else [indices[position] for position in positions]
    if isinstance(dataset, IndexableDatastore):
        return open_container(dataset.subset(positions), targets, needs)
    apart, span = targets is not None, needs.share.of(len(positions))
    check = spot_check(dataset, positions, lambda rows: marks_of(_read_items(dataset, rows)), needs.share)
    if type(dataset).__module__ == "datasets.arrow_dataset":
        from testnet.datastores.sources.arrow import arrow_chunks, plain_table

        table = plain_table(dataset)
    else:
        table = None
    if table is not None:
        chunks = arrow_chunks(table, positions[span.rows.start : span.rows.stop], needs, apart)
    elif type(dataset) is not torchdata.TensorDataset:
        # Only of these is it known that several threads may read them at once.
        decodes = type(dataset).__module__ == "torchvision.datasets.folder"
        chunks = indexed_chunks(
            partial(_read_items, dataset), positions, span.rows, needs, apart, torch.get_num_threads() * decodes
        )
    elif isinstance(positions, range) and positions.step == 1:
        return _whole(tuple(Listed(each[positions.start : positions.stop]) for each in dataset.tensors), targets, needs)
    else:
        size = max(1, CHUNK_BYTES // sum(each[:1].nbytes for each in dataset.tensors))
        own = (positions[start : min(start + size, span.rows.stop)] for start in span.rows[::size])
        batches = (dataset[torch.tensor(rows, dtype=torch.int64, device="cpu")] for rows in own)
        chunks = (split_item(tuple(map(Listed, batch)), needs, apart) for batch in batches)
    source = _named(
        StreamSource(chunks, needs, span, targets, _weights_apart(needs)),
        None if apart else dataset,
        needs,
        positions if table is None else (),
    )
    source.spot_check = check
    return _with_positions(source, dataset, positions, needs)


def _with_positions(source: Source, dataset: Any, positions: Sequence[int], needs: Needs) -> Source:
    if needs.share.size > 1:
        source.checksum = checksum([positions if isinstance(positions, range) else list(positions), landmarks(dataset)])
    if is_instance(innermost(dataset), "torchvision.datasets.folder", "DatasetFolder"):
        source.locate, source.has_files = lambda position: file_of(dataset, positions[position]), True
    return source


def _open_loader(loader: torchdata.DataLoader[Any], targets: Any, needs: Needs) -> Source:
    dataset, plain = loader.dataset, loader.collate_fn is torchdata.default_collate
    if isinstance(dataset, torchdata.IterableDataset):
        if plain:
            return open_container(dataset, targets, needs)
        chunks = piece_chunks(
            loaders.twin_loader(loader, None, loader.collate_fn), needs, batched=loader.batch_size is not None or None
        )
        return _as_they_come(_named(_streamed(chunks, targets, needs), dataset, needs))
    positions, batches, ordered = loaders.loader_batches(loader)
    if needs.share.size > 1:
        positions, batches, ordered = loaders.in_rank_0s_order((positions, batches, ordered), needs.share)
    if not ordered:
        _refuse_apart(targets, needs, "is shuffled or reordered")
    if plain and (not loader.num_workers or isinstance(innermost(dataset), torchdata.TensorDataset | Datastore)):
        return _open_dataset(dataset, positions, targets, needs)
    collate = loaders.collate_if_possible if plain else loader.collate_fn
    if loader.batch_sampler is None:
        chunks = piece_chunks(loaders.twin_loader(loader, batches, collate), needs)
        return _named(_streamed(chunks, targets, needs), dataset, needs)
    span, own = loaders.share_of(batches, len(positions), needs.share, resizable=plain)
    # Its workers read these too: a file that the dataset opened here would be shared by those forked later.
    check = spot_check(
        dataset, positions, lambda rows: list(loaders.twin_loader(loader, [rows], marks_of)).pop(), needs.share
    )
    twin = loaders.twin_loader(loader, own, collate)
    chunks = (
        _collated_chunks(twin, needs, targets is not None)
        if plain
        else piece_chunks(twin, needs, targets, batched=True)
    )
    source = StreamSource(chunks, needs, span, targets, _weights_apart(needs))
    source.resizable, source.spot_check = plain, check
    _named(source, dataset if targets is None else None, needs, positions)
    return _with_positions(source, dataset, positions, needs)


def _collated_chunks(loader: Generator[tuple[bool, Any]], needs: Needs, apart: bool) -> Chunks:
    with closing(loader):
        for is_stacked, batch in loader:
            if not is_stacked:
                batch = by_part(batch, 0)
            elif isinstance(batch, dict):
                batch = {key: Listed(each) for key, each in batch.items()}
            else:
                batch = tuple(map(Listed, batch)) if isinstance(batch, tuple) else Listed(batch)
            yield split_item(batch, needs, apart)


def _names_columns(targets: Any) -> bool:
    return isinstance(targets, str | int) or (
        isinstance(targets, list) and all(isinstance(each, str) for each in targets)
    )


def _named(source: Source, dataset: Any, needs: Needs, positions: Sequence[int] = ()) -> Source:
    """`positions` are given where the caller's own code may stand between the dataset and the source."""
    try:
        for key, field in source.targets.items():
            names = label_names(dataset, [key] if isinstance(key, str) else needs.target_keys or TARGET_KEYS)
            if len(positions) and is_instance(dataset, "datasets", "Dataset"):
                labels = source.survey().targets[key]
                if isinstance(labels, torch.Tensor) and labels.numel() == len(labels) and not field.levels:
                    names = names_behind(labels, dataset, positions[source.start :][: len(labels)], names)
            source.targets[key] = replace(field, label_names=field.label_names or names)
    except BaseException:
        source.close()
        raise
    return source
