"""From what a board reported to what is recorded."""

from __future__ import annotations

import math
import re
import statistics
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any

from harness._text import printable, shorten
from harness.record._noise import relative_spread
from harness.record._result import Conditions, Operator, Origin, Result

if TYPE_CHECKING:
    from harness.program import Program
    from harness.run import Provenance, Run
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


def provenance_fields(
    board: str, unit: str, provenance: Provenance, *, stood_in: bool
) -> dict[str, Any]:
    """The fields of a `Result` that say where it was measured."""
    origin = Origin(**{field.name: getattr(provenance, field.name) for field in fields(Origin)})
    return {
        "conditions": Conditions(board, unit, provenance.clock_hz, provenance.placement),
        "origin": origin if stood_in else replace(origin, stand_in=""),
    }


def observe(
    test: str, program: Program, run: Run, verdict: Verdict | None = None, *, part: int = 1
) -> Result:
    """The result of `run`, which holds on to none of its tensors."""
    versions = dict(sorted({**program.versions, **run.provenance.versions}.items()))
    provenance = replace(run.provenance, versions=versions)
    # An image with a stand-in has no valid count for any program, delegated or not.
    stood_in = not run.ticks_valid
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
        **provenance_fields(run.board, run.unit, provenance, stood_in=stood_in),
        count=round(statistics.median(run.ticks)) if trusted else None,
        repetitions=len(run.ticks),
        spread=relative_spread(run.ticks) if trusted else 0.0,
        operators=tuple(map(Operator.of, ops)),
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
