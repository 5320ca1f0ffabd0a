"""What each stage of a model's compilation returns for a sequence of calls, by PyTorch."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from torch.fx import GraphModule

from harness import _graphs
from harness.errors import Mismatch, WrongConversion
from harness.flows import Backend, Partition
from harness.program.compiler import (
    Compiled,
    GraphsOf,
    OperatorOrigin,
    copy_module,
    first_nan,
    is_quantized,
    layout_of,
    refilled,
    written_buffers,
)
from harness.program.pte import Array, to_numpy, to_torch
from harness.program.reference._calls import Call, Calls, CannotRun, Followed, Outputs
from harness.program.reference._names import EAGER, LOWERED, QUANTIZED, with_partitions
from harness.program.reference._rewrites import Rewrites
from harness.program.reference._running import GraphRunner, InDelegate
from harness.program.reference._stages import Stage, stages_of_lowering, stages_of_quantizing


def require_right_conversion(
    subject: str,
    partition: Partition,
    replaced: GraphModule,
    inputs: Sequence[Array],
    outputs: Sequence[Array],
) -> None:
    """`outputs` are PyTorch's, from `replaced`."""
    if (wrong := partition.first_wrong_layer(replaced, inputs)) is None:
        return
    lines = [
        f"{subject} is converted wrongly: in {partition.runner}, a partition does not compute "
        "what the graph that it replaced does.",
        f"The fault is in {partition.converter}, before any compiler or board.",
        wrong.description,
    ]
    if wrong.operator:
        lines.append(f"First diverging operator: {wrong.operator}.")
    raise WrongConversion(
        "\n".join(lines),
        hint="Fix the converter, or keep that operator out of the partition with keep_on_cpu=.",
        files=partition.report(inputs, {"pytorch": outputs}),
    ).because(**dict(zip(("operator", "layer", "source"), wrong.origin, strict=False)))


@dataclass(frozen=True)
class Calibrated:
    """The float graph with the observers that chose its scales."""

    module: GraphModule
    backend: Backend
    inputs: list[list[Any]]
    """The inputs of each call, flattened and laid out for the calibrated graph."""
    origins: Sequence[OperatorOrigin]
    """What the origin numbers of its nodes stand for."""
    samples: int
    """How many calibrated it."""


