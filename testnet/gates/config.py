"""Rules from a TOML file."""

import tomllib
from pathlib import Path
from typing import Any

from testnet.core.errors import TestnetError, brief, invalid
from testnet.core.guards import reading
from testnet.core.metric_names import read_metric_name
from testnet.core.spelling import respell
from testnet.gates.rules import KEYWORDS, Rule

_MOST_BYTES = 10 << 20


def read_rules(path: Path) -> list[Rule]:
    """Its ``[[rule]]`` tables, or those of ``[[tool.testnet.rule]]``."""
    with reading(path, "TOML"):
        if path.stat().st_size > _MOST_BYTES:
            raise TestnetError(f"{path}: a file of rules may have {_MOST_BYTES >> 20} MiB, and this one has more.")
        try:
            document = tomllib.loads(path.read_text("utf-8-sig"))
        except (tomllib.TOMLDecodeError, UnicodeError) as error:
            raise TestnetError(f"{path}: this is not valid TOML in UTF-8: {error}.") from error
    place = str(path)
    try:
        rules = []
        for number, table in enumerate(_tables(document, path.name == "pyproject.toml"), 1):
            place = f"{path}, rule {number}"
            rules.append(_rule(table))
    except TestnetError as error:
        raise TestnetError(f"{place}: {error}") from None
    return rules


def _tables(document: dict[str, Any], is_project: bool) -> list[Any]:
    """A table under any other name is refused: its rule would silently not be checked."""
    tools = document.get("tool")
    own = tools.get("testnet", {}) if isinstance(tools, dict) else {}
    is_shared = is_project or "tool" in document
    top = {name: value for name, value in document.items() if not is_shared or name.lower().startswith("rule")}
    tables = []
    for section in (top, own):
        found = respell("table", section, ["rule"]).get("rule", []) if isinstance(section, dict) else section
        tables += found if isinstance(found, list) else [found]
    if not tables:
        raise invalid("rules", "[[rule]] or [[tool.testnet.rule]] tables", "none")
    return tables


def _rule(table: Any) -> Rule:
    if not isinstance(table, dict):
        raise invalid("rule", "a table with a metric and a limit", brief(table))
    keywords = respell("key", table, ["metric", "options", *KEYWORDS])
    metric, options = keywords.pop("metric", None), keywords.pop("options", {})
    if not isinstance(metric, str):
        raise invalid("metric", 'a name, as in metric = "accuracy"', "none" if metric is None else brief(metric))
    if not isinstance(options, dict):
        raise invalid("options", 'a table, as in options = { class_name = "fraud" }', brief(options))
    if not options:
        return Rule(metric, **keywords)
    name, implied = read_metric_name(metric, "metric")
    from testnet.metrics.names import BUILTINS

    return Rule(BUILTINS[name](**implied | options), **keywords)
