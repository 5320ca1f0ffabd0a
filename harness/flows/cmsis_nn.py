"""The `cmsis-nn` flow: ExecuTorch's Cortex-M backend."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial, update_wrapper
from operator import getitem
from types import MappingProxyType
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

from harness._graphs import operator_name, operator_nodes
from harness.errors import ModelFailure
from harness.flows import _adaptations, _layout
from harness.flows._backend import CpuKernels, FlowParts, Lowering
from harness.flows._bugs_of_cortex_m import BUGS
from harness.flows._flow import Flow, register_flow
from harness.flows._passes import arranged, made_pass, pass_name
from harness.flows._refusals import Refusals, failed_condition
from harness.flows.int8 import Int8

if TYPE_CHECKING:
    from torch.fx import GraphModule, Node

_BACKEND = "executorch.backends.cortex_m"
_LINEAR_KERNEL_SUM = 3


class CortexM(Int8):
    name = "cmsis-nn"
    engine = "CMSIS-NN"
    accelerates = True
    judged_by_lowered_graph = True
    cpu_kernels = CpuKernels(
        cpus="Cortex-M",
        namespace="cortex_m",
        table="backends/cortex_m/ops/operators.yaml",
        archive="cortex_m_kernels",
        vendor_archive="cmsis-nn",
        # No flow emits these experimental kernels, and a runtime may be too old to have them.
        unused=("_nhwc",),
    )
    known_bugs = (*BUGS, *Int8.known_bugs)
    adaptations = (
        *("copies", "in-place", "weights", "padding", "recurrent", "attention", "conv1d"),
        *("transposed-convolutions", "batch-norms", "pools", "shuffles", "broadcasts"),
        *("channels-last", "state", "tables", "int8-types", "clamps", "unused-constants"),
    )
    options = MappingProxyType({"cpu": "cortex-m33", "use_explicit_layout": False, "adapt": False})
    modules = (*Int8.modules, f"{_BACKEND}.quantizer.quantizer")
    # The passes go first: the operators import them, and they the operators.
    operator_modules = MappingProxyType(
        {"cortex_m": (f"{_BACKEND}.passes", f"{_BACKEND}.ops.operators")}
    )
    distribution = "tosa-tools"
    install_hint = "In the harness's checkout, run: pip install '.[cmsis-nn]'"

    def wrong_cpu(self, kernel: str, are_tensors: Sequence[bool], cpu: str) -> str:
        if kernel != "cortex_m::quantized_linear.out" or not are_tensors[_LINEAR_KERNEL_SUM]:
            return ""
        return (
            "was lowered for a CPU with MVE, such as ExecuTorch's default, the Cortex-M55: its "
            "biases are where only that CPU's kernels read them. Lower it with "
            f'target_config=CortexMTargetConfig.from_target_string("{cpu}").'
        )

    def load(self, options: Mapping[str, Any]) -> None:
        super().load(options)
        _target(options)

    def made(self, operators: Sequence[str], delegates: Sequence[str]) -> bool:
        return any(name.startswith("cortex_m::") for name in operators)

    def why_channels_last(self, module: GraphModule, options: Mapping[str, Any]) -> str:
        has_window = any(map(_layout.is_window, operator_nodes(module)))
        if has_window and not options["use_explicit_layout"]:
            return "the Cortex-M backend accelerates convolutions and pools in no other layout"
        return ""

    def is_better_contiguous(self, image: Node) -> bool:
        return _layout.is_better_contiguous(image)

    def pin_layouts(
        self, module: GraphModule, inputs: set[Node], results: set[Node], *, everywhere: bool
    ) -> bool:
        return _layout.pin_layouts(module, inputs, results, everywhere=everywhere)

    def quantizer(self, options: Mapping[str, Any]) -> Any:
        from executorch.backends.cortex_m.quantizer.quantizer import CortexMQuantizer

        return CortexMQuantizer(**_layout_keyword(options))

    def to_edge(self, lowering: Lowering) -> Any:
        from executorch import exir
        from executorch.backends.cortex_m.edge_compile_config import cortex_m_edge_compile_config
        from executorch.backends.cortex_m.passes.cortex_m_pass_manager import CortexMPassManager

        from harness.flows._layout_pass import ChooseLayoutsPass

        options, config = lowering.flow.options, cortex_m_edge_compile_config()
        target = _target(options)
        edge = exir.to_edge(lowering.programs, compile_config=config, **lowering.edge_keywords)
        for method in lowering.programs:
            manager = CortexMPassManager(
                edge.exported_program(method), target_config=target, **_layout_keyword(options)
            )
            adapting = _adaptations.edge_passes(lowering.flow.adaptations, lowering.adapted)
            adapted = arranged(manager.passes, adapting, lambda each: each)
            manager.passes = _with_passes(adapted, lowering.flow, target)
            if lowering.chooses_layouts or adapting:
                manager.passes.append(ChooseLayoutsPass)
            edge._edge_programs[method] = manager.transform()
        return lowering.with_passes_and_partitioners(edge, target_config=target)

    def pass_classes(self, options: Mapping[str, Any]) -> Sequence[type]:
        from executorch.backends.cortex_m.passes.cortex_m_pass_manager import CortexMPassManager

        manager = CortexMPassManager(None, **_layout_keyword(options))
        return [*manager.pass_list_transform_for_annotation, *manager.passes]

    def kept_whole(self) -> Sequence[Any]:
        from executorch.backends.cortex_m.edge_compile_config import cortex_m_edge_compile_config

        return list(cortex_m_edge_compile_config().preserve_ops)

    def placing_rewrites(self, flow: FlowParts) -> AbstractContextManager[object]:
        from executorch.backends.cortex_m.passes.cortex_m_pass_manager import CortexMPassManager

        name = "pass_list_transform_for_annotation"
        passes = _with_passes(getattr(CortexMPassManager, name), flow, _target(flow.options))
        return patch.object(CortexMPassManager, name, passes)

    def computing(self, operator: Callable[..., Any]) -> Callable[..., Any]:
        if (name := operator_name(operator)).startswith("aten::max_pool2d"):
            return update_wrapper(partial(_pooled_contiguous, operator), operator, ["_schema"], ())
        if name == "cortex_m::quantized_activation":
            return partial(_keeping_layout, operator)
        is_convolution = re.match(r"cortex_m::quantized_(depthwise_)?conv2d", name)
        return partial(_without_dilation, operator) if is_convolution else operator

    @contextmanager
    def hearing_refusals(self) -> Iterator[Refusals]:
        from executorch.backends.cortex_m.quantizer_reporter import QuantizerReporter

        reject, accept = QuantizerReporter.report_reject, QuantizerReporter.report_accept
        no_pattern = "The quantizer has no pattern for it in CORTEX_M_QUANTIZER_SUPPORT_DICT."

        def rejecting(reporter: Any, quantizer: Any, pattern: list[Node], reason: str) -> None:
            refusals.otherwise = no_pattern
            if "already quantized" not in reason:
                detail = _failed_check(quantizer, pattern)
                refusals.add(pattern, f"The quantizer says: {reason.rstrip('.')}. {detail}".strip())
            reject(reporter, quantizer, pattern, reason)

        def accepting(reporter: Any, quantizer: Any, pattern: list[Node]) -> None:
            refusals.otherwise = no_pattern
            reason = "It was quantized, but no pass of the backend has a cortex_m kernel for it."
            refusals.add(pattern, reason, replace=True)
            accept(reporter, quantizer, pattern)

        with (
            super().hearing_refusals() as refusals,
            patch.object(QuantizerReporter, "report_reject", rejecting),
            patch.object(QuantizerReporter, "report_accept", accepting),
        ):
            yield refusals

    def operator_of(self, node: Node, passes: Sequence[str]) -> Callable[..., Any]:
        """Returns what computes a node between two of the backend's passes.

        At that point an ATen operator takes and returns integers, and has their quantization
        parameters in its metadata.
        """
        operator, name = super().operator_of(node, passes), operator_name(node.target)
        quantizations = node.meta.get("input_qparams") or {}, node.meta.get("output_qparams") or {}
        # These passes leave an operator that works on the integers as they are.
        is_final = "AtenToCortexMPass" in passes or (
            "QuantizedClampActivationPass" in passes and name == "aten::clamp"
        )
        # A split keeps the quantization parameters of its parts on their getitem nodes.
        if (
            is_final
            or not any(quantizations)
            or not (name.startswith("aten::") or operator is getitem)
        ):
            return operator
        return lambda *args, **kwargs: _between_quantizations(
            operator, *quantizations, args, kwargs
        )


def _with_passes(own: Sequence[Any], flow: FlowParts, target: Any) -> list[Any]:
    """Places the flow's passes in a list of the backend's.

    Such a list holds classes, which the backend instantiates in turn, so each of the flow's passes
    is wrapped in a class.
    """

    def as_class(given: Any) -> type:
        def make(_: type, exported_program: Any = None) -> Any:
            offered = {} if exported_program is None else {"exported_program": exported_program}
            return made_pass(given, flow.name, **offered, target_config=target)

        return type(pass_name(given), (), {"__new__": make})

    return arranged(own, flow.passes, as_class)


def _without_dilation(convolution: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Runs a dilated convolution as a plain one with zeros between the weights.

    PyTorch cannot dilate a convolution of integers.
    """
    image, weight, bias, stride, padding, (down, across), *rest = args
    count, rows, columns, depth = weight.shape
    spaced = weight.new_zeros(count, (rows - 1) * down + 1, (columns - 1) * across + 1, depth)
    spaced[:, ::down, ::across] = weight
    return convolution(image, spaced, bias, stride, padding, [1, 1], *rest, **kwargs)


