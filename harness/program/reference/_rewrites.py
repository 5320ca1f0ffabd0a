"""The link from the model to its quantized graph, cut in two so that rounding is in neither half.

The prepared graph, whose observers pass their tensors on, must compute what the model does. With
its observers rounding, it must compute what the quantized graph does.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from torch.fx import GraphModule

from harness._graphs import has_observers
from harness.program.compiler import GraphsOf
from harness.program.pte import Array, TensorSpec
from harness.program.reference._calls import Call, Calls, CannotRun, Graphs, Outputs
from harness.program.reference._running import GraphRunner, Rounder
from harness.program.samples import quantize


class Rewrites:
    def __init__(self, run: Calls, graphs: GraphsOf, calls: Sequence[Call]) -> None:
        self._run, self._graphs, self._calls = run, graphs, calls

    @cached_property
    def unrounded(self) -> Outputs | None:
        """The outputs of the graph that was calibrated. None if there is none, or it cannot run."""
        return self._run.cached("unrounded", lambda: self._outputs(GraphRunner))

    @cached_property
    def rounded(self) -> Outputs | None:
        """The same with its observers rounding, in the form that the program returns."""
        return self._run.cached("rounded", lambda: self.as_returned(self._outputs(Rounder)))

    def spread(self) -> Outputs:
        """How far the rounding of floats may move each element of `unrounded`."""

        def compute() -> Outputs:
            assert self._prepared and self.unrounded
            return self._run.spread(self._prepared, self.unrounded, "laid out", signs=(1, -1))

        return self._run.cached("unrounded spread", compute) or []

    def following_rounded(self) -> Outputs:
        """The quantized graph's outputs, when it rounds a near tie as `rounded` did."""

        def compute() -> Outputs:
            return self._run.following(self._graphs.quantized, self.rounded_tensors()).outputs

        return self._run.cached("following rounded", compute) or []

    @cached_property
    def _prepared(self) -> Graphs | None:
        found = {}
        for method, each in self._graphs.quantizing.items():
            graph = each.prepared or each.given
            inner = (m for m in graph.children() if isinstance(m, GraphModule)) if graph else ()
            if graph is None or any(map(has_observers, inner)):
                return None
            found[method] = graph
        return found

    def rounded_tensors(self) -> list[list[Array]]:
        """All that is computed on the way to `rounded`."""
        assert self._prepared
        return self._run.recorded(self._prepared, "laid out", Rounder, keep=True)[1]

    def _outputs(self, runner: type[GraphRunner]) -> Outputs | None:
        try:
            graphs = self._prepared
            return self._run.recorded(graphs, "laid out", runner)[0] if graphs else None
        except CannotRun:
            return None

    def as_returned(self, outputs: Outputs | None) -> Outputs | None:
        """Real values become integers where the program returns integers."""

        def returned(array: Array, spec: object) -> Array:
            if isinstance(spec, TensorSpec) and spec.quantization and "int" in spec.dtype:
                is_real = array.dtype.kind == "f"
                return quantize(array, spec.quantization, spec.dtype) if is_real else array
            return array

        return outputs and [
            tuple(map(returned, each, (call.method.values[i] for i in call.method.outputs)))
            for each, call in zip(outputs, self._calls, strict=True)
        ]
