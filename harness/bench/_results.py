"""The measurements' results, under the names that the history knows them by."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from harness._text import printable
from harness.bench._axes import point_text
from harness.bench._measurement import Measurement
from harness.record import (
    BENCHMARKS,
    Operator,
    Result,
    Status,
    kept_text,
    provenance_fields,
    replay_command,
)

_STATUSES: dict[str, Status] = {
    "mismatch": "failed",
    "failed": "failed",
    "unsupported": "unsupported",
    "profiled": "skipped",
}


def as_results(
    measurements: Sequence[Measurement], seen: Counter[str] | None = None
) -> list[Result]:
    """Each is a test of its own, named after its subject, inputs, flow and placement.

    Calls for the measurements of one run share `seen`, which keeps their names apart.
    """
    seen = Counter() if seen is None else seen
    results = []
    for m in measurements:
        placement = "" if m.placement == "product" else m.placement
        # In any order of the axes, a point is the same.
        place = point_text(dict(sorted(m.point.items()))) or m.inputs
        case = ", ".join(filter(None, (place, m.flow, placement)))
        test = printable(f"{BENCHMARKS}::{m.name}[{case}]")
        seen[test] += 1
        again = f" ({seen[test]})" if seen[test] > 1 else ""
        results.append(replace(m.result or _of_earlier_release(m), test=test + again))
    return results


def _of_earlier_release(m: Measurement) -> Result:
    """From a bench.json of version 1 or 2, which has neither causes nor what was delegated."""
    result = Result(
        "",
        _STATUSES.get(m.status, "passed"),
        message=kept_text(m.reason),
        replay=replay_command(m.reason),
        model=printable(m.name),
        flow=m.flow,
    )
    if m.status in ("failed", "unsupported", "profiled"):
        return result
    functions: Counter[str] = Counter()
    for op in m.operators:
        for each in op.functions:
            functions[printable(each.function)] += each.ticks
    return replace(
        result,
        **provenance_fields(m.board, m.unit, m.provenance, stood_in=m.status == "stand-in"),
        program_hash=m.provenance.program_hash,
        count=round(m.total.median) if m.total else None,
        repetitions=m.total.repetitions if m.total else 0,
        spread=m.total.spread if m.total else 0.0,
        operators=tuple(Operator.of(op) for op in m.operators),
        operator_counts=tuple(op.ticks for op in m.operators),
        memory=m.memory,
        matched=m.status != "mismatch",
        error=m.largest_error,
        error_unit=m.error_unit,
        metrics=m.metrics,
        functions=dict(functions),
    )
