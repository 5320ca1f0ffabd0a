"""A board that a forked worker uses through its parent, which keeps the one connection to it.

Connecting takes longer than lowering a small model, so no worker connects by itself. A program's
references cannot pass between processes, so the worker keeps those, and gives the verdict.
"""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from harness.program import Program, ScalarSpec, as_samples
from harness.run import Board, Evidence, Run, Step


@dataclass(frozen=True)
class SentProgram:
    """The files that `Program.save` writes."""

    files: tuple[tuple[str, bytes], ...]

    @staticmethod
    @cache
    def of(program: Program) -> SentProgram:
        with tempfile.TemporaryDirectory(prefix="et-hil-") as folder:
            program.save(folder)
            return SentProgram(tuple((x.name, x.read_bytes()) for x in Path(folder).iterdir()))

    def load(self) -> Program:
        with tempfile.TemporaryDirectory(prefix="et-hil-") as folder:
            for name, content in self.files:
                Path(folder, name).write_bytes(content)
            return Program.load(folder)


@dataclass(frozen=True)
class BoardCall:
    """A call of one of a board's methods, with the placement that holds for it."""

    side: int
    placement: dict[str, Any]
    method: str
    program: SentProgram | None = None
    samples: list[tuple[Any, ...]] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)


class LentBoard(Board):
    """`ask` has the parent carry out a call, and takes a function for what it asks meanwhile."""

    def __init__(self, lender: Board, side: int, ask: Callable[..., Any]) -> None:
        super().__init__(lender.benches, embed=lender.embed, sanitize=lender.sanitize)
        self._side, self._ask = side, ask

    def run_sequence(self, program: Any, samples: Any, **options: Any) -> tuple[Run, ...]:
        feed, method = options.pop("feed", None), options.get("method")
        call = self._call("run_sequence", program, samples, feed=feed is not None, **options)
        runs: tuple[Run, ...] = self._ask(
            call, lambda asked: _plain(program, [feed(*asked)], method)[0]
        )
        return runs

    def trace(self, program: Any, samples: Any, **options: Any) -> tuple[Step, ...]:
        steps: tuple[Step, ...] = self._ask(self._call("trace", program, samples, **options))
        return steps

    def evidence(self) -> Evidence:
        evidence: Evidence = self._ask(BoardCall(self._side, {}, "evidence"))
        return evidence

    def clear_evidence(self) -> None:
        self._ask(BoardCall(self._side, {}, "clear_evidence"))

    def _call(self, name: str, program: Program, samples: Any, /, **options: Any) -> BoardCall:
        placement = {"weights": self.weights, "cached_pools": self.cached_pools}
        plain = _plain(program, samples, options.get("method"))
        return BoardCall(self._side, placement, name, SentProgram.of(program), plain, options)


def _plain(program: Program, samples: Any, method: Any) -> list[tuple[Any, ...]]:
    """The samples as arrays and numbers, since the parent may not know the user's classes."""
    listed = as_samples(samples)
    plain = []
    for sample, name in zip(listed, program.method_names(method, len(listed)), strict=True):
        chosen = program.method(name)
        specs = (chosen.values[index] for index in chosen.inputs)
        pairs = zip(specs, program.prepare_inputs(sample, name), strict=True)
        plain.append(tuple(spec.value if isinstance(spec, ScalarSpec) else x for spec, x in pairs))
    return plain
