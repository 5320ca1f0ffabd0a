"""Gets subjects ready for the board, a few ahead of the one that is measured."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Sequence
from contextlib import suppress

from harness._system import WorkerPool
from harness.bench._lineup import Lineup, OwnLineup, made
from harness.bench._meter import Meter
from harness.bench._prepare import Combination
from harness.bench._workers import ForkedLineup, warm_up
from harness.errors import Unsupported

# From so many different subjects on, one image with every kernel beats growing it for each.
_MANY_SUBJECTS = 20


def lineups(
    plan: Sequence[Sequence[Combination]],
    meters: Sequence[Meter],
    workers: int,
    size: int,
    *,
    keep: bool,
) -> Generator[list[Lineup]]:
    """Groups of `size`, in order. Each lasts until the next is asked for.

    With `keep`, programs stay in the plan's own jobs.
    """
    waiting, ahead, group = deque(plan), deque[Lineup](), list[Lineup]()
    boards, flows = [m.board for m in meters], {job.flow for jobs in plan for job in jobs}
    runs_code = any(jobs[0].subject._make for jobs in plan)
    forks = len(plan) > 1 and not keep and (workers > 1 or runs_code)
    # A host times its own processor, so there nothing is lowered while anything is measured.
    overlaps = forks and workers > 1 and all(board.cpu != "host" for board in boards)
    if forks:
        warm_up(filter(None, flows), boards[-1].benches[0].type)
    if len({jobs[0].subject.name for jobs in plan}) >= _MANY_SUBJECTS:
        for board in boards:
            board.expect_sweep()

    def start_more() -> None:
        while waiting and len(ahead) < (max(workers, 1) if forks else 1):
            jobs = waiting.popleft()
            if forks and jobs[0].flow:
                ahead.append(ForkedLineup(pool, jobs, meters))
            else:
                is_kept = keep and not jobs[0].subject._make
                ahead.append(OwnLineup(jobs if is_kept else made(jobs), meters))

    with WorkerPool() as pool:
        while waiting or ahead:
            if not ahead:
                start_more()
            operators = (ahead[0].operators(),) if overlaps else [x.operators() for x in ahead]
            group.append(ahead.popleft())
            if overlaps:
                start_more()
            for board in boards:
                with suppress(Unsupported):  # It will say so again in its turn.
                    board.expect(set().union(*operators))
            if len(group) == size or not (waiting or ahead):
                yield group
                while group:
                    group.pop().close()
