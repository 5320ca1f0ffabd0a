"""Puts into words why a program cannot run, or stopped."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

from harness.device import LOADING, Device, Fault, Trouble
from harness.errors import BenchFault, FailureKind, ModelFailure, Unsupported
from harness.flows import Backend, Compiler, built_in_flows
from harness.lab import Bench, boards_with, release_gap
from harness.program import Instruction, Method, Program
from harness.run._recovery import NotToBeRetried

# In ExecuTorch's log. What method.cpp says of a kernel's failure is the same for them all.
_FAILED_CHECK = re.compile(r"^[EF] (?!method\.cpp)(\S+:\d+) ", re.MULTILINE)
_SHOWN_LOG_LINES = 12
_MOST_STEPS = 1_000_000
_RUNTIME_ERRORS = {
    0x01: "Internal",
    0x02: "InvalidState",
    0x10: "NotSupported",
    0x11: "NotImplemented",
    0x12: "InvalidArgument",
    0x13: "InvalidType",
    0x14: "OperatorMissing",
    0x20: "NotFound",
    0x21: "MemoryAllocationFailed",
    0x22: "AccessFailed",
    0x23: "InvalidProgram",
    0x24: "InvalidExternalData",
    0x25: "OutOfResources",
    0x30: "DelegateInvalidCompatibility",
    0x31: "DelegateMemoryAllocationFailed",
    0x32: "DelegateInvalidHandle",
}


def known_needs(program: Program, methods: Sequence[Method], weights: str) -> dict[str, int]:
    """The least that the pools must hold, as far as the file tells."""
    # A second buffer may be shared between methods.
    first = sum(sum(each.planned_bytes[:1]) for each in methods)
    others = max(sum(each.planned_bytes[1:]) for each in methods)
    return {"program": len(program.pte) if weights == "sram" else 0, "planned": first + others}


def pool_too_small(
    bench: Bench, program: Program, pool: str, needs: Mapping[str, int]
) -> ModelFailure:
    at_least = "at least " if pool in ("method", "temp") else ""
    return ModelFailure(
        f"The {pool} pool of {bench.name} has {bench.pools[pool]:,} bytes, and {program.name} "
        f"needs {at_least}{needs[pool]:,}.",
        hint=_how_to_make_room(bench, pool, needs),
    ).because(kind="does not fit", stage="load")


def _how_to_make_room(bench: Bench, pool: str, needs: Mapping[str, int]) -> str:
    advice = f"Raise {pool} under [boards.{bench.name}.pools] in the lab file (--lab)"
    flash = bench.type.flash
    if flash is None:
        return f"{advice}, or use a smaller model."
    # A board's own sizes share out the memory that it has.
    memory = max(sum(bench.type.pools.values()), sum(bench.pools.values()))
    sizes = {**bench.pools, pool: with_margin(needs[pool])}
    changes = [f" to {sizes[pool]}"]
    for other in sorted(needs.keys() - {pool}, key=lambda each: needs[each] - sizes[each]):
        if sum(sizes.values()) > memory and with_margin(needs[other]) < sizes[other]:
            sizes[other] = with_margin(needs[other])
            changes.append(f"lower {other} to {sizes[other]}")
    in_flash = pool == "program" and needs[pool] < flash.size
    if sum(sizes.values()) <= memory:
        otherwise = ", or run it with --weights flash" if in_flash else ""
        return f"{advice}{' and '.join(changes)}{otherwise}."
    otherwise = "Run it with --weights flash" if in_flash else "Quantize the model, or shrink it"
    return f"{otherwise}: all the pools of {bench.type.name} together have {memory:,} bytes."


def with_margin(size: int) -> int:
    """The runner keeps a copy of the state, and aligns what it places."""
    return (size + size // 16) // 1024 * 1024 + 2048


def flash_too_small(bench: Bench, program: Program, room: int) -> ModelFailure:
    return ModelFailure(
        f"{program.name} has {len(program.pte):,} bytes, and the flash of {bench.name} has room "
        f"for {room:,} beside the runner and this program's kernels.",
        hint="Quantize the model, or shrink it.",
    ).because(kind="does not fit", stage="load")


def require_end(program: Program, steps: int) -> None:
    if steps > _MOST_STEPS:
        raise ModelFailure(f"{program.name} runs over {_MOST_STEPS:,} instructions.").because(
            kind="hang", stage="run"
        )


def require_fit(bench: Bench, program: Program, needs: Mapping[str, int]) -> None:
    """What can be told before a board is touched."""
    if not bench.runtime:
        raise BenchFault(
            f"{bench.name} has `runtime = false`, so it cannot run a program.",
            hint="Remove that line from the lab file.",
        )
    backend = program.backend
    if backend.delegate in program.delegates:
        backend.require_settings(program.name, _compiler(program), bench.used_settings())
    if program.cpu and bench.type.cpu not in ("host", program.cpu):
        raise ModelFailure(
            f"{program.name} was lowered for {program.cpu}, and {bench.name} is a "
            f"{bench.type.cpu}: its scratch buffers are sized for other kernels.",
            hint=f'Compile it with cpu="{bench.type.cpu}".',
        )
    if backend.delegate in program.delegates:
        if backend.name not in bench.type.flows:
            raise Unsupported(
                f"{program.name} needs the {backend.name.title()} {backend.engine}, which "
                f"{bench.type.name} lacks.",
                hint=f"Run it with --board {' or '.join(boards_with(backend.name))}.",
            ).because(culprit="board", stage="load")
        for setting in bench.type.flow_needs.get(backend.name, ()):
            bench.setting(setting)
    for pool, needed in needs.items():
        if needed > bench.pools[pool]:
            raise pool_too_small(bench, program, pool, needs)


def require_driver(device: Device, program: Program) -> None:
    bench, facts = device.bench.name, device.greeting.facts
    for backend in _backends(program):
        if backend.delegate in program.delegates:
            try:
                backend.require_driver(program.name, _compiler(program), bench, facts)
            except BenchFault as fault:
                raise NotToBeRetried(fault.message, hint=fault.hint) from fault


def require_sound_log(program: Program, log: str) -> None:
    for backend in _backends(program):
        backend.require_sound_log(log)


def _backends(program: Program) -> Iterable[Backend]:
    """One for each delegate, since a flow of any base may bring another backend's partitioner."""
    known = [*(flow.backend for flow in built_in_flows()), program.backend]
    return {backend.delegate: backend for backend in known}.values()


