"""Draws random graphs that PyTorch can run, with their hard samples."""

from __future__ import annotations

import math
import random
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any, Literal, TypeAlias

import torch
from torch.overrides import TorchFunctionMode

from harness._graphs import flatten
from harness.fuzz._draft import Draft, InvalidGraph, is_channels_last
from harness.fuzz._graph import Graph, Leaf, Node, Operator, OperatorCall, Sizes, kind_of
from harness.fuzz._operators import DRAWN, KEPT_ABOVE_ZERO, OPERATORS, REMEMBER, WIDTHS
from harness.fuzz._samples import HARD_SAMPLES, NOT_FINITE, SMALLEST, at_least_size
from harness.fuzz._test_file import model_test

# Most bugs need three operators or fewer, and each one more costs as much as the first.
_SIZES = (1, 1, 1, 1, 2, 2, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 4, 5, 5, 6, 7, 9, 11)
# With `only`, each further operator is one more chance to fail for a bug that was not asked for.
_SIZES_WITH_ONLY = (1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 4)
_BATCHES = (1, 1, 1, 1, 1, 2, 3)
_LENGTHS = (1, 2, 3, 4, 4, 5, 6, 7, 8, 9, 16)
# Past the blocks in which kernels work, and what a byte can count.
_LONG = (33, 67, 130, 260)
_INTEGERS = (torch.int32, torch.int64, torch.int64, torch.int16, torch.int8, torch.uint8)
_HALVES = (torch.float16, torch.float16, torch.bfloat16)
# An offset far above the scale makes sums cancel, and two such inputs make a small difference.
_SCALES = (1, 1, 1, 1, 1, 4, 4, 4, 0.2, 0.2, 0.01, 20)
_OFFSETS: tuple[float, ...] = (0, 0, 0, 0, 0, 0, 0, 1, -1, 1, -1, 12, -12)
_MOST_ELEMENTS = 4096
_LARGEST_OUTPUT = 1e3
# A sound kernel may square a value, and float32 holds the square of this one.
_LARGEST_ON_THE_WAY = 1e15
# Quantized over a wider range, an operand that is kept above zero would round to zero.
_LARGEST_BESIDE_POSITIVE = 60
_HARD_SAMPLES_OF_A_GRAPH = 3
_TRIES_FOR_A_CALL = 20
_LONGEST_TAIL = 2
_Role: TypeAlias = Literal["input", "constant", "state"]


@dataclass(frozen=True)
class Target:
    """What the graphs are for."""

    only: Sequence[Operator] = ()
    """If there are any, each graph has one of them."""
    quantizes: bool = False
    """Whether the flow quantizes. Its floats are then all float32, and finite."""
    accelerates: bool = False
    """Whether the flow has kernels of its own, which mostly want channels-last images."""


def generate(
    chance: random.Random,
    target: Target,
    is_wanted: Callable[[Graph, Draft], bool] = lambda *_: True,
) -> tuple[Graph, Draft]:
    """Draws graphs until one is wanted and can be judged."""
    while True:
        with torch.random.fork_rng(devices=[]), suppress(InvalidGraph):
            torch.manual_seed(seed := chance.randrange(1000))
            graph = _Growth(chance, target).grown(seed)
            graph = _with_hard_samples(chance, target, _with_layout(chance, target, graph))
            draft = Draft.of(graph)
            if chance.random() < (0.04 if target.accelerates else 0.2):
                graph = _with_dynamic_size(chance, graph, draft)
            if is_wanted(graph, draft):
                return _tried(graph, draft, target), draft


def _with_layout(chance: random.Random, target: Target, graph: Graph) -> Graph:
    """A flow may choose a layout that avoids its backend's bugs, so most graphs ask for one."""
    has_window = any(call.operator.is_window for call in graph.calls.values())
    if not (target.accelerates and has_window and chance.random() < 0.75):
        return graph
    inputs = {number: replace(x, is_channels_last=True) for number, x in graph.inputs.items()}
    return replace(graph.with_nodes(inputs), layout="channels-last")


def _with_hard_samples(chance: random.Random, target: Target, graph: Graph) -> Graph:
    calls = (call for call in graph.calls.values() if not call.operator.is_write)
    takes_nan = not target.quantizes and all("nan" in call.operator.takes for call in calls)
    weights = {
        kind: hard.weight
        for kind, hard in HARD_SAMPLES.items()
        if hard.weight and any(map(hard.applies_to, graph.inputs.values()))
        if takes_nan or kind != NOT_FINITE
    }
    drawn: list[str] = []
    while weights and len(drawn) < _HARD_SAMPLES_OF_A_GRAPH:
        drawn += chance.choices(list(weights), list(weights.values()))
        del weights[drawn[-1]]
    return replace(graph, hard=tuple(kind for kind in HARD_SAMPLES if kind in drawn))


