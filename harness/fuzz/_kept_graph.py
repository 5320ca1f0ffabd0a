"""A failure folder's model as a graph that can be shrunk.

Its calls become Python, so only operators' own names and the `repr` of values go into them.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import fx

from harness._graphs import (
    flatten,
    operator_name,
    returns_a_view,
    schema_arguments,
    short_name_of,
    size_ranges,
    state_nodes,
    writes_its_argument,
)
from harness.fuzz._draft import InvalidGraph
from harness.fuzz._graph import Call, Graph, Leaf, Node
from harness.fuzz._operator import Choices, Operand, Operator
from harness.fuzz._shrink import like
from harness.program import KeptModel

_OF_THE_HOST = ("device", "pin_memory", "layout")
_ON_SIZES = {
    operator.add: "+",
    operator.sub: "-",
    operator.mul: "*",
    operator.truediv: "/",
    operator.floordiv: "//",
    operator.mod: "%",
    operator.pow: "**",
}


def as_graph(kept: KeptModel) -> Graph:
    """Raises `InvalidGraph` for a model that is no straight line of operators."""
    module, state = kept.module, state_nodes(kept.module)
    numbers = {node: number for number, node in enumerate(module.graph.nodes)}
    nodes: dict[int, Node] = {}
    inputs = zip(*kept.calibration, *kept.samples, strict=True)
    for node, number in numbers.items():
        if node.op == "placeholder":
            if isinstance((values := next(inputs))[0], torch.Tensor):
                leaf = Leaf("input", (), data=values, dynamic=size_ranges(node))
                nodes[number] = like(values[0], leaf)
        elif node.op == "get_attr":
            if isinstance(value := operator.attrgetter(node.target)(module), torch.Tensor):
                leaf = Leaf("state" if node in state else "constant", (), data=[value.detach()])
                nodes[number] = like(value.detach(), leaf)
        elif node.op == "call_function" and _is_tensor(node):
            nodes[number] = replace(_as_call(node, numbers), dynamic=size_ranges(node))
    returned = [numbers[each] for each in module.graph.output_node().all_input_nodes]
    outputs = tuple(each for each in returned if isinstance(nodes.get(each), Call))
    counts = {"samples": len(kept.samples), "calibrating": len(kept.calibration)}
    return Graph(nodes, outputs, is_trained=False, **counts).pruned()


class _Code(str):
    def __repr__(self) -> str:
        return str(self)


def _as_call(node: fx.Node, numbers: Mapping[fx.Node, int]) -> Call:
    """One result of an operator that has several is a call of its own."""
    index = ""
    if node.target is operator.getitem:
        node, index = node.all_input_nodes[0], f"[{node.args[1]!r}]"
    _require_operator(node)
    read = list(dict.fromkeys(_tensors_read(node)))
    arguments, keywords = [], {}
    defaults: dict[str, Choices] = {}
    schema = {each.name: each for each in schema_arguments(node.target)}
    for name, value in dict(zip(schema, node.args, strict=False), **node.kwargs).items():
        if name in _OF_THE_HOST and schema[name].kwarg_only:
            continue
        if not ((has_default := schema[name].has_default_value()) or schema[name].kwarg_only):
            arguments.append(("", value))
        elif index or not has_default or any(isinstance(x, fx.Node) for x in flatten(value)[0]):
            arguments.append((f"{name}=", value))
        else:
            keywords[name] = _written(value, {})
            defaults[name] = [schema[name].default_value]

    def write(*operands: Operand) -> str:
        names = dict(zip(read, map(str, operands), strict=True))
        parts = (f"{keyword}{_written(value, names)!r}" for keyword, value in arguments)
        return f"torch.ops.{node.target}({', '.join(parts)}){index}"

    is_write, is_view = writes_its_argument(node.target), returns_a_view(node.target)
    made = Operator(short_name_of(node), write, is_write=is_write, is_view=is_view)
    made.arguments = defaults
    return Call(made, tuple(numbers[each] for each in read), keywords)


def _is_tensor(node: fx.Node) -> bool:
    return isinstance(node.meta.get("val"), torch.Tensor)


def _require_operator(node: fx.Node) -> None:
    if not operator_name(node.target):
        name = getattr(node.target, "__name__", node.target)
        raise InvalidGraph(f"it has {name}, which is no plain operator")


def _tensors_read(node: fx.Node) -> Iterator[fx.Node]:
    """Also those whose sizes it reads."""
    for each in node.all_input_nodes:
        yield from [each] if _is_tensor(each) else _tensors_read(each)


def _written(value: Any, names: Mapping[fx.Node, str]) -> Any:
    """What has that argument's code as its `repr`. A size is computed where it is used."""
    if isinstance(value, list | tuple):
        return [_written(each, names) for each in value]
    if isinstance(value, torch.device):
        return _Code("torch.device('cpu')")
    if not isinstance(value, fx.Node):
        return value
    if value in names:
        return _Code(names[value])
    operands = [repr(_written(each, names)) for each in value.args]
    if value.target in _ON_SIZES:
        return _Code(f"({f' {_ON_SIZES[value.target]} '.join(operands)})")
    _require_operator(value)
    return _Code(f"torch.ops.{value.target}({', '.join(operands)})")
