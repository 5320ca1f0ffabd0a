"""Every name of ExecuTorch, torchao or PyTorch that is private or differs between releases.

ExecuTorch takes seconds to import, so each function imports what it needs and a cached program
imports none of it.
"""

from __future__ import annotations

import importlib
import importlib.metadata
import importlib.util
import io
import logging
import os
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from typing import Any
from unittest.mock import patch

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.utils import _pytree

from harness.errors import BenchFault, ModelFailure
from harness.program._names import is_conversion, short_name
from harness.program._request import Options

NEUTRON_TARGET = "imxrt700"
# A key in node.meta["custom"], which export and the passes copy to the nodes they derive.
ORIGIN_TAG = "hil_origin"

_NEUTRON_SDK = "eiq_neutron_sdk"
_NEUTRON_HINT = (
    "Install NXP's eIQ Neutron SDK (the eiq_neutron_sdk Python package) into this environment, as "
    "examples/nxp/setup.sh in ExecuTorch's repository does, in the release that the firmware's "
    "driver comes from. Or choose another flow with --flow."
)
_OPERATOR_MODULES = {
    "quantized_decomposed": ("torchao.quantization.pt2e", "executorch.kernels.quantized"),
    "dim_order_ops": ("executorch.exir.passes.dim_order_ops_registry",),
    "cortex_m": ("executorch.backends.cortex_m.ops.operators",),
}


def flatten(value: Any) -> tuple[list[Any], Any]:
    return _pytree.tree_flatten(value)


def unflatten(values: list[Any], structure: Any) -> tuple[Any, ...]:
    return tuple(_pytree.tree_unflatten(values, structure))


def schema_arguments(operator: Any) -> list[Any]:
    return list(operator._schema.arguments)


def operator_name(target: Any) -> str:
    """As a .pte spells it. Empty for what is no operator, such as getitem."""
    schema = getattr(target, "_schema", None)
    return ".".join(filter(None, (schema.name, schema.overload_name))) if schema else ""


def kernel_signature(operator: str, schema_text: str) -> tuple[str, tuple[str, ...], bool]:
    """The C++ return and parameter types that ExecuTorch's code generator gave a kernel, and
    whether it returns a value. Without `schema_text`, the operator is one of PyTorch's own.
    """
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


def origin_number(node: Node) -> int:
    return int(node.meta.get("custom", {}).get(ORIGIN_TAG, -1))


def delegate_of(node: Node) -> tuple[str, ExportedProgram] | None:
    """The backend that a node calls, and the graph that the call replaced."""
    if getattr(node.target, "__name__", "") != "executorch_call_delegate":
        return None
    lowered = getattr(node.graph.owning_module, str(node.all_input_nodes[0].target))
    return lowered.backend_id, lowered.original_module


@contextmanager
def quiet() -> Iterator[None]:
    """Drops upstream warnings, such as one for each GPU library that torchao cannot load."""
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    # With any handler here, as pytest adds one, PyTorch serializes every graph for its trace log.
    trace_log = logging.getLogger("torch.__trace")
    handlers = trace_log.handlers if os.environ.get("TORCH_TRACE") else []
    try:
        with warnings.catch_warnings(), patch.object(trace_log, "handlers", handlers):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(disabled)


@contextmanager
def listing_operators_once() -> Iterator[None]:
    """PyTorch lists all its composite operators again for each namespace, in every decomposition.

    That is a third of the time of a small lowering, and the list does not change during one.
    """
    from torch._export import utils

    name = "_materialize_cpp_cia_ops"
    original = getattr(utils, name, None)
    with patch.object(utils, name, cache(original)) if original else nullcontext():
        yield


@cache
def register_operators(namespace: str) -> None:
    try:
        with quiet():
            for module in _OPERATOR_MODULES.get(namespace, ()):
                importlib.import_module(module)
    except ImportError as error:
        raise _not_installed(error) from error


def _not_installed(error: ImportError) -> BenchFault:
    extra = "[cmsis-nn]" if "tosa" in str(error) else ""
    return BenchFault(
        f"ExecuTorch's compiler cannot be imported: {error}.",
        hint=f"In the harness's checkout, run: pip install '.{extra}'",
    )