class Chain:
    """Made by `Program.chain`. Quantized outputs are products of compiling, and cached like it."""

    def __init__(self, program: Compiled, graphs: GraphsOf, calls: Sequence[Call]) -> None:
        self._program, self._graphs, self._calls = program, graphs, calls
        self._source, self._flow = graphs.source, graphs.source.flow
        self._run = Calls(program, graphs, calls)
        self.quantizes = self._flow.quantizes
        self.is_judged_by_lowered = self._flow.backend.judged_by_lowered_graph
        """Whether the board is held to the lowered graph, and not to an earlier one."""
        self.quantized_name = QUANTIZED if self.quantizes else "the exported graph"

    def only(self, numbers: Sequence[int]) -> Chain:
        return Chain(self._program, self._graphs, [self._calls[number] for number in numbers])

    @cached_property
    def reference(self) -> tuple[Outputs, str]:
        """What the board is held to, and its name."""
        if not self.quantizes:
            return self.eager, EAGER
        if not self.is_judged_by_lowered or self.lowered is None:
            return self.quantized, self.quantized_name
        if self._program.partitions:
            return self._with_partitions, with_partitions(self._program.partitions.values())
        return self.lowered, LOWERED

    @property
    def was_trained(self) -> bool:
        """Whether the model came with fake quantization, so that its float form is not known."""
        return self._source.was_trained

    @property
    def has_float_model(self) -> bool:
        return not is_quantized(self._source.model)

    @cached_property
    def eager(self) -> Outputs:
        """The model's own. Integer inputs that stand for real ones are dequantized for it."""
        model, examples = copy_module(self._source.model), self._source.examples

        def run(_: int, method: str, inputs: list[Any]) -> list[Any]:
            sample = refilled(examples[method], inputs)
            function = model if method == "forward" else getattr(model, method)
            return _graphs.flatten(function(*sample, **sample.kwargs))[0]

        return self._run.outputs({}, run, "given")

    @cached_property
    def writes_buffers(self) -> bool:
        """Whether the model keeps state, as its program should."""
        model = self._source.model
        return next(model.buffers(), None) is not None and bool(written_buffers(self._source))

    @cached_property
    def quantized(self) -> Outputs:
        """The quantized graph's, or in a flow that does not quantize the exported graph's."""
        return (
            self._run.cached("quantized", lambda: self._run.recorded(self._graphs.quantized)[0])
            or []
        )

    @cached_property
    def lowered(self) -> Outputs | None:
        """The graph's after the last pass, if there is one and PyTorch can run it."""
        if not self._graphs.can_lower:
            return None

        def compute() -> Outputs | None:
            try:
                edge = self._graphs.lowered.edge
                is_whole = edge.keys() >= self._source.examples.keys()
                return self._run.recorded(edge)[0] if is_whole else None
            except CannotRun:
                return None

        return self._run.cached("lowered", compute)

    def require_right_conversion(self) -> None:
        """Raises unless each partition computes what the graph that it replaced does."""
        subject = f"{self._program.name} ({self._program.flow})"

        def checked(processed: bytes, replaced: GraphRunner, inputs: Sequence[Any]) -> list[Any]:
            outputs = replaced.call(inputs)
            if partition := self._graphs.lowered.partitions_by_bytes.get(processed):
                arrays = list(map(to_numpy, inputs)), list(map(to_numpy, outputs))
                require_right_conversion(subject, partition, replaced.graph_module, *arrays)
            return outputs

        if self._program.partitions and self.lowered is not None:
            self._run.cached("conversion", lambda: self._in_delegates(checked))

    @cached_property
    def _with_partitions(self) -> Outputs:
        return self._run.cached("partitions", self.following_partitions) or []

    def following_partitions(self, tensors: Sequence[Array] = ()) -> Outputs:
        """The lowered graph's, with each partition's integer graph in place of its delegate call.

        `tensors` are the outputs of those calls in another execution, in order. Each is taken over
        if it is within the partition's allowance.
        """
        others = iter(tensors)

        def in_integers(
            processed: bytes, replaced: GraphRunner, inputs: Sequence[Any]
        ) -> list[Any]:
            if not (partition := self._graphs.lowered.partitions_by_bytes.get(processed)):
                return replaced.call(inputs)
            given = list(map(to_numpy, inputs))
            outputs = partition.run(given)
            for number, steps in enumerate(partition.allowance(given) if tensors else ()):
                other = next(others)
                if np.abs(other.astype(np.float64) - outputs[number]).max(initial=0) <= steps:
                    outputs[number] = other
            returned: Any = replaced.graph.output_node().args[0]
            orders = (layout_of(node.meta["val"]) for node in returned)
            return list(map(to_torch, outputs, orders))

        return self._in_delegates(in_integers)

    def _in_delegates(self, compute: InDelegate) -> Outputs:
        return self._run.recorded(self._graphs.lowered.edge, in_delegate=compute)[0]

    def following_lowered(self) -> Outputs:
        """The quantized graph's when it rounds as the lowered one does."""

        def compute() -> Outputs:
            return self.following(
                self._run.recorded(self._graphs.lowered.edge, keep=True)[1]
            ).outputs

        return self._run.cached("following", compute) or []

    def following(self, tensors: Sequence[Sequence[Array]]) -> Followed:
        """`tensors` has all that another execution computed in each call, in order."""
        return self._run.following_program(self._graphs.quantized, tensors)

    def spread(self, around: Outputs) -> Outputs:
        """How far honest rounding typically moves each element of these outputs."""
        return (
            self._run.cached(
                "spread", lambda: self._run.spread(self._graphs.quantized, around, "program")
            )
            or []
        )

    @cached_property
    def rewrites(self) -> Rewrites:
        """The link between the model and its quantized graph."""
        return Rewrites(self._run, self._graphs, self._calls)

    def draws_random_numbers(self) -> bool:
        """Whether the model gives other outputs from another seed."""
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(int(torch.randint(2**31, ())))
            again = self.only(range(len(self._calls))).eager
        pairs = (
            pair for both in zip(again, self.eager, strict=True) for pair in zip(*both, strict=True)
        )
        return any(one.tobytes() != other.tobytes() for one, other in pairs)

    def fault_by_nan(self, numbers: Iterable[int]) -> Mismatch | None:
        """A failure if the float model meets NaN in those calls, since no
        integer stands for NaN.
        """
        samples = []
        for number in numbers:
            call = self._calls[number]
            example = self._source.examples[call.method.name]
            sample = refilled(example, self._run.inputs(call, "given"))
            samples.append((call.method.name, number, sample))
        start = f"{self._source.name} cannot be judged in {self._flow}, as no integer is NaN:"
        fault = first_nan(self._source, samples, start)
        if fault is None:
            return None
        at = fault.cause
        return Mismatch(fault.message, hint=fault.hint).because(
            culprit="model", operator=at.operator, layer=at.layer, source=at.source
        )

    def calibrated(self) -> Calibrated | None:
        """The graph that was calibrated, or None if the flow does not calibrate
        with our samples.
        """
        name = self._calls[0].method.name
        if not self.quantizes or (prepared := self._graphs.quantizing[name].prepared) is None:
            return None
        with _graphs.quiet():
            own = copy.deepcopy(prepared)
        return Calibrated(
            own,
            self._flow.backend,
            [self._run.inputs(call, "laid out") for call in self._calls],
            self._program._method_notes(name).origins,
            len(self._source.calibration[name]),
        )

    def stages(self, only: Literal["quantize", "lower", ""] = "") -> list[Stage]:
        """The graphs from export to the last pass, made by compiling again. Empty if that fails."""
        if not self._graphs.can_lower or len(self._source.examples) > 1:
            return []
        stages = []
        if self.quantizes and only != "lower":
            stages += stages_of_quantizing(self._run, self._graphs, self.rewrites)
        if only != "quantize":
            stages += stages_of_lowering(self._run, self._graphs)
        return stages
