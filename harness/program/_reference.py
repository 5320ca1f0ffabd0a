"""What PyTorch says a program should return."""

from __future__ import annotations

import io
import json
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from harness._cache import Cache
from harness.errors import ModelFailure
from harness.program import _cache_key, _executorch
from harness.program._export import Source, export_methods, layout_of
from harness.program._kernels import argument
from harness.program._lowering import Lowered, lower
from harness.program._quantize import restoring_state
from harness.program._structure import (
    Array,
    Instruction,
    Method,
    TensorSpec,
    numpy_dtype,
)
from harness.program._tensors import to_numpy, to_torch

if TYPE_CHECKING:
    from harness.program._program import Program

Prepared = Sequence[tuple[Array | None, ...]]
Outputs = list[tuple[Array, ...]]

_EAGER, _CONVERTED, _EDGE = "eager PyTorch", "the converted graph", "the lowered edge program"
# Part of the key of stored outputs: raise it when a change here alters them.
_REVISION = 2
# Rounding moves a deep network by a few steps. A faulty pass moves it by tens.
_MAX_STEPS_BETWEEN_REFERENCES = 16


class Reference:
    """A quantized reference is a product of lowering, so its outputs are cached by their inputs."""

    def __init__(
        self,
        source: Source,
        key: str | None,
        written: Mapping[str, list[int]],
        lowered: Lowered | None,
    ) -> None:
        self._written = written
        self.name = {"float": _EAGER, "cmsis-nn": _EDGE}.get(source.options.flow, _CONVERTED)
        self._source = source
        self._key = key
        self._lowered = lowered if source.options.flow != "float" else None

    def outputs(self, program: Program, method: Method, samples: Prepared) -> Outputs:
        if method.name not in self._source.examples:
            constants = [argument(program, method, index, {}) for index in method.outputs]
            return [tuple(map(to_numpy, constants)) for _ in samples]
        if self._source.options.flow == "float":
            return self._run(self._source.fresh(method.name), method, samples, eager=True)
        cache = Cache("references")
        identity = [_REVISION, self._key, program.hash, method.name, len(samples), samples]
        key = _cache_key.content_digest(identity)
        if self._key and (files := cache.get(key)):
            outputs, self.name, disagreement = _unpack(files)
        else:
            outputs, self.name, disagreement = self._quantized_outputs(program, method, samples)
            if self._key and _cache_key.compiler_is_as_surveyed():
                cache.put(key, _pack(outputs, self.name, disagreement))
        if disagreement:
            warnings.warn(f"{program.name}: {disagreement}", RuntimeWarning, stacklevel=3)
        return outputs

    def delegate_outputs(
        self, program: Program, method: Method, call: Instruction, inputs: Mapping[int, Array]
    ) -> Mapping[int, Array] | None:
        if call.engine not in ("npu", "delegate"):
            return None
        graph = self._lowering(program).delegates.get((method.name, call.index))
        given = [index for index in call.arguments if index not in call.outputs]
        if graph is None or len(given) != len(graph.graph_signature.user_inputs):
            return None
        with torch.no_grad():
            arguments = [argument(program, method, index, inputs) for index in given]
            results = _executorch.flatten(graph.module(check_guards=False)(*arguments))[0]
        return dict(zip(call.outputs, map(to_numpy, results), strict=True))

    def etrecord(self, program: Program) -> bytes:
        return self._lower_again(program, etrecord=True).etrecord

    def _lowering(self, program: Program) -> Lowered:
        self._lowered = self._lowered or self._lower_again(program)
        return self._lowered

    def _lower_again(self, program: Program, *, etrecord: bool = False) -> Lowered:
        lowered = lower(self._source, export_methods(self._source), etrecord=etrecord)
        if lowered.pte != program.pte:
            raise ModelFailure(
                f"{program.name} lowers to other bytes each time, so its reference is unknown.",
                hint="Remove randomness from forward(). If there is none, empty the cache.",
            )
        return lowered

    def _quantized_outputs(
        self, program: Program, method: Method, samples: Prepared
    ) -> tuple[Outputs, str, str]:
        lowered = self._lowering(program)
        converted = self._run(lowered.converted[method.name], method, samples)
        if method.name not in lowered.edge:
            return converted, _CONVERTED, ""
        try:
            edge = self._run(lowered.edge[method.name], method, samples)
        except ModelFailure:
            # PyTorch lacks some integer operators that the backend's Python kernels rely on.
            return converted, _CONVERTED, ""
        return edge, _EDGE, _disagreement(method, edge, converted)

    def _run(
        self, module: torch.nn.Module, method: Method, samples: Prepared, *, eager: bool = False
    ) -> Outputs:
        patterns, structure = _executorch.flatten(self._source.examples[method.name])
        specs = [method.values[index] for index in method.inputs]
        outputs = []
        with torch.no_grad(), restoring_state(module), torch.random.fork_rng(devices=[]):
            for number, sample in enumerate(samples):
                flat = [
                    to_torch(array, layout_of(pattern) if eager else spec.dim_order)
                    if isinstance(spec, TensorSpec)
                    else pattern
                    for array, spec, pattern in zip(sample, specs, patterns, strict=True)
                ]
                try:
                    returned = module(*_executorch.unflatten(flat, structure))
                except Exception as error:
                    raise ModelFailure(
                        f"The reference of {self._source.name} fails on sample "
                        f"{number}, on the host: {type(error).__name__}: {error}",
                        hint="Call the model on that sample in plain PyTorch.",
                    ) from error
                results = _executorch.flatten(returned)[0]
                # The program returns each input that it wrote to, ahead of the model's outputs.
                written = [flat[position] for position in self._written[method.name]]
                outputs.append(tuple(map(_as_output, [*written, *results])))
        return outputs


