"""NXP's partitioner, with `keep_on_cpu`, which names operators and layers of the user's model."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

from harness._graphs import (
    is_conversion,
    operator_name,
    origin_fields,
    origin_meta,
    origin_number,
    short_name,
)
from harness._text import did_you_mean
from harness.errors import ModelFailure
from harness.flows._flow import find_flow, is_registered

if TYPE_CHECKING:
    from torch.export import ExportedProgram
    from torch.fx import Node

    from harness.flows._backend import FlowParts


def named_nodes(nodes: Iterable[Node], names: Sequence[str]) -> dict[str, list[Node]]:
    """Returns for each name the nodes of that operator, or of that layer and the layers in it."""
    known = {node: (_operators(node), _layers(node)) for node in nodes if _computes(node)}
    layers = {layer for _, own in known.values() for layer in own}

    def is_named(name: str, operators: set[str], own: set[str]) -> bool:
        # In a model with a layer `linear`, `linear.0` is no overload of that operator.
        is_path = "." in name and name.partition(".")[0] in layers
        return name in own or (not is_path and short_name(name) in operators)

    return {name: [x for x, own in known.items() if is_named(name, *own)] for name in names}


def _computes(node: Node) -> bool:
    name = operator_name(node.target)
    return bool(name) and not is_conversion(name)


def _operators(node: Node) -> set[str]:
    """Returns what the node is called now, and what it was called in the exported model."""
    return set(map(short_name, (operator_name(node.target), *origin_fields(node)[:1])))


def _layers(node: Node) -> set[str]:
    parts = "".join(origin_fields(node)[1:2]).split(".")
    return {".".join(parts[:count]) for count in range(1, len(parts) + 1)} - {""}


def keeping_partitioner(flow: FlowParts, methods: int) -> Any:
    """Returns the class of partitioner for one lowering. Each of the methods gets an instance."""
    from executorch.backends.nxp import neutron_partitioner

    names = flow.options["keep_on_cpu"]
    graphs: list[list[Node]] = []

    class KeepingByName(neutron_partitioner.NeutronPartitioner):  # type: ignore[misc]
        """NXP's own option matches parts of node names, so that "add" would also keep addmm."""

        def partition(self, exported_program: ExportedProgram) -> Any:
            graphs.append(list(exported_program.graph.nodes))
            if len(graphs) == methods:
                _require_matches(flow, [node for nodes in graphs for node in nodes])
            for nodes in named_nodes(graphs[-1], names).values():
                for node in nodes:
                    node.meta[neutron_partitioner.NXP_DO_NOT_DELEGATE] = True
            return super().partition(exported_program)

    return KeepingByName


def _require_matches(flow: FlowParts, nodes: Sequence[Node]) -> None:
    for name, found in named_nodes(nodes, flow.options["keep_on_cpu"]).items():
        if not found and not _is_for_any_model(flow, name):
            known = (_layers(node) | _operators(node) for node in nodes if _computes(node))
            raise ModelFailure(
                f"keep_on_cpu has {name!r}, and the quantized model has no such layer or operator. "
                "A batch norm that was folded is part of the layer before it.",
                hint=did_you_mean(name, sorted(set().union(*known))),
            )


def _is_for_any_model(flow: FlowParts, name: str) -> bool:
    """A registered flow serves whole suites, so an operator that it lists need not be in each."""
    import torch

    listed: Mapping[str, Any] = find_flow(flow.name).options if is_registered(flow.name) else {}
    return name in listed.get("keep_on_cpu", ()) and hasattr(torch.ops.aten, short_name(name))


@contextmanager
def keeping_origins() -> Iterator[None]:
    """Nodes that NXP's passes put in an operator's place, as for a split, get its origin."""
    from torch.fx import Node

    replace = Node.replace_all_uses_with

    def replacing(old: Node, new: Node, *args: Any, **kwargs: Any) -> Any:
        waiting = [new] if origin_number(old) >= 0 else []
        while waiting:
            if (node := waiting.pop()).op == "call_function" and origin_number(node) < 0:
                node.meta["custom"] = node.meta.get("custom", {}) | origin_meta(old)["custom"]
                waiting += node.all_input_nodes
        return replace(old, new, *args, **kwargs)

    with patch.object(Node, "replace_all_uses_with", replacing):
        yield
