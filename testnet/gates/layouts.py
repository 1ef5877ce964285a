"""A gate's verdicts for a terminal, for a failed test, and for a pull request."""

from collections.abc import Iterator, Sequence
from textwrap import indent

from testnet.gates.verdicts import Evidence, Verdict, headline
from testnet.report.plain import aligned, escaped, piped
from testnet.report.tables import Table

_USUAL_ROWS, _MOST_ROWS = 30, 1000
_LONGEST_COMMENT = 60_000
"""GitHub refuses one of more than 65,536 characters."""


def _table(verdicts: Sequence[Verdict], most: int) -> tuple[Table, list[str]]:
    """Of each rule with many slices, those that passed are only counted."""
    rows, notes = [], []
    for verdict in sorted(verdicts, key=lambda each: not each.failures):
        others = sum(check.status != "passed" for check in verdict.checks)
        checks, rest = verdict.shown(min(most, max(_USUAL_ROWS, others)))
        notes += [f"{verdict.title}: {rest.lower()}"] * bool(rest)
        for check in checks:
            status = check.status.upper() if check.status == "failed" else check.status
            count = f"{check.count:,}"
            rows.append([status, verdict.title, verdict.place(check), *verdict.figures(check), count, check.note])
    header = ["status", "rule", "slice", "value", "baseline", "change", "count", "note"]
    used = [at for at in range(len(header)) if any(row[at] not in ("", "all") for row in rows)]
    columns = [[row[at] for at in used] for row in [header, *rows]]
    return Table(columns[0], columns[1:], [3 <= at < 7 for at in used], ""), notes


def _evidence(verdicts: Sequence[Verdict]) -> Iterator[tuple[Verdict, Evidence]]:
    for verdict in verdicts:
        if verdict.failures and (evidence := verdict.evidence(verdict.failures)):
            yield verdict, evidence


def as_text(evidence: Evidence | None) -> list[str]:
    return [] if evidence is None else [evidence.caption, indent(aligned(evidence.table), "  ")]


def terminal(verdicts: Sequence[Verdict]) -> str:
    table, notes = _table(verdicts, _MOST_ROWS)
    details = ["\n".join([verdict.title, *as_text(evidence)]) for verdict, evidence in _evidence(verdicts)]
    return "\n\n".join(["\n".join([aligned(table), *notes]), *details, headline(verdicts)])


def failures(verdicts: Sequence[Verdict]) -> str:
    """Its first line is what pytest's summary shows."""
    parts = []
    for verdict in filter(lambda each: each.failures, verdicts):
        checks, rest = verdict.shown(min(len(verdict.failures), _MOST_ROWS))
        lines = [*map(verdict.sentence, checks), *[rest] * bool(rest), *as_text(verdict.evidence(verdict.failures))]
        parts.append(f"Failed: {verdict.title}\n" + indent("\n".join(lines), "  "))
    return "\n\n".join([*parts, headline(verdicts)])


def markdown(verdicts: Sequence[Verdict]) -> str:
    """Rows and details are left out until it fits a comment."""
    details = [
        f"**{escaped(verdict.title)}.** {evidence.caption}\n\n{piped(evidence.table)}"
        for verdict, evidence in _evidence(verdicts)
    ]
    for most in (_MOST_ROWS, 300, 100, 30, 10, 1):
        table, notes = _table(verdicts, most)
        text = "\n\n".join([f"### {headline(verdicts)}", piped(table), *map(escaped, notes), *details[:most]]) + "\n"
        if len(text) <= _LONGEST_COMMENT:
            break
    return text
