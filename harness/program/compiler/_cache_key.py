"""The key of a compiled program: graph, weights, calibration, options and the compiler itself."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule

from harness._graphs import operator_name, operator_nodes
from harness.flows import built_in_flows
from harness.program.compiler._compiler_files import compiler_digest
from harness.program.compiler._source import Source
from harness.program.pte import is_tensor, to_numpy
from harness.program.samples import leaves


def program_key(source: Source, exported: Mapping[str, ExportedProgram], tools: str) -> str:
    flow, kernels = source.flow, torch.backends.cpu.get_cpu_capability()
    options = flow.backend.name, sorted(flow.options.items()), source.keeps_layout
    compiler = f"{compiler_digest()} {tools} {kernels}"
    digest = hashlib.sha256(f"{compiler} {options}".encode())
    for method, samples in source.calibration.items():
        digest.update(method.encode())
        for sample in samples:
            digest.update(content_digest(sample).encode())
    for method, program in exported.items():
        text = [method, program.graph_signature, program.range_constraints, program.call_spec]
        digest.update(repr([*map(str, text), *_graph_lines(program.graph_module)]).encode())
        held = sorted({**program.state_dict, **program.constants}.items())
        # Tied weights are stored once, so which tensors share memory matters.
        addresses = [value.data_ptr() if is_tensor(value) else 0 for _, value in held]
        digest.update(repr([addresses.index(address) for address in addresses]).encode())
        digest.update(content_digest(held).encode())
    return digest.hexdigest()


def own_operator(program: ExportedProgram) -> str:
    """The first custom operator, whose Python is in none of the files that the key is made of."""
    known = {"", "aten", "prims"}.union(*(f.backend.operator_modules for f in built_in_flows()))
    names = (operator_name(node.target) for node in operator_nodes(program.graph_module))
    return next((name for name in names if name.partition("::")[0] not in known), "")


def graph_digest(module: GraphModule) -> str:
    return content_digest([list(_graph_lines(module)), sorted(module.state_dict().items())])


def content_digest(values: Any) -> str:
    digest = hashlib.sha256()
    for value in leaves(values):
        if is_tensor(value):
            array = to_numpy(value)
            digest.update(f"{array.dtype.name}{array.shape}".encode() + array.tobytes())
        else:
            digest.update(f"{value!r};".encode())
    return digest.hexdigest()


def _graph_lines(module: GraphModule) -> Iterator[str]:
    for name, inner in module.named_modules():
        if isinstance(inner, GraphModule):
            yield name
            for node in inner.graph.nodes:
                values = [_layout(value) for value in leaves(node.meta.get("val"))]
                target = node.target if isinstance(node.target, str) else _callable(node.target)
                yield f"{node.name} {node.op} {target} {node.args!r} {node.kwargs!r} {values}"


def _callable(target: Any) -> str:
    return f"{getattr(target, '__module__', '')}.{getattr(target, '__name__', target)}"


def _layout(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return f"{value.dtype}{tuple(value.shape)}{value.stride()}"
    return repr(value)