def _keeping_layout(elementwise: Callable[..., Any], image: Any, *args: Any, **kwargs: Any) -> Any:
    """The kernel keeps its input's layout, on which a later pad relies. Its reference does not."""
    return image.clone().copy_(elementwise(image, *args, **kwargs))


def _pooled_contiguous(pool: Callable[..., Any], image: Any, *args: Any, **kwargs: Any) -> Any:
    """Pools a contiguous copy, as PyTorch cannot pool channels-last int8 of over 127 pixels."""
    import torch
    from torch.utils._pytree import tree_map

    if image.ndim != 4 or not image.is_contiguous(memory_format=torch.channels_last):
        return pool(image, *args, **kwargs)
    results = pool(image.clone(memory_format=torch.contiguous_format), *args, **kwargs)
    return tree_map(lambda each: each.contiguous(memory_format=torch.channels_last), results)


def _failed_check(quantizer: Any, pattern: list[Node]) -> str:
    checks = getattr(getattr(quantizer, "pattern_matcher", None), "support_dict", {})
    if (check := checks.get(tuple(node.target for node in pattern))) is None:
        return ""
    return failed_condition(partial(check.check_pattern, pattern)) or failed_condition(
        partial(check.check_quantization_config, pattern, quantizer.quantization_config)
    )


