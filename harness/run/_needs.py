"""What the runner will take from each pool for one method, worked out without a board."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from harness.lab import Bench
from harness.program import ListSpec, Method, Program, TensorSpec
from harness.run._loading import ALIGNMENT, unplanned_state
from harness.run._placement import MemoryPlacement

_EVALUE_BYTES = 16


@dataclass(frozen=True)
class Need:
    nbytes: int
    basis: Literal["exact", "estimate", "needs a run", "measured"]


def pool_needs(bench: Bench, program: Program, method: Method, weights: str) -> dict[str, Need]:
    """A run's `memory`, for the largest shapes. Raises if the weights cannot be placed so."""
    placement = MemoryPlacement.on(bench.type, weights, cached_pools=False)
    placement.require_match(program)
    inputs = [method.values[index] for index in method.inputs]
    packed = sum(4 * len(x.shape) + x.nbytes for x in inputs if isinstance(x, TensorSpec))
    return {
        "program": Need(len(program.pte) if placement.weights == "sram" else 0, "exact"),
        "input": Need(4 * len(inputs) + packed, "exact"),
        "planned": Need(_planned(method), "exact"),
        "method": Need(_bookkeeping(method, 8 if bench.type.cpu == "host" else 4), "estimate"),
        "temp": Need(0, "needs a run"),
    }


def _planned(method: Method) -> int:
    """In the order in which LoadedMethod::load allocates."""

    def sizes(indexes: tuple[int, ...]) -> list[int]:
        return [x.nbytes for i in indexes if isinstance(x := method.values[i], TensorSpec)]

    state = sum(_aligned(spec.nbytes) for spec in unplanned_state(method).values())
    ends = tuple(
        index
        for index in (*method.inputs, *method.outputs)
        if index not in method.locations and not getattr(method.values[index], "constant", False)
    )
    used = 0
    for size in (state, *method.planned_bytes, *sizes(ends), *sizes(method.state)):
        used = _aligned(used) + size
    return used


def _aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def _bookkeeping(method: Method, word: int) -> int:
    """ExecuTorch's tables of values and calls. Their layout is its own; a delegate adds more."""
    total = _EVALUE_BYTES * len(method.values)
    for value in method.values:
        if isinstance(value, TensorSpec):
            total += 8 * word + len(value.shape) * (9 if value.dynamic else 4)
        elif isinstance(value, ListSpec):
            total += 3 * word + (len(value.items) * (word + 8) if value.of_values else 0)
    return total + sum((3 + len(each.arguments)) * word for each in method.instructions)
