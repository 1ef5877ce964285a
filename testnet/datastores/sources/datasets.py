"""What a dataset says of itself: its classes and its files."""

from collections.abc import Hashable, Sequence
from typing import Any

from torch import Tensor
from torch.utils import data as torchdata

from testnet.core.errors import brief, invalid
from testnet.core.libraries import is_instance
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
