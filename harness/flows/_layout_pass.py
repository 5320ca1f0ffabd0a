"""The second half of the cmsis-nn flow's own layout: each kernel gets one that it handles.

Many kernels refuse a channels-last tensor, or read it as if it were contiguous. This pass runs
last, when the kernels and their dim orders are known. A kernel that is not known to handle the
layout that it is given gets a copy, and all readers of a tensor share one copy.
"""

from __future__ import annotations

from operator import getitem
from typing import Any

import torch
from executorch.backends.cortex_m.passes.passes_utils import is_channels_last
from executorch.exir.dialects._ops import ops
from executorch.exir.tensor import dim_order_from_stride
from torch._dispatch.python import enable_python_dispatcher
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node, map_arg
from torch.fx.passes.infra.pass_base import PassBase, PassResult

from harness._graphs import flatten, is_pointwise, operator_name, shape, short_name_of
from harness.flows._layout import is_pin

DimOrder = tuple[int, ...]
CONTIGUOUS, CHANNELS_LAST = (0, 1, 2, 3), (0, 2, 3, 1)

_COPIES = {"clone_dim_order", "to_dim_order"}
_TAKE_ANY = {*_COPIES, "quantize_per_tensor", "dequantize_per_tensor", "quantized_activation"}
_NEED_CHANNELS_LAST = {
    *("quantized_conv2d", "quantized_depthwise_conv2d", "quantized_transpose_conv2d"),
    *("quantized_avg_pool2d", "quantized_max_pool2d"),
}
_PAIR_ELEMENTS = {"quantized_add", "quantized_mul", "quantized_div"}
# These portable kernels work channels-last if their input and their result both are.
_PORTABLE_WINDOWS = {
    *("convolution", "max_pool2d_with_indices", "upsample_nearest2d", "upsample_bilinear2d"),
}
# These portable kernels never look at a dim order, so only the place of each element matters.
_PORTABLE_BLIND = {"view", "cat", "unsqueeze"}


class ChooseLayoutsPass(PassBase):
    def __init__(self, exported_program: ExportedProgram) -> None:
        self._signature = exported_program.graph_signature
        self._copies: dict[tuple[Node, DimOrder], Node] = {}

    def call(self, graph_module: GraphModule) -> PassResult:
        graph = graph_module.graph
        calls = [node for node in graph.nodes if node.op == "call_function"]
        settled = {node: _settled_orders(node) for node in calls}
        changed: set[Node] = set()
        for node in calls:
            if is_pin(node) and short_name_of(node) in _COPIES:
                changed.update(node.users)
                node.replace_all_uses_with(node.all_input_nodes[0])
                graph.erase_node(node)
                continue
            is_stale = node in changed or not changed.isdisjoint(node.all_input_nodes)
            for image, order in self._orders_for(node, settled[node]).items():
                is_stale |= _dim_order(image.meta["val"]) != order
                node.replace_input_with(image, self._in(order, image, node))
            changed.discard(node)
            if is_stale and (operator_name(node.target) or node.target is getitem):
                before, node.meta["val"] = _strides(node.meta["val"]), _result(node)
                changed |= {node} if _strides(node.meta["val"]) != before else set()
        self._lay_out_writes(graph.find_nodes(op="placeholder"), graph.output_node())
        graph_module.recompile()
        return PassResult(graph_module, True)

    def _orders_for(self, node: Node, settled: list[DimOrder]) -> dict[Node, DimOrder]:
        """The dim order in which each operand has to be, unless it may stay as it is."""
        name, images = short_name_of(node), _images(node)
        if name in _TAKE_ANY or not images:
            return {}
        if not operator_name(node.target):
            return dict(zip(images, settled, strict=False))
        if not operator_name(node.target).startswith("cortex_m::"):
            return {} if _portable_takes(node) else dict.fromkeys(images, CONTIGUOUS)
        # These kernels look at dim orders only where the two layouts differ in memory.
        distinct = [x for x in images if shape(x)[1] != 1 and shape(x)[2:] != (1, 1)]
        if name in _NEED_CHANNELS_LAST:
            return {each: CHANNELS_LAST for each in distinct if each is node.args[0]}
        if name in ("minimum", "maximum") and set(shape(node.args[1])) <= {1}:
            return {}
        if name in _PAIR_ELEMENTS:
            is_broadcast = len(distinct) < len(images)
            is_fewer = self._missing(CONTIGUOUS, distinct) < self._missing(CHANNELS_LAST, distinct)
            order = CONTIGUOUS if is_fewer and not is_broadcast else CHANNELS_LAST
            return dict.fromkeys(distinct, order)
        return dict.fromkeys(distinct, settled[0] if name == "pad" else CONTIGUOUS)

    def _lay_out_writes(self, placeholders: list[Node], output: Node) -> None:
        """The new value of a buffer or an input is copied into it as it lies in memory."""
        specs = zip(self._signature.input_specs, placeholders, strict=True)
        held = {spec.target or spec.arg.name: node for spec, node in specs}
        results = flatten(output.args)[0]
        for position, spec in enumerate(self._signature.output_specs):
            if spec.target and len(shape(results[position])) == 4:
                order = _dim_order(held[spec.target].meta["val"])
                results[position] = self._in(order, results[position], output)
        output.args = (tuple(results),)

    def _missing(self, order: DimOrder, images: list[Node]) -> int:
        own = (each for each in images if _dim_order(each.meta["val"]) != order)
        return sum((each, order) not in self._copies for each in own)

    def _in(self, order: DimOrder, image: Node, reader: Node) -> Node:
        is_alone = short_name_of(image) == "dequantize_per_tensor" and len(image.users) == 1
        if is_alone and self._missing(order, [image]) and reader.op != "output":
            # The integers are a quarter of the size, and other readers may share their copy.
            image.update_arg(0, self._in(order, image.all_input_nodes[0], image))
            image.meta["val"] = _result(image)
        if self._missing(order, [image]):
            clone = ops.edge.dim_order_ops._clone_dim_order.default
            # In front of the first reader, so that it can serve them all.
            with reader.graph.inserting_before(min(image.users)):
                copy = reader.graph.call_function(clone, (image,), {"dim_order": list(order)})
            copy.meta = {**(image if reader.op == "output" else reader).meta}
            copy.meta["val"] = _result(copy)
            self._copies[image, order] = copy
        return self._copies.get((image, order), image)


