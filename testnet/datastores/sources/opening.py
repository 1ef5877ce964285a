"""Any data as a source."""

from collections.abc import Mapping
from typing import Any

import torch

from testnet.core.errors import invalid
from testnet.core.libraries import is_instance
from testnet.datastores.sources.arrays import ArraySource
from testnet.datastores.sources.given import is_column, members
from testnet.datastores.sources.items import array_parts
from testnet.datastores.sources.needs import Needs
from testnet.datastores.sources.source import Source


def open_source(data: Any, targets: Any, needs: Needs) -> Source:
    if _is_arrays(data, targets):
        return ArraySource(array_parts(data, targets, needs), needs)
    from testnet.datastores.sources.containers import open_container  # a call on arrays loads none of it

    return open_container(data, targets, needs)


def _is_arrays(data: Any, targets: Any) -> bool:
    if is_instance(data, "pandas", "DataFrame"):
        return False
    if is_instance(data, "datasets", "DatasetDict", "IterableDatasetDict"):
        raise invalid("data", "one split", f"the splits {list(data)}", f"Pass data[{list(data)[-1]!r}].")
    if isinstance(data, list) and data and (targets is None or isinstance(targets, str)):
        first = data[0]
        is_item = isinstance(first, Mapping) or (isinstance(first, tuple) and members(first).get(0) is not first)
        # What list(loader) gives.
        return not (
            is_item or (isinstance(first, list) and first and isinstance(first[0], torch.Tensor) and first[0].ndim)
        )
    return (
        isinstance(data, list | tuple | range | Mapping)
        or is_column(data)
        or hasattr(data, "__array__")
        or hasattr(data, "finddim")
    )
