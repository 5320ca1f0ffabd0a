"""Shrinks the model of a failure folder, as a generated graph is shrunk."""

from __future__ import annotations

from contextlib import ExitStack
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from harness._options import declared
from harness._text import log
from harness.errors import BenchFault, Cause, ModelFailure
from harness.flows import Flow, find_flow
from harness.fuzz._attempt import Outcome
from harness.fuzz._draft import Draft
from harness.fuzz._findings import Finding
from harness.fuzz._findings_folder import FindingsFolder
from harness.fuzz._graph import Graph
from harness.fuzz._kept_graph import as_graph
from harness.fuzz._options import FuzzOptions
from harness.fuzz._shrinking import Shrinking
from harness.fuzz._test_file import keywords_for, model_test
from harness.fuzz._workers import Workers
from harness.program import FlowOptions, KeptModel, load_kept_model
from harness.run import Board
from harness.verdict import Tolerance, as_it_failed, has_program, load_failure

# A folder does not decide where this computer's files go.
_OPTIONS_THAT_WRITE = ("intermediates_dir", "dump_kernel_selection_code")
_TELLING = ("check", "wrong_pass", "operator", "error_code")
_NO_TEST = "No test was written. Without --shrink, the folder repeats the failure of its program."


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
    outcomes: list[Outcome] = []
    with Workers(board, flow, 1, FuzzOptions.compile_seconds) as workers:
        workers.submit(test, outcomes.append)
        workers.finish_one()
        if (cause := (outcome := outcomes[0]).cause) is None:
            return None
        if cause.culprit == "bench":
            raise BenchFault(outcome.message)
        if not _is_same(cause, wanted):
            raise BenchFault(
                f"The failure{f' ({wanted.summary})' if wanted else ''} cannot be reproduced from "
                f"the folder's model, which fails otherwise:\n{outcome.message}",
                hint=_NO_TEST,
            )
        finding = Finding(cause, outcome.status, "", out.test_for(cause), first_graph=1)
        tell = partial(_tell, finding)
        shrinking = Shrinking(finding, workers, keywords, out, tell, is_thorough=True)
        shrinking.start_from(graph, draft, test, outcome)
        while workers.has_work:
            workers.finish_one()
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
