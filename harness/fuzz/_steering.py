"""Steers the drawing of graphs towards what has not been tried, and away from what has failed."""

from __future__ import annotations

import random
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import TypeAlias

from harness.fuzz._draft import Draft, is_channels_last
from harness.fuzz._generator import Target, generate
from harness.fuzz._graph import Graph, Leaf, OperatorCall

Fact: TypeAlias = tuple[object, ...]
"""One thing about a call's arguments, operands, neighbours or samples."""
Trait: TypeAlias = tuple[str | Fact, ...]
"""An operator's name with none, one or two facts. Without the name, it holds for any operator."""
Traits: TypeAlias = Mapping[int, frozenset[Trait]]
"""Those of each call."""

_CANDIDATES = 2
# So that a trait which only seems to fail gets the chance to pass.
_LEAST_CHANCE = 0.01
_FAILURES_KEPT = 300
# With `only`, most failures come from the other operators, each of which has bugs of its own. While
# they fail over this share of the graphs, one that has not passed yet seldom gets into a graph.
_MOST_FAILING = 0.1
_CHANCE_OF_A_STRANGER = 0.04


class Steering:
    def __init__(self, seed: int, target: Target) -> None:
        self._chance, self._target = random.Random(seed), target
        self._drawn: Counter[Trait] = Counter()
        self._tried: Counter[Trait] = Counter()
        self._failed: Counter[Trait] = Counter()
        self._failures: deque[frozenset[Trait]] = deque(maxlen=_FAILURES_KEPT)
        self._suspects: set[Trait] = set()
        self._verdicts: Counter[bool] = Counter()

    def next_graph(self) -> tuple[Graph, Draft, Traits]:
        drawn = (generate(self._chance, self._target, self._is_wanted) for _ in range(_CANDIDATES))
        candidates = [(graph, draft, _traits(graph, draft)) for graph, draft in drawn]
        chosen = max(candidates, key=lambda each: self._novelty(each[0], each[2]))
        self._drawn.update(_all(chosen[2]))
        return chosen

    def learn(self, traits: Traits, failed: bool, at: int | None) -> None:
        """`at` is the call at fault, if that is known. The failure says nothing of the others."""
        seen = traits[at] if at is not None else _all(traits)
        self._tried.update(seen)
        # An operator that fails alone may need a neighbour to be fused with, so that is no reason
        # to keep the others out.
        is_asked_for = at is not None and any((each.name,) in seen for each in self._target.only)
        self._verdicts[failed and not is_asked_for] += 1
        if failed:
            self._failed.update(seen)
            self._failures.append(seen)
        # Only what best explains a failure is avoided, so that what lies beside a bug is not.
        self._suspects = set()
        for failure in self._failures:
            risks = {trait: self._risk(trait) for trait in failure}
            highest = max(risks.values())
            self._suspects.update(trait for trait, risk in risks.items() if risk == highest)

    def _risk(self, trait: Trait) -> float:
        return self._failed[trait] / (self._tried[trait] + 0.5)

    def _is_wanted(self, graph: Graph, draft: Draft) -> bool:
        risk = max(map(self._risk, self._suspects & _all(_traits(graph, draft))), default=0)
        # An operator that was asked for must be drawn, so only what adds to its own risk counts.
        asked = (x.operator for x in graph.calls.values() if x.operator in self._target.only)
        least = max((self._risk((each.name,)) for each in asked), default=0)
        chance = max(((1 - risk) / (1 - least)) ** 2, _LEAST_CHANCE)
        # Before any verdict, the run is as careful as after a failure.
        is_careful = self._verdicts[True] + 0.5 > _MOST_FAILING * self._verdicts.total()
        if is_careful and any(self._is_stranger(graph, draft, each) for each in graph.calls):
            chance *= _CHANCE_OF_A_STRANGER
        return self._chance.random() < chance

    def _is_asked_for(self, call: OperatorCall) -> bool:
        return not self._target.only or call.operator in self._target.only

    def _is_stranger(self, graph: Graph, draft: Draft, number: int) -> bool:
        """Whether nobody asked for this operator, and it has yet to pass in these layouts."""
        call = graph.calls[number]
        trait = call.operator.name, _layouts(graph, draft, call)
        return not self._is_asked_for(call) and self._tried[trait] <= 2 * self._failed[trait]

    def _novelty(self, graph: Graph, traits: Traits) -> float:
        """It counts for each call, since a larger graph takes longer."""
        asked = {n: traits[n] for n, call in graph.calls.items() if self._is_asked_for(call)}
        single = (each for each in _all(asked) if len(each) <= 2)
        return sum(sorted(1 / (1 + self._drawn[each]) for each in single)) / len(asked)


def _all(traits: Traits) -> frozenset[Trait]:
    return frozenset().union(*traits.values())


def _traits(graph: Graph, draft: Draft) -> Traits:
    traits: dict[int, frozenset[Trait]] = {}
    samples = [("sample", kind) for kind in graph.hard]
    for number, call in graph.calls.items():
        name, facts = call.operator.name, list(_facts(graph, draft, number))
        values = [(k, v) for k, v in call.arguments.items() if call.operator.is_keyword(k)]
        traits[number] = frozenset(
            [
                (name,),
                *((each,) for each in samples),
                *((name, each) for each in (*facts, *values, *samples)),
                *((name, *pair) for pair in combinations(facts, 2)),
            ]
        )
    return traits


def _facts(graph: Graph, draft: Draft, number: int) -> Iterator[Fact]:
    """Each has few values, so that a pair of them comes again soon."""
    call = graph.calls[number]
    values = [draft.value(each) for each in call.reads]
    yield "rank", values[0].ndim
    yield "dtypes", *(each.dtype for each in values)
    yield "batch", values[0].shape[:1] > (1,)
    yield _layouts(graph, draft, call)
    yield "readers", len(graph.readers(number)), number in graph.outputs
    if len({each.shape for each in values}) > 1:
        yield ("broadcast",)
    if 1 in values[0].shape[1:]:
        yield ("size of one",)
    if call.shares is not None:
        yield ("shared",)
    plainest = call.operator.choices(draft.shape(call.reads[0]))
    for argument, value in call.arguments.items():
        yield argument, "is plain", value == plainest[argument][0]
    for node in (graph.nodes[each] for each in call.reads):
        assert isinstance(node, OperatorCall | Leaf)
        yield "after", node.operator.name if isinstance(node, OperatorCall) else node.role


def _layouts(graph: Graph, draft: Draft, call: OperatorCall) -> Fact:
    values = [draft.value(each) for each in call.reads]
    return (
        "layouts",
        *sorted(set(map(is_channels_last, values))),
        values[0].is_contiguous(),
        graph.layout,
    )
