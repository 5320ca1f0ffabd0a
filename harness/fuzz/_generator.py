"""Draws random graphs, and steers the drawing towards what has not been tried."""

from __future__ import annotations

import random
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, Literal, TypeAlias

import torch

from harness._graphs import flatten
from harness.fuzz._draft import Draft, InvalidGraph, is_channels_last
from harness.fuzz._graph import Graph, Leaf, Node, Operator, OperatorCall, Sizes
from harness.fuzz._operators import KEPT_ABOVE_ZERO, OPERATORS, REMEMBER, WIDTHS
from harness.fuzz._test_file import model_test

# Most bugs need three operators or fewer, and each one more costs as much as the first.
_SIZES = (1, 1, 1, 1, 2, 2, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 4, 5, 5, 6, 7, 9, 11)
_BATCHES = (1, 1, 1, 1, 1, 2, 3)
_LENGTHS = (1, 2, 3, 4, 4, 5, 6, 7, 8, 9, 16)
_MOST_ELEMENTS = 4096
_LARGEST_OUTPUT = 1e3
_TRIES_FOR_A_CALL = 20
_LONGEST_TAIL = 2
_DRAWN = [each for each in OPERATORS.values() if each.weight]
Trait: TypeAlias = tuple[object, ...]


def generate(chance: random.Random, only: Sequence[Operator] = ()) -> tuple[Graph, Draft]:
    """With `only`, one of these is in it."""
    while True:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed := chance.randrange(1000))
            graph = _Growth(chance).grown(chance.choice(only) if only else None, seed)
            has_wanted = not only or any(call.operator in only for call in graph.calls.values())
            with suppress(InvalidGraph):
                if has_wanted and graph.outputs and _is_alive(graph, draft := Draft.of(graph)):
                    return graph, draft


def _is_alive(graph: Graph, draft: Draft) -> bool:
    """Whether each output is of a usual size and follows the inputs, which stay as they were."""
    verdicts: list[bool] = []

    def look(model: torch.nn.Module, samples: list[tuple[torch.Tensor, ...]], **_: Any) -> None:
        held = [*flatten(samples)[0], *model.eval().parameters()]
        before = [each.clone() for each in held]
        results = [[each.clone() for each in flatten(model(*sample))[0]] for sample in samples]
        verdicts.append(all(map(torch.equal, held, before)))
        for first, *later in zip(*results, strict=True):
            moves = (torch.stack(later) - first).abs().gt(1e-3).float().mean() > 0.2
            verdicts.append(
                bool(moves and torch.stack([first, *later]).abs().max() < _LARGEST_OUTPUT)
            )

    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        model_test(graph, draft, {}).run(Path("graph.py"), look)
    return all(verdicts)


