"""The two kinds of failure, and their common root."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal, Self, TypeAlias, get_args

FailureKind: TypeAlias = Literal[
    "bad request",
    "unsupported",
    "compiler error",
    "missing kernel",
    "not accelerated",
    "does not fit",
    "refused",
    "crash",
    "hang",
    "bad memory access",
    "unrepeatable",
    "mismatch",
    "bound missed",
    "regression",
    "bench fault",
]
Culprit: TypeAlias = Literal[
    "model",
    "flow",
    "rewrite",
    "lowering",
    "delegate",
    "executorch",
    "board",
    "reference",
    "bench",
    "harness",
    "unknown",
]
FailureStage: TypeAlias = Literal[
    "",
    "request",
    "export",
    "quantize",
    "lower",
    "convert",
    "build",
    "flash",
    "load",
    "run",
    "compare",
]


@dataclass(frozen=True)
class Cause:
    """What happened, as data. A field that is not known is empty."""

    kind: FailureKind
    culprit: Culprit = "unknown"
    stage: FailureStage = ""
    wrong_pass: str = ""
    """The pass that raised, or the first after which the graph is wrong."""
    operator: str = ""
    """The operator as PyTorch or the .pte spells it, such as `aten::add.out`."""
    layer: str = ""
    """The path of the user's module that the operator came from."""
    source: str = ""
    """The operator's `file:line` in the model."""
    error_code: int | None = None
    """ExecuTorch's, if its runtime refused."""
    check: str = ""
    """The place in the compiler that raised, or in the runtime that refused."""
    known_bug: str = ""
    """The name of the bug of ExecuTorch's that it matches."""

    @property
    def group(self) -> tuple[object, ...]:
        """Equal for failures that seem to have one cause: the most telling field decides."""
        if self.known_bug:
            return (self.known_bug,)
        if self.check or self.wrong_pass:
            return self.kind, self.check or self.wrong_pass
        if self.operator:
            return self.kind, self.operator, self.error_code
        return self.kind, self.culprit, self.stage, self.error_code

    @property
    def summary(self) -> str:
        """What all of its `group` share, in a few words."""
        if self.known_bug:
            return self.known_bug
        if place := self.check or self.wrong_pass or self.operator:
            return f"{self.kind} in {place}"
        return f"{self.kind} ({', '.join(filter(None, [self.culprit, self.stage]))})"

    def known(self) -> dict[str, Any]:
        """The fields that are not empty, as files keep them."""
        return {name: value for name, value in vars(self).items() if value not in ("", None)}


Section: TypeAlias = Literal[
    "context",
    "place",
    "what",
    "details",
    "diagnosis",
    "known bug",
    "remarks",
    "advice",
    "trouble",
    "next",
]
"""The parts of a failure's message, in the order in which they are read.

`trouble` is what went wrong in the harness while it explained the failure.
"""


class HarnessError(Exception):
    """Says what happened (`cause`), what to do about it (`hint`) and where the `logs` are."""

    cause = Cause("bench fault", "harness")
    model = ""
    """The name of the model that it happened to, if any."""
    flow = ""
    seed: int | None = None
    replay = ""
    """The command that repeats it, once it has a failure folder."""
    files: Mapping[str, bytes] = MappingProxyType({})
    """What a bug report about a delegate needs, by file name."""

    def __init__(self, message: str, *, hint: str = "", logs: Path | None = None) -> None:
        super().__init__(message)
        self.sections: dict[Section, list[str]] = {"what": [message]}
        self.hint = hint
        self.logs = logs

    def add(self, section: Section, *lines: str) -> Self:
        """Whoever learns more of a failure adds that to a section. Nobody edits its message."""
        self.sections.setdefault(section, []).extend(lines)
        return self

    @property
    def message(self) -> str:
        """The one place where a failure is put into words."""
        lines = [line for each in get_args(Section) for line in self.sections.get(each, ())]
        if self.seed is not None:
            lines.append(f"Seed: {self.seed}")
        if self.replay:
            lines.append(f"Run it again: {self.replay}")
        return "\n".join(filter(None, lines))

    def because(self, **known: Any) -> Self:
        """Sets these fields of its `cause`."""
        self.cause = replace(self.cause, **known)
        return self

    def about(self, model: str, flow: str) -> Self:
        """Names the model and flow, unless they are known already."""
        self.model, self.flow = self.model or model, self.flow or flow
        return self

    def __str__(self) -> str:
        lines = [self.message]
        if self.hint:
            lines.append(f"What to do: {self.hint}")
        if self.logs:
            lines.append(f"Logs: {self.logs}")
        return "\n".join(lines)


class ModelFailure(HarnessError):
    """The model, its inputs or the kernels that run it are at fault. Fails the test."""

    cause = Cause("bad request", "model", "request")
    instruction: int | None = None
    """The index of the instruction at fault, if one is known."""
    sample = 0
    """The position of the sample that it failed on."""

    def in_instruction(self, index: int | None) -> Self:
        self.instruction = index
        return self


class Unsupported(ModelFailure):
    """The model cannot be exported or lowered in this flow, or the board lacks a kernel for it."""

    cause = Cause("unsupported", "executorch")


class Mismatch(ModelFailure, AssertionError):
    """The board's outputs differ from the reference."""

    cause = Cause("mismatch", stage="compare")
    diverging_operator = ""
    """The first operator whose result is wrong, in words."""
    error_profile: tuple[float, ...] = ()


class WrongConversion(Mismatch):
    """A delegate's integer graph differs from the graph it was made of. `files` show how."""

    cause = Cause("mismatch", "lowering", "convert")

    def __init__(
        self, message: str, *, hint: str = "", files: Mapping[str, bytes] | None = None
    ) -> None:
        super().__init__(message, hint=hint)
        self.files = files or {}


class BenchFault(HarnessError):
    """The lab is at fault: tools, files, probe, port or board. A pytest error, never a pass."""

    cause = Cause("bench fault", "bench")


@contextmanager
def noting_trouble(what: str, trouble: list[str]) -> Iterator[None]:
    """Guards work that only explains a failure. If it raises, that is noted and changes nothing."""
    try:
        yield
    except Exception as error:
        reason = error.message if isinstance(error, HarnessError) else repr(error)
        trouble.append(f"{what} failed: {reason}")
