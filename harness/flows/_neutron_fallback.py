"""Puts what the NPU leaves on the Cortex-M backend's kernels. Importing this imports ExecuTorch.

That backend's own passes expect the marks of its own quantizer. So this pass picks the quantized
operators that its kernels compute rightly, gives them their integers, and has it lower them.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import getitem
from typing import Any, cast

import torch
from executorch.backends.arm._passes.quant_args import QuantArgs
from executorch.backends.cortex_m.passes.aten_to_cortex_m_pass import AtenToCortexMPass
from executorch.backends.cortex_m.passes.cortex_m_pass_manager import CortexMPassManager
from executorch.backends.cortex_m.target_config import CortexMTargetConfig
from executorch.backends.transforms.utils import get_param_tensor, is_param_node
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass, PassResult
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from harness._graphs import is_conversion, is_glue, operator_name, short_name_of

_ATEN = ops.edge.aten
_CHANNELS_LAST = (0, 2, 3, 1)
_SOFTMAX_RESULT = (1 / 256, -128)
_QUANTIZE = ops.edge.quantized_decomposed.quantize_per_tensor.default
_ACTIVATIONS = ("relu", "hardtanh")
_PRODUCTS = ("addmm", "mm")
_WINDOWS = ("convolution", "avg_pool2d", "max_pool2d_with_indices")


def with_cortex_m_kernels(program: ExportedProgram) -> ExportedProgram:
    target = CortexMTargetConfig.from_target_string("cortex-m33")
    lowered: ExportedProgram = CortexMPassManager(program, [FallBackToCortexM], target).transform()
    return lowered


class FallBackToCortexM(ExportPass):  # type: ignore[misc]
    def __init__(self, exported_program: ExportedProgram, target_config: Any) -> None:
        super().__init__()
        self._program, self._target = exported_program, target_config

    def call(self, graph_module: GraphModule) -> PassResult:
        for node in list(graph_module.graph.nodes):
            if (cluster := _Cluster.around(node, self._program)) and cluster.has_kernel():
                cluster.fold()
        graph_module.graph.eliminate_dead_code()
        graph_module.recompile()
        lowering = AtenToCortexMPass(self._program, self._target)
        # The backend would also take every permute, minimum and maximum of integers.
        lowering._DIALECT_SUBSTITUTIONS = {
            target: partial(_if_chosen, substitute)
            for target, substitute in lowering._DIALECT_SUBSTITUTIONS.items()
        }
        return lowering.call(graph_module)


def _if_chosen(substitute: Callable[[Node, Any], Any], node: Node, lowering: Any) -> Any:
    name = short_name_of(node)
    is_chosen = "input_qparams" in node.meta or is_conversion(name)
    return (
        substitute(node, lowering)
        if is_chosen or (name == "permute" and _transposes(node))
        else None
    )


class _Cluster:
    """An operator between dequantizes and a quantize."""

    def __init__(self, node: Node, quantize: Node, program: ExportedProgram) -> None:
        self.node, self.name = node, short_name_of(node)
        self._quantize, self._program = quantize, program
        self.arguments: list[Any] = list(node.args)
        if self.name == "addmm":  # It becomes a linear, whose bias comes last.
            self.arguments.append(self.arguments.pop(0))
        operands = {at: x for at, x in enumerate(self.arguments) if isinstance(x, Node)}
        self.operands: list[Any] = [each.meta.get("val") for each in operands.values()]
        self.inputs = {at: self._dequantized_with(each) for at, each in operands.items()}
        self.result = quantize.meta["val"]
        self.output = QuantArgs.from_operator(quantize.target, quantize.args)

    @staticmethod
    def around(node: Node, program: ExportedProgram) -> _Cluster | None:
        if short_name_of(node) not in _RULES or not operator_name(node.target).startswith("aten::"):
            return None
        reader = _only_reader(node)
        if reader and reader.target is getitem and reader.args[1] == 0:
            reader = _only_reader(reader)
        return _Cluster(node, reader, program) if reader and reader.target == _QUANTIZE else None

    def integers(self, at: int) -> Any:
        """Returns what that argument was dequantized from. A linear's weights are not permuted."""
        source = self.arguments[at].args[0]
        if self.name not in _PRODUCTS or at != 1:
            return source
        is_transposed = short_name_of(source) == "permute" and list(source.args[1]) == [1, 0]
        return source.args[0] if is_transposed else None

    def _dequantized_with(self, operand: Node) -> Any:
        if not short_name_of(operand).startswith("dequantize_per"):
            return None
        integers, *rest = operand.args
        if not all(is_param_node(self._program, x) for x in rest if isinstance(x, Node)):
            return None
        values = [get_param_tensor(self._program, x) if isinstance(x, Node) else x for x in rest]
        return QuantArgs.from_operator(operand.target, (integers, *values))

    def has_kernel(self) -> bool:
        given = self.inputs.get(0)
        if self.node.kwargs or given is None or None in self.inputs.values() or given.per_channel:
            return False
        is_int8 = given.dtype == self.output.dtype == torch.int8
        is_static = all(
            type(size) is int for x in (*self.operands, self.result) for size in x.shape
        )
        return is_int8 and is_static and _RULES[self.name](self)

    @property
    def has_weights(self) -> bool:
        """Whether it has constant, symmetric int8 weights, and any bias is of constant int32."""
        weights, bias = self.inputs.get(1), self.inputs.get(2)
        if weights is None or weights.dtype != torch.int8 or torch.tensor(weights.zp).any():
            return False
        constants = [self.integers(at) for at in self.inputs if at]
        if not all(each and is_param_node(self._program, each) for each in constants):
            return False
        shapes = [each.meta["val"].shape for each in constants]
        return bias is None or (bias.dtype == torch.int32 and shapes[1] == shapes[0][:1])

    @property
    def keeps_scale(self) -> bool:
        return bool(
            (self.inputs[0].scale, self.inputs[0].zp) == (self.output.scale, self.output.zp)
        )

    @property
    def is_contiguous(self) -> bool:
        return all(each.is_contiguous() for each in (*self.operands, self.result))

    def argument(self, at: int, default: Any = None) -> Any:
        return self.arguments[at] if at < len(self.arguments) else default

    def fold(self) -> None:
        """Replaces it with one operator on integers, which has the scales in its metadata."""
        if self.name in _ACTIVATIONS:
            self._narrow()
            return
        graph = self.node.graph
        arguments = [
            self.integers(at) if at in self.inputs else x for at, x in enumerate(self.arguments)
        ]
        renamed = {
            **dict.fromkeys(_PRODUCTS, _ATEN.linear),
            "max_pool2d_with_indices": _ATEN.max_pool2d,
        }
        target: Any = renamed[self.name].default if self.name in renamed else self.node.target
        with graph.inserting_before(self._quantize):
            # The kernels of convolutions and pools take and give only channels-last tensors.
            result = self.result
            if self.name in _WINDOWS:
                arguments[0] = self._in_order(arguments[0], _CHANNELS_LAST)
                result = result.contiguous(memory_format=torch.channels_last)
            folded = graph.call_function(target, tuple(arguments))
            folded.meta = {**self.node.meta, "val": result}
            folded.meta |= {"input_qparams": self.inputs, "output_qparams": {0: self.output}}
            self._quantize.replace_all_uses_with(self._in_order(folded, self.result.dim_order()))

    def _narrow(self) -> None:
        """An activation becomes the range to which the layer before it clamps its result."""
        before = self.layer_before.meta["output_qparams"][0]
        low, high = (int(before.quantize_value(float(each))) for each in _bounds(self))
        self.layer_before.meta["output_qparams"] = {0: before._replace(qmin=low, qmax=high)}
        self._quantize.replace_all_uses_with(self.integers(0))

    @property
    def layer_before(self) -> Any:
        """The operator that gives its input, if nothing else reads that result. Or else None."""
        source = self.arguments[0]
        while len(source.users) == 1:
            if not is_glue(operator_name(source.target)) or "input_qparams" in source.meta:
                return source
            if source.target == _QUANTIZE:
                break
            source = source.args[0]
        return None

    def _in_order(self, node: Node, order: tuple[int, ...]) -> Node:
        tensor = node.meta["val"]
        if self.name not in _WINDOWS or tuple(tensor.dim_order()) == tuple(order):
            return node
        # With one channel or one pixel it is in both layouts, and no copy could say channels-last.
        if list(order) != sorted(order) and (tensor.shape[1] == 1 or tensor.shape[2:] == (1, 1)):
            return node
        clone = ops.edge.dim_order_ops._clone_dim_order.default
        moved = node.graph.call_function(clone, (node,), {"dim_order": list(order)})
        moved.meta = {**self.node.meta, "val": clone(tensor, dim_order=list(order))}
        return moved


