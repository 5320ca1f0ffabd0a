"""Keeps NXP's quantizer from quantizing an input of integers, such as an embedding's indices."""

from __future__ import annotations

from torch.fx import GraphModule
from torchao.quantization.pt2e.quantizer import QuantizationAnnotation


def annotate(module: GraphModule) -> bool:
    inputs = (each for each in module.graph.find_nodes(op="placeholder") if each.users)
    tensors = (each for each in inputs if hasattr(each.meta.get("val"), "dtype"))
    integers = [each for each in tensors if not each.meta["val"].is_floating_point()]
    for each in integers:
        each.meta["quantization_annotation"] = QuantizationAnnotation(_annotated=True)
    return bool(integers)
