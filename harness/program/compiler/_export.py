"""Exports the methods of a model, and notes where each operator came from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from harness import _graphs
from harness._system import import_large
from harness.errors import Unsupported
from harness.program.compiler._blame import attempting, users_line
from harness.program.compiler._notes import MethodNotes, OperatorOrigin
from harness.program.compiler._source import Source, cloned, shapes_at
from harness.program.pte import MAX_DIMENSIONS
from harness.program.samples import Signature, value_names

_HINT = "Check the inputs against forward(), and try torch.export.export on the model alone."


def export_methods(source: Source) -> dict[str, ExportedProgram]:
    import_large("torch.export._trace")  # The first export would import it, and slowly.
    exported = {}
    for method, example in source.examples.items():
        subject = source.name if method == "forward" else f"{source.name}.{method}"
        with attempting(f"{subject} does not export", _HINT, "export"):
            exported[method] = source.export(method, source.fresh(method), example)
        tag_origins(exported[method].graph_module)
        _require_few_dimensions(exported[method].graph_module, subject)
    if len(exported) > 1:
        with attempting(f"{source.name} does not run", _HINT, "export"):
            state = written_buffers(source)
        for program in exported.values():
            _declare_state(program, state)
    return exported


def tag_origins(module: GraphModule) -> None:
    """Numbers each operator. Lowering carries that number to the kernels that it becomes."""
    for number, node in enumerate(_graphs.operator_nodes(module)):
        _graphs.tag_origin(node, number, _origin(node))


def describe(exported: ExportedProgram, signature: Signature) -> MethodNotes:
    """What the notes take from today's export, so that a cached program has today's lines."""
    origins = [_origin(node) for node in _graphs.operator_nodes(exported.graph_module)]
    structure = exported.call_spec.out_spec
    returned = _graphs.unflatten([0] * structure.num_leaves, structure)
    names = value_names(returned)
    nodes = enumerate(_graphs.operator_nodes(exported.graph_module))
    unsteady = [number for number, node in nodes if _is_random_or_training(node)]
    notes = MethodNotes(origins, signature=replace(signature, outputs=names), unsteady=unsteady)
    ends = [shapes_at(exported, end) for end in ("least", "middle", "low", "high")]
    return notes if ends[0] == ends[3] else replace(notes, smallest=ends[0], resizes=ends[1:])


def _is_random_or_training(node: Node) -> bool:
    if not _graphs.operator_name(node.target):
        return False
    arguments = _graphs.arguments_of(node)
    if switch := {"train", "training"} & arguments.keys():
        return bool(arguments[switch.pop()] and arguments.get("p") != 0)
    is_seeded = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    return is_seeded and bool(arguments.get("dropout_p", "attention" not in str(node.target)))


def _origin(node: Node) -> OperatorOrigin:
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    line = users_line(node.meta.get("stack_trace") or "")
    return OperatorOrigin(_graphs.operator_name(node.target), paths[-1] if paths else "", line)


def _require_few_dimensions(module: GraphModule, subject: str) -> None:
    for node in _graphs.operator_nodes(module):
        if (rank := getattr(node.meta.get("val"), "ndim", 0)) > MAX_DIMENSIONS:
            raise Unsupported(
                f"In {subject}, {_origin(node)} gives a tensor of {rank} dimensions, and "
                f"ExecuTorch takes {MAX_DIMENSIONS}.",
                hint="Merge some of them.",
            )


def buffer_stamps(module: torch.nn.Module) -> Mapping[str, tuple[int, int]]:
    """A buffer's stamp changes when it is written to or replaced."""
    return {name: (id(b), _graphs.times_written(b)) for name, b in module.named_buffers()}


def written_buffers(source: Source) -> set[str]:
    written = set()
    for method, example in source.examples.items():
        module, sample = source.fresh(method), cloned(example)
        held, before = list(module.buffers()), buffer_stamps(module)
        with torch.no_grad():
            module(*sample, **sample.kwargs)
        written |= {name for name, now in buffer_stamps(module).items() if now != before.get(name)}
        del held  # Kept until here, so that no new buffer could get an old one's id.
    return written


def _declare_state(program: ExportedProgram, state: set[str]) -> None:
    """Makes a method write each shared buffer that it reads, or that would become a constant."""
    graph, buffers = program.graph, program.graph_signature.inputs_to_buffers
    for node in graph.find_nodes(op="placeholder"):
        if node.users and buffers.get(node.name) in state:
            with graph.inserting_before(graph.output_node()):
                same = graph.call_function(torch.ops.aten.clone.default, (node,))
                write = graph.call_function(torch.ops.aten.copy_.default, (node, same))
            same.meta["val"], write.meta["val"] = node.meta["val"].clone(), node.meta["val"]
    program.graph_module.recompile()
