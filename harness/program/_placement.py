"""Which operators were accelerated, and which stayed on portable kernels."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from harness.errors import ModelFailure
from harness.program._names import is_conversion, is_glue, short_name
from harness.program._notes import MethodNotes, Part
from harness.program._structure import Method


@dataclass(frozen=True)
class _Placed:
    operator: str
    origin: str
    accelerated: bool

    def is_called(self, name: str) -> bool:
        own = short_name(self.operator)
        # NXP's passes split a grouped convolution into new ones that have no origin.
        if own == "convolution" and not self.origin and name in ("conv1d", "conv2d"):
            return True
        return name in (own, own.removeprefix("quantized_"), short_name(self.origin))


class Placement:
    def __init__(self, methods: Sequence[Method], notes: Mapping[str, MethodNotes]) -> None:
        self._placed: list[_Placed] = []
        self._absorbed: set[str] = set()
        for method in methods:
            self._add(method, notes.get(method.name, MethodNotes()))

    def _add(self, method: Method, notes: MethodNotes) -> None:
        described = {part.instruction for part in notes.parts}
        parts = notes.parts + [
            Part(instruction.index, instruction.name, -1)
            for instruction in method.instructions
            if instruction.index not in described and instruction.engine != "control"
        ]
        parts = [part for part in parts if not is_conversion(part.operator)]
        placed = [
            _Placed(
                part.operator,
                notes.origins[part.origin].operator if part.origin >= 0 else "",
                method.instructions[part.instruction].engine != "portable",
            )
            for part in parts
        ]
        self._placed += placed
        # An operator with no kernel of its own was fused, unless an untraced kernel may be it.
        if all(each.accelerated or each.origin or is_glue(each.operator) for each in placed):
            left = {part.origin for part in parts}
            self._absorbed |= {
                short_name(origin.operator)
                for number, origin in enumerate(notes.origins)
                if number not in left
            }

    @property
    def accelerated(self) -> tuple[str, ...]:
        return tuple(sorted({each.operator for each in self._placed if each.accelerated}))

    @property
    def portable(self) -> tuple[str, ...]:
        names = {each.operator for each in self._placed if not each.accelerated}
        return tuple(sorted(name for name in names if not is_glue(name)))

    def require(self, subject: str, names: Iterable[str], not_names: Iterable[str]) -> None:
        problems = [self._problem(name, wanted=True) for name in names]
        problems += [self._problem(name, wanted=False) for name in not_names]
        if any(problems):
            raise ModelFailure(
                f"In {subject}, {'; '.join(filter(None, problems))}.\n{self.summary()}",
                hint="Check the operator's shapes, layout and arguments against the backend's "
                "limits, or correct the expectation.",
            )

    def summary(self) -> str:
        return (
            f"Accelerated: {', '.join(self.accelerated) or 'nothing'}\n"
            f"On portable kernels: {', '.join(self.portable) or 'nothing'}"
        )

    def _problem(self, name: str, *, wanted: bool) -> str:
        short = short_name(name)
        uses = [each for each in self._placed if each.is_called(short)]
        # A layout copy beside an accelerated convolution is not that convolution falling back.
        working = [each for each in uses if each.accelerated or not is_glue(each.operator)]
        places = {each.accelerated for each in working or uses}
        if not places and short in self._absorbed:
            places = {bool(self.accelerated)}
        if not places:
            return f"there is no operator {name!r}"
        if places == {wanted}:
            return ""
        return f"{name} fell back to the CPU" if wanted else f"{name} was accelerated"
