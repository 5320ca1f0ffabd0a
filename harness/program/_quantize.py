"""From an exported float graph to PT2E's converted graph."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from harness.errors import ModelFailure, Unsupported
from harness.program import _executorch
from harness.program._export import CHANNELS_LAST, Source, attempting, cloned, operator_nodes
from harness.program._names import is_conversion, short_name
from harness.program._quantization import grid_method_names
from harness.program._tensors import Sample, is_tensor, to_torch

_NEEDS_CHANNELS_LAST = {
    *("conv2d", "conv_transpose2d", "convolution", "max_pool2d", "max_pool2d_with_indices"),
    *("avg_pool2d", "adaptive_avg_pool2d"),
}


@dataclass(frozen=True)
class Converted:
    module: GraphModule
    example: Sample
    grids: dict[str, float | int]
    """The constant methods that describe its integer inputs and outputs."""


def finish_training(source: Source) -> Source:
    """Converts a model that comes with its observers in place, as it does after QAT."""
    if not isinstance(source.model, GraphModule) or not _executorch.has_observers(source.model):
        return source
    if source.options.flow == "float":
        raise ModelFailure(
            f"{source.name} was prepared for quantization, and the flow is float.",
            hint="Pass the flow whose quantizer prepared it.",
        )
    hint = "Pass what prepare_qat_pt2e returned, after training it."
    with attempting(f"{source.name} cannot be converted", hint):
        return replace(source, model=_executorch.convert_trained(source.model, source.options.flow))


def convert(source: Source, method: str, exported: ExportedProgram) -> Converted:
    example, samples = source.examples[method], source.calibration[method]
    module = _callable_graph(exported)
    names = {short_name(_executorch.operator_name(n.target)) for n in operator_nodes(module)}
    pools = names & _NEEDS_CHANNELS_LAST or any(map(_is_spatial_mean, operator_nodes(module)))
    if source.options.flow == "cmsis-nn" and pools:
        # Given any other layout, the backend leaves these operators in float without a word.
        strides = _strides(example)
        example, samples = _channels_last(example), list(map(_channels_last, samples))
        if _strides(example) != strides:
            _replace_views(module)
            shapes = source.shapes_of(method)
            module = _callable_graph(torch.export.export(module, example, dynamic_shapes=shapes))
    if not any(map(is_conversion, names)):
        flow = source.options.flow
        module = _executorch.quantize(module, flow, _quantizer(flow), _calibrator(source, samples))
        _require_finite_scales(module, source.name)
    if not source.options.quantized_io:
        return Converted(module, example, {})
    return _with_integer_io(module, example, source.name, method)


@contextmanager
def restoring_state(module: torch.nn.Module) -> Iterator[None]:
    """Puts the module's buffers back afterwards. Those of its observers are left alone."""
    kept = [
        (buffer, buffer.clone())
        for owner in module.modules()
        if owner is module or not _executorch.has_observers(owner)
        for buffer in owner.buffers(recurse=False)
    ]
    try:
        yield
    finally:
        with torch.no_grad():
            for buffer, content in kept:
                buffer.copy_(content)


def _callable_graph(exported: ExportedProgram) -> GraphModule:
    module = exported.module(check_guards=False)
    assert isinstance(module, GraphModule)
    return module


def _quantizer(flow: str) -> Any:
    if flow == "int8":
        from harness.program._int8 import Int8Quantizer

        return Int8Quantizer()
    return (
        _executorch.neutron_quantizer() if flow == "neutron" else _executorch.cortex_m_quantizer()
    )


def _calibrator(source: Source, samples: list[Sample]) -> Callable[[GraphModule], None]:
    def calibrate(prepared: GraphModule) -> None:
        hint = "Give it finite samples, in the shapes that the model was exported for."
        failure = f"{source.name} cannot be calibrated"
        with attempting(failure, hint), torch.no_grad(), restoring_state(prepared):
            for sample in samples:
                prepared(*cloned(sample))

    return calibrate


def _require_finite_scales(module: GraphModule, name: str) -> None:
    for node in operator_nodes(module):
        scale = node.args[1] if _is(node, "quantize_per_tensor") else None
        if isinstance(scale, float) and not math.isfinite(scale):
            raise Unsupported(
                f"{name} cannot be calibrated: {node.args[0]} has NaN or infinite values.",
                hint="Give it samples that stay finite, or test it in the float flow.",
            )


def _is_spatial_mean(node: Node) -> bool:
    """The Cortex-M backend makes an average pool of it."""
    if node.target is not torch.ops.aten.mean.dim:
        return False
    source: Any = node.args[0]
    dims: Any = node.args[1] or ()
    return bool(source.meta["val"].ndim == 4 and sorted(dim % 4 for dim in dims) == [2, 3])


def _strides(sample: Sample) -> list[tuple[int, ...]]:
    return [value.stride() for value in _executorch.flatten(sample)[0] if is_tensor(value)]


def _channels_last(sample: Sample) -> Sample:
    flat, structure = _executorch.flatten(sample)
    moved = [to_torch(v, CHANNELS_LAST) if is_tensor(v) and v.ndim == 4 else v for v in flat]
    return _executorch.unflatten(moved, structure)


def _replace_views(module: GraphModule) -> None:
    """A view that was valid in the caller's layout may need a copy in channels-last."""
    for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten.view.default):
        node.target = torch.ops.aten.reshape.default
    module.recompile()


def _is(node: Any, name: str) -> bool:
    return isinstance(node, Node) and short_name(_executorch.operator_name(node.target)) == name


def _with_integer_io(module: GraphModule, example: Sample, name: str, method: str) -> Converted:
    """Removes the quantize after each input and the dequantize before each output."""
    graph = module.graph
    grids: dict[str, float | int] = {}
    flat, structure = _executorch.flatten(example)
    for position, node in enumerate(graph.find_nodes(op="placeholder")):
        users = [user for user in node.users if not _is(user, "sym_size")]
        quantizers: list[Any] = [user for user in users if _is(user, "quantize_per_tensor")]
        if users == quantizers and len({user.args[1:] for user in quantizers}) == 1:
            parameters = quantizers[0].args[1:]
            integers = quantizers[0].target(flat[position], *parameters)
            flat[position] = torch.empty_like(flat[position], dtype=integers.dtype).copy_(integers)
            names = grid_method_names(method, "input", position)
            grids |= dict(zip(names, parameters[:4], strict=True))
            for user in quantizers:
                user.replace_all_uses_with(node)
    output = graph.output_node()
    results, nesting = _executorch.flatten(output.args)
    for position, node in enumerate(results):
        if _is(node, "dequantize_per_tensor"):
            results[position] = node.args[0]
            names = grid_method_names(method, "output", position)
            grids |= dict(zip(names, node.args[1:5], strict=True))
    if not grids:
        raise Unsupported(
            f"quantized_io was asked for, but no input or output of {name} is quantized.",
            hint="Leave quantized_io out: this flow keeps the first and last operators in float.",
        )
    output.args = _executorch.unflatten(results, nesting)
    graph.eliminate_dead_code()
    module.recompile()
    return Converted(module, _executorch.unflatten(flat, structure), grids)
