"""The `evaluate` fixture."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import fields
from functools import partial
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from harness.evaluate import Evaluation
    from harness.program import Program
    from harness.run import Board
    from harness.verdict import Verdict

_TOLERANCES = frozenset(["atol", "rtol", "lsb"])


@pytest.fixture
def evaluate(request: pytest.FixtureRequest, board: Board) -> Callable[..., Evaluation]:
    """`evaluate(model, data, flow=, max_accuracy_drop=, ...)` finds what quantization cost."""
    return partial(_evaluate_on_board, request.node, board)


def _evaluate_on_board(
    item: pytest.Item, board: Board, model: Any, data: Any, **options: Any
) -> Evaluation:
    __tracebackhide__ = True
    from harness.evaluate import Bounds, evaluate
    from harness.plugin import _session
    from harness.plugin._observations import Observation
    from harness.plugin._recorder import results_folder
    from harness.plugin._seeds import seed_of
    from harness.program import Program
    from harness.verdict import Tolerance

    config, bounds = item.config, frozenset(field.name for field in fields(Bounds))
    _session._require_known(options, bounds | _TOLERANCES | _session._COMPILING | {"metric"})
    given = {name: value for name, value in options.items() if value is not None}
    if not isinstance(model, Program):
        given.setdefault("flow", _session._default_flow(config))

    def taken(names: frozenset[str]) -> dict[str, Any]:
        return {name: given.pop(name) for name in names & given.keys()}

    def record(program: Program, verdict: Verdict) -> None:
        name = str(given.get("name", ""))
        _session._observe(config, Observation(program, verdict.runs[-1], verdict, name))

    limits, tolerance = Bounds(**taken(bounds)), Tolerance(**taken(_TOLERANCES))
    with _session._judging(config):
        found = evaluate(
            board,
            model,
            data,
            bounds=limits,
            tolerance=tolerance,
            failures=results_folder(config) / "failures",
            test=item.nodeid,
            seed=seed_of(item),
            on_verdict=record,
            **given,
        )
    item.add_report_section("call", "evaluation", str(found))
    return found
