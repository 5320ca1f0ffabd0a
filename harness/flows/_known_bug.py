"""How a bug of ExecuTorch's is told from a failure's fields, and from what stood at its place."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from harness._graphs import schema_arguments, short_name, short_name_of
from harness.errors import Cause

if TYPE_CHECKING:
    from torch.fx import Node

    from harness.flows._partition import Array


_CHANNELS_LAST = (0, 2, 3, 1)


class Form(NamedTuple):
    shape: tuple[int, ...]
    dim_order: tuple[int, ...]
    dtype: str

    @property
    def is_contiguous(self) -> bool:
        return list(self.dim_order) == sorted(self.dim_order)


@dataclass(frozen=True)
class Scene:
    """The instruction at fault, if one is, and the model's operator that it came from."""

    kernel: str = ""
    operands: Sequence[Form] = ()
    results: Sequence[Form] = ()
    arguments: Sequence[Any] = ()
    """The instruction's numbers and lists of numbers, by position. None for a tensor."""
    values_read: Sequence[Array] = ()
    """What it read on the board, if its result was wrong."""
    steps_off: float = math.inf
    """Of the model's worst output, if that is quantized."""
    step: float = 0
    """The size of those steps."""
    viewed: Sequence[Form] = ()
    """The tensors of the whole method that another is a view of."""
    node: Any = None
    """A rule that asks something of it, where there is none, does not strike."""
    nodes: Sequence[Node] = field(default=(), repr=False)
    """All operators of the model, as it was exported."""

    @property
    def tensors(self) -> list[Form]:
        return [*self.operands, *self.results]

    @property
    def has_other_layout(self) -> bool:
        return not all(each.is_contiguous for each in self.tensors)

    @property
    def has_odd_layout(self) -> bool:
        return any(not x.is_contiguous and x.dim_order != _CHANNELS_LAST for x in self.tensors)

    @property
    def has_mixed_layouts(self) -> bool:
        return len({each.is_contiguous for each in self.tensors}) > 1

    def any_node(self, names: str, holds: Callable[[Node], object] = bool) -> bool:
        """Whether the model has an operator of one of these names for which that holds."""
        return any(short_name_of(each) in names.split() and holds(each) for each in self.nodes)


def given_to(node: Node | None) -> Mapping[str, Any]:
    """By name, the arguments that differ from their defaults."""
    if node is None:
        return {}
    declared = schema_arguments(node.target)
    values = dict(zip((each.name for each in declared), node.args, strict=False), **node.kwargs)
    return {
        each.name: values[each.name]
        for each in declared
        if each.name in values and values[each.name] != each.default_value
    }


def shape_of(node: Any) -> tuple[int, ...]:
    return tuple(getattr(getattr(node, "meta", {}).get("val"), "shape", ()))


def reached_from(node: Node, *, forwards: bool) -> set[Node]:
    """All that depends on it, or else all on which it depends."""
    reached: set[Node] = set()
    waiting = [node]
    while waiting:
        at = waiting.pop()
        new = set(at.users if forwards else at.all_input_nodes) - reached
        reached |= new
        waiting += new
    return reached


@dataclass(frozen=True)
class KnownBug:
    name: str
    text: str
    kinds: str
    """Of failure, as a pattern. So are `operator`, with its namespace or without, and `place`."""
    operator: str = ".*"
    place: str = ".*"
    """The check that failed, or else the wrong pass."""
    strikes: Callable[[Scene], object] = lambda _: True
    """So that a new fault in the same place is not taken for it."""

    def may_be(self, cause: Cause) -> bool:
        spellings = cause.operator.partition(".")[0], short_name(cause.operator)
        return bool(
            re.fullmatch(self.kinds, cause.kind)
            and any(re.fullmatch(self.operator, each) for each in spellings)
            and re.match(self.place, cause.check or cause.wrong_pass)
        )
