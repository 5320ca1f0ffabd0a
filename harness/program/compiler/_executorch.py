"""The names of ExecuTorch's core that are private or differ between releases.

ExecuTorch takes seconds to import, so each function imports what it needs and a cached program
imports none of it.
"""

from __future__ import annotations

import copy
import io
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple
from unittest.mock import patch

from harness._graphs import flatten, import_compiler, unflatten
from harness.flows import Backend, built_in_flows, pass_name

if TYPE_CHECKING:
    from torch.export import ExportedProgram
    from torch.fx import Node


def kernel_signature(operator: str, schema_text: str) -> tuple[str, tuple[str, ...], bool]:
    """The C++ return and parameter types that ExecuTorch's code generator gave a kernel, and
    whether it returns a value. Without `schema_text`, the operator is one of PyTorch's own.
    """
    import_compiler(("executorch.codegen.api.et_cpp",), Backend.install_hint)
    import torch
    from executorch.codegen.api import et_cpp
    from torchgen import local, model

    name, _, overload = operator.partition(".")
    text = schema_text or str(torch._C._get_schema(name, overload))
    schema = model.FunctionSchema.parse(re.sub(r"^\w+::", "", text))
    with local.parametrize(
        use_const_ref_for_mutable_tensors=False, use_ilistref_for_tensor_lists=False
    ):
        parameters = tuple(
            et_cpp.argument_type(argument, binds=argument.name).cpp_type()
            for argument in schema.schema_order_arguments()
        )
        returns = et_cpp.returns_type(schema.returns).cpp_type()
    return returns, parameters, bool(schema.returns) and not schema.is_out_fn()


def register_operators(namespace: str) -> None:
    for backend in (flow.backend for flow in built_in_flows()):
        if modules := backend.operator_modules.get(namespace):
            import_compiler(modules, backend.install_hint)


class Delegate(NamedTuple):
    backend: str
    replaced: ExportedProgram
    processed_bytes: bytes


def delegate_of(node: Node) -> Delegate | None:
    """What a node calls, if that is a delegate."""
    if getattr(node.target, "__name__", "") != "executorch_call_delegate":
        return None
    lowered = getattr(node.graph.owning_module, str(node.all_input_nodes[0].target))
    return Delegate(lowered.backend_id, lowered.original_module, bytes(lowered.processed_bytes))


def is_edge_manager(value: object) -> bool:
    return hasattr(value, "to_executorch") and hasattr(value, "exported_program")


def is_executorch_manager(value: object) -> bool:
    return hasattr(value, "executorch_program") and hasattr(value, "exported_program")


def is_manager(value: object) -> bool:
    return is_edge_manager(value) or is_executorch_manager(value)


def drop_tuple_names(program: ExportedProgram) -> None:
    """ExecuTorch cannot serialize a named tuple's type, and a board sees only its members."""

    def plain(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, tuple | list):
            return (tuple if isinstance(value, tuple) else list)(map(plain, value))
        members = flatten(value)[0]
        return value if value == 0 else tuple(members)

    signature: Any = program.module_call_graph[0].signature
    for side in ("in_spec", "out_spec"):
        structure = getattr(signature, side)
        nested = unflatten([0] * structure.num_leaves, structure)
        setattr(signature, side, flatten(plain(nested))[1])


def drop_unused_constants(program: ExportedProgram) -> bool:
    """Passes that lay weights out anew leave the old ones behind. Returns whether any had."""
    from executorch.backends.transforms.utils import delete_constant_placeholder

    signature = program.graph_signature
    written = set(signature.buffers_to_mutate.values())
    held = {spec.arg.name: spec.target for spec in signature.input_specs if spec.target}
    unread = (node for node in program.graph.find_nodes(op="placeholder") if not node.users)
    unused = [node for node in unread if node.name in held and held[node.name] not in written]
    for node in unused:
        delete_constant_placeholder(program, node)
    program.graph_module.recompile()
    return bool(unused)


def to_executorch(edge: Any) -> Any:
    from executorch import exir
    from executorch.exir.passes import MemoryPlanningPass
    from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass

    signatures = [edge.exported_program(method).graph_signature for method in edge.methods]
    stateful = sum(bool(signature.buffers_to_mutate) for signature in signatures)
    config = exir.ExecutorchBackendConfig(
        # Without this pass a buffer that the model writes to starts as whatever the memory held.
        passes=[InitializedMutableBufferPass([""])] if stateful else [],
        memory_planning_pass=MemoryPlanningPass(share_mutable_buffers=stateful > 1),
        extract_delegate_segments=False,
    )
    return edge.to_executorch(config)


@contextmanager
def observing_serialization(observe: Callable[[Any], None]) -> Iterator[None]:
    """Shows `observe` each EdgeProgramManager before its `to_executorch` rewrites the graphs."""
    from executorch.exir import EdgeProgramManager

    serialize = EdgeProgramManager.to_executorch

    def observed(edge: Any, *args: Any, **kwargs: Any) -> Any:
        observe(edge)
        return serialize(edge, *args, **kwargs)

    with patch.object(EdgeProgramManager, "to_executorch", observed):
        yield


def etrecord_bytes(final: Any) -> bytes:
    buffer = io.BytesIO()
    final.get_etrecord().save(buffer)
    return buffer.getvalue()


@contextmanager
def observing_passes(observe: Callable[[str, ExportedProgram], None]) -> Iterator[None]:
    """Runs edge passes one at a time, and shows `observe` the program around each.

    It gets a pass's name with the program after it, and "" with the program before it.
    """
    from executorch.exir.program import _program

    run_all = _program._transform_with_pass_manager

    def one_at_a_time(program: ExportedProgram, manager: Any, *args: Any, **kwargs: Any) -> Any:
        observe("", program)
        for each in list(manager.passes):
            alone = copy.copy(manager)
            alone.passes, alone.constraints = [each], []
            program = run_all(program, alone, *args, **kwargs)
            observe(pass_name(each), program)
        return program

    with patch.object(_program, "_transform_with_pass_manager", one_at_a_time):
        yield
