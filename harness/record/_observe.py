"""From what a board reported to what is recorded."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any

from harness._text import printable, shorten
from harness.errors import BenchFault, Cause, HarnessError, Unsupported
from harness.lab import executorch_versions
from harness.record._formats import tensors_in, tensors_text
from harness.record._limits import relative_spread
from harness.record._result import Conditions, Origin, Result, Status
from harness.run import OpCount

if TYPE_CHECKING:
    from harness.program import Program
    from harness.run import Provenance, Run
    from harness.verdict import Verdict

_TEXT_LIMIT = 4000
_ABOUT_RESULTS = ("bound missed", "regression")


def kept_text(text: str) -> str:
    """A message or a log, as the history keeps it."""
    return printable(shorten(text, _TEXT_LIMIT))


def kept_operators(ops: Sequence[OpCount]) -> tuple[OpCount, ...]:
    """Returns a profile with only what the history keeps of it."""
    return tuple(
        OpCount(
            position,
            printable(op.name),
            int(op.ticks),
            op.engine,
            printable(op.module),
            inputs=tensors_in(tensors_text(op.inputs)),
            outputs=tensors_in(tensors_text(op.outputs)),
        )
        for position, op in enumerate(ops)
    )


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
    test: str, program: Program, run: Run | None, verdict: Verdict | None = None, *, part: int = 1
) -> Result:
    """The result of a run or a verdict, which holds on to none of its tensors."""
    result = Result(
        printable(test),
        part=part,
        model=printable(program.name),
        flow=program.flow,
        program_hash=program.hash,
        adaptations=program.adaptations,
        origin=Origin(versions=executorch_versions()),
    )
    result = _with_run(result, program, run, verdict) if run else result
    return _with_verdict(result, verdict) if verdict else result


def _with_run(result: Result, program: Program, run: Run, verdict: Verdict | None) -> Result:
    versions = dict(sorted({**program.versions, **run.provenance.versions}.items()))
    provenance = replace(run.provenance, versions=versions)
    # An image with a stand-in has no valid count for any program, delegated or not.
    stood_in = not run.ticks_valid
    samples = verdict.runs if verdict and verdict.runs else (run,)
    trusted = bool(run.ticks) and run.ticks_valid
    metrics = {"program_bytes": len(program.pte), **run.metrics}
    metrics |= verdict.metrics if verdict else {}
    ops = run.ops if trusted else ()
    functions: Counter[str] = Counter()
    for line in (line for op in ops for line in op.functions):
        functions[printable(line.function)] += line.ticks
    return replace(
        result,
        # A program made elsewhere names only its delegates, not what is inside them.
        delegated=tuple(sorted(program.delegated_operators or program.delegates)),
        fallback=tuple(sorted(program.fallback_operators)),
        **provenance_fields(run.board, run.unit, provenance, stood_in=stood_in),
        count=run.count,
        count_of="cold call" if run.is_cold else "warm call",
        repetitions=len(run.ticks),
        spread=relative_spread(run.ticks) if trusted else 0.0,
        operators=kept_operators(ops),
        memory={pool: max(each.memory.get(pool, 0) for each in samples) for pool in run.memory},
        resends=sum(each.resends for each in samples),
        recoveries=tuple(printable(step) for each in samples for step in each.recoveries),
        log=kept_text(run.log),
        metrics={name: float(value) for name, value in metrics.items()},
        functions=dict(functions),
        kernels={printable(name): run.kernel_flash.get(name, 0) for name in program.operators},
    )


def _with_verdict(result: Result, verdict: Verdict) -> Result:
    return replace(
        result,
        matched=bool(verdict.passed),
        error=_error(verdict.largest_error),
        error_unit=verdict.error_unit,
        diverging_operator=printable(verdict.diverging_operator),
        error_profile=tuple(map(_error, verdict.error_profile)),
        folder=printable(str(verdict.folder or "")),
        cause=verdict.cause and _printable(verdict.cause),
        replay=printable(verdict.replay),
        unchecked=verdict.unchecked,
        warnings=tuple(map(printable, verdict.warnings)),
    )


def observe_failure(test: str, error: HarnessError) -> Result:
    """The result of a model that gave no outputs."""
    status: Status = "unsupported" if isinstance(error, Unsupported) else "failed"
    return Result(
        printable(test),
        "bench fault" if isinstance(error, BenchFault) else status,
        message=kept_text(str(error)),
        model=printable(error.model),
        flow=error.flow,
        origin=Origin(versions=executorch_versions()),
        cause=_printable(error.cause),
        replay=printable(error.replay),
        folder=printable(str(error.logs)) if error.logs and error.replay else "",
    )


def with_failure(results: Sequence[Result], failure: Result) -> list[Result]:
    """A test's results, and the failure that ended it: a result itself, if of a further model."""
    cause = failure.cause
    if cause and any(result.cause == cause for result in results):
        return list(results)
    is_about_results = not failure.model or (cause and cause.kind in _ABOUT_RESULTS)
    if not results or not is_about_results:
        return [*results, failure]
    return [
        each if each.cause else replace(each, cause=cause, replay=failure.replay)
        for each in results
    ]


def _printable(cause: Cause) -> Cause:
    texts: dict[str, Any] = {k: printable(v) for k, v in vars(cause).items() if isinstance(v, str)}
    return replace(cause, **texts)


def _error(value: float) -> float:
    return math.inf if math.isnan(value) else float(value)
