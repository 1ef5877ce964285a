"""An array that carries its format."""

from typing import Any

from testnet.core.errors import brief, invalid
from testnet.formats.parser import fit_format, parse_format


class dlarray:
    """An array or tensor with a letter for each axis. Nothing is copied or reordered.

    >>> import numpy as np
    >>> x = dlarray(np.zeros((28, 28, 1, 100)), "SSCB")
    >>> x.dims, x.finddim("S"), x.extractdata().shape
    ('SSCB', (0, 1), (28, 28, 1, 100))
    """

    def __init__(self, data: Any, dims: str | None = None) -> None:
        if isinstance(data, dlarray):
            data, dims = data.extractdata(), dims or data.dims or None
        if not hasattr(data, "shape"):
            raise invalid("dlarray", "an array or a tensor", brief(data), "Convert it with numpy.asarray.")
        self._data = data
        self._dims = "" if dims is None else fit_format(parse_format(dims, "dlarray"), data.shape, "dlarray")

    @property
    def dims(self) -> str:
        """The format; empty if there is none."""
        return self._dims

    @property
    def shape(self) -> tuple[int, ...]:
        """In the order of `dims`."""
        return tuple(self._data.shape)

    def finddim(self, label: str) -> tuple[int, ...]:
        """The axes, counted from 0, that have this letter."""
        letter = parse_format(label, "label")
        if len(letter) != 1:
            raise invalid("label", "one letter", brief(label))
        return tuple(axis for axis, own in enumerate(self._dims) if own == letter)

    def extractdata(self) -> Any:
        """The array itself."""
        return self._data

    def __repr__(self) -> str:
        return f"dlarray({type(self._data).__name__} of shape {self.shape}, {self._dims!r})"