def _settled_orders(node: Node) -> list[DimOrder]:
    """A pad and the branches of a condition were lowered for the layouts that they now have."""
    values = (each.meta["val"] for each in _images(node))
    if short_name_of(node) == "pad":
        return [CHANNELS_LAST if is_channels_last(each) else CONTIGUOUS for each in values]
    return [] if operator_name(node.target) else list(map(_dim_order, values))


def _portable_takes(node: Node) -> bool:
    name = short_name_of(node)
    inputs = node.all_input_nodes[:1] if name in _PORTABLE_WINDOWS else node.all_input_nodes
    operands = _tensors([each.meta.get("val") for each in inputs])
    if all(_dim_order(each) == CONTIGUOUS for each in operands if each.ndim == 4):
        return True
    tensors = [*operands, *_tensors(_result(node))]
    if name in _PORTABLE_BLIND:
        # A view that is returned stays a kernel, and that one does look.
        is_kernel = name == "view" and any(user.op == "output" for user in node.users)
        return all(each.is_contiguous() for each in tensors) and not is_kernel
    is_elementwise = is_pointwise(node.target) and all(x.shape == tensors[0].shape for x in tensors)
    is_able = is_elementwise or name in _PORTABLE_WINDOWS
    return is_able and all(_dim_order(each) == CHANNELS_LAST for each in tensors)


def _result(node: Any) -> Any:
    """What a node gives with its present operands, as the exporter will work it out."""
    args, kwargs = map_arg((node.args, node.kwargs), lambda each: each.meta["val"])
    given = _tensors((args, kwargs))
    if (mode := next((x.fake_mode for x in given if hasattr(x, "fake_mode")), None)) is None:
        return node.meta["val"]
    with mode, enable_python_dispatcher():
        return node.target(*args, **kwargs)


def _images(node: Node) -> list[Node]:
    return [each for each in node.all_input_nodes if len(shape(each)) == 4]


def _tensors(values: Any) -> list[Any]:
    return [each for each in flatten(values)[0] if isinstance(each, torch.Tensor)]


def _strides(values: Any) -> str:
    return str([each.stride() for each in _tensors(values)])


def _dim_order(tensor: Any) -> DimOrder:
    return tuple(dim_order_from_stride(tensor.stride()))
