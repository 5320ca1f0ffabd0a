"""ExecuTorch's `ExportRecipe`, cut in two so that its quantized graph can be a reference."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from harness.errors import ModelFailure

if TYPE_CHECKING:
    from torch.fx import GraphModule

    from harness.flows._backend import Backend, Lowering

_STAGES_BEFORE_LOWERING = ("SOURCE_TRANSFORM", "QUANTIZE", "TORCH_EXPORT")


def require_usable(recipe: Any, flow: str) -> None:
    if not hasattr(recipe, "lowering_recipe"):
        raise ModelFailure(
            f"recipe= of the flow {flow} is a {type(recipe).__name__}.",
            hint="Give an executorch.export.ExportRecipe.",
        )
    if getattr(recipe.quantization_recipe, "is_qat", False):
        raise ModelFailure(
            f"The recipe of the flow {flow} trains the model, which a test does not do.",
            hint="Train it first, and pass what prepare_qat_pt2e returned as the model.",
        )
    if getattr(recipe.quantization_recipe, "ao_quantization_configs", None):
        raise ModelFailure(
            f"The recipe of the flow {flow} uses torchao's quantize_, which no board can run.",
            hint="Give its QuantizationRecipe PT2E quantizers instead.",
        )


def quantizes(recipe: Any) -> bool:
    return bool(recipe and recipe.quantization_recipe and recipe.quantization_recipe.quantizers)


def quantize(
    recipe: Any,
    backend: Backend,
    module: GraphModule,
    calibrate: Callable[[GraphModule], None],
    convert: Callable[[GraphModule], Any],
) -> Any:
    from torchao.quantization.pt2e.quantizer import ComposableQuantizer

    wanted = recipe.quantization_recipe

    def after(passes: str, graph: Any) -> Any:
        for each in getattr(wanted, passes, None) or ():
            graph = each(graph)
        return graph

    quantizer = ComposableQuantizer(list(wanted.quantizers))
    prepared = backend.prepare(after("pre_prepare_passes", module), quantizer)
    prepared = after("post_prepare_passes", prepared)
    if own_samples := getattr(wanted, "calibration_inputs_fn", None):
        for sample in own_samples():
            prepared(*sample)
    else:
        calibrate(prepared)
    return after("post_convert_passes", convert(after("pre_convert_passes", prepared)))


def lower(recipe: Any, lowering: Lowering) -> Any:
    from executorch.export import export

    programs = dict(lowering.programs)
    for each in getattr(recipe, "aten_transform_passes", None) or ():
        programs = {method: each(method, program) for method, program in programs.items()}
    stages = [s for s in recipe.pipeline_stages or () if s.name not in _STAGES_BEFORE_LOWERING]
    rest = replace(recipe, quantization_recipe=None, pipeline_stages=stages or None)
    session = export(programs, export_recipe=rest, **lowering.edge_keywords)
    return session.get_executorch_program_manager()
