"""``testnet run``."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from testnet.cli.factories import Named, data_keywords
from testnet.cli.files import check_files
from testnet.cli.flags import (
    OPTIONS,
    By,
    Json,
    Metrics,
    Outcome,
    Seed,
    columns,
    listed,
    metric_names,
    read_options,
    text_option,
    typed,
    with_options,
)
from testnet.core import checks
from testnet.core.errors import TestnetError, invalid, name_rank
from testnet.core.libraries import importing_for_good
from testnet.core.options import Options, ScoreKeywords
from testnet.core.spelling import respell
from testnet.core.writing import write_text
from testnet.report.plain import aligned, as_json, frame_text, records
from testnet.report.tables import Table

_GIVEN, _SCORING = ("net", "data", "targets"), ScoreKeywords.__annotations__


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
    Options.parse({name: value for name, value in options.items() if name in _SCORING})
    checks.optional(checks.LEVEL)("--interval", interval)
    if target:
        names = list(map(typed, listed(target)))
        options["targets"] = names if len(names) > 1 else names[0]
    net, source = Named.parse("MODEL", model), Named.parse("DATA", data)
    check_files(
        {"MODEL": net.path, "DATA": source.path, "--checkpoint": checkpoint}, {"--save": save, "--report": report}
    )
    # A factory may change the current folder.
    checkpoint, save, report = (each and each.absolute() for each in (checkpoint, save, report))
    try:
        keywords = _loaded(net, source, checkpoint, options)
    except Exception as error:
        # The others are not told, since a factory may be making their group. Torchrun ends them.
        if options.get("distributed") and "RANK" in os.environ:
            name_rank(error, os.environ["RANK"])
        raise
    leads = not keywords.get("distributed") or os.environ.get("RANK", "0") == "0"
    streams = not (save or report or interval or by) and set(keywords) <= {*_GIVEN, *_SCORING}
    with _without_traceback(net):
        if metrics and streams:
            result = _streamed(metrics, keywords)
        else:
            result = _evaluated(metrics, keywords, save, report if leads else None, interval, columns(by), seed)
    return Outcome(_presented({**result, "model": model, "data": data}, json) * leads)


@contextmanager
def _without_traceback(net: Named) -> Iterator[None]:
    """A model from a file has none of the caller's code, so its refusal of the data is one message."""
    try:
        yield
    except Exception as error:
        notes = getattr(error, "__notes__", ())
        if net.module or isinstance(error, TestnetError) or not any("testnet passed" in each for each in notes):
            raise
        raise TestnetError(" ".join([f"{net.text} refuses the data: {error}.", *notes]).replace("\n", " ")) from error


def _saved_classifier(net: Named) -> Any:
    if net.module or not net.path or net.path.is_dir() or net.path.suffix.lower() in (".pt2", ".onnx"):
        return None
    from testnet.classifier import loadmodel
    from testnet.core.archive import archive_kind
    from testnet.networks.loading import CHECKPOINTS

    if net.path.suffix.lower() in CHECKPOINTS and archive_kind(net.path) is None:
        raise invalid("MODEL", "a whole model", f"{net.text}, a checkpoint", "Pass module:factory and --checkpoint.")
    return loadmodel(net.path)


def _loaded(net: Named, source: Named, checkpoint: Path | None, options: dict[str, Any]) -> dict[str, Any]:
    """Flags win over what a data factory says."""
    with importing_for_good():
        factories = net.find(), source.find()  # first, since they may set torch's environment variables
        from testnet.networks.network import as_network
    network = as_network(_saved_classifier(net) or net.made(factories[0]))
    if checkpoint is not None:
        from testnet.networks.checkpoints import load_checkpoint

        load_checkpoint(network.module, checkpoint)
    made = data_keywords(source.made(factories[1]), "targets" in options)
    return {"net": network} | respell(source.text, made, [*_GIVEN[1:], *OPTIONS]) | options


def _streamed(metrics: list[str], keywords: dict[str, Any]) -> dict[str, Any]:
    """It keeps no scores, and does not load pandas."""
    from testnet.api.jobs import team_for
    from testnet.api.testing import score

    net, data, targets = (keywords.pop(name, None) for name in _GIVEN)
    with team_for(keywords) as team:
        requests, values, count = score(team, net, data, targets, metrics, Options.parse(keywords))
    return {"metrics": {each.key: value for each, value in zip(requests, values, strict=True)}, "observations": count}


def _evaluated(
    metrics: list[str] | None,
    keywords: dict[str, Any],
    save: Path | None,
    report: Path | None,
    interval: float | None,
    by: Any,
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
