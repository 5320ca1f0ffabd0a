"""Fuses a clamp into the layer before it, even if its quantized range is wider than its bounds.

The backend then gives up, and leaves both to work on integers as if they were real numbers. That
happens to a ReLU that is concatenated with a signed tensor. The kernels take any bounds.
"""

from __future__ import annotations

import math

from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from harness._graphs import (
    arguments_of,
    short_name_of,
)

BEFORE = "ActivationFusionPass"
_TAKE_BOUNDS = ("convolution", "linear", "add", "sub")


def lower(program: ExportedProgram, module: GraphModule) -> bool:
    has_changed = False
    for node in list(module.graph.nodes):
        if short_name_of(node) in ("relu", "hardtanh", "clamp") and _was_quantized_to_be_fused(
            node
        ):
            layer, own = node.all_input_nodes[0], node.meta["output_qparams"][0]
            low, high = (
                round(min(max(x / own.scale + own.zp, own.qmin), own.qmax)) for x in _bounds(node)
            )
            # The backend also fails on a hardtanh whose bound export left out as the default.
            lacks_bound = short_name_of(node) == "hardtanh" and len(node.args) < 3
            if (low, high) != (own.qmin, own.qmax) or lacks_bound:
                layer.meta["output_qparams"] = {0: own._replace(qmin=min(low, high), qmax=high)}
                node.replace_all_uses_with(layer)
                module.graph.erase_node(node)
                has_changed = True
    return has_changed


def _was_quantized_to_be_fused(clamp: Node) -> bool:
    layer, *tensor_bounds = clamp.all_input_nodes
    is_open = layer.meta.get("input_qparams") and not layer.meta.get("output_qparams")
    is_alone = short_name_of(layer) in _TAKE_BOUNDS and len(layer.users) == 1 and not tensor_bounds
    return bool(is_open and is_alone and clamp.meta.get("output_qparams"))


def _bounds(clamp: Node) -> tuple[float, float]:
    low, high = (*arguments_of(clamp).values(), 0, None)[1:3]
    return -math.inf if low is None else low, math.inf if high is None else high
