"""`et-hil fuzz`."""

from __future__ import annotations

import argparse
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness._options import add_flags, from_flags
from harness.cli._options import add_board_arguments, board_from, default_flow
from harness.errors import BenchFault, ModelFailure

HELP = "check generated graphs, and write a small test for each cause of failures"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    from harness.fuzz import FuzzOptions

    add_flags(parser, FuzzOptions)
    parser.add_argument(
        "--markdown", action="store_true", help="print Markdown, for a pull request"
    )
    add_board_arguments(parser)
    # Each side's workers take the ExecuTorch that its lab file names.
    parser.set_defaults(compiles_in_workers=True)


@contextmanager
def refusing() -> Iterator[None]:
    """Status 1 stands for a finding, so a request that cannot be met must end with 2."""
    try:
        yield
    except ModelFailure as error:
        raise BenchFault(error.message, hint=error.hint) from error


def execute(args: argparse.Namespace) -> int:
    from harness.flows import load_conftest
    from harness.fuzz import FuzzOptions, fuzz

    # It may patch the compiler, also for a flow that is built in.
    load_conftest(Path.cwd())
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with refusing(), board_from(args) as board:
        flow = default_flow(args, None, board.benches[0].type)
        options = FuzzOptions(**{"flow": flow, **from_flags(args, FuzzOptions)})
        report = fuzz(board, options, project=[Path.cwd()])
    print(report.as_markdown() if args.markdown else report)
    report.raise_on_new_causes()
    return 0
