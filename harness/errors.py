"""The two kinds of failure, and their common root."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Self


class HarnessError(Exception):
    """Says what happened, what to do about it (`hint`) and where the logs are (`logs`)."""

    def __init__(self, message: str, *, hint: str = "", logs: Path | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.logs = logs

    def __str__(self) -> str:
        lines = [self.message]
        if self.hint:
            lines.append(f"What to do: {self.hint}")
        if self.logs:
            lines.append(f"Logs: {self.logs}")
        return "\n".join(lines)


class ModelFailure(HarnessError):
    """The model, its inputs or the kernels that run it are at fault. Fails the test."""

    instruction: int | None = None
    """The index of the instruction at fault, if one is known."""
    sample = 0
    """The position of the sample that it failed on."""

    def in_instruction(self, index: int | None) -> Self:
        self.instruction = index
        return self


class Unsupported(ModelFailure):
    """The model cannot be exported or lowered in this flow, or the board lacks a kernel for it."""


class Mismatch(ModelFailure, AssertionError):
    """The board's outputs differ from the reference."""


class WrongConversion(Mismatch):
    """A delegate's integer graph differs from the graph it was made of. `files` show how."""

    def __init__(
        self, message: str, *, hint: str = "", files: Mapping[str, bytes] | None = None
    ) -> None:
        super().__init__(message, hint=hint)
        self.files = files or {}


class BenchFault(HarnessError):
    """The lab is at fault: tools, files, probe, port or board. A pytest error, never a pass."""