def _only_reader(node: Node) -> Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def _bounds(activation: _Cluster) -> tuple[float, float]:
    if activation.name == "relu":
        return 0, torch.inf
    return activation.argument(1, -1), activation.argument(2, 1)


def _joins_layer(cluster: _Cluster) -> bool:
    layer = cluster.layer_before
    clamps = short_name_of(layer) in ("convolution", "linear", "add", "sub", "max_pool2d")
    return clamps and "output_qparams" in layer.meta and cluster.keeps_scale


def _is_image(cluster: _Cluster) -> bool:
    return bool(cluster.operands[0].ndim == 4)


def _convolves(cluster: _Cluster) -> bool:
    """CMSIS-NN's transposed convolution is wrong for most strides, and so is left out."""
    padding, _, is_transposed, _, groups = cluster.arguments[4:]
    if is_transposed or not (_is_image(cluster) and cluster.has_weights):
        return False
    # With more padding, the depthwise kernel writes past its scratch buffer.
    return bool(
        groups in (1, cluster.operands[0].shape[1]) and padding[0] <= cluster.operands[1].shape[2]
    )


def _is_linear(cluster: _Cluster) -> bool:
    return (
        cluster.has_weights
        and not cluster.inputs[1].per_channel
        and cluster.operands[0].is_contiguous()
    )


