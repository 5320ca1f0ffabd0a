"""The calibrated float graph, in which each observer can be made to round as it will on a board."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.fx import GraphModule, Interpreter, Node

from harness._graphs import flatten, has_observers
from harness.verdict import Noise

Watcher = Callable[[Node, torch.Tensor, torch.Tensor], None]
"""Gets an observer's node, the tensor that it was given and the one that it passes on."""


@dataclass(frozen=True)
class Grid:
    """`scale` and `zero_point` broadcast against the tensor."""

    scale: torch.Tensor
    zero_point: torch.Tensor
    least: int
    most: int

    @staticmethod
    def of(observer: Any, rank: int) -> Grid | None:
        """None for one that quantizes nothing, or only at run time."""
        is_integer = not getattr(observer, "dtype", torch.float).is_floating_point
        if not is_integer or getattr(observer, "is_dynamic", False):
            return None
        scale, zero_point = observer.calculate_qparams()
        shape = [1] * rank
        if scale.numel() > 1:
            shape[observer.ch_axis or 0] = -1
        limits = torch.iinfo(observer.dtype)
        return Grid(
            scale.float().reshape(shape),
            zero_point.float().reshape(shape if zero_point.numel() > 1 else []),
            limits.min if observer.quant_min is None else observer.quant_min,
            limits.max if observer.quant_max is None else observer.quant_max,
        )

    def spanning(self, low: torch.Tensor, high: torch.Tensor) -> Grid:
        """As many steps, over another range."""
        low, high = low.clamp(max=0), high.clamp(min=0)
        scale = ((high - low) / (self.most - self.least)).clamp(min=torch.finfo().tiny)
        return Grid(scale, self.least - (low / scale).round(), self.least, self.most)

    @property
    def ends(self) -> tuple[float, float]:
        low, high = ((end - self.zero_point) * self.scale for end in (self.least, self.most))
        return float(low.min()), float(high.max())

    def rounded(self, tensor: torch.Tensor) -> torch.Tensor:
        steps = self._steps(tensor).clamp(self.least, self.most)
        return ((steps - self.zero_point) * self.scale).to(tensor.dtype)

    def clipped(self, tensor: torch.Tensor) -> int:
        steps = self._steps(tensor)
        return int(((steps < self.least) | (steps > self.most)).sum())

    def _steps(self, tensor: torch.Tensor) -> torch.Tensor:
        return (tensor * (1 / self.scale)).round() + self.zero_point


class Simulation(Interpreter):
    def __init__(self, module: GraphModule, samples: Sequence[Sequence[Any]]) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self.samples = samples
        self.observers: dict[Node, Any] = {
            node: each
            for node in module.graph.nodes
            if node.op == "call_module" and has_observers(each := module.get_submodule(node.target))
        }
        self._state = {buffer: buffer.clone() for buffer in _written_buffers(module)}
        self._grids: Mapping[Node, Grid] = {}
        self._watch: Watcher | None = None
        self._floats = [self.outputs(sample, {}) for sample in samples]

    def outputs(
        self, sample: Sequence[Any], grids: Mapping[Node, Grid], watch: Watcher | None = None
    ) -> list[Any]:
        """From the initial state, with only these observers rounding."""
        self._grids, self._watch = grids, watch
        inputs = [x.clone() if isinstance(x, torch.Tensor) else x for x in sample]
        with torch.no_grad():
            for buffer, initial in self._state.items():
                buffer.copy_(initial)
            results = flatten(self.run(*inputs, enable_io_processing=False))[0]
        floats = [x for x in results if isinstance(x, torch.Tensor) and x.is_floating_point()]
        return [np.array(x.float().numpy()) for x in floats]

    def snr_db(self, grids: Mapping[Node, Grid]) -> float | None:
        """Of the model's worst output. None if it has none in floats."""
        noise = Noise()
        for sample, floats in zip(self.samples, self._floats, strict=True):
            noise.add(self.outputs(sample, grids), floats, [None] * len(floats))
        return noise.snr_db

    def run_node(self, n: Node) -> Any:
        if n not in self.observers:
            return super().run_node(n)
        given = self.env[n.all_input_nodes[0]]
        if not isinstance(given, torch.Tensor) or not given.is_floating_point():
            return given
        result = self._grids[n].rounded(given) if n in self._grids else given
        if self._watch:
            self._watch(n, given, result)
        return result


def _written_buffers(module: GraphModule) -> list[torch.Tensor]:
    """All of the model's own that could be, which leaves out those of its observers."""
    owners = (each for each in module.modules() if each is module or not has_observers(each))
    return [buffer for owner in owners for buffer in owner.buffers(recurse=False)]
