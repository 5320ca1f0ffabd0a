"""Brings a board to the start of one instruction's kernel, and hands it to GDB."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness.errors import BenchFault, ModelFailure
from harness.image import delegate_addresses, kernel_addresses, locate
from harness.lab import Bench
from harness.run import _failures
from harness.run._execution import Execution
from harness.run._recovery import NotToBeRetried


@dataclass(frozen=True)
class GdbSession:
    elf: Path
    port: int
    """The port of pyOCD's GDB server, which listens on loopback only."""
    instruction: str
    function: str


def require_probe(bench: Bench) -> None:
    if bench.type.flash is None:
        raise BenchFault(
            f"The {bench.type.name} board has no debug probe for GDB to attach to.",
            hint="Use a board that has one, such as --board qemu-m33.",
        )


def debug(execution: Execution, index: int, announce: Callable[[GdbSession], None]) -> None:
    """The call has begun. Returns when GDB leaves."""
    requester = execution.requester
    device, instructions = requester.device, requester.method.instructions
    if not 0 <= index < len(instructions):
        raise ModelFailure(f"{requester.program.name} has no instruction {index}.")
    instruction, elf = instructions[index], device.image.elf
    named = _failures.name_instruction(requester.program, instruction)
    addresses: list[int] = []
    if instruction.name in requester.program.delegates:
        addresses = delegate_addresses(device.bench, elf)
    elif instruction.name in device.registered():
        registered = device.registered_function(instruction.name)
        addresses = kernel_addresses(device.bench, elf, instruction.name, registered)
    if not addresses:
        raise ModelFailure(f"The image has no kernel to stop in for {named}.")
    step = execution.step_up_to(index)

    def stopped(port: int, address: int) -> None:
        place = locate(device.bench, elf, [address])[address][-1]
        announce(GdbSession(elf, port, named, str(place)))

    try:
        device.debug(step, addresses, stopped)
    except BenchFault as fault:
        # A second attempt would take the board from under someone who is typing.
        raise NotToBeRetried(fault.message, hint=fault.hint) from fault
