"""The host's share of a measurement, which needs no board and so can run ahead of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from harness._graphs import import_compiler
from harness._text import remarks
from harness.bench._placement import PlacementChoice
from harness.bench._subject import Subject
from harness.bench._workers import run_jobs
from harness.errors import ModelFailure
from harness.flows import Backend, Flow
from harness.lab import BoardType
from harness.program import Program

if TYPE_CHECKING:
    from harness.program import Chain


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


def prepare(job: Combination, board: BoardType, **overrides: Any) -> Prepared:
    if job.subject._invalid:
        return Prepared(error=ModelFailure(job.subject._invalid))
    request, described = job.subject._request, ""
    if job.flow:
        # What falls back is marked in the table, unless the caller has said it must not.
        settings = {"flow": job.flow, "accelerated": request.accelerated or False, **overrides}
        request = replace(request, board=board, weights=job.placement.weights or "sram", **settings)
    try:
        described = describe_inputs(request.samples[-1])
        return Prepared(
            described, request.program.operators, None, request.program, request.samples
        )
    except ModelFailure as error:
        return Prepared(described, error=error.with_traceback(None))


def describe_inputs(sample: tuple[Any, ...]) -> str:
    return " ".join(
        f"{str(value.dtype).removeprefix('torch.')}[{','.join(map(str, value.shape))}]"
        for value in (*sample, *getattr(sample, "kwargs", {}).values())
        if hasattr(value, "shape")
    )


def prepare_all(jobs: Sequence[Combination], board: BoardType, workers: int) -> list[Prepared]:
    """A program's reference cannot pass between processes, so workers only fill the cache."""
    done: dict[int, Prepared] = {}
    is_cached: dict[Flow, bool] = {}
    for_workers = []
    for number, job in enumerate(jobs) if workers > 1 else ():
        if job.flow in is_cached:
            for_workers += [number] if is_cached[job.flow] else []
        elif job.flow and not job.subject._invalid:
            # A flow's first program shows whether the cache takes them, and loads its compiler.
            earlier = remarks.take()
            done[number] = prepare(job, board)
            is_cached[job.flow] = not remarks.not_cached
            remarks.add(earlier)
    if for_workers[1:]:
        import_compiler(Backend.modules, Backend.install_hint)  # Here, and not in every worker.
        work = [partial(_into_cache, jobs[number], board) for number in for_workers]
        done |= zip(for_workers, run_jobs(work, workers), strict=True)
    return [done.get(number) or prepare(job, board) for number, job in enumerate(jobs)]


def _into_cache(job: Combination, board: BoardType) -> Prepared:
    prepared = prepare(job, board)
    if prepared.program:
        try:
            _compute_links(prepared.program.chain(prepared.samples))
        except ModelFailure as error:
            prepared = replace(prepared, error=error.with_traceback(None))
    return replace(prepared, program=None, samples=())


def _compute_links(chain: Chain) -> object:
    """All that a check that passes asks for. For any of it, the parent would quantize again."""
    rewrites = (chain.rewrites.unrounded, chain.rewrites.rounded) if chain.quantizes else ()
    return chain.reference, chain.quantizes and chain.quantized, rewrites
