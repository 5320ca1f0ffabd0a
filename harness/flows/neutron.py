"""The `neutron` flow: NXP's quantizer, partitioner and compiler for the NPU of the i.MX RT700."""

from __future__ import annotations

import importlib
import importlib.metadata
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

from harness._graphs import (
    is_conversion,
    operator_name,
    operator_nodes,
    short_name_of,
)
from harness.errors import BenchFault, ModelFailure
from harness.flows._backend import Compiler, FlowParts, Lowering, ShapeAndOrder
from harness.flows._bugs_of_neutron import BUGS
from harness.flows._flow import Flow, register_flow
from harness.flows._neutron_compiler import (
    TARGET,
    compile_layers,
    keeping_partitions,
    partition_class,
)
from harness.flows._neutron_driver import WithNeutronDriver
from harness.flows._neutron_partitioner import keeping_origins, keeping_partitioner, named_nodes
from harness.flows._partition import CompiledLayers, Partition
from harness.flows._passes import Placed, arranged, made_pass
from harness.flows._refusals import Refusals, failed_condition
from harness.flows.cmsis_nn import CortexM
from harness.flows.int8 import Int8

if TYPE_CHECKING:
    from torch.export import ExportedProgram
    from torch.fx import GraphModule, Node

_SDK = "eiq_neutron_sdk"
_DAY = 86_400
_FALLBACK = CortexM()
# A stand-in for the compiler writes this where the microcode would be.
_STAND_IN_MICROCODE = b"NOT NEUTRON MICROCODE"
_COMPUTED_CHANNELS_LAST = {
    *("conv2d", "conv_transpose2d", "convolution", "max_pool2d", "max_pool2d_with_indices"),
    *("avg_pool2d", "adaptive_avg_pool2d", "upsample_nearest2d", "upsample_bilinear2d"),
}
_CONVERSIONS = "quantized_decomposed"
_KEPT_ON_CPU = "keep_on_cpu names it."
_LEFT_OUT_OF_PARTITION = (
    "Its converter supports it, but validate_partitioning_result refused its partition: one of "
    "no-ops alone, or one that supports_partitioning_result rejects."
)
# Passed on to generate_neutron_compile_spec under these names.
_COMPILE_OPTIONS = {
    "fetch_constants_to_sram": False,
    "use_neutron_for_format_conversion": True,
    "dump_kernel_selection_code": False,
}


