"""A measurement as an ETDump, for ExecuTorch's Inspector."""

from __future__ import annotations

import struct
from typing import Any

from harness.bench._measurement import EventTiming, Measurement

_DELEGATES = ("npu", "delegate")
_NO_ID = -1


def to_etdump(measurement: Measurement) -> bytes:
    from executorch.devtools.etdump import schema_flatcc as schema
    from executorch.devtools.etdump.serialize import serialize_to_etdump_flatcc

    def event(name: str, index: int, start: int, ticks: int, own: EventTiming | None = None) -> Any:
        profile = schema.ProfileEvent(
            name=None if own else name,
            chain_index=_NO_ID if index == _NO_ID else 0,
            instruction_id=index,
            delegate_debug_id_int=own.debug_id if own else _NO_ID,
            delegate_debug_id_str=name if own and own.debug_id == _NO_ID else "",
            delegate_debug_metadata=list(bytes.fromhex(own.metadata)) if own else None,
            start_time=start,
            end_time=start + ticks,
        )
        return schema.Event(profile_event=profile, allocation_event=None, debug_event=None)

    # Named as the runtime's own tracer names them, which is what the Inspector looks for.
    events, now = [], 0
    for op in measurement.operators:
        if op.engine in _DELEGATES:
            events += [event(own.name, op.index, own.start, own.ticks, own) for own in op.events]
            events.append(event("DELEGATE_CALL", op.index, now, op.ticks))
        elif op.engine != "control":
            events.append(event(f"native_call_{op.name.split('::')[-1]}", op.index, now, op.ticks))
            events.append(event("OPERATOR_CALL", op.index, now, op.ticks))
        now += op.ticks
    if measurement.total:
        events.append(event("Method::execute", _NO_ID, 0, round(measurement.total.median)))
    run = schema.RunData(
        name=f"Execute ({measurement.unit} on {measurement.board})",
        bundled_input_index=_NO_ID,
        allocators=[],
        events=events,
    )
    body: bytes = serialize_to_etdump_flatcc(schema.ETDumpFlatCC(version=0, run_data=[run]))
    # The Inspector reads only what the device's writer makes: a buffer after its length.
    return struct.pack("<I", len(body)) + body
