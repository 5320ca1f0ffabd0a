"""What each stage of a model's compilation returns for a sequence of calls, by PyTorch."""

from __future__ import annotations

import io
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule

from harness import _graphs
from harness.errors import ModelFailure, WrongConversion
from harness.program.compiler import (
    GraphsOf,
    OperatorOrigin,
    buffer_stamps,
    callable_graph,
    copy_module,
    flat,
    is_quantized,
    layout_of,
    refilled,
    restoring_state,
)
from harness.program.pte import Array, Method, TensorSpec, numpy_dtype, to_numpy, to_torch
from harness.program.reference._conversion import require_right_conversion
from harness.program.reference._following import Follower, GraphRunner, InDelegate
from harness.program.reference._kernels import argument
from harness.program.reference._names import EAGER, LOWERED, QUANTIZED, with_partitions

if TYPE_CHECKING:
    from harness.program.compiler import Compiled

Outputs = list[tuple[Array, ...]]
"""Of each call."""
_Runner = Callable[[int, str, list[Any]], list[Any]]
"""Takes a call's number, its method and its flat inputs."""


@dataclass(frozen=True)
class Call:
    method: Method
    inputs: tuple[Array | None, ...]


@dataclass(frozen=True)
class Followed:
    """The quantized graph's outputs when it rounds as another execution did."""

    outputs: Outputs
    lost: list[str]
    """For each call, the first operator whose result that execution does not have, or empty."""
    origins: Sequence[OperatorOrigin] = ()
    """The same, as fields."""


@dataclass(frozen=True)
class Stage:
    """The graph at one point of lowering."""

    after: str
    """The pass that made it. Empty for one that was met between passes."""
    outputs: Outputs | None
    """None if PyTorch cannot run it."""
    followed: Followed | None


@dataclass(frozen=True)
class Calibrated:
    """The float graph with the observers that chose its scales."""

    module: GraphModule
    inputs: list[list[Any]]
    """For each call, flat, and laid out for that graph."""
    origins: Sequence[OperatorOrigin]
    """What the origin numbers of its nodes stand for."""
    samples: int
    """How many calibrated it."""


