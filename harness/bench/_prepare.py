"""The host's share of a measurement, which needs no board and so can run ahead of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from harness.bench._placement import PlacementChoice
from harness.bench._subject import Subject
from harness.errors import ModelFailure
from harness.flows import Flow
from harness.lab import BoardType
from harness.program import Program, Request
from harness.verdict import keeping_compiler_failure


@dataclass(frozen=True)
class Prepared:
    """A program with its samples, or else the reason why there is none."""

    inputs: str = ""
    error: ModelFailure | None = None
    program: Program | None = None
    samples: Sequence[tuple[Any, ...]] = ()


@dataclass(frozen=True)
class Combination:
    """A subject in one flow and placement. It is lowered once, however often it is measured."""

    subject: Subject
    flow: Flow | None
    """None for a program that is compiled already."""
    placement: PlacementChoice
    board: BoardType
    failures: Path | None

    @cached_property
    def prepared(self) -> Prepared:
        return self._prepare()

    @cached_property
    def without_npu_profiling(self) -> Prepared:
        return self._prepare(npu_profiling=False)

    def _prepare(self, **overrides: Any) -> Prepared:
        if self.subject._error:
            return Prepared(error=self.subject._error)
        request, described = self._request(overrides), ""
        try:
            described = _describe_inputs(request.samples[-1])
            name = f"{self.subject.name}-{self.flow}"
            with keeping_compiler_failure(request, self.failures, name, self.board.name):
                return Prepared(described, None, request.program, request.samples)
        except ModelFailure as error:
            return Prepared(described, error.with_traceback(None))

    def _request(self, overrides: dict[str, Any]) -> Request:
        request = self.subject._request
        if not self.flow:
            return request
        return replace(
            request,
            flow=self.flow,
            board=self.board,
            weights=self.placement.weights or "sram",
            # What falls back is marked in the table, unless the caller has said it must not.
            accelerated=request.accelerated or False,
            **overrides,
        )


def _describe_inputs(sample: tuple[Any, ...]) -> str:
    return " ".join(
        f"{str(value.dtype).removeprefix('torch.')}[{','.join(map(str, value.shape))}]"
        for value in (*sample, *getattr(sample, "kwargs", {}).values())
        if hasattr(value, "shape")
    )
