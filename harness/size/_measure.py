"""Sizes a program for a board, and says what would make it fit."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness._text import size as in_units
from harness.errors import BenchFault, ModelFailure, Unsupported
from harness.image import BuildFailed, ImageSupplier, missing_kernels, unlisted_kernels
from harness.lab import Bench
from harness.program import (
    ClosedLoop,
    Method,
    Program,
    Stream,
    adapted_by,
    as_samples,
    inputs_for_program,
    placed_operators,
)
from harness.run import Board, Need, pool_needs, with_margin
from harness.size._application import Application, Usage
from harness.size._breakdown import find_peak, linked_code, program_flash, why_no_code
from harness.size._budgets import Budgets
from harness.size._size import PoolUse, Size
from harness.verdict import caveats, check

_UNUSED_WORTH_SAYING = 0.02


class CodeNotCounted(BenchFault):
    """The image did not build. `size` has all the rest."""

    def __init__(self, error: BenchFault, size: Size) -> None:
        hint = f"{error.hint} --no-code leaves the code out."
        super().__init__(error.message, hint=hint.strip(), logs=error.logs)
        self.cause, self.size = error.cause, size


def measure_size(
    program: Program,
    bench: Bench,
    *,
    method: str | None = None,
    weights: str = "sram",
    code: bool = True,
    run_on: Board | None = None,
    inputs: Any = None,
    budgets: Budgets | None = None,
    stream: Stream | None = None,
    failures: Path | None = None,
) -> Size:
    """What `et-hil size` prints, for a bench such as `load_lab().benches("rt700")[0]`.

    `code` links the application that `export` would write, if the toolchain is at hand. With
    `run_on`, the program is checked and measured there, on `inputs` or on random ones.
    """
    chosen = program.method(method)
    needs = pool_needs(bench, program, chosen, weights)
    notes = list(_limits(program, chosen, bench))
    _require_kernels(program, bench)
    samples = () if inputs is None else as_samples(inputs, program)
    if not samples and (run_on or (stream and stream.is_set)):
        samples = [inputs_for_program(program, None, chosen.name)]
    usage = None
    if run_on and all(
        need.nbytes <= bench.pools[pool] for pool, need in needs.items() if need.basis == "exact"
    ):
        usage, shortcomings = _checked(run_on, program, chosen, samples, stream, failures)
        notes += shortcomings
        used = usage.memory
        needs |= {p: Need(used[p], "measured") for p, n in needs.items() if n.basis != "exact"}
    application = Application.planned(bench, program, chosen.name, usage, samples, stream)
    linked, unbuilt = None, None
    if code and bench.type.flash:
        if missing := why_no_code(application):
            notes.append(f"The code is not counted. {missing}.")
        else:
            try:
                linked = linked_code(application)
            except BenchFault as error:
                unbuilt = error
    judged = (budgets or Budgets()).judge(application, code=code and not unbuilt)
    size = Size(
        program.name,
        program.flow,
        bench.name,
        chosen.name,
        weights,
        tuple(PoolUse(p, n.nbytes, bench.pools[p], n.basis) for p, n in needs.items()),
        find_peak(chosen),
        program_flash(program),
        linked.flash if linked else (),
        bench.type.flash.size if bench.type.flash else None,
        tuple(placed_operators(program, chosen.name)),
        notes=tuple(filter(None, (adapted_by(program.adaptations), *notes))),
        stack_bytes=usage.stack_bytes if usage else None,
        product_ram=application.ram,
        static_bytes=linked.static_bytes if linked else None,
        budgets=judged,
    )
    size = replace(size, advice=tuple(_advice(size, program, bench)))
    if isinstance(unbuilt, BuildFailed) and unbuilt.overflowed and not size.fits:
        return replace(size, notes=(*size.notes, "The code is not counted, since it does not fit."))
    if unbuilt:
        raise CodeNotCounted(unbuilt, size) from unbuilt
    return size


def _checked(
    board: Board,
    program: Program,
    method: Method,
    samples: Sequence[tuple[Any, ...]],
    stream: Stream | None,
    failures: Path | None,
) -> tuple[Usage, list[str]]:
    """Checks the program on the board, since a wrong program's figures are worthless.

    Returns what the runs used, and notes on what the check could not show.
    """
    try:
        verdict = check(
            board, program, samples, method=method.name, stream=stream, failures=failures
        )
    except ModelFailure as error:
        # A .pte may have no reference. Any other bad request comes again when it runs.
        if program.has_reference or error.cause.kind != ModelFailure.cause.kind:
            raise
        if stream and stream.is_set:
            samples = ClosedLoop(stream, program, method.name, samples).samples
        runs = board.run_sequence(program, samples, method=method.name)
        return Usage(board, samples, runs), [f"Its outputs were not checked. {error.message}"]
    verdict.raise_on_mismatch()
    return Usage(board, samples, verdict.runs, verdict), caveats(verdict)


def _limits(program: Program, method: Method, bench: Bench) -> Iterator[str]:
    """Yields notes on the limits of the figures.

    Raises if the board cannot run the program at all.
    """
    if program.backend.name not in bench.type.flows and bench.type.cpu != "host":
        raise Unsupported(
            f"{program.name} needs the {program.backend.name} flow, which {bench.name} lacks.",
            hint="Name another board with --board.",
        )
    if program.cpu and bench.type.cpu not in ("host", program.cpu):
        raise ModelFailure(
            f"{program.name} was lowered for {program.cpu}, and {bench.name} is a "
            f"{bench.type.cpu}.",
            hint=f'Compile it with cpu="{bench.type.cpu}".',
        )
    if others := [
        each.name for each in program.methods if each.instructions and each is not method
    ]:
        yield f"Memory is for {method.name} alone. Loading {', '.join(others)} as well takes more."
    if not program.runnable:
        yield "A stand-in for the delegate's compiler made this program, so its sizes are not real."


def _require_kernels(program: Program, bench: Bench) -> None:
    """Raises if a kernel is missing from the install or, without one, from ExecuTorch's lists."""
    try:
        ImageSupplier(bench).table_entries(program)
    except BenchFault:
        if missing := unlisted_kernels(bench, program):
            raise missing_kernels(bench, missing, program) from None


