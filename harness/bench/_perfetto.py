"""Measurements as a trace in Chrome's JSON format, which Perfetto opens."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any

from harness.bench._measurement import Measurement
from harness.run import OpCount

# A trace has no other axis than time. Counts that are no time are drawn one to a nanosecond.
_HZ_WITHOUT_A_CLOCK = 10**9


def to_trace(measurements: Sequence[Measurement]) -> str:
    timed = [measurement for measurement in measurements if measurement.ticks is not None]
    events = [
        {"pid": process, "tid": process, **event}
        for process, measurement in enumerate(timed, start=1)
        for event in _events(measurement)
    ]
    return json.dumps({"displayTimeUnit": "ns", "traceEvents": events}) + "\n"


def _events(measurement: Measurement) -> Iterator[dict[str, Any]]:
    unit, clock_hz = measurement.unit, measurement.provenance.clock_hz
    title = f"{measurement.name} {measurement.case}, {measurement.flow} on {measurement.board}"
    if measurement.placement:
        title += f", {measurement.provenance.placement}"
    if measurement.status == "fallback":
        title += " (fell back)"
    if not clock_hz:
        title += f" ({unit}, drawn one to a ns)"
    yield {"ph": "M", "name": "process_name", "args": {"name": title}}

    def span(name: str, category: str, start: float, end: float, **args: object) -> dict[str, Any]:
        # Both ends are rounded to Perfetto's nanoseconds, so that neighbours never overlap.
        first, last = (round(t * 1e9 / (clock_hz or _HZ_WITHOUT_A_CLOCK)) for t in (start, end))
        times = {"ts": first / 1000, "dur": (last - first) / 1000}
        return {"ph": "X", "name": name, "cat": category, **times, "args": args}

    now = 0
    for op in measurement.operators:
        facts = {
            unit: op.ticks,
            "instruction": op.index,
            "module": op.module,
            "source": op.source,
            "inputs": " ".join(map(str, op.inputs)),
            "outputs": " ".join(map(str, op.outputs)),
            "macs": op.macs,
        }
        yield span(op.name, op.engine, now, now + op.ticks, **facts)
        for name, start, end, ticks in _fitted_events(op):
            yield span(name, op.engine, now + start, now + end, delegate_ticks=ticks)
        # Samples have no order, so these lie dearest first. They keep clear of the events.
        own_track = {"tid": 0} if op.events else {}
        for name, kind, start, end, ticks in _fitted_functions(op):
            yield span(name, kind, now + start, now + end, **{unit: ticks}) | own_track
        now += op.ticks


def _fitted_functions(op: OpCount) -> Iterator[tuple[str, str, float, float, int]]:
    scale = op.ticks / max(op.ticks, sum(line.ticks for line in op.functions), 1)
    at = 0
    for name, ticks, lines in op.by_function():
        yield name, "function", at * scale, (at + ticks) * scale, ticks
        for line in lines:
            if line.source:
                yield line.source, "line", at * scale, (at + line.ticks) * scale, line.ticks
            at += line.ticks


def _fitted_events(op: OpCount) -> Iterator[tuple[str, float, float, int]]:
    """A delegate has its own clock. Its events are shrunk only if they would not fit under it."""
    origin = min((event.start for event in op.events), default=0)
    length = max((event.start + event.ticks - origin for event in op.events), default=0)
    scale = op.ticks / length if length > op.ticks else 1.0
    for event in sorted(op.events, key=lambda event: (event.start, -event.ticks)):
        start = event.start - origin
        yield event.name, start * scale, (start + event.ticks) * scale, event.ticks
