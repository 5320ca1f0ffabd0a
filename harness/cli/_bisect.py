"""`et-hil bisect`."""

from __future__ import annotations

import argparse
import shlex
import signal
import sys
from pathlib import Path

HELP = "find the commit that broke a test or made it slower; the same command again resumes"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--repo", type=Path, default=Path(), metavar="DIR", help="a git checkout (default: here)")
    add("--good", required=True, metavar="COMMIT", help="a commit at which the tests were good")
    add(
        "--bad",
        default="HEAD",
        metavar="COMMIT",
        help="a later commit at which they are bad (default: HEAD)",
    )
    add(
        "--build",
        type=_words,
        default=[],
        metavar="COMMAND",
        help="run in the checkout for each commit, without a shell; where it fails, the commit "
        "is skipped",
    )
    add("arguments", nargs="*", metavar="-- PYTEST_ARGUMENT", help="the board and the tests")


def execute(args: argparse.Namespace) -> int:
    from harness._text import counted, printable
    from harness.bisect import CommandTester, find_culprit

    tester = CommandTester(args.repo, args.build, args.arguments)
    request = [str(Path.cwd()), shlex.join(args.build), *args.arguments]
    # Either signal puts the repository back, also in a background job, which ignores SIGINT.
    stops = (signal.SIGINT, signal.SIGTERM)
    handlers = {number: signal.signal(number, signal.default_int_handler) for number in stops}
    try:
        culprit = find_culprit(args.repo, args.good, args.bad, tester, request=request)
    except KeyboardInterrupt:
        print("Interrupted. Repeat the command to go on from here.", file=sys.stderr)
        raise
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    print(printable(culprit.text))
    print(f"It took {counted(culprit.builds, 'build')}. The checkout is back where it was.")
    if args.build:
        print(f"What is built is of another commit: run `{shlex.join(args.build)}` there again.")
    return int(len(culprit.commits) != 1)


def _words(text: str) -> list[str]:
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{text!r} cannot be split into words: {error}") from None
    if operators := {"&&", "||", ";", "|", ">"}.intersection(words):
        raise argparse.ArgumentTypeError(
            f"it runs without a shell, so {min(operators)} has no meaning; put it in a script"
        )
    return words
