"""From what a board reported to what is recorded."""

from __future__ import annotations

import math
import re
import statistics
from dataclasses import replace
from typing import TYPE_CHECKING

from harness._text import printable, shorten
from harness.record._noise import relative_spread
from harness.record._result import Conditions, Operator, Origin, Result

if TYPE_CHECKING:
    from harness.program import Program
    from harness.run import OpCount, Run
    from harness.verdict import Verdict

_TEXT_LIMIT = 4000
_REPLAY = re.compile(r"et-hil replay [^`\n]+")


def kept_text(text: str) -> str:
    """A message or a log, as the history keeps it."""
    return printable(shorten(text, _TEXT_LIMIT))


def replay_command(text: str) -> str:
    """The one that a failure's text gives, if any."""
    commands = _REPLAY.findall(text)
    return printable(commands[-1].rstrip()) if commands else ""


def observe(
    test: str, program: Program, run: Run, verdict: Verdict | None = None, *, part: int = 1
) -> Result:
    """The result of `run`, which holds on to none of its tensors."""
    provenance = run.provenance
    samples = verdict.runs if verdict and verdict.runs else (run,)
    trusted = bool(run.ticks) and run.ticks_valid
    metrics = {"program_bytes": len(program.pte), **run.metrics}
    metrics |= verdict.metrics if verdict else {}
    ops = run.ops if trusted else ()
    result = Result(
        test=printable(test),
        part=part,
        model=printable(program.name),
        flow=program.flow,
        program_hash=program.hash,
        # A program made elsewhere names only its delegates, not what is inside them.
        delegated=tuple(sorted(program.delegated_operators or program.delegates)),
        fallback=tuple(sorted(program.fallback_operators)),
        conditions=Conditions(run.board, run.unit, provenance.clock_hz, provenance.placement),
        origin=Origin(
            bench=provenance.bench,
            probe=provenance.probe,
            image_hash=provenance.image_hash,
            image_flash_bytes=provenance.image_flash_bytes,
            image_ram_bytes=provenance.image_ram_bytes,
            versions=dict(sorted({**program.versions, **provenance.versions}.items())),
            stand_in=provenance.stand_in,
        ),
        count=round(statistics.median(run.ticks)) if trusted else None,
        repetitions=len(run.ticks),
        spread=relative_spread(run.ticks) if trusted else 0.0,
        operators=tuple(map(_operator, ops)),
        operator_counts=tuple(int(op.ticks) for op in ops),
        memory={pool: max(each.memory.get(pool, 0) for each in samples) for pool in run.memory},
        resends=sum(each.resends for each in samples),
        recoveries=tuple(printable(step) for each in samples for step in each.recoveries),
        log=kept_text(run.log),
        metrics={name: float(value) for name, value in metrics.items() if not math.isnan(value)},
    )
    if verdict is None:
        return result
    return replace(
        result,
        matched=bool(verdict.passed),
        error=_error(verdict.largest_error),
        error_unit=verdict.error_unit,
        diverging_operator=printable(verdict.diverging_operator),
        error_profile=tuple(map(_error, verdict.error_profile)),
        folder=printable(str(verdict.folder or "")),
    )


def _error(value: float) -> float:
    return math.inf if math.isnan(value) else float(value)


def _operator(op: OpCount) -> Operator:
    signature = f"{', '.join(map(str, op.inputs))} -> {', '.join(map(str, op.outputs))}"
    return Operator(printable(op.name), printable(op.module), op.engine, signature)
