"""The whole chain for one board. No step is retried, so that a weak link shows."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace

from harness.device import Device, Transcript
from harness.doctor._finding import Finding, attempt
from harness.doctor._installs import check_installs
from harness.errors import BenchFault
from harness.image import Image
from harness.lab import Bench
from harness.run._scheduler import BenchState, Scheduler

_SHORT_LOOP = 200_000
# A loop of two instructions takes two to four cycles; a flash cache miss may add some once.
_TICKS_PER_ITERATION = (1.9, 8.0)


def examine_installs(bench: Bench) -> list[Finding]:
    return list(check_installs(bench))


def examine(bench: Bench) -> Iterator[Finding]:
    """Flashes the board. Without a runtime it goes as far as an image without one can."""
    blocking = []
    for finding in check_installs(bench):
        yield finding
        blocking += [finding.check] if finding.blocks else []
    if blocking == ["runtime"]:
        bench, blocking = replace(bench, runtime=False), []
    with ExitStack() as stack:
        for check, look in _Walk(bench, stack).steps().items():
            if blocking:
                yield Finding(check, "not run", f"needs {', '.join(blocking)}")
            elif check == "inference" and not bench.runtime:
                yield Finding(check, "not run", "needs runtime")
            else:
                yield (finding := attempt(check, look, "FAILED"))
                blocking += [check] if finding.blocks else []


class _Walk:
    _image: Image
    _state: BenchState

    def __init__(self, bench: Bench, stack: ExitStack) -> None:
        self._bench = bench
        self._stack = stack
        self._transcript = Transcript()
        self._scheduler = Scheduler([bench], self._transcript, None)
        stack.callback(self._scheduler.close)

    def steps(self) -> dict[str, Callable[[], str]]:
        return {
            "build": self._build,
            "flash": self._flash,
            "handshake": self._handshake,
            "counter": self._counter,
            "inference": self._inference,
        }

    @property
    def _device(self) -> Device:
        return self._state.device

    def _build(self) -> str:
        self._image = self._scheduler.all[0].images.shared(frozenset())
        return f"image {self._image.hash}, {self._image.flash_bytes:,} bytes"

    def _flash(self) -> str:
        self._state = self._stack.enter_context(self._scheduler.lease())
        adapter, started = self._device.adapter, time.monotonic()
        adapter.switch_on(self._image)
        if not adapter.has_probe:
            return "started as a process"
        adapter.flash(self._image)
        return f"programmed, read back and reset in {time.monotonic() - started:.1f} s"

    def _handshake(self) -> str:
        self._device.bring_up(self._image)
        greeting = self._device.greeting
        facts = [f"{self._device.link.baud} baud", f"clock {greeting.clock_hz:,} Hz"]
        facts += [f"{name} {value}" for name, value in greeting.facts.items()]
        return ", ".join([*facts, f"{self._transcript.resends} resends"])

    def _counter(self) -> str:
        # The least of three, because other work disturbs a count of time.
        short, long = (
            min(self._valid_count(iterations) for _ in range(3))
            for iterations in (_SHORT_LOOP, 11 * _SHORT_LOOP)
        )
        each = (long - short) / (10 * _SHORT_LOOP)
        found = f"{each:.3f} {self._bench.type.unit} for each turn of a loop of two instructions"
        least, most = _TICKS_PER_ITERATION
        if each <= 0 or (self._bench.type.cpu != "host" and not least <= each <= most):
            raise BenchFault(
                f"The counter gave {found}.",
                hint="Detach other debuggers, and check the clock settings.",
            )
        return found

    def _valid_count(self, iterations: int) -> int:
        ticks, valid = self._device.spin(iterations)
        if not valid:
            raise BenchFault(
                f"The board's two clocks disagree over a loop that counted {ticks:,}.",
                hint="Detach other debuggers, and check clock_mhz against the jumpers.",
            )
        return ticks

    def _inference(self) -> str:
        from harness.models import zoo
        from harness.program import compile_model
        from harness.run import Board
        from harness.verdict import check

        self._stack.close()
        case, kind = zoo.case("digits"), self._bench.type
        model, example = case.build()
        npu = "neutron" in kind.flows and "neutron_lib_dir" in self._bench.settings
        flow = "neutron" if npu else "int8"
        program = compile_model(
            model, example, flow=flow, calibration=case.samples(8), name=case.name
        )
        with Board([self._bench]) as board:
            verdict = check(board, program, [example])
        verdict.raise_on_mismatch()
        return f"{case.name} in {flow} matches the host, {verdict.runs[0].ticks[0]:,} {kind.unit}"
