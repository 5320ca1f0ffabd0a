"""Chooses among graphs: for what has not been reached, and against what is known to fail."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from harness.fuzz._draft import Draft, is_channels_last
from harness.fuzz._generator import generate
from harness.fuzz._graph import Call, Graph, Leaf
from harness.fuzz._operator import Operator

Trait: TypeAlias = tuple[object, ...]
Traits: TypeAlias = Mapping[int, frozenset[Trait]]
"""Of each call: its operator with one thing about its arguments, operands or neighbours."""

_CANDIDATES = 2
# So that a trait which only seems to fail gets the chance to pass.
_LEAST_CHANCE = 0.04


class Steering:
    def __init__(self, seed: int, only: Sequence[Operator]) -> None:
        self._chance, self._only = random.Random(seed), only
        self._drawn: Counter[Trait] = Counter()
        self._tried: Counter[Trait] = Counter()
        self._failed: Counter[Trait] = Counter()

    def next_graph(self) -> tuple[Graph, Draft, Traits]:
        candidates = [self._unlikely_to_fail() for _ in range(_CANDIDATES)]
        chosen = max(candidates, key=lambda each: self._novelty(each[2]))
        self._drawn.update(_all(chosen[2]))
        return chosen

    def learn(self, traits: Traits, failed: bool, at: int | None) -> None:
        """`at` is the call at fault, if that is known. The failure says nothing of the others."""
        seen = traits[at] if at is not None else _all(traits)
        self._tried.update(seen)
        self._failed.update(seen if failed else ())

    def _unlikely_to_fail(self) -> tuple[Graph, Draft, Traits]:
        while True:
            graph, draft = generate(self._chance, self._only)
            traits = {number: frozenset(_traits(graph, draft, number)) for number in graph.calls}
            risk = max(self._failed[each] / (self._tried[each] + 0.5) for each in _all(traits))
            if self._chance.random() < max(1 - risk, _LEAST_CHANCE):
                return graph, draft, traits

    def _novelty(self, traits: Traits) -> float:
        """For each call, since a larger graph takes longer."""
        return sum(sorted(1 / (1 + self._drawn[each]) for each in _all(traits))) / len(traits)


def _all(traits: Traits) -> frozenset[Trait]:
    return frozenset().union(*traits.values())


def _traits(graph: Graph, draft: Draft, number: int) -> Iterator[Trait]:
    call = graph.calls[number]
    name, values = call.operator.name, [draft.value(each) for each in call.reads]
    layouts = {is_channels_last(each) for each in values}
    has_window = any(each.operator.is_window for each in graph.calls.values())
    yield (name,)
    yield name, "rank", values[0].ndim, has_window
    yield name, "batch", values[0].shape[:1] > (1,)
    yield name, "layouts", *sorted(layouts), values[0].is_contiguous()
    yield name, "broadcast", len({each.shape for each in values}) > 1, True in layouts
    yield name, "readers", len(graph.readers(number)), number in graph.outputs
    yield name, "shared", call.shares is not None
    plainest = call.operator.choices(draft.shape(call.reads[0]))
    for argument, value in call.arguments.items():
        yield name, argument, "is plain", value == plainest[argument][0]
        if call.operator.is_keyword(argument):
            yield name, argument, value
    for node in (graph.nodes[each] for each in call.reads):
        assert isinstance(node, Call | Leaf)
        yield name, "after", node.operator.name if isinstance(node, Call) else node.role
