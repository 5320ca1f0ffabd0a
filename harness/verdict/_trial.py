"""One check, fully specified: what runs, on which inputs, and what must come out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from harness.program import TensorSpec
from harness.verdict._compare import Judgement, Results, judge
from harness.verdict._interpreter import INTERPRETER, interpret
from harness.verdict._tolerance import Tolerance

if TYPE_CHECKING:
    from harness.program import Array, Chain, Method, MethodNames, Program, Quantization
    from harness.run import Board, Step


@dataclass(frozen=True)
class Trial:
    program: Program
    method: MethodNames = None
    samples: Sequence[tuple[Any, ...]] = ()
    tolerance: Tolerance = field(default_factory=Tolerance)
    given: Results | None = None
    """The outputs to expect, in place of a reference that is computed."""
    expected_is_given: bool = False
    """Whether `given` came from the user. A failure folder's came from the model."""
    reference_name: str = ""
    """What messages call the expected outputs, in place of the reference's own name."""
    labels: Array | None = None
    repeat: int = 1
    warmup: int | None = None
    profile: bool = False
    name: str = ""
    seed: int | None = None
    chain: Chain | None = None
    """The model's stages on these samples, if the model is at hand."""
    allows_drift: bool = True
    """Whether rounding that adds up may take outputs past the default tolerance."""
    allowed: Mapping[int, Sequence[Array]] | None = None
    """A bound for each element that is closer than the default tolerance, by sample."""

    def on(self, samples: Sequence[tuple[Any, ...]]) -> Trial:
        """The same check of these samples."""
        program, samples = self.program, list(samples)
        chain = program.chain(samples, self.method) if program.has_reference else None
        return replace(self, samples=samples, chain=chain)

    def only(self, numbers: Sequence[int]) -> Trial:
        """The same check of those of its samples, which may repeat."""
        return replace(
            self,
            method=[self.methods[number].name for number in numbers],
            samples=[self.samples[number] for number in numbers],
            chain=self.chain and self.chain.only(numbers),
        )

    def expecting(self, outputs: Results, name: str) -> Trial:
        """The trial with the user's own outputs as its reference. Its tolerance is then hard."""
        return replace(
            self, given=outputs, reference_name=name, expected_is_given=True, allows_drift=False
        )

    @property
    def expected(self) -> Results:
        """What the board is held to. It is empty for a run that only its test can judge."""
        return self._reference[0]

    @property
    def expected_name(self) -> str:
        return self.reference_name or self._reference[1]

    @cached_property
    def _reference(self) -> tuple[Results, str]:
        if self.given is not None:
            return self.given, "nothing"
        if self.chain:
            return self.chain.reference
        return interpret(self.program, self.samples, self.method), INTERPRETER

    @property
    def is_over_all(self) -> bool:
        """Whether it can be judged only on all samples together."""
        return self.expected_is_given or self.labels is not None or self.tolerance.top_k is not None

    @cached_property
    def methods(self) -> list[Method]:
        """The method that each sample calls."""
        names = self.program.method_names(self.method, len(self.samples))
        return [self.program.method(name) for name in names]

    @cached_property
    def _first(self) -> int:
        return len(self.program.written_inputs(self.methods[0].name))

    def quantizations(self, sample: int) -> list[Quantization | None]:
        method = self.methods[sample]
        specs = [method.values[index] for index in method.outputs]
        return [spec.quantization if isinstance(spec, TensorSpec) else None for spec in specs]

    def judge(self, actual: Results, expected: Results | None = None) -> Judgement:
        wanted = self.expected if expected is None else expected
        return judge(
            actual,
            wanted,
            self.quantizations,
            self.tolerance,
            self.labels,
            self._first,
            self.allowed,
        )

    def compare(
        self, actual: Results, wanted: Results, samples: Sequence[int] | None = None
    ) -> Judgement:
        """Two stages' outputs for those samples, element by element, with room for one step."""
        numbers = range(len(self.samples)) if samples is None else samples
        own = self.tolerance
        tolerance = Tolerance(atol=own.atol, rtol=own.rtol, lsb=max(1, own.steps))
        return judge(
            actual, wanted, lambda position: self.quantizations(numbers[position]), tolerance
        )

    def accuracy_of(self, outputs: Results) -> float:
        """The accuracy of any stage's outputs against the labels."""
        judgement = judge(
            outputs,
            outputs,
            self.quantizations,
            Tolerance(),
            self.labels,
            self._first,
            self.allowed,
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
