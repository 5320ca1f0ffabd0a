"""A measurement: one subject in one flow on one board, with the statistics of its counts."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import median
from typing import TYPE_CHECKING, Literal, TypeAlias

from harness._text import printable
from harness.bench._axes import Value, point_text
from harness.errors import Cause
from harness.record import BENCHMARKS, SIGMAS, Result, assumed_noise, relative_spread
from harness.run import OpCount, Provenance

if TYPE_CHECKING:
    from harness.run import Run

# What a host may add to any time, however short.
_JITTER_NS = 500
MeasurementStatus: TypeAlias = Literal[
    "ok",
    "checked less",
    "fallback",
    "invalid",
    "mismatch",
    "failed",
    "unsupported",
    "stand-in",
    "profiled",
    "invalid point",
    "does not fit",
]
# What a table shows in place of a count, where that is not the status itself.
NO_COUNT = {"invalid": "invalid count", "mismatch": "WRONG OUTPUT", "failed": "FAILED"}


@dataclass(frozen=True)
class Statistics:
    """Counts of whole calls, from the pass that runs without instrumentation."""

    repetitions: int
    min: int
    median: float
    p90: int
    """The 90th percentile by nearest rank, so it is a count that was measured."""
    max: int
    spread: float
    """The standard deviation, outliers set aside, as a fraction of the median."""
    cold: int
    """The first execution. With a warm-up, it is in none of the other figures."""
    seconds: float | None
    """The median at the clock the board reported; None where counts are no measure of time."""


def summarize(run: Run) -> Statistics:
    ticks: Sequence[int] = sorted(run.ticks)
    middle, clock_hz = median(ticks), run.provenance.clock_hz
    return Statistics(
        repetitions=len(ticks),
        min=ticks[0],
        median=middle,
        p90=ticks[math.ceil(9 * len(ticks) / 10) - 1],
        max=ticks[-1],
        spread=relative_spread(ticks),
        cold=run.cold_ticks,
        seconds=middle / clock_hz if clock_hz else None,
    )


def least_noise(count: int | None, unit: str) -> float:
    """A host's load moves its times by more than calls in a row can show."""
    jitter = math.log1p(_JITTER_NS / count) if count and unit == "ns" else 0.0
    return assumed_noise(unit) + jitter / (SIGMAS * math.sqrt(2))


@dataclass(frozen=True)
class LayerCount:
    """One layer of an NPU's partition, compiled and measured as a delegate call of its own."""

    instruction: int
    """The index of the delegate call that it is part of."""
    operators: str
    """As the partition's integer graph calls them."""
    module: str
    source: str
    shapes: str
    ticks: int | None
    """None where the board has no valid count, as with a stand-in."""


@dataclass(frozen=True)
class Measurement:
    """Has counts only if the outputs were right and the counter was sound."""

    name: str
    inputs: str
    """The dtypes and shapes of the inputs, as the model takes them."""
    flow: str
    board: str
    unit: str
    status: MeasurementStatus
    reason: str = ""
    """Why the status is not `ok`."""
    total: Statistics | None = None
    operators: tuple[OpCount, ...] = ()
    fused_with: tuple[str, ...] = ()
    """Other modules that share an instruction with the subject, and so are in its count."""
    largest_error: float | None = None
    error_unit: str = ""
    program_bytes: int = 0
    memory: Mapping[str, int] = field(default_factory=dict)
    """Peak bytes in each pool."""
    provenance: Provenance = field(default_factory=Provenance)
    metrics: Mapping[str, float] = field(default_factory=dict)
    accelerator: str = ""
    """What the flow means to run on, unless that is portable kernels."""
    placement: str = ""
    """The one that was asked for, by name. `provenance` says what it came to."""
    result: Result | None = field(default=None, compare=False, repr=False)
    """What the history keeps of it, as of a test."""
    grid: str = ""
    """The name of the grid that it is a point of, if any."""
    point: Mapping[str, Value] = field(default_factory=dict)
    work: int = 0
    work_unit: str = ""
    """`MAC`; or `element`, of the largest tensor that its operators read or write."""
    working_engines: tuple[str, ...] = ()
    """The engines that computed the subject. They are known even if it has no count."""
    doubts: tuple[str, ...] = ()
    """Why its check proves less than a plain pass: a weak reference, or an unchecked link."""
    layers: tuple[LayerCount, ...] = ()
    """With `operators=True`, the layers inside an NPU's calls. They do not add up to the whole."""

    @property
    def case(self) -> str:
        """What tells it from the others of its name."""
        return " ".join(filter(None, (self.inputs, point_text(self.point))))

    @property
    def cause(self) -> Cause | None:
        """What happened, if it failed or is unsupported."""
        return self.result.cause if self.result else None

    @property
    def ticks(self) -> int | None:
        """The count of the subject's own operators, warm."""
        if self.total is None and not self.operators:
            return None
        return sum(operator.ticks for operator in self.operators if operator.counted)

    @property
    def portable_share(self) -> float:
        """The share of `ticks` that portable kernels took."""
        own = (op.ticks for op in self.operators if op.counted and op.engine == "portable")
        return sum(own) / (self.ticks or 1)

    @property
    def macs(self) -> int:
        return sum(operator.macs for operator in self.operators if operator.counted)

    @property
    def macs_per_tick(self) -> float | None:
        return self.macs / self.ticks if self.macs and self.ticks else None

    @property
    def engines(self) -> tuple[str, ...]:
        used = {operator.engine for operator in self.operators if operator.counted}
        return tuple(sorted(used - {"control"}))

    @property
    def ram_bytes(self) -> int:
        """What the program needs while it runs, apart from its own bytes."""
        return sum(size for pool, size in self.memory.items() if pool != "program")


def as_results(
    measurements: Sequence[Measurement], seen: Counter[str] | None = None
) -> list[Result]:
    """One result for each measurement, named after its subject, inputs, flow and placement.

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
