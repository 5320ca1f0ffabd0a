"""Limits on time and memory, and whether a program keeps to them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

from harness._options import Flag, given, option
from harness._text import one_line, parse_size
from harness.errors import Cause, ModelFailure
from harness.lab import Bench
from harness.program import MethodNames, Program, Stream
from harness.size._application import Application
from harness.size._size import BudgetResult
from harness.size._spending import Spending
from harness.size._usage import Usage

_SIZE = Flag("SIZE")
_SIZES = ("max_ram", "max_flash", "max_stack")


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
        spending = Spending(application, method or application.method.name, code)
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
