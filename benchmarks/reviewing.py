"""Whether `fuzz --against` finds planted slips, and stays quiet without one. It needs qemu-m33.

Each edit is made in a copy: of the installed package, or of one file of the checkouts that
EXECUTORCH_SOURCE_DIR and CMSIS_NN_SOURCE_DIR name. Use those that the install was built from.
"""

from __future__ import annotations

import argparse
import os
import tempfile
from pathlib import Path
from typing import Any
from unittest.mock import patch

from benchmarks._slips import RIGHT_FIX, SLIPS, Edit
from harness.fuzz import FuzzOptions, FuzzReport, fuzz
from harness.fuzz._campaign import _Campaign
from harness.fuzz._shrinking import Shrinking
from harness.lab import load_lab
from harness.run import Board
from tests.support.labs import write_lab
from tests.support.packages import edited, edited_package, lab_with_package

_BOARD = "qemu-m33"
_CHECKOUTS = {"kernel": "EXECUTORCH_SOURCE_DIR", "CMSIS-NN": "CMSIS_NN_SOURCE_DIR"}


class _Found(Exception):
    """Ends a run at its first regression."""


def _lab(edit: Edit, folder: Path) -> Path:
    if edit.part not in _CHECKOUTS:
        package = edited_package(folder, {edit.file: (edit.old, edit.new)})
        return lab_with_package(folder / "new.toml", package)
    checkout = Path(os.environ[_CHECKOUTS[edit.part]])
    original = checkout / edit.file
    (copy := folder / original.name).write_text(edited(original.read_text(), edit.old, edit.new))
    headers = [checkout.parent, original.parent] if edit.part == "kernel" else []
    return write_lab(folder, **{_BOARD: {"extra_sources": [copy], "include_dirs": headers}})


def _compare(edit: Edit | None, **options: Any) -> FuzzReport:
    with tempfile.TemporaryDirectory(prefix="et-hil-benchmark-") as name:
        (old := Path(name, "old.toml")).write_text("version = 1\n")
        lab = load_lab(_lab(edit, Path(name)) if edit else old)
        with Board(lab.benches(_BOARD)) as board:
            return fuzz(board, FuzzOptions(against=old, out=Path(name, "out"), **options))


def _stop_if_worse(campaign: _Campaign, drawn: Any, take: Any = _Campaign._take) -> None:
    take(campaign, drawn)
    # A slip is found by what it breaks, and not because its code happens to be slower.
    if worse := [each for each in campaign._report.new if each.status != "slower"]:
        # The known bug, if any, is what a run without --against would call this failure.
        known = drawn.outcome.cause and drawn.outcome.cause.known_bug
        found = "; ".join(f"{each.status}, {each.title}" for each in worse)
        raise _Found(
            f"graph {worse[0].first_graph}: {found}{f' (matches {known})' if known else ''}"
        )


def slips(numbers: list[int], **options: Any) -> None:
    for number in numbers or range(1, len(SLIPS) + 1):
        slip = SLIPS[number - 1]
        with patch.object(_Campaign, "_take", _stop_if_worse), patch.object(Shrinking, "start"):
            try:
                report = _compare(slip, flow=slip.flow, only=slip.only, **options)
                result = f"NOT FOUND in {report.progress} {report.last_bench_fault}"
            except _Found as found:
                result = f"found at {found}"
        beside = f", beside {slip.beside}" if slip.beside else ""
        print(f"{number}. {slip.name} ({slip.part}{beside}): {result}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figure", choices=("slips", "equal", "fix"))
    parser.add_argument("numbers", nargs="*", type=int, help="of some of the slips")
    parser.add_argument("--graphs", type=int, help="default: 300 for a slip, and else 1,000")
    parser.add_argument("--minutes", type=float)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    options = {name: getattr(args, name) for name in ("minutes", "workers", "seed")}
    if args.figure == "slips":
        slips(args.numbers, graphs=args.graphs or 300, **options)
        return
    edit = RIGHT_FIX if args.figure == "fix" else None
    report = _compare(edit, flow="cmsis-nn", graphs=args.graphs or 1000, **options)
    print(report, *(each.message for each in report.new), sep="\n")


if __name__ == "__main__":
    main()
