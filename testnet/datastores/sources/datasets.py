"""What a dataset says of itself: its classes and its files."""

import os
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from torch import Tensor, strided
from torch.utils import data as torchdata

from testnet.core.errors import brief, invalid
from testnet.core.libraries import is_instance
from testnet.core.sharing import sampled, spread
from testnet.datastores.base import Datastore
from testnet.datastores.sources.given import feature_labels


def file_of(dataset: Any, index: int) -> str:
    if isinstance(dataset, torchdata.Subset):
        return file_of(dataset.dataset, dataset.indices[index])
    return str(dataset.samples[index][0])


def innermost(dataset: Any) -> Any:
    return innermost(dataset.dataset) if isinstance(dataset, torchdata.Subset) else dataset


def label_names(dataset: Any, keys: Sequence[str]) -> tuple[Hashable, ...] | None:
    dataset = innermost(dataset)
    if isinstance(dataset, torchdata.ConcatDataset):
        parts = {label_names(part, keys) for part in dataset.datasets}
        if len(parts) > 1 and None not in parts:
            got = " and ".join(map(brief, parts))
            raise invalid("data", "parts that number their classes alike", got, "Give every part all the classes.")
        return parts.pop() if len(parts) == 1 else None
    names = getattr(dataset, "classes", None) if getattr(dataset, "target_transform", None) is None else None
    if is_instance(dataset, "datasets", "Dataset", "IterableDataset"):
        feature = next((dataset.features[key] for key in keys if key in (dataset.features or ())), None)
        names = feature_labels(feature)
    return tuple(names) if isinstance(names, list | tuple) and names else None


def names_behind(
    labels: Tensor, dataset: Any, rows: Sequence[int], presumed: tuple[Hashable, ...] | None
) -> tuple[Hashable, ...] | None:
    """The names of labels that the caller's own code has made of these rows of a Hugging Face dataset.

    They are those of the ``ClassLabel`` column that the labels equal, and none if the code has renumbered one.
    """
    table, made = dataset.with_format("arrow")[list(rows)], labels.flatten().tolist()
    columns = {name: tuple(each.names) for name, each in dataset.features.items() if hasattr(each, "names")}
    pairs = {name: set(zip(table[name].to_pylist(), made, strict=True)) for name in columns}
    if equal := [columns[name] for name, own in pairs.items() if all(given == label for given, label in own)]:
        return presumed if presumed in equal else equal[0]
    is_renumbered = any(columns[name] == presumed and len(dict(own)) == len(own) for name, own in pairs.items())
    return None if is_renumbered else presumed


def landmarks(dataset: Any) -> list[Any]:
    """What shows which observations it has, without running the caller's code on another rank's items."""
    if isinstance(dataset, torchdata.Subset):
        return [
            [sampled(np.asarray(dataset.indices[at])) for at in spread(len(dataset.indices))],
            landmarks(dataset.dataset),
        ]
    if isinstance(dataset, torchdata.ConcatDataset):
        return list(map(landmarks, dataset.datasets))
    if isinstance(dataset, torchdata.TensorDataset):
        return [sampled(each[at]) for each in dataset.tensors if each.layout == strided for at in spread(len(each))]
    if is_instance(dataset, "torchvision.datasets.folder", "DatasetFolder"):
        return [os.path.basename(file_of(dataset, at)) for at in spread(len(dataset.samples))]
    if is_instance(dataset, "datasets", "Dataset"):
        from testnet.datastores.sources.arrow import some_rows

        return some_rows(dataset)
    return dataset.marks_for_ranks() if isinstance(dataset, Datastore) else []
