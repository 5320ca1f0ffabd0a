"""What each quantized tensor holds on the samples, and how much noise has reached it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node

from harness._graphs import short_name_of
from harness.evaluate._simulation import Simulation
from harness.program import QParams

_CHANNELS_LAST = ("linear", "matmul", "bmm", "layer_norm")


@dataclass(eq=False)
class Observed:
    node: Node
    """The node of the tensor's observer."""
    observer: Any
    quantization: QParams
    is_constant: bool
    axis: int | None
    """The dimension that holds the tensor's channels."""
    low: torch.Tensor
    high: torch.Tensor
    """`low` and `high` are each channel's range in the float model."""
    signal: float = 0.0
    noise: float = 0.0
    """The squared error of the tensor when every layer is quantized."""
    elements: int = 0
    outside: int = 0

    @property
    def clipped(self) -> float:
        return self.outside / max(1, self.elements)

    def add(self, floats: torch.Tensor) -> None:
        low, high = _ranges(floats, self.axis)
        if low.shape != self.low.shape:  # A dynamic dimension.
            self.axis, self.low, self.high = None, self.low.min(), self.high.max()
            low, high = low.min(), high.max()
        self.low, self.high = torch.minimum(self.low, low), torch.maximum(self.high, high)
        self.signal += float(floats.double().square().sum())
        self.elements += floats.numel()
        self.outside += self.quantization.clipped(floats)


def observe(simulation: Simulation) -> list[Observed]:
    """Runs the samples in float and quantized, and returns each observed tensor in graph order."""
    found: dict[Node, Observed] = {}
    floats: dict[Node, torch.Tensor] = {}
    quantizations: dict[Node, QParams] = {}
    computed = set(simulation.state)
    for node in simulation.graph.nodes:
        if node.op == "placeholder" or not computed.isdisjoint(node.all_input_nodes):
            computed.add(node)

    def in_float(node: Node, given: torch.Tensor, _: torch.Tensor) -> None:
        observer = simulation.observers[node]
        if (
            node not in found
            and given.numel()
            and (quantization := QParams.of(observer, given.ndim))
        ):
            axis = _channel_axis(node, given.ndim, is_constant=node not in computed)
            ranges = _ranges(given, axis)
            found[node] = Observed(
                node, observer, quantization, node not in computed, axis, *ranges
            )
            quantizations[node] = quantization
        if node in found and given.numel():
            floats[node] = given.clone()
            found[node].add(given)

    def quantized(node: Node, _: torch.Tensor, result: torch.Tensor) -> None:
        if node in floats and floats[node].shape == result.shape:
            found[node].noise += float((result - floats.pop(node)).double().square().sum())

    for _ in zip(
        simulation.outputs({}, in_float), simulation.outputs(quantizations, quantized), strict=True
    ):
        pass
    return list(found.values())


def _channel_axis(node: Node, rank: int, *, is_constant: bool) -> int | None:
    if rank < 2:
        return None
    if is_constant:
        return int(any("transpose" in short_name_of(user) for user in node.users))
    producer = node.all_input_nodes[0]
    near = (producer, *producer.all_input_nodes)
    return rank - 1 if any(short_name_of(each) in _CHANNELS_LAST for each in near) else 1


def _ranges(tensor: torch.Tensor, axis: int | None) -> tuple[torch.Tensor, torch.Tensor]:
    finite = tensor.nan_to_num(0, 0, 0)
    if axis is None:
        return finite.min(), finite.max()
    others = [each for each in range(tensor.ndim) if each != axis]
    return finite.amin(others, keepdim=True), finite.amax(others, keepdim=True)