def _pairs_elements(cluster: _Cluster) -> bool:
    forms = {(each.shape, each.stride()) for each in (*cluster.operands, cluster.result)}
    return len(forms) == 1 and _has_two_int8_operands(cluster)


def _has_two_int8_operands(cluster: _Cluster) -> bool:
    other = cluster.inputs.get(1)
    return other is not None and other.dtype == torch.int8 and not other.per_channel


def _pools(cluster: _Cluster) -> bool:
    """The kernels have no dilation, ceil_mode or divisor of the user's."""
    if cluster.name == "avg_pool2d":
        is_plain = not cluster.argument(4) and cluster.argument(6) is None
    else:
        is_plain = set(cluster.argument(4, [1])) == {1} and not cluster.argument(5)
    are_pairs = all(len(each) == 2 for each in cluster.arguments[1:4])
    return is_plain and are_pairs and _is_image(cluster) and cluster.keeps_scale


def _is_last_softmax(cluster: _Cluster) -> bool:
    is_last = cluster.arguments[1] in (-1, cluster.result.ndim - 1)
    has_fixed_scale = (cluster.output.scale, cluster.output.zp) == _SOFTMAX_RESULT
    return is_last and has_fixed_scale and cluster.is_contiguous


def _transposes(node: Node) -> bool:
    """NXP's own cleanup has left it on integers. The kernel ignores the dim order."""
    given, result = node.all_input_nodes[0].meta["val"], node.meta["val"]
    order = [each % result.ndim for each in cast("list[int]", node.args[1])]
    is_contiguous = given.is_contiguous() and result.is_contiguous()
    return bool(len(order) <= 4 and order != sorted(order) and is_contiguous)


def _pads(cluster: _Cluster) -> bool:
    grows = min(cluster.arguments[1], default=-1) >= 0
    return cluster.result.ndim <= 4 and grows and cluster.keeps_scale and cluster.is_contiguous


_RULES: dict[str, Callable[[_Cluster], bool]] = {
    "convolution": _convolves,
    **dict.fromkeys(_PRODUCTS, _is_linear),
    **dict.fromkeys(("add", "sub", "mul"), _pairs_elements),
    **dict.fromkeys(("avg_pool2d", "max_pool2d_with_indices"), _pools),
    # A table of 256 entries computes each of these.
    **dict.fromkeys(("sigmoid", "tanh", "gelu", "log", "sqrt", "rsqrt"), lambda _: True),
    "bmm": lambda cluster: _has_two_int8_operands(cluster) and cluster.is_contiguous,
    "softmax": _is_last_softmax,
    **dict.fromkeys(_ACTIVATIONS, _joins_layer),
    "view": lambda cluster: cluster.keeps_scale and cluster.is_contiguous,
    "constant_pad_nd": _pads,
}
