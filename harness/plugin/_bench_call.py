"""What is behind the `bench` fixture. Imported only once a test uses it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pytest

from harness.bench import Measurement, Outcome, subjects_of, sweep
from harness.errors import BenchFault, HarnessError, Mismatch, ModelFailure, Unsupported
from harness.flows import Flow
from harness.plugin._observations import Observation
from harness.plugin._options import chosen_flows, own_flow
from harness.plugin._recorder import results_folder
from harness.plugin._session import (
    _COMPILING,
    _TOLERANCES,
    _judging,
    _observe,
    _require_known,
)
from harness.run import Board
from harness.verdict import Tolerance

_SWEEPING = frozenset(["repeat", "warmup", "workers", "inspector", "placements", "functions"])
_CHOOSING = frozenset(["shapes", "expected", "flows"])
_ERRORS: dict[str, type[HarnessError]] = {
    "mismatch": Mismatch,
    "failed": ModelFailure,
    "invalid": BenchFault,
}


def measure_on_board(
    item: pytest.Item,
    board: Board,
    measured: list[Measurement],
    model: Any,
    inputs: Any = None,
    **options: Any,
) -> list[Measurement]:
    _require_known(options, _SWEEPING | _CHOOSING | _TOLERANCES | _COMPILING - {"cpu"})
    given = {name: value for name, value in options.items() if value is not None}
    flows = _flows(item, given.pop("flow", None), given.pop("flows", None))
    tolerance = Tolerance(**{name: given.pop(name) for name in _TOLERANCES & given.keys()})
    sweeping = {name: given.pop(name) for name in _SWEEPING & given.keys()}

    def keep(outcome: Outcome) -> None:
        measured.append(outcome.measurement)
        if (program := outcome.program) and (verdict := outcome.verdict):
            m = outcome.measurement
            name = " ".join(filter(None, (m.name, m.inputs, m.placement)))
            _observe(item.config, Observation(program, verdict.runs[-1], verdict, name))

    with _judging(item.config):
        measurements = sweep(
            board,
            subjects_of(model, inputs, **given),
            flows=flows,
            tolerance=tolerance,
            failures=results_folder(item.config) / "failures",
            on_outcome=keep,
            **sweeping,
        )
    for status, kind in _ERRORS.items():
        if failed := [each for each in measurements if each.status == status]:
            raise _as_error(kind, failed)
    if all(each.status == "unsupported" for each in measurements):
        raise _as_error(Unsupported, measurements[:1])
    return measurements


def _as_error(kind: type[HarnessError], failed: Sequence[Measurement]) -> HarnessError:
    """With every reason, and the fields of the first."""
    error = kind("\n\n".join(dict.fromkeys(each.reason for each in failed)))
    if (first := failed[0].result) and first.cause:
        error.cause, error.replay = first.cause, first.replay
        error.about(first.model, first.flow)
    return error


def _flows(item: pytest.Item, flow: Flow | str | None, flows: Any) -> Sequence[Flow | str]:
    """Those named, or else the test's own `flow` parameter, or else all that --flow allows."""
    if named := [flow] if flow else flows:
        return named
    own = own_flow(item)
    return [own] if own else chosen_flows(item.config)
