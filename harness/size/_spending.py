"""Measures what each budget limits, and finds what takes most of it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from harness._graphs import short_name
from harness.lab import Bench
from harness.program import Method, Program
from harness.run import pool_needs, product_placement
from harness.size._flash import linked_code, program_flash, why_no_code
from harness.size._peak import find_peak, layer_of
from harness.size._product import product_ram
from harness.size._size import BudgetResult
from harness.size._usage import Usage

_NAMED = 3
_NO_RUN = "only a run measures it (--run)"


@dataclass(frozen=True)
class _Spent:
    used: float | None
    unit: str
    unknown: str = ""
    largest: Callable[[], str] = str
    """Called only on a miss, since it may run the program again."""


class Spending:
    def __init__(
        self, program: Program, bench: Bench, method: Any, usage: Usage | None, code: bool = True
    ) -> None:
        """`method` is one name, or one for each sample."""
        self._program, self._bench, self._usage, self._code = program, bench, usage, code
        self._names = program.method_names(method, len(usage.samples) if usage else 1)

    def against(self, keyword: str, limit: float) -> BudgetResult:
        spent: _Spent = {
            "max_count": self._count,
            "max_ms": self._milliseconds,
            "max_ram": self._ram,
            "max_flash": self._flash,
            "max_stack": self._stack,
        }[keyword]()
        result = BudgetResult(keyword, limit, spent.used, spent.unit, spent.unknown)
        return replace(result, largest=spent.largest()) if result.status == "missed" else result

    def _count(self) -> _Spent:
        unit, usage = self._bench.type.unit, self._usage
        if usage is None:
            return _Spent(None, unit, _NO_RUN)
        if usage.board.name != self._bench.type.name:
            return _Spent(None, unit, f"it ran on {usage.board.name}, not {self._bench.type.name}")
        number, run = usage.slowest
        if run.count is None:
            part = run.provenance.stand_in
            why = f"the {part} is a stand-in" if part else "the board's counts are not valid"
            return _Spent(None, unit, why)

        def largest() -> str:
            sample, method = [usage.samples[number]], self._names[number]
            (profiled,) = usage.board.run_sequence(
                self._program, sample, method=method, profile=True
            )
            by_layer = Counter[str]()
            for op in profiled.ops:
                by_layer[f"{op.module} ({short_name(op.name)})".lstrip()] += op.ticks
            return f"Sample {number} is the slowest. {_most(by_layer)}"

        return _Spent(run.count, unit, largest=largest)

    def _milliseconds(self) -> _Spent:
        count = self._count()
        if count.unit == "instructions":
            return _Spent(None, "ms", f"{self._bench.type.name} counts instructions, and no time")
        if count.used is None or self._usage is None:
            return replace(count, unit="ms")
        if not (clock_hz := self._usage.slowest[1].provenance.clock_hz):
            return _Spent(None, "ms", f"{self._bench.type.name} does not say what its clock is")
        return replace(count, used=1000 * count.used / clock_hz, unit="ms")

    def _stack(self) -> _Spent:
        usage = self._usage
        if usage is None:
            return _Spent(None, "bytes", _NO_RUN)
        if usage.stack_bytes is None:
            return _Spent(None, "bytes", f"{usage.board.name} does not measure the stack")

        def largest() -> str:
            runs = usage.runs if len(usage.runs) == len(usage.samples) else usage.runs[:1]
            number = max(range(len(runs)), key=lambda n: runs[n].stack_bytes or 0)
            sample, method = [usage.samples[number]], self._names[number]
            found = usage.board.deepest(self._program, sample, method=method)
            return f"It is deepest in {layer_of(found)}, {found.name}." if found else ""

        return _Spent(usage.stack_bytes, "bytes", largest=largest)

    def _ram(self) -> _Spent:
        program, usage, stack = self._program, self._usage, self._stack()
        method = program.method(self._names[0])
        pools = usage.memory if usage else self._known_pools(method)
        parts = product_ram(
            program, method, self._bench, pools, usage.stack_bytes if usage else None
        )
        unknown = stack.unknown
        if usage and program.delegates and (part := usage.runs[0].provenance.stand_in):
            unknown = f"the {part} is a stand-in, and its scratch is not the real one's"

        def largest() -> str:
            peak = find_peak(method) if max(parts, key=parts.__getitem__) == "planned" else None
            where = f" Most planned memory is in use in layer {peak.layer}." if peak else ""
            return _most(parts) + where

        return _Spent(sum(parts.values()), "bytes", unknown, largest)

    def _known_pools(self, method: Method) -> dict[str, int]:
        weights = product_placement(self._bench.type, self._program).weights
        needs = pool_needs(self._bench, self._program, method, weights)
        return {pool: need.nbytes if need.basis == "exact" else 0 for pool, need in needs.items()}

    def _flash(self) -> _Spent:
        unknown = why_no_code(self._bench) if self._code else "the code is not counted (--no-code)"
        if self._program.delegates and not self._program.runnable:
            unknown = "a stand-in for the delegate's compiler made this program"
        uses = program_flash(self._program)
        uses += () if unknown else linked_code(self._bench, self._program).flash
        parts = Counter[str]()
        for use in (each for each in uses if each.kind != "runner"):
            parts[f"the weights of {use.name}" if use.kind == "weights" else use.name] += use.nbytes
        return _Spent(parts.total(), "bytes", unknown, lambda: _most(parts))


def _most(parts: Mapping[str, int]) -> str:
    total, largest = max(1, sum(parts.values())), Counter(parts).most_common(_NAMED)
    return f"Most goes to: {'; '.join(f'{name}, {n / total:.0%}' for name, n in largest)}."
