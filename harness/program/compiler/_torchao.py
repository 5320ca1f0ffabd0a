"""The private names of torchao's PT2E, for looking between its steps."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from torch.fx import GraphModule
from torch.fx.passes.infra.pass_base import PassBase

from harness._graphs import short_name_of
from harness.flows import pass_name

# What prepare_pt2e and convert_pt2e call, in order.
_STEPS = (
    *("_fuse_conv_bn_", "_fuse_linear_bn_", "prepare"),
    *("_convert_to_reference_decomposed_fx", "_fold_conv_bn_qat", "constant_fold"),
)


@contextmanager
def observing_rewrites(observe: Callable[[str, GraphModule], None]) -> Iterator[None]:
    """Shows `observe` the graph after each step of PT2E, of its quantizer, and of any pass."""
    from torchao.quantization.pt2e import quantize_pt2e

    def observed(run: Callable[..., Any], name: str = "") -> Callable[..., Any]:
        def running(*args: Any, **kwargs: Any) -> Any:
            result = run(*args, **kwargs)
            after = (getattr(result, "graph_module", result), *args)
            if module := next((each for each in after if isinstance(each, GraphModule)), None):
                observe(name or pass_name(args[0]), module)
            return result

        return running

    def preparing(module: GraphModule, quantizer: Any) -> Any:
        with ExitStack() as own:
            for step in ("transform_for_annotation", "annotate"):
                watched = observed(getattr(quantizer, step), f"{type(quantizer).__name__}.{step}")
                own.enter_context(patch.object(quantizer, step, watched))
            return prepare(module, quantizer)

    prepare = quantize_pt2e.prepare_pt2e
    with ExitStack() as patches:
        patches.enter_context(patch.object(quantize_pt2e, "prepare_pt2e", preparing))
        for step in filter(vars(quantize_pt2e).__contains__, _STEPS):
            watched = observed(getattr(quantize_pt2e, step), step)
            patches.enter_context(patch.object(quantize_pt2e, step, watched))
        for kind in {each for each in _subclasses(PassBase) if "call" in vars(each)}:
            patches.enter_context(patch.object(kind, "call", observed(kind.call)))
        yield


@contextmanager
def exporting_one_pattern() -> Iterator[None]:
    """Keeps convert_pt2e from exporting a hundred patterns of QAT for any batch norm.

    That would take ten seconds.

    Each has a square root. In a graph without one none can match, so the first stands for all.
    """
    from torchao.quantization.pt2e import qat_utils

    name = "_get_aten_graph_module_for_pattern"
    fold, export = qat_utils._fold_conv_bn_qat_helper, getattr(qat_utils, name)
    patterns: list[GraphModule] = []

    def first(*args: Any, **kwargs: Any) -> GraphModule:
        patterns[:] = patterns or [export(*args, **kwargs)]
        return patterns[0]

    def folding(module: GraphModule, *args: Any, **kwargs: Any) -> Any:
        may_match = any(short_name_of(node) == "sqrt" for node in module.graph.nodes)
        with patch.object(qat_utils, name, export if may_match else first):
            return fold(module, *args, **kwargs)

    with patch.object(qat_utils, "_fold_conv_bn_qat_helper", folding):
        yield


def _subclasses(kind: type[Any]) -> Iterator[type[Any]]:
    for each in kind.__subclasses__():
        yield each
        yield from _subclasses(each)
