"""What a program takes of a board, as figures, as JSON and as tables."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Literal, TypeAlias

from harness._graphs import is_glue
from harness._system import JsonFormat
from harness._text import format_table, one_line
from harness._text import size as in_units
from harness.flows import built_in_flows
from harness.program import PlacedOperator, why_fell_back

FlashKind: TypeAlias = Literal[
    "weights", "unused", "structure", "kernel", "runtime", "application", "runner"
]
"""`runner` is the board's drivers, which no budget counts."""
Role: TypeAlias = Literal["input", "result", "scratch", "state"]

_JSON = JsonFormat()
_TENSORS_LISTED = 8
# The title of each engine that a program's instructions name.
_ENGINES = {flow.backend.engine.lower(): flow.backend.engine for flow in built_in_flows()}
_ENGINES["portable"] = "CPU"


@dataclass(frozen=True)
class PoolUse:
    name: str
    nbytes: int
    capacity: int
    basis: str
    """`exact`, `estimate`, `needs a run` or `measured`."""

    @property
    def fits(self) -> bool:
        return self.nbytes <= self.capacity


@dataclass(frozen=True)
class LiveTensor:
    layer: str
    """The layer that writes the tensor."""
    role: Role
    tensor: str
    nbytes: int


@dataclass(frozen=True)
class Peak:
    """The instruction at which the live planned tensors take the most memory."""

    instruction: int
    operator: str
    layer: str
    tensors: tuple[LiveTensor, ...]


@dataclass(frozen=True)
class FlashUse:
    kind: FlashKind
    name: str
    nbytes: int


@dataclass(frozen=True)
class BudgetResult:
    keyword: str
    limit: float
    used: float | None
    """This is None if nothing was measured. If `unknown` is set, it is only the known part."""
    unit: str
    unknown: str = ""
    """Why the full amount cannot be measured here, if it cannot."""
    largest: str = ""
    """If the budget is missed, a sentence on what takes the most."""

    @property
    def status(self) -> Literal["met", "missed", "not checked"]:
        if self.used is not None and self.used > self.limit:
            return "missed"
        return "not checked" if self.unknown else "met"

    def __str__(self) -> str:
        def amount(value: float) -> str:
            return f"{value:.4g} ms" if self.unit == "ms" else f"{value:,.0f} {self.unit}"

        budget = f"{self.keyword} of {amount(self.limit)}"
        if self.used is None or self.status == "not checked":
            return f"{budget} is not checked: {self.unknown}."
        used = amount(self.used)
        if self.status == "met":
            return f"{budget} is met: it takes {used}."
        return (
            f"{budget} is missed by {amount(self.used - self.limit)} "
            f"({self.used / self.limit - 1:.1%}): it takes {'at least ' if self.unknown else ''}"
            f"{used}. {one_line(self.largest)}"
        ).rstrip()


