"""MATLAB's tabularTextDatastore: delimited text that is read a piece at a time."""

import os
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from testnet.core import checks
from testnet.core.errors import TestnetError, brief, invalid
from testnet.core.spelling import respell
from testnet.core.writing import as_path
from testnet.datastores.base import IteratingDatastore
from testnet.datastores.files.options import TableOptions

if TYPE_CHECKING:
    import pandas as pd

Location = str | os.PathLike[str]
_PREVIEW_ROWS = 8


class TabularTextDatastore(IteratingDatastore):
    r"""The rows of a text file, of those in a folder or of a list of them, as DataFrames of at most `read_size` rows.

    The files must have the same columns, and may be larger than memory.

    >>> path = getfixture("tmp_path") / "test.csv"
    >>> _ = path.write_text("x,label\n1,cat\n2,dog\n3,cat\n")
    >>> [len(piece) for piece in TabularTextDatastore(path, ReadSize=2)]
    [2, 1]
    """

    def __init__(
        self,
        location: Location | Iterable[Location],
        *,
        read_size: int = 20000,
        selected_variable_names: Iterable[str | int] | str | None = None,
        encoding: str | None = None,
        delimiter: str | None = None,
        decimal: str | None = None,
        header: bool | int | None = None,
        **spellings: Any,
    ) -> None:
        options: dict[str, Any] = {"encoding": encoding, "delimiter": delimiter, "decimal": decimal, "header": header}
        options |= {"read_size": read_size, "selected_variable_names": selected_variable_names}
        synonyms = {"file_encoding": "encoding", "decimal_separator": "decimal", "read_variable_names": "header"}
        for name, value in respell("option", spellings, [*options, *synonyms]).items():
            options[synonyms.get(name, name)] = value
        self.read_size = checks.positive_integer("read_size", options.pop("read_size"))
        selected = options.pop("selected_variable_names")
        selected = [selected] if isinstance(selected, str) else selected
        self.selected_variable_names = checks.optional(checks.names)("selected_variable_names", selected)
        self._options = TableOptions(**options)
        self.files = _find_files(location)

    def __iter__(self) -> Iterator[pd.DataFrame]:
        return self._pieces_of(self.read_size)

    def readall(self) -> "pd.DataFrame":
        """All the rows."""
        return _join(self._blocks())

    def preview(self) -> "pd.DataFrame":
        """The first 8 rows."""
        return _join(islice(self._pieces_of(1), _PREVIEW_ROWS))

    def locate(self, row: int) -> str:
        """The file and the line of the row at this position among those of all files. It reads them again."""
        places = chain.from_iterable(file.places() for file in self._opened())
        return next(islice(places, int(row), None), f"row {row}")

    def _opened(self) -> Iterator[Any]:
        from testnet.datastores.files.delimited import DelimitedFile

        return (DelimitedFile(Path(name), self._options) for name in self.files)

    def _blocks(self) -> Iterator[pd.DataFrame]:
        from testnet.datastores.files.columns import Converter

        names = self.selected_variable_names
        types: dict[Any, Any] = {}
        for file in self._opened():
            names = names or file.names
            if not self.selected_variable_names and set(file.names) != set(names):
                raise invalid(str(file.path), f"the columns of {self.files[0]}, {brief(names)}", brief(file.names))
            yield from file.stream(Converter(self._options.decimal, types), names)

    def _pieces_of(self, size: int) -> Iterator[pd.DataFrame]:
        """Pieces of `size` rows, whatever the blocks and files that they come from."""
        held: list[pd.DataFrame] = []
        for block in self._blocks():
            held.append(block)
            if (count := sum(map(len, held))) >= size:
                rows, rest = _join(held), count % size
                for start in range(0, count - rest, size):
                    yield rows.iloc[start : start + size].reset_index(drop=True)
                held = [rows.iloc[-rest:]] if rest else []
        if held:
            yield _join(held)


def _join(frames: Iterable[pd.DataFrame]) -> pd.DataFrame:
    import pandas as pd

    return pd.concat(frames, ignore_index=True)


def _find_files(location: Location | Iterable[Location]) -> list[str]:
    from testnet.datastores.files.delimited import SUFFIXES

    places = [location] if isinstance(location, str) or not isinstance(location, Iterable) else list(location)
    if not places or not all(isinstance(place, str | os.PathLike) for place in places):
        raise invalid("location", "a file, a folder or a list of files", brief(location))
    files: list[Path] = []
    for path in map(as_path, places):
        if not path.exists():
            raise TestnetError(f"{path}: there is no such file or folder.")
        inside = sorted(path.glob("[!.]*"))
        found = [each for each in inside if each.suffix.lower() in SUFFIXES and each.is_file()]
        if path.is_dir() and not found:
            raise TestnetError(f"{path}: the folder has no file that ends in {', '.join(sorted(SUFFIXES))}.")
        files += found or [path]
    return list(map(str, files))