class Neutron(WithNeutronDriver, Int8):
    name = "neutron"
    engine = "NPU"
    accelerates = True
    known_bugs = (*BUGS, *Int8.known_bugs)
    delegate = "NeutronBackend"
    judged_by_lowered_graph = True
    channels_last_is_optional = True
    adaptations = (
        *("copies", "in-place", "weights", "padding", "recurrent", "attention", "batch-norms"),
        *("pools", "views", "shuffles", "slices", "activations", "shared-pools", "integer-inputs"),
        *("products", "kept-scales", "state", "unused-constants"),
    )
    options = MappingProxyType(
        {
            **{"adapt": False, "delegate": True, "keep_on_cpu": (), "npu_profiling": False},
            **{"intermediates_dir": None, "allow_no_op_partitions": False},
            "compiler_timeout": 300,
            "fallback": None,
            **_COMPILE_OPTIONS,
        }
    )
    modules = (
        *Int8.modules,
        "executorch.backends.nxp.quantizer.neutron_quantizer",
        "executorch.backends.nxp.neutron_partitioner",
    )
    distribution = "eiq-neutron-sdk"
    install_hint = (
        "Install NXP's eIQ Neutron SDK (the eiq_neutron_sdk Python package) into this environment, "
        "as examples/nxp/setup.sh in ExecuTorch's repository does, in the release that the "
        "firmware's driver comes from. Or choose another flow with --flow."
    )

    def compiler(self, options: Mapping[str, Any]) -> Compiler:
        try:
            sdk = importlib.import_module(_SDK)
        except ImportError as error:
            raise BenchFault(
                f"The neutron flow needs the eIQ Neutron SDK, which cannot be imported: {error}.",
                hint=self.install_hint,
            ) from error
        version, genuine = getattr(sdk, "__version__", ""), not getattr(sdk, "IS_STAND_IN", False)
        with suppress(importlib.metadata.PackageNotFoundError):
            version = importlib.metadata.version(_SDK) if genuine else version
        if not version:
            raise BenchFault(
                f"The eIQ Neutron SDK at {sdk.__file__} has no version to compare with the "
                "driver's.",
                hint=self.install_hint,
            )
        writes = bool(options["intermediates_dir"] or options["dump_kernel_selection_code"])
        return Compiler({"neutron_compiler": str(version)}, genuine, writes)

    def load(self, options: Mapping[str, Any]) -> None:
        super().load(options)
        partition_class()
        if options["fallback"] == _FALLBACK.name:
            _FALLBACK.load(_FALLBACK.options)
        elif options["fallback"] is not None:
            raise ModelFailure(
                f"The option fallback is {options['fallback']!r}.",
                hint=f'Give "{_FALLBACK.name}", or leave it out for portable kernels.',
            )
        if not all(isinstance(name, str) for name in options["keep_on_cpu"]):
            raise ModelFailure(
                f"The option keep_on_cpu is {options['keep_on_cpu']!r}.",
                hint='Give the names of layers or operators, such as ["head.fc", "softmax"].',
            )
        if (
            type(seconds := options["compiler_timeout"]) not in (int, float)
            or not 0 < seconds <= _DAY
        ):
            raise ModelFailure(
                f"The option compiler_timeout is {seconds!r}.",
                hint=f"Give a number of seconds, up to {_DAY:,}.",
            )
        if (folder := options["intermediates_dir"]) is not None:
            try:
                Path(folder).mkdir(parents=True, exist_ok=True)
            except (OSError, TypeError) as error:
                raise ModelFailure(
                    f"The option intermediates_dir is {folder!r}: {error}.",
                    hint="Give the path of a folder that can be written to.",
                ) from error

    def options_for(self, weights: str) -> Mapping[str, Any]:
        return {"fetch_constants_to_sram": weights == "flash"}

    def made(self, operators: Sequence[str], delegates: Sequence[str]) -> bool:
        return self.delegate in delegates

    def is_from_stand_in(self, pte: bytes) -> bool:
        return _STAND_IN_MICROCODE in pte

    def accelerates_with(self, options: Mapping[str, Any]) -> bool:
        return bool(options["delegate"])

    def why_channels_last(self, module: GraphModule, options: Mapping[str, Any]) -> str:
        nodes = list(operator_nodes(module))
        names = set(map(short_name_of, nodes))
        is_kept = any(named_nodes(nodes, options["keep_on_cpu"]).values())
        may_be_whole = options["fallback"] or (options["delegate"] and not is_kept)
        inputs = (node.meta.get("val") for node in module.graph.find_nodes(op="placeholder"))
        images = [each.shape for each in inputs if getattr(each, "ndim", 0) == 4]
        has_channels = all(shape[1] != 1 for shape in images)
        if may_be_whole and has_channels and names & _COMPUTED_CHANNELS_LAST:
            return "the NPU computes that way, and would otherwise transpose inputs and outputs"
        return ""

    def keeps_channels_last(
        self, operators: Sequence[str], delegated: Sequence[ShapeAndOrder]
    ) -> bool:
        # Several portable kernels ignore the dim order, and NXP's docs warn of that too.
        # The fallback uses a Cortex-M kernel only in a layout that it takes.
        computing = [name for name in operators if not is_conversion(name)]
        is_whole = bool(delegated or computing) and all(
            x.startswith("cortex_m::") for x in computing
        )
        return is_whole and all(_runtime_takes(*each) for each in delegated)

    def quantizer(self, options: Mapping[str, Any]) -> Any:
        from executorch.backends.nxp.quantizer.neutron_quantizer import NeutronQuantizer

        return NeutronQuantizer(_target_spec())

    def prepare(self, module: GraphModule, quantizer: Any) -> Any:
        from executorch.backends.nxp.quantizer import utils

        # Only strict export records this. Without it, 1.5's quantizer silently skips the node.
        for node in module.graph.nodes:
            if node.op == "call_function":
                node.meta.setdefault("source_fn_stack", [(node.name, node.target)])
        with keeping_origins():
            prepared = super().prepare(module, quantizer)
        utils._replace_histogram_observers_for_integer_inputs(prepared)
        return prepared

    def convert_trained(self, prepared: GraphModule) -> Any:
        from executorch.backends.nxp.quantizer import utils

        prepared = utils.RemoveSimulatedLinearBatchNormFusionQATPass()(prepared).graph_module
        prepared = utils.FuseBatchNormWithLinearPass()(prepared).graph_module
        fuse = utils.QuantizeFusedConvBnBiasAtenPass(default_zero_bias=False, symmetric_quant=True)
        return fuse(super().convert_trained(prepared)).graph_module

    def to_edge(self, lowering: Lowering) -> Any:
        from executorch import exir
        from executorch.backends.nxp import nxp_backend
        from executorch.backends.nxp.edge_passes import neutron_edge_pass_manager

        options, manager = lowering.flow.options, neutron_edge_pass_manager.NeutronEdgePassManager
        # The flow's own passes come before partitioning, while there is still a graph to change.
        flow = lowering.flow
        make = partial(_made_pass, flow=flow.name)
        last = [make(each) for each in flow.passes if not isinstance(each, Placed)]
        passes = manager()
        passes.passes = [*arranged(passes.passes, flow.passes, make), *last]
        kind = keeping_partitioner(flow, len(lowering.programs))
        partitioners = {
            method: lowering.partitioners()
            or ([_partitioner(kind, program, options)] if options["delegate"] else [])
            for method, program in lowering.programs.items()
        }
        edge = exir.to_edge_transform_and_lower(
            lowering.programs,
            transform_passes=passes,
            partitioner=partitioners,
            compile_config=exir.EdgeCompileConfig(
                _check_ir_validity=False,
                _core_aten_ops_exception_list=nxp_backend.core_aten_ops_exception_list,
            ),
            **lowering.edge_keywords,
        )
        cleanup = arranged([_cleanup_pass()], flow.passes, make)
        # Given none, NXP's manager would run its default passes.
        edge = edge.transform(manager(cleanup)) if cleanup else edge
        if options["fallback"]:
            from harness.flows._neutron_fallback import with_cortex_m_kernels

            for method in lowering.programs:
                edge._edge_programs[method] = with_cortex_m_kernels(edge.exported_program(method))
        return edge

    def computing(self, operator: Callable[..., Any]) -> Callable[..., Any]:
        return _FALLBACK.computing(operator)

    def pass_classes(self, options: Mapping[str, Any]) -> Sequence[type]:
        from executorch.backends.nxp.edge_passes import neutron_edge_pass_manager
        from executorch.backends.nxp.quantizer import neutron_quantizer

        rewrites = neutron_quantizer._get_default_passes(_target_spec())
        edge = neutron_edge_pass_manager.NeutronEdgePassManager().passes
        return [type(inspect.unwrap(each)) for each in (*rewrites, *edge, _cleanup_pass())]

    def kept_whole(self) -> Sequence[Any]:
        return _preserved_operators()

    def placing_rewrites(self, flow: FlowParts) -> AbstractContextManager[object]:
        from executorch.backends.nxp.quantizer import neutron_quantizer

        own, make = neutron_quantizer._get_default_passes, partial(_made_pass, flow=flow.name)
        return patch.object(
            neutron_quantizer,
            "_get_default_passes",
            lambda *args, **kwargs: arranged(own(*args, **kwargs), flow.passes, make),
        )

    def keeping_partitions(
        self, options: Mapping[str, Any]
    ) -> AbstractContextManager[Mapping[bytes, Partition]]:
        return keeping_partitions(options["compiler_timeout"])

    def compile_layers(
        self, partition: Partition, specs: Mapping[str, bytes], options: Mapping[str, Any]
    ) -> CompiledLayers:
        self.load(options)
        assert isinstance(partition, partition_class())
        return compile_layers(partition, specs, options["compiler_timeout"])

    @contextmanager
    def hearing_refusals(self) -> Iterator[Refusals]:
        from executorch.backends.nxp.neutron_partitioner import NeutronSupportedOperators

        is_supported = NeutronSupportedOperators._is_node_supported_compute

        def judging(support: Any, node: Node) -> bool:
            if is_supported(support, node):
                refusals.add([node], _LEFT_OUT_OF_PARTITION)
                return True
            if node.op == "call_function" and (reason := _why_unsupported(support, node)):
                refusals.add([node], reason, replace=reason != _KEPT_ON_CPU)
            return False

        with (
            super().hearing_refusals() as refusals,
            patch.object(NeutronSupportedOperators, "_is_node_supported_compute", judging),
        ):
            yield refusals

    def restored_partition(self, files: Mapping[str, bytes]) -> Partition:
        return partition_class().restored(files)


