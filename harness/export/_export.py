"""Checks a program on a board, and writes the application that runs it."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from harness._text import counted, printable, shorten
from harness.errors import BenchFault, Mismatch, ModelFailure
from harness.export._application import project_of, require_exportable
from harness.export._vectors import make_vector, read_manifest, vector_files
from harness.image import build_application, read_tree, write_project
from harness.lab import Bench
from harness.program import ClosedLoop, Method, Program, Stream, as_samples, read_program
from harness.run import Board
from harness.size import BudgetResult, Budgets, Usage
from harness.verdict import Tolerance, Verdict, check

_VECTOR_BYTES = 16 << 10
_MOST_VECTORS = 32
_MOST_ASKED = 256
_LAST_LINE = re.compile(rb"^(PASSED|FAILED)\r?\n", re.MULTILINE)
_SHOWN_CHARACTERS = 4000


@dataclass(frozen=True)
class Exported:
    """What `export` wrote, and what it found on the way."""

    folder: Path
    verdict: Verdict
    """Of the check that came first."""
    vectors: int
    budgets: tuple[BudgetResult, ...] = ()
    notes: tuple[str, ...] = ()
    console: str = ""
    """What the application printed, if it was run."""


def export(
    board: Board,
    program: Program | str | os.PathLike[str],
    samples: Any,
    folder: str | os.PathLike[str],
    *,
    method: str | None = None,
    stream: Stream | None = None,
    tolerance: Tolerance | None = None,
    budgets: Budgets | None = None,
    vectors: int | None = None,
    target: Bench | None = None,
    overwrite: bool = False,
    run: bool = False,
    failures: Path | None = None,
) -> Exported:
    """Writes the application into `folder`, if the program passes and misses no budget.

    The first `vectors` samples become the test vectors. The project is for `target`, if that is
    another board than the one that checks and measures.
    """
    __tracebackhide__ = True
    program, place = read_program(program), Path(folder).expanduser()
    chosen, stream = program.method(method), stream or Stream()
    target, tolerance = target or board.benches[0], tolerance or Tolerance()
    require_exportable(program, chosen)
    loop = ClosedLoop(stream, program, method, as_samples(samples, program))
    count = _vector_count(vectors, chosen, len(loop.utterances[0]))

    def checked(some: Sequence[tuple[Any, ...]], stream: Stream) -> Verdict:
        verdict = check(
            board,
            program,
            some,
            method=method,
            stream=stream,
            tolerance=tolerance,
            failures=failures,
        )
        verdict.raise_on_mismatch()
        return verdict

    verdict = checked(loop.samples, stream)
    usage = Usage(board, loop.samples, verdict.runs, verdict)
    results = (budgets or Budgets()).enforce(program, target, method, usage)
    # A long check keeps only its last runs.
    runs = verdict.runs
    if len(runs) < len(loop.samples):
        runs = checked(loop.samples[:count], Stream(feedback=stream.feedback)).runs
    made = []
    for number in range(count):
        sample = loop.sample(number, runs[number - 1].outputs if number else None)
        inputs = program.prepare_inputs(sample, method)
        made.append(make_vector(number, chosen, inputs, runs[number].outputs))
    files = project_of(target, program, chosen, made, loop.positions, usage, board.evidence().image)
    write_project(place, files | vector_files(made, target.type.name, tolerance), overwrite)
    notes = []
    if program.delegates and (part := runs[0].provenance.stand_in):
        notes.append(
            f"The {part} was a stand-in, so this program and its sizes are not for silicon."
        )
    exported = Exported(place, verdict, count, results, tuple(notes))
    return replace(exported, console=run_exported(board, place)) if run else exported


def run_exported(board: Board, folder: str | os.PathLike[str]) -> str:
    """Builds the folder as it is now, flashes it, and gives what it prints. Raises if it fails."""
    __tracebackhide__ = True
    place = Path(folder).expanduser()
    if (wanted := read_manifest(place).board) != board.name:
        raise BenchFault(
            f"The application in {place} is for {printable(wanted)}, not for {board.name}.",
            hint="Name that board with --board, or export it again for this one.",
        )
    builds = [each.parent for each in place.rglob("CMakeCache.txt") if each.parent != place]
    built = tuple(f"{each.relative_to(place).as_posix()}/" for each in builds)
    project = {name: x for name, x in read_tree(place, "").items() if not name.startswith(built)}
    image = build_application(board.benches[0], project)
    console = printable(board.run_application(image, _LAST_LINE))
    # A start that the reset cut short may come before the one that counts.
    console = console[max(0, console.rfind("\nModel ")) :].strip()
    ending, shown = _LAST_LINE.search(f"{console}\n".encode()), shorten(console, _SHOWN_CHARACTERS)
    if ending is None:
        raise BenchFault(
            f"The application in {place} gave no verdict on {board.name}. It printed:\n{shown}",
            hint="If that is nothing, check the serial port. Else raise timeouts.run.",
            logs=image.elf,
        )
    if ending[1] != b"PASSED":
        raise Mismatch(
            f"The application in {place} fails on {board.name}:\n{shown}",
            hint="If the folder was changed, export it again and compare.",
            logs=image.elf,
        ).because(culprit="board")
    return console


def _vector_count(asked: int | None, method: Method, available: int) -> int:
    if asked is None:
        each = sum(
            getattr(method.values[i], "nbytes", 0) for i in (*method.inputs, *method.outputs)
        )
        return max(1, min(available, _MOST_VECTORS, _VECTOR_BYTES // max(1, each)))
    if not isinstance(asked, int) or not 1 <= asked <= min(available, _MOST_ASKED):
        raise ModelFailure(
            f"vectors is {asked!r}, with {counted(available, 'sample')} in a row to choose from.",
            hint=f"Give a number from 1 to {min(available, _MOST_ASKED)}.",
        )
    return asked
