"""A graph as a pytest file."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from harness._graphs import saved_tensors
from harness.flows import Flow
from harness.fuzz._draft import Draft
from harness.fuzz._graph import Graph, Leaf, OperatorCall
from harness.fuzz._samples import hard_sample_lines

_IMPORTS = {
    "inf": "from math import inf",
    "nan": "from math import nan",
    "run_path": "from runpy import run_path",
    "Dim": "from torch.export import Dim",
    "find_flow": "from harness.flows import find_flow",
}
_TRAINING = (
    "for layer in self.children():  # As after training, no two channels are alike.",
    "    for w in layer.parameters():",
    "        scales = 0.3 + 3 * torch.rand(len(w), *[1] * (w.ndim - 1))",
    "        w.data.add_(torch.randn_like(w) / w.numel()).mul_(scales)",
)


@dataclass(frozen=True)
class ModelTest:
    text: str
    data: Mapping[str, Any] = field(default_factory=dict)
    """The tensors that it reads from a .pt file beside it."""
    lines: Mapping[int, int] = field(default_factory=dict)
    """The number of the call on each line."""

    def files(self, stem: str, footer: str = "") -> dict[str, bytes]:
        """By name, for a test that is called `stem`."""
        text = self.text.replace("def test_model(", f"def {stem}(") + footer
        data = {f"{stem}.pt": saved_tensors(self.data)} if self.data else {}
        return {**data, f"{stem}.py": text.encode()}

    def run(self, file: Path, check_model: Callable[..., object]) -> None:
        """As pytest would run it from `file`, where it must have been saved if it has data."""
        scope: dict[str, Any] = {"__file__": str(file), "__name__": file.stem}
        exec(compile(self.text, str(file), "exec"), scope)
        # The caller has the flow already, and this would run the user's file for it again.
        scope["run_path"] = lambda _: defaultdict(str)
        with torch.random.fork_rng(devices=[]):
            scope["test_model"](check_model)


def keywords_for(flow: Flow, flow_code: str, others: Mapping[str, Any]) -> dict[str, str]:
    """Those of `check_model`, as code. Without `flow_code`, the flow is known by its name."""
    delegates = flow.backend.delegate or flow.partitioner is not None
    values = {"flow": flow.name, **others, **({"accelerated": False} if delegates else {})}
    keywords = {name: repr(value) for name, value in values.items()}
    return {**keywords, "flow": flow_code or keywords["flow"]}


def model_test(graph: Graph, draft: Draft, keywords: Mapping[str, str]) -> ModelTest:
    inputs = [number for number, leaf in graph.leaves.items() if leaf.role == "input"]
    if graph.has_state:
        keywords = {"keep_state": "True", **keywords}
    if any(graph.leaves[each].dynamic for each in inputs):
        shapes = ", ".join(_dimensions(graph.leaves[each]) for each in inputs)
        keywords = {**keywords, "dynamic_shapes": f"[{shapes}]"}
    checked = "samples"
    if first := graph.calibrating:
        checked, keywords = f"samples[{first}:]", {**keywords, "calibration": f"samples[:{first}]"}
    if hard := [f"        {line}" for line in hard_sample_lines(graph)]:
        hard = ["    model = Model()", "    hard = [", *hard, "    ]"]
        checked, keywords = "samples + hard", {**keywords, "calibration": "samples"}
    if graph.layout:
        keywords = {"layout": repr(graph.layout), **keywords}
    used = " ".join([*draft.code.values(), *keywords.values(), *hard])
    lines = [line for name, line in _IMPORTS.items() if re.search(rf"\b{name}\b", used)]
    lines += ["import torch", "from torch import nn", ""]
    if draft.data:
        lines += ['DATA = torch.load(__file__.removesuffix(".py") + ".pt")', ""]
    lines += ["", "class Model(nn.Module):"]
    if members := _members(graph, draft):
        lines += ["    def __init__(self):", "        super().__init__()"]
        lines += [*(f"        {each}" for each in members), ""]
    lines.append(f"    def forward(self, {', '.join(draft.names[each] for each in inputs)}):")
    calls = {}
    for number, call in graph.calls.items():
        is_read = number in graph.outputs or graph.readers(number) or not call.operator.is_write
        lines.append(
            f"        {f'{draft.names[number]} = ' if is_read else ''}{draft.code[number]}"
        )
        calls[len(lines)] = number
    sample = ", ".join(draft.code[each] for each in inputs) + ("," if len(inputs) == 1 else "")
    counter = "sample" if re.search(r"\[sample\b", sample) else "_"
    arguments = ["model" if hard else "Model()", checked, *map("=".join, keywords.items())]
    lines += [
        f"        return {', '.join(draft.names[each] for each in graph.outputs)}",
        *("", "", "def test_model(check_model):"),
        f"    torch.manual_seed({graph.seed})",
        f"    samples = [({sample}) for {counter} in range({first + graph.samples})]",
        *hard,
        f"    check_model({', '.join(arguments)})",
    ]
    return ModelTest("\n".join([*lines, ""]), draft.data, calls)


def _dimensions(leaf: Leaf) -> str:
    """Export finds by itself which of them are equal."""
    sizes = (f"{axis}: Dim.AUTO(min={a}, max={b})" for axis, (a, b) in leaf.dynamic.items())
    return f"{{{', '.join(sizes)}}}"


def _members(graph: Graph, draft: Draft) -> list[str]:
    lines, has_weights = [], False
    for number, (name, code) in draft.members.items():
        if isinstance(node := graph.nodes[number], OperatorCall):
            lines.append(f"self.{name} = {code}")
            lines += [f"self.{name}.{each}" for each in node.operator.setup if graph.is_trained]
            has_weights |= draft.has_weights(number)
        elif node.role == "state" or not draft.value(number).is_floating_point():
            lines.append(f"self.register_buffer({name!r}, {code})")
        else:
            lines.append(f"self.{name} = nn.Parameter({code})")
    return [*lines, *(_TRAINING if has_weights and graph.is_trained else ())]
