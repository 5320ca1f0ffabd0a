"""The shrinker: smaller graphs to try, and the search for the smallest that still fails."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain

import torch

from harness.fuzz._attempts import FILE, AttemptOutcome, Workers
from harness.fuzz._draft import Draft, InvalidGraph, is_channels_last
from harness.fuzz._findings import Finding
from harness.fuzz._graph import Graph, Leaf, Node
from harness.fuzz._samples import plainer_samples
from harness.fuzz._test_file import FindingsFolder, ModelTest, model_test

_FARTHEST = 3
_FEW_SAMPLES = 4
_MOST_ATTEMPTS = 150


def fewer_samples(graph: Graph) -> Iterator[Graph]:
    """Of a user's model, which may come with thousands."""
    inputs = {n: leaf for n, leaf in graph.leaves.items() if leaf.role == "input" and leaf.data}
    first, end = graph.calibrating, graph.calibrating + graph.samples

    def keeping(calibrating: range, samples: range) -> Graph:
        kept = [*calibrating, *samples]
        nodes = {n: replace(x, data=[x.data[k] for k in kept]) for n, x in inputs.items()}
        return replace(graph.with_nodes(nodes), calibrating=len(calibrating), samples=len(samples))

    if first:
        yield keeping(range(0), range(first, end))
    if inputs and graph.samples > _FEW_SAMPLES:
        middle = (first + end) // 2
        for half in (range(first, first + 1), range(first, middle), range(middle, end)):
            yield keeping(range(first), half)


def fewer_operators(graph: Graph, draft: Draft, at: int | None) -> Iterator[Graph]:
    """The boldest first. `at` is the call at fault, if that is known."""
    calls, as_inputs = list(graph.calls), _as_inputs(graph, draft)
    for kept in chain(_around(graph, at), _without_runs(calls)):
        if 0 < len(kept) < len(calls) and (at is None or at in kept or len(calls) <= _FARTHEST):
            yield graph.only(kept, as_inputs)
    for output in graph.outputs if len(graph.outputs) > 1 else ():
        yield replace(graph, outputs=tuple(n for n in graph.outputs if n != output)).pruned()
    yield from (graph.bypassing(each) for each in calls if each != at and graph.calls[each].reads)


def _around(graph: Graph, at: int | None) -> Iterator[set[int]]:
    calls, near = graph.calls, set() if at is None else {at}
    for _ in range(_FARTHEST if near else 0):
        before = {read for each in near for read in calls[each].reads if read in calls}
        after = {reader for each in near for reader in graph.readers(each)}
        yield from (near, near | before, near | after)
        near = near | before | after


def _without_runs(calls: list[int]) -> Iterator[set[int]]:
    length = len(calls)
    while length > 1:
        length = (length + 1) // 2
        for start in reversed(range(0, len(calls), length)):
            yield {*calls[:start], *calls[start + length :]}


def _as_inputs(graph: Graph, draft: Draft) -> dict[int, Leaf]:
    """For each call, an input that can stand for its result."""
    is_users = any(leaf.data for leaf in graph.leaves.values())
    samples = range(graph.calibrating + graph.samples if is_users else 0)
    drafts = [Draft.of(graph, sample) for sample in samples]
    return {
        number: replace(
            like(draft.value(number), Leaf("input", ())),
            is_positive=draft.is_positive(number),
            data=[each.value(number).clone() for each in drafts],
            dynamic=graph.calls[number].dynamic,
        )
        for number in graph.calls
    }


def like(value: torch.Tensor, leaf: Leaf) -> Leaf:
    """Random numbers in the shape, layout and range of `value`."""
    real = value.float().nan_to_num(0, 0, 0)
    scale, offset = float(real.std()) if real.numel() > 1 else 1, float(real.mean().nan_to_num())
    return replace(
        leaf,
        shape=tuple(value.shape),
        dtype=value.dtype,
        scale=float(f"{scale:.1g}") or 1,
        offset=round(offset, 1),
        is_positive=bool((real > 0).all()),
        is_channels_last=is_channels_last(value),
    )


def plainer(graph: Graph, draft: Draft) -> Iterator[Graph]:
    """All of a kind at once, and then one by one."""
    yield from plainer_samples(graph)
    for changes in (_random_data(graph), _plain_arguments(graph, draft), _plain_leaves(graph)):
        whole = graph
        for change in (listed := list(changes)):
            with suppress(InvalidGraph):
                Draft.of(changed := change(whole))
                whole = changed
        yield from (whole, *(change(graph) for change in listed))
    yield replace(graph, is_trained=False, samples=1)
    yield from (replace(graph, is_trained=False), replace(graph, samples=1))
    yield from _smaller_shapes(graph)


_Change = Callable[[Graph], Graph]


def _setting(number: int, **fields: object) -> _Change:
    return lambda graph: graph.with_nodes({number: replace(graph.nodes[number], **fields)})  # type: ignore[arg-type]


def _random_data(graph: Graph) -> Iterator[_Change]:
    for number, leaf in graph.leaves.items():
        if leaf.data and leaf.data[0].dtype == torch.float32:
            yield _setting(number, data=())