class Chain:
    """Made by `Program.chain`. Quantized outputs are products of compiling, and cached like it."""

    def __init__(self, program: Compiled, graphs: GraphsOf, calls: Sequence[Call]) -> None:
        self._program, self._graphs, self._calls = program, graphs, calls
        self._source, self._flow = graphs.source, graphs.source.flow
        self.quantizes = self._flow.quantizes
        self.quantized_name = QUANTIZED if self.quantizes else "the exported graph"

    def only(self, numbers: Sequence[int]) -> Chain:
        return Chain(self._program, self._graphs, [self._calls[number] for number in numbers])

    @cached_property
    def reference(self) -> tuple[Outputs, str]:
        """What the board is held to, and its name."""
        if not self.quantizes:
            return self.eager, EAGER
        if self.lowered is None:
            return self.quantized, self.quantized_name
        if self._program.partitions:
            self.require_right_conversion()
            return self._with_partitions, with_partitions(self._program.partitions.values())
        return self.lowered, LOWERED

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

        return self._outputs({}, run, eager=True)

    @cached_property
    def quantized(self) -> Outputs:
        """The quantized graph's, or in a flow that does not quantize the exported graph's."""
        return self._cached("quantized", lambda: self._recorded(self._graphs.quantized)[0]) or []

    # The names that were released.
    unlowered = property(lambda self: self.quantized)
    unlowered_name = property(lambda self: self.quantized_name)

    @cached_property
    def lowered(self) -> Outputs | None:
        """The graph's after the last pass, in a flow that is judged by it."""
        if not self._flow.backend.judged_by_lowered_graph:
            return None

        def compute() -> Outputs | None:
            try:
                edge = self._graphs.lowered.edge
                return self._recorded(edge)[0] if edge else None
            except _CannotRun:
                # PyTorch lacks some integer operators that the backend's Python kernels rely on.
                return None

        return self._cached("lowered", compute)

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
            self._cached("conversion", lambda: self._in_delegates(checked))

    @cached_property
    def _with_partitions(self) -> Outputs:
        return self._cached("partitions", self.following_partitions) or []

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
        return self._recorded(self._graphs.lowered.edge, in_delegate=compute)[0]

    def following_lowered(self) -> Outputs:
        """The quantized graph's when it rounds as the lowered one does."""

        def compute() -> Outputs:
            return self.following(self._recorded(self._graphs.lowered.edge, keep=True)[1]).outputs

        return self._cached("following", compute) or []

    def following(self, tensors: Sequence[Sequence[Array]]) -> Followed:
        """`tensors` has all that another execution computed in each call, in order."""
        modules, lost = self._graphs.quantized, [""] * len(self._calls)
        origins = [OperatorOrigin()] * len(self._calls)

        def run(number: int, method: str, inputs: list[Any]) -> list[Any]:
            follower = Follower(modules[method], tensors[number])
            outputs = follower.call(inputs)
            lost[number], origins[number] = follower.first_lost()
            return outputs

        return Followed(self._outputs(modules, run), lost, origins)

    def calibrated(self) -> Calibrated | None:
        """Quantizes the model again. None if the flow does not calibrate it with our samples."""
        name = self._calls[0].method.name
        quantized = self._graphs.quantize_again()[name] if self.quantizes else None
        if quantized is None or quantized.observed is None:
            return None
        inputs = [
            [
                to_torch(value, layout_of(pattern)) if isinstance(value, torch.Tensor) else value
                for value, pattern in zip(
                    self._inputs(call, eager=True), flat(quantized.example), strict=True
                )
            ]
            for call in self._calls
        ]
        origins = self._program._method_notes(name).origins
        return Calibrated(quantized.observed, inputs, origins, len(self._source.calibration[name]))

    def stages(self) -> list[Stage]:
        """Lowers the model again, and runs its graph around each pass. Empty if that cannot be."""
        if not self._graphs.can_lower or len(self._source.examples) > 1:
            return []
        stages: list[Stage] = []

        def observe(after: str, program: ExportedProgram) -> None:
            passes = list(filter(None, [*(stage.after for stage in stages), after]))
            try:
                graphs = {"forward": callable_graph(program)}
                outputs, tensors = self._recorded(graphs, keep=True, passes=passes)
            except Exception:  # Between two passes a graph need not be one that runs.
                stages.append(Stage(after, None, None))
            else:
                stages.append(Stage(after, outputs, self.following(tensors)))

        self._graphs.quantized  # noqa: B018 (made now, not in the middle of another lowering)
        self._graphs.lower_again(observe=observe)
        return stages

    def _recorded(
        self,
        modules: Mapping[str, GraphModule],
        *,
        keep: bool = False,
        in_delegate: InDelegate | None = None,
        passes: Sequence[str] = (),
    ) -> tuple[Outputs, list[list[Array]]]:
        tensors: list[list[Array]] = [[] for _ in self._calls]
        runners = {
            m: GraphRunner(
                each, self._flow.backend, keep=keep, in_delegate=in_delegate, passes=passes
            )
            for m, each in modules.items()
        }

        def run(number: int, method: str, inputs: list[Any]) -> list[Any]:
            runners[method].tensors = tensors[number]
            return runners[method].call(inputs)

        return self._outputs(modules, run), tensors

    def _outputs(
        self, modules: Mapping[str, torch.nn.Module], run: _Runner, *, eager: bool = False
    ) -> Outputs:
        outputs: Outputs = []
        with torch.no_grad(), _graphs.repeatably(), ExitStack() as stack:
            for module in modules.values():
                stack.enter_context(restoring_state(module))
            for number, call in enumerate(self._calls):
                method = call.method
                if method.name not in self._source.examples:
                    constants = (argument(self._program, method, i, {}) for i in method.outputs)
                    outputs.append(tuple(map(to_numpy, constants)))
                    continue
                inputs = self._inputs(call, eager)
                with self._sharing_state(modules, method.name):
                    try:
                        results = run(number, method.name, inputs)
                    except WrongConversion:
                        raise
                    except Exception as error:
                        raise _CannotRun(
                            f"The reference of {self._source.name} fails on sample "
                            f"{number}, on the host: {type(error).__name__}: {error}",
                            hint="Call the model on that sample in plain PyTorch.",
                        ) from error
                # The program returns each input that it wrote to, ahead of the model's outputs.
                written = (
                    self._program._method_notes(method.name).written
                    or [
                        position
                        for position, value in enumerate(inputs)
                        if isinstance(value, torch.Tensor) and _graphs.times_written(value)
                    ][: len(method.outputs) - len(results)]
                )
                outputs.append(tuple(map(_as_output, [*(inputs[i] for i in written), *results])))
        return outputs

    def _inputs(self, call: Call, eager: bool) -> list[Any]:
        specs = [call.method.values[index] for index in call.method.inputs]
        patterns = flat(self._source.examples[call.method.name])
        inputs = []
        for array, spec, pattern in zip(call.inputs, specs, patterns, strict=True):
            if array is None or not isinstance(spec, TensorSpec):
                inputs.append(pattern)
                continue
            as_given = eager or not self.quantizes
            if as_given and pattern.is_floating_point() and array.dtype.kind in "iu":
                assert spec.quantization
                array = (array.astype("f") - spec.quantization.zero_point) * spec.quantization.scale
            # Cloned, so that it counts as never written to.
            inputs.append(
                to_torch(array, layout_of(pattern) if as_given else spec.dim_order).clone()
            )
        return inputs

    @contextmanager
    def _sharing_state(self, modules: Mapping[str, torch.nn.Module], method: str) -> Iterator[None]:
        """Each method's graph has its own copy of the model's buffers."""
        before = buffer_stamps(modules[method]) if len(modules) > 1 else {}
        yield
        for name, stamp in buffer_stamps(modules[method]).items() if before else ():
            for other in modules.values() if stamp != before[name] else ():
                if (own := dict(other.named_buffers()).get(name)) is not None:
                    own.copy_(modules[method].get_buffer(name))

    def _cached(self, stage: str, compute: Callable[[], Outputs | None]) -> Outputs | None:
        if self._graphs.entry is None:
            return compute()
        calls = [(call.method.name, call.inputs) for call in self._calls]
        entry = self._graphs.entry.derived(stage, self._program.hash, calls)
        return _unpack(entry.fetch("references", lambda: _pack(compute())))


class _CannotRun(ModelFailure):
    pass


def _as_output(value: Any) -> Array:
    return np.empty(0, np.uint8) if value is None or isinstance(value, str) else to_numpy(value)


def _pack(outputs: Outputs | None) -> dict[str, bytes]:
    layout = [[(array.dtype.name, array.shape) for array in each] for each in outputs or ()]
    return {
        "layout.json": json.dumps(layout).encode(),
        "outputs.bin": b"".join(array.tobytes() for each in outputs or () for array in each),
    }


def _unpack(files: Mapping[str, bytes]) -> Outputs | None:
    layout, stream = json.loads(files["layout.json"]), io.BytesIO(files["outputs.bin"])

    def read(dtype: str, shape: list[int]) -> Array:
        array = np.empty(shape, numpy_dtype(dtype))
        return np.frombuffer(stream.read(array.nbytes), array.dtype).reshape(shape).copy()

    return [tuple(read(*each) for each in call) for call in layout] or None
