"""The entry of a known bug of ExecuTorch's, and what its rule may know about a failure."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from harness._graphs import schema_arguments, short_name, short_name_of
from harness.errors import Cause
from harness.flows._witness import Witness

if TYPE_CHECKING:
    from torch.fx import Node

    from harness.flows._partition import Array


WRONG_VALUES = "mismatch|unrepeatable"
"""The kinds of failure that a kernel with wrong results gives."""
_CHANNELS_LAST = (0, 2, 3, 1)


class Form(NamedTuple):
    shape: tuple[int, ...]
    dim_order: tuple[int, ...]
    dtype: str
    is_dynamic: bool = False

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
    """The instruction's numbers and lists of numbers, by position. A tensor's place holds None."""
    values_read: Sequence[Array] = ()
    """The values that the instruction read on the board, if its result was wrong."""
    steps_off: float = math.inf
    """The error of the model's worst output in quantization steps, if it is quantized."""
    step: float = 0
    """The size of one such step, which is that output's scale."""
    viewed: Sequence[Form] = ()
    """The tensors of the whole method that another is a view of."""
    kernels: Sequence[str] = ()
    """The kernels of the whole method."""
    resized: Sequence[str] = ()
    """The kernels up to the one at fault whose results are smaller than planned on this sample."""
    node: Any = None
    """The model's operator at fault. If it is None, no rule that looks at it matches."""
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

    @property
    def suspects(self) -> list[Node]:
        """The operator at fault and its neighbours, since a pass may fuse it with them.

        If the failure names no operator, every operator is a suspect.
        """
        if self.node is None:
            return list(self.nodes)
        return [self.node, *self.node.all_input_nodes, *self.node.users]

    def suspects_any(self, names: str, holds: Callable[[Node], object] = bool) -> bool:
        """Whether `holds` is true of some suspect that has one of these names."""
        return any(short_name_of(each) in names.split() and holds(each) for each in self.suspects)


def given_to(node: Node | None) -> Mapping[str, Any]:
    """Returns the node's arguments that differ from their defaults, by name."""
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
    """Returns all nodes that depend on `node` if `forwards`, or else all that it depends on."""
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
    """All that the project knows of one bug. Its test and its row in the manual come from here."""

    name: str
    text: str
    kinds: str
    """A pattern for the kinds of failure.

    `operator` and `place` are patterns too, and `operator` may match with or without the namespace.
    """
    operator: str = ".*"
    place: str = ".*"
    """A pattern for the check that failed, or else for the wrong pass."""
    _: KW_ONLY
    strikes: Callable[[Scene], object]
    """Whether the bug's trigger is at the operator at fault."""
    witnesses: Sequence[Witness]
    """The first that speaks for a failure must prove the bug."""
    found_in: str = "1.5"
    """The release of ExecuTorch in which it was first seen."""

    def may_be(self, cause: Cause) -> bool:
        return bool(
            re.fullmatch(self.kinds, cause.kind)
            and is_at(self.operator, cause)
            and re.match(self.place, cause.check or cause.wrong_pass)
        )


def is_at(operator: str, cause: Cause) -> bool:
    """Whether the pattern matches the operator at fault, with or without its namespace."""
    spellings = cause.operator.partition(".")[0], short_name(cause.operator)
    return any(re.fullmatch(operator, each) for each in spellings)
