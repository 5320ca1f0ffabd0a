"""The host's share of a measurement, which needs no board and so can run ahead of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from harness.bench._inputs import describe_inputs
from harness.bench._placement import PlacementChoice
from harness.bench._subject import Subject
from harness.bench._workers import run_jobs
from harness.errors import ModelFailure
from harness.flows import Flow
from harness.program import Program, as_samples, compile_model


@dataclass(frozen=True)
class Combination:
    subject: Subject
    flow: Flow | None
    """None for a program that is compiled already."""
    placement: PlacementChoice


@dataclass(frozen=True)
class Prepared:
    inputs: str = ""
    operators: tuple[str, ...] = ()
    error: ModelFailure | None = None
    program: Program | None = None
    """None if a worker compiled it, and left it in the cache."""
    samples: Sequence[tuple[Any, ...]] = ()


def prepare(job: Combination, cpu: str, **overrides: Any) -> Prepared:
    subject, described = job.subject, ""
    try:
        program, inputs = subject._build()
        samples = as_samples(inputs)
        described = describe_inputs(samples)
        if job.flow:
            # What falls back is marked in the table, unless the caller has said it must not.
            options = {"accelerated": False, **subject._options, **overrides}
            if cpu != "host" and "cpu" not in job.flow.chosen_options:
                options["cpu"] = cpu
            flow = job.flow.for_weights(job.placement.weights or "sram")
            program = compile_model(program, samples, flow=flow, name=subject.name, **options)
        return Prepared(described, program.operators, None, program, samples)
    except ModelFailure as error:
        return Prepared(described, error=error.with_traceback(None))


def prepare_all(jobs: Sequence[Combination], cpu: str, workers: int) -> list[Prepared]:
    """A program's reference cannot pass between processes, so workers only fill the cache."""
    shared = [n for n, job in enumerate(jobs) if job.flow and not job.flow.runs_foreign_code]
    done: dict[int, Prepared] = {}
    if min(workers, len(shared)) > 1:
        import executorch.exir  # noqa: F401  Once here, and not in every worker.

        work = [partial(_into_cache, jobs[number], cpu) for number in shared]
        done = dict(zip(shared, run_jobs(work, workers), strict=True))
    return [done.get(number) or prepare(job, cpu) for number, job in enumerate(jobs)]


def _into_cache(job: Combination, cpu: str) -> Prepared:
    prepared = prepare(job, cpu)
    if prepared.program:
        try:
            prepared.program.reference(prepared.samples)
        except ModelFailure as error:
            prepared = replace(prepared, error=error.with_traceback(None))
    return replace(prepared, program=None, samples=())
