"""Recognise other libraries' objects without importing those libraries."""

import sys


def is_instance(value: object, module: str, *names: str) -> bool:
    """Whether `value` is one of the classes. If their module was never imported, it cannot be."""
    loaded = sys.modules.get(module)
    return loaded is not None and any(isinstance(value, getattr(loaded, name, ())) for name in names)
