"""What a test calls through the `bench` and `fuzz` fixtures."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from harness._options import given, method_takes, option
from harness.bench import Journal, Measurement, Outcome, SweepOptions, as_point, subjects_of, sweep
from harness.errors import BenchFault, HarnessError, Mismatch, ModelFailure, Unsupported
from harness.flows import Flow, find_flow, is_registered
from harness.fuzz import FuzzOptions, FuzzReport
from harness.plugin._calls import default_flow, observe, unobserved
from harness.plugin._observer import MEASURED
from harness.plugin._session import (
    RAN_GRAPHS,
    Observation,
    chosen_flows,
    own_flow,
    results_folder,
    seed_of,
)
from harness.program import ModelAndInputs
from harness.run import Board
from harness.verdict import Tolerance

_JOURNAL = pytest.StashKey[Journal]()
_ERRORS: dict[str, type[HarnessError]] = {
    "mismatch": Mismatch,
    "failed": ModelFailure,
    "invalid": BenchFault,
}


@dataclass(frozen=True)
class BenchArguments(SweepOptions, Tolerance, ModelAndInputs):
    _: KW_ONLY
    shapes: Sequence[Any] | None = option(None, "the input shapes to sweep over")
    flows: Sequence[Flow | str] | None = option(None, "the flows to measure (default: the board's)")
    placements: Sequence[str] | None = option(
        None, "the memory placements to measure, as --placement names them"
    )
    expected: Any = option(None, "the outputs to compare with, in place of the reference")
    inspector: Path | None = option(None, "a folder for each subject's ETDump and ETRecord")


class BenchModel:
    def __init__(self, item: pytest.Item, board: Board) -> None:
        self._item, self._board = item, unobserved(board)
        item.stash[MEASURED] = []
        if _JOURNAL not in item.config.stash:
            item.config.stash[_JOURNAL] = journal = Journal(results_folder(item.config) / "bench")
            item.config.add_cleanup(partial(_discard_if_reported, journal, item.session))

    @method_takes(BenchArguments)
    def __call__(self, arguments: BenchArguments) -> list[Measurement]:
        item, subject = self._item, given(arguments, ModelAndInputs)
        # A cliff names the functions on either side of it.
        sampling: dict[str, Any] = {
            "functions": bool(_parameters(item)) and self._board.cpu != "host"
        }
        first = len(item.stash[MEASURED])
        sweep(
            self._board,
            subjects_of(
                **subject | {"flow": None}, shapes=arguments.shapes, expected=arguments.expected
            ),
            flows=_flows(item, arguments.flow, arguments.flows),
            placements=arguments.placements,
            inspector=arguments.inspector,
            tolerance=Tolerance(**given(arguments, Tolerance)),
            failures=results_folder(item.config) / "failures",
            on_outcome=self._keep,
            **sampling | given(arguments, SweepOptions),
        )
        measurements = item.stash[MEASURED][first:]
        for status, kind in _ERRORS.items():
            if failed := [each for each in measurements if each.status == status]:
                raise _as_error(kind, failed)
        if all(each.status == "unsupported" for each in measurements):
            raise _as_error(Unsupported, measurements[:1])
        return measurements

    def _keep(self, outcome: Outcome) -> None:
        self._item.stash[MEASURED].append(m := self._in_grid(outcome.measurement))
        self._item.config.stash[_JOURNAL].add(m)
        if (program := outcome.program) and (verdict := outcome.verdict):
            name = " ".join(filter(None, (m.name, m.inputs, m.placement)))
            observe(self._item.config, Observation.of(program, verdict, name))

    def _in_grid(self, m: Measurement) -> Measurement:
        """A test that measures several subjects in one flow has a point in as many grids."""
        item = self._item
        if not (own := _parameters(item)):
            return m
        function = item.nodeid.partition("[")[0]
        earlier = sum((x.flow, x.placement) == (m.flow, m.placement) for x in item.stash[MEASURED])
        others = [_parameters(x) for x in item.session.items if x.nodeid.startswith(f"{function}[")]
        return as_point(m, f"{function} #{earlier + 1}" if earlier else function, own, others)


def _discard_if_reported(journal: Journal, session: pytest.Session) -> None:
    """The session's files have the measurements of every test that came to its end."""
    if not any(item.stash.get(MEASURED, None) for item in session.items):
        journal.discard()


def _parameters(item: pytest.Item) -> dict[str, Any]:
    """Flows stand side by side, and are no axis."""
    parameters = getattr(getattr(item, "callspec", None), "params", {})
    return {name: value for name, value in parameters.items() if name != "flow"}


def _as_error(kind: type[HarnessError], failed: Sequence[Measurement]) -> HarnessError:
    """One error for all failed measurements, with every reason and the fields of the first."""
    error = kind("\n\n".join(dict.fromkeys(each.reason for each in failed)))
    if (first := failed[0].result) and first.cause:
        error.cause, error.replay = first.cause, first.replay
        error.about(first.model, first.flow)
    return error


def _flows(item: pytest.Item, flow: Flow | str | None, flows: Any) -> Sequence[Flow | str]:
    """The flows that are named, or else the test's `flow` parameter, or else those of --flow."""
    if named := [flow] if flow else flows:
        return named
    own = own_flow(item)
    return [own] if own else chosen_flows(item.config)


class Fuzz:
    def __init__(self, item: pytest.Item, board: Board) -> None:
        self._item, self._board, self._calls = item, board, 0

    @method_takes(FuzzOptions)
    def __call__(self, options: FuzzOptions) -> FuzzReport:
        __tracebackhide__ = True
        from harness.fuzz import fuzz

        item, flow = self._item, find_flow(options.flow or default_flow(self._item.config))
        self._calls += 1
        name = re.sub(r"[^\w.-]+", "-", item.nodeid).strip("-.")[-100:]
        name += f"-{self._calls}" if self._calls > 1 else ""
        options = replace(
            options,
            flow=flow,
            seed=seed_of(item) if options.seed is None else options.seed,
            out=options.out or results_folder(item.config) / "fuzz" / self._board.name / name,
        )
        held = vars(getattr(item, "module", None) or pytest)
        variable = next((key for key, value in held.items() if value is flow), "")
        code = f"run_path({str(item.path)!r})[{variable!r}]" if variable else ""
        folders = [each for each in item.path.parents if each.is_relative_to(item.config.rootpath)]
        code, project = "" if is_registered(flow) else code, [*reversed(folders), item.path]
        report = fuzz(self._board, options, flow_code=code, project=project)
        item.stash[RAN_GRAPHS] = report.passed > 0
        item.add_report_section("call", "generated graphs", str(report))
        report.raise_on_new_causes()
        return report
