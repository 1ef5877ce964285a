"""MODEL and DATA: a path, or ``module:name`` of the caller's own code."""

import inspect
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial, reduce
from importlib import import_module
from pathlib import Path
from typing import Any

from testnet.core.errors import TestnetError, brief, invalid
from testnet.core.signatures import signature_of
from testnet.core.writing import as_path

_FACTORY = re.compile(r"(?:(?P<file>.+\.py)|(?P<module>\w+(?:\.\w+)*)):(?P<name>\w+(?:\.\w+)*)(?:\(\))?")


@dataclass(frozen=True)
class Named:
    argument: str
    text: str
    path: Path | None
    """The file or folder, which for a factory is that of its code, if it is named."""
    module: str | None = None
    name: str = ""

    @classmethod
    def parse(cls, argument: str, text: str) -> Named:
        if text and os.path.exists(path := os.path.expanduser(text)):
            return cls(argument, text, Path(path).absolute())
        match = _FACTORY.fullmatch(text)
        file = match and match["file"] and as_path(match["file"]).absolute()
        if not match or (file and not file.is_file()):
            raise invalid(
                argument, "a file, a folder or module:factory", f"{str(file or text)!r}, which does not exist"
            )
        return cls(argument, text, file or None, file.stem if file else match["module"], match["name"])

    def find(self) -> Any:
        """The path, or the object that it names. Modules are looked for as a script's are."""
        if self.module is None:
            return self.path
        folders = [os.getcwd()] if self.path is None else [str(self.path.absolute().parent), os.getcwd()]
        sys.path[:0] = folders
        try:
            module = _users_code(lambda: import_module(str(self.module)))
        except ModuleNotFoundError as error:
            if not f"{self.module}.".startswith(f"{error.name}."):
                raise
            raise invalid(
                self.argument, f"a module that can be imported from {folders[0]}", repr(self.module)
            ) from None
        if self.path is not None and not self.path.samefile(getattr(module, "__file__", None) or os.devnull):
            raise TestnetError(f"{self.argument}: another module is already named {self.module!r}. Rename {self.path}.")
        try:
            return reduce(getattr, self.name.split("."), module)
        except AttributeError:
            own = [name for name, each in vars(module).items() if getattr(each, "__module__", None) == module.__name__]
            raise invalid(self.argument, f"a name in {module}, such as {brief(own)}", repr(self.name)) from None

    def made(self, found: Any) -> Any:
        """A function or class is called; anything else is the model or the data already."""
        if not (inspect.isroutine(found) or inspect.isclass(found) or isinstance(found, partial)):
            return found
        try:
            signature_of(found).bind()
        except TypeError as error:
            raise invalid(self.argument, "a factory that needs no arguments", f"{self.text} ({error})") from None
        if (value := _users_code(found)) is None:
            raise invalid(self.argument, f"{self.text} to return it", None)
        return value


def _users_code(call: Any) -> Any:
    try:
        return call()
    except TestnetError as error:  # the traceback shows which of the caller's lines it came from
        raise RuntimeError("the factory failed") from error


def data_keywords(made: Any, has_targets: bool) -> dict[str, Any]:
    """What a data factory gave, as keywords of `evaluate`."""
    if isinstance(made, Mapping) and "data" in made:
        return dict(made)
    if isinstance(made, tuple) and len(made) > 1 and not has_targets:
        return {"data": made[0] if len(made) == 2 else made[:-1], "targets": made[-1]}
    return {"data": made}
