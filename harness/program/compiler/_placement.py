"""Which operators were accelerated, and which stayed on portable kernels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from harness._graphs import is_conversion, is_glue, short_name
from harness.errors import ModelFailure
from harness.program.compiler._notes import MethodNotes, Part
from harness.program.pte import Method

Claims = Mapping[str, int | None]
"""Operators, each with how many of its uses are meant. None means all."""


def as_claims(given: Iterable[str] | Claims) -> Claims:
    if not isinstance(given, Iterable):
        given = [given]
    names = [given] if isinstance(given, str) else list(given)
    counts = [given[name] for name in names] if isinstance(given, Mapping) else []
    if not all(isinstance(name, str) for name in names) or not all(
        count is None or (type(count) is int and count >= 0) for count in counts
    ):
        raise ModelFailure(
            f"{given!r} says nothing about operators.",
            hint='Give True, names such as ["conv2d"], or counts such as {"conv2d": 2}.',
        )
    return dict(zip_longest(names, counts))


@dataclass(frozen=True)
class _Placed:
    operator: str
    origin: str
    accelerated: bool
    use: tuple[str, int]
    """Equal for the kernels that one operator of the model became."""

    def is_called(self, name: str) -> bool:
        own = short_name(self.operator)
        # NXP's passes split a grouped convolution into new ones that have no origin.
        if own == "convolution" and not self.origin and name in ("conv1d", "conv2d"):
            return True
        return name in (own, own.removeprefix("quantized_"), short_name(self.origin))


class Placement:
    def __init__(self, methods: Sequence[Method], notes: Mapping[str, MethodNotes]) -> None:
        self._placed: list[_Placed] = []
        self._absorbed: Counter[str] = Counter()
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
                (method.name, part.origin if part.origin >= 0 else -1 - number),
            )
            for number, part in enumerate(parts)
        ]
        self._placed += placed
        # An operator with no kernel of its own was fused, unless an untraced kernel may be it.
        if all(each.accelerated or each.origin or is_glue(each.operator) for each in placed):
            left = {part.origin for part in parts}
            self._absorbed.update(
                short_name(origin.operator)
                for number, origin in enumerate(notes.origins)
                if number not in left
            )

    @property
    def accelerated(self) -> tuple[str, ...]:
        return tuple(sorted({each.operator for each in self._placed if each.accelerated}))

    @property
    def portable(self) -> tuple[str, ...]:
        names = {each.operator for each in self._placed if not each.accelerated}
        return tuple(sorted(name for name in names if not is_glue(name)))

    def require(self, subject: str, names: Claims, not_names: Claims) -> None:
        problems = [self._problem(name, count, wanted=True) for name, count in names.items()]
        problems += [self._problem(name, count, wanted=False) for name, count in not_names.items()]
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

    def _problem(self, name: str, count: int | None, *, wanted: bool) -> str:
        short = short_name(name)
        uses = [each for each in self._placed if each.is_called(short)]
        # A layout copy beside an accelerated convolution is not that convolution falling back.
        working = [each for each in uses if each.accelerated or not is_glue(each.operator)]
        if count is not None and (uses or short in self._absorbed or count):
            # A use that was split counts once, and as accelerated only if all of it is.
            slow = {each.use for each in working or uses if not each.accelerated}
            fast = {each.use for each in working or uses} - slow
            fused = self._absorbed[short] if wanted == bool(self.accelerated) else 0
            found = len(fast if wanted else slow) + fused
            place = "accelerated" if wanted else "on the CPU"
            return "" if found == count else f"{name} is {place} {found} time(s), not {count}"
        places = {each.accelerated for each in working or uses}
        if not places and short in self._absorbed:
            places = {bool(self.accelerated)}
        if not places:
            return f"there is no operator {name!r}"
        if places == {wanted}:
            return ""
        return f"{name} fell back to the CPU" if wanted else f"{name} was accelerated"
