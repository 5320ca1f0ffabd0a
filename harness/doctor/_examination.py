"""The whole chain for one board. No step is retried, so that a weak link shows."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from statistics import median

from harness.device import Device
from harness.doctor._installs import StepResult, attempt, check_installs
from harness.errors import BenchFault
from harness.flows import Flow, find_flow, flow_names
from harness.image import Image, ImageSupplier
from harness.lab import Bench
from harness.run import Board, Run, hold_device

_SHORT_LOOP = 200_000
# A loop of two instructions takes two to four cycles; a flash cache miss may add some once.
_TICKS_PER_ITERATION = (1.9, 8.0)


def examine_installs(bench: Bench) -> list[StepResult]:
    return list(check_installs(bench))


def examine(bench: Bench) -> Iterator[StepResult]:
    """Tests each step from the installs to one inference, and flashes the board to do so.

    Without an ExecuTorch install it goes as far as an image without one can.
    """
    blocking = []
    for result in check_installs(bench):
        yield result
        blocking += [result.check] if result.blocks else []
    if blocking == ["runtime"]:
        bench, blocking = replace(bench, runtime=False), []
    with ExitStack() as stack:
        for check, look in _BoardSteps(bench, stack).steps().items():
            if blocking:
                yield StepResult(check, "not run", f"needs {', '.join(blocking)}")
            elif check == "inference" and not bench.runtime:
                yield StepResult(check, "not run", "needs runtime")
            else:
                yield (result := attempt(check, look, "FAILED"))
                blocking += [check] if result.blocks else []


class _BoardSteps:
    """The steps that use the board. Each builds on what the one before it left."""

    _image: Image
    _device: Device

    def __init__(self, bench: Bench, stack: ExitStack) -> None:
        self._bench = bench
        self._stack = stack

    def steps(self) -> dict[str, Callable[[], str]]:
        steps = {
            "build": self._build,
            "flash": self._flash,
            "handshake": self._handshake,
            "counter": self._counter,
            "inference": self._inference,
        }
        published = self._bench.type.published
        if published and self._bench.runtime and self._is_set_up(find_flow(published.flow)):
            steps["speed"] = self._speed
        return steps

    def _is_set_up(self, flow: Flow) -> bool:
        needs = self._bench.type.flow_needs.get(flow.backend.name, ())
        return all(name in self._bench.settings for name in needs)

    def _build(self) -> str:
        self._image = ImageSupplier(self._bench).shared(frozenset())
        return f"image {self._image.hash}, {self._image.flash_bytes:,} bytes"

    def _flash(self) -> str:
        self._device = self._stack.enter_context(hold_device(self._bench))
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
        return ", ".join([*facts, f"{self._device.transcript.resends} resends"])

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
        """Checks one model in a flow that delegates, or else in the plainest that quantizes."""
        flows = [flow for flow in map(find_flow, self._bench.type.flows) if self._is_set_up(flow)]
        delegating = [flow for flow in flows if flow.backend.delegate]
        plain = [flow for flow in flows if flow.quantizes and not flow.backend.distribution]
        flow = (delegating or plain or flows or [find_flow(flow_names()[0])])[0]
        run = self._checked_run("digits", flow)
        count = f"{run.ticks[0]:,} {run.unit}" if run.ticks_valid else "with no valid count"
        return f"digits in {flow} matches the host, {count}"

    def _speed(self) -> str:
        published = self._bench.type.published
        assert published
        flow = find_flow(published.flow)
        run = self._checked_run(published.case, flow, 5, quantized_io=published.quantized_io)
        theirs = (
            f"{published.by} publishes {published.microseconds:,} µs at "
            f"{published.clock_hz / 1e6:g} MHz"
        )
        subject, clock_hz = f"{published.case} in {published.flow}", run.provenance.clock_hz
        if run.provenance.stand_in:
            stand_in = f"a stand-in {run.provenance.stand_in} has no time"
            return f"{subject} is right, but {stand_in}; {theirs}"
        if not run.ticks_valid or not clock_hz:
            raise BenchFault(
                f"{subject} gave no valid count; {theirs}.",
                hint="Detach other debuggers, and check clock_mhz against the jumpers.",
            )
        ticks = median(run.ticks)
        ratio = ticks / (published.microseconds * published.clock_hz / 1e6)
        ours = f"{ticks / clock_hz * 1e6:,.0f} µs at {clock_hz / 1e6:g} MHz"
        return f"{subject} takes {ours}; {theirs}. That is {ratio:.2f} times the {run.unit}"

    def _checked_run(
        self, name: str, flow: Flow, repeat: int = 1, quantized_io: bool = False
    ) -> Run:
        from harness.models import zoo
        from harness.program import Request
        from harness.verdict import check

        self._stack.close()
        case = zoo.case(name)
        request = Request(
            case,
            flow=flow,
            calibration=case.samples(8),
            board=self._bench.type,
            quantized_io=quantized_io,
        )
        with Board([self._bench]) as board:
            verdict = check(board, request.program, request.samples, repeat=repeat)
        verdict.raise_on_mismatch()
        return verdict.runs[0]
