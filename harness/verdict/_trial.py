"""One check, fully specified: what runs, on which inputs, and what must come out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from harness.program import TensorSpec
from harness.verdict._judge import Judgement, Results, judge
from harness.verdict._tolerance import Tolerance

if TYPE_CHECKING:
    from harness.program import Array, Program


@dataclass(frozen=True)
class Trial:
    program: Program
    method: str | None
    samples: Sequence[tuple[Any, ...]]
    expected: Results
    reference_name: str
    expected_is_given: bool
    """Whether `expected` came from the caller and not from the program's own reference."""
    tolerance: Tolerance
    labels: Array | None = None
    repeat: int = 1
    warmup: int | None = None
    profile: bool = False
    name: str = ""
    seed: int | None = None

    def judge(self, actual: Results, expected: Results | None = None) -> Judgement:
        method = self.program.method(self.method)
        specs = [method.values[index] for index in method.outputs]
        return judge(
            actual,
            self.expected if expected is None else expected,
            [spec.quantization if isinstance(spec, TensorSpec) else None for spec in specs],
            self.tolerance,
            self.labels,
        )
