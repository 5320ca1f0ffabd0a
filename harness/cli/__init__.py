"""`et-hil`. Each command is a module with HELP, add_arguments and execute, and imports little."""

from __future__ import annotations

import argparse
import importlib
import io
import logging
import sys
from collections.abc import Sequence

from harness._progress import log
from harness.errors import BenchFault, HarnessError

__all__ = ["main"]

_COMMANDS = (
    "doctor",
    "run",
    "render",
    "bench",
    "replay",
    "baseline",
    "compare",
    "report",
    "history",
    "merge",
    "nightly",
)


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 0, or 1 for a model failure, or 2 for a bench fault or a wrong command line."""
    parser = argparse.ArgumentParser(
        prog="et-hil", description="Hardware-in-the-loop tests for ExecuTorch."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in _COMMANDS:
        module = importlib.import_module(f"harness.cli._{name}")
        command = commands.add_parser(name, help=module.HELP, description=module.HELP)
        module.add_arguments(command)
        command.set_defaults(execute=module.execute)
    args = parser.parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Under cron the locale may be ASCII, while names and paths are not.
        sys.stdout.reconfigure(errors="backslashreplace")
    progress = logging.StreamHandler(sys.stderr)
    log.addHandler(progress)
    try:
        return int(args.execute(args))
    except HarnessError as error:
        print(f"et-hil: {error}", file=sys.stderr)
        return 2 if isinstance(error, BenchFault) else 1
    except KeyboardInterrupt:
        return 130
    finally:
        log.removeHandler(progress)
