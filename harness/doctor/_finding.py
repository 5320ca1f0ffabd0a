"""The result of one check."""

from __future__ import annotations

import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from harness.errors import HarnessError

State: TypeAlias = Literal["ok", "note", "MISSING", "FAILED", "not run"]


@dataclass(frozen=True)
class Finding:
    check: str
    state: State
    """A `note` is about something that only some flows need, or that may be harmless."""
    detail: str

    @property
    def blocks(self) -> bool:
        return self.state in ("MISSING", "FAILED")

    def __str__(self) -> str:
        head = f"  {self.state:<8} {self.check:<10} "
        return head + textwrap.indent(self.detail, " " * len(head)).lstrip()


def attempt(check: str, look: Callable[[], str], otherwise: State) -> Finding:
    """Runs one step. `look` returns what it found, or raises the error that a test would meet."""
    try:
        return Finding(check, "ok", look())
    except HarnessError as error:
        return Finding(check, otherwise, str(error))