def _cleanup_pass() -> Any:
    """Returns NXP's pass that removes spare quantize and dequantize pairs after partitioning."""
    from executorch.backends.nxp.edge_passes import remove_additional_quantize_dequantize_nodes_pass

    return remove_additional_quantize_dequantize_nodes_pass.RemoveAdditionalQDQClustersPass()


def _preserved_operators() -> list[Any]:
    import torch
    from executorch.backends.nxp import nxp_backend

    aten = torch.ops.aten
    in_1_5 = [aten.prelu.default, aten.pad.default, aten.hardswish.default]
    return list(getattr(nxp_backend, "default_preserve_ops", in_1_5))


def _target_spec() -> Any:
    from executorch.backends.nxp.backend.neutron_target_spec import NeutronTargetSpec

    return NeutronTargetSpec(TARGET)


def _made_pass(given: Any, flow: str) -> Any:
    # NXP's managers are made before there is a program.
    return made_pass(given, flow, neutron_target_spec=_target_spec(), exported_program=None)


def _why_unsupported(support: Any, node: Node) -> str:
    from executorch.backends.nxp.neutron_partitioner import NXP_DO_NOT_DELEGATE, supported_ops

    if not (name := operator_name(node.target)) or is_conversion(name):
        return ""
    if node.meta.get(NXP_DO_NOT_DELEGATE):
        return _KEPT_ON_CPU
    if (converter := supported_ops.get(node.target)) is None:
        return f"The partitioner has no converter for {name} in supported_ops."
    if "cluster" not in node.meta:
        beside = (operator_name(each.target) for each in (*node.all_input_nodes, *node.users))
        if other := [x for x in beside if is_conversion(x) and not x.startswith(_CONVERSIONS)]:
            return (
                f"A pass before the partitioner put {other[0]} beside it, and the partitioner "
                f"knows only the conversions of {_CONVERSIONS}. For Cortex-M kernels around the "
                'NPU, give fallback="cmsis-nn" in place of that pass.'
            )
        if _was_quantized(node):
            return "It was quantized, but after the edge passes it is in no QDQ cluster."
        return "NeutronQuantizer left it in float, so it is in no QDQ cluster."
    limits = support.neutron_target_spec, support.parameters_mapping
    check = partial(converter.is_supported, node, *limits, support.custom_delegation_options)
    return f"Its converter does not support it. {failed_condition(check)}".strip()


