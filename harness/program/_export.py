"""Takes a private copy of a model and its inputs, and exports it."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from harness.errors import HarnessError, ModelFailure, Unsupported
from harness.program import _executorch
from harness.program._notes import MethodNotes, Origin
from harness.program._request import Options
from harness.program._tensors import Sample, is_tensor, to_torch

CHANNELS_LAST = (0, 2, 3, 1)

_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
_NOT_THE_MODEL = (str(Path(torch.__file__).parent) + "/", str(Path(__file__).parent) + "/", "<")


@dataclass(frozen=True)
class Source:
    """All that a compilation depends on. Nothing in it is shared with the caller, or changes."""

    name: str
    model: torch.nn.Module
    examples: Mapping[str, Sample]
    calibration: Mapping[str, list[Sample]]
    dynamic_shapes: Any
    options: Options

    def fresh(self, method: str) -> torch.nn.Module:
        """A module in its initial state, whose forward is `method`."""
        model = copy_module(self.model)
        return model if method == "forward" else _OtherMethod(model, method)

    def shapes_of(self, method: str) -> Any:
        return self.dynamic_shapes if method == "forward" else None


class _OtherMethod(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, method: str) -> None:
        super().__init__()
        self.hil_model = model
        self._method = method

    def forward(self, *inputs: Any) -> Any:
        return getattr(self.hil_model, self._method)(*inputs)


@contextmanager
def attempting(what: str, hint: str) -> Iterator[None]:
    """Turns whatever PyTorch or ExecuTorch raises into one short error, with the cause chained."""
    try:
        with _executorch.quiet(), torch.random.fork_rng(devices=[]):
            yield
    except (HarnessError, MemoryError, OSError):
        raise
    except Exception as error:
        root: BaseException = error
        while isinstance(root.__cause__, Exception):
            root = root.__cause__
        reason = " ".join(str(root).strip().split("\n\n")[0].split())[:600]
        raise Unsupported(f"{what}: {type(root).__name__}: {reason}", hint=hint) from error


def snapshot(
    model: Any,
    name: str | None,
    samples: Mapping[str, list[Sample]],
    calibration: Mapping[str, list[Sample]],
    dynamic_shapes: Any,
    options: Options,
) -> Source:
    if isinstance(model, ExportedProgram):
        model = model.module(check_guards=False)
    if not isinstance(model, torch.nn.Module):
        raise ModelFailure(
            f"The model is a {type(model).__name__}, not a torch.nn.Module.",
            hint="Pass an instance of a module. For a .pte, use read_program or board.run.",
        )
    name = name or type(model).__name__
    for method in samples:
        if not callable(getattr(model, method, None)):
            raise ModelFailure(f"{name} has no method {method!r}.", hint="Correct methods=.")
    with attempting(f"{name} cannot be copied", "Give the module a __deepcopy__."):
        own = copy_module(model)
    # An exported module refuses eval(): its mode is part of its graph.
    with suppress(NotImplementedError):
        own.eval()
    # Else a buffer that is updated from a parameter needs a gradient, and cannot be written again.
    own.requires_grad_(False)
    examples = {method: _normalized(given[0]) for method, given in samples.items()}
    calibrating = {
        method: [_like(sample, examples[method], number) for number, sample in enumerate(given)]
        for method, given in calibration.items()
        if options.flow != "float"
    }
    return Source(name, own, examples, calibrating, dynamic_shapes, options)


def copy_module(model: torch.nn.Module) -> torch.nn.Module:
    # deepcopy refuses a tensor that was computed from a parameter, as weight_norm keeps one.
    computed = {
        id(value): value.detach().clone()
        for module in model.modules()
        for value in vars(module).values()
        if isinstance(value, torch.Tensor) and not value.is_leaf
    }
    return copy.deepcopy(model, computed)


def _normalized(sample: Sample) -> Sample:
    """Dense copies. Only a layout that is channels-last beyond doubt is kept (it is not with one
    channel, and portable kernels then refuse the dim order that such strides give).
    """

    def dense(value: Any) -> Any:
        if not is_tensor(value) and not isinstance(value, np.generic):
            return value
        channels_last = (
            isinstance(value, torch.Tensor)
            and value.is_contiguous(memory_format=torch.channels_last)
            and not value.is_contiguous()
        )
        return to_torch(value, CHANNELS_LAST if channels_last else None)

    flat, structure = _executorch.flatten(sample)
    return _executorch.unflatten([dense(value) for value in flat], structure)


def _like(sample: Sample, example: Sample, number: int) -> Sample:
    """A calibration sample in the structure and layouts of the example."""
    flat, _ = _executorch.flatten(sample)
    patterns, structure = _executorch.flatten(example)
    copies = [to_torch(v) if is_tensor(v) or isinstance(v, np.generic) else v for v in flat]
    if [_kind(value) for value in copies] != [_kind(value) for value in patterns]:
        raise ModelFailure(
            f"Calibration sample {number} has {_kinds(copies)}, and the example has "
            f"{_kinds(patterns)}.",
            hint="Give every sample the same number of inputs, dtypes and dimensions.",
        )
    laid_out = [
        to_torch(value, layout_of(pattern)) if is_tensor(value) else value
        for value, pattern in zip(copies, patterns, strict=True)
    ]
    return _executorch.unflatten(laid_out, structure)


def _kind(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return f"{value.ndim}-D {str(value.dtype).removeprefix('torch.')}"
    return type(value).__name__


def _kinds(values: list[Any]) -> str:
    return f"({', '.join(map(_kind, values))})"


def layout_of(tensor: torch.Tensor) -> tuple[int, ...] | None:
    """Of a normalized tensor."""
    return None if tensor.is_contiguous() else CHANNELS_LAST


def cloned(sample: Sample) -> Sample:
    flat, structure = _executorch.flatten(sample)
    return _executorch.unflatten([v.clone() if is_tensor(v) else v for v in flat], structure)


def export_methods(source: Source) -> dict[str, ExportedProgram]:
    """Each operator is tagged with its number, which lowering carries to the kernels it becomes."""
    exported = {}
    for method, example in source.examples.items():
        subject = source.name if method == "forward" else f"{source.name}.{method}"
        hint = "Check the inputs against forward(), and try torch.export.export on the model alone."
        with attempting(f"{subject} does not export", hint):
            exported[method] = torch.export.export(
                source.fresh(method), cloned(example), dynamic_shapes=source.shapes_of(method)
            )
        for number, node in enumerate(operator_nodes(exported[method].graph_module)):
            node.meta["custom"] = {**node.meta.get("custom", {}), _executorch.ORIGIN_TAG: number}
    return exported


def operator_nodes(module: GraphModule) -> Iterator[Node]:
    """In program order, with the branches of a condition before the condition itself."""
    for node in module.graph.nodes:
        if node.op == "call_function":
            for used in node.all_input_nodes:
                inner = getattr(module, str(used.target), None) if used.op == "get_attr" else None
                if isinstance(inner, GraphModule):
                    yield from operator_nodes(inner)
            yield node


def describe(exported: ExportedProgram) -> MethodNotes:
    """What the notes take from today's export, so that a cached program has today's lines."""
    origins = [_origin(node) for node in operator_nodes(exported.graph_module)]
    nodes, specs = exported.graph.find_nodes(op="placeholder"), exported.graph_signature.input_specs
    inputs = [
        node.meta.get("val")
        for node, spec in zip(nodes, specs, strict=True)
        if spec.kind.name == "USER_INPUT"
    ]
    ends = [_shapes_at(inputs, exported, end) for end in ("least", "middle", "low", "high")]
    if ends[0] == ends[3]:
        return MethodNotes(origins)
    return MethodNotes(origins, [], ends[0], ends[1:])


def _origin(node: Node) -> Origin:
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    own = [f"{file}:{line}" for file, line in frames if not file.startswith(_NOT_THE_MODEL)]
    return Origin(
        _executorch.operator_name(node.target),
        re.sub(r"^hil_model\.?", "", paths[-1]) if paths else "",
        own[-1] if own else "",
    )


def _shapes_at(inputs: list[Any], exported: ExportedProgram, end: str) -> list[list[int] | None]:
    def size_at(size: int | torch.SymInt) -> int:
        if isinstance(size, int):
            return size
        expression = size.node.expr
        sizes = {}
        for symbol in expression.free_symbols:
            bounds = exported.range_constraints[symbol]
            if not bounds.upper.is_Integer:
                raise Unsupported(
                    "A dynamic dimension has no upper bound, so its memory cannot be planned.",
                    hint="Give every Dim in dynamic_shapes a max, as in Dim('batch', max=8).",
                )
            least, high = int(bounds.lower), int(bounds.upper)
            low = max(least, 1)
            points = {"least": least, "low": low, "middle": (low + high) // 2, "high": high}
            sizes[symbol] = points[end]
        return int(expression.subs(sizes))

    return [list(map(size_at, v.shape)) if isinstance(v, torch.Tensor) else None for v in inputs]
