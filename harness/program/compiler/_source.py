"""A private copy of a model and its inputs, with all else that compiling depends on."""

from __future__ import annotations

import copy
import inspect
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch.export import Dim, ExportedProgram

from harness import _graphs
from harness.errors import ModelFailure, Unsupported
from harness.flows import Flow
from harness.program.compiler._blame import attempting
from harness.program.pte import MAX_DIMENSIONS, MAX_TENSOR_BYTES, is_tensor, to_torch
from harness.program.samples import (
    LazySequence,
    Sample,
    Signature,
    StoredSamples,
    keywords_of,
    nesting_of,
)

CHANNELS_LAST = (0, 2, 3, 1)
_QUANTIZED_BY_TORCH_AO = ("torch.ao.nn.quantized", "torch.ao.nn.intrinsic.quantized")

SamplesByMethod = Mapping[str, Sequence[tuple[Any, ...]]]
"""By method."""


def user_inputs(exported: ExportedProgram) -> list[Any]:
    nodes, specs = exported.graph.find_nodes(op="placeholder"), exported.graph_signature.input_specs
    pairs = zip(nodes, specs, strict=True)
    return [node.meta.get("val") for node, spec in pairs if spec.kind.name == "USER_INPUT"]


def declared_dimensions(exported: ExportedProgram) -> list[dict[int, Any]]:
    """What `dynamic_shapes` must say of each input to export it again. Empty if all is static."""
    roots: dict[Any, Any] = {}

    def dimension(size: torch.SymInt) -> Any:
        expression = size.node.expr
        (symbol,) = expression.free_symbols
        least, most = _bounds(exported, symbol)
        root = roots.setdefault(symbol, Dim(f"size_{symbol}", min=least, max=most))
        offset, factor = int(expression.subs(symbol, 0)), int(expression.coeff(symbol))
        scaled = root if factor == 1 else factor * root
        return scaled + offset if offset else scaled

    found = [
        {
            axis: dimension(size)
            for axis, size in enumerate(getattr(value, "shape", ()))
            if isinstance(size, torch.SymInt) and size.node.expr.free_symbols
        }
        for value in user_inputs(exported)
    ]
    return found if any(found) else []


