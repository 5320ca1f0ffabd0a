"""A review in words: as plain text, as Markdown for a pull request, and in the JUnit file."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from harness._metrics import METRICS
from harness._system import write_atomically
from harness._text import counted, markdown_cell, one_line, printable
from harness.errors import BenchFault, ModelFailure
from harness.lab import edit_remarks
from harness.record._gate import INVALID_COUNT, OPPOSITES, Category, Entry, figures_of
from harness.record._result import CHECKED_LESS, SOUND_STATUSES, Result
from harness.record._review import Review

# GitHub refuses a comment of more than 65,536 characters.
_LONGEST_MARKDOWN = 60_000
_LONGEST_MESSAGE = 300


class _Section(NamedTuple):
    title: str
    items: list[tuple[str, list[str]]]
    by_reason: bool = False
    """Whether each item is a reason with its tests, and not a test with its reasons."""


def headline(review: Review) -> str:
    outcomes = review.outcomes
    numbers = {
        "newly fails": outcomes["newly fails"],
        "newly passes": outcomes["newly passes"],
        "regressed": outcomes["regressed"],
        "improved": outcomes["improved"],
        "changed": outcomes["changed"],
        "unchanged": outcomes["unchanged"],
        "new": outcomes["new"],
        "vanished": len(review.vanished),
        "not compared": outcomes["not compared"],
    }
    tally = tally_of(numbers)
    return tally if review.compared else f"nothing could be compared ({tally or 'no results'})"


def tally_of(numbers: Mapping[Any, int]) -> str:
    """Such as "2 newly fail, 1 slower"."""
    plurals = {"newly fails": "newly fail", "newly passes": "newly pass"}
    return ", ".join(counted(n, word, plurals.get(word, word)) for word, n in numbers.items() if n)


def edits_in(review: Review) -> list[str]:
    return edit_remarks(result.origin.versions for result, _ in review.entries)


def _against(review: Review) -> str:
    if not review.against:
        return "There is nothing to compare it with"
    return f"Against {review.against}: {headline(review)}"


def as_text(review: Review, *, most: int | None = None, failures: bool = True) -> str:
    """`most` bounds the length of each list."""
    sections = _sections(review, failures=failures)
    lines = (line for section in sections for line in _section_lines(section, most))
    return "\n".join([one_line(_against(review)), *lines])


def cause_lines(review: Review, most: int | None) -> list[str]:
    return list(_section_lines(_causes(review), most))


def _section_lines(section: _Section, most: int | None) -> Iterator[str]:
    title, items, _ = section
    if items:
        yield one_line(f"{title} ({len(items):,}):")
    for name, details in items[:most]:
        yield f"  {one_line(name)}"
        yield from (f"      {one_line(line)}" for line in details)
    if most is not None and len(items) > most:
        yield f"  and {len(items) - most:,} more"


def as_markdown(review: Review, boards: int = 1) -> str:
    """The review as Markdown. It takes its share of a comment that has so many `boards`."""
    verdict = ", ".join(review.troubles()) or "all is well"
    if weak := {result.test for result in review.checked_less()}:
        verdict += f" ({counted(len(weak), 'test')} {CHECKED_LESS})"
    board = next((b.name for b in review.run.night if b.run == review.run.uid), review.run.board)
    lines = [
        f"### {markdown_cell(board)}: {markdown_cell(verdict)}",
        "",
        markdown_cell(
            " ".join([f"This is {review.run.label}. {_against(review)}.", *edits_in(review)])
        ),
    ]
    room = _LONGEST_MARKDOWN // boards
    for title, items, by_reason in _sections(review, failures=True):
        lines += ["", f"**{markdown_cell(title)} ({len(items):,})**", ""]
        explained = any(details for _, details in items)
        lines += ["| Test | What and why |", "|---|---|"] if explained else ["| Test |", "|---|"]
        for shown, (name, details) in enumerate(items):
            if by_reason:
                name, details = details[0], [name]
            why = f" {'<br>'.join(map(markdown_cell, details))} |" if explained else ""
            row = f"| {markdown_cell(name)} |{why}"
            if len(row) > room / 2:
                lines += ["", f"And {counted(len(items) - shown, 'more test')}."]
                break
            room -= len(row) + 1
            lines.append(row)
    for line in advice(review):
        lines += ["", markdown_cell(line)]
    return "\n".join(lines)


def night_as_markdown(reviews: Sequence[Review]) -> str:
    """A night on several boards begins with its verdict."""
    first = reviews[0]
    heading = [f"## {markdown_cell(first.verdict)}"] if first.run.night else []
    return "\n\n".join([*heading, *(as_markdown(each, len(reviews)) for each in reviews)])


def advice(review: Review) -> list[str]:
    """What to do about the troubles that no failing test explains."""
    run, escaped = review.run, review.escaped()
    if review.strict and not review.is_against_baseline:
        return []
    own_file = f"baseline-{run.board}.toml"
    others = {how.reference.source.board for _, how in escaped if how.reference} - {run.board}
    if others:
        return [
            f"That baseline is for {min(others)}. Keep one for each board: "
            f"`{_baseline_command(review, own_file)}`."
        ]
    file = review.baseline_file or ("baseline.toml" if review.is_against_baseline else own_file)
    accept = f"`{_baseline_command(review, file)} --prune`"
    if review.strict and escaped:
        return [
            "What passed before must still be compared. Restore what is named above, or accept "
            f"this run with {accept}."
        ]
    regressed = [] if review.strict or run.is_plain else review.changes("regressed")
    if any(Entry(*each).has_other_conditions for each in escaped):
        return [f"If the board is meant to run in this way now, accept this run: {accept}."]
    if review.counts_vanished and (review.vanished or escaped):
        also = ", and the rest to be worse" if regressed else ""
        return [f"If those results are meant to be gone{also}, accept that: {accept}."]
    if regressed:
        # Only --prune accepts a test that was skipped or is expected to fail.
        if all(result.status in SOUND_STATUSES for result, _ in regressed):
            accept = f"`{_baseline_command(review, file)}`"
        return [f"A regression stays red until it is gone, or until you accept it: {accept}."]
    return []


def _baseline_command(review: Review, file: str) -> str:
    words = ["et-hil", "baseline", "--run", str(review.run.number), "--out", file]
    if review.results_folder and Path(review.results_folder) != Path("hil-results").absolute():
        words += ["--results", review.results_folder]
    return printable(shlex.join(words))


def raise_if_worse(entries: Sequence[Entry], baseline_file: str) -> None:
    """The gate's rule for one test. Without a file, it was compared with earlier runs."""
    __tracebackhide__ = True
    lines = []
    for result, comparison in entries:
        if comparison and comparison.outcome == "regressed":
            label = f"{result.model} (call {result.part}): " * (len(entries) > 1)
            first, *others = map(one_line, comparison.explanation())
            lines += [label + first, *(f"  {line}" for line in others)]
    if lines and baseline_file:
        raise ModelFailure(
            "Worse than the baseline: " + "\n".join(lines),
            hint=f"If this is intended, accept it with `et-hil baseline --out {baseline_file} "
            "--test NAME`.",
        ).because(kind="regression", culprit="unknown", stage="compare")
    if lines:
        raise ModelFailure(
            "Worse than in earlier runs: " + "\n".join(lines),
            hint="If this is intended, accept it with the command that ends this run's summary.",
        ).because(kind="regression", culprit="unknown", stage="compare")
    if any(how and how.reference and result.count_is_invalid for result, how in entries):
        raise BenchFault(
            f"This test cannot be gated: {INVALID_COUNT}.",
            hint="Check that nothing else, such as a debugger, stops or resets the counter.",
        )