def _advice(size: Size, program: Program, bench: Bench) -> Iterator[str]:
    over = {pool.name: pool for pool in size.pools if not pool.fits}
    too_large = "program" in over or not size.fits_flash
    if size.unused_bytes > _UNUSED_WORTH_SAYING * size.program_bytes:
        yield (
            f"Leave out the unused constants, which saves {in_units(size.unused_bytes)}: "
            f"{_with_flag('--drop-unused-constants', program)}."
        )
    if "program" in over and bench.type.flash and size.fits_flash:
        yield "Run it in place from flash, which empties the program pool: --weights flash."
    if (too_large or "planned" in over) and not program.backend.quantizes:
        yield "Quantize the model: weights and results in int8 take a quarter of the bytes."
    if too_large and size.program[0].kind == "weights":
        largest = size.program[0]
        yield f"Shrink layer {largest.name}, whose weights take {in_units(largest.nbytes)}."
    if over.keys() & {"planned", "input"}:
        yield from _smaller_tensors(size, program)
    if over:
        yield from _other_pools(size, bench)


def _with_flag(flag: str, program: Program) -> str:
    """Words the advice to use a compile flag, which cannot apply to a ready-made .pte."""
    return flag if program.has_reference else f"compile its model again, with {flag}"


def _smaller_tensors(size: Size, program: Program) -> Iterator[str]:
    method = program.method(size.method)
    first = method.instructions[0] if method.instructions else None
    if first and first.is_conversion and set(first.inputs) & set(method.inputs):
        how = _with_flag("--quantized-io", program)
        yield f"Take the input in int8, at a quarter of the size: {how}."
    if size.peak:
        largest = size.peak.tensors[0]
        yield (
            f"Use a smaller input, or fewer channels around layer {size.peak.layer}, where most "
            f"is alive: its largest tensor is {largest.tensor}, {in_units(largest.nbytes)}."
        )


def _other_pools(size: Size, bench: Bench) -> Iterator[str]:
    """Suggests other pool sizes, within the total that the board's own sizes add up to."""
    memory = max(sum(bench.type.pools.values()), sum(bench.pools.values()))
    wanted = {pool.name: with_margin(pool.nbytes) for pool in size.pools}
    unknown = [pool.name for pool in size.pools if pool.basis in ("estimate", "needs a run")]
    spare = memory - sum(wanted.values())
    if spare < 0 and bench.type.flash:
        return
    for name in unknown:
        wanted[name] = max(
            wanted[name], min(bench.pools[name], wanted[name] + spare // 2048 * 1024)
        )
    listed = ", ".join(f"{name} = {nbytes}" for name, nbytes in wanted.items())
    yield (
        f"Share the board's memory out otherwise, under [boards.{bench.name}] in the lab file: "
        f"pools = {{ {listed} }}"
    )
