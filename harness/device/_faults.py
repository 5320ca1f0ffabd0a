"""What can go wrong on a device, and where in the firmware it did."""

from __future__ import annotations

import re
import shutil
import signal
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from harness._system import run_to_end
from harness.device._protocol import Fields
from harness.errors import BenchFault
from harness.image import locate, short_name
from harness.lab import POOLS, Bench

LOADING, IDLE = -1, -2
_HALT = "a halt"
_CAUSES = {1: "a hard fault", 2: "an abort", 3: "a stack overflow", 4: _HALT}
_CFSR_BITS = {
    0: "execution from a protected address",
    1: "access to a protected address (MMFAR)",
    8: "bus error on fetching an instruction",
    9: "bus error on a data access (BFAR)",
    10: "bus error on an earlier write",
    12: "bus error on saving registers",
    16: "undefined instruction",
    17: "jump to a null or even address",
    19: "the FPU is off",
    20: "stack limit passed",
    24: "unaligned access",
    25: "division by zero",
}
_FETCH_REFUSED, _MMFAR_IS_VALID, _NOT_THUMB = 1, 1 << 7, 1 << 17
# As much as firmware/cortex_m/null_guard.h refuses, and Linux leaves unmapped.
_NEAR_NULL = 64 << 10
_SHOWN_FRAMES = 10


class Unrecoverable(BenchFault):
    """A bench fault that no retry or reset can cure."""


class Silence(BenchFault):
    """No sound answer came."""


class StillBusy(Silence):
    """The device began a request, and did not end it in time."""


@dataclass(frozen=True)
class Trouble:
    """Why the runtime refused or stopped."""

    error: int = 0
    instruction: int = IDLE
    pool: str = ""
    """The one that ran out, if any."""
    needed: int = 0

    @staticmethod
    def read(fields: Fields) -> Trouble:
        error, instruction, pool, needed = fields.take("IiBQ")
        return Trouble(error, instruction, POOLS[pool] if pool < len(POOLS) else "", needed)


@dataclass(frozen=True)
class Fault:
    cause: str
    trouble: Trouble
    registers: Mapping[str, int] = field(default_factory=dict)
    trace: tuple[int, ...] = ()
    log: str = ""

    @staticmethod
    def of_halt(trouble: Trouble, registers: Mapping[str, int], trace: tuple[int, ...]) -> Fault:
        return Fault(_HALT, trouble, registers, trace)

    @property
    def is_halt(self) -> bool:
        """Whether it was stopped from outside, and did not crash."""
        return self.cause == _HALT

    @staticmethod
    def read(body: bytes) -> Fault:
        fields = Fields(body)
        trouble = Trouble.read(fields)
        cause, depth, size = fields.take("BBB")
        trace = fields.take(f"{depth}Q")
        pairs = re.findall(r"(\w+)=([0-9a-f]+)", fields.take_bytes(size).decode(errors="replace"))
        registers = {name: int(value, 16) for name, value in pairs}
        log = fields.rest().decode(errors="replace")
        return Fault(_CAUSES.get(cause, "a fault"), trouble, registers, trace, log)

    def _use_of_null(self) -> str:
        """What the core did with a null pointer, if that is what stopped it."""
        registers, status = self.registers, self.registers.get("CFSR", 0)
        segmentation_fault = registers.get("SIGNAL") == signal.SIGSEGV
        if not (segmentation_fault or status & (_FETCH_REFUSED | _MMFAR_IS_VALID | _NOT_THUMB)):
            return ""
        if registers.get("PC", _NEAR_NULL) < _NEAR_NULL:
            return "It called a null pointer."
        address = registers.get("MMFAR" if status & _MMFAR_IS_VALID else "ADDRESS", _NEAR_NULL)
        if address < _NEAR_NULL:
            return f"It read or wrote through a null pointer, at offset {address}."
        return ""

    def describe(self, bench: Bench, elf: Path) -> str:
        """The registers, what they mean, and the functions and source lines on the stack."""
        lines = [self._use_of_null()]
        lines.append(" ".join(f"{name}={value:#010x}" for name, value in self.registers.items()))
        status = self.registers.get("CFSR", 0)
        lines += [
            f"CFSR says: {meaning}" for bit, meaning in _CFSR_BITS.items() if status >> bit & 1
        ]
        if "SIGNAL" in self.registers:
            lines.append(f"Signal: {signal.strsignal(self.registers['SIGNAL'])}")
        places = [str(each) for at in locate(bench, elf, self.trace).values() for each in at]
        # What lies in a shared library has no name here, and the log has it.
        places = [each for each in places if not each.startswith("0x")] or places
        places += _demangle(re.findall(r"^called from (\S+)$", self.log, re.MULTILINE))
        places = list(dict.fromkeys(places))[:_SHOWN_FRAMES]
        lines += [f"{'from' if depth else 'at'} {place}" for depth, place in enumerate(places)]
        return "\n".join(f"  {line}" for line in lines if line)


class Crashed(BenchFault):
    """The runner reported a fault. It is the model's if a program was at work."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(f"The runner stopped with {fault.cause}.", hint="Reset the board.")
        self.fault = fault


def _demangle(symbols: list[str]) -> list[str]:
    if symbols and (tool := shutil.which("c++filt")):
        with suppress(BenchFault):
            symbols = run_to_end([tool, "--", *symbols], 30)[1].splitlines()
    return [
        f"{short_name(name)} (shared library)" for name in symbols if not name.startswith("__libc")
    ]