def _with_dynamic_size(chance: random.Random, graph: Graph, draft: Draft) -> Graph:
    """Makes one axis of the inputs dynamic, if the same code runs on a smaller size."""
    sizes = [each for leaf in graph.inputs.values() for each in enumerate(leaf.shape)]
    sizes = [(axis, size) for axis, size in sizes if size > 2]
    if not sizes or any(call.operator.is_static for call in graph.calls.values()):
        return graph
    axis, size = chance.choice(sizes)
    dynamic = {axis: (chance.randrange(2, size), size)}
    inputs = {
        number: replace(leaf, dynamic=dynamic)
        for number, leaf in graph.inputs.items()
        if leaf.shape[axis : axis + 1] == (size,)
    }
    larger = {n: replace(x, dynamic={axis: (4 * size + 1,) * 2}) for n, x in inputs.items()}
    least, most = (_resized(graph, draft, each) for each in (inputs, larger))
    if not (least and most):
        return graph
    calls = {}
    for number, call in graph.calls.items():
        ends = zip(least.shape(number), draft.shape(number), most.shape(number), strict=True)
        ranges = {n: (low, high) for n, (low, high, far) in enumerate(ends) if low != far}
        # Export fixes a size that may be 1, or that only happens to match a constant's.
        if not all(1 < low < high for low, high in ranges.values()):
            return graph
        # It also takes a slice to be whole at every size, or at none.
        if len({x.shape(number) == x.shape(call.reads[0]) for x in (least, draft, most)}) > 1:
            return graph
        calls[number] = replace(call, dynamic=ranges)
    return replace(graph.with_nodes({**inputs, **calls}), hard=(*graph.hard, SMALLEST))


def _resized(graph: Graph, draft: Draft, inputs: Mapping[int, Leaf]) -> Draft | None:
    """Returns the draft with these inputs at their least size, if its model's code is the same."""
    try:
        other = Draft.of(graph.with_nodes({n: at_least_size(x) for n, x in inputs.items()}))
    except InvalidGraph:
        return None
    has_same_calls = all(other.code[each] == draft.code[each] for each in graph.calls)
    return other if has_same_calls and other.members == draft.members else None


class _Watch(TorchFunctionMode):
    """Notes the largest magnitude that any operator reads or gives. A NaN counts as infinite."""

    peak = 0.0

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        for each in (*args[:1], result):
            if isinstance(each, torch.Tensor) and each.is_floating_point() and each.numel():
                largest = float(each.abs().max())
                self.peak = math.inf if math.isnan(largest) else max(self.peak, largest)
        return result


def _tried(graph: Graph, draft: Draft, target: Target) -> Graph:
    """Runs the graph's test in PyTorch, and drops the hard samples that have no one right result.

    Raises `InvalidGraph` unless the inputs stay as they were, and each output follows them.
    """
    results: list[list[torch.Tensor]] = []
    peaks: list[float] = []

    def run(model: torch.nn.Module, samples: list[tuple[torch.Tensor, ...]], **_: Any) -> None:
        held = [*flatten(samples[: graph.samples])[0], *model.eval().parameters()]
        before = [each.clone() for each in held]
        for sample in samples:
            with _Watch() as watch:
                outputs = model(*sample)
            results.append([each.double().clone() for each in flatten(outputs)[0]])
            peaks.append(watch.peak)
        if not all(map(torch.equal, held, before)):
            raise InvalidGraph("it writes to an input or a weight")

    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        model_test(graph, draft, {}).run(Path("graph.py"), run)
    may_round_to_zero = target.quantizes and any(map(draft.is_positive, graph.nodes))
    largest = _LARGEST_BESIDE_POSITIVE if may_round_to_zero else _LARGEST_ON_THE_WAY
    outputs = map(torch.stack, zip(*results[: graph.samples], strict=True))
    if max(peaks[: graph.samples]) > largest or not all(map(_is_alive, outputs)):
        raise InvalidGraph("a value is too large, or an output does not follow the inputs")
    kinds = zip(graph.hard, peaks[graph.samples :], strict=True)
    kept = tuple(kind for kind, peak in kinds if peak < _LARGEST_ON_THE_WAY or kind == NOT_FINITE)
    # Without one sample, the later ones get other random numbers.
    return graph if kept == graph.hard else _tried(replace(graph, hard=kept), draft, target)


