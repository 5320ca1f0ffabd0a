"""The figures and the verdict in pytest's JUnit file."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from harness._metrics import METRICS
from harness._system import write_atomically
from harness._text import printable
from harness.record._describe import as_text
from harness.record._result import Result
from harness.record._review import Review


def junit_properties(result: Result) -> Iterator[tuple[str, str]]:
    values = _figures(result) | {"model": result.model or None, "flow": result.flow or None}
    if result.cause:
        values |= {f"cause.{name}": value for name, value in result.cause.known().items()}
    values["replay"] = result.replay or None
    values["checked_less"] = "; ".join(result.caveats) or None
    prefix = "hil." if result.part == 1 else f"hil.{result.part}."
    for name, value in values.items():
        if value is not None:
            yield prefix + name, str(value)


def _figures(result: Result) -> dict[str, object]:
    if result.conditions is None:
        return {}
    return {
        "board": result.conditions.board,
        "count": "invalid" if result.count_is_invalid else result.count,
        "unit": result.conditions.unit,
        "clock_hz": result.conditions.clock_hz or None,
        "stand_in": result.origin.stand_in or None,
        "error": result.error,
        "error_unit": result.error_unit or None,
        "memory_bytes": sum(result.memory.values()),
        "resends": result.resends or None,
        "recoveries": len(result.recoveries) or None,
        **{name: result.metrics.get(name) for name in METRICS},
        **{f"version.{name}": version for name, version in result.origin.versions.items()},
    }


def add_to_junit(path: Path, review: Review, *, tests_too: bool) -> None:
    """Adds the suite's properties, and with `tests_too` each test's under the test's name."""
    root = ElementTree.parse(path).getroot()
    suite = next(root.iter("testsuite"))
    if (properties := suite.find("properties")) is None:
        suite.insert(0, properties := ElementTree.Element("properties"))
    for name, value in _suite_properties(review, tests_too):
        ElementTree.SubElement(properties, "property", name=name, value=value)
    if review.troubles():
        require_failure(suite, review.verdict, printable(as_text(review)))
    write_atomically(path, ElementTree.tostring(root, "utf-8", xml_declaration=True))


def require_failure(suite: ElementTree.Element, verdict: str, details: str = "") -> None:
    """CI servers look only at the cases, so a bad night in which none failed gets a failing one."""
    if suite.find("testcase/failure") is None and suite.find("testcase/error") is None:
        case = ElementTree.SubElement(suite, "testcase", classname="hil", name="verdict", time="0")
        ElementTree.SubElement(case, "failure", message=verdict).text = details
        for counter in ("tests", "failures"):
            suite.set(counter, str(int(suite.get(counter, "0")) + 1))


def _suite_properties(review: Review, tests_too: bool) -> Iterator[tuple[str, str]]:
    run, results = review.run, [entry.result for entry in review.entries]
    yield from {"hil.board": run.board, "hil.run": run.uid, "hil.commit": run.commit}.items()
    yield "hil.verdict", review.verdict
    if weak := {result.test for result in review.checked_less()}:
        yield "hil.tests_checked_less", str(len(weak))
    versions: dict[str, set[str]] = {}
    for result in results:
        for name, version in result.origin.versions.items():
            versions.setdefault(name, set()).add(version)
    for name, seen in sorted(versions.items()):
        yield f"hil.version.{name}", ", ".join(sorted(seen))
    for result in results if tests_too else ():
        for name, value in junit_properties(result):
            if ".version." not in name:
                yield f"{result.test} {name}", value
