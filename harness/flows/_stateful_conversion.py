"""PT2E's conversion, for a model that keeps state in a buffer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from harness._graphs import is_conversion, short_name_of, state_nodes, writes_its_argument

if TYPE_CHECKING:
    from torch.fx import GraphModule, Node


def restore_names(prepared: GraphModule, names: Mapping[int, str]) -> None:
    """Gives the state buffers their original names back.

    `names` has those, by the buffer's id. Passes rename a buffer, and may give it another name for
    each use.
    """
    from torch.fx.graph_module import _assign_attr

    for node, buffer in state_nodes(prepared).items():
        if (name := names.get(id(buffer), node.target)) != node.target:
            _assign_attr(buffer, prepared, str(name))
            owner, _, attribute = str(node.target).rpartition(".")
            prepared.get_submodule(owner)._buffers.pop(attribute, None)
            node.target = name
    prepared.recompile()


def convert_keeping_state(prepared: GraphModule) -> Any:
    """Converts a prepared graph without freezing its state.

    `convert_pt2e` alone takes every buffer for a constant, and folds the operator that quantizes
    it.
    """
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
    # Folding runs every operator whose inputs are constant, even one that writes to a buffer.
    kept = [(buffer, buffer.clone()) for buffer in module.buffers()]
    constant_fold(module, lambda n: short_name_of(n).startswith("quantize_") and n not in varying)
    for buffer, content in kept:
        buffer.copy_(content)
    return module


def _unconverted(node: Any) -> Node:
    return _unconverted(node.args[0]) if is_conversion(short_name_of(node)) else node
