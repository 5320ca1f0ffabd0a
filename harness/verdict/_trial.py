"""One check, fully specified: what runs, on which inputs, and what must come out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from harness.program import TensorSpec
from harness.verdict._judge import Judgement, Results, judge
from harness.verdict._tolerance import Tolerance

if TYPE_CHECKING:
    from harness.program import Array, Chain, Method, MethodNames, Program, Quantization
    from harness.run import Board, Step


@dataclass(frozen=True)
class Trial:
    program: Program
    method: MethodNames
    samples: Sequence[tuple[Any, ...]]
    expected: Results
    """Empty for a run that its test judged, if nothing else can."""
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
    chain: Chain | None = None
    """The model's stages on these samples, if the model is at hand."""
    allows_drift: bool = False
    """Whether rounding that adds up may take outputs past the default tolerance."""
    allowed: Mapping[int, Sequence[Array]] | None = None
    """By sample, a bound for each element that is closer than the default tolerance."""

    @property
    def is_over_all(self) -> bool:
        """Whether it can be judged only on all samples together."""
        return self.expected_is_given or self.labels is not None or self.tolerance.top_k is not None

    @cached_property
    def methods(self) -> list[Method]:
        """For each sample."""
        names = self.program.method_names(self.method, len(self.samples))
        return [self.program.method(name) for name in names]

    @cached_property
    def _first(self) -> int:
        return len(self.program.written_inputs(self.methods[0].name))

    def grids(self, sample: int) -> list[Quantization | None]:
        method = self.methods[sample]
        specs = [method.values[index] for index in method.outputs]
        return [spec.quantization if isinstance(spec, TensorSpec) else None for spec in specs]

    def judge(self, actual: Results, expected: Results | None = None) -> Judgement:
        wanted = self.expected if expected is None else expected
        return judge(
            actual, wanted, self.grids, self.tolerance, self.labels, self._first, self.allowed
        )

    def compare(
        self, actual: Results, wanted: Results, samples: Sequence[int] | None = None
    ) -> Judgement:
        """Two stages' outputs for those samples, element by element, with room for one step."""
        numbers = range(len(self.samples)) if samples is None else samples
        own = self.tolerance
        tolerance = Tolerance(atol=own.atol, rtol=own.rtol, lsb=max(1, own.lsb))
        return judge(actual, wanted, lambda position: self.grids(numbers[position]), tolerance)

    def accuracy_of(self, outputs: Results) -> float:
        """Of any stage's outputs, against the labels."""
        judgement = judge(
            outputs, outputs, self.grids, Tolerance(), self.labels, self._first, self.allowed
        )
        return judgement.metrics["accuracy"]

    def leading_to(self, sample: int) -> Sequence[int]:
        """The samples that decide this one's outputs: itself, and with state all before it."""
        has_state = any(method.state for method in self.program.methods)
        return range(sample + 1) if has_state else [sample]

    def trace(
        self, board: Board, samples: Sequence[int], before: int | None = None
    ) -> tuple[Step, ...]:
        """The board's steps in the last of these samples."""
        names = [self.methods[number].name for number in samples]
        method: Any = names if len(set(names)) > 1 else names[0]
        return board.trace(
            self.program, [self.samples[n] for n in samples], method=method, before=before
        )
