"""Match names whatever their case, underscores and hyphens."""

import difflib
import functools
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any

from testnet.core.errors import TestnetError, brief, invalid
from testnet.core.signatures import signature_of

_SEPARATORS = str.maketrans("", "", "_- ")


def plain(word: str) -> str:
    """The form in which two spellings of a name are equal."""
    return word.translate(_SEPARATORS).lower()


def spelt_as(name: Hashable, names: Collection[Hashable]) -> list[Hashable]:
    """The names that equal this one, or else those that are other spellings of it."""
    return [each for each in names if each == name] or [each for each in names if plain(str(each)) == plain(str(name))]


def choose(argument: str, word: object, valid: Collection[str]) -> str:
    """The valid name that `word` spells.

    >>> choose("option", "MiniBatchSize", ["mini_batch_size", "progress"])
    'mini_batch_size'
    """
    if isinstance(word, str) and word in valid:
        return word
    names = {plain(name): name for name in valid}
    if isinstance(word, str) and plain(word) in names:
        return names[plain(word)]
    closest = difflib.get_close_matches(plain(word), names) if isinstance(word, str) else []
    fix = f"Did you mean {' or '.join(repr(names[key]) for key in closest)}?" if closest else ""
    if closest and len(valid) > 8:
        raise invalid(argument, "a known name", brief(word), fix)
    raise invalid(argument, f"one of {', '.join(map(repr, valid))}", brief(word), fix)


def respell(argument: str, keywords: Mapping[str, Any], valid: Collection[str]) -> dict[str, Any]:
    """`keywords` under their valid names."""
    spelt: dict[str, Any] = {}
    for word, value in keywords.items():
        name = choose(argument, word, valid)
        if name in spelt:
            raise TestnetError(f"{name}: given twice, the second time as {word!r}. Remove one.")
        spelt[name] = value
    return spelt


def any_spelling[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Have a function or a method take its keywords in any spelling."""
    parameters = signature_of(function).parameters
    valid = [name for name, each in parameters.items() if name != "self" and each.kind != each.VAR_POSITIONAL]

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> R:
        return function(*arguments, **respell("option", keywords, valid))

    return call
