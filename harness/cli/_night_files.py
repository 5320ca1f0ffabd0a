"""The JUnit file, report and summary of a night: for each board, and for all its boards."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING
from xml.etree import ElementTree

from harness._system import OutFolder
from harness._text import one_line

if TYPE_CHECKING:
    from harness.record import BoardOfNight, Review

JUNIT, REPORT, SUMMARY = "junit.xml", "report.html", "summary.md"
_BOARDS = "boards"
_UNFINISHED = "Not a good night: it did not reach its end"


def file_name(board: str) -> str:
    """`board` is as the command line has it, which may be a folder, or nothing."""
    return re.sub(r"[^\w.-]+", "-", board).strip(".-") or "default"


def folder_of(results: Path, board: str) -> Path:
    return results / _BOARDS / file_name(board)


def write_files(folder: OutFolder, files: Mapping[str, bytes], remove: Sequence[str] = ()) -> None:
    """Says which files of the user's were in the way."""
    for path in folder.write(files, remove=remove):
        print(one_line(f"A file that et-hil did not write, or that changed since, is now {path}."))


def begin_files(results: Path, board: str) -> None:
    """Last night's must not pass for tonight's, even if this process is killed.

    It also clears the place where pytest will write its JUnit file.
    """
    from harness.record import require_failure

    if (results / _BOARDS).is_file():
        _write(results, {_BOARDS: b""})
        _write(results, {}, [_BOARDS])
    suite = ElementTree.Element("testsuite")
    require_failure(suite, _UNFINISHED)
    for folder in (results, folder_of(results, board)):
        _write(folder, {JUNIT: _junit([suite])}, [REPORT, SUMMARY])


def junit_suite(results: Path, board: str) -> ElementTree.Element:
    """The one that pytest wrote, or else an empty one."""
    file = folder_of(results, board) / JUNIT
    # While the file is the harness's own, it is the one from `begin_files`.
    if JUNIT not in OutFolder(file.parent).own():
        with suppress(OSError, ElementTree.ParseError):
            suite = next(ElementTree.parse(file).iter("testsuite"))
            _write(file.parent, {JUNIT: file.read_bytes()})
            return suite
    return ElementTree.Element("testsuite", tests="0", failures="0")


def write_for_board(
    results: Path, board: BoardOfNight, suite: ElementTree.Element, found: Review | None
) -> None:
    from harness.record import require_failure, verdict_on

    verdict = verdict_on({board.name: board.troubles}, "night", naming_boards=False)
    _set_verdict(suite, verdict)
    if board.troubles:
        require_failure(suite, verdict)
    files = {JUNIT: _junit([suite])}
    if found:
        files |= _pages([replace(found, is_alone=True)])
    _write(folder_of(results, board.name), files)


def write_for_night(
    results: Path,
    suites: Mapping[str, ElementTree.Element],
    reviews: Sequence[Review],
    verdict: str,
) -> None:
    """`suites` are by board. The report is of the first review that has troubles."""
    if len(suites) > 1:
        suites = {board: _of_board(suite, board, verdict) for board, suite in suites.items()}
    files = {JUNIT: _junit(list(suites.values()))}
    if reviews:
        files |= _pages(sorted(reviews, key=lambda each: not each.troubles()))
    _write(results, files)


def _write(folder: Path, files: Mapping[str, bytes], remove: Sequence[str] = ()) -> None:
    write_files(OutFolder(folder, set_aside=True), files, remove)


def _pages(reviews: Sequence[Review]) -> dict[str, bytes]:
    from harness.record import History, night_as_markdown, report_page

    with History(reviews[0].results_folder) as history:
        report = report_page(history, reviews[0])
    return {REPORT: report, SUMMARY: f"{night_as_markdown(reviews)}\n".encode()}


def _of_board(suite: ElementTree.Element, board: str, verdict: str) -> ElementTree.Element:
    """CI servers know a test by its class, so the board is put in that."""
    suite = deepcopy(suite)
    suite.set("name", board)
    for case in suite.iter("testcase"):
        case.set("classname", f"{board}.{case.get('classname')}")
    _set_verdict(suite, verdict)
    return suite


def _set_verdict(suite: ElementTree.Element, verdict: str) -> None:
    for each in suite.findall("properties/property[@name='hil.verdict']"):
        each.set("value", verdict)


def _junit(suites: Sequence[ElementTree.Element]) -> bytes:
    root = ElementTree.Element("testsuites")
    root.extend(suites)
    content: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return content