def load_backend(options: Options) -> None:
    """Imports a flow's compiler up front, so that a broken install is not blamed on the model."""
    modules = {
        "cmsis-nn": ["backends.cortex_m.quantizer.quantizer"],
        "neutron": ["backends.nxp.quantizer.neutron_quantizer", "backends.nxp.neutron_partitioner"],
    }
    try:
        with quiet():
            for module in ["exir", *modules.get(options.flow, [])]:
                importlib.import_module(f"executorch.{module}")
    except ImportError as error:
        raise _not_installed(error) from error
    if options.flow != "float":
        register_operators("quantized_decomposed")
    if options.flow == "cmsis-nn":
        _cortex_m_target(options.cpu)


def neutron_compiler() -> tuple[str, bool]:
    """The SDK's version, and whether it is the real one and not a stand-in."""
    try:
        sdk = importlib.import_module(_NEUTRON_SDK)
    except ImportError as error:
        raise BenchFault(
            f"The neutron flow needs the eIQ Neutron SDK, which cannot be imported: {error}.",
            hint=_NEUTRON_HINT,
        ) from error
    if getattr(sdk, "IS_STAND_IN", False):
        return str(sdk.__version__), False
    with suppress(importlib.metadata.PackageNotFoundError):
        return importlib.metadata.version(_NEUTRON_SDK), True
    if version := getattr(sdk, "__version__", ""):
        return str(version), True
    raise BenchFault(
        f"The eIQ Neutron SDK at {sdk.__file__} has no version to compare with the driver's.",
        hint=_NEUTRON_HINT,
    )


def has_observers(module: torch.nn.Module) -> bool:
    return any(hasattr(each, "calculate_qparams") for each in module.modules())


def quantize(
    module: GraphModule, flow: str, quantizer: Any, calibrate: Callable[[GraphModule], None]
) -> Any:
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    if flow == "neutron":
        # Only strict export records this. Without it, 1.5's quantizer silently skips the node.
        for node in module.graph.nodes:
            if node.op == "call_function":
                node.meta.setdefault("source_fn_stack", [(node.name, node.target)])
    prepared = prepare_pt2e(module, quantizer)
    if flow == "neutron":
        from executorch.backends.nxp.quantizer import utils

        utils._replace_histogram_observers_for_integer_inputs(prepared)
    calibrate(prepared)
    return convert_pt2e(prepared)


def convert_trained(prepared: GraphModule, flow: str) -> Any:
    load_backend(Options(flow, cpu="cortex-m33"))
    from torchao.quantization.pt2e import move_exported_model_to_eval
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e

    prepared = move_exported_model_to_eval(prepared)
    if flow != "neutron":
        return convert_pt2e(prepared)
    from executorch.backends.nxp.quantizer import utils

    prepared = utils.RemoveSimulatedLinearBatchNormFusionQATPass()(prepared).graph_module
    prepared = utils.FuseBatchNormWithLinearPass()(prepared).graph_module
    fuse_bias = utils.QuantizeFusedConvBnBiasAtenPass(default_zero_bias=False, symmetric_quant=True)
    return fuse_bias(convert_pt2e(prepared)).graph_module


def cortex_m_quantizer() -> Any:
    from executorch.backends.cortex_m.quantizer.quantizer import CortexMQuantizer

    return CortexMQuantizer()


def neutron_quantizer() -> Any:
    from executorch.backends.nxp.backend.neutron_target_spec import NeutronTargetSpec
    from executorch.backends.nxp.quantizer.neutron_quantizer import NeutronQuantizer

    return NeutronQuantizer(NeutronTargetSpec(NEUTRON_TARGET))


def to_edge(
    programs: dict[str, ExportedProgram],
    options: Options,
    constants: Mapping[str, float | int],
    etrecord: bool,
) -> Any:
    from executorch import exir

    common = {"constant_methods": dict(constants) or None, "generate_etrecord": etrecord}
    if options.flow == "cmsis-nn":
        return _to_cortex_m(programs, options, common)
    if options.flow == "neutron":
        return _to_neutron(programs, options, common)
    # The verifier refuses operators outside Core ATen even where a portable kernel exists.
    config = exir.EdgeCompileConfig(_check_ir_validity=False)
    return exir.to_edge(programs, compile_config=config, **common)


