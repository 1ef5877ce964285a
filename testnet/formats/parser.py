"""Read format strings: one letter for each axis of an array."""

from collections.abc import Mapping, Sequence
from typing import Any

from testnet.core.batch import Key
from testnet.core.errors import brief, invalid
from testnet.core.parameters import Parameters

_LETTERS = "S (spatial), C (channel), B (batch), T (time) and U (unspecified)"


def parse_format(text: Any, argument: str = "format") -> str:
    """The format in capitals. S and U may repeat; C, B and T come once at most.

    >>> parse_format("sscb")
    'SSCB'
    """
    if not isinstance(text, str) or not text:
        raise invalid(argument, "a format such as 'SSCB'", brief(text))
    letters = text.upper()
    if not text.isascii() or set(letters) - set("SCBTU"):
        renamed = letters.translate(str.maketrans("NHWDL", "BSSST"))
        fix = f"Did you mean {renamed!r}?" if set(renamed) <= set("SCBTU") else ""
        raise invalid(argument, f"a format of the letters {_LETTERS}", brief(text), fix)
    for letter in "CBT":
        if letters.count(letter) > 1:
            raise invalid(argument, f"{letter} once at most", brief(text), "Only S and U may repeat.")
    return letters


def fit_format(letters: str, shape: Sequence[int], argument: str) -> str:
    """The format with one letter for each axis. Trailing U axes of size 1 may be added or left out.

    >>> fit_format("CBU", (3, 8), "format"), fit_format("CB", (3, 8, 1), "format")
    ('CB', 'CBU')
    """
    if set(letters[len(shape) :]) - {"U"} or set(shape[len(letters) :]) - {1}:
        raise invalid(
            argument,
            f"one letter for each of the {len(shape)} axes of shape {tuple(shape)}",
            repr(letters),
            f"Label each axis with {_LETTERS}.",
        )
    return letters[: len(shape)].ljust(len(shape), "U")


def parse_formats(value: Any, keys: Sequence[Key], argument: str) -> dict[Key, str | None]:
    """A format for each key, from one format, a list or a dict of them. None stands for "auto"."""
    if isinstance(value, Mapping):
        if set(value) - set(keys):
            raise invalid(argument, f"keys among {list(keys)}", brief(list(value)))
        given = [value.get(key) for key in keys]
    else:
        given = list(value) if isinstance(value, list | tuple) else [value] * len(keys)
    if len(given) != len(keys):
        raise invalid(argument, f"{len(keys)} format(s), one for each array", brief(value))
    return {
        key: None if text is None or str(text).lower() == "auto" else parse_format(text, argument)
        for key, text in zip(keys, given, strict=True)
    }


def input_formats(value: Any, keys: Sequence[Key], parameters: Parameters, argument: str) -> dict[Key, str | None]:
    """A format for each input. Masks and lengths need none."""
    data = [key for key in keys if parameters.name(key) not in parameters.auxiliary]
    if isinstance(value, str) or (isinstance(value, list | tuple) and len(value) == len(data)):
        return dict.fromkeys(keys) | parse_formats(value, data, argument)
    return parse_formats(value, keys, argument)
