"""Lets a matrix product or a permutation follow a linear layer or a softmax.

The backend mistakes the type of their results. It then fails on the product, and leaves the
permutation to a portable kernel.
"""

from __future__ import annotations

from typing import Any

from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from harness._graphs import (
    short_name_of,
)
from harness.flows._adaptations._edge import as_int8

BEFORE = "FoldAndAnnotateQParamsPass"


def lower(program: ExportedProgram, module: GraphModule) -> bool:
    mistaken: set[Node] = set()
    has_changed = False
    for node in list(module.graph.nodes):
        if _needs_int8(node):
            for operand in node.all_input_nodes:
                if operand in mistaken and short_name_of(operand) == "dequantize_per_tensor":
                    operand.update_arg(0, as_int8(operand.all_input_nodes[0], operand))
                    mistaken.remove(operand)
                    has_changed = True
        is_passed_on = not mistaken.isdisjoint(node.all_input_nodes)
        if short_name_of(node) in ("linear", "softmax") or is_passed_on:
            mistaken.add(node)
    return has_changed


def _needs_int8(node: Any) -> bool:
    """The backend's own kernel fails on five dimensions, and on a permutation that moves none."""
    if short_name_of(node) == "permute":
        return len(node.args[1]) <= 4 and list(node.args[1]) != sorted(node.args[1])
    return short_name_of(node) == "bmm"
