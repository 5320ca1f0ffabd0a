"""The board that tests talk to."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, TypeAlias, TypeVar

from harness._spelling import canonical
from harness.device import Device, Transcript
from harness.errors import BenchFault, ModelFailure
from harness.image import Image
from harness.lab import Bench, Lab, load_lab
from harness.program import Method, Program, as_samples, read_program
from harness.run import _failures
from harness.run._execution import Execution
from harness.run._recovery import Job, carry_out
from harness.run._run import Evidence, Provenance, Run, Step
from harness.run._scheduler import BenchState, Scheduler
from harness.run._values import pack_inputs

_Result = TypeVar("_Result")
_Path: TypeAlias = str | os.PathLike[str]
_MOST_REPETITIONS = 1_000_000


def open_board(
    name: str = "native",
    *,
    lab: Lab | _Path | None = None,
    embed: bool = False,
    results: _Path | None = None,
    sanitize: bool = False,
) -> Board:
    """Checks the name and the settings. The board itself is first touched by the first run.

    With `embed`, each program is built into an image of its own. The logs of bench faults go
    under `results`. With `sanitize`, a further pass over every sample checks that each
    instruction changes only the memory that it may.
    """
    lab = lab if isinstance(lab, Lab) else load_lab(lab)
    folder = Path(results) if results else None
    return Board(lab.benches(name), embed=embed, results=folder, sanitize=sanitize)


class Board:
    """One kind of board. If the lab has several, each run takes whichever is free."""

    def __init__(
        self,
        benches: Sequence[Bench],
        *,
        embed: bool = False,
        results: Path | None = None,
        sanitize: bool = False,
        _shared_folder: Path | None = None,
    ) -> None:
        self.benches = tuple(benches)
        self._bench = benches[0]
        self._bench.used_settings()
        self.name = self._bench.type.name
        self.unit = self._bench.type.unit
        self.flows = self._bench.type.flows
        self.cpu = self._bench.type.cpu
        self.embed = embed
        self.sanitize = sanitize
        self._results = results
        self._transcript = Transcript()
        self._scheduler = Scheduler(benches, self._transcript, _shared_folder)
        self._image: Image | None = None
        self._provenance = Provenance()
        self._host: Board | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Board {self.name}>"

    def close(self) -> None:
        try:
            self._scheduler.close()
        finally:
            if self._host:
                self._host.close()

    def require_flow(self, flow: str) -> None:
        self._bench.type.flow(flow)

    def run(
        self,
        program: Program | _Path,
        inputs: Any,
        *,
        repeat: int = 1,
        warmup: int | None = None,
        profile: bool = False,
        method: str | None = None,
    ) -> Run:
        """Run one sample from the program's initial state, and time it `repeat` times.

        `warmup` executions come first and are not counted: by default one, if the call is
        repeated or profiled.
        """
        samples = as_samples(inputs)
        if len(samples) != 1:
            raise ModelFailure(
                f"run takes one sample, and got {len(samples)}.", hint="Use run_sequence."
            )
        return self.run_sequence(
            program, samples, repeat=repeat, warmup=warmup, profile=profile, method=method
        )[0]

    def run_sequence(
        self,
        program: Program | _Path,
        samples: Any,
        *,
        repeat: int = 1,
        warmup: int | None = None,
        profile: bool = False,
        method: str | None = None,
    ) -> tuple[Run, ...]:
        """Run the samples in order on one loaded program, whose state each advances once."""
        unmeasured = int(repeat != 1 or profile) if warmup is None else warmup
        _require_count("repeat", repeat, 1)
        _require_count("warmup", unmeasured, 0)
        loaded, chosen, packed = self._prepare(program, samples, method)

        def work(execution: Execution) -> list[Run]:
            runs = []
            for inputs in packed:
                execution.call(inputs)
                timing = execution.run(unmeasured + repeat)
                outputs = execution.outputs()
                ops, ops_valid = execution.profile() if profile else ((), True)
                log = self._transcript.take_text()
                _failures.require_matching_microcode(log)
                runs.append(
                    Run(
                        outputs=outputs,
                        ticks=tuple(timing.ticks[unmeasured:]),
                        unit=self.unit,
                        board=self.name,
                        cold_ticks=timing.ticks[0],
                        ticks_valid=timing.valid and ops_valid,
                        ops=ops,
                        memory={"program": len(loaded.pte), "input": len(inputs), **timing.peaks},
                        log=log,
                        provenance=self._provenance,
                    )
                )
            return runs

        resends = self._transcript.resends
        runs, recoveries = self._execute(loaded, chosen, packed, work)
        last = replace(runs[-1], resends=self._transcript.resends - resends, recoveries=recoveries)
        return (*runs[:-1], last)

    def trace(
        self, program: Program | _Path, samples: Any, *, method: str | None = None
    ) -> tuple[Step, ...]:
        """Run the samples in order, and read the values around each instruction of the last."""
        loaded, chosen, packed = self._prepare(program, samples, method)

        def work(execution: Execution) -> tuple[Step, ...]:
            for inputs in packed[:-1]:
                execution.call(inputs)
                execution.run(1)
            execution.call(packed[-1])
            return execution.trace()

        return self._execute(loaded, chosen, packed, work)[0]

    def expect(self, programs: Iterable[Program | str]) -> None:
        """Name coming programs or operators, so that one image has the kernels of them all."""
        operators: set[str] = set()
        for each in programs:
            operators.update([each] if isinstance(each, str) else each.operators)
        if not self.embed:
            self._scheduler.usable()[0].images.expect(operators)

    def clear_evidence(self) -> None:
        self._transcript.clear()

    def evidence(self) -> Evidence:
        transcript, elf = self._transcript, self._image.elf if self._image else None
        sent, received = bytes(transcript.sent), bytes(transcript.received)
        return Evidence(elf, transcript.log, sent, received, self._provenance)

    def host_runtime(self) -> Board:
        """ExecuTorch on this computer, with nothing of the lab file's in it, for comparison."""
        if self._host is None:
            self._host = Board(Lab(self._bench.settings).benches("native"))
        return self._host

    def _prepare(
        self, program: Program | _Path, samples: Any, method: str | None
    ) -> tuple[Program, Method, list[bytes]]:
        if not isinstance(program, Program | str | os.PathLike | bytes):
            raise ModelFailure(
                f"A board runs a Program or a .pte file, not a {type(program).__name__}.",
                hint="Compile the model with compile_model first.",
            )
        loaded = program if isinstance(program, Program) else read_program(program)
        chosen = loaded.method(method)
        prepared = (loaded.prepare_inputs(sample, method) for sample in as_samples(samples))
        return loaded, chosen, [pack_inputs(chosen, inputs) for inputs in prepared]

    def _execute(
        self,
        program: Program,
        method: Method,
        packed: list[bytes],
        work: Callable[[Execution], _Result],
    ) -> tuple[_Result, tuple[str, ...]]:
        def image_for(state: BenchState) -> Image:
            bench = state.bench
            if not bench.runtime:
                raise BenchFault(
                    f"{bench.name} has `runtime = false`, so it cannot run a program.",
                    hint="Remove that line from the lab file.",
                )
            _failures.require_fit(bench, program, method)
            if (needed := max(map(len, packed))) > bench.pools["input"]:
                raise _failures.pool_too_small(bench, program, "input", needed)
            kernels = state.images.table_entries(program.operators)
            if self.embed:
                return state.images.embedding(kernels, program.pte)
            running = state.device.running if state is self._scheduler.held else None
            if running and kernels <= running.kernels and running.elf.exists():
                return running
            return state.images.shared(kernels)

        def load_and_work(device: Device) -> _Result:
            self._image = device.image
            self._provenance = _provenance(device, program)
            execution = Execution(device, program, method)
            execution.load()
            return work(execution)

        return self._carry_out(Job(image_for, load_and_work))

    def _on_device(self, work: Callable[[Device], _Result]) -> _Result:
        """For checks of the bench itself, which need no program."""
        return self._carry_out(Job(lambda state: state.images.shared(frozenset()), work))[0]

    def _carry_out(self, job: Job[_Result]) -> tuple[_Result, tuple[str, ...]]:
        self._transcript.take_text()
        try:
            return carry_out(job, self._scheduler)
        except BenchFault as fault:
            fault.logs = fault.logs or self._save_logs(fault)
            raise

    def _save_logs(self, fault: BenchFault) -> Path | None:
        transcript = self._transcript
        if self._results and transcript.sent:
            name = (
                f"{canonical(self.name)}-{time.strftime('%Y%m%d-%H%M%S')}-{time.time_ns() % 10**9}"
            )
            folder = self._results / "bench-faults" / name
            with suppress(OSError):
                folder.mkdir(parents=True)
                (folder / "error.txt").write_text(f"{fault}\n")
                (folder / "device.log").write_text(transcript.log)
                (folder / "sent.bin").write_bytes(transcript.sent)
                (folder / "received.bin").write_bytes(transcript.received)
                transcript.clear()
                return folder
        return None


def _require_count(name: str, count: object, least: int) -> None:
    if not isinstance(count, int) or not least <= count <= _MOST_REPETITIONS:
        raise ModelFailure(
            f"{name} is {count!r}.",
            hint=f"Make it a whole number from {least} to {_MOST_REPETITIONS:,}.",
        )


def _provenance(device: Device, program: Program) -> Provenance:
    image, greeting = device.image, device.greeting
    return Provenance(
        bench=device.bench.name,
        probe=device.probe_id,
        clock_hz=greeting.clock_hz,
        placement=device.bench.type.placement,
        image_hash=image.hash,
        program_hash=program.hash,
        image_flash_bytes=image.flash_bytes,
        image_ram_bytes=image.ram_bytes,
        stand_in="NPU" if greeting.has_stand_in_npu else "",
        versions={**program.versions, **image.versions, **greeting.facts},
    )
