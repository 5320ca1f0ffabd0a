"""What is behind the fixtures. Imported only once a test uses one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import pytest

from harness._spelling import did_you_mean
from harness.errors import ModelFailure
from harness.plugin._observations import KEEP_LAST_RUN, OBSERVATIONS, RUNNING, Observation
from harness.plugin._options import benches, chosen_flows
from harness.plugin._seeds import seed_of
from harness.program import FLOWS, Program, as_samples, compile_model, read_program
from harness.run import Board, Run
from harness.verdict import Tolerance, check
from harness.verdict._unjudged import keep_run

_TOLERANCES = frozenset(field.name for field in fields(Tolerance))
_CHECKING = frozenset(["expected", "labels", "method", "repeat", "warmup", "profile"])
_COMPILING = frozenset(compile_model.__kwdefaults__ or ())
_JUDGING = pytest.StashKey[bool]()


def results_folder(config: pytest.Config) -> Path:
    return config.invocation_params.dir / Path(config.option.hil_results).expanduser()


def _observe(config: pytest.Config, observation: Observation) -> None:
    if item := config.stash.get(RUNNING, None):
        item.stash.setdefault(OBSERVATIONS, []).append(observation)


@contextmanager
def _judging(config: pytest.Config) -> Iterator[None]:
    """For callers that record a verdict themselves, so that its runs are not recorded twice."""
    config.stash[_JUDGING] = True
    try:
        yield
    finally:
        config.stash[_JUDGING] = False


class ObservedBoard(Board):
    """Its runs go into the record of the test that makes them."""

    def __init__(self, config: pytest.Config, shared_folder: Path | None) -> None:
        super().__init__(
            benches(config),
            embed=config.option.hil_embed,
            results=results_folder(config),
            _shared_folder=shared_folder,
        )
        self._config = config

    def run(self, program: Any, inputs: Any, **options: Any) -> Run:
        program = _read_if_file(program)
        run, sent_before = None, bytes(self._transcript.sent)
        try:
            run = super().run(program, inputs, **options)
        finally:
            item = self._config.stash.get(RUNNING, None)
            if item and (run or self._transcript.sent != sent_before):
                keep: Callable[[], list[str]] = partial(
                    keep_run,
                    self,
                    program,
                    inputs,
                    run.outputs if run else None,
                    method=options.get("method"),
                    failures=results_folder(self._config) / "failures",
                    name=item.nodeid,
                    seed=seed_of(item),
                )
                item.stash[KEEP_LAST_RUN] = keep
        return run

    def run_sequence(self, program: Any, samples: Any, **options: Any) -> tuple[Run, ...]:
        program = _read_if_file(program)
        runs = super().run_sequence(program, samples, **options)
        if not self._config.stash.get(_JUDGING, False):
            _observe(self._config, Observation(program, runs[-1]))
        return runs


def compile_for_board(config: pytest.Config, model: Any, inputs: Any, **options: Any) -> Program:
    board = benches(config)[0].type
    _require_known(options, _COMPILING)
    flow = board.flow(options.pop("flow", None) or _default_flow(config))
    if board.cpu != "host":
        options.setdefault("cpu", board.cpu)
    return compile_model(model, inputs, flow=flow, **options)


def check_on_board(item: pytest.Item, board: Board, model: Any, inputs: Any, **options: Any) -> Run:
    config = item.config
    _require_known(options, _TOLERANCES | _CHECKING | _COMPILING)
    given = {name: value for name, value in options.items() if value is not None}
    tolerance = Tolerance(**{name: given[name] for name in _TOLERANCES & given.keys()})
    compiling = {name: given[name] for name in _COMPILING & given.keys()}
    checking = {"repeat": config.option.hil_repeat, "profile": config.option.hil_profile}
    checking |= {name: given[name] for name in _CHECKING & given.keys()}
    checking.setdefault("warmup", int(checking["repeat"] != 1 or checking["profile"]))

    program = _read_if_file(model)
    if not isinstance(program, Program):
        inputs = as_samples(inputs)  # An iterator could be read only once.
        program = compile_for_board(config, model, inputs, **compiling)
    elif compiling:
        raise ModelFailure(
            f"{', '.join(sorted(compiling))} cannot apply to {program.name}, which is compiled.",
            hint="Pass them to compile_model instead.",
        )
    with _judging(config):
        verdict = check(
            board,
            program,
            inputs,
            tolerance=tolerance,
            failures=results_folder(config) / "failures",
            name=item.nodeid,
            seed=seed_of(item),
            **checking,
        )
    _observe(config, Observation(program, verdict.runs[-1], verdict))
    verdict.raise_on_mismatch()
    return verdict.runs[-1]


def _read_if_file(program: Any) -> Any:
    return read_program(program) if isinstance(program, str | PathLike | bytes) else program


def _default_flow(config: pytest.Config) -> str:
    """The test's own `flow` parameter, or else the first of --flow."""
    call = getattr(config.stash.get(RUNNING, None), "callspec", None)
    if call and call.params.get("flow") in FLOWS:
        return str(call.params["flow"])
    return chosen_flows(config)[0] if config.option.hil_flow else "float"


def _require_known(options: dict[str, Any], known: frozenset[str]) -> None:
    for name in options.keys() - known:
        raise TypeError(f"There is no keyword {name!r}. {did_you_mean(name, known)}")
