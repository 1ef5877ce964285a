"""``testnet run``."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from testnet.cli.factories import Given, data_keywords
from testnet.cli.files import check_files
from testnet.cli.flags import (
    OPTIONS,
    By,
    Json,
    Metrics,
    Outcome,
    Seed,
    listed,
    metric_names,
    read_options,
    text_option,
    typed,
    with_options,
)
from testnet.core import checks
from testnet.core.libraries import importing_for_good
from testnet.core.options import Options, ScoreKeywords
from testnet.core.spelling import respell
from testnet.core.writing import write_text
from testnet.report.plain import aligned, as_json, frame_text, records
from testnet.report.tables import Table

_GIVEN = ("net", "data", "targets")


@with_options
def run(
    model: Annotated[str, Argument(metavar="MODEL", help="A model's file or folder, or module:factory.")],
    data: Annotated[str, Argument(metavar="DATA", help="A data file, an image folder, or module:factory.")],
    metric: Metrics = None,
    target: Annotated[
        list[str] | None, text_option("--target", metavar="NAME,...", help="By default a table's last column.")
    ] = None,
    checkpoint: Annotated[
        Path | None, text_option("--checkpoint", metavar="FILE", help="Weights for the model.")
    ] = None,
    save: Annotated[Path | None, text_option("--save", metavar="FILE", help="For gate, compare and report.")] = None,
    report: Annotated[Path | None, text_option("--report", metavar="FILE", help="Write the HTML report.")] = None,
    json: Json = False,
    interval: Annotated[
        float | None, text_option("--interval", metavar="LEVEL", help="Add confidence intervals, such as 0.95.")
    ] = None,
    by: By = None,
    seed: Seed = 0,
    **flags: Any,
) -> Outcome:
    """Test a model on some data.

    \b
    Examples:
      testnet run model.onnx test.csv --target species -m accuracy -m fscore
      testnet run models:resnet test_images --checkpoint best.pt --save new.testnet --report report.html
    """
    metrics, options = metric_names(metric), read_options(flags)
    Options.parse({name: value for name, value in options.items() if name in ScoreKeywords.__annotations__})
    checks.optional(checks.LEVEL)("--interval", interval)
    if target:
        names = list(map(typed, listed(target)))
        options["targets"] = names if len(names) > 1 else names[0]
    net, source = Given.parse("MODEL", model), Given.parse("DATA", data)
    check_files(
        {"MODEL": net.path, "DATA": source.path, "--checkpoint": checkpoint}, {"--save": save, "--report": report}
    )
    keywords = _loaded(net, source, checkpoint, options)
    if (
        metrics
        and not (save or report or interval or by)
        and set(keywords) <= {*_GIVEN, *ScoreKeywords.__annotations__}
    ):
        result = _streamed(metrics, keywords)
    else:
        result = _evaluated(metrics, keywords, save, report, interval, by, seed)
    return Outcome(_presented({**result, "model": model, "data": data}, json))


def _loaded(net: Given, source: Given, checkpoint: Path | None, options: dict[str, Any]) -> dict[str, Any]:
    """Flags win over what a data factory says."""
    with importing_for_good():
        factories = net.find(), source.find()  # first, since they may set torch's environment variables
        from testnet.networks.network import as_network
    network = as_network(net.made(factories[0]))
    if checkpoint is not None:
        from testnet.networks.checkpoints import load_checkpoint

        load_checkpoint(network.module, checkpoint)
    made = data_keywords(source.made(factories[1]), "targets" in options)
    return {"net": network} | respell(source.text, made, [*_GIVEN[1:], *OPTIONS]) | options


def _streamed(metrics: list[str], keywords: dict[str, Any]) -> dict[str, Any]:
    """It keeps no scores, and does not load pandas."""
    from testnet.api.testing import score

    net, data, targets = (keywords.pop(name, None) for name in _GIVEN)
    requests, values, count = score(net, data, targets, metrics, Options.parse(keywords))
    return {"metrics": {each.key: value for each, value in zip(requests, values, strict=True)}, "observations": count}


def _evaluated(
    metrics: list[str] | None,
    keywords: dict[str, Any],
    save: Path | None,
    report: Path | None,
    interval: float | None,
    by: str | None,
    seed: int,
) -> dict[str, Any]:
    with importing_for_good():
        from testnet.api.evaluating import evaluate

    evaluation = evaluate(**keywords)
    overall = evaluation.metrics(metrics, interval=interval, seed=seed)
    result = {"metrics": overall["value"].to_dict(), "observations": len(evaluation)}
    if interval is not None:
        result["intervals"] = dict(zip(overall.index, overall[["low", "high"]].to_numpy().tolist(), strict=True))
    if by is not None:
        result["slices"] = evaluation.metrics(metrics, interval=interval, by=by, seed=seed)
    page = evaluation.to_html(metrics=metrics) if report else ""  # no file is replaced until all the work is done
    if save:
        evaluation.save(save)
    if report:
        write_text(report, page)
    return result


def _presented(result: dict[str, Any], json: bool) -> str:
    slices, bounds = result.get("slices"), result.get("intervals", {})
    if json:
        return as_json(result if slices is None else result | {"slices": records(slices)})
    header = ["metric", "value", *["low", "high"] * bool(bounds)]
    rows = [
        [name, *(f"{each:.6g}" for each in (value, *bounds.get(name, ())))] for name, value in result["metrics"].items()
    ]
    text = aligned(Table(header, rows, [name != "metric" for name in header], ""))
    return text if slices is None else f"{text}\n\n{frame_text(slices)}"
