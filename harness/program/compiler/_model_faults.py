"""Why a model could not be quantized: its NaN, a computed weight, or a rewrite that broke it."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import torch
from torch.fx import GraphModule, Interpreter, Node
from torch.nn.utils import parametrize, prune

from harness._graphs import flatten, origin_fields, repeatably
from harness.errors import Unsupported
from harness.program.compiler._export import export_methods
from harness.program.compiler._notes import OperatorOrigin
from harness.program.compiler._quantize import quantize
from harness.program.compiler._source import Source, cloned, flat
from harness.program.compiler._torchao import observing_rewrites
from harness.program.samples import Sample


def fault_in_model(source: Source) -> Unsupported | None:
    with suppress(Exception):  # This only explains another failure.
        start = f"{source.name} cannot be calibrated:"
        calls = ((m, *each) for m, own in source.calibration.items() for each in enumerate(own))
        fault = first_nan(source, calls, start) or _computed_weight(source)
        return fault and fault.because(culprit="model", stage="quantize")
    return None


class _FindsNan(Interpreter):
    first: Node | None = None

    def run_node(self, n: Node) -> Any:
        value = super().run_node(n)
        tensors = (each for each in flatten(value)[0] if isinstance(each, torch.Tensor))
        if self.first is None and n.users and any(each.isnan().any() for each in tensors):
            self.first = n
        return value


def first_nan(
    source: Source, calls: Iterable[tuple[str, int, Sample]], start: str
) -> Unsupported | None:
    """The failure that names where the model first computes NaN, if it does.

    Each of `calls` is a method, a sample's number and that sample.
    """
    with repeatably(), torch.no_grad():
        graphs = {m: x.module(check_guards=False) for m, x in export_methods(source).items()}
        for method, number, sample in calls:
            finder = _FindsNan(graphs[method])
            finder.run(*flat(cloned(sample)), enable_io_processing=False)
            if finder.first:
                return _nan_in(finder.first, number, start)
    return None


def _nan_in(node: Node, sample: int, start: str) -> Unsupported:
    if node.op == "placeholder":
        message = f"{start} its input {node.name} holds NaN in sample {sample}."
        return Unsupported(message, hint="Give it samples without NaN.")
    if node.op == "get_attr":
        return Unsupported(
            f"{start} its weight {node.target} holds NaN.",
            hint="Load weights without NaN: the training may have diverged.",
        ).because(layer=str(node.target).rpartition(".")[0])
    at = OperatorOrigin(*origin_fields(node))
    return Unsupported(
        f"{start} {at} makes NaN of numbers, in sample {sample}.",
        hint="Keep that operator's input within its domain, as with clamp.",
    ).because(operator=at.operator, layer=at.module, source=at.source)


def _computed_weight(source: Source) -> Unsupported | None:
    """Quantizers fold and annotate parameters, and not what is computed from them."""
    for path, module in source.model.named_modules():
        hooks = module._forward_pre_hooks.values()
        if any(isinstance(hook, prune.BasePruningMethod) for hook in hooks):
            how, cure = "pruned", "torch.nn.utils.prune.remove"
        elif parametrize.is_parametrized(module):
            how, cure = "parametrized", "torch.nn.utils.parametrize.remove_parametrizations"
        else:
            continue
        return Unsupported(
            f"{source.name} cannot be quantized in the {source.flow} flow. Its layer "
            f"{path or source.name} is {how}, so that its weight is computed in every call.",
            hint=f'Call {cure}(layer, "weight") on each such layer first.',
        ).because(layer=path)
    return None


def broken_rewrite(source: Source, error: Unsupported) -> Unsupported | None:
    """Blames the rewrite after which the model's own example stopped running, if there is one."""
    with suppress(Exception):  # This only explains another failure.
        for method in source.examples:
            if step := _first_step_that_breaks(source, method):
                fault = Unsupported(
                    f"{error.message}\nThe model and its samples are not at fault: a rewrite left "
                    f"a graph that does not run.\nFirst wrong pass: {step}.",
                    hint="See whether the model works in the float flow, and report that pass.",
                )
                return fault.because(
                    kind="compiler error", culprit="rewrite", stage="quantize", wrong_pass=step
                )
    return None


def _first_step_that_breaks(source: Source, method: str) -> str:
    """A graph may be broken between two steps that belong together, so a step that runs resets."""
    broken: list[str] = []

    def observe(step: str, module: GraphModule) -> None:
        example = cloned(source.examples[method])
        try:
            with torch.no_grad():
                module(*example, **example.kwargs)
            broken.clear()
        except Exception:
            broken.append(step)

    with suppress(Exception), repeatably(), observing_rewrites(observe):
        quantize(source, method, export_methods(source)[method], observe)
    return broken[0] if broken and broken[0] != "torch.export" else ""