def first_line(message: str) -> str:
    return message.partition("\n")[0][:_LONGEST_MESSAGE]


def _sections(review: Review, *, failures: bool) -> list[_Section]:
    return [section for section in _all_sections(review, failures) if section.items]


def _all_sections(review: Review, failures: bool) -> Iterator[_Section]:
    failed = review.tests("failed")
    newly = [each for each in failed if each.result.test in review.turned]
    # Where the failures were shown already, their names are enough.
    yield _failures("Newly fails", newly) if failures else _turned(review, "newly fails")
    yield from (_gated(review, category) for category in OPPOSITES)
    if failures:
        yield _causes(review)
        yield _failures(
            "Failed", [each for each in failed if each.result.test not in review.turned]
        )
        yield _failures("Bench faults", review.tests("bench fault"))
    yield _turned(review, "newly passes")
    yield from (_gated(review, category) for category in OPPOSITES.values())
    yield _Section(
        "Moved, within the threshold", [(name, [move]) for name, move in review.small_moves()]
    )
    yield _Section(
        "Changed in size or kernels",
        [(new.name, how.explanation()) for new, how in review.changes("changed")],
    )
    added = [new for new, _ in review.changes("new") if new.test not in review.turned]
    yield _Section("New", [(new.name, [figures_of(new)]) for new in added])
    yield _Section(
        "No number", [(result.name, result.undefined_metrics) for result in review.undefined()]
    )
    if failures:
        yield _caveats(review)
    yield _Section("Vanished", [(name, []) for name in review.vanished])
    yield _Section(
        "Not compared, in whole or in part",
        [(reason, [_first_of(names)]) for reason, names in review.unchecked().items()],
        by_reason=True,
    )


def _failures(title: str, entries: Sequence[Entry]) -> _Section:
    items = [
        (result.name, [first_line(result.message), *(how.explanation() if how else ())])
        for result, how in entries
    ]
    return _Section(title, items)


def _turned(review: Review, category: Category) -> _Section:
    tests = (test for test, turn in review.turned.items() if turn == category)
    return _Section(category.capitalize(), [(test, []) for test in tests])


def _gated(review: Review, category: Category) -> _Section:
    items = [(new.name, how.explanation(category)) for new, how in review.in_category(category)]
    return _Section(category.capitalize(), items)


def _caveats(review: Review) -> _Section:
    items = [(result.name, result.caveats) for result in review.checked_less()]
    return _Section(f"Passed, but {CHECKED_LESS}", items)


def _causes(review: Review) -> _Section:
    """The section that groups failures by cause. A single failure needs none."""
    groups = review.failures_by_cause()
    total = sum(len(group.entries) for group in groups)
    items = [
        (
            f"{counted(len(group.entries), 'test')}: {group.title}",
            [_first_of([result.test for result, _ in group.entries])],
        )
        for group in groups
    ]
    return _Section(f"Causes of {total:,} failures", items if total > 1 else [], by_reason=True)


def _first_of(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"{names[0]} and {len(names) - 1:,} more"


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
