"""What a dataset says of itself: its classes and its files."""

from collections.abc import Hashable, Sequence
from typing import Any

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
