"""Recognise other libraries' objects without importing them, and import the optional ones."""

import sys
from importlib import import_module
from types import ModuleType

from testnet.core.errors import TestnetError


def is_instance(value: object, module: str, *names: str) -> bool:
    """Whether `value` is one of the classes. If their module was never imported, it cannot be."""
    loaded = sys.modules.get(module)
    return loaded is not None and any(isinstance(value, getattr(loaded, name, ())) for name in names)


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a module that an extra installs."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise TestnetError(
            f'{purpose} needs {module}. In the clone of testnet, run: pip install ".[{extra}]" '
            f"(the extra testnet-torch[{extra}])."
        ) from error
