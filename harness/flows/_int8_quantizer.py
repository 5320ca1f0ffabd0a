"""The quantizer of the int8 flow. Standalone scripts copy this file, so it imports none of ours."""

from __future__ import annotations

from typing import Any

import torch
from torch.fx import GraphModule, Node
from torchao.quantization.pt2e import MinMaxObserver, PerChannelMinMaxObserver
from torchao.quantization.pt2e.quantizer import QuantizationAnnotation, QuantizationSpec, Quantizer

# Min-max observers, since the default histogram clips and a saturated output hides errors.
_OBSERVER = MinMaxObserver.with_args(eps=2**-20)
_ACTIVATION = QuantizationSpec(torch.int8, _OBSERVER, -128, 127, torch.per_tensor_affine)
_PER_TENSOR = QuantizationSpec(torch.int8, _OBSERVER, -127, 127, torch.per_tensor_symmetric)
_PER_CHANNEL = QuantizationSpec(
    torch.int8,
    PerChannelMinMaxObserver.with_args(eps=2**-20),
    -127,
    127,
    torch.per_channel_symmetric,
    ch_axis=0,
)
_WEIGHTS = dict.fromkeys(("conv1d", "conv2d", "conv3d", "linear"), _PER_CHANNEL)
_WEIGHTS |= {f"conv_transpose{rank}d": _PER_TENSOR for rank in (1, 2, 3)}
_FUSED_ACTIVATIONS = ("relu", "relu6", "hardtanh")


class Int8Quantizer(Quantizer):  # type: ignore[misc]
    """Quantizes convolutions and linear layers, and every float32 input and output.

    An output left in float behind quantized layers could be judged neither in steps nor as a float.
    """

    def annotate(self, model: GraphModule) -> GraphModule:
        for node in model.graph.nodes:
            if _name(node) in _WEIGHTS and _is_float(node):
                specs = zip(node.args, (_ACTIVATION, _WEIGHTS[_name(node)]), strict=False)
                _annotation(node).input_qspec_map.update(specs)
                users = list(node.users)
                fused = len(users) == 1 and _name(users[0]) in _FUSED_ACTIVATIONS
                _annotation(users[0] if fused else node).output_qspec = _ACTIVATION
        inputs = model.graph.find_nodes(op="placeholder")
        for node in [*inputs, *model.graph.output_node().all_input_nodes]:
            if _is_float(node) and not _is_written_to(node):
                _annotation(node).output_qspec = _ACTIVATION
        return model

    def validate(self, model: GraphModule) -> None:
        """Any graph will do."""


def _name(node: Node) -> str:
    return _spelling(node).strip("_")


def _spelling(node: Node) -> str:
    """Such as `relu_`. It is empty for a node that calls no operator."""
    return getattr(getattr(node.target, "overloadpacket", None), "__name__", "")


def _is_float(node: Node) -> bool:
    value = node.meta.get("val")
    return isinstance(value, torch.Tensor) and value.dtype == torch.float32


def _is_written_to(node: Node) -> bool:
    """Whether an operator writes to the tensor, which quantizing would turn into a copy."""
    return any(_writes(user, node) for user in node.users)


def _writes(user: Node, node: Node) -> bool:
    return _spelling(user).endswith("_") and user.args[0] is node


def _annotation(node: Node) -> Any:
    return node.meta.setdefault("quantization_annotation", QuantizationAnnotation(_annotated=True))
