"""A gate's verdicts as JUnit XML: a suite for each limit, and a case for each slice."""

from collections import Counter
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from testnet.gates.layouts import as_text
from testnet.gates.verdicts import Check, Verdict

_MOST_EXPLAINED = 20
"""So many failures of a suite show their observations."""


def _counts(checks: Sequence[Check]) -> dict[str, str]:
    failures = sum(check.status == "failed" for check in checks)
    return {"tests": str(len(checks)), "failures": str(failures), "errors": "0", "time": "0"}


def document(verdicts: Sequence[Verdict]) -> str:
    root = Element("testsuites", _counts([check for each in verdicts for check in each.checks]), name="testnet")
    seen = Counter[str]()
    for verdict in verdicts:
        skipped = sum(check.status in ("skipped", "inconclusive") for check in verdict.checks)
        suite = SubElement(root, "testsuite", _counts(verdict.checks), name=verdict.title, skipped=str(skipped))
        explained = verdict.failures[:_MOST_EXPLAINED]
        for check in verdict.checks:
            name = verdict.title + f" [{verdict.place(check)}]" * (check.slice is not None)
            seen[name] += 1  # servers merge cases of one name, and could hide a failure
            name += f" ({seen[name]})" * (seen[name] > 1)
            case, sentence = (
                SubElement(suite, "testcase", classname="testnet", name=name, time="0"),
                verdict.sentence(check),
            )
            if check.status == "failed":
                evidence = verdict.evidence([check]) if any(check is each for each in explained) else None
                failure = SubElement(case, "failure", message=sentence, type=verdict.kind)
                failure.text = "\n".join([f"Failed: {verdict.title}", sentence, *as_text(evidence)])
            elif check.status == "passed":
                SubElement(case, "system-out").text = sentence
            else:
                SubElement(case, "skipped", message=f"{check.status}: {sentence}")
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, "unicode")}\n'
