"""`et-hil`. Each command is a module with HELP, add_arguments and execute, and imports little."""

from __future__ import annotations

import argparse
import importlib
import io
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TextIO

from harness._text import remarks, split_option
from harness.cli._progress import showing_progress
from harness.errors import BenchFault, HarnessError

__all__ = ["main"]

_COMMANDS = (
    "doctor",
    "run",
    "render",
    "bench",
    "fuzz",
    "evaluate",
    "size",
    "export",
    "replay",
    "baseline",
    "compare",
    "report",
    "history",
    "merge",
    "nightly",
    "bisect",
)


class _UntilClosed(io.TextIOBase):
    """Drops what `| head` no longer wants, so that the command still ends with its verdict."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
        return len(text)

    def fileno(self) -> int:
        return self._stream.fileno()

    def isatty(self) -> bool:
        return self._stream.isatty()


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 0, or 1 for a model failure, or 2 for a bench fault or a wrong command line."""
    parser = argparse.ArgumentParser(
        prog="et-hil", description="Hardware-in-the-loop tests for ExecuTorch."
    )
    given = list(sys.argv[1:] if arguments is None else arguments)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in _COMMANDS:
        module = importlib.import_module(f"harness.cli._{name}")
        command = commands.add_parser(name, help=module.HELP, description=module.HELP)
        if name in given[:1]:  # Declaring a command's options imports what they belong to.
            module.add_arguments(command)
        command.set_defaults(execute=module.execute)
    args = _parse(parser, given)
    args.command_line = given
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Under cron the locale may be ASCII, while names and paths are not.
        sys.stdout.reconfigure(errors="backslashreplace")
    # A command that runs pytest leaves progress to it, and one that serves GDB waits for the user.
    progress = showing_progress(may_be_silent="arguments" in args or getattr(args, "gdb", False))
    remarks.take()
    try:
        with progress, redirect_stdout(_UntilClosed(sys.stdout)), _caching(args):
            _choose_executorch(args)
            _find_flows(args)
            return int(args.execute(args))
    except HarnessError as error:
        print(f"et-hil: {error}", file=sys.stderr)
        return 2 if isinstance(error, BenchFault) else 1
    except KeyboardInterrupt:
        return 130
    finally:
        for line in remarks.lines():
            print(line, file=sys.stderr)


@contextmanager
def _caching(args: argparse.Namespace) -> Iterator[None]:
    """`--cache` goes into the environment, so that it reaches the command's workers."""
    before = os.environ.get("ET_HIL_CACHE", "")
    os.environ["ET_HIL_CACHE"] = "1" if getattr(args, "cache", False) else before
    try:
        yield
    finally:
        os.environ["ET_HIL_CACHE"] = before


def _parse(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> argparse.Namespace:
    args, unknown = parser.parse_known_args(arguments)
    if unknown and "arguments" in args:
        parser.error(f"{unknown[0]} is not an option of this command; pytest's come after `--`")
    if unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    if len(boards := split_option("--board", arguments)[0]) > 1:
        parser.error(f"--board names {' and '.join(boards)}, and this command takes one board")
    return args


def _choose_executorch(args: argparse.Namespace) -> None:
    """The lab's package must be chosen before a conftest.py or a model imports ExecuTorch."""
    if "lab" in args and not getattr(args, "compiles_in_workers", False):
        from harness.lab import load_lab, use_package

        use_package(load_lab(args.lab).settings)


def _find_flows(args: argparse.Namespace) -> None:
    """A flow that is neither built in nor installed may be the project's own."""
    given = getattr(args, "flow", None) or []
    names = ",".join([given] if isinstance(given, str) else given).split(",")
    if given:
        from harness.flows import is_registered, load_conftest

        if not all(map(is_registered, names)):
            load_conftest(Path.cwd())
