"""The board that tests talk to."""

from __future__ import annotations

import os
import re
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, takewhile
from pathlib import Path
from typing import Any, Self, TypeAlias, TypeVar

from harness._text import canonical, remarks
from harness.device import Device, Transcript
from harness.errors import BenchFault, HarnessError, ModelFailure
from harness.flows import Flow
from harness.image import Image, kernel_flash
from harness.lab import Bench, Lab, executorch_versions, load_lab, untested_executorch, use_package
from harness.program import Instruction, Program, as_samples
from harness.run import _failures
from harness.run._debugging import GdbSession, debug, require_probe
from harness.run._execution import Execution
from harness.run._functions import with_functions
from harness.run._loading import MemoryPlacement, flash_room, load, product_placement
from harness.run._recovery import Job, carry_out
from harness.run._requester import Requester
from harness.run._run import Evidence, Provenance, Run, Step
from harness.run._sanitizer import SampleChooser
from harness.run._scheduler import BenchState, Scheduler
from harness.run._values import Methods, PackedCall, prepare_calls

_Result = TypeVar("_Result")
_Path: TypeAlias = str | os.PathLike[str]
_MOST_REPETITIONS = 1_000_000


@dataclass(frozen=True)
class _Loaded:
    """The methods that the runner has loaded, by name."""

    executions: dict[str, Execution]
    ticks: dict[str, int]


def open_board(
    name: str = "native",
    *,
    lab: Lab | _Path | None = None,
    embed: bool = False,
    results: _Path | None = None,
    sanitize: bool = False,
    weights: str = "sram",
    cached_pools: bool = False,
) -> Board:
    """The board that `--board` would name, as a context manager. Only a run touches it.

    With `embed`, each program is built into an image of its own. The logs of bench faults go
    under `results`. A further pass over a few samples checks that each instruction changes only
    the memory that it may, and `sanitize` extends that to all. For `weights` and `cached_pools`,
    see `Board.placing`.
    """
    lab = lab if isinstance(lab, Lab) else load_lab(lab)
    use_package(lab.settings)
    folder = Path(results) if results else None
    return Board(
        lab.benches(name),
        embed=embed,
        results=folder,
        sanitize=sanitize,
        weights=weights,
        cached_pools=cached_pools,
    )


@contextmanager
def hold_device(bench: Bench) -> Iterator[Device]:
    """One board under its lock, with no retry or recovery, for checks of the bench itself."""
    with closing(Scheduler([bench], Transcript(), None)) as scheduler, scheduler.lease() as state:
        yield state.device


