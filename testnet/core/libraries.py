"""Recognise other libraries' objects without importing them, and import the optional ones."""

import atexit
import gc
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any

from testnet.core.errors import TestnetError

_BASIC = frozenset({int, float, str, list, tuple, dict})


def is_instance(value: object, module: str, *names: str) -> bool:
    """Whether `value` is one of the classes. If their module was never imported, it cannot be."""
    if (loaded := sys.modules.get(module)) is None or type(value) in _BASIC:
        return False
    return isinstance(value, tuple([getattr(loaded, name, ()) for name in names]))


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a module that an extra installs."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise TestnetError(
            f'{purpose} needs {module}. In the clone of testnet, run: pip install ".[{extra}]" '
            f"(the extra testnet-torch[{extra}])."
        ) from error


@contextmanager
def importing_for_good() -> Iterator[None]:
    """Only for a process of our own. Searching torch's modules for garbage is a third of their cost, start to exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        # Triton's bindings report every object that is left at exit as a leak.
        atexit.register(lambda: gc.unfreeze() if "triton" in sys.modules else None)
        gc.enable()


def lazy_names(package: str, homes: Mapping[str, str]) -> Callable[[str], Any]:
    """A package's ``__getattr__``, which loads each name from its module on first use."""

    def load(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"{package}.{homes[name]}"), name)

    return load
