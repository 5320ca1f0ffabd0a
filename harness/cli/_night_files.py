"""The JUnit file, report and summary of a night: for each board, and for all its boards."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING
from xml.etree import ElementTree

from harness._system import write_atomically
from harness._text import markdown_cell

if TYPE_CHECKING:
    from harness.record import Review, RunRecord

JUNIT, REPORT, SUMMARY = "junit.xml", "report.html", "summary.md"


def folder_of(results: Path, board: str) -> Path:
    """`board` is as the command line has it, which may be a folder, or nothing."""
    return results / "boards" / (re.sub(r"[^\w.-]+", "-", board).strip(".-") or "default")


def remove_files(folder: Path) -> None:
    """Last night's must not pass for tonight's. The history can make its report again."""
    for name in (JUNIT, REPORT, SUMMARY):
        (folder / name).unlink(missing_ok=True)


def write_for_board(results: Path, board: str, run: RunRecord) -> Review:
    from harness.record import History, as_markdown, write_report

    folder = folder_of(results, board)
    with History(results) as history:
        found = write_report(folder / REPORT, history, run)
    write_atomically(folder / SUMMARY, f"{as_markdown(found)}\n".encode())
    return found


def write_for_night(results: Path, troubles: Mapping[str, list[str]], verdict: str) -> None:
    """`troubles` are by board. The report is that of the first board that has any."""
    folders = {board: folder_of(results, board) for board in troubles}
    several = len(folders) > 1

    def contents(name: str) -> dict[str, bytes]:
        files = {board: folder / name for board, folder in folders.items()}
        return {board: file.read_bytes() for board, file in files.items() if file.exists()}

    if reports := contents(REPORT):
        worst = next((board for board in reports if troubles[board]), next(iter(reports)))
        write_atomically(results / REPORT, reports[worst])
    summaries = list(contents(SUMMARY).values())
    if several:
        summaries.insert(0, f"## {markdown_cell(verdict)}\n".encode())
    if summaries:
        write_atomically(results / SUMMARY, b"\n".join(summaries))
    suites = contents(JUNIT)
    if several:
        write_atomically(results / JUNIT, _joined(suites, troubles))
    elif suites:
        write_atomically(results / JUNIT, *suites.values())


def _joined(files: Mapping[str, bytes], troubles: Mapping[str, list[str]]) -> bytes:
    """A suite for each board. CI servers know a test by its class, so the board is put in that."""
    root = ElementTree.Element("testsuites")
    for board, own in troubles.items():
        if board in files:
            suite = next(ElementTree.fromstring(files[board]).iter("testsuite"))
        else:
            suite = ElementTree.Element("testsuite", tests="1", failures=str(int(bool(own))))
            case = ElementTree.SubElement(suite, "testcase", classname="hil", name="verdict")
            if own:
                ElementTree.SubElement(case, "failure", message=", ".join(own))
        suite.set("name", board)
        for case in suite.iter("testcase"):
            case.set("classname", f"{board}.{case.get('classname')}")
        root.append(suite)
    content: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return content
