"""Sizes a program for a board, and says what would make it fit."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from harness._text import size as in_units
from harness.errors import BenchFault, ModelFailure, Unsupported
from harness.image import ImageSupplier, missing_kernels, unlisted_kernels
from harness.lab import Bench
from harness.program import (
    Method,
    Program,
    ScalarSpec,
    TensorSpec,
    as_samples,
    numpy_dtype,
    placed_operators,
)
from harness.run import Board, Need, pool_needs, with_margin
from harness.size._budgets import Budgets
from harness.size._flash import linked_code, program_flash, why_no_code
from harness.size._peak import find_peak
from harness.size._product import product_ram
from harness.size._size import PoolUse
from harness.size._tables import Size
from harness.size._usage import Usage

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
) -> Size:
    """What `et-hil size` prints, for a bench such as `load_lab().benches("rt700")[0]`.

    `code` builds the smallest image, if the toolchain is at hand. With `run_on`, what
    only a run can tell is measured there, on `inputs` or on zeros.
    """
    chosen = program.method(method)
    needs = pool_needs(bench, program, chosen, weights)
    notes = list(_limits(program, chosen, bench))
    _require_kernels(program, bench)
    usage = None
    if run_on and all(
        need.nbytes <= bench.pools[pool] for pool, need in needs.items() if need.basis == "exact"
    ):
        samples = as_samples(_zeros(chosen) if inputs is None else inputs)
        usage = Usage(run_on, samples, run_on.run_sequence(program, samples, method=chosen.name))
        used = usage.memory
        needs |= {p: Need(used[p], "measured") for p, n in needs.items() if n.basis != "exact"}
    stack_bytes = usage.stack_bytes if usage else None
    linked, unbuilt = None, None
    if code and bench.type.flash:
        if missing := why_no_code(bench):
            notes.append(f"The code is not counted. {missing}.")
        else:
            try:
                linked = linked_code(bench, program)
            except BenchFault as error:
                unbuilt = error
    pools = {pool: need.nbytes for pool, need in needs.items()}
    judged = (budgets or Budgets()).judge(
        program, bench, chosen.name, usage, code=code and not unbuilt
    )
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
        notes=tuple(notes),
        stack_bytes=stack_bytes,
        product_ram=product_ram(program, chosen, bench, pools, stack_bytes),
        static_bytes=linked.static_bytes if linked else None,
        budgets=judged,
    )
    size = replace(size, advice=tuple(_advice(size, program, bench)))
    if unbuilt:
        raise CodeNotCounted(unbuilt, size) from unbuilt
    return size


def _limits(program: Program, method: Method, bench: Bench) -> Iterator[str]:
    """Raises for a program that the board could not run at any size."""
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
    """By the install if there is one, and otherwise by the exporter's lists."""
    try:
        ImageSupplier(bench).table_entries(program)
    except BenchFault:
        if missing := unlisted_kernels(bench, program):
            raise missing_kernels(bench, missing, program) from None


def _zeros(method: Method) -> tuple[object, ...]:
    specs = [method.values[index] for index in method.inputs]
    return tuple(
        np.zeros(spec.shape, numpy_dtype(spec.dtype))
        if isinstance(spec, TensorSpec)
        else (spec.value if isinstance(spec, ScalarSpec) else None)
        for spec in specs
    )


def _advice(size: Size, program: Program, bench: Bench) -> Iterator[str]:
    over = {pool.name: pool for pool in size.pools if not pool.fits}
    too_large = "program" in over or not size.fits_flash
    if size.unused_bytes > _UNUSED_WORTH_SAYING * size.program_bytes:
        yield (
            f"Leave out the unused constants, which saves {in_units(size.unused_bytes)}: "
            '--drop-unused-constants, or a Flow with options={"drop_unused_constants": True}.'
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


def _smaller_tensors(size: Size, program: Program) -> Iterator[str]:
    method = program.method(size.method)
    first = method.instructions[0] if method.instructions else None
    if first and first.is_conversion and set(first.inputs) & set(method.inputs):
        yield "Take the input in int8, at a quarter of the size: --quantized-io."
    if size.peak:
        largest = size.peak.tensors[0]
        yield (
            f"Use a smaller input, or fewer channels around layer {size.peak.layer}, where most "
            f"is alive: its largest tensor is {largest.tensor}, {in_units(largest.nbytes)}."
        )


def _other_pools(size: Size, bench: Bench) -> Iterator[str]:
    """A board's own sizes share out the memory that it has."""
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
