"""Measurements as traces: an ETDump for ExecuTorch's Inspector, and Chrome's JSON for Perfetto."""

from __future__ import annotations

import json
import struct
from collections.abc import Iterator, Sequence
from statistics import median
from typing import Any

from harness._graphs import import_compiler, quiet
from harness.bench._measurement import Measurement
from harness.flows import Backend
from harness.run import DelegateEvent, OpCount, Run

_DELEGATES = ("npu", "delegate")
_NO_ID = -1
# A trace has no other axis than time. Counts that are no time are drawn one to a nanosecond.
_HZ_WITHOUT_A_CLOCK = 10**9


def to_etdump(measurement: Measurement) -> bytes:
    total = measurement.total.median if measurement.total else None
    where = (measurement.board, measurement.unit, measurement.provenance.clock_hz)
    return _serialized(measurement.operators, total, *where)


def etdump_of(run: Run) -> bytes:
    """A profiled run with all of its delegates' events, as the runtime's own tracer gives them."""
    total = median(run.ticks) if run.ticks else None
    return _serialized(run.ops, total, run.board, run.unit, run.provenance.clock_hz)


@quiet()
def _serialized(
    operators: Sequence[OpCount], total: float | None, board: str, unit: str, clock_hz: int
) -> bytes:
    """The Inspector takes times for ns. Counts that are no time are written one to a ns."""
    import_compiler(("executorch.devtools.etdump.serialize",), Backend.install_hint)
    from executorch.devtools.etdump import schema_flatcc as schema
    from executorch.devtools.etdump.serialize import serialize_to_etdump_flatcc

    def in_ns(ticks: float) -> int:
        return round(ticks * 1e9 / clock_hz) if clock_hz else round(ticks)

    def event(
        name: str, index: int, start: int, ticks: float, own: DelegateEvent | None = None
    ) -> Any:
        profile = schema.ProfileEvent(
            name=None if own else name,
            chain_index=_NO_ID if index == _NO_ID else 0,
            instruction_id=index,
            delegate_debug_id_int=own.debug_id if own else _NO_ID,
            delegate_debug_id_str=name if own and own.debug_id == _NO_ID else "",
            delegate_debug_metadata=list(own.metadata) if own else None,
            start_time=in_ns(start),
            end_time=in_ns(start + ticks),
        )
        return schema.Event(profile_event=profile, allocation_event=None, debug_event=None)

    # Named as the runtime's own tracer names them, which is what the Inspector looks for.
    events, now = [], 0
    for op in operators:
        if op.engine in _DELEGATES:
            events += [event(own.name, op.index, own.start, own.ticks, own) for own in op.events]
            events.append(event("DELEGATE_CALL", op.index, now, op.ticks))
        elif op.engine != "control":
            events.append(event(f"native_call_{op.name.split('::')[-1]}", op.index, now, op.ticks))
            events.append(event("OPERATOR_CALL", op.index, now, op.ticks))
        now += op.ticks
    if total is not None:
        events.append(event("Method::execute", _NO_ID, 0, total))
    run = schema.RunData(
        name=f"Execute (on {board})" if clock_hz else f"Execute ({unit} on {board}, one to a ns)",
        bundled_input_index=_NO_ID,
        allocators=[],
        events=events,
    )
    body: bytes = serialize_to_etdump_flatcc(schema.ETDumpFlatCC(version=0, run_data=[run]))
    # The Inspector reads only what the device's writer makes: a buffer after its length.
    return struct.pack("<I", len(body)) + body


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
