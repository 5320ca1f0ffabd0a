"""A size as text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from harness._graphs import is_glue
from harness._text import format_table, one_line
from harness._text import size as in_units
from harness.program import why_fell_back
from harness.size._size import FlashUse, Footprint

_Row = tuple[object, ...]
_TENSORS_LISTED = 8
_ENGINES = {"portable": "CPU", "cmsis-nn": "CMSIS-NN", "npu": "NPU"}


@dataclass(frozen=True)
class Size(Footprint):
    """What a program takes on a board. It prints as tables."""

    def __str__(self) -> str:
        return as_text(self)


def as_text(size: Size) -> str:
    place = "flash" if size.weights == "flash" else "RAM"
    title = f"{one_line(size.model)} ({size.flow}) on {size.board}, run from {place}"
    parts = [title, _memory(size), *_peak(size), _flash(size), *_operators(size)]
    budgets = ["\n".join(map(str, size.budgets))] if size.budgets else []
    return "\n\n".join([*parts, *size.notes, *_product(size), _verdict(size), *budgets])


def _memory(size: Size) -> str:
    rows = [
        (
            pool.name,
            "?" if pool.basis == "needs a run" else f"{pool.nbytes:,}",
            f"{pool.capacity:,}",
            pool.basis + ", TOO LARGE" * (not pool.fits),
        )
        for pool in size.pools
    ]
    rows.append(("all", f"{size.memory_bytes:,}", f"{sum(p.capacity for p in size.pools):,}", ""))
    if size.stack_bytes:
        rows.append(("stack", f"{size.stack_bytes:,}", "", "measured"))
    return format_table(["memory", "bytes", "of", ""], rows, right=(1, 2))


def _peak(size: Size) -> Iterator[str]:
    if peak := size.peak:
        rows: list[_Row] = [
            (t.layer, t.role, t.tensor, f"{t.nbytes:,}") for t in peak.tensors[:_TENSORS_LISTED]
        ]
        if rest := peak.tensors[_TENSORS_LISTED:]:
            rows.append((f"{len(rest)} more", "", "", f"{sum(t.nbytes for t in rest):,}"))
        yield (
            f"Most planned memory is in use in layer {peak.layer} ({peak.operator}, instruction "
            f"{peak.instruction}): {sum(t.nbytes for t in peak.tensors):,} bytes.\n"
            + format_table(["written by", "as", "tensor", "bytes"], rows, right=(3,))
        )


def _flash(size: Size) -> str:
    def rows(uses: Sequence[FlashUse], total: str) -> list[tuple[str, str, str, str]]:
        listed: list[tuple[str, str, int]] = [(use.kind, use.name, use.nbytes) for use in uses]
        listed += [(total, "", sum(use.nbytes for use in uses))] if uses else []
        return [(kind, name, f"{n:,}", f"{n / size.flash_bytes:.1%}") for kind, name, n in listed]

    listed = [*rows(size.program, "the .pte"), *rows(size.code, "the code")]
    if size.flash_capacity:
        listed.append(("all", f"of {size.flash_capacity:,}", f"{size.flash_bytes:,}", ""))
    return format_table(["flash", "", "bytes", "share"], listed, right=(2, 3))


def _operators(size: Size) -> Iterator[str]:
    rows: list[_Row] = [
        (
            op.instruction,
            op.layer,
            op.name,
            _ENGINES.get(op.engine, op.engine) + " (fell back)" * op.fell_back,
            f"{op.macs:,}" if op.macs else "",
        )
        for op in size.operators
        if not is_glue(op.name)
    ]
    glue = len(size.operators) - len(rows)
    rows.append(
        ("", "all", f"with {glue} conversions and copies" * bool(glue), "", f"{size.macs:,}")
    )
    yield format_table(["#", "layer", "operator", "engine", "MACs"], rows, right=(0, 4))
    yield from why_fell_back(size.operators)


def _product(size: Size) -> Iterator[str]:
    if size.flash_capacity is None:
        return
    parts = ", ".join(f"{name} {nbytes:,}" for name, nbytes in size.product_ram.items())
    rest = "variables, the heap and spare stack"
    lacking = ["the stack and scratch, which --run measures"] if size.stack_bytes is None else []
    lacking += [rest] if size.static_bytes is None else []
    lines = [
        "In the exported application, beside the board's drivers, as max_ram and max_flash count:",
        ", and ".join([f"  RAM: {size.application_ram_bytes:,} bytes", *lacking]),
        f"    {size.product_ram_bytes:,} for pools and stack ({parts})",
        *([f"    {size.static_bytes:,} for {rest}"] if size.static_bytes else []),
        f"  Flash: {size.product_flash_bytes:,} bytes{'' if size.code else ', and the code'}",
    ]
    yield "\n".join(lines)


def _verdict(size: Size) -> str:
    over = [
        f"the {pool.name} pool is {'about ' * (pool.basis == 'estimate')}"
        f"{in_units(pool.nbytes - pool.capacity)} too small"
        for pool in size.pools
        if not pool.fits
    ]
    if not size.fits_flash and size.flash_capacity:
        over.append(f"the flash is {in_units(size.flash_bytes - size.flash_capacity)} too small")
    if over:
        lines = [f"It does not fit: {', and '.join(over)}. What would help:"]
    else:
        code = " without the code" * (not size.code and size.flash_capacity is not None)
        unknown = any(pool.basis == "needs a run" for pool in size.pools)
        lines = [
            f"It fits{' as far as can be told without a run' * unknown}, in "
            f"{in_units(size.memory_bytes)} of memory and {in_units(size.flash_bytes)} of "
            f"flash{code}."
        ]
        if size.flash_capacity is not None:
            lines.append("That memory is the runner's pools. The application's RAM is above.")
        if unknown:
            lines.append("--run measures the temp pool, in which a delegate has its scratch.")
        lines += ["To make it smaller:"] if size.advice else []
    return "\n".join([*lines, *(f"- {one_line(advice)}" for advice in size.advice)])
