"""The `neutron` flow: NXP's quantizer, partitioner and compiler for the NPU of the i.MX RT700."""

from __future__ import annotations

import importlib
import importlib.metadata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from harness._operator_names import is_conversion, short_name
from harness.errors import BenchFault
from harness.flows import Compiler, Flow, Lowering, register_flow
from harness.flows._backend import made_pass
from harness.flows.int8 import Quantized

if TYPE_CHECKING:
    from torch.export import ExportedProgram
    from torch.fx import GraphModule

_TARGET = "imxrt700"
_SDK = "eiq_neutron_sdk"


class Neutron(Quantized):
    name = "neutron"
    engine = "NPU"
    accelerates = True
    delegate = "NeutronBackend"
    options = MappingProxyType({"delegate": True, "keep_on_cpu": (), "npu_profiling": False})
    modules = (
        *Quantized.modules,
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
        if getattr(sdk, "IS_STAND_IN", False):
            return Compiler({"neutron_compiler": str(sdk.__version__)}, genuine=False)
        with suppress(importlib.metadata.PackageNotFoundError):
            return Compiler({"neutron_compiler": importlib.metadata.version(_SDK)})
        if version := getattr(sdk, "__version__", ""):
            return Compiler({"neutron_compiler": str(version)})
        raise BenchFault(
            f"The eIQ Neutron SDK at {sdk.__file__} has no version to compare with the driver's.",
            hint=self.install_hint,
        )

    def made(self, operators: Sequence[str], delegates: Sequence[str]) -> bool:
        return self.delegate in delegates

    def accelerates_with(self, options: Mapping[str, Any]) -> bool:
        return bool(options["delegate"])

    def quantizer(self, options: Mapping[str, Any]) -> Any:
        from executorch.backends.nxp.backend.neutron_target_spec import NeutronTargetSpec
        from executorch.backends.nxp.quantizer.neutron_quantizer import NeutronQuantizer

        return NeutronQuantizer(NeutronTargetSpec(_TARGET))

    def prepare(self, module: GraphModule, quantizer: Any) -> Any:
        from executorch.backends.nxp.quantizer import utils

        # Only strict export records this. Without it, 1.5's quantizer silently skips the node.
        for node in module.graph.nodes:
            if node.op == "call_function":
                node.meta.setdefault("source_fn_stack", [(node.name, node.target)])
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
        from executorch.backends.nxp.edge_passes import (
            neutron_edge_pass_manager,
            remove_additional_quantize_dequantize_nodes_pass,
        )

        options, manager = lowering.flow.options, neutron_edge_pass_manager.NeutronEdgePassManager
        # The flow's own passes come before partitioning, while there is still a graph to change.
        passes = manager()
        for each in lowering.flow.passes:
            passes.add_pass(made_pass(each))
        partitioners = {
            method: lowering.partitioners()
            or ([_partitioner(program, options)] if options["delegate"] else [])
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
        cleanup = remove_additional_quantize_dequantize_nodes_pass.RemoveAdditionalQDQClustersPass()
        return edge.transform(manager([cleanup]))


def _partitioner(program: ExportedProgram, options: Mapping[str, Any]) -> Any:
    import torch
    from executorch.backends.nxp import neutron_partitioner, nxp_backend
    from executorch.backends.nxp.backend.neutron_target_spec import NeutronTargetSpec

    from harness._graphs import operator_name, origin_number, short_name_of

    kept = set(map(short_name, options["keep_on_cpu"]))
    exported = {
        origin_number(node): short_name_of(node)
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
        nxp_backend.generate_neutron_compile_spec(_TARGET, use_profiling=options["npu_profiling"]),
        NeutronTargetSpec(_TARGET),
        post_quantization_state_dict=dict(program.state_dict),
        preserve_ops=getattr(nxp_backend, "default_preserve_ops", preserved_in_1_5),
    )


register_flow(Flow("neutron", base=Neutron()))