def _as_output(value: Any) -> Array:
    return np.empty(0, np.uint8) if value is None or isinstance(value, str) else to_numpy(value)


def _disagreement(method: Method, edge: Outputs, converted: Outputs) -> str:
    """A faulty Cortex-M pass changes the program and its reference alike; this is what shows it."""
    for sample, pair in enumerate(zip(edge, converted, strict=True)):
        for position, (index, ours, theirs) in enumerate(zip(method.outputs, *pair, strict=False)):
            spec = method.values[index]
            if not isinstance(spec, TensorSpec) or not spec.quantization or not ours.size:
                continue
            scale = spec.quantization.scale if ours.dtype.kind == "f" else 1
            if ours.shape != theirs.shape:
                apart = f"in shape ({ours.shape} and {theirs.shape})"
            else:
                steps = np.abs(ours.astype(np.float64) - theirs).max() / scale
                apart = f"by {steps:.0f} steps" if steps > _MAX_STEPS_BETWEEN_REFERENCES else ""
            if apart:
                return (
                    f"the references disagree on the host: the lowered edge program and the "
                    f"converted graph differ {apart} in sample {sample}, output {position}. "
                    "The board is judged against the first, so a pass does not clear the lowering."
                )
    return ""


def _pack(outputs: Outputs, name: str, disagreement: str) -> dict[str, bytes]:
    layout = [[(array.dtype.name, array.shape) for array in sample] for sample in outputs]
    return {
        "layout.json": json.dumps([layout, name, disagreement]).encode(),
        "outputs.bin": b"".join(array.tobytes() for sample in outputs for array in sample),
    }


def _unpack(files: Mapping[str, bytes]) -> tuple[Outputs, str, str]:
    layout, name, disagreement = json.loads(files["layout.json"])
    stream = io.BytesIO(files["outputs.bin"])

    def read(dtype: str, shape: list[int]) -> Array:
        array = np.empty(shape, numpy_dtype(dtype))
        return np.frombuffer(stream.read(array.nbytes), array.dtype).reshape(shape).copy()

    return [tuple(read(*each) for each in sample) for sample in layout], name, disagreement
