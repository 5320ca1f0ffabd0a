"""`et-hil nightly`."""

from __future__ import annotations

import argparse
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from harness.cli._results import add_results_argument
from harness.errors import BenchFault, HarnessError

if TYPE_CHECKING:
    from harness.record import RunRecord

HELP = "run pytest for a night, then write the report whatever happened; exit with its verdict"

_OPTIONS = (
    "--require-board",
    "--hil-profile",
    "--hil-sanitize",
    "--gate-history",
    "--hil-all-cores",
    "--hil-audit-cache",
)
_PRODUCTS = ("junit.xml", "report.html", "summary.md")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "arguments",
        nargs="*",
        metavar="-- PYTEST_ARGUMENT",
        help="such as: -- --board rt700 --baseline baseline.toml --results DIR",
    )


def execute(args: argparse.Namespace) -> int:
    ours = argparse.ArgumentParser(prog="et-hil nightly --", add_help=False, allow_abbrev=False)
    add_results_argument(ours)
    options, arguments = ours.parse_known_args(args.arguments)
    folder: Path = options.results.expanduser()
    junit, report, summary = (folder / name for name in _PRODUCTS)

    earlier = {run.uid for run in _runs(folder)}
    # Last night's files must not pass for tonight's. The history can make its report again.
    for product in (junit, report, summary):
        product.unlink(missing_ok=True)
    own = [*_OPTIONS, f"--results={folder}", f"--junitxml={junit}"]
    status = _pytest([*own, *arguments])
    try:
        # Another pytest may have written here meanwhile; tonight's run names tonight's JUnit file.
        runs = [r for r in _runs(folder) if r.uid not in earlier and junit.name in r.arguments]
        if not runs:
            raise BenchFault("pytest ended before it began a run, so there is no report.")
        # A test that ends the process with status 0 leaves pytest no say.
        is_bad = _publish(folder, runs[0], report, summary)
        status = status or int(is_bad)
    except HarnessError as error:
        if not status:
            raise
        print(error, file=sys.stderr)
    return status


def _runs(folder: Path) -> list[RunRecord]:
    from harness.record import History

    with History(folder, write=not History.exists(folder)) as history:
        return history.runs()


def _pytest(arguments: list[str]) -> int:
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        # Stay for the report. Ctrl-C reaches pytest by itself, and a SIGTERM is handed on as one.
        # This is set first, or pytest would inherit a background job's ignored SIGINT.
        signal.signal(signal.SIGINT, lambda *_: None)
        # The workers have the cores already, and PyTorch's threads would only contend for them.
        variables = {"OMP_NUM_THREADS": "1", **os.environ}
        command = [sys.executable, "-m", "pytest", *arguments]
        with subprocess.Popen(command, env=variables) as process:
            signal.signal(signal.SIGTERM, lambda *_: process.send_signal(signal.SIGINT))
            status = process.wait()
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    return status if status >= 0 else 128 - status


def _publish(folder: Path, run: RunRecord, report: Path, summary: Path) -> bool:
    from harness._system import write_atomically
    from harness.record import History, as_markdown, write_report

    with History(folder) as history:
        found = write_report(report, history, run)
    write_atomically(summary, f"{as_markdown(found)}\n".encode())
    print(f"Wrote {report}. {found.verdict}.")
    return bool(found.troubles())