def _is_alive(output: torch.Tensor) -> bool:
    """`output` has a row for each sample."""
    moves = (output[1:] - output[0]).abs().gt(1e-3).float().mean() > 0.2
    return bool(moves and output.abs().max() < _LARGEST_OUTPUT)


class _Growth:
    def __init__(self, chance: random.Random, target: Target) -> None:
        self._chance, self._draft, self._numbers = chance, Draft(), count()
        self._target = target
        self._is_channels_last = self._happens(0.3)
        self._results: list[int] = []
        self._last: int | None = None

    def grown(self, seed: int) -> Graph:
        chance, nodes, only = self._chance, self._draft.nodes, self._target.only
        wanted = chance.choice(only) if only else None
        size = chance.choice(_SIZES_WITH_ONLY if only else _SIZES)
        place = chance.randrange(size)
        planned = {place: wanted}
        # What it may be fused with often comes before it.
        leaders = [each for each in DRAWN if wanted and wanted.name in each.then]
        if place and leaders and self._happens(0.6):
            planned[place - 1] = chance.choices(leaders, [each.weight for each in leaders])[0]
        for position in range(size):
            for _ in range(_TRIES_FOR_A_CALL):
                with suppress(InvalidGraph):
                    self._add_call(planned.get(position))
                    break
        # A block that has begun may end, however small the graph was to be.
        for _ in range(_LONGEST_TAIL):
            if not (follower := self._follower()):
                break
            with suppress(InvalidGraph):
                self._add_call(follower)
        for number, node in list(nodes.items()):
            alike = [n for n in self._results if self._form(n) == self._form(number)]
            if isinstance(node, Leaf) and node.role == "state" and alike:
                self._add(OperatorCall(REMEMBER, (number, alike[-1])))
        calls = (nodes[each] for each in self._results)
        read = {each for call in calls if isinstance(call, OperatorCall) for each in call.reads}
        outputs = tuple(n for n in self._results if n not in read or self._happens(0.08))
        graph = Graph(dict(nodes), outputs, seed, samples=2).pruned()
        if not outputs or (only and all(x.operator not in only for x in graph.calls.values())):
            raise InvalidGraph("it lacks the operator that was asked for")
        return self._taking_turns(graph) if self._happens(0.2) else graph

    def _taking_turns(self, graph: Graph) -> Graph:
        """Two inputs are never large together, so their product gets a very fine scale."""
        inputs = [(n, x) for n, x in graph.inputs.items() if x.dtype.is_floating_point]
        inputs = [(n, x) for n, x in inputs if not x.is_positive]
        if len(inputs) < 2:
            return graph
        large = self._chance.choice((1, 4, 20))
        small = large / self._chance.choice((30, 300, 3000))
        turns = zip(inputs, ((large, small), (small, large)), strict=False)
        return graph.with_nodes(
            {n: replace(x, scale=even, odd_scale=odd, offset=0) for (n, x), (even, odd) in turns}
        )

    def _form(self, number: int) -> tuple[Sizes, torch.dtype]:
        return self._draft.shape(number), self._draft.value(number).dtype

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
        if self._target.quantizes and value.dtype in _HALVES:
            raise InvalidGraph("only float32 is quantized")
        self._results.append(number)
        self._last = number

    def _twin_of(self, number: int) -> OperatorCall:
        """The same layer again, or another of its size; beside the first, or after it."""
        call = self._draft.nodes[number]
        assert isinstance(call, OperatorCall)
        read = self._chance.choice([call.reads[0], *self._readable()[-2:]])
        shape = self._draft.shape(read)
        if len(shape) not in call.operator.ranks or self._form(read)[1] != self._form(number)[1]:
            raise InvalidGraph("it takes another rank or dtype")
        return replace(call, reads=(read,), shares=number if self._happens(0.4) else None)

    def _next_operator(self) -> Operator:
        # The weights favour what a backend accelerates. Without one, rare kernels count for more.
        weights = [each.weight ** (1 if self._target.quantizes else 0.4) for each in DRAWN]
        return self._follower() or self._chance.choices(DRAWN, weights)[0]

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
            if number in self._results
            or (isinstance(node, Leaf) and node.role == "input" and number in read)
        ]

    def _drawn(self, operator: Operator) -> OperatorCall:
        chance, draft = self._chance, self._draft
        if self._last is None or self._happens(0.03):
            shape = self._shape(chance.choice(operator.ranks))
            first = self._leaf("input", shape, self._dtype(operator), operator.positive == 0)
        else:
            first = chance.choice(self._readable()) if self._happens(0.22) else self._last
        if len(shape := draft.shape(first)) not in operator.ranks:
            raise InvalidGraph("it takes another rank")
        if kind_of(draft.value(first).dtype) not in operator.takes:
            raise InvalidGraph("it takes another dtype")
        arguments = {
            name: values[0]
            if operator.is_keyword(name) and self._happens(0.35)
            else chance.choice(values)
            for name, values in operator.choices(shape).items()
        }
        reads = [first]
        for position in range(1, operator.arity):
            if position == 2 and operator.third:
                other = chance.choice(operator.third(shape, draft.shape(reads[1]), arguments))
            else:
                other = chance.choice(operator.beside(shape, arguments))
            if position == 1 and operator.indexes:
                reads.append(self._indices(other, operator.indexes(shape, arguments)))
            else:
                reads.append(self._beside(operator, first, other, operator.positive == position))
        if (at := operator.positive) is not None and not draft.is_positive(reads[at]):
            reads[at] = self._add(OperatorCall(KEPT_ABOVE_ZERO, (reads[at],)))
            self._results.append(reads[at])
        elif (
            at is None
            and len(reads) == 2
            and draft.shape(reads[1])
            and not operator.indexes
            and self._happens(0.15)
        ):
            reads.reverse()
        return OperatorCall(operator, tuple(reads), arguments)

    def _dtype(self, operator: Operator) -> torch.dtype:
        quantizes = self._target.quantizes
        if "bool" in operator.takes and self._happens(0.01 if quantizes else 0.06):
            return torch.bool
        is_whole = self._happens(0.05 if quantizes else 0.3) or "float" not in operator.takes
        if is_whole and "int" in operator.takes:
            return self._chance.choice(_INTEGERS)
        if not quantizes and self._happens(0.25):
            return self._chance.choice(_HALVES)
        return torch.float32

    def _indices(self, shape: Sizes, values: range) -> int:
        dtype = torch.int32 if self._happens(0.15) else torch.int64
        role: _Role = "input" if self._happens(0.65) else "constant"
        return self._add(Leaf(role, shape, dtype=dtype, indices=values))

    def _beside(self, operator: Operator, first: int, shape: Sizes, is_positive: bool) -> int:
        draft = self._draft
        is_mixed = self._happens(0.2)
        dtype = self._dtype(operator) if is_mixed else draft.value(first).dtype
        alike = [n for n in self._readable() if self._form(n) == (shape, dtype)]
        others = [each for each in alike if each != first]
        if (others and self._happens(0.7)) or (alike and self._happens(0.1)):
            return self._chance.choice(others or alike)
        role: _Role = "input" if self._happens(0.65) else "constant"
        if shape == draft.shape(first) and not (is_positive or is_mixed) and self._happens(0.1):
            role = "state"
        return self._leaf(role, shape, dtype, is_positive, first)

    def _shape(self, rank: int) -> Sizes:
        chance = self._chance
        if self._happens(0.07):
            sizes = [chance.choice((1, 2, 3)) for _ in range(rank)]
            sizes[chance.randrange(rank > 1, rank)] = chance.choice(_LONG)
            return tuple(sizes)
        if rank == 1:
            return (chance.choice(WIDTHS),)
        lengths = [chance.choice(_LENGTHS) for _ in range(rank - 2)]
        lengths = lengths[:1] * len(lengths) if self._happens(0.3) else lengths
        return chance.choice(_BATCHES), chance.choice(WIDTHS), *lengths

    def _leaf(
        self,
        role: _Role,
        shape: Sizes,
        dtype: torch.dtype,
        is_positive: bool,
        like: int | None = None,
    ) -> int:
        chance, layout = self._chance, self._is_channels_last
        scale, offset = chance.choice(_SCALES), chance.choice(_OFFSETS)
        if like is not None and self._happens(0.9):
            layout = is_channels_last(self._draft.value(like))
        if isinstance(other := self._draft.nodes.get(like), Leaf) and self._happens(0.3):  # type: ignore[arg-type]
            scale, offset = other.scale, chance.choice((other.offset, -other.offset))
        if not dtype.is_floating_point:
            scale = max(scale, 1)
        return self._add(Leaf(role, shape, scale, offset, is_positive, layout, dtype=dtype))
