"""Gives the operands of a product the scales of their values.

NXP's quantizer gives each a fixed scale of 1/256, which clips it to 0.5 either way. That ruins
every gate, as in an LSTM or a squeeze-and-excitation block.
"""

from __future__ import annotations

import torch
from torch.fx import GraphModule
from torchao.quantization.pt2e.quantizer import FixedQParamsQuantizationSpec, SharedQuantizationSpec

_KEY = "quantization_annotation"


def correct(module: GraphModule) -> bool:
    has_changed = False
    for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten.mul.Tensor):
        specs = node.meta[_KEY].input_qspec_map if _KEY in node.meta else {}
        for operand, spec in specs.items():
            if isinstance(spec, FixedQParamsQuantizationSpec):
                has_scale = _KEY in operand.meta and operand.meta[_KEY].output_qspec
                calibrated = node.meta[_KEY].output_qspec
                specs[operand] = SharedQuantizationSpec(operand) if has_scale else calibrated
                has_changed = True
    return has_changed
