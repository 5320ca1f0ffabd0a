"""Checks a program on a board, and writes the application that runs it."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from harness._text import printable, shorten
from harness.errors import BenchFault, Mismatch, Unsupported
from harness.export._folder import MANIFEST, ExportFolder, Manifest, is_exported, read_manifest
from harness.image import (
    BuildFailed,
    Vector,
    build_application,
    make_vector,
    read_tree,
    vector_count,
)
from harness.lab import Bench
from harness.program import (
    ClosedLoop,
    Method,
    Program,
    Stream,
    TensorSpec,
    as_samples,
    read_program,
)
from harness.run import Board
from harness.size import Application, BudgetResult, Budgets, Usage, library_name
from harness.verdict import Tolerance, Verdict, caveats, check, judge_given

_LAST_LINE = re.compile(rb"^(PASSED|PASSED WEAKLY|FAILED)\r?\n", re.MULTILINE)
_SHOWN_CHARACTERS = 4000


@dataclass(frozen=True)
class Exported:
    """What `export` wrote, and what it found on the way."""

    folder: Path
    verdict: Verdict
    """The verdict of the check that ran before the export."""
    vectors: int
    library: str
    """The library's C++ namespace, which is also the name of its header."""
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
    name: str | None = None,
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
    another board than the one that checks and measures. An edited main.cpp stays. Another file of
    the user's that is in the way stops it, or with `overwrite` is renamed to NAME.orig.

    The library is called after `name`. Without one it keeps the name of an earlier export in this
    folder, which the user's code calls, or else takes the program's.
    """
    __tracebackhide__ = True
    program, out = read_program(program), ExportFolder(folder, overwrite=overwrite)
    out.require_room()
    chosen, stream = program.method(method), stream or Stream()
    target, tolerance = target or board.benches[0], tolerance or Tolerance()
    _require_exportable(program, chosen)
    loop = ClosedLoop(stream, program, method, as_samples(samples, program))
    count = vector_count(vectors, chosen, len(loop.utterances[0]))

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
    # A long check keeps only its last runs.
    runs = verdict.runs
    if len(runs) < len(loop.samples):
        runs = checked(loop.samples[:count], Stream(feedback=stream.feedback)).runs
    made = []
    for number in range(count):
        sample = loop.sample(number, runs[number - 1].outputs if number else None)
        inputs = program.prepare_inputs(sample, method)
        made.append(make_vector(number, chosen, inputs, runs[number].outputs))
    weak = _weaknesses(made)
    library = library_name(name or out.library or program.name)
    application = Application(
        target, program, chosen, usage, made, loop.positions, bool(weak), library
    )
    manifest = Manifest(target.type.name, tolerance, made, program.output_names(method), library)
    files = application.files() | {MANIFEST: manifest.to_json()}
    results = (budgets or Budgets()).enforce_on(application)
    notes = [*caveats(verdict), *out.update(files, target.type.name)]
    notes += [f"The application can only pass weakly on its vectors: {x}" for x in weak]
    if program.delegates and (part := runs[0].provenance.stand_in):
        notes.append(
            f"The {part} was a stand-in, so this program and its sizes are not for silicon."
        )
    exported = Exported(out.path, verdict, count, library, results, tuple(notes))
    return replace(exported, console=run_exported(board, out.path)) if run else exported


def run_exported(board: Board, folder: str | os.PathLike[str]) -> str:
    """Builds and flashes the folder as it is now, and returns what it prints.

    Raises if it fails.
    """
    __tracebackhide__ = True
    place = Path(folder).expanduser()
    if not is_exported(place):
        raise BenchFault(
            f"{place} is not a project that `et-hil export` wrote, so it is not built.",
            hint="Name such a folder, with no failure.json in it, or export the model again.",
        )
    if (wanted := read_manifest(place).board) != board.name:
        raise BenchFault(
            f"The application in {place} is for {printable(wanted)}, not for {board.name}.",
            hint="Name that board with --board, or export it again for this one.",
        )
    builds = [each.parent for each in place.rglob("CMakeCache.txt") if each.parent != place]
    built = tuple(f"{each.relative_to(place).as_posix()}/" for each in builds)
    project = {name: x for name, x in read_tree(place, "").items() if not name.startswith(built)}
    try:
        image = build_application(board.benches[0], project)
    except BuildFailed as error:
        error.hint = (
            f"This was a copy of {place}. Check your edits there, or else run "
            f"`et-hil doctor --board {board.name}`."
        )
        raise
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
    if ending[1] == b"FAILED":
        raise Mismatch(
            f"The application in {place} fails on {board.name}:\n{shown}",
            hint="If the folder was changed, export it again and compare.",
            logs=image.elf,
        ).because(culprit="board")
    return console


def _require_exportable(program: Program, method: Method) -> None:
    if not all(isinstance(method.values[index], TensorSpec) for index in method.outputs):
        raise Unsupported(
            f"{program.name} returns a value that is no tensor, which its vectors cannot hold.",
            hint="Return tensors only.",
        )
    ends = {*method.inputs, *method.outputs, *method.state}
    unplanned = (method.values[i] for i in ends - method.locations.keys() - method.views.keys())
    if any(isinstance(each, TensorSpec) and not each.constant for each in unplanned):
        raise Unsupported(
            f"{program.name} leaves the memory of an input, an output or its state to the caller.",
            hint="Export it with ExecuTorch's default memory planning.",
        )


def _weaknesses(vectors: Sequence[Vector]) -> tuple[str, ...]:
    """Returns the reasons why passing on these vectors would prove little."""
    outputs = [[each.array for each in vector.outputs] for vector in vectors]
    quantizations = [each.spec.quantization for each in vectors[0].outputs]
    verdict = judge_given(outputs, outputs, quantizations, Tolerance(atol=0, rtol=0, lsb=0))
    return (*verdict.warnings, *(f"Nothing checks {each}." for each in verdict.unchecked))
