"""Shrinks the user's own model that a failure folder keeps."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import fx

from harness._graphs import (
    flatten,
    operator_name,
    returns_a_view,
    schema_arguments,
    short_name_of,
    size_ranges,
    state_nodes,
    writes_its_argument,
)
from harness._options import declared
from harness._text import log
from harness.errors import BenchFault, Cause, ModelFailure
from harness.flows import Flow, find_flow
from harness.fuzz._attempts import AttemptOutcome
from harness.fuzz._differences import failure_in
from harness.fuzz._draft import Draft, InvalidGraph
from harness.fuzz._findings import Finding, FuzzOptions
from harness.fuzz._folder import FindingsFolder
from harness.fuzz._graph import Choices, Graph, Leaf, Node, Operand, Operator, OperatorCall
from harness.fuzz._shrink import like
from harness.fuzz._shrinking import Shrinker, Shrinking
from harness.fuzz._sides import Project, Side, stock_side
from harness.fuzz._test_file import keywords_for, model_test
from harness.fuzz._workers import Workers
from harness.program import FlowOptions, KeptModel, load_kept_model
from harness.run import Board
from harness.verdict import Tolerance, as_it_failed, has_program, load_failure

# A folder does not decide where this computer's files go.
_OPTIONS_THAT_WRITE = ("intermediates_dir", "dump_kernel_selection_code")
_TELLING = ("check", "wrong_pass", "operator", "error_code")
_NO_TEST = "No test was written. Without --shrink, the folder repeats the failure of its program."
_OF_THE_HOST = ("device", "pin_memory", "layout")
_ON_SIZES = {
    operator.add: "+",
    operator.sub: "-",
    operator.mul: "*",
    operator.truediv: "/",
    operator.floordiv: "//",
    operator.mod: "%",
    operator.pow: "**",
}


def shrink(
    board: Board,
    folder: str | PathLike[str],
    out: str | PathLike[str] | None = None,
    *,
    weights: str | None = None,
) -> Finding | None:
    """Writes the least of a failure folder's model that fails, as a test in `out` or the folder.

    None if the model, compiled again, does not fail. If it fails for another cause than the
    folder's, that is a `BenchFault`. `weights` is as for `replay`.
    """
    folder = Path(folder).expanduser()
    kept = load_kept_model(folder)
    cause, checking = kept.cause, _bounds(kept, folder)
    with ExitStack() as stack:
        if has_program(folder):
            failure = load_failure(folder)
            cause, checking = failure.cause, {**checking, **failure.timing}
            stack.enter_context(as_it_failed(board, folder, weights))
        return _shrink(board, kept, cause, checking, FindingsFolder(out or folder, board))


def _shrink(
    board: Board,
    kept: KeptModel,
    wanted: Cause | None,
    checking: dict[str, Any],
    out: FindingsFolder,
) -> Finding | None:
    try:
        draft = Draft.of(graph := as_graph(kept))
    except Exception as error:  # A graph from anywhere may hold anything.
        raise BenchFault(
            f"The model cannot be written as a test, so it cannot be shrunk: {error}.",
            hint="Test its parts apart.",
        ) from error
    flow, keywords = _flow_and_keywords(board, kept, graph, checking)
    test = model_test(graph, draft, keywords)
    outcomes: list[AttemptOutcome] = []
    new = Side(board, flow, Project())
    with Workers(
        [*filter(None, [new, stock_side(new)])], 1, FuzzOptions.compile_seconds
    ) as workers:
        workers.submit(test, outcomes.append)
        workers.finish()
        if (cause := (outcome := outcomes[0]).cause) is None:
            return None
        if outcome.is_lost:
            raise BenchFault(outcome.message)
        if not _is_same(cause, wanted):
            raise BenchFault(
                f"The failure{f' ({wanted.summary})' if wanted else ''} cannot be reproduced from "
                f"the folder's model, which fails otherwise:\n{outcome.message}",
                hint=_NO_TEST,
            )
        (failure,) = failure_in(outcome)
        finding = Finding(
            cause, failure.status, "", out.test_for(failure.status, cause), first_graph=1
        )
        shrinker = Shrinker(workers, flow, keywords, out, failure_in, partial(_tell, finding))
        Shrinking(shrinker, finding, graph, draft, is_thorough=True).start(test, outcome, failure)
        workers.finish()
    if out.fault:
        raise BenchFault(
            f"{out.fault}\nThe model fails as it did:\n{finding.message}",
            hint="Free some disk space, or give another --out.",
        )
    return finding


def _bounds(kept: KeptModel, folder: Path) -> dict[str, Any]:
    """Their names become code, so each must be one that `Tolerance` takes."""
    try:
        Tolerance(**kept.bounds)
    except (TypeError, ModelFailure) as error:
        reason = error.message if isinstance(error, ModelFailure) else f"{error}."
        raise BenchFault(
            f"The bounds in {folder} cannot judge a part of its model: {reason}", hint=_NO_TEST
        ) from error
    return dict(kept.bounds)


def _flow_and_keywords(
    board: Board, kept: KeptModel, graph: Graph, checking: dict[str, Any]
) -> tuple[Flow, dict[str, str]]:
    """A flow is only looked up among those that are registered, and refuses unknown options."""
    options = {k: v for k, v in kept.flow_options.items() if k not in _OPTIONS_THAT_WRITE}
    flow = find_flow(kept.flow).with_options(**options)
    board.require_flow(flow)
    if graph.has_state:
        options["keep_state"] = flow.options["keep_state"]
    if options.get("cpu") == board.cpu:
        del options["cpu"]
    own = {
        each.name: options.pop(each.name) for each in declared(FlowOptions) if each.name in options
    }
    code = f"find_flow({flow.name!r}).with_options(**{options!r})" if options else ""
    return flow, keywords_for(flow, code, {**own, **checking})


def _is_same(found: Cause, wanted: Cause | None) -> bool:
    """One diagnosis may have got further than the other, so only what both know must agree."""
    if wanted is None:  # Its test judged by itself.
        return found.kind not in ("bad request", "bench fault")
    ours, theirs = ({k: v for k, v in x.known().items() if k in _TELLING} for x in (found, wanted))
    shared = ours.keys() & theirs.keys()
    agree = all(ours[name] == theirs[name] for name in shared) and bool(shared or not theirs)
    return found.group == wanted.group or (found.kind == wanted.kind and agree)


def _tell(finding: Finding) -> None:
    log.info("shrink: %s with %d operators", finding.cause.summary, finding.operators)


def as_graph(kept: KeptModel) -> Graph:
    """Raises `InvalidGraph` for a model that is no straight line of operators."""
    module, state = kept.module, state_nodes(kept.module)
    numbers = {node: number for number, node in enumerate(module.graph.nodes)}
    nodes: dict[int, Node] = {}
    inputs = zip(*kept.calibration, *kept.samples, strict=True)
    for node, number in numbers.items():
        if node.op == "placeholder":
            if isinstance((values := next(inputs))[0], torch.Tensor):
                leaf = Leaf("input", (), data=values, dynamic=size_ranges(node))
                nodes[number] = like(values[0], leaf)
        elif node.op == "get_attr":
            if isinstance(value := operator.attrgetter(node.target)(module), torch.Tensor):
                leaf = Leaf("state" if node in state else "constant", (), data=[value.detach()])
                nodes[number] = like(value.detach(), leaf)
        elif node.op == "call_function" and _is_tensor(node):
            nodes[number] = replace(_as_call(node, numbers), dynamic=size_ranges(node))
    returned = [numbers[each] for each in module.graph.output_node().all_input_nodes]
    outputs = tuple(each for each in returned if isinstance(nodes.get(each), OperatorCall))
    samples, calibrating = len(kept.samples), len(kept.calibration)
    return Graph(nodes, outputs, 0, samples, is_trained=False, calibrating=calibrating).pruned()


class _Code(str):
    def __repr__(self) -> str:
        return str(self)


def _as_call(node: fx.Node, numbers: Mapping[fx.Node, int]) -> OperatorCall:
    """One result of an operator that has several is a call of its own."""
    index = ""
    if node.target is operator.getitem:
        node, index = node.all_input_nodes[0], f"[{node.args[1]!r}]"
    _require_operator(node)
    read = list(dict.fromkeys(_tensors_read(node)))
    arguments, keywords = [], {}
    defaults: dict[str, Choices] = {}
    schema = {each.name: each for each in schema_arguments(node.target)}
    for name, value in dict(zip(schema, node.args, strict=False), **node.kwargs).items():
        if name in _OF_THE_HOST and schema[name].kwarg_only:
            continue
        if not ((has_default := schema[name].has_default_value()) or schema[name].kwarg_only):
            arguments.append(("", value))
        elif index or not has_default or any(isinstance(x, fx.Node) for x in flatten(value)[0]):
            arguments.append((f"{name}=", value))
        else:
            keywords[name] = _written(value, {})
            defaults[name] = [schema[name].default_value]

    def write(*operands: Operand) -> str:
        names = dict(zip(read, map(str, operands), strict=True))
        parts = (f"{keyword}{_written(value, names)!r}" for keyword, value in arguments)
        return f"torch.ops.{node.target}({', '.join(parts)}){index}"

    is_write, is_view = writes_its_argument(node.target), returns_a_view(node.target)
    made = Operator(short_name_of(node), write, is_write=is_write, is_view=is_view)
    made.arguments = defaults
    return OperatorCall(made, tuple(numbers[each] for each in read), keywords)


def _is_tensor(node: fx.Node) -> bool:
    return isinstance(node.meta.get("val"), torch.Tensor)


def _require_operator(node: fx.Node) -> None:
    if not operator_name(node.target):
        name = getattr(node.target, "__name__", node.target)
        raise InvalidGraph(f"it has {name}, which is no plain operator")


def _tensors_read(node: fx.Node) -> Iterator[fx.Node]:
    """Also those whose sizes it reads."""
    for each in node.all_input_nodes:
        yield from [each] if _is_tensor(each) else _tensors_read(each)


def _written(value: Any, names: Mapping[fx.Node, str]) -> Any:
    """What has that argument's code as its `repr`. A size is computed where it is used."""
    if isinstance(value, list | tuple):
        return [_written(each, names) for each in value]
    if isinstance(value, torch.device):
        return _Code("torch.device('cpu')")
    if not isinstance(value, fx.Node):
        return value
    if value in names:
        return _Code(names[value])
    operands = [repr(_written(each, names)) for each in value.args]
    if value.target in _ON_SIZES:
        return _Code(f"({f' {_ON_SIZES[value.target]} '.join(operands)})")
    _require_operator(value)
    return _Code(f"torch.ops.{value.target}({', '.join(operands)})")
