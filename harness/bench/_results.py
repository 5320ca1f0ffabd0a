"""The measurements' results, under the names that the history knows them by."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from harness._text import printable
from harness.bench._axes import point_text
from harness.bench._measurement import Measurement
from harness.record import BENCHMARKS, Result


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
        assert m.result, "a sweep and `read_json` give every measurement its result"
        results.append(replace(m.result, test=test + again))
    return results
