"""Show a function's ``**options`` to ``help`` and to notebooks, which read signatures and not type hints."""

import inspect
from collections.abc import Callable
from typing import Any


def listing[F: Callable[..., Any]](keywords: type, defaults: type) -> Callable[[F], F]:
    """Add the fields of `keywords` to the signature, each with the default that is an attribute of `defaults`."""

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
