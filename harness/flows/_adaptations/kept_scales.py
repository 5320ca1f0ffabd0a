"""Lets an operator that keeps its input's scale follow a sigmoid, a tanh or a softmax.

NXP's quantizer gives its result the fixed scale of that activation, and its input a calibrated one.
The converter then refuses it.
"""

from __future__ import annotations

from typing import Any

from torch.fx import GraphModule
from torchao.quantization.pt2e.quantizer import FixedQParamsQuantizationSpec, SharedQuantizationSpec

from harness.flows._adaptations._parts import annotation_of


def correct(module: GraphModule) -> bool:
    has_changed = False
    for node in module.graph.nodes:
        own, source = annotation_of(node), next(iter(node.all_input_nodes), None)
        keeps = own.output_qspec == SharedQuantizationSpec(source)
        if keeps and source in own.input_qspec_map and _is_fixed(own.output_qspec):
            has_changed |= own.input_qspec_map[source] != own.output_qspec
            own.input_qspec_map[source] = own.output_qspec
    return has_changed


def _is_fixed(spec: Any) -> bool:
    while isinstance(spec, SharedQuantizationSpec) and not isinstance(spec.edge_or_node, tuple):
        spec = annotation_of(spec.edge_or_node).output_qspec
    return isinstance(spec, FixedQParamsQuantizationSpec)