class _Growth:
    def __init__(self, chance: random.Random) -> None:
        self._chance, self._draft, self._numbers = chance, Draft(), count()
        self._is_channels_last = self._happens(0.3)
        self._results: list[int] = []
        self._last: int | None = None

    def grown(self, wanted: Operator | None, seed: int) -> Graph:
        chance, nodes = self._chance, self._draft.nodes
        size = chance.choice(_SIZES)
        place = chance.randrange(size)
        for position in range(size):
            for _ in range(_TRIES_FOR_A_CALL):
                with suppress(InvalidGraph):
                    self._add_call(wanted if position == place else None)
                    break
        # A block that has begun may end, however small the graph was to be.
        for _ in range(_LONGEST_TAIL):
            if not (follower := self._follower()):
                break
            with suppress(InvalidGraph):
                self._add_call(follower)
        for number, node in list(nodes.items()):
            alike = [n for n in self._results if self._draft.shape(n) == self._draft.shape(number)]
            if isinstance(node, Leaf) and node.role == "state" and alike:
                self._add(OperatorCall(REMEMBER, (number, alike[-1])))
        calls = (nodes[each] for each in self._results)
        read = {each for call in calls if isinstance(call, OperatorCall) for each in call.reads}
        outputs = tuple(n for n in self._results if n not in read or self._happens(0.08))
        return Graph(dict(nodes), outputs, seed).pruned()

    def _happens(self, probability: float) -> bool:
        return self._chance.random() < probability

    def _add(self, node: Node) -> int:
        self._draft.add(number := next(self._numbers), node)
        return number

    def _add_call(self, wanted: Operator | None) -> None:
        draft, chance = self._draft, self._chance
        layers = [n for n in self._results if draft.has_weights(n)]
        if not wanted and layers and self._happens(0.16):
            call = self._twin_of(chance.choice(layers))
        else:
            call = self._drawn(wanted or self._next_operator())
        value = draft.value(number := self._add(call))
        if not 0 < value.numel() <= _MOST_ELEMENTS or value.ndim > 5:
            raise InvalidGraph("it has no elements, or too many")
        self._results.append(number)
        self._last = number if value.is_floating_point() else self._last

    def _twin_of(self, number: int) -> OperatorCall:
        """The same layer again, or another of its size; beside the first, or after it."""
        call = self._draft.nodes[number]
        assert isinstance(call, OperatorCall)
        read = self._chance.choice([call.reads[0], *self._readable()[-2:]])
        shape = self._draft.shape(read)
        if len(shape) not in call.operator.ranks:
            raise InvalidGraph("it takes another rank")
        return replace(call, reads=(read,), shares=number if self._happens(0.4) else None)

    def _next_operator(self) -> Operator:
        weights = [each.weight for each in _DRAWN]
        return self._follower() or self._chance.choices(_DRAWN, weights)[0]

    def _follower(self) -> Operator | None:
        last = self._draft.nodes.get(-1 if self._last is None else self._last)
        if isinstance(last, OperatorCall) and last.operator.then and self._happens(0.55):
            return OPERATORS[self._chance.choice(last.operator.then)]
        return None

    def _readable(self) -> list[int]:
        nodes = self._draft.nodes
        calls = (nodes[each] for each in self._results)
        read = {each for call in calls if isinstance(call, OperatorCall) for each in call.reads}
        return [
            number
            for number, node in nodes.items()
            if (number in self._results and self._draft.value(number).is_floating_point())
            or (isinstance(node, Leaf) and node.role == "input" and number in read)
        ]

    def _drawn(self, operator: Operator) -> OperatorCall:
        chance, draft = self._chance, self._draft
        if self._last is None or self._happens(0.03):
            shape = self._shape(chance.choice(operator.ranks))
            first = self._leaf("input", shape, operator.positive == 0)
        else:
            first = chance.choice(self._readable()) if self._happens(0.22) else self._last
        if len(shape := draft.shape(first)) not in operator.ranks:
            raise InvalidGraph("it takes another rank")
        arguments = {
            name: values[0]
            if operator.is_keyword(name) and self._happens(0.35)
            else chance.choice(values)
            for name, values in operator.choices(shape).items()
        }
        reads = [first]
        for position in range(1, operator.arity):
            other = chance.choice(operator.beside(shape, arguments))
            reads.append(self._beside(first, other, operator.positive == position))
        if (at := operator.positive) is not None and not draft.is_positive(reads[at]):
            reads[at] = self._add(OperatorCall(KEPT_ABOVE_ZERO, (reads[at],)))
            self._results.append(reads[at])
        elif at is None and len(reads) == 2 and draft.shape(reads[1]) and self._happens(0.15):
            reads.reverse()
        return OperatorCall(operator, tuple(reads), arguments)

    def _beside(self, first: int, shape: Sizes, is_positive: bool) -> int:
        alike = [each for each in self._readable() if self._draft.shape(each) == shape]
        others = [each for each in alike if each != first]
        if (others and self._happens(0.7)) or (alike and self._happens(0.1)):
            return self._chance.choice(others or alike)
        if shape == self._draft.shape(first) and not is_positive and self._happens(0.08):
            return self._leaf("state", shape, False, first)
        return self._leaf("input" if self._happens(0.65) else "constant", shape, is_positive, first)

    def _shape(self, rank: int) -> Sizes:
        chance = self._chance
        if rank == 1:
            return (chance.choice(WIDTHS),)
        lengths = [chance.choice(_LENGTHS) for _ in range(rank - 2)]
        lengths = lengths[:1] * len(lengths) if self._happens(0.3) else lengths
        return chance.choice(_BATCHES), chance.choice(WIDTHS), *lengths

    def _leaf(
        self,
        role: Literal["input", "constant", "state"],
        shape: Sizes,
        is_positive: bool,
        like: int | None = None,
    ) -> int:
        chance, layout = self._chance, self._is_channels_last
        if like is not None and self._happens(0.9):
            layout = is_channels_last(self._draft.value(like))
        scale, offset = chance.choice((1, 1, 1, 4, 4, 0.2)), chance.choice((0, 0, 0, 1, -1))
        return self._add(Leaf(role, shape, scale, offset, is_positive, layout))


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
        assert isinstance(node, OperatorCall | Leaf)
        yield name, "after", node.operator.name if isinstance(node, OperatorCall) else node.role
