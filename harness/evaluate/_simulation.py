"""The calibrated float graph, in which each observer can be made to round as it will on a board."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.fx import GraphModule, Node

from harness._graphs import has_observers
from harness.flows import Backend
from harness.program import QParams, Rounder
from harness.verdict import Noise

Watcher = Callable[[Node, torch.Tensor, torch.Tensor], None]
"""A watcher gets an observer's node, the tensor that it received and the one that it returns."""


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
