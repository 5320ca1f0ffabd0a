"""`et-hil merge`."""

from __future__ import annotations

import argparse
from contextlib import ExitStack
from pathlib import Path

from harness.cli._results import add_results_argument

HELP = "add other machines' runs to this history; merging twice adds nothing"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", type=Path, metavar="DIR", help="results folders")
    add_results_argument(parser)


def execute(args: argparse.Namespace) -> int:
    from harness._text import counted
    from harness.record import History

    with ExitStack() as stack:
        sources = [stack.enter_context(History(source)) for source in args.sources]
        history = stack.enter_context(History(args.results, write=True))
        for source in sources:
            runs, results = history.merge(source)
            print(f"Added {counted(runs, 'run')}, {counted(results, 'result')} from {source.path}.")
    return 0
