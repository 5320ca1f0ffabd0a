"""`et-hil nightly`."""

from __future__ import annotations

import argparse
import os
import shlex
import signal
import subprocess
import sys
import threading
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from harness._text import printable, split_option
from harness.cli._night_files import (
    JUNIT,
    REPORT,
    begin_files,
    file_name,
    folder_of,
    junit_suite,
    write_for_board,
    write_for_night,
)
from harness.cli._results import add_results_argument
from harness.errors import BenchFault, HarnessError

if TYPE_CHECKING:
    from harness.record import BoardOfNight, Review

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
_NO_TESTS = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "arguments",
        nargs="*",
        metavar="-- PYTEST_ARGUMENT",
        help="such as: -- --board rt700 --baseline baseline.toml --results DIR; "
        "--board may be repeated",
    )


def execute(args: argparse.Namespace) -> int:
    from harness.record import BoardOfNight, verdict_on

    ours = argparse.ArgumentParser(prog="et-hil nightly --", add_help=False, allow_abbrev=False)
    add_results_argument(ours)
    options, arguments = ours.parse_known_args(args.arguments)
    boards, arguments = split_option("--board", arguments)
    _check_boards(boards, [str(options.results), *arguments])
    folders = {
        board: Path(str(options.results).replace(_BOARD, file_name(board))).expanduser()
        for board in boards or [""]
    }
    for board, folder in folders.items():
        begin_files(folder, board)
    night = {board: BoardOfNight(board, "", ("it was not run",)) for board in folders}
    reviews: dict[str, Review] = {}
    status, stopped = 0, threading.Event()
    for board, folder in folders.items():
        try:
            reviews[board] = found = _night_on(board, folder, arguments, stopped)
            night[board] = BoardOfNight(board, found.run.uid, tuple(found.troubles()))
            status = status or found.run.exit_status or 0
        except HarnessError as error:
            print(error, file=sys.stderr)
            night[board] = BoardOfNight(board, "", ("its history cannot be used",))
            status = status or _BENCH_FAULT
        if len(night) > 1:
            reviews = {name: _join(each, night.values()) for name, each in reviews.items()}
        if stopped.is_set():
            break
    troubles = {board: each.troubles for board, each in night.items()}
    verdict = verdict_on(troubles, "night", naming_boards=len(night) > 1)
    suites = {board: junit_suite(folder, board) for board, folder in folders.items()}
    for board, folder in folders.items():
        write_for_board(folder, night[board], suites[board], reviews.get(board))
    for folder in dict.fromkeys(folders.values()):
        write_for_night(folder, suites, list(reviews.values()), verdict)
    reports = [str(folder / REPORT) for folder in dict.fromkeys(folders.values())]
    print(f"Wrote {' and '.join(reports)}. {verdict}." if reviews else f"{verdict}.")
    # A test that ends the process with status 0 leaves pytest no say.
    return status or int(any(troubles.values()))


def _check_boards(boards: Sequence[str], arguments: Sequence[str]) -> None:
    baselines, _ = split_option("--baseline", arguments)
    if len(boards) > 1 and not all(_BOARD in each for each in baselines):
        raise BenchFault(
            f"A baseline is for one board, and this night has {len(boards)}.",
            hint=f"Write it as --baseline baseline-{_BOARD}.toml, with a file for each board.",
        )
    if not boards and (unfilled := [each for each in arguments if _BOARD in each]):
        raise BenchFault(
            f"{unfilled[0]} has {_BOARD} in it, and the command line names no board.",
            hint="Add --board NAME after the `--`.",
        )


def _night_on(board: str, folder: Path, arguments: list[str], stopped: threading.Event) -> Review:
    """Runs pytest. The history has a run for it afterwards, with the status that it ended with."""
    from harness.record import History, finish_run, new_run, review_of

    junit = f"--junitxml={folder_of(folder, board) / JUNIT}"
    arguments = [each.replace(_BOARD, board) for each in arguments]
    arguments = [*_OPTIONS, f"--results={folder}", junit, *arguments]
    if board:
        arguments.insert(0, f"--board={board}")
    with History(folder, write=not History.exists(folder)) as history:
        earlier = {run.uid for run in history.runs()}
    status = _pytest(arguments, stopped)
    with History(folder, write=True) as history:
        # Another pytest may have written here meanwhile; tonight's run names tonight's JUnit file.
        own = printable(shlex.quote(junit))
        run = next((r for r in history.runs() if r.uid not in earlier and own in r.arguments), None)
        if run is None:
            # Without a run, last night's verdict would stand for tonight's.
            run = new_run(board or "native", project=Path.cwd(), arguments=shlex.join(arguments))
            run = history.save_run(replace(run, is_night=True, cut_short=True))
            return finish_run(history, run, status or _NO_TESTS)
        if status and not run.exit_status:
            # pytest was killed, or another plugin failed it after the verdict.
            found = review_of(history, replace(run, exit_status=status))
            run = history.save_run(replace(found.run, troubles=tuple(found.troubles())))
        return review_of(history, run)


def _join(found: Review, night: Iterable[BoardOfNight]) -> Review:
    """Records with a board's run how the others have fared so far."""
    from harness.record import History

    with History(found.results_folder, write=True) as history:
        run = replace(history.find(found.run.uid), night=tuple(night))
        return replace(found, run=history.save_run(run))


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
