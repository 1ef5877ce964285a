"""A record as a file. docs/evaluate.md describes the format."""

from dataclasses import asdict
from typing import Any

from testnet.analysis.description import Description
from testnet.analysis.measured import Measured
from testnet.analysis.quantities import usual_statistics
from testnet.analysis.record import CLASSIFICATION, TASKS, Condensed, Raw, Record
from testnet.core import checks
from testnet.core.archive import read_archive, write_archive
from testnet.core.cutting import Block, Targets
from testnet.core.writing import PathLike
from testnet.metrics.reading import Reading

KIND, VERSION = "evaluation", 1


def _raw_content(raw: Raw) -> dict[str, Any]:
    blocks = [
        {"outputs": block.outputs, "positions": block.positions, "shape": shape, "targets": vars(block.targets)}
        for block, shape in zip(raw.blocks, raw.shapes, strict=True)
    ]
    return {"blocks": blocks, "channel": raw.channel}


def _condensed_content(kept: Condensed, record: Record) -> dict[str, Any]:
    usual = usual_statistics(record.reading, record.classifies)
    fields = ("values", "observations", "are_totals", "weights")
    return {
        "rows": {
            name: {field: getattr(kept.rows[each], field) for field in fields}
            for name, each in usual.items()
            if each in kept.rows
        },
        "overall": {name: kept.overall[each] for name, each in usual.items() if each in kept.overall},
        "sizes": kept.sizes,
        "fingerprints": kept.fingerprints,
    }


def save(record: Record, path: PathLike) -> None:
    kept, description = record.kept, record.description
    content = {
        "task": record.task,
        "reading": asdict(record.reading),
        "kept": _raw_content(kept) if isinstance(kept, Raw) else _condensed_content(kept, record),
        "weights": record.weights,
        "description": {"frame": description.frame, "roles": description.roles, "metadata": description.metadata},
        "thumbnails": list(record.thumbnails.items()),
        "info": record.info,
    }
    write_archive(path, KIND, VERSION, content)


def _tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}


def _build(content: dict[str, Any]) -> Record:
    task, reading, given = (
        checks.one_of(*TASKS)("task", content["task"]),
        Reading(**_tuples(content["reading"])),
        content["kept"],
    )
    kept: Raw | Condensed
    if "blocks" in given:
        blocks = [
            Block(each["outputs"], Targets(**each["targets"]), each["positions"], None) for each in given["blocks"]
        ]
        kept = Raw(blocks, [tuple(each["shape"]) for each in given["blocks"]], given["channel"])
    else:
        usual = usual_statistics(reading, task in CLASSIFICATION)
        rows = {usual[name]: Measured(usual[name], **_tuples(fields)) for name, fields in given["rows"].items()}
        overall = {usual[name]: total for name, total in given["overall"].items()}
        kept = Condensed(rows, overall, given["sizes"], given["fingerprints"])
    description = Description(**_tuples(content["description"]))
    record = Record(task, reading, kept, content["weights"], description, dict(content["thumbnails"]), content["info"])
    if not len(record.members):
        raise ValueError("it has no scored observation")
    return record


def load(path: PathLike) -> Record:
    return read_archive(path, KIND, VERSION, _build)
