"""A graph of operator calls, as the generator draws it and the shrinker reduces it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

import torch

Sizes: TypeAlias = tuple[int, ...]


Choices: TypeAlias = Iterable[Any] | Callable[[Sizes], Iterable[Any]]
"""The values of an argument, the plainest first. A function gets the first operand's shape."""

# What an operator takes. With "nan", IEEE arithmetic settles its results for NaN and infinity.
FINITE = frozenset({"float"})
FLOATS = FINITE | {"nan"}
FINITE_NUMBERS = FINITE | {"int"}
NUMBERS = FLOATS | {"int"}
INTEGERS = frozenset({"int"})
BITS = INTEGERS | {"bool"}
ANY = NUMBERS | BITS

_OPERANDS = ("x", "y", "z")


def kind_of(dtype: torch.dtype) -> str:
    if dtype == torch.bool:
        return "bool"
    return "float" if dtype.is_floating_point else "int"


@dataclass(frozen=True)
class Operand:
    """Prints as its variable, and is indexed like its shape."""

    name: str
    shape: Sizes

    def __str__(self) -> str:
        return self.name

    def __getitem__(self, dim: int) -> int:
        return self.shape[dim]

    def __len__(self) -> int:
        return len(self.shape)


class Operator:
    """`write` takes the operands `x`, `y` and `z` and some arguments, and gives an expression.

    One that starts with `nn.` makes a layer, which is then called. An argument that `write` does
    not take is added as a keyword, unless it has its first choice, which is PyTorch's default.
    Only `memory_format` is no keyword: it is the layout of the layer's weights.
    """

    def __init__(
        self,
        name: str,
        write: Callable[..., str],
        *,
        ranks: Sequence[int] = (1, 2, 3, 4, 5),
        weight: float = 1,
        then: Sequence[str] = (),
        beside: Callable[[Sizes, Mapping[str, Any]], Sequence[Sizes]] = lambda shape, _: [shape],
        third: Callable[[Sizes, Sizes, Mapping[str, Any]], Sequence[Sizes]] | None = None,
        indexes: Callable[[Sizes, Mapping[str, Any]], range] | None = None,
        takes: frozenset[str] = FINITE,
        also: Sequence[str] = (),
        positive: str = "",
        setup: Sequence[str] = (),
        is_window: bool = False,
        is_write: bool = False,
        is_view: bool = False,
        is_static: bool = False,
        **arguments: Choices,
    ) -> None:
        self.name, self._write, self.arguments = name, write, arguments
        self.ranks = ranks
        """Of its first operand."""
        self.weight = weight
        """How often it is drawn."""
        self.then = then
        """The operators that often follow it, and may be fused with it."""
        self.beside = beside
        """The shapes that a further operand may have."""
        self.third = third
        """The shapes that `z` may have, if they depend on that of `y` too."""
        self.indexes = indexes
        """The values that `y` may have, if it holds indices."""
        self.takes = takes
        """The kinds of values that its other operands may hold."""
        self.names = (name, *also)
        """What `--only` knows it by. They include the names of its kernels."""
        self.setup = setup
        """What makes its layer look trained, each a call on it."""
        self.is_window = is_window
        """Whether it slides over an image, for which a flow may change the layout."""
        self.is_write = is_write
        """Whether it is there to write to its first operand, and not for its result."""
        self.is_view = is_view
        """Whether its result may lie in its first operand's memory."""
        self.is_static = is_static
        """Whether it decides something by a size, which export then cannot leave dynamic."""
        self._taken = list(inspect.signature(write).parameters)
        operands = [each for each in self._taken if each in _OPERANDS]
        self.arity = len(operands)
        self.positive = operands.index(positive) if positive else None
        """The operand that must be well above zero."""

    def choices(self, shape: Sizes) -> dict[str, list[Any]]:
        return {
            name: list(each(shape) if callable(each) else each)
            for name, each in self.arguments.items()
        }

    def is_keyword(self, argument: str) -> bool:
        return argument not in self._taken

    def code(self, operands: Sequence[Operand], arguments: Mapping[str, Any]) -> str:
        plainest = {k: v[0] for k, v in self.choices(operands[0].shape if operands else ()).items()}
        code = self._write(*operands, **{k: v for k, v in arguments.items() if k in self._taken})
        given = {k: v for k, v in arguments.items() if self.is_keyword(k) and v != plainest[k]}
        layout = given.pop("memory_format", None)
        if keywords := ", ".join(f"{name}={value!r}" for name, value in given.items()):
            code = f"{code[:-1]}{'' if code.endswith('()') else ', '}{keywords})"
        return f"{code}.to(memory_format={layout})" if layout else code


@dataclass(frozen=True, eq=False)
class Leaf:
    role: Literal["input", "constant", "state"]
    shape: Sizes
    scale: float = 1
    offset: float = 0
    is_positive: bool = False
    is_channels_last: bool = False
    data: Sequence[torch.Tensor] = ()
    """A user's own values, in place of random ones: for an input, those of each sample."""
    dynamic: Mapping[int, tuple[int, int]] = field(default_factory=dict)
    """By axis, the least and the greatest size of an input."""
    dtype: torch.dtype = torch.float32
    indices: range | None = None
    """Its values, if they are indices. Scale and offset then mean nothing."""
    odd_scale: float | None = None
    """Its scale in every second sample, so that two inputs can take turns to be large."""


@dataclass(frozen=True, eq=False)
class OperatorCall:
    operator: Operator
    reads: tuple[int, ...]
    arguments: Mapping[str, Any] = field(default_factory=dict)
    shares: int | None = None
    """The earlier call whose layer it uses again."""
    dynamic: Mapping[int, tuple[int, int]] = field(default_factory=dict)
    """As for a leaf, of its result."""


Node: TypeAlias = Leaf | OperatorCall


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
    hard: tuple[str, ...] = ()
    """The kinds of the hard samples that are checked last, and do not calibrate."""
    layout: str | None = None
    """The flow's option of that name. Without it, the flow chooses."""

    @property
    def calls(self) -> dict[int, OperatorCall]:
        return {
            number: node for number, node in self.nodes.items() if isinstance(node, OperatorCall)
        }

    @property
    def leaves(self) -> dict[int, Leaf]:
        return {number: node for number, node in self.nodes.items() if isinstance(node, Leaf)}

    @property
    def inputs(self) -> dict[int, Leaf]:
        return {number: leaf for number, leaf in self.leaves.items() if leaf.role == "input"}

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

    def _base(self, call: OperatorCall) -> int:
        """The node in whose memory its first operand lies."""
        first = self.nodes[call.reads[0]]
        if isinstance(first, OperatorCall) and first.operator.is_view:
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
            shares = node.shares if isinstance(node, OperatorCall) else None
            if shares is not None and not isinstance(nodes.get(shares), OperatorCall):
                nodes[number] = replace(self.calls[number], shares=None)
        return replace(self, nodes=nodes)
