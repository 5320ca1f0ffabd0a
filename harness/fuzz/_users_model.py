"""Shrinks the model of a failure folder, as a generated graph is shrunk."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import fx

from harness._graphs import (
    flatten,
    operator_name,
    schema_arguments,
    short_name_of,
    state_nodes,
    viewed,
    writes_its_argument,
)
from harness._options import declared
from harness._text import log
from harness.errors import BenchFault, Unsupported
from harness.flows import find_flow
from harness.fuzz._attempt import Outcome
from harness.fuzz._draft import Draft
from harness.fuzz._findings import Finding, FuzzReport
from harness.fuzz._graph import Call, Graph, Leaf, Node
from harness.fuzz._operator import Choices, Operator
from harness.fuzz._options import FuzzOptions
from harness.fuzz._shrink import like
from harness.fuzz._shrinking import Shrinking
from harness.fuzz._test_file import keywords_for, model_test
from harness.fuzz._workers import Workers
from harness.program import FlowOptions, KeptModel, load_kept_model
from harness.run import Board

_OF_THE_HOST = ("device", "pin_memory", "layout")


def shrink(
    board: Board, folder: str | PathLike[str], out: str | PathLike[str] | None = None
) -> Finding | None:
    """Writes the least of a failure folder's model that fails, as a test in `out` or the folder.

    None if the whole model passes.
    """
    kept, options = load_kept_model(Path(folder)), FuzzOptions(out=out or folder)
    plain = {each.name for each in declared(FlowOptions)}
    others = {name: x for name, x in kept.flow_options.items() if name not in plain}
    flow = find_flow(kept.flow).with_options(**others)
    board.require_flow(flow)
    code = f"find_flow({flow.name!r}).with_options(**{others!r})" if others else ""
    own = {name: x for name, x in kept.flow_options.items() if name in plain - {"cpu"}}
    keywords = keywords_for(flow, code, {**own, **kept.bounds})
    graph = _as_graph(kept)
    test = model_test(graph, draft := Draft.of(graph), keywords)
    outcomes: list[Outcome] = []
    with Workers(board, flow, 1, options.compile_seconds) as workers:
        workers.submit(test, outcomes.append)
        workers.finish_one()
        if (cause := outcomes[0].cause) is None:
            return None
        if cause.culprit == "bench":
            raise BenchFault(outcomes[0].message)
        file = FuzzReport(board.name, flow.name, 0, options.made_folder()).file_for(cause)
        finding = Finding(cause, outcomes[0].status, "", file, first_graph=1)
        shrinking = Shrinking(finding, workers, keywords, partial(_tell, finding), is_thorough=True)
        shrinking.start_from(graph, draft, test, outcomes[0])
        while workers.has_work:
            workers.finish_one()
    return finding


def _tell(finding: Finding) -> None:
    log.info("shrink: %s with %d operators", finding.cause.summary, finding.operators)


def _as_graph(kept: KeptModel) -> Graph:
    module, state = kept.module, state_nodes(kept.module)
    numbers = {node: number for number, node in enumerate(module.graph.nodes)}
    nodes: dict[int, Node] = {}
    inputs = zip(*kept.samples, strict=True)
    for node, number in numbers.items():
        if node.op == "placeholder":
            if isinstance((values := next(inputs))[0], torch.Tensor):
                nodes[number] = like(values[0], Leaf("input", (), data=values))
        elif node.op == "get_attr":
            if isinstance(value := operator.attrgetter(node.target)(module), torch.Tensor):
                leaf = Leaf("state" if node in state else "constant", (), data=[value.detach()])
                nodes[number] = like(value.detach(), leaf)
        elif node.op == "call_function" and isinstance(node.meta.get("val"), torch.Tensor):
            is_write = writes_its_argument(node.target) and viewed(node) in state
            nodes[number] = _as_call(node, numbers, is_write)
    returned = [numbers[each] for each in module.graph.output_node().all_input_nodes]
    outputs = tuple(each for each in returned if isinstance(nodes.get(each), Call))
    return Graph(nodes, outputs, samples=len(kept.samples), is_trained=False).pruned()


class _Slot(int):
    def __repr__(self) -> str:
        return f"{{{int(self)}}}"


def _as_call(node: fx.Node, numbers: Mapping[fx.Node, int], is_write: bool) -> Call:
    """One result of an operator that has several is a call of its own."""
    index = ""
    if node.target is operator.getitem:
        node, index = node.all_input_nodes[0], f"[{node.args[1]}]"
    read = node.all_input_nodes
    if not operator_name(node.target) or not all(_is_tensor(each) for each in read):
        raise Unsupported(
            f"The model has {node.target}, whose branches or sizes depend on its inputs' values.",
            hint="Such a model cannot be shrunk. Test its parts apart.",
        )
    parts, keywords = [], {}
    defaults: dict[str, Choices] = {}
    schema = {each.name: each for each in schema_arguments(node.target)}
    for name, value in dict(zip(schema, node.args, strict=False), **node.kwargs).items():
        value = _plain(value, read)
        if name in _OF_THE_HOST and schema[name].kwarg_only:
            continue
        if not ((has_default := schema[name].has_default_value()) or schema[name].kwarg_only):
            parts.append(repr(value))
        elif index or not has_default or any(isinstance(each, _Slot) for each in flatten(value)[0]):
            parts.append(f"{name}={value!r}")
        else:
            keywords[name] = value
            defaults[name] = [schema[name].default_value]
    template = f"torch.ops.{node.target}({', '.join(parts)}){index}"
    made = Operator(short_name_of(node), lambda *each: template.format(*each), is_write=is_write)
    made.arguments = defaults
    return Call(made, tuple(numbers[each] for each in read), keywords)


def _is_tensor(node: fx.Node) -> bool:
    return isinstance(node.meta.get("val"), torch.Tensor)


def _plain(value: Any, read: list[fx.Node]) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(each, read) for each in value]
    return _Slot(read.index(value)) if isinstance(value, fx.Node) else value
