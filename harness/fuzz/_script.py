"""A finding as a script that needs only PyTorch and ExecuTorch, for a report upstream."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import torch

from harness.flows import Flow, built_in_flows
from harness.fuzz._draft import Draft, is_channels_last
from harness.fuzz._findings import Finding
from harness.fuzz._graph import Graph
from harness.fuzz._test_file import model_test
from harness.program import Request, TensorSpec

_CHANNELS_LAST = (0, 2, 3, 1)
# The options that a script follows. It names any other that is set.
_FOLLOWED = ("layout", "cpu", "use_explicit_layout", "delegate")


def channels_last_inputs(request: Request) -> list[int]:
    """The positions of the inputs that the program takes channels-last, or would if it compiled."""
    if program := vars(request).get("program"):
        specs = (program.method().values[index] for index in program.method().inputs)
        return [
            n
            for n, x in enumerate(specs)
            if isinstance(x, TensorSpec) and x.dim_order == _CHANNELS_LAST
        ]
    source, sample = request.source, request.samples[0]
    flow, layout = source.flow, source.flow.options["layout"]
    if not layout and not flow.backend.channels_last_is_optional:
        module = torch.export.export(source.fresh("forward"), tuple(sample)).graph_module
        layout = flow.backend.why_channels_last(module, flow.options) and "channels-last"
    images = ((n, x) for n, x in enumerate(sample) if x.ndim == len(_CHANNELS_LAST))
    return [n for n, x in images if (layout == "channels-last" if layout else is_channels_last(x))]


def script_text(
    finding: Finding,
    graph: Graph,
    draft: Draft,
    flow: Flow,
    channels_last: Sequence[int],
) -> str:
    """The model and samples of the finding's test, with the recipe of the flow's backend."""
    imports, _, rest = model_test(graph, draft, {}).text.partition("\n\n\nclass Model")
    model, _, main = f"class Model{rest}".partition("\n\n\ndef test_model(check_model):\n")
    data = (
        f"__file__.removesuffix({finding.script.name!r}) + {finding.test.with_suffix('.pt').name!r}"
    )
    stock = [each for each in built_in_flows() if isinstance(flow.backend, type(each.backend))]
    base = max(stock, key=lambda each: len(type(each.backend).__mro__), default=built_in_flows()[0])
    is_chosen = len(graph.calls) > 1 and not (graph.layout or flow.options["layout"])
    copies = ["any copies between layouts that the flow added"] if is_chosen else []
    return (
        _templates()
        .get_template(f"{base.name}.py.j2")
        .render(
            title=finding.title.replace("\\", "/").replace('"', "'"),
            cause=finding.cause,
            imports=imports.replace('__file__.removesuffix(".py") + ".pt"', data),
            model=model,
            main=main.replace("check_model(", "reproduce(").rstrip(),
            channels_last=list(channels_last),
            steps=len(graph.calls),
            options=flow.options,
            left_out=[*_left_out(flow, base, graph), *(copies if channels_last else ())],
            int8_quantizer=_int8_quantizer(),
        )
    )


def _left_out(flow: Flow, base: Flow, graph: Graph) -> list[str]:
    """What the finding was made with, and a script cannot hold."""
    options: Mapping[str, Any] = {**flow.options, "keep_state": graph.has_state and flow.quantizes}
    names = (
        n for n, value in options.items() if n not in _FOLLOWED and value != base.options.get(n)
    )
    is_own = flow.has_own_parts or flow.backend is not base.backend
    return [
        *([f"the own parts of the flow {flow}"] if is_own else []),
        *(f"the option {n}" for n in names),
    ]


@cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("scripts")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )


@cache
def _int8_quantizer() -> str:
    """Its source from its first import of torchao on."""
    text = resources.files("harness.flows").joinpath("_int8_quantizer.py").read_text()
    return re.sub(r"  # type: ignore.*", "", text[text.index("from torchao") :]).strip()