def _was_quantized(node: Node) -> bool:
    return bool(getattr(node.meta.get("quantization_annotation"), "_annotated", False))


def _runtime_takes(shape: Sequence[int], dim_order: Sequence[int]) -> bool:
    """Whether NeutronBackend.cpp accepts this dim order.

    It refuses the unusual orders that dimensions of size 1 can lead to.
    """
    is_contiguous = list(dim_order) == sorted(dim_order)
    return is_contiguous or (tuple(dim_order) == (0, 2, 3, 1) and shape[1] != 1)


def _partitioner(kind: Any, program: ExportedProgram, options: Mapping[str, Any]) -> Any:
    from executorch.backends.nxp import nxp_backend

    folder = options["intermediates_dir"]
    return kind(
        nxp_backend.generate_neutron_compile_spec(
            TARGET,
            intermediates_dir=None if folder is None else str(folder),
            use_profiling=options["npu_profiling"],
            **{name: bool(options[name]) for name in _COMPILE_OPTIONS},
        ),
        _target_spec(),
        nxp_backend.CustomDelegationOptions(options["allow_no_op_partitions"]),
        post_quantization_state_dict=dict(program.state_dict),
        preserve_ops=_preserved_operators(),
    )


register_flow(Flow("neutron", base=Neutron()))
