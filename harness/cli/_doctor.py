"""`et-hil doctor`."""

from __future__ import annotations

import argparse
import platform
import time
from pathlib import Path
from typing import TYPE_CHECKING

from harness._system import OutFolder
from harness.cli._night_files import write_files

if TYPE_CHECKING:
    from harness.lab import Bench, Lab

HELP = "say what each board lacks; with --board, flash that one and test every link to it"
_PACKAGES = ("pytest-executorch-hil", "executorch", "torch", "pyocd", "pyserial", "pytest", "numpy")
_REPORT = "et-hil-doctor.txt"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--board", help="the board to flash and test")
    parser.add_argument("--lab", metavar="FILE", help="the lab file")
    parser.add_argument(
        "--out",
        type=Path,
        metavar="FILE",
        help=f"with --board, the file for a bug report (default: {_REPORT})",
    )


def execute(args: argparse.Namespace) -> int:
    from harness.doctor import examine
    from harness.lab import load_lab

    lab = load_lab(args.lab)
    if args.board is None:
        return _survey(lab)
    out = (args.out or Path(_REPORT)).expanduser()
    folder = OutFolder(out.parent, set_aside=args.out is None)
    folder.require_free([out.name])
    lines, sound = [], True
    for bench in lab.benches(args.board):
        lines.append(_heading(bench))
        print(lines[-1])
        for result in examine(bench):
            lines.append(str(result))
            print(result, flush=True)
            sound &= not result.blocks
    write_files(folder, {out.name: _report(lines, lab).encode(errors="backslashreplace")})
    print(f"Wrote {out}. Attach it to a bug report.")
    return 0 if sound else 2


def _heading(bench: Bench) -> str:
    return f"{bench.name}: {bench.type.description}"


def _survey(lab: Lab) -> int:
    from harness.doctor import examine_installs
    from harness.lab import board_types

    benches = {bench.name: bench for name in board_types() for bench in lab.benches(name)}
    ready = []
    for bench in (benches | {bench.name: bench for bench in lab.listed}).values():
        results = examine_installs(bench)
        print(_heading(bench), *results, "", sep="\n")
        if not any(result.blocks for result in results):
            ready.append(bench.name)
    print(f"Nothing is missing for: {', '.join(ready) or 'no board'}.")
    print("To flash a board and test every link to it, add --board NAME.")
    return 0 if ready else 2


def _report(results: list[str], lab: Lab) -> str:
    from importlib.metadata import distributions

    installed = {each.name.lower(): each.version for each in distributions() if each.name}
    lines = [
        f"et-hil doctor, {time.strftime('%Y-%m-%d %H:%M:%S %z')}",
        f"{platform.platform()}, Python {platform.python_version()}",
        *(f"{name} {installed.get(name, 'not installed')}" for name in _PACKAGES),
        *(f"{name} = {value}" for name, value in sorted(lab.settings.items())),
        "",
        *results,
    ]
    return "\n".join(lines) + "\n"
