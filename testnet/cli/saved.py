"""The commands on saved evaluations: ``gate``, ``compare`` and ``report``."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from testnet.cli.files import check_files
from testnet.cli.flags import By, Json, Metrics, Outcome, Seed, columns, metric_names, text_option
from testnet.core import checks
from testnet.core.errors import TestnetError, brief, invalid
from testnet.core.libraries import importing_for_good
from testnet.core.metric_names import read_metric_name
from testnet.gates.rules import Rule, checked_rules
from testnet.report.plain import as_json, frame_text, records

Saved = Annotated[Path, Argument(metavar="EVALUATION", help="A file from run --save, or from Evaluation.save.")]
_FLAGS = {"at_least": "--min", "at_most": "--max", "max_drop": "--max-drop"}
_PROJECT = Path("pyproject.toml")


def _limit_option(flag: str, help: str) -> Any:
    return text_option(flag, metavar="METRIC=VALUE", help=help)


def _file_option(flag: str, help: str) -> Any:
    return text_option(flag, metavar="FILE", help=help)


def _flag_rules(limits: dict[str, list[str] | None], level: float | None, **shared: Any) -> list[Rule]:
    rules = []
    for kind, texts in limits.items():
        for text in texts or ():
            metric, _, value = text.rpartition("=")
            try:
                own: dict[str, Any] = {
                    kind: float(value if metric else ""),
                    "only_if_significant": level if kind == "max_drop" else None,
                }
            except ValueError:
                raise invalid(_FLAGS[kind], "METRIC=VALUE, such as accuracy=90.5", brief(text)) from None
            read_metric_name(metric, _FLAGS[kind])
            rules.append(Rule(metric, **own, **shared))
    if level is not None and not limits["max_drop"]:
        raise TestnetError("--only-if-significant: it applies to --max-drop, and there is none.")
    if not rules and any(value is not None for value in shared.values()):
        raise TestnetError("--by and --min-count apply to --min, --max and --max-drop. In a file, put them in a rule.")
    return rules


def gate(
    evaluation: Saved,
    baseline: Annotated[Path | None, _file_option("--baseline", "An evaluation of the same data.")] = None,
    at_least: Annotated[list[str] | None, _limit_option("--min", "A floor. Accuracy is in percent.")] = None,
    at_most: Annotated[list[str] | None, _limit_option("--max", "A ceiling.")] = None,
    max_drop: Annotated[list[str] | None, _limit_option("--max-drop", "How much worse than the baseline.")] = None,
    by: By = None,
    min_count: Annotated[int | None, text_option("--min-count", metavar="N", help="Skip smaller slices.")] = None,
    only_if_significant: Annotated[
        float | None,
        text_option("--only-if-significant", metavar="LEVEL", help="Such as 0.95: a drop within the noise passes."),
    ] = None,
    config: Annotated[
        list[Path] | None,
        _file_option("--config", "TOML with rules; repeat it for more. Without any rule, ./pyproject.toml is read."),
    ] = None,
    junit: Annotated[Path | None, _file_option("--junit", "Write JUnit XML.")] = None,
    markdown: Annotated[Path | None, _file_option("--markdown", "Write Markdown.")] = None,
    json: Json = False,
    seed: Seed = 0,
) -> Outcome:
    """Hold a saved evaluation to some rules. Exits with 1 if one fails.

    \b
    Examples:
      testnet gate new.testnet --min accuracy=90 --max crossentropy=0.4
      testnet gate new.testnet --baseline old.testnet --max-drop accuracy=2 --by target
      testnet gate new.testnet --baseline old.testnet --config gates.toml --junit gate.xml
    """
    limits = {"at_least": at_least, "at_most": at_most, "max_drop": max_drop}
    rules = _flag_rules(limits, only_if_significant, by=columns(by), min_count=min_count)
    if not config and not rules:
        if not _PROJECT.is_file():
            raise invalid("rules", "--min, --max, --max-drop or --config", "none")
        config = [_PROJECT]
    read = {"EVALUATION": evaluation, "--baseline": baseline} | {f"--config {each}": each for each in config or ()}
    check_files(read, {"--junit": junit, "--markdown": markdown})
    if config:
        from testnet.gates.config import read_rules

        rules = [rule for each in config for rule in read_rules(each)] + rules
    checked_rules(rules, baseline is not None)
    with importing_for_good():
        from testnet.gates.judging import gate as judge

    result = judge(evaluation, rules, baseline, seed=seed)
    files = (junit, result.to_junit), (markdown, result.to_markdown)
    return Outcome(result.to_json() if json else str(result), result.passed, files)


def compare(
    candidate: Annotated[Path, Argument(metavar="CANDIDATE", help="A saved evaluation.")],
    baseline: Annotated[Path, Argument(metavar="BASELINE", help="Another, of the same data.")],
    metric: Metrics = None,
    by: By = None,
    interval: Annotated[float, Option("--interval", metavar="LEVEL", help="Of the differences' bounds.")] = 0.95,
    json: Json = False,
    seed: Seed = 0,
) -> Outcome:
    """Show how two saved evaluations differ, and how sure that is.

    \b
    Example:
      testnet compare new.testnet old.testnet -m accuracy --by target
    """
    metrics, level = metric_names(metric), checks.LEVEL("--interval", interval)
    check_files({"CANDIDATE": candidate, "BASELINE": baseline}, {})
    with importing_for_good():
        from testnet.api.comparing import compare as paired

    result = paired(candidate, baseline, metrics, interval=level, by=columns(by), seed=seed)
    if json:
        return Outcome(
            as_json({"table": records(result.table), "broken": len(result.broken), "fixed": len(result.fixed)})
        )
    return Outcome(f"{frame_text(result.table)}\n\n{result._flips()}")


def report(
    evaluation: Saved,
    output: Annotated[Path, text_option("--output", "-o", metavar="FILE", help="The page to write.")],
    metric: Metrics = None,
    title: Annotated[str | None, text_option("--title", metavar="TEXT", help="Of the page.")] = None,
    time: Annotated[str | None, text_option("--time", metavar="COLUMN", help="To plot outputs against.")] = None,
) -> Outcome:
    """Write a saved evaluation's report, as one HTML page.

    \b
    Example:
      testnet report new.testnet -o report.html --title "Release 2.1"
    """
    metrics = metric_names(metric)
    check_files({"EVALUATION": evaluation}, {"--output": output})
    with importing_for_good():
        from testnet.api.evaluation import Evaluation

    Evaluation.load(evaluation).to_html(output, title=title, metrics=metrics, time=time)
    return Outcome()
