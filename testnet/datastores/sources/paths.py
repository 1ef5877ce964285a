"""A file of test data as a source."""

from pathlib import Path
from typing import Any

from testnet.core.errors import TestnetError, brief, invalid
from testnet.core.libraries import is_instance
from testnet.datastores.sources.arrays import ArraySource
from testnet.datastores.sources.given import members
from testnet.datastores.sources.items import DESCRIBING, Parts
from testnet.datastores.sources.needs import Needs
from testnet.datastores.sources.source import Source
from testnet.datastores.sources.tables import table_parts


def open_file(path: Path, targets: Any, needs: Needs) -> Source:
    from testnet.datastores.files import tables, variables

    if not path.exists():
        raise invalid("data", "a file or a folder", f"{str(path)!r}, which does not exist")
    suffixes = sorted(tables.SUFFIXES | variables.SUFFIXES)
    if path.suffix.lower() not in suffixes:
        raise invalid("data", f"a folder of images, or a file of type {', '.join(suffixes)}", repr(str(path)))
    values: Any
    if path.suffix.lower() in variables.SUFFIXES:
        values, locate = variables.read_variables(path), lambda row: str(path)
    else:
        names = ("encoding", "delimiter", "decimal", "header", "sheet")
        table = tables.read_table(path, **{name: getattr(needs.options, name) for name in names})
        values, locate = table.frame, table.locate
    try:
        parts = (
            _variable_parts(values, targets, needs) if isinstance(values, dict) else table_parts(values, targets, needs)
        )
        source = ArraySource(parts, needs)
    except TestnetError as error:
        error.place(str(path) if error.observation is None else locate(error.observation))
        raise
    source.locate = locate
    return source


def _variable_parts(values: dict[str, Any], targets: Any, needs: Needs) -> Parts:
    taken = set()

    def look_up(name: Any, argument: str) -> Any:
        if not isinstance(name, str):
            return name
        if name not in values:
            raise invalid(argument, f"one of the variables {list(values)}", brief(name))
        taken.add(name)
        return values[name]

    def each(names: Any, argument: str) -> dict[Any, Any]:
        listed = (
            isinstance(names, list | tuple)
            and all(isinstance(name, str) for name in names)
            and len(names) <= len(values)
        )
        return {
            key: look_up(name, argument) for key, name in (dict(enumerate(names)) if listed else members(names)).items()
        }

    named = needs.options.inputs
    sole = list(values) if named is None else [named]
    if len(sole) == 1 and isinstance(sole[0], str) and is_instance(values.get(sole[0]), "pandas", "DataFrame"):
        return table_parts(values[sole[0]], targets, needs)
    if targets is None and needs.scores:
        raise invalid("targets", f"the name of one of the variables {list(values)}", "none")
    wanted = {} if targets is None else each(targets, "targets")
    weights = look_up(needs.options.weights, "weights")
    columns = {name: look_up(name, DESCRIBING) for name in needs.described or ()}
    remaining = [name for name in values if name not in taken]
    if named is None and len(remaining) != 1:
        raise invalid("inputs", f"the name of one of the variables {remaining}", "none", "Pass inputs=.")
    return Parts(each(remaining if named is None else named, "inputs"), wanted, weights, columns=columns)