def _plain_arguments(graph: Graph, draft: Draft) -> Iterator[_Change]:
    def setting(number: int, argument: Mapping[str, object]) -> _Change:
        return lambda g: _setting(number, arguments={**g.calls[number].arguments, **argument})(g)

    for number, call in graph.calls.items():
        shape = draft.shape(call.reads[0]) if call.reads else ()
        for name, (plainest, *_) in call.operator.choices(shape).items():
            if call.arguments[name] != plainest:
                yield setting(number, {name: plainest})
        if call.shares is not None:
            yield _setting(number, shares=None)


def _plain_leaves(graph: Graph) -> Iterator[_Change]:
    for number, leaf in graph.leaves.items():
        if not leaf.data and (leaf.scale, leaf.offset) != (1, 0):
            yield _setting(number, scale=1, offset=0)
        if leaf.dynamic:
            yield _setting(number, dynamic={})
        if not leaf.data and leaf.is_channels_last:
            yield _setting(number, is_channels_last=False)
        if not leaf.data and leaf.role != "input" and leaf.role != "state":
            yield _setting(number, role="input")


def _smaller_shapes(graph: Graph) -> Iterator[Graph]:
    """Operands must go on fitting each other, so a size changes wherever it stands."""
    leaves = {number: leaf for number, leaf in graph.leaves.items() if not leaf.data}

    def resized(change: Callable[[tuple[int, ...]], tuple[int, ...]]) -> Graph:
        nodes: dict[int, Node] = {n: replace(x, shape=change(x.shape)) for n, x in leaves.items()}
        return graph.with_nodes(nodes)

    for most in (1, 2, 4):
        yield resized(lambda shape: tuple(min(size, most) for size in shape))  # noqa: B023
    rank = max((len(leaf.shape) for leaf in leaves.values()), default=0)
    yield resized(lambda shape: shape[1:] if len(shape) == rank > 1 else shape)
    for dim in range(rank):
        yield resized(lambda s: (*s[:dim], 1, *s[dim + 1 :]) if len(s) == rank else s)  # noqa: B023
    for size in sorted({size for leaf in leaves.values() for size in leaf.shape}, reverse=True):
        for less in dict.fromkeys(each for each in (2, size // 2) if 1 < each < size):
            yield resized(lambda s: tuple(less if each == size else each for each in s))  # noqa: B023


class Shrinking:
    def __init__(
        self,
        finding: Finding,
        workers: Workers,
        keywords: Mapping[str, str],
        folder: FindingsFolder,
        on_change: Callable[[], None],
        has_time: Callable[[], bool] = lambda: True,
        *,
        is_thorough: bool = False,
    ) -> None:
        self._finding, self._workers, self._keywords = finding, workers, keywords
        self._folder, self._on_change, self._has_time = folder, on_change, has_time
        # A known bug has its smallest test already, and would cost as much again every night.
        self._is_thorough = is_thorough or finding.status == "new"
        self._tried: set[str] = set()
        self._candidates: Iterator[Graph] = iter(())

    def start_from(
        self, graph: Graph, draft: Draft, test: ModelTest, outcome: AttemptOutcome
    ) -> None:
        """Which fails for the finding's cause."""
        assert outcome.cause
        finding = self._finding
        self._folder.write_test(finding, test, is_first=not self._tried)
        self._tried.add(test.text)
        # The text is the same, and so are the lines that the failure names.
        renamed = partial(re.sub, rf"[^\s(]*{re.escape(FILE)}", finding.test.name)
        finding.cause = replace(outcome.cause, source=renamed(outcome.cause.source))
        finding.message, finding.operators = renamed(outcome.message), len(graph.calls)
        if self._folder.fault:
            finding.message += f"\nIts test could not be written:\n{test.text}"
        self._on_change()
        self._candidates = self._smaller(graph, draft, outcome.call_in(test))
        self._try_next()

    def _smaller(self, graph: Graph, draft: Draft, at: int | None) -> Iterator[Graph]:
        yield from fewer_samples(graph)
        yield from fewer_operators(graph, draft, at)
        if self._is_thorough:
            yield from plainer(graph, draft)

    def _try_next(self) -> None:
        try:
            self._submit_next()
        except Exception as error:  # The finding stands as it is.
            self._finding.message += f"\nShrinking it further failed: {error!r}"

    def _submit_next(self) -> None:
        for graph in self._candidates:
            if len(self._tried) > _MOST_ATTEMPTS or not self._has_time() or self._folder.fault:
                return
            with suppress(InvalidGraph):
                test = model_test(graph, draft := Draft.of(graph), self._keywords)
                if test.text not in self._tried:
                    self._tried.add(test.text)
                    self._workers.submit(test, partial(self._judge, graph, draft, test), first=True)
                    return
        self._finding.is_shrunk = True
        self._on_change()

    def _judge(self, graph: Graph, draft: Draft, test: ModelTest, outcome: AttemptOutcome) -> None:
        if outcome.cause and outcome.cause.group == self._finding.cause.group:
            self.start_from(graph, draft, test, outcome)
        else:
            self._try_next()