def _between_quantizations(
    operator: Any, inputs: Any, outputs: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    import torch

    def real(value: Any, quantization: Any) -> Any:
        if isinstance(value, list | tuple):
            return [real(each, quantization) for each in value]
        if quantization is None or not isinstance(value, torch.Tensor) or value.is_floating_point():
            return value
        shape = [
            -1 if quantization.per_channel and d == quantization.axis else 1
            for d in range(value.ndim)
        ]
        scale, zero = (
            torch.as_tensor(x).reshape(shape) for x in (quantization.scale, quantization.zp)
        )
        return (value.float() - zero.float()) * scale.float()

    result = operator(*(real(x, inputs.get(i)) for i, x in enumerate(args)), **kwargs)
    # Before they are fused, an operator and its activation each have their own quantization.
    if not (outputs and isinstance(result, torch.Tensor) and result.is_floating_point()):
        return result
    quantization = outputs[0]
    return (
        (result / quantization.scale)
        .round()
        .add(quantization.zp)
        .clamp(quantization.qmin, quantization.qmax)
        .to(quantization.dtype)
    )


def _layout_keyword(options: Mapping[str, Any]) -> dict[str, bool]:
    return {"use_explicit_layout": True} if options["use_explicit_layout"] else {}


def _target(options: Mapping[str, Any]) -> Any:
    from executorch.backends.cortex_m.target_config import CortexMTargetConfig

    try:
        return CortexMTargetConfig.from_target_string(options["cpu"])
    except ValueError as error:
        raise ModelFailure(str(error), hint="Correct cpu=, or the board's cpu.") from error


register_flow(Flow("cmsis-nn", base=CortexM()))
