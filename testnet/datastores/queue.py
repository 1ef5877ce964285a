"""MATLAB's minibatchqueue."""

import copy
from collections.abc import Callable, Iterator, Sequence
from itertools import batched
from typing import Any, Self

import numpy as np
import torch

from testnet.core import checks
from testnet.core.errors import brief, invalid
from testnet.core.libraries import is_instance
from testnet.core.spelling import any_spelling
from testnet.datastores.base import Datastore, ImageTransform, IteratingDatastore
from testnet.datastores.composed import observations, parts_of
from testnet.formats.formatted import dlarray
from testnet.formats.parser import parse_format


class MinibatchQueue(IteratingDatastore):
    """Mini-batches from a datastore. `testnet` uses its own ``mini_batch_size``, not the queue's.

    Args:
        mini_batch_fcn: gets a list of the observations for each part, and gives the parts of the batch.
            Without it, each part is stacked.
        mini_batch_format: the format of the first part, or a list with one for each; ``""`` for none.
            Parts are stacked along its B, and come as dlarrays.

    >>> from testnet.datastores import ArrayDatastore
    >>> queue = MinibatchQueue(ArrayDatastore(np.zeros((5, 3))), mini_batch_size=4, mini_batch_format="CB")
    >>> queue.next().shape, queue.next().shape, queue.hasdata()
    ((3, 4), (3, 1), False)
    """

    @any_spelling
    def __init__(
        self,
        datastore: Datastore,
        *,
        mini_batch_size: int = 128,
        mini_batch_fcn: Callable[..., Any] | None = None,
        mini_batch_format: str | Sequence[str] | None = None,
    ) -> None:
        if not isinstance(datastore, Datastore):
            raise invalid("MinibatchQueue", "a datastore", brief(datastore), "Wrap arrays in ArrayDatastore.")
        self.datastore = datastore
        self.mini_batch_size = checks.positive_integer("mini_batch_size", mini_batch_size)
        self.mini_batch_fcn = checks.optional(checks.function)("mini_batch_fcn", mini_batch_fcn)
        formats = mini_batch_format
        self.mini_batch_format = [
            each and parse_format(each, "mini_batch_format")
            for each in ([formats] if isinstance(formats, str) else formats or ())
        ]

    def next(self) -> Any:
        """The next mini-batch: its one part, or a tuple of them."""
        return self.read()

    def __iter__(self) -> Iterator[Any]:
        items = map(parts_of, observations(self.datastore))
        for rows in batched(items, self.mini_batch_size, strict=False):
            columns = [list(column) for column in zip(*rows, strict=True)]
            if self.mini_batch_fcn:
                made = self.mini_batch_fcn(*copy.deepcopy(columns))
                parts = list(made) if isinstance(made, tuple) else [made]
            else:
                parts = [_stack(column, self._format(index)) for index, column in enumerate(columns)]
            parts = [
                dlarray(part, self._format(index)) if self._format(index) and hasattr(part, "shape") else part
                for index, part in enumerate(parts)
            ]
            yield parts[0] if len(parts) == 1 else tuple(parts)

    def _format(self, index: int) -> str:
        return self.mini_batch_format[index] if index < len(self.mini_batch_format) else ""

    def for_network(self, channels: int | None, transform: ImageTransform) -> Self:
        twin = copy.copy(self)
        twin.datastore = self.datastore if self.mini_batch_fcn else self.datastore.for_network(channels, transform)
        return twin


def _stack(column: list[Any], letters: str) -> Any:
    """One array, or the list itself if the observations differ in shape."""
    if isinstance(column[0], dlarray) and not letters:
        return column
    column = [each.extractdata() if isinstance(each, dlarray) else each for each in column]
    if is_instance(column[0], "pandas", "Categorical") or len({np.shape(each) for each in column}) > 1:
        return column
    stack: Any = torch.stack if isinstance(column[0], torch.Tensor) else np.stack
    batch = stack(column, min(max(letters.find("B"), 0), np.ndim(column[0])))
    return (
        batch[(*[slice(None) if letter == "B" else None for letter in letters],)]
        if batch.ndim == 1 and letters
        else batch
    )
