"""`et-hil nightly`."""

from __future__ import annotations

import argparse
import os
import shlex
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from harness._text import printable, split_option
from harness.cli._night_files import (
    JUNIT,
    REPORT,
    folder_of,
    remove_files,
    write_for_board,
    write_for_night,
)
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
# In an argument, it stands for the name of each board in turn.
_BOARD = "{board}"
_BENCH_FAULT = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "arguments",
        nargs="*",
        metavar="-- PYTEST_ARGUMENT",
        help="such as: -- --board rt700 --baseline baseline.toml --results DIR; "
        "--board may be repeated",
    )


def execute(args: argparse.Namespace) -> int:
    ours = argparse.ArgumentParser(prog="et-hil nightly --", add_help=False, allow_abbrev=False)
    add_results_argument(ours)
    options, arguments = ours.parse_known_args(args.arguments)
    folder: Path = options.results.expanduser()
    boards, arguments = split_option("--board", arguments)
    baselines, _ = split_option("--baseline", arguments)
    if len(boards) > 1 and not all(_BOARD in each for each in baselines):
        raise BenchFault(
            f"A baseline is for one board, and this night has {len(boards)}.",
            hint=f"Write it as --baseline baseline-{_BOARD}.toml, with a file for each board.",
        )
    boards = boards or [""]
    for each in (folder, *(folder_of(folder, board) for board in boards)):
        remove_files(each)
    status, troubles = 0, {board: ["it was not run"] for board in boards}
    stopped = threading.Event()
    for board in boards:
        ended, troubles[board] = _night_on(board, folder, arguments, stopped)
        status = status or ended
        if stopped.is_set():
            break
    verdict = _verdict(troubles)
    write_for_night(folder, troubles, verdict)
    print(f"Wrote {folder / REPORT}. {verdict}." if (folder / REPORT).exists() else f"{verdict}.")
    # A test that ends the process with status 0 leaves pytest no say.
    return status or int(any(troubles.values()))


def _night_on(
    board: str, folder: Path, arguments: list[str], stopped: threading.Event
) -> tuple[int, list[str]]:
    """The exit status of pytest, and the troubles."""
    junit = f"--junitxml={folder_of(folder, board) / JUNIT}"
    if board:
        arguments = [f"--board={board}", *(each.replace(_BOARD, board) for each in arguments)]
    earlier = {run.uid for run in _runs(folder)}
    status = _pytest([*_OPTIONS, f"--results={folder}", junit, *arguments], stopped)
    try:
        # Another pytest may have written here meanwhile; tonight's run names tonight's JUnit file.
        own = printable(shlex.quote(junit))
        if runs := [r for r in _runs(folder) if r.uid not in earlier and own in r.arguments]:
            return status, write_for_board(folder, board, runs[0]).troubles()
        return status or _BENCH_FAULT, ["pytest ended before it began a run, so there is no report"]
    except HarnessError as error:
        print(error, file=sys.stderr)
        return status or _BENCH_FAULT, ["its report could not be made"]


def _verdict(troubles: Mapping[str, list[str]]) -> str:
    bad = {board: ", ".join(own) for board, own in troubles.items() if own}
    if len(troubles) == 1:
        return "Not a good night: " + "".join(bad.values()) if bad else "A good night"
    if bad:
        return "Not a good night: " + "; ".join(f"on {b}, {own}" for b, own in bad.items())
    return f"A good night on {' and '.join(troubles)}"


def _runs(folder: Path) -> list[RunRecord]:
    from harness.record import History

    with History(folder, write=not History.exists(folder)) as history:
        return history.runs()


def _pytest(arguments: list[str], stopped: threading.Event) -> int:
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        # Stay for the report. Ctrl-C reaches pytest by itself, and a SIGTERM is handed on as one.
        # This is set first, or pytest would inherit a background job's ignored SIGINT.
        signal.signal(signal.SIGINT, lambda *_: stopped.set())
        # The workers have the cores already, and PyTorch's threads would only contend for them.
        variables = {"OMP_NUM_THREADS": "1", **os.environ}
        command = [sys.executable, "-m", "pytest", *arguments]
        with subprocess.Popen(command, env=variables) as process:

            def hand_on(*_: object) -> None:
                stopped.set()
                process.send_signal(signal.SIGINT)

            signal.signal(signal.SIGTERM, hand_on)
            status = process.wait()
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    return status if status >= 0 else 128 - status
