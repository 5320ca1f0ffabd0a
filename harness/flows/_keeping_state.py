"""PT2E's conversion, for a model that keeps state in a buffer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from harness._graphs import is_conversion, short_name_of, state_nodes, writes_its_argument

if TYPE_CHECKING:
    from torch.fx import GraphModule, Node


def restore_names(prepared: GraphModule, names: Mapping[int, str]) -> None:
    """Passes rename a buffer, and even apart for each use. `names` has the first ones, by id."""
    from torch.fx.graph_module import _assign_attr

    for node, buffer in state_nodes(prepared).items():
        if (name := names.get(id(buffer), node.target)) != node.target:
            _assign_attr(buffer, prepared, str(name))
            owner, _, attribute = str(node.target).rpartition(".")
            prepared.get_submodule(owner)._buffers.pop(attribute, None)
            node.target = name
    prepared.recompile()


def convert_keeping_state(prepared: GraphModule) -> Any:
    """convert_pt2e takes any buffer for a constant, and folds what quantizes it."""
    from torchao.quantization.pt2e.constant_fold import constant_fold
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e

    module = convert_pt2e(prepared, fold_quantize=False)
    for node in module.graph.nodes:
        # A write to the dequantized copy of a buffer is meant for the buffer.
        if (
            writes_its_argument(node.target)
            and (base := _unconverted(node.args[0])).op == "get_attr"
        ):
            node.update_arg(0, base)
    varying = set(state_nodes(module))
    for node in module.graph.nodes:
        if not varying.isdisjoint(node.all_input_nodes):
            varying.add(node)
    # Folding runs what has only constant inputs, even a write.
    kept = [(buffer, buffer.clone()) for buffer in module.buffers()]
    constant_fold(module, lambda n: short_name_of(n).startswith("quantize_") and n not in varying)
    for buffer, content in kept:
        buffer.copy_(content)
    return module


def _unconverted(node: Any) -> Node:
    return _unconverted(node.args[0]) if is_conversion(short_name_of(node)) else node
