"""Limits on time and memory, whether a program keeps to them, and what takes most of each."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real

from harness._graphs import short_name
from harness._options import Flag, given, option
from harness._text import one_line, parse_size
from harness.errors import Cause, ModelFailure
from harness.image import BuildFailed
from harness.lab import Bench
from harness.program import MethodNames, Program, Stream
from harness.size._application import Application, Usage
from harness.size._breakdown import (
    LinkedCode,
    find_peak,
    layer_of,
    linked_code,
    program_flash,
    why_no_code,
)
from harness.size._size import BudgetResult

_SIZE = Flag("SIZE")
_SIZES = ("max_ram", "max_flash", "max_stack")
_NAMED = 3
_NO_RUN = "only a run measures it (--run)"


class BudgetNotCheckedWarning(UserWarning):
    """The board cannot measure what a budget limits."""


class BudgetMissed(ModelFailure):
    """The board is right, and the model takes too long or too much memory on it."""

    cause = Cause("bound missed", "model", "run")

    def __init__(self, program: Program, results: Sequence[BudgetResult]) -> None:
        lines = [str(each) for each in results if each.status != "met"]
        super().__init__(
            "\n".join([f"{one_line(program.name)} ({program.flow}) is over budget.", *lines]),
            hint="`et-hil size` lists memory and flash by layer, and `et-hil bench` the time.",
        )
        self.results = tuple(results)
        self.about(program.name, program.flow)


@dataclass(frozen=True, kw_only=True)
class Budgets:
    """Limits on time and memory, as in `check_model`."""

    max_count: float | None = option(
        None, "the most that the slowest sample may count, in the board's unit", Flag("N", float)
    )
    max_ms: float | None = option(
        None, "the most milliseconds that the slowest sample may take", Flag("MS", float)
    )
    max_ram: int | str | None = option(
        None, 'the most RAM of the exported application: bytes, or such as "256 KiB"', _SIZE
    )
    max_flash: int | str | None = option(None, "the most flash of the exported application", _SIZE)
    max_stack: int | str | None = option(None, "the most stack that an inference may take", _SIZE)

    def __post_init__(self) -> None:
        self._limits()

    def _limits(self) -> dict[str, float]:
        return {name: _limit(name, value) for name, value in given(self, Budgets).items()}

    def judge(
        self, application: Application, method: MethodNames = None, *, code: bool = True
    ) -> tuple[BudgetResult, ...]:
        """Returns a result for each budget that is set. `method` is one name, or one per sample."""
        spending = _Spending(application, method or application.method.name, code)
        return tuple(spending.against(name, limit) for name, limit in self._limits().items())

    def enforce_on(
        self, application: Application, method: MethodNames = None
    ) -> tuple[BudgetResult, ...]:
        __tracebackhide__ = True
        results = self.judge(application, method)
        if any(each.status == "missed" for each in results):
            raise BudgetMissed(application.program, results)
        return results

    def enforce(
        self, program: Program, bench: Bench, method: MethodNames, usage: Usage
    ) -> tuple[BudgetResult, ...]:
        """Raises `BudgetMissed` if the application that `export` would write is over budget."""
        __tracebackhide__ = True
        if not self._limits():
            return ()
        first = program.method_names(method, len(usage.samples))[0]
        # The arguments of check_model are its budgets and its stream at once.
        stream = self if isinstance(self, Stream) else None
        planned = Application.planned(bench, program, first, usage, usage.samples, stream)
        return self.enforce_on(planned, method)


def _limit(name: str, value: object) -> float:
    number = parse_size(value) if name in _SIZES and isinstance(value, str) else value
    if isinstance(number, bool) or not isinstance(number, Real) or not 0 < float(number) < math.inf:
        wanted = 'bytes, or text such as "256 KiB"' if name in _SIZES else "a number above 0"
        raise ModelFailure(f"{name} is {value!r}.", hint=f"Give {wanted}.")
    return float(number)


@dataclass(frozen=True)
class _Spent:
    used: float | None
    unit: str
    unknown: str = ""
    largest: Callable[[], str] = str
    """Says what takes the most. It is called only on a miss, since it may run the program again."""


class _Spending:
    """Measures what each budget limits, and finds what takes most of it."""

    def __init__(self, application: Application, method: MethodNames, code: bool = True) -> None:
        """`method` is one name, or one for each sample."""
        program, usage = application.program, application.usage
        self._program, self._bench, self._usage = program, application.bench, usage
        self._application, self._code = application, code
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

    @cached_property
    def _linked(self) -> tuple[LinkedCode, str]:
        """The application's linked code, and the reason if it could not be counted."""
        nothing = LinkedCode((), 0)
        if not self._code:
            return nothing, "the code is not counted (--no-code)"
        if why := why_no_code(self._application):
            return nothing, why
        try:
            return linked_code(self._application), ""
        except BuildFailed as error:
            if not error.overflowed:
                raise
            return nothing, f"the application does not fit the memory of {self._bench.type.name}"

    def _ram(self) -> _Spent:
        program, usage, (linked, not_linked) = self._program, self._usage, self._linked
        parts = self._application.ram | {"variables, heap and spare stack": linked.static_bytes}
        if usage is None:
            parts.pop("method", None)  # It is only an estimate.
        unknown = self._stack().unknown or not_linked
        if usage and program.delegates and (part := usage.runs[0].provenance.stand_in):
            unknown = f"the {part} is a stand-in, and its scratch is not the real one's"

        def largest() -> str:
            is_planned = max(parts, key=parts.__getitem__) == "planned"
            peak = find_peak(self._application.method) if is_planned else None
            where = f" Most planned memory is in use in layer {peak.layer}." if peak else ""
            return _most(parts) + where

        return _Spent(sum(parts.values()), "bytes", unknown, largest)

    def _flash(self) -> _Spent:
        if self._program.delegates and not self._program.runnable:
            linked, unknown = (
                LinkedCode((), 0),
                "a stand-in for the delegate's compiler made this program",
            )
        else:
            linked, unknown = self._linked
        parts = Counter[str]()
        for use in (*program_flash(self._program), *linked.flash):
            name = f"the weights of {use.name}" if use.kind == "weights" else use.name
            parts[name] += 0 if use.kind == "runner" else use.nbytes
        return _Spent(parts.total(), "bytes", unknown, lambda: _most(parts))


def _most(parts: Mapping[str, int]) -> str:
    total, largest = max(1, sum(parts.values())), (+Counter(parts)).most_common(_NAMED)
    return f"Most goes to: {'; '.join(f'{name}, {n / total:.0%}' for name, n in largest)}."
