"""A graph as data, and the ways to make it smaller."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

import torch

from harness.fuzz._operator import Operator, Shape


@dataclass(frozen=True, eq=False)
class Leaf:
    role: Literal["input", "constant", "state"]
    shape: Shape
    scale: float = 1
    offset: float = 0
    is_positive: bool = False
    is_channels_last: bool = False
    data: Sequence[torch.Tensor] = ()
    """A user's own values, in place of random ones: for an input, those of each sample."""
    dynamic: Mapping[int, tuple[int, int]] = field(default_factory=dict)
    """By axis, the least and the greatest size of a user's input."""


@dataclass(frozen=True, eq=False)
class Call:
    operator: Operator
    reads: tuple[int, ...]
    arguments: Mapping[str, Any] = field(default_factory=dict)
    shares: int | None = None
    """The earlier call whose layer it uses again."""
    dynamic: Mapping[int, tuple[int, int]] = field(default_factory=dict)
    """As for a leaf, of its result."""


Node: TypeAlias = Leaf | Call


@dataclass(frozen=True)
class Graph:
    nodes: Mapping[int, Node]
    """In the order in which they run. A node keeps its number when others go."""
    outputs: tuple[int, ...]
    seed: int = 0
    samples: int = 3
    is_trained: bool = True
    calibrating: int = 0
    """How many further samples come first, and only calibrate. With none, the samples do."""

    @property
    def calls(self) -> dict[int, Call]:
        return {number: node for number, node in self.nodes.items() if isinstance(node, Call)}

    @property
    def leaves(self) -> dict[int, Leaf]:
        return {number: node for number, node in self.nodes.items() if isinstance(node, Leaf)}

    @property
    def has_state(self) -> bool:
        return any(leaf.role == "state" for leaf in self.leaves.values())

    def readers(self, number: int) -> list[int]:
        return [each for each, call in self.calls.items() if number in call.reads]

    def with_nodes(self, changed: Mapping[int, Node]) -> Graph:
        return replace(self, nodes={**self.nodes, **changed})

    def only(self, kept: Collection[int], as_inputs: Mapping[int, Leaf]) -> Graph:
        """Just these calls. What they read of the others comes in, and what those read goes out."""
        dropped = self.calls.keys() - kept
        wanted = {*self.outputs, *(read for each in dropped for read in self.calls[each].reads)}
        outputs = tuple(each for each in self.calls if each in kept and each in wanted)
        graph = self.with_nodes({each: as_inputs[each] for each in dropped})
        return replace(graph, outputs=outputs).pruned()

    def bypassing(self, number: int) -> Graph:
        """The readers of that call get its first operand."""
        first = self.calls[number].reads[0]

        def moved(reads: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(first if each == number else each for each in reads)

        calls = {n: replace(call, reads=moved(call.reads)) for n, call in self.calls.items()}
        outputs = tuple(each for each in dict.fromkeys(moved(self.outputs)) if each in calls)
        return replace(self.with_nodes(calls), outputs=outputs).pruned()

    def _base(self, call: Call) -> int:
        """The node in whose memory its first operand lies."""
        first = self.nodes[call.reads[0]]
        if isinstance(first, Call) and first.operator.is_view:
            return self._base(first)
        return call.reads[0]

    def pruned(self) -> Graph:
        """Without what no output needs. A write is needed if its target is."""
        needed, size = set(self.outputs), -1
        while len(needed) != size:
            size = len(needed)
            for number, call in reversed(self.calls.items()):
                if number in needed or (call.operator.is_write and self._base(call) in needed):
                    needed.update([number, *call.reads])
        nodes = {number: node for number, node in self.nodes.items() if number in needed}
        for number, node in nodes.items():
            shares = node.shares if isinstance(node, Call) else None
            if shares is not None and not isinstance(nodes.get(shares), Call):
                nodes[number] = replace(self.calls[number], shares=None)
        return replace(self, nodes=nodes)
