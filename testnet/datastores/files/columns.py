"""Turn columns of text into numbers, truth values or text."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from testnet.core.errors import TestnetError, brief
from testnet.datastores.files.cells import MISSING_WORDS, TRUTHS, find_decimal, grouping, is_number, number

Locate = Callable[[int], str]
_HEAD = 64
_SPOILT_NUMBER = r"^(#.*[!?]|[-+$€£<>]?[0-9.,]+ ?[%€]?)$"


@dataclass
class Converter:
    """Converts one block of rows after another. A column keeps its type, but whole numbers may become fractions."""

    decimal: str | None = None
    types: dict[Hashable, Any] = field(default_factory=dict)

    def frame(self, columns: dict[str | int, Any], locate: Locate) -> pd.DataFrame:
        """The frame of these Arrow columns of text or numbers. `locate` gives the place of a row among them."""
        texts = (cells for cells in columns.values() if cells.type == pa.string())
        heads = (cell.strip() for cells in texts for cell in cells[:_HEAD].to_pylist())
        self.decimal = self.decimal or find_decimal(heads)
        converted = {name: self._convert(name, cells, locate) for name, cells in columns.items()}
        self.types |= {name: column.type for name, column in converted.items() if column.null_count < len(column)}
        return _to_pandas(converted)

    def _convert(self, name: str | int, cells: Any, locate: Locate) -> Any:
        if cells.type != pa.string():
            return cells
        known = self.types.get(name)
        could_be_plain = known not in (pa.string(), pa.bool_()) and self.decimal != ","
        if could_be_plain and (numbers := _cast(cells, known)) is not None:
            return numbers
        if known == pa.string():
            return _text(pc.utf8_trim_whitespace(cells))
        # Each distinct value is judged once, which makes a column of labels cheap.
        coded = cells.dictionary_encode().combine_chunks()
        trimmed = pc.utf8_trim_whitespace(coded.dictionary)
        if trimmed != coded.dictionary:
            cells = trimmed.take(coded.indices)
            coded = cells.dictionary_encode()

        def refuse(wrong: Any, problem: str) -> TestnetError:
            row = pc.index(wrong.take(coded.indices), True).as_py()
            return TestnetError(f"{locate(row)}: {brief(cells[row].as_py())} in column {name!r} {problem}")

        values = self._values(coded, known, refuse)
        return _text(cells) if values is None else values.take(coded.indices)

    def _values(self, coded: Any, known: Any, refuse: Callable[[Any, str], TestnetError]) -> Any:
        """What the distinct cells stand for, or None in a column of text."""
        cells, lower = coded.dictionary, pc.ascii_lower(coded.dictionary)
        empty = pc.equal(cells, "")
        untrue = pc.invert(pc.is_in(lower, pa.array([*TRUTHS, ""])))
        if _all(empty):
            return pa.nulls(len(cells), known or pa.float64())
        if known in (None, pa.bool_()) and not _any(untrue):
            return pc.if_else(empty, None, pc.equal(lower, "true"))
        if known == pa.bool_():
            raise refuse(untrue, "is neither true nor false, as the rows before it are.")
        with_comma = pc.match_substring_regex(cells, number(","))
        self.decimal = self.decimal or find_decimal(cells.filter(with_comma)[:10_000].to_pylist())
        numeric = with_comma if self.decimal == "," else pc.match_substring_regex(cells, number("."))
        words = pc.invert(pc.or_(numeric, pc.is_in(lower, pa.array(MISSING_WORDS))))
        if known is None and _is_text(coded, numeric, words):
            return None
        if _any(words):
            raise refuse(
                words,
                f"is not a number with the decimal mark {self.decimal or '.'!r}. Correct it, or leave the cell empty. "
                "decimal= sets the mark; if the column is text, read the file with pandas and pass the frame.",
            )
        if self.decimal is None and _any(unsure := pc.match_substring(cells, ",")):
            raise refuse(unsure, 'may have a decimal comma or a comma between thousands. Pass decimal="," or ".".')
        return _numbers(pc.if_else(numeric, cells, None), self.decimal or ".", known)


def guess_type(cells: Sequence[str], decimal: str | None) -> Any:
    """The Arrow type to parse a column as, if it goes on as it starts: plain numbers, or else text."""
    filled = [cell for cell in cells if cell]
    known = pa.float64() if any("." in cell for cell in filled) else None
    numbers = _cast(pa.array(filled, pa.string()), known) if filled else None
    return pa.string() if numbers is None or (decimal == "," and numbers.type != pa.int64()) else numbers.type


def is_all_words(cells: Sequence[str]) -> bool:
    return all(
        cell[:1].isalpha() and cell.lower() not in (*MISSING_WORDS, *TRUTHS) and not is_number(cell)
        for cell in set(cells)
    )


def _is_text(coded: Any, numeric: Any, words: Any) -> bool:
    """Whether a column is text, such as the classes 1, 2, 3 and "other", and not numbers with stray words."""
    if not _any(words):
        return not _any(numeric)
    if _all(pc.match_substring_regex(coded.dictionary.filter(words), f"{number('.')}|{number(',')}")):
        return False  # Numbers with the other decimal mark.
    counts = pc.value_counts(coded.indices).field("counts")  # In order of appearance, as the dictionary is.
    word_count, number_count = (pc.sum(counts.filter(mask), min_count=0).as_py() for mask in (words, numeric))
    if number_count <= word_count:
        return True
    codes = coded.dictionary.filter(numeric)
    spoilt = _any(pc.match_substring_regex(coded.dictionary.filter(words), _SPOILT_NUMBER))
    if spoilt or not _all(pc.match_substring_regex(codes, "^-?[0-9]+$")):
        return False
    return 9 * word_count >= number_count or (len(codes) <= 100 and pc.min(counts.filter(words)).as_py() > 1)


def _numbers(cells: Any, decimal: str, known: Any) -> Any:
    cells = pc.replace_substring_regex(cells, rf"^\+|{grouping(decimal)}", "")
    return _cast(pc.replace_substring(pc.replace_substring(cells, ",", "."), "−", "-"), known)


def _cast(cells: Any, known: Any) -> Any:
    """The cells as integers, else as floats, else None."""
    for dtype in [pa.float64()] if known == pa.float64() else [pa.int64(), pa.float64()]:
        with suppress(pa.ArrowInvalid):
            if len(cells) > 4 * _HEAD:  # A cast that fails is slow, so a few cells go first.
                cells[:_HEAD].cast(dtype)
            return cells.cast(dtype)
    return None


def _text(cells: Any) -> Any:
    empty = pc.equal(cells, "")
    return pc.if_else(empty, None, cells) if _any(empty) else cells


def _to_pandas(columns: dict[str | int, Any]) -> pd.DataFrame:
    # As one table, so that Arrow converts the columns in parallel.
    frame = pa.table(list(columns.values()), names=list(map(str, columns))).to_pandas().set_axis(list(columns), axis=1)
    gapped = [name for name, column in columns.items() if column.type == pa.bool_() and column.null_count]
    return frame.astype(dict.fromkeys(gapped, "boolean")) if gapped else frame


def _any(mask: Any) -> bool:
    return bool(pc.any(mask).as_py())


def _all(mask: Any) -> bool:
    return bool(pc.all(mask).as_py())
