"""The calibrated float graph, in which any observer can round, and what its tensors hold."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.fx import GraphModule, Node

from harness._graphs import has_observers, short_name_of
from harness.flows import Backend
from harness.program import QParams, Rounder
from harness.verdict import Noise

Watcher = Callable[[Node, torch.Tensor, torch.Tensor], None]
"""A watcher gets an observer's node, the tensor that it received and the one that it returns."""
_CHANNELS_LAST = ("linear", "matmul", "bmm", "layer_norm")


class Simulation(Rounder):
    def __init__(
        self,
        module: GraphModule,
        backend: Backend,
        samples: Sequence[Sequence[Any]],
        feedback: Mapping[int, int],
        starts: Container[int],
    ) -> None:
        """`feedback` maps each fed-back input to its output. State is reset at `starts`."""
        super().__init__(module, backend, keep=False)
        self.samples = samples
        self.observers: dict[Node, Any] = {
            node: each
            for node in module.graph.nodes
            if node.op == "call_module" and has_observers(each := module.get_submodule(node.target))
        }
        self._feedback, self._starts = feedback, starts
        self._initial = {buffer: buffer.clone() for buffer in _written_buffers(module)}
        self._chosen: Mapping[Node, QParams] = {}
        self._rounding: QParams | None = None
        self._watch: Watcher | None = None
        self._floats = list(self.outputs({}))
        written = [each for each, first in self._initial.items() if not torch.equal(each, first)]
        self.state = {
            node
            for node in module.graph.find_nodes(op="get_attr")
            if any(self.fetch_attr(node.target) is each for each in written)
        }
        """The buffers that change from sample to sample, and so are no weights."""

    def outputs(
        self, quantizations: Mapping[Node, QParams], watch: Watcher | None = None
    ) -> Iterator[list[Any]]:
        """Yields each sample's float outputs, with only these observers rounding.

        Each iterator keeps its own copy of the model's state, so two can run in step.
        """
        buffers, fed = self._initial, dict[int, Any]()
        for number, sample in enumerate(self.samples):
            if number in self._starts:
                buffers, fed = self._initial, {}
            self._chosen, self._watch = quantizations, watch
            given = (fed.get(position, x) for position, x in enumerate(sample))
            inputs = [x.clone() if isinstance(x, torch.Tensor) else x for x in given]
            with torch.no_grad():
                for buffer, content in buffers.items():
                    buffer.copy_(content)
                results = self.call(inputs)
            buffers = {buffer: buffer.clone() for buffer in buffers}
            fed = {
                position: torch.empty_like(sample[position]).copy_(results[output])
                for position, output in self._feedback.items()
            }
            floats = [x for x in results if isinstance(x, torch.Tensor) and x.is_floating_point()]
            yield [np.array(x.float().numpy()) for x in floats]

    def snr_db(self, quantizations: Mapping[Node, QParams]) -> float | None:
        """Returns the SNR of the model's worst float output, or None if it has no such output."""
        noise = Noise()
        for outputs, floats in zip(self.outputs(quantizations), self._floats, strict=True):
            noise.add(outputs, floats, [None] * len(floats))
        return noise.snr_db

    def run_node(self, n: Node) -> Any:
        self._rounding = self._chosen.get(n)
        result = super().run_node(n)
        if self._watch and n in self.observers:
            given = self.env[n.all_input_nodes[0]]
            if isinstance(given, torch.Tensor) and given.is_floating_point():
                self._watch(n, given, result)
        return result

    def qparams_of(self, observer: Any, value: torch.Tensor) -> QParams | None:
        return self._rounding


def _written_buffers(module: GraphModule) -> list[torch.Tensor]:
    """Returns the buffers that the model may write to, leaving out those of its observers."""
    owners = (each for each in module.modules() if each is module or not has_observers(each))
    return [buffer for owner in owners for buffer in owner.buffers(recurse=False)]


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
