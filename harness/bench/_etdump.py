"""A measurement as an ETDump, for ExecuTorch's Inspector."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from statistics import median
from typing import Any

from harness._graphs import import_compiler, quiet
from harness.bench._measurement import Measurement
from harness.flows import Backend
from harness.run import DelegateEvent, OpCount, Run

_DELEGATES = ("npu", "delegate")
_NO_ID = -1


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
