"""From an exported float graph to the graph that is lowered: laid out, and quantized if need be."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule

from harness import _graphs
from harness._graphs import is_conversion, operator_nodes, short_name_of
from harness._text import step
from harness.errors import ModelFailure, Unsupported
from harness.flows import CHANNELS_LAST
from harness.program.compiler._blame import attempting
from harness.program.compiler._layouts import Layouts, choose_layouts
from harness.program.compiler._source import Source, cloned, flat, refilled
from harness.program.compiler._torchao import exporting_one_pattern
from harness.program.pte import quantization_method_names
from harness.program.samples import Sample


@dataclass(frozen=True)
class Quantized:
    module: GraphModule
    example: Sample
    layouts: Layouts
    adaptations: Sequence[str]
    """Those that applied before lowering."""
    quantizations: dict[str, float | int] = field(default_factory=dict)
    """The constant methods that describe its integer inputs and outputs."""
    prepared: GraphModule | None = None
    """The float graph as our samples calibrated it, with its observers."""
    given: GraphModule | None = None
    """The graph as it was given, if the model came already quantized."""


def finish_training(source: Source) -> Source:
    """Converts a model that comes with its observers in place, as it does after QAT."""
    if not isinstance(source.model, GraphModule) or not _graphs.has_observers(source.model):
        return source
    if not source.flow.quantizes:
        raise ModelFailure(
            f"{source.name} was prepared for quantization, and the flow is {source.flow}.",
            hint="Pass the flow whose quantizer prepared it.",
        )
    source.flow.backend.load(source.flow.options)
    from torchao.quantization.pt2e import move_exported_model_to_eval

    hint = "Pass what prepare_qat_pt2e returned, after training it."
    with attempting(f"{source.name} cannot be converted", hint, "quantize"):
        trained = move_exported_model_to_eval(source.model)
        return replace(source, model=source.flow.backend.convert_trained(trained), was_trained=True)


def is_quantized(module: torch.nn.Module) -> bool:
    nodes = operator_nodes(module) if isinstance(module, GraphModule) else ()
    return any(is_conversion(short_name_of(node)) for node in nodes)


def quantize(
    source: Source,
    method: str,
    exported: ExportedProgram,
    observe: Callable[[str, GraphModule], None],
) -> Quantized:
    flow, example, module = source.flow, source.examples[method], callable_graph(exported)
    observe("torch.export", module)
    # The layers of a model that came quantized are tied to their scales.
    adapted = [] if is_quantized(module) else flow.adapt(module, observe)
    layouts = choose_layouts(source, method, module, is_adapted=bool(adapted))
    laid_out = layouts.applied_to(example)
    if adapted or layouts.change(example):
        _graphs.replace_views(module)
        module = callable_graph(source.export(method, module, laid_out))
        observe("the change of layout", module)
    if layouts.is_adaptation:
        adapted.append(CHANNELS_LAST)
    prepared = given = None

    def calibrate(observed: GraphModule) -> None:
        nonlocal prepared
        _calibrate(observed, source.name, source.calibration[method], layouts)
        observe("prepare_pt2e", observed)
        prepared = _twin(observed)

    if flow.quantizes and not is_quantized(module):
        flow, needed = flow.adapt_quantizing(module)
        adapted += needed
        with _graphs.searching_histograms_once(), exporting_one_pattern():
            module = flow.quantize(module, calibrate, adapted)
        _require_finite_scales(module, source.name)
        observe("convert_pt2e", module)
    elif flow.quantizes:
        given = _twin(module)
    quantized = Quantized(module, laid_out, layouts, adapted, prepared=prepared, given=given)
    if flow.options["quantized_io"]:
        return _with_integer_io(quantized, source.name, method)
    return quantized


def _twin(module: GraphModule) -> GraphModule:
    """A copy that shares the tensors and has its own graph, which later steps leave alone."""
    return GraphModule(module, copy.deepcopy(module.graph))


@contextmanager
def restoring_state(module: torch.nn.Module) -> Iterator[None]:
    """Puts the module's buffers back afterwards. Those of its observers are left alone."""
    kept = [
        (buffer, buffer.clone())
        for owner in module.modules()
        if owner is module or not _graphs.has_observers(owner)
        for buffer in owner.buffers(recurse=False)
    ]
    try:
        yield
    finally:
        with torch.no_grad():
            for buffer, content in kept:
                buffer.copy_(content)


@_graphs.quiet()
def callable_graph(exported: ExportedProgram) -> GraphModule:
    module = exported.module(check_guards=False)
    assert isinstance(module, GraphModule)
    return module


def _calibrate(
    prepared: GraphModule, name: str, samples: Sequence[Sample], layouts: Layouts
) -> None:
    hint = "Give it finite samples, in the shapes that the model was exported for."
    with (
        attempting(f"{name} cannot be calibrated", hint, "quantize"),
        step("calibrate", name, quiet=True) as advance,
        torch.no_grad(),
        restoring_state(prepared),
    ):
        for done, given in enumerate(samples, 1):
            sample = cloned(layouts.applied_to(given))
            prepared(*sample, **sample.kwargs)
            advance(done / len(samples))


def _require_finite_scales(module: GraphModule, name: str) -> None:
    for node in operator_nodes(module):
        scale = node.args[1] if short_name_of(node) == "quantize_per_tensor" else None
        if isinstance(scale, float) and not math.isfinite(scale):
            tensor = node.all_input_nodes[0]
            raise Unsupported(
                f"{name} cannot be calibrated: {_graphs.origin_text(tensor) or tensor} has NaN or "
                "infinite values.",
                hint="Give it samples that stay finite, or test it in the float flow.",
            )


def _with_integer_io(quantized: Quantized, name: str, method: str) -> Quantized:
    """Removes the quantize after each input and the dequantize before each output.

    ExecuTorch's own passes do that to the edge program, which would leave the quantized graph,
    the reference, with other inputs and outputs than the program's.
    """
    graph = quantized.module.graph
    quantizations: dict[str, float | int] = {}
    inputs = flat(quantized.example)
    for position, node in enumerate(graph.find_nodes(op="placeholder")):
        users = [user for user in node.users if short_name_of(user) != "sym_size"]
        quantizers: list[Any] = [u for u in users if short_name_of(u) == "quantize_per_tensor"]
        if users == quantizers and len({user.args[1:] for user in quantizers}) == 1:
            parameters = quantizers[0].args[1:]
            steps = quantizers[0].target(inputs[position], *parameters)
            inputs[position] = torch.empty_like(inputs[position], dtype=steps.dtype).copy_(steps)
            names = quantization_method_names(method, "input", position)
            quantizations |= dict(zip(names, parameters[:4], strict=True))
            for user in quantizers:
                user.replace_all_uses_with(node)
    output = graph.output_node()
    results, nesting = _graphs.flatten(output.args)
    for position, node in enumerate(results):
        if short_name_of(node) == "dequantize_per_tensor":
            results[position] = node.args[0]
            names = quantization_method_names(method, "output", position)
            quantizations |= dict(zip(names, node.args[1:5], strict=True))
    if not quantizations:
        raise Unsupported(
            f"quantized_io was asked for, but no input or output of {name} is quantized.",
            hint="Leave quantized_io out: this flow keeps the first and last operators in float.",
        )
    output.args = _graphs.unflatten(results, nesting)
    graph.eliminate_dead_code()
    quantized.module.recompile()
    return replace(
        quantized, example=refilled(quantized.example, inputs), quantizations=quantizations
    )
