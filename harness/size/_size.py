"""What a program takes of a board."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from typing import Literal, TypeAlias

from harness.program import PlacedOperator

FlashKind: TypeAlias = Literal["weights", "unused", "structure", "kernel", "runtime", "runner"]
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
    """The one that writes it."""
    role: Role
    tensor: str
    nbytes: int


@dataclass(frozen=True)
class Peak:
    """The instruction at which the planned tensors that are still needed take most."""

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
    """Adds up to the .pte."""
    code: tuple[FlashUse, ...]
    """Adds up to the smallest image that runs it. Empty if that cannot be built here."""
    flash_capacity: int | None
    operators: tuple[PlacedOperator, ...]
    advice: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    stack_bytes: int | None = None
    """Of one inference, if it ran on a board that measures it."""

    @property
    def memory_bytes(self) -> int:
        """All pools together, as in every other table."""
        return sum(pool.nbytes for pool in self.pools)

    @property
    def program_bytes(self) -> int:
        return sum(each.nbytes for each in self.program)

    @property
    def unused_bytes(self) -> int:
        return sum(each.nbytes for each in self.program if each.kind == "unused")

    @property
    def flash_bytes(self) -> int:
        """A product keeps the program in flash, wherever it runs it from."""
        return self.program_bytes + sum(each.nbytes for each in self.code)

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
        figures = {name: getattr(self, name) for name in totals}
        return json.dumps({"version": _JSON_VERSION, **figures, **asdict(self)}, indent=2)
