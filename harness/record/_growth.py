"""What changed in a program's size and kernels. It is always listed, and is no verdict."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from harness._text import error_text, percent, size
from harness.record._reference import BaselineEntry
from harness.record._result import Result, kernel_of


def program_growth(reference: BaselineEntry, result: Result) -> Iterator[str]:
    old = round(reference.metrics.get("program_bytes", 0))
    new = round(result.metrics.get("program_bytes", 0))
    if old and new and old != new:
        yield f"program size {percent(new / old - 1)}: {old:,} -> {new:,} bytes"


def kernel_changes(reference: BaselineEntry, result: Result) -> Iterator[str]:
    before, after = _kernels(reference, result)
    for word, some, others in (("new", after, before), ("gone", before, after)):
        for name in sorted(some.keys() - others.keys()):
            cost = f", about {some[name]:,} bytes of flash" if some[name] else ""
            yield f"kernel {name}: {word}{cost}"


def _kernels(
    reference: BaselineEntry, result: Result
) -> tuple[Mapping[str, int], Mapping[str, int]]:
    if reference.kernels and result.kernels:
        return reference.kernels, result.kernels
    if not (reference.operators and result.operators):
        return {}, {}
    # One side lists no kernels, so the two profiles are compared instead.
    return (
        dict.fromkeys(map(kernel_of, reference.operators), 0),
        {each.name: result.kernels.get(each.name, 0) for each in result.operators},
    )


def figures_of(result: Result) -> str:
    """For a result that is new, and so has nothing to be compared with."""
    figures = []
    if result.conditions and result.count is not None:
        figures.append(f"{result.count:,} {result.conditions.unit}")
    if result.memory:
        figures.append(f"memory {size(sum(result.memory.values()))}")
    if program := result.metrics.get("program_bytes"):
        figures.append(f"program {size(round(program))}")
    if result.error is not None:
        figures.append(f"largest error {error_text(result.error, result.error_unit)}")
    return ", ".join(figures)
