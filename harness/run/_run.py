"""What a board reports about one call of a program."""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from harness.program import Array, Engine, Instruction, TensorSpec


@dataclass(frozen=True)
class DelegateEvent:
    """A piece of a delegate's work, as the delegate timed it, on the delegate's own clock."""

    name: str
    start: int
    ticks: int
    metadata: bytes = b""
    debug_id: int = -1


@dataclass(frozen=True)
class FunctionCount:
    """The part of an operator's count that was spent on one line of one function."""

    function: str
    source: str
    """`file:line`. Empty for code that was built without debug information."""
    samples: int
    ticks: int


@dataclass(frozen=True)
class OpCount:
    """One executed instruction, with the shapes it really ran on."""

    index: int
    name: str
    ticks: int
    engine: Engine
    module: str = ""
    source: str = ""
    inputs: tuple[TensorSpec, ...] = ()
    outputs: tuple[TensorSpec, ...] = ()
    macs: int = 0
    events: tuple[DelegateEvent, ...] = ()
    functions: tuple[FunctionCount, ...] = ()
    """The counts by source line, the most expensive first, if `functions=True` asked for them."""
    counted: bool = True
    """False in a benchmark for work around its subject, such as quantizing the input."""

    def by_function(self) -> list[tuple[str, int, list[FunctionCount]]]:
        """Returns each function with its count and its lines, the most expensive first."""
        lines: dict[str, list[FunctionCount]] = {}
        for line in self.functions:
            lines.setdefault(line.function, []).append(line)
        totals = [(name, sum(line.ticks for line in own), own) for name, own in lines.items()]
        return sorted(totals, key=lambda each: -each[1])


@dataclass(frozen=True)
class Provenance:
    """Where a result came from. Counts compare only within one board, unit, clock and placement."""

    bench: str = ""
    """The lab file's name for this one board, or its type."""
    probe: str = ""
    clock_hz: int = 0
    """Counts in a second; 0 where counts are no measure of time (instructions)."""
    placement: str = ""
    image_hash: str = ""
    program_hash: str = ""
    image_flash_bytes: int = 0
    image_ram_bytes: int = 0
    versions: Mapping[str, str] = field(default_factory=dict)
    stand_in: str = ""
    """The part of the board that something else stood in for, so that there is no valid count."""


@dataclass(frozen=True)
class Run:
    """What a board reports about one sample."""

    outputs: tuple[Array, ...]
    """The outputs in PyTorch's logical layout. A Python number is an array of no dimensions."""
    ticks: tuple[int, ...]
    """One count for each repetition, less the timer's own cost."""
    unit: str
    """`ns`, `instructions` or `cycles`."""
    board: str
    cold_ticks: int = 0
    """The first execution of this call, which is also in `ticks` if there was no warm-up."""
    ticks_valid: bool = True
    """False when the counter disagreed with the board's second clock."""
    ops: tuple[OpCount, ...] = ()
    """The count of each operator, if `profile=True` asked for them."""
    memory: Mapping[str, int] = field(default_factory=dict)
    """Peak bytes in each pool: program, input, planned, method and temp."""
    log: str = ""
    """What the board printed."""
    resends: int = 0
    """Requests sent again because of damage on the line."""
    recoveries: tuple[str, ...] = ()
    """The bench faults that were survived on the way to this result."""
    provenance: Provenance = field(default_factory=Provenance)
    """The bench, probe, clock, placement, image and versions that it came from."""
    metrics: Mapping[str, float] = field(default_factory=dict)
    """Further figures by name, such as `load`. They are recorded with the result."""
    output_names: tuple[str, ...] = ()
    """The keys or fields that the model returned, or else `output0`, `output1` and so on."""
    is_cold: bool = False
    """Whether its one count is of the first execution since the program was loaded."""
    kernel_flash: Mapping[str, int] = field(default_factory=dict)
    """The bytes of each kernel in the link map, if there is a profile and the board has flash."""

    @property
    def count(self) -> int | None:
        """The median of the repetitions. None if the counter cannot be trusted."""
        return round(statistics.median(self.ticks)) if self.ticks and self.ticks_valid else None

    @property
    def accelerated_time(self) -> float | None:
        """The share of a profile's time that is outside portable kernels. None without one."""
        if not (self.ticks_valid and (total := sum(op.ticks for op in self.ops))):
            return None
        return (
            1 - sum(op.ticks for op in self.ops if op.engine in ("portable", "optimized")) / total
        )

    @property
    def load_ticks(self) -> int:
        """What loading the method took, which is in no other count. 0 if that is not known."""
        return int(self.metrics.get("load", 0))

    @property
    def stack_bytes(self) -> int | None:
        """The most stack that the inference took. Only a Cortex-M measures it."""
        return int(self.metrics["stack_bytes"]) if "stack_bytes" in self.metrics else None

    @property
    def named_outputs(self) -> dict[str, Array]:
        """`outputs` under their `output_names`."""
        return dict(zip(self.output_names, self.outputs, strict=False))


def slowest(runs: Iterable[tuple[int, Run]]) -> tuple[int, Run]:
    """Returns the slowest of numbered runs. A run with no valid count is taken for the slowest."""
    return max(runs, key=lambda each: (each[1].count is None, each[1].count or 0))


@dataclass(frozen=True)
class Step:
    """An instruction with the board's values around it, keyed by index in the method's values."""

    instruction: Instruction
    inputs: Mapping[int, Array]
    """Every argument that is neither constant nor only written, read before it ran."""
    outputs: Mapping[int, Array]


@dataclass(frozen=True)
class Evidence:
    """What the board has to show for the work since its last `clear_evidence()`."""

    image: Path | None
    device_log: str
    sent: bytes
    received: bytes
    provenance: Provenance
