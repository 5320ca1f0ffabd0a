"""A sequence of calls, made on the graphs of any stage, from fresh state."""

from __future__ import annotations

import io
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import torch
from torch.fx import GraphModule

from harness import _graphs
from harness.errors import ModelFailure, WrongConversion
from harness.program.compiler import (
    Compiled,
    GraphsOf,
    buffer_stamps,
    flat,
    layout_of,
    restoring_state,
)
from harness.program.pte import Array, Method, TensorSpec, numpy_dtype, to_numpy, to_torch
from harness.program.reference._following import Follower, Lost
from harness.program.reference._kernels import argument
from harness.program.reference._running import GraphRunner, Shaker

Outputs = list[tuple[Array, ...]]
"""Of each call."""
Graphs = Mapping[str, GraphModule]
"""By method."""
InputForm = Literal["given", "laid out", "program"]
"""Real values as the user laid them out, real values as the flow did, or what the program takes."""
_Runner = Callable[[int, str, list[Any]], list[Any]]
"""Takes a call's number, its method and its flat inputs."""

_SHAKES = 3


@dataclass(frozen=True)
class Call:
    method: Method
    inputs: tuple[Array | None, ...]


@dataclass(frozen=True)
class Followed:
    """A graph's outputs when it rounds as another execution did."""

    outputs: Outputs
    losses: Sequence[Lost] = field(default_factory=list)
    """The first operator of each call whose result the followed execution does not have."""
    has_wrong_tensor: bool = False
    """Whether a float is wrong on the way, even if a later sum's rounding covers what is left."""

    @property
    def lost(self) -> list[str]:
        return [each.text for each in self.losses]

    @property
    def first_lost(self) -> Lost:
        return next((each for each in self.losses if each.text), Lost())


class Calls:
    def __init__(self, program: Compiled, graphs: GraphsOf, calls: Sequence[Call]) -> None:
        self._program, self._graphs, self._calls = program, graphs, calls
        self._source, self._flow = graphs.source, graphs.source.flow

    def recorded(
        self,
        graphs: Graphs,
        form: InputForm = "program",
        runner: type[GraphRunner] = GraphRunner,
        *,
        keep: bool = False,
        **how: Any,
    ) -> tuple[Outputs, list[list[Array]]]:
        """The outputs, and with `keep` all that was computed in each call."""
        tensors: list[list[Array]] = [[] for _ in self._calls]
        runners = {
            m: runner(each, self._flow.backend, keep=keep, **how) for m, each in graphs.items()
        }

        def run(number: int, method: str, inputs: list[Any]) -> list[Any]:
            runners[method].tensors = tensors[number]
            return runners[method].call(inputs)

        return self.outputs(graphs, run, form), tensors

    def following(
        self, graphs: Graphs, tensors: Sequence[Sequence[Array]], form: InputForm = "program"
    ) -> Followed:
        losses, wrong = [Lost()] * len(self._calls), [False] * len(self._calls)

        def run(number: int, method: str, inputs: list[Any]) -> list[Any]:
            follower = Follower(graphs[method], tensors[number])
            outputs = follower.call(inputs)
            losses[number], wrong[number] = follower.first_lost(), follower.has_wrong_tensor()
            return outputs

        return Followed(self.outputs(graphs, run, form), losses, any(wrong))

    def following_program(self, graphs: Graphs, tensors: Sequence[Sequence[Array]]) -> Followed:
        """Runs the graphs as `following` does, taking over tensors of a lowered
        graph or the board.
        """
        followed = self.following(graphs, tensors)
        # Kernels on integers make few of the graph's floats, and others besides.
        return replace(followed, has_wrong_tensor=False) if self._flow.quantizes else followed

    def spread(
        self, graphs: Graphs, around: Outputs, form: InputForm, signs: Sequence[int] = (1,)
    ) -> Outputs:
        """How far the rounding of all operators typically moves each element of `around`.

        With both `signs`, a value that lies at a threshold is sure to be seen on either side.
        """
        spread = [[np.zeros(array.shape) for array in outputs] for outputs in around]
        losses: dict[str, dict[Any, Any]] = {method: {} for method in graphs}
        for seed, sign in ((seed, sign) for seed in range(_SHAKES) for sign in signs):
            shakers = {m: Shaker(each, losses[m], seed, sign) for m, each in graphs.items()}
            shaken = self.outputs(graphs, lambda _, m, inputs: shakers[m].call(inputs), form)  # noqa: B023
            for most, moved, still in zip(spread, shaken, around, strict=True):
                for n, (one, other) in enumerate(zip(moved, still, strict=False)):
                    if one.shape == other.shape:
                        most[n] = np.fmax(most[n], _distance(one, other))
        return [tuple(map(np.asarray, each)) for each in spread]

    def outputs(
        self, modules: Mapping[str, torch.nn.Module], run: _Runner, form: InputForm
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
                inputs = self.inputs(call, form)
                with self._sharing_state(modules, method.name):
                    try:
                        results = run(number, method.name, inputs)
                    except WrongConversion:
                        raise
                    except Exception as error:
                        raise CannotRun(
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

    def inputs(self, call: Call, form: InputForm) -> list[Any]:
        specs = [call.method.values[index] for index in call.method.inputs]
        patterns = flat(self._source.examples[call.method.name])
        inputs = []
        for array, spec, pattern in zip(call.inputs, specs, patterns, strict=True):
            if array is None or not isinstance(spec, TensorSpec):
                inputs.append(pattern)
                continue
            as_given = form == "given" or not self._flow.quantizes
            if (
                (as_given or form == "laid out")
                and pattern.is_floating_point()
                and array.dtype.kind in "iu"
            ):
                assert spec.quantization
                array = (array.astype("f") - spec.quantization.zero_point) * spec.quantization.scale
            # Cloned, so that it counts as never written to.
            inputs.append(
                to_torch(array, layout_of(pattern) if as_given else spec.dim_order).clone()
            )
        return inputs

    @contextmanager
    def _sharing_state(self, modules: Mapping[str, torch.nn.Module], method: str) -> Iterator[None]:
        """Makes the methods share the model's buffers, of which each graph has its own copy."""
        before = buffer_stamps(modules[method]) if len(modules) > 1 else {}
        yield
        for name, stamp in buffer_stamps(modules[method]).items() if before else ():
            for other in modules.values() if stamp != before[name] else ():
                if (own := dict(other.named_buffers()).get(name)) is not None:
                    own.copy_(modules[method].get_buffer(name))

    def cached(self, stage: str, compute: Callable[[], Outputs | None]) -> Outputs | None:
        if self._graphs.entry is None:
            return compute()
        calls = [(call.method.name, call.inputs) for call in self._calls]
        entry = self._graphs.entry.derived(stage, self._program.hash, calls)
        return _unpack(entry.fetch("references", lambda: _pack(compute())))


class CannotRun(ModelFailure):
    """PyTorch raised on a graph or a sample."""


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


def _distance(one: Array, other: Array) -> Array:
    """Infinite where an integer, such as an index, differs at all, or a float is no number."""
    if one.dtype.kind in "iub":
        return np.where(one == other, 0, np.inf)
    wide = np.complex128 if one.dtype.kind == "c" else np.float64
    with np.errstate(all="ignore"):
        apart = np.abs(one.astype(wide) - other.astype(wide))
    same = (one == other) | ((one != one) & (other != other))
    return np.where(same, 0, np.nan_to_num(apart, nan=np.inf, posinf=np.inf))