def _cortex_m_target(cpu: str) -> Any:
    from executorch.backends.cortex_m.target_config import CortexMTargetConfig

    try:
        return CortexMTargetConfig.from_target_string(cpu)
    except ValueError as error:
        raise ModelFailure(str(error), hint="Correct cpu=, or the board's cpu.") from error


def _to_cortex_m(
    programs: dict[str, ExportedProgram], options: Options, common: dict[str, Any]
) -> Any:
    from executorch import exir
    from executorch.backends.cortex_m.edge_compile_config import cortex_m_edge_compile_config
    from executorch.backends.cortex_m.passes.cortex_m_pass_manager import CortexMPassManager

    edge = exir.to_edge(programs, compile_config=cortex_m_edge_compile_config(), **common)
    target = _cortex_m_target(options.cpu)
    for method in programs:
        passes = CortexMPassManager(edge.exported_program(method), target_config=target)
        edge._edge_programs[method] = passes.transform()
    return edge


def _to_neutron(
    programs: dict[str, ExportedProgram], options: Options, common: dict[str, Any]
) -> Any:
    from executorch import exir
    from executorch.backends.nxp import nxp_backend
    from executorch.backends.nxp.edge_passes import (
        neutron_edge_pass_manager,
        remove_additional_quantize_dequantize_nodes_pass,
    )

    passes = neutron_edge_pass_manager.NeutronEdgePassManager
    partitioners = {
        method: [_neutron_partitioner(program, options)] if options.delegate else []
        for method, program in programs.items()
    }
    edge = exir.to_edge_transform_and_lower(
        programs,
        transform_passes=passes(),
        partitioner=partitioners,
        compile_config=exir.EdgeCompileConfig(
            _check_ir_validity=False,
            _core_aten_ops_exception_list=nxp_backend.core_aten_ops_exception_list,
        ),
        **common,
    )
    cleanup = remove_additional_quantize_dequantize_nodes_pass.RemoveAdditionalQDQClustersPass()
    return edge.transform(passes([cleanup]))


def _neutron_partitioner(program: ExportedProgram, options: Options) -> Any:
    from executorch.backends.nxp import neutron_partitioner, nxp_backend
    from executorch.backends.nxp.backend.neutron_target_spec import NeutronTargetSpec

    kept = set(map(short_name, options.keep_on_cpu))
    exported = {
        origin_number(node): short_name(operator_name(node.target))
        for node in program.graph.nodes
        if origin_number(node) >= 0 and not is_conversion(operator_name(node.target))
    }

    class KeepingByName(neutron_partitioner.NeutronPartitioner):  # type: ignore[misc]
        """NXP's own option matches parts of node names, so that "add" also keeps addmm."""

        def partition(self, exported_program: ExportedProgram) -> Any:
            for node in exported_program.graph.nodes:
                own = operator_name(node.target)
                names = {short_name(own), exported.get(origin_number(node))}
                if names & kept and not is_conversion(own):
                    node.meta[neutron_partitioner.NXP_DO_NOT_DELEGATE] = True
            return super().partition(exported_program)

    aten = torch.ops.aten
    preserved_in_1_5 = [aten.prelu.default, aten.pad.default, aten.hardswish.default]
    return KeepingByName(
        nxp_backend.generate_neutron_compile_spec(
            NEUTRON_TARGET, use_profiling=options.npu_profiling
        ),
        NeutronTargetSpec(NEUTRON_TARGET),
        post_quantization_state_dict=dict(program.state_dict),
        preserve_ops=getattr(nxp_backend, "default_preserve_ops", preserved_in_1_5),
    )


def edge_module(edge: Any, method: str) -> Any:
    """A copy that can be called. It must be taken before `to_executorch` rewrites the graph."""
    return edge.exported_program(method).module(check_guards=False)


def to_executorch(edge: Any) -> Any:
    from executorch import exir
    from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass

    stateful = any(
        edge.exported_program(method).graph_signature.buffers_to_mutate for method in edge.methods
    )
    # Without this pass a buffer that the model writes to starts as whatever the memory held.
    passes = [InitializedMutableBufferPass([""])] if stateful else []
    config = exir.ExecutorchBackendConfig(passes=passes, extract_delegate_segments=False)
    return edge.to_executorch(config)


def etrecord_bytes(final: Any) -> bytes:
    buffer = io.BytesIO()
    final.get_etrecord().save(buffer)
    return buffer.getvalue()
