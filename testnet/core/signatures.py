"""Read the signatures of the caller's functions, and complete those of ours."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from typing import Any


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Its annotations may name what only a type checker imports."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


def listing[F: Callable[..., Any]](keywords: type, defaults: type) -> Callable[[F], F]:
    """Add the fields of `keywords` to the signature, each with the default that is an attribute of `defaults`.

    ``help`` and notebooks read signatures, and not type hints.
    """

    def decorate(function: F) -> F:
        signature = inspect.signature(function)
        *own, rest = signature.parameters.values()
        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=getattr(defaults, name, ...))
            for name in keywords.__annotations__
            if name not in signature.parameters
        ]
        function.__signature__ = signature.replace(parameters=[*own, *added, rest])  # type: ignore[attr-defined]
        return function

    return decorate
