"""Finds where precision goes, by quantizing one layer at a time.

A layer's own noise says little: an outlier channel makes its result look clean, and the damage
shows only further on. So layers are ranked by what each alone does to the model's output.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from torch.fx import Node

from harness._graphs import origin_number, short_name, short_name_of
from harness._text import step
from harness.evaluate._causes import find_cause
from harness.evaluate._evaluation import Layer
from harness.evaluate._simulation import Simulation
from harness.evaluate._tensors import Observed, observe
from harness.verdict import decibels

if TYPE_CHECKING:
    from harness.program import Calibrated, Method

# The study's budget, in calls of a small operator. Each takes about 50 microseconds.
_WORK = 200_000
_MACS_A_CALL = 200_000
_FEWEST_SAMPLES = 4
_MOST_EXPLAINED = 3
_NEARLY_AS_BAD_DB = 6


def affordable_samples(method: Method) -> int:
    """Returns how many samples the study can afford, given that each runs once per layer."""
    layers = sum(len(each.module.split(", ")) for each in method.instructions)
    calls = 6 * layers + sum(each.macs for each in method.instructions) // _MACS_A_CALL
    return max(_FEWEST_SAMPLES, _WORK // max(1, layers * calls))


def study_layers(
    calibrated: Calibrated, feedback: Mapping[int, int], starts: Container[int]
) -> tuple[Layer, ...]:
    simulation = Simulation(
        calibrated.module, calibrated.backend, calibrated.inputs, feedback, starts
    )
    groups = _by_layer(simulation, observe(simulation))
    layers: dict[Node, Layer] = {}
    with step("study", f"{len(groups)} layers", quiet=True) as advance:
        for head, tensors in groups.items():
            alone = simulation.snr_db({tensor.node: tensor.quantization for tensor in tensors})
            if alone is None:
                return ()
            last = ([t for t in tensors if not t.is_constant] or tensors)[-1]
            snr = decibels(last.signal, last.noise)
            clipped = max((t.clipped for t in tensors if not t.is_constant), default=0.0)
            layers[head] = Layer(*_named(head, calibrated), snr, alone, clipped)
            advance(len(layers) / len(groups))
    costliest = sorted(layers, key=lambda head: layers[head].alone_snr_db)[:_MOST_EXPLAINED]
    for head in costliest:
        layer = layers[head]
        if layer.alone_snr_db <= layers[costliest[0]].alone_snr_db + _NEARLY_AS_BAD_DB:
            cause = find_cause(simulation, groups[head], layer.alone_snr_db, calibrated.samples)
            layers[head] = replace(layer, **vars(cause))
    return tuple(layers.values())


def _by_layer(simulation: Simulation, tensors: list[Observed]) -> dict[Node, list[Observed]]:
    """Groups the tensors by their layer's main operator, in the graph's order."""
    observed = {tensor.node: tensor for tensor in tensors}
    heads: dict[Node, Node] = {}
    for tensor in tensors:
        if tensor.is_constant:
            heads[tensor.node] = next(iter(tensor.node.users), tensor.node)
    weighted = set(heads.values())
    for tensor in tensors:
        if not tensor.is_constant:
            heads[tensor.node] = _head_of(tensor, observed, heads, weighted)
    groups: dict[Node, list[Observed]] = defaultdict(list)
    for tensor in tensors:
        groups[heads[tensor.node]].append(tensor)
    return {node: groups[node] for node in simulation.graph.nodes if node in groups}


def _head_of(
    tensor: Observed, observed: dict[Node, Observed], heads: dict[Node, Node], weighted: set[Node]
) -> Node:
    """Finds the main operator of the layer that produces a tensor.

    The search goes back through fused operators, and through those that only keep their input's
    quantization.
    """
    producer = node = tensor.node.all_input_nodes[0]
    while node not in weighted and node not in observed and len(node.all_input_nodes) == 1:
        producer, node = node, node.all_input_nodes[0]
    if node in observed:
        is_same = node is producer or observed[node].quantization.ends == tensor.quantization.ends
        return heads.get(node, producer) if is_same else producer
    is_fused = node is producer or (len(node.users) == 1 and node.op == "call_function")
    return node if is_fused else tensor.node.all_input_nodes[0]


def _named(node: Node, calibrated: Calibrated) -> tuple[str, str, str]:
    """Returns the name, the operator and the source line of the layer at this node."""
    if node.op == "placeholder":
        return node.name, "input", ""
    if node.op == "get_attr":
        return str(node.target), "state", ""
    near = (node, *node.users, *node.all_input_nodes)
    number = next((n for n in map(origin_number, near) if n >= 0), -1)
    if number < 0:
        return node.name, short_name_of(node), ""
    origin = calibrated.origins[number]
    return origin.module or node.name, short_name(origin.operator), origin.source
