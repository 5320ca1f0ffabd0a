"""Which of a sweep's combinations share a program, and the programs of all, made ahead."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias

from harness._options import given
from harness.bench._prepare import Combination, Prepared, prepare, prepare_all
from harness.bench._subject import Subject
from harness.lab import BoardType
from harness.program import CompileOptions
from harness.record import is_exact

if TYPE_CHECKING:
    from harness.bench._sharing import Rehearsal

Kept: TypeAlias = dict[Hashable, Prepared]

# More save little, and a batch that fails is lowered again, point by point.
_MOST_POINTS = 16
# The others are about one model's own inputs, methods or operators.
_SHAREABLE_OPTIONS = {"name", "layout", "quantized_io", "cpu", "drop_unused_constants"}


@dataclass(frozen=True, eq=False)
class Batch:
    """The combinations that one program serves."""

    members: Sequence[Combination]

    @property
    def rehearsals(self) -> list[Rehearsal]:
        return [each.subject._rehearsal for each in self.members if each.subject._rehearsal]

    @cached_property
    def job(self) -> Combination:
        first, *others = self.members
        if not others:
            return first
        from harness.bench._sharing import Together

        # The first point comes again at the end: see `split`.
        requests = [each.subject._request for each in (*self.members, first)]
        samples = [request.samples[0] for request in requests]
        model = Together([request.model for request in requests], list(map(len, samples)))
        inputs = tuple(tensor for sample in samples for tensor in sample)
        request = replace(requests[0], model=model, inputs=inputs, shape=None)
        return replace(first, subject=Subject(first.subject.name, request))

    def apart(self) -> list[Batch]:
        return [Batch([each]) for each in self.members]


def batches_of(jobs: Iterable[Combination], board: BoardType, room: int) -> list[Batch]:
    """A batch's weights, inputs and outputs take at most `room` bytes as floats."""
    groups: list[list[Combination]] = []
    filling: dict[Hashable, list[Combination]] = {}
    flows_seen = set()
    for job in jobs:
        rehearsal = job.subject._rehearsal
        # A flow's first program is made before the workers start, so it should be quick.
        if not (rehearsal and job.flow in flows_seen and _may_share(job, board)):
            flows_seen.add(job.flow)
            groups.append([job])
            continue
        key = job.subject.name, job.flow, job.placement, rehearsal.calls
        group = filling.get(key, [])
        nbytes = sum(each.nbytes for each in Batch([*group, job]).rehearsals)
        if not group or len(group) == _MOST_POINTS or nbytes > room:
            groups.append(group := [])
            filling[key] = group
        group.append(job)
    return list(map(Batch, groups))


def _may_share(job: Combination, board: BoardType) -> bool:
    """Caches make a count depend on what ran before, and a delegate's call has no count by part."""
    return bool(
        is_exact(board.unit)
        and not board.data_cache
        and job.flow
        and not (job.flow.backend.delegate or job.flow.partitioner)
        and given(job.subject._request, CompileOptions).keys() <= _SHAREABLE_OPTIONS
    )


class Programs:
    """Prepares batches for one kind of board. With `kept`, none is lowered twice."""

    def __init__(self, board: BoardType, workers: int, kept: Kept | None) -> None:
        self._board, self._workers, self._kept = board, workers, kept

    def ahead(self, batches: Sequence[Batch]) -> list[tuple[Batch, Prepared]]:
        """A batch that does not compile is taken apart, so that only the points at fault fail."""
        known = self._kept or {}
        missing = [batch for batch in batches if self._key(batch) not in known]
        made = prepare_all([batch.job for batch in missing], self._board, self._workers)
        fresh = {batch: self._keep(batch, each) for batch, each in zip(missing, made, strict=True)}
        ready = []
        for batch in batches:
            prepared = fresh.get(batch) or known[self._key(batch)]
            is_spoiled = prepared.error and batch.members[1:]
            ready += self.ahead(batch.apart()) if is_spoiled else [(batch, prepared)]
        return ready

    def in_memory(self, batch: Batch, prepared: Prepared) -> Prepared:
        """What a worker compiled is read from the cache only when its turn comes."""
        if prepared.program or prepared.error:
            return prepared
        return self._keep(batch, prepare(batch.job, self._board))

    def _keep(self, batch: Batch, prepared: Prepared) -> Prepared:
        if self._kept is not None:
            self._kept[self._key(batch)] = prepared
        return prepared

    def _key(self, batch: Batch) -> Hashable:
        first = batch.members[0]
        subjects = tuple(id(each.subject) for each in batch.members)
        return subjects, first.flow, first.placement, self._board.cpu
