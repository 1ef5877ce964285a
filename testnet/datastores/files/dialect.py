"""Find out how a text file is written: its encoding, its separator and its quoting."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from charset_normalizer import from_bytes

from testnet.core.errors import TestnetError
from testnet.datastores.files.cells import is_number
from testnet.datastores.files.options import TableOptions
from testnet.datastores.files.rows import Place, Row, usual_width

_SEPARATORS = "\t;|,"  # A tie goes to the first, since commas are also found inside values.
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\1*\s*$', re.IGNORECASE)
_SAMPLE_BYTES, _SEARCHED_SAMPLES = 2**16, 2**12


def find_encoding(path: Path) -> str:
    """The first of UTF-8, cp1252 and UTF-16 that fits the first stretch of the file that is not plain ASCII."""
    with path.open("rb") as file:
        sample = file.read(_SAMPLE_BYTES)
        wide = sample.startswith((b"\xff\xfe", b"\xfe\xff")) or 4 * sample.count(0) > len(sample)
        for _ in range(0 if wide else _SEARCHED_SAMPLES):
            if not sample.isascii() or not (following := file.read(_SAMPLE_BYTES)):
                break
            sample = following
        sample += b"" if wide else b"".join(iter(lambda: file.read(1).strip(), b""))  # End on a whole character.
    names = ["utf_16", "utf_16_le" if sample[0] else "utf_16_be"] if wide else ["utf_8", "cp1252"]
    # The threshold is for prose: by its measure, a table of numbers and symbols is noise.
    matches = from_bytes(sample, cp_isolation=names, threshold=100, preemptive_behaviour=False, enable_fallback=False)
    for name in names:
        if any(name in match.could_be_from_charset for match in matches):
            return name
    raise UnicodeError("it is not UTF-8, UTF-16 or cp1252")


@dataclass(frozen=True)
class Dialect:
    """`padded` says that spaces stand between separators and quotes."""

    delimiter: str
    quoted: bool = True
    padded: bool = False

    def rows(self, lines: Iterable[str], place: Place, strict: bool = False) -> Iterator[Row]:
        """The rows that are not empty, without the spaces around their cells."""
        if self.delimiter == " ":
            lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
        reader = csv.reader(
            lines,
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=strict and not self.padded,
        )
        line = 1
        try:
            for cells in reader:
                if self.delimiter == " " and cells[:1] == ["#"]:
                    cells[:2] = [" ".join(cells[:2])]  # The mark of a comment is no cell of its own.
                if any(stripped := list(map(str.strip, cells))):
                    yield Row(line, stripped)
                line = reader.line_num + 1
        except csv.Error as error:
            raise TestnetError(
                f'{place(line)}: a quote is not closed, or is not written as "" inside a quoted value ({error}).'
            ) from error


def split_hint(lines: Sequence[str]) -> tuple[str | None, list[str]]:
    """The separator that a first line such as `sep=;` names, and the lines with that one left empty."""
    hint = _EXCEL_HINT.match(lines[0])
    return (hint[1], ["\n", *lines[1:]]) if hint else (None, list(lines))


def find_dialect(lines: Sequence[str], options: TableOptions, place: Place) -> Dialect:
    """The dialect of a file that starts with these lines."""
    text = "".join(lines)
    # Decimal commas can stand between commas only in quotes.
    separators = _SEPARATORS.replace(",", "") if options.decimal == "," and '"' not in text else _SEPARATORS
    delimiter = options.delimiter or _find_delimiter(lines, separators, place)
    mark = re.escape(delimiter)
    if delimiter == "\t" and re.search(r'(^|\t)"[^"\t\n]*(\t[^"\n]*$|" *[^"\s])', text, re.MULTILINE):
        return Dialect(delimiter, quoted=False)  # Text corpora separate with tabs so that quotes need no escaping.
    return Dialect(delimiter, padded=bool(re.search(f'{mark} +"|" +{mark}', text)))


def _find_delimiter(lines: Sequence[str], separators: str, place: Place) -> str:
    """The separator that splits the most rows into the same number of cells, and then leaves the most numbers.

    `csv.Sniffer` gives up on title rows and takes decimal commas for separators.
    """
    text = "".join(lines)
    found = {mark for mark in separators + " " if mark in text or (mark == " " and "\t" in text)}
    scores = {mark: _score(Dialect(mark), lines, place) if mark in found else (0, 0.0) for mark in separators + " "}
    best = max(separators, key=lambda mark: scores[mark][0])
    (agreeing, numbers), spaced = scores[best], scores[" "]
    # Spaces are also found inside text, so they separate only where that uncovers numbers.
    return " " if spaced[1] > numbers and spaced[0] >= agreeing and (not agreeing or spaced[1] == 1) else best


def _score(dialect: Dialect, lines: Sequence[str], place: Place) -> tuple[int, float]:
    """How many rows have the usual number of cells, if that is several, and the share of numbers in the last one."""
    with suppress(TestnetError):
        rows = list(dialect.rows(lines, place))
        width, count = usual_width(rows)
        if width > 1:
            last = next(row for row in reversed(rows) if len(row.cells) == width)
            return count, sum(map(is_number, last.cells)) / width
    return 0, 0.0
