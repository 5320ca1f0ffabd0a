"""Looks a function of one quantized tensor up in a table of its 256 results.

The backend does that for a few functions. The table is filled by the operators that it replaces,
so it serves any chain of them: a leaky ReLU, a hardswish, a product with a number, a new scale.
"""

from __future__ import annotations

from functools import cache
from typing import Any

import torch
from executorch.backends.transforms.utils import (
    create_constant_placeholder,
    get_param_tensor,
    is_param_node,
)
from executorch.exir.dialects._ops import ops
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import GraphModule, Node, map_arg

from harness._graphs import (
    is_pointwise,
    shape,
    short_name_of,
)
from harness.flows._adaptations._edge import as_int8, call_before

BEFORE = "FoldAndAnnotateQParamsPass"
_CAST = "to_dim_order"


def lower(program: ExportedProgram, module: GraphModule) -> bool:
    has_changed = False
    for node in list(module.graph.nodes):
        # The kernel does not resize its result.
        is_fixed = all(isinstance(size, int) for size in shape(node))
        if is_fixed and short_name_of(node) == "quantize_per_tensor" and node.args[5] == torch.int8:
            chain = _Chain(program, node)
            if chain.is_function_of_one_tensor():
                _replace(program, node, chain)
                has_changed = True
    if has_changed:
        module.graph.eliminate_dead_code()
    return has_changed


class _Chain:
    """The elementwise operators between a quantize and the dequantizes before it."""

    def __init__(self, program: ExportedProgram, end: Node) -> None:
        self._program, self._end = program, end
        self.sources: dict[Node, None] = {}
        self.operators: dict[Node, None] = {}
        self._is_elementwise = self._follow(end.all_input_nodes[0])

    def _follow(self, node: Node) -> bool:
        if node in self.operators or self._is_number(node):
            return True
        if short_name_of(node) == "dequantize_per_tensor":
            self.sources[node] = None
            return node.args[5] == torch.int8 and shape(node) == shape(self._end)
        self.operators[node] = None
        is_function = is_pointwise(node.target) and hasattr(node.meta.get("val"), "shape")
        return is_function and all(map(self._follow, node.all_input_nodes))

    def _is_number(self, node: Node) -> bool:
        if node.op != "call_function":
            is_fixed = is_param_node(self._program, node) and not self._is_state(node)
            return is_fixed and set(shape(node)) <= {1}
        is_plain = short_name_of(node) in ("dequantize_per_tensor", "scalar_tensor", _CAST)
        return is_plain and all(map(self._is_number, node.all_input_nodes))

    def _is_state(self, node: Node) -> bool:
        signature = self._program.graph_signature
        return signature.inputs_to_buffers.get(node.name) in signature.buffers_to_mutate.values()

    def is_function_of_one_tensor(self) -> bool:
        if not self._is_elementwise or len({each.args[0] for each in self.sources}) != 1:
            return False
        inside = {*self.operators, self._end}
        is_private = all(inside.issuperset(each.users) for each in self.operators)
        keeps_scale = next(iter(self.sources)).args[1:] == self._end.args[1:]
        return is_private and (bool(self.operators) or not keeps_scale)

    def table(self) -> torch.Tensor:
        def value(node: Any) -> Any:
            if node.op != "call_function":
                return get_param_tensor(self._program, node).reshape(())
            if node in self.sources:
                return node.target(torch.arange(-128, 128, dtype=torch.int8), *node.args[1:])
            args, kwargs = map_arg((node.args, node.kwargs), cached)
            if short_name_of(node) == _CAST:
                return args[0].to(kwargs.get("dtype") or args[0].dtype)
            return node.target(*args, **kwargs)

        cached = cache(value)
        return cached(self._end)  # type: ignore[no-any-return]


def _replace(program: ExportedProgram, end: Node, chain: _Chain) -> None:
    graph, place = end.graph, next(iter(chain.operators), end)
    with graph.inserting_before(graph.find_nodes(op="placeholder")[0]):
        name = f"{end.name}_table"
        table = create_constant_placeholder(
            program, graph, name, InputKind.PARAMETER, chain.table()
        )
    integers = as_int8(next(iter(chain.sources)).all_input_nodes[0], place)
    lookup = call_before(place, ops.edge.cortex_m.quantized_activation.default, (integers, table))
    end.replace_all_uses_with(lookup)
