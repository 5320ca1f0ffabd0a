"""Gives the operands of a product the scales of their values.

NXP's quantizer gives each a fixed scale of 1/256, which clips it to 0.5 either way. That ruins
every gate, as in an LSTM or a squeeze-and-excitation block.
"""

from __future__ import annotations

import torch
from torch.fx import GraphModule
from torchao.quantization.pt2e.quantizer import FixedQParamsQuantizationSpec, SharedQuantizationSpec

from harness.flows._adaptations._parts import annotation_of


def correct(module: GraphModule) -> bool:
    has_changed = False
    for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten.mul.Tensor):
        own = annotation_of(node)
        for operand, spec in own.input_qspec_map.items():
            if isinstance(spec, FixedQParamsQuantizationSpec):
                has_scale = annotation_of(operand).output_qspec is not None
                shared = SharedQuantizationSpec(operand)
                own.input_qspec_map[operand] = shared if has_scale else own.output_qspec
                has_changed = True
    return has_changed
