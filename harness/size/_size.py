"""What a program takes of a board."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Literal, TypeAlias

from harness._text import one_line
from harness.program import PlacedOperator

FlashKind: TypeAlias = Literal[
    "weights", "unused", "structure", "kernel", "runtime", "application", "runner"
]
"""`runner` is the board's drivers, which no budget counts."""
Role: TypeAlias = Literal["input", "result", "scratch", "state"]

_JSON_VERSION = 1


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
class Footprint:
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

    def to_json(self) -> str:
        totals = ("fits", "memory_bytes", "flash_bytes", "program_bytes", "unused_bytes", "macs")
        in_product = ("product_ram_bytes", "application_ram_bytes", "product_flash_bytes")
        figures = {name: getattr(self, name) for name in (*totals, *in_product)} | asdict(self)
        figures["budgets"] = [{"status": each.status, **asdict(each)} for each in self.budgets]
        return json.dumps({"version": _JSON_VERSION, **figures}, indent=2)