def shapes_at(exported: ExportedProgram, end: str) -> list[list[int] | None]:
    """The inputs' shapes at one point of their ranges: least, low, middle or high."""

    def size_at(size: int | torch.SymInt) -> int:
        if isinstance(size, int):
            return size
        expression = size.node.expr
        sizes = {}
        for symbol in expression.free_symbols:
            least, high = _bounds(exported, symbol)
            low = max(least, 1)
            points = {"least": least, "low": low, "middle": (low + high) // 2, "high": high}
            sizes[symbol] = points[end]
        return int(expression.subs(sizes))

    inputs = user_inputs(exported)
    return [list(map(size_at, v.shape)) if isinstance(v, torch.Tensor) else None for v in inputs]


def _bounds(exported: ExportedProgram, symbol: Any) -> tuple[int, int]:
    bounds = exported.range_constraints[symbol]
    if not bounds.upper.is_Integer:
        raise Unsupported(
            "A dynamic dimension has no upper bound, so its memory cannot be planned.",
            hint="Give every Dim in dynamic_shapes a max, as in Dim('batch', max=8).",
        )
    return int(bounds.lower), int(bounds.upper)


@dataclass(frozen=True)
class Source:
    """All that a compilation depends on. Nothing in it is shared with the caller, or changes."""

    name: str
    model: torch.nn.Module
    flow: Flow
    examples: Mapping[str, Sample]
    signatures: Mapping[str, Signature]
    calibration: Mapping[str, Sequence[Sample]] = field(default_factory=dict)
    keeps_layout: bool = False
    """Whether the flow's own choice of layout is set aside, because it did not work out."""
    was_trained: bool = False
    """Whether it came with fake quantization, and `model` is what that was converted to."""
    dynamic_shapes: Any = None
    dimensions: Sequence[Any] = ()
    """The dynamic dimensions of each input, of a model that came exported."""
    is_cached: bool = True

    def fresh(self, method: str) -> torch.nn.Module:
        """A module in its initial state, whose forward is `method`."""
        model = copy_module(self.model)
        return model if method == "forward" else _OtherMethod(model, method)

    def export(self, method: str, module: torch.nn.Module, example: Sample) -> ExportedProgram:
        example = cloned(example)
        shapes = self.dynamic_shapes if method == "forward" else None
        if method == "forward" and self.dimensions:
            shapes = torch.export.ShapesCollection()  # type: ignore[no-untyped-call]
            for value, dimensions in zip(flat(example), self.dimensions, strict=False):
                if dimensions:
                    shapes[value] = dimensions
        return torch.export.export(module, example.args, example.kwargs, dynamic_shapes=shapes)


class _OtherMethod(torch.nn.Module):
    """Holds the model's own members, so that a buffer has one name in every method."""

    def __init__(self, model: torch.nn.Module, method: str) -> None:
        super().__init__()
        for members in ("_modules", "_parameters", "_buffers", "_non_persistent_buffers_set"):
            vars(self)[members] = vars(model)[members]
        vars(self)["_call"] = getattr(model, method)

    def forward(self, *inputs: Any, **keywords: Any) -> Any:
        return vars(self)["_call"](*inputs, **keywords)


@_graphs.quiet()
def snapshot(
    model: Any,
    name: str | None,
    flow: Flow,
    samples: SamplesByMethod,
    calibration: SamplesByMethod,
    dynamic_shapes: Any = None,
) -> Source:
    dimensions, own_example = [], None
    if isinstance(model, ExportedProgram):
        dimensions = declared_dimensions(model) if dynamic_shapes is None else []
        own_example = model.example_inputs if dimensions else None
        model = model.module(check_guards=False)
    _require_module(model, name := name or type(model).__name__, samples)
    with attempting(f"{name} cannot be copied", "Give the module a __deepcopy__.", "export"):
        own = copy_module(model)
    # An exported module refuses eval(): its mode is part of its graph.
    with suppress(NotImplementedError):
        own.eval()
    # Else a buffer that is updated from a parameter needs a gradient, and cannot be written again.
    own.requires_grad_(False)
    firsts = {method: given[0] for method, given in samples.items()}
    if own_example:
        # A test's own first sample may have a size of one, which export would take as fixed.
        firsts["forward"] = Sample(*own_example[0], **own_example[1])
    examples = {m: _in_parameter_order(getattr(own, m), _normalized(e)) for m, e in firsts.items()}
    signatures = {m: _signature(getattr(own, m), example) for m, example in examples.items()}
    shapes = {"dynamic_shapes": dynamic_shapes, "dimensions": dimensions}
    source = Source(name, own, flow, examples, signatures, **shapes)
    calibrating = {
        method: _all_like(source, method, given)
        for method, given in calibration.items()
        if flow.quantizes
    }
    return replace(source, calibration=calibrating)


def _require_module(model: Any, name: str, samples: SamplesByMethod) -> None:
    if not isinstance(model, torch.nn.Module):
        raise ModelFailure(
            f"The model is a {type(model).__name__}, not a torch.nn.Module.",
            hint="Pass an instance of a module. For a .pte, use read_program or board.run.",
        )
    for path, module in model.named_modules():
        if isinstance(module, torch.jit.ScriptModule):
            raise Unsupported(
                f"{name}{f'.{path}' if path else ''} is TorchScript, which does not export.",
                hint="Pass the nn.Module that was traced or scripted.",
            )
        if type(module).__module__.startswith(_QUANTIZED_BY_TORCH_AO):
            raise Unsupported(
                f"{name}{f'.{path}' if path else ''} was quantized by torch.ao, for whose "
                "operators no board has kernels.",
                hint="Pass the float model, in a flow that quantizes it.",
            ).because(culprit="model", stage="export", layer=path)
    for path, tensor in model.named_parameters():
        if type(tensor).__module__.startswith("torchao"):
            raise Unsupported(
                f"{name}.{path} is a {type(tensor).__name__} from torchao's quantize_, for which "
                "no board has kernels.",
                hint="Pass the float model, in a flow that quantizes it.",
            )
    for method in samples:
        if not callable(getattr(model, method, None)):
            raise ModelFailure(f"{name} has no method {method!r}.", hint="Correct methods=.")


def _in_parameter_order(method: Any, example: Sample) -> Sample:
    """Export orders inputs as the keywords were written, and a later sample may give positions."""
    names = [*inspect.signature(method).parameters, *example.kwargs]
    return Sample(*example, **{n: example.kwargs[n] for n in names if n in example.kwargs})


def _signature(method: Any, example: Sample) -> Signature:
    parameters = inspect.signature(method).parameters.values()
    names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    keywords = {name: nesting_of(value) for name, value in example.kwargs.items()}
    return Signature([nesting_of(value) for value in example], keywords, names)


@_graphs.quiet()
def copy_module(model: torch.nn.Module) -> torch.nn.Module:
    # deepcopy refuses a tensor that was computed from a parameter, as weight_norm keeps one.
    computed = {
        id(value): value.detach().clone()
        for module in model.modules()
        for value in vars(module).values()
        if isinstance(value, torch.Tensor) and not value.is_leaf
    }
    return copy.deepcopy(model, computed)


def flat(sample: tuple[Any, ...]) -> list[Any]:
    return _graphs.flatten((tuple(sample), dict(keywords_of(sample))))[0]


def refilled(pattern: tuple[Any, ...], values: list[Any]) -> Sample:
    """A sample that is nested like `pattern`."""
    structure = _graphs.flatten((tuple(pattern), dict(keywords_of(pattern))))[1]
    arguments, keywords = _graphs.unflatten(values, structure)
    return Sample(*arguments, **keywords)


def cloned(sample: Sample) -> Sample:
    return refilled(sample, [v.clone() if is_tensor(v) else v for v in flat(sample)])


def layout_of(tensor: torch.Tensor) -> tuple[int, ...] | None:
    """The dim order of a tensor whose strides were normalized."""
    return None if tensor.is_contiguous() else CHANNELS_LAST


def _dense(value: Any, layout: tuple[int, ...] | None) -> Any:
    if not is_tensor(value) and not isinstance(value, np.generic):
        return value
    # Before any copy: an expanded tensor can be far larger than the memory it takes.
    size = math.prod(value.shape) * value.dtype.itemsize
    if size > MAX_TENSOR_BYTES or value.ndim > MAX_DIMENSIONS:
        raise ModelFailure(
            f"An input has {size:,} bytes in {value.ndim} dimensions; the limits are "
            f"{MAX_TENSOR_BYTES:,} and ExecuTorch's {MAX_DIMENSIONS}.",
            hint="Test the model at a smaller size, or with fewer dimensions.",
        )
    return to_torch(value, layout if value.ndim == len(CHANNELS_LAST) else None)


def _normalized(sample: tuple[Any, ...]) -> Sample:
    """Dense copies. Only a layout that is channels-last beyond doubt is kept (it is not with one
    channel, and portable kernels then refuse the dim order that such strides give).
    """

    def layout(value: Any) -> tuple[int, ...] | None:
        channels_last = (
            isinstance(value, torch.Tensor)
            and value.is_contiguous(memory_format=torch.channels_last)
            and not value.is_contiguous()
        )
        return CHANNELS_LAST if channels_last else None

    return refilled(sample, [_dense(value, layout(value)) for value in flat(sample)])


def _all_like(source: Source, method: str, samples: Sequence[tuple[Any, ...]]) -> Sequence[Sample]:
    if not isinstance(samples, StoredSamples):
        return [
            like_example(source, method, sample, number) for number, sample in enumerate(samples)
        ]
    rows = {len(value) for value in flat(source.examples[method]) if getattr(value, "ndim", 0)}
    stored = samples.in_batches_of(max(rows)) if len(rows) == 1 and max(rows) > 1 else samples
    return LazySequence(
        len(stored), lambda number: like_example(source, method, stored[number], number)
    )


def like_example(source: Source, method: str, sample: tuple[Any, ...], number: int) -> Sample:
    """A sample in the structure and layouts of the example."""
    example = source.examples[method]
    patterns = flat(example)
    copies = [_dense(value, None) for value in source.signatures[method].bind(sample, method)]
    if [_kind(value) for value in copies] != [_kind(value) for value in patterns]:
        raise ModelFailure(
            f"Calibration sample {number} has {_kinds(copies)}, and the example has "
            f"{_kinds(patterns)}.",
            hint="Give every sample the same number of inputs, dtypes and dimensions.",
        )
    pairs = zip(copies, patterns, strict=True)
    return refilled(example, [_dense(v, layout_of(p)) if is_tensor(v) else v for v, p in pairs])


def _kind(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return f"{value.ndim}-D {str(value.dtype).removeprefix('torch.')}"
    return type(value).__name__


def _kinds(values: list[Any]) -> str:
    return f"({', '.join(map(_kind, values))})"
