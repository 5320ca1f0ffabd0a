"""The smaller and plainer graphs that a finding may be shrunk to, and their order."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import torch

from harness.fuzz._draft import Draft, InvalidGraph, is_channels_last
from harness.fuzz._graph import Graph, Leaf, Sizes
from harness.fuzz._samples import plainer_samples

_FARTHEST = 3
_FEW_SAMPLES = 4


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
    bypassed = (graph.bypassing(each) for each in calls if each != at and graph.calls[each].reads)
    yield from (each for each in bypassed if each.outputs)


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


def _plain_weights_and_samples(graph: Graph) -> Iterator[_Change]:
    if graph.is_trained:
        yield partial(replace, is_trained=False)
    if graph.samples > 1:
        yield partial(replace, samples=1)


def _resizing(change: Callable[[Sizes], Sizes]) -> _Change:
    """Operands must go on fitting each other, so a size changes wherever it stands."""

    def resized(graph: Graph) -> Graph:
        leaves = ((n, leaf) for n, leaf in graph.leaves.items() if not leaf.data)
        return graph.with_nodes({n: replace(x, shape=change(x.shape)) for n, x in leaves})

    return resized


def _smaller_shapes(shapes: Callable[[], list[Sizes]]) -> Iterator[_Change]:
    """`shapes` gives those of the leaves as they are by then."""
    for most in (1, 2, 4):
        yield _resizing(lambda shape: tuple(min(size, most) for size in shape))  # noqa: B023
    rank = max(map(len, shapes()), default=0)
    while rank > 1:
        yield _resizing(lambda shape: shape[1:] if len(shape) == rank else shape)  # noqa: B023
        if max(map(len, shapes())) == rank:
            break
        rank -= 1
    for dim in range(rank):
        yield _resizing(lambda s: (*s[:dim], 1, *s[dim + 1 :]) if len(s) == rank else s)  # noqa: B023
    for size in sorted({size for shape in shapes() for size in shape}, reverse=True):
        for less in dict.fromkeys(each for each in (2, size // 2) if 1 < each < size):
            yield _resizing(lambda s: tuple(less if each == size else each for each in s))  # noqa: B023


@dataclass
class Search:
    """Proposes smaller graphs. The caller sets the fields to each one that it keeps."""

    graph: Graph
    draft: Draft
    at: int | None = None
    """The call at fault, if that is known."""

    def candidates(self, *, is_thorough: bool) -> Iterator[Graph]:
        """Each kind of change is tried until it stops helping, and never again after that."""
        yield from self._repeating(lambda: fewer_samples(self.graph))
        yield from self._repeating(lambda: fewer_operators(self.graph, self.draft, self.at))
        if not is_thorough:
            return
        yield from self._repeating(lambda: plainer_samples(self.graph))
        yield from self._halving(list(_random_data(self.graph)))
        graph = self.graph
        plainer = [*_plain_arguments(graph, self.draft), *_plain_leaves(graph)]
        yield from self._halving([*plainer, *_plain_weights_and_samples(graph)])
        for change in _smaller_shapes(lambda: [x.shape for x in self.graph.leaves.values()]):
            yield change(self.graph)
        if len(self.graph.calls) > _FARTHEST:  # Plainer operators may be easier to do without.
            yield from self._repeating(lambda: fewer_operators(self.graph, self.draft, self.at))

    def _repeating(self, candidates: Callable[[], Iterator[Graph]]) -> Iterator[Graph]:
        """Starts again from each one that is kept."""
        before = None
        while before is not self.graph:
            before = self.graph
            for graph in candidates():
                yield graph
                if self.graph is not before:
                    break

    def _halving(self, changes: Sequence[_Change]) -> Iterator[Graph]:
        """All changes at once. If the finding goes with that, each half in the same way."""
        whole = self.graph
        for change in changes:
            with suppress(InvalidGraph):
                Draft.of(changed := change(whole))
                whole = changed
        yield whole
        if self.graph is not whole and len(changes) > 1:
            yield from self._halving(changes[: len(changes) // 2])
            yield from self._halving(changes[len(changes) // 2 :])