class Board:
    """One kind of board. If the lab has several, each run takes whichever is free."""

    def __init__(
        self,
        benches: Sequence[Bench],
        *,
        embed: bool = False,
        results: Path | None = None,
        sanitize: bool = False,
        weights: str = "sram",
        cached_pools: bool = False,
        _shared_folder: Path | None = None,
    ) -> None:
        self.benches = tuple(benches)
        self._bench = benches[0]
        self._bench.used_settings()
        if warning := untested_executorch():
            warnings.warn(warning, stacklevel=2)
        self.name = self._bench.type.name
        self.unit = self._bench.type.unit
        self.flows = self._bench.type.flows
        self.cpu = self._bench.type.cpu
        self.embed = embed
        self.sanitize = sanitize
        self._placement = MemoryPlacement.on(self._bench.type, weights, cached_pools)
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

    def for_worker(self, shared_folder: Path) -> Board:
        """The same boards for a forked process. The workers of one run name the same folder."""
        return self.opener(shared_folder)()

    def opener(self, shared_folder: Path) -> Callable[[], Board]:
        """What makes the board of `for_worker`. It can be pickled."""
        return partial(
            Board,
            self.benches,
            embed=self.embed,
            results=self._results,
            sanitize=self.sanitize,
            _shared_folder=shared_folder,
            **vars(self._placement),
        )

    def unobserved(self) -> Board:
        """The same board, for runs that are the harness's own and belong in no test's record."""
        return self

    def close(self) -> None:
        try:
            self._scheduler.close()
        finally:
            if self._host:
                self._host.close()

    @property
    def weights(self) -> str:
        return self._placement.weights

    @property
    def cached_pools(self) -> bool:
        return self._placement.cached_pools

    @contextmanager
    def placing(self, *, weights: str = "sram", cached_pools: bool = False) -> Iterator[Self]:
        """Meanwhile, run programs from "sram" or in place from "flash", and cache the pools."""
        before = self._placement
        self._placement = MemoryPlacement.on(self._bench.type, weights, cached_pools)
        try:
            yield self
        finally:
            self._placement = before

    def product_placement(self, program: Program) -> dict[str, Any]:
        """The arguments of `placing` with which a product would run this program."""
        return vars(product_placement(self._bench.type, program)).copy()

    def require_attached(self) -> None:
        """Raises if every board is unplugged or out of use. It touches none of them."""
        self._scheduler.attached()

    def get_ready(self) -> None:
        """Has pyOCD imported in the background, while the first model is compiled."""
        with suppress(BenchFault):  # The first run will meet it again, and report it.
            self._scheduler.usable()[0].device.adapter.get_ready()

    def require_flow(self, flow: Flow | str) -> None:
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
        functions: bool = False,
    ) -> Run:
        """Run one sample from the program's initial state, and time it `repeat` times.

        `warmup` executions come first and are not counted: by default one, if the call is
        repeated or profiled. `functions` profiles it down to functions and source lines.
        """
        samples = as_samples(inputs)
        if len(samples) != 1:
            raise ModelFailure(
                f"run takes one sample, and got {len(samples)}.", hint="Use run_sequence."
            )
        return self.run_sequence(
            program,
            samples,
            repeat=repeat,
            warmup=warmup,
            profile=profile,
            method=method,
            functions=functions,
        )[0]

    def run_sequence(
        self,
        program: Program | _Path,
        samples: Any,
        *,
        repeat: int = 1,
        warmup: int | None = None,
        profile: bool = False,
        method: Methods = None,
        functions: bool | int = False,
        feed: Callable[[int, Run], Any] | None = None,
    ) -> tuple[Run, ...]:
        """Run the samples in order on one loaded program, whose state each advances once.

        `method` is one name, or a name for each sample. `feed` gets the number of each later sample
        and the run before it, and gives the sample to run in its place. `functions` may be a number
        below 4,000, to take only so many samples of the program counter.
        """
        profile = profile or bool(functions)
        unmeasured = int(repeat != 1 or profile) if warmup is None else warmup
        _require_count("repeat", repeat, 1)
        _require_count("warmup", unmeasured, 0)
        program, calls = prepare_calls(program, samples, method)

        def run_one(number: int, call: PackedCall, loaded: _Loaded, chooser: SampleChooser) -> Run:
            name = call.method.name
            execution = loaded.executions[name]
            done = execution.call(call.inputs, unmeasured + repeat)
            ops, ops_valid = execution.profile() if profile else ((), True)
            if remarks.is_covering:
                # Past a jump, only a profile says which instructions ran.
                straight = takewhile(lambda each: each.name != "jump", call.method.instructions)
                remarks.kernels_run |= {(self.name, each.name) for each in ops or straight}
            log = self._transcript.take_text()
            _failures.require_sound_log(program, log)
            if functions:
                ops = with_functions(execution.requester, ops, functions)
            if chooser.takes(number, call, done.outputs):
                execution.sanitize()
            self._transcript.take_text()
            metrics = {"load": loaded.ticks[name]} if name in loaded.ticks else {}
            metrics |= {"stack_bytes": done.stack_bytes} if done.stack_bytes else {}
            return Run(
                outputs=done.outputs,
                ticks=tuple(done.ticks[unmeasured:]),
                unit=self.unit,
                board=self.name,
                cold_ticks=done.ticks[0],
                ticks_valid=done.valid and ops_valid,
                ops=ops,
                memory={
                    "program": len(program.pte) if self.weights == "sram" else 0,
                    "input": len(call.inputs),
                    **done.peaks,
                },
                log=log,
                provenance=self._provenance,
                output_names=program.output_names(name),
                kernel_flash=kernel_flash(self._image, program.operators)
                if profile and self._image and self._bench.type.flash
                else {},
                metrics=metrics,
                is_cold=len(done.ticks) == 1 and call is calls[0],
            )

        def run_all(loaded: _Loaded) -> list[Run]:
            runs: list[Run] = []
            chooser = SampleChooser(len(calls), every=self.sanitize)
            try:
                for number, call in enumerate(calls):
                    if feed and runs:
                        fed = [feed(number, runs[-1])]
                        (call,) = prepare_calls(program, fed, call.method.name)[1]
                    runs += [run_one(number, call, loaded, chooser)]
            except ModelFailure as failure:
                failure.sample = len(runs)
                raise
            return runs

        resends = self._transcript.resends
        runs, recoveries = self._execute(program, calls, run_all)
        last = replace(runs[-1], resends=self._transcript.resends - resends, recoveries=recoveries)
        return (*runs[:-1], last)

    def trace(
        self,
        program: Program | _Path,
        samples: Any,
        *,
        method: Methods = None,
        before: int | None = None,
    ) -> tuple[Step, ...]:
        """Run the samples in order, and read the values around each instruction of the last.

        With `before`, it ends where that instruction would run.
        """
        return self._at_last_sample(program, samples, method, lambda last: last.trace(before))

    def deepest(
        self, program: Program | _Path, samples: Any, *, method: Methods = None
    ) -> Instruction | None:
        """Run the samples in order, and find the instruction of the last that takes most stack."""
        return self._at_last_sample(program, samples, method, Execution.deepest)

    def debug(
        self,
        program: Program | _Path,
        samples: Any,
        instruction: int,
        announce: Callable[[GdbSession], None],
        *,
        method: Methods = None,
    ) -> None:
        """Run the samples in order, and stop in the kernel of that instruction of the last.

        `announce` is told where GDB can attach. It returns when GDB leaves, with the board reset.
        """
        self.require_debuggable()
        self._at_last_sample(
            program, samples, method, lambda last: debug(last, instruction, announce)
        )

    def require_debuggable(self) -> None:
        require_probe(self._bench)

    def _at_last_sample(
        self,
        program: Program | _Path,
        samples: Any,
        method: Methods,
        examine: Callable[[Execution], _Result],
    ) -> _Result:
        program, calls = prepare_calls(program, samples, method)

        def work(loaded: _Loaded) -> _Result:
            for call in calls[:-1]:
                loaded.executions[call.method.name].call(call.inputs, 1)
            last = loaded.executions[calls[-1].method.name]
            last.begin_call(calls[-1].inputs)
            return examine(last)

        return self._execute(program, calls, work)[0]

    def run_application(self, image: Image, last_line: re.Pattern[bytes]) -> str:
        """Flashes an exported application in the runner's place, and returns what it prints."""
        with self._scheduler.lease() as state:
            return state.device.run_application(image, last_line)

    def expect(self, programs: Iterable[Program | str]) -> None:
        """Name coming programs or operators, so that one image has the kernels of them all."""
        operators: set[str] = set()
        for each in programs:
            operators.update([each] if isinstance(each, str) else each.operators)
        if not self.embed:
            self._scheduler.usable()[0].images.expect(operators)

    def expect_sweep(self) -> None:
        """Say that many unknown programs will come, so that one image has every kernel."""
        for state in self._scheduler.all:
            state.images.expect_sweep()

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

    def _execute(
        self, program: Program, calls: list[PackedCall], work: Callable[[_Loaded], _Result]
    ) -> tuple[_Result, tuple[str, ...]]:
        methods = list({call.method.name: call.method for call in calls}.values())
        needs = _failures.known_needs(program, methods, self.weights)
        needs["input"] = max(len(call.inputs) for call in calls)

        def image_for(state: BenchState) -> Image:
            _failures.require_fit(state.bench, program, needs)
            self._placement.require_match(program)
            return self._image_for(state, program)

        def load_and_work(device: Device) -> _Result:
            self._image = device.image
            self._provenance = _provenance(device, program, self._placement)
            requesters = [Requester(device, program, method, needs) for method in methods]
            ticks = load(requesters[0], methods, self._placement)
            executions = {
                each.method.name: Execution(each, at) for at, each in enumerate(requesters)
            }
            return work(_Loaded(executions, ticks))

        try:
            return self._carry_out(Job(image_for, load_and_work))
        except HarnessError as error:
            error.about(program.name, program.flow)
            raise

    def _image_for(self, state: BenchState, program: Program) -> Image:
        kernels = state.images.table_entries(program)
        if self.embed:
            return state.images.embedding(kernels, program.pte)
        image = state.device.running if state is self._scheduler.held else None
        if not (image and kernels <= image.kernels and image.elf.exists()):
            image = state.images.shared(kernels)
        if self.weights == "sram":
            return image
        for each in chain([image], state.images.smaller(kernels)):
            if (room := flash_room(state.bench.type, each)) >= len(program.pte):
                return each
        raise _failures.flash_too_small(state.bench, program, room)

    def _on_device(self, work: Callable[[Device], _Result]) -> _Result:
        """Runs `work` on a device without a program, to check the bench itself."""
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


def _provenance(device: Device, program: Program, placement: MemoryPlacement) -> Provenance:
    image, greeting = device.image, device.greeting
    return Provenance(
        bench=device.bench.name,
        probe=device.probe_id,
        clock_hz=greeting.clock_hz,
        placement=placement.describe(device.bench.type),
        image_hash=image.hash,
        program_hash=program.hash,
        image_flash_bytes=image.flash_bytes,
        image_ram_bytes=image.ram_bytes,
        stand_in="NPU" if greeting.has_stand_in_npu else "",
        versions={**executorch_versions(), **program.versions, **image.versions, **greeting.facts},
    )