@dataclass(frozen=True)
class Size:
    """What a program takes on a board. It prints as tables."""

    model: str
    flow: str
    board: str
    method: str
    weights: str
    """Where the program lies while it runs: `sram` or `flash`."""
    pools: tuple[PoolUse, ...]
    peak: Peak | None
    program: tuple[FlashUse, ...]
    """The parts of the .pte, which add up to its size."""
    code: tuple[FlashUse, ...]
    """The rest of the exported application's flash. It is empty if that cannot be built here."""
    flash_capacity: int | None
    operators: tuple[PlacedOperator, ...]
    advice: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    stack_bytes: int | None = None
    """The stack of one inference, if the program ran on a board that measures it."""
    product_ram: Mapping[str, int] = field(default_factory=dict)
    """What a product needs of the pools, and the stack."""
    static_bytes: int | None = None
    """The rest of the application's RAM, if it was linked: variables, heap and spare stack."""
    budgets: tuple[BudgetResult, ...] = ()

    @property
    def memory_bytes(self) -> int:
        """The bytes of all pools together."""
        return sum(pool.nbytes for pool in self.pools)

    @property
    def program_bytes(self) -> int:
        return sum(each.nbytes for each in self.program)

    @property
    def unused_bytes(self) -> int:
        return sum(each.nbytes for each in self.program if each.kind == "unused")

    @property
    def flash_bytes(self) -> int:
        """The program and the code.

        A product keeps the program in flash even if it runs from RAM.
        """
        return self.program_bytes + sum(each.nbytes for each in self.code)

    @property
    def product_ram_bytes(self) -> int:
        return sum(self.product_ram.values())

    @property
    def application_ram_bytes(self) -> int:
        """The exported application's RAM, which `max_ram` limits."""
        return self.product_ram_bytes + (self.static_bytes or 0)

    @property
    def product_flash_bytes(self) -> int:
        return self.flash_bytes - sum(each.nbytes for each in self.code if each.kind == "runner")

    @property
    def fits_flash(self) -> bool:
        return self.flash_capacity is None or self.flash_bytes <= self.flash_capacity

    @property
    def fits(self) -> bool:
        return self.fits_flash and all(pool.fits for pool in self.pools)

    @property
    def macs(self) -> int:
        return sum(each.macs for each in self.operators)

    def __str__(self) -> str:
        return _as_text(self)

    def to_json(self) -> str:
        totals = ("fits", "memory_bytes", "flash_bytes", "program_bytes", "unused_bytes", "macs")
        in_product = ("product_ram_bytes", "application_ram_bytes", "product_flash_bytes")
        figures = {name: getattr(self, name) for name in (*totals, *in_product)} | asdict(self)
        figures["budgets"] = [{"status": each.status, **asdict(each)} for each in self.budgets]
        return json.dumps(_JSON.stamped(figures), indent=2)


def _as_text(size: Size) -> str:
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
            pool.basis if pool.fits else f"{pool.basis}, TOO LARGE",
        )
        for pool in size.pools
    ]
    rows.append(("all", f"{size.memory_bytes:,}", f"{sum(p.capacity for p in size.pools):,}", ""))
    if size.stack_bytes:
        rows.append(("stack", f"{size.stack_bytes:,}", "", "measured"))
    return format_table(["memory", "bytes", "of", ""], rows, right=(1, 2))


def _peak(size: Size) -> Iterator[str]:
    if peak := size.peak:
        rows: list[tuple[object, ...]] = [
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
    rows: list[tuple[object, ...]] = [
        (
            op.instruction,
            op.layer,
            op.name,
            _ENGINES.get(op.engine, op.engine) + (" (fell back)" if op.fell_back else ""),
            f"{op.macs:,}" if op.macs else "",
        )
        for op in size.operators
        if not is_glue(op.name)
    ]
    glue = len(size.operators) - len(rows)
    rows.append(
        ("", "all", f"with {glue} conversions and copies" if glue else "", "", f"{size.macs:,}")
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
        f"the {pool.name} pool is {'about ' if pool.basis == 'estimate' else ''}"
        f"{in_units(pool.nbytes - pool.capacity)} too small"
        for pool in size.pools
        if not pool.fits
    ]
    if not size.fits_flash and size.flash_capacity:
        over.append(f"the flash is {in_units(size.flash_bytes - size.flash_capacity)} too small")
    if over:
        lines = [f"It does not fit: {', and '.join(over)}. What would help:"]
    else:
        code = "" if size.code or size.flash_capacity is None else " without the code"
        unknown = any(pool.basis == "needs a run" for pool in size.pools)
        lines = [
            f"It fits{' as far as can be told without a run' if unknown else ''}, in "
            f"{in_units(size.memory_bytes)} of memory and {in_units(size.flash_bytes)} of "
            f"flash{code}."
        ]
        if size.flash_capacity is not None:
            lines.append("That memory is the runner's pools. The application's RAM is above.")
        if unknown:
            lines.append("--run measures the temp pool, in which a delegate has its scratch.")
        lines += ["To make it smaller:"] if size.advice else []
    return "\n".join([*lines, *(f"- {one_line(advice)}" for advice in size.advice)])