def _compiler(program: Program) -> Compiler:
    return Compiler(program.versions, program.runnable)


def refusal(device: Device, program: Program, method: Method, trouble: Trouble) -> ModelFailure:
    log = device.transcript.take_text()
    require_sound_log(program, log)
    name = _RUNTIME_ERRORS.get(trouble.error, "unknown")
    gap = _release_gap(device, program)
    failure = ModelFailure(
        f"ExecuTorch on {device.bench.name} failed with {trouble.error:#x} ({name}) "
        f"{where(program, method, trouble)}.{gap}{_excerpt(log)}",
        hint="The device's log has the check that failed.",
    )
    if trouble.instruction < 0 and "executorch" not in program.versions:
        runtime = device.image.versions.get("runtime")
        failure.hint += f" The runtime is ExecuTorch {runtime}: export with that release."
    check = next(iter(_FAILED_CHECK.findall(log)), "")
    failure.because(error_code=trouble.error, check=check)
    return placed(failure, "refused", method, trouble)


def stoppage(device: Device, program: Program, method: Method, fault: Fault) -> ModelFailure:
    """A crash, or a hang that was halted."""
    bench, trouble = device.bench, fault.trouble
    what = f"{bench.name} stopped with {fault.cause}"
    hint = "The board is reset for the next test. `et-hil replay` repeats the failure"
    hint += ", and with --gdb stops in this kernel." if device.adapter.has_probe else "."
    if fault.is_halt:
        what = f"The inference on {bench.name} timed out after {bench.timeouts.run:g} s"
        hint = "If the model is only slow, raise timeouts.run in the lab file."
    lines = [
        f"{what} {where(program, method, trouble)}.{_release_gap(device, program)}",
        fault.describe(bench, device.image.elf),
    ]
    failure = ModelFailure("\n".join(lines) + _excerpt(device.transcript.take_text()), hint=hint)
    return placed(failure, "hang" if fault.is_halt else "crash", method, trouble)


def _release_gap(device: Device, program: Program) -> str:
    exporter, runtime = program.versions.get("executorch"), device.image.versions.get("runtime")
    return release_gap(exporter or "", runtime or "")


def placed(
    failure: ModelFailure, kind: FailureKind, method: Method, trouble: Trouble
) -> ModelFailure:
    """Gives the failure the fields of the runner's report."""
    if (index := _index(method, trouble)) is not None:
        return at(failure, kind, method.instructions[index])
    stage = "load" if trouble.instruction == LOADING else "run"
    return at(failure, kind, None).because(stage=stage)


def at(failure: ModelFailure, kind: FailureKind, instruction: Instruction | None) -> ModelFailure:
    """Marks a failure as one on the board, where the model and its kernels are both suspects."""
    failure.because(
        kind=kind, culprit="model" if kind == "does not fit" else "unknown", stage="run"
    )
    if instruction:
        failure.because(
            operator=instruction.name, layer=instruction.module, source=instruction.source
        ).in_instruction(instruction.index)
    return failure


def _index(method: Method, trouble: Trouble) -> int | None:
    return trouble.instruction if 0 <= trouble.instruction < len(method.instructions) else None


def where(program: Program, method: Method, trouble: Trouble) -> str:
    if _index(method, trouble) is None:
        return f"{'while loading' if trouble.instruction == LOADING else 'with'} {program.name}"
    return f"in {name_instruction(program, method.instructions[trouble.instruction])}"


def name_instruction(program: Program, instruction: Instruction) -> str:
    origin = ", ".join(filter(None, [instruction.module, instruction.source]))
    named = f"{instruction.name} ({origin})" if origin else instruction.name
    return f"{named}, instruction {instruction.index} of {program.name}"


def _excerpt(log: str) -> str:
    noise = ("called from ", "with type id")
    lines = [line for line in log.splitlines() if line and not any(part in line for part in noise)]
    shown = "".join(f"\n  {line}" for line in lines[-_SHOWN_LOG_LINES:])
    return shown and f"\nThe device's log:{shown}"
