"""Work spread over forked processes, which start with torch already imported."""

from __future__ import annotations

import multiprocessing
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, TypeVar

from harness._system import become_worker
from harness.errors import BenchFault

_T = TypeVar("_T")
# Set in each worker. Jobs hold models and closures, so they are inherited and never pickled.
_jobs: Sequence[Callable[[], Any]] = ()


def run_jobs(jobs: Sequence[Callable[[], _T]], workers: int) -> list[_T]:
    """Each job's result, in order. With fewer than two workers, they run in this process."""
    if min(workers, len(jobs)) < 2:
        return [job() for job in jobs]
    others = set(multiprocessing.active_children())
    context = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(min(workers, len(jobs)), context, _start, (jobs,)) as pool:
        try:
            return list(pool.map(_run, range(len(jobs))))
        except BrokenProcessPool as error:
            raise BenchFault(
                "A compile worker died, perhaps for lack of memory.",
                hint="Use fewer workers; with one, the cause shows in this process.",
            ) from error
        except BaseException:
            for worker in set(multiprocessing.active_children()) - others:
                worker.kill()
            raise


def _start(jobs: Sequence[Callable[[], Any]]) -> None:
    global _jobs
    _jobs = jobs
    become_worker()


def _run(index: int) -> Any:
    return _jobs[index]()
