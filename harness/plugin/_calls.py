"""What a test calls. Each call turns its keywords into a request for the library."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import KW_ONLY, MISSING, dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import pytest

from harness._options import given, method_takes, option
from harness.evaluate import Bounds, Evaluation, evaluate
from harness.flows import Flow
from harness.plugin._session import (
    KEEP_LAST_RUN,
    OBSERVATIONS,
    RUNNING,
    Observation,
    benches,
    chosen_flows,
    own_flow,
    results_folder,
    seed_of,
)
from harness.program import (
    CompileOptions,
    ModelAndInputs,
    Program,
    Request,
    Stream,
    is_compiled,
    read_program,
)
from harness.run import Board, Run
from harness.size import BudgetNotCheckedWarning, BudgetResult, Budgets, Usage
from harness.verdict import (
    Adviser,
    ElementBounds,
    SlowModelWarning,
    Tolerance,
    Verdict,
    check,
    keep_run,
    keeping_compiler_failure,
)

_TIMING = ("repeat", "warmup", "profile")


def observe(config: pytest.Config, observation: Observation) -> None:
    if item := config.stash.get(RUNNING, None):
        item.stash.setdefault(OBSERVATIONS, []).append(observation)


def open_for_session(config: pytest.Config, shared_folder: Path | None) -> Board:
    return Board(
        benches(config),
        embed=config.option.hil_embed,
        sanitize=config.option.hil_sanitize,
        weights=config.option.hil_weights,
        results=results_folder(config),
        _shared_folder=shared_folder,
    )


def unobserved(board: Board) -> Board:
    """The plain board, for fixtures that record a verdict themselves and must
    not record it twice.
    """
    return board.plain if isinstance(board, ObservedBoard) else board


class ObservedBoard(Board):
    """The same board, whose runs go into the record of the test that makes them."""

    __slots__ = ("_config", "plain")

    def __init__(self, plain: Board, config: pytest.Config) -> None:
        # They share all their state, so that `placing` on this one holds for `check_model` too.
        self.__dict__ = vars(plain)
        self.plain, self._config = plain, config

    def unobserved(self) -> Board:
        return self.plain

    def run(self, program: Any, inputs: Any, **options: Any) -> Run:
        program = read_program(program) if is_compiled(program) else program
        run, sent_before = None, bytes(self._transcript.sent)
        try:
            run = super().run(program, inputs, **options)
        finally:
            item = self._config.stash.get(RUNNING, None)
            if item and (run or self._transcript.sent != sent_before):
                keep: Callable[..., Any] = partial(
                    keep_run,
                    self,
                    program,
                    inputs,
                    run.outputs if run else None,
                    method=options.get("method"),
                    failures=results_folder(self._config) / "failures",
                    name=item.nodeid,
                    seed=seed_of(item),
                    **{key: options[key] for key in _TIMING if key in options},
                )
                item.stash[KEEP_LAST_RUN] = keep
        return run

    def run_sequence(self, program: Any, samples: Any, **options: Any) -> tuple[Run, ...]:
        program = read_program(program) if is_compiled(program) else program
        runs = super().run_sequence(program, samples, **options)
        observe(self._config, Observation(program, runs[-1]))
        return runs


@dataclass(frozen=True, kw_only=True)
class _Checking:
    expected: Any = option(None, "the outputs to compare with, in place of the reference")
    reference: Any = option(None, "the model to judge a program by that was lowered by hand")
    labels: Any = option(None, "the class of each row of the first output, for `min_accuracy`")
    repeat: int | None = option(None, "timed repetitions (default: --hil-repeat)")
    warmup: int | None = option(
        None, "calls before the timed ones (default: 1 if it repeats or profiles)"
    )
    profile: bool | None = option(None, "also count each operator (default: --hil-profile)")


@dataclass(frozen=True)
class CheckArguments(Budgets, _Checking, Tolerance, ModelAndInputs):
    pass


@dataclass(frozen=True)
class _ModelAndData(Stream, CompileOptions):
    model: Any = option(MISSING, "as for `check_model`")
    data: Any = option(MISSING, "(inputs, labels) batches, a file of rows, or FILE.py:NAME")
    _: KW_ONLY
    labels: str | PathLike[str] | None = option(
        None, "the labels as a .npy, if the data file has none"
    )
    metric: Callable[[Any, Any], Any] | None = option(
        None, "a function of (outputs, labels), in place of accuracy"
    )


@dataclass(frozen=True)
class EvaluateArguments(Bounds, ElementBounds, _ModelAndData):
    pass


class CompileModel:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config

    @method_takes(ModelAndInputs)
    def __call__(self, arguments: ModelAndInputs) -> Program:
        return _compiled(self._config, _request(self._config, arguments))


class CheckModel:
    def __init__(self, item: pytest.Item, board: Board) -> None:
        self._item, self._board = item, unobserved(board)

    @method_takes(CheckArguments)
    def __call__(self, arguments: CheckArguments) -> Run:
        request = _request(self._item.config, arguments)
        tolerance = Tolerance(**given(arguments, Tolerance))
        has_own_reference = arguments.expected is not None or arguments.reference is not None
        if has_own_reference or _expects_failure(self._item):
            return self._checked(arguments, request, tolerance).runs[-1]
        with (adviser := Adviser(self._board, request, tolerance)).advising():
            verdict = self._checked(arguments, request, tolerance)
        knows_fallback = (arguments.accelerated, arguments.not_accelerated) != (None, None)
        if not knows_fallback and (slowness := adviser.on_slowness(verdict)):
            warnings.warn(slowness, SlowModelWarning, stacklevel=3)
        return verdict.runs[-1]

    def _checked(
        self, arguments: CheckArguments, request: Request, tolerance: Tolerance
    ) -> Verdict:
        item, config = self._item, self._item.config
        program = _compiled(config, request)
        checking = {"repeat": config.option.hil_repeat, "profile": config.option.hil_profile}
        checking |= given(arguments, _Checking)
        checking.setdefault("warmup", int(checking["repeat"] != 1 or checking["profile"]))
        verdict = check(
            self._board,
            program,
            request.samples,
            tolerance=tolerance,
            method=request.method,
            failures=results_folder(config) / "failures",
            name=item.nodeid,
            seed=seed_of(item),
            stream=request,
            **checking,
        )
        budgets: tuple[BudgetResult, ...] = ()
        try:
            verdict.raise_on_mismatch()
            usage, bench = (
                Usage(self._board, request.samples, verdict.runs, verdict),
                benches(config)[0],
            )
            budgets = arguments.enforce(program, bench, request.method, usage)
        finally:
            unchecked = [each for each in budgets if each.status == "not checked"]
            keywords = (each.keyword for each in unchecked)
            verdict = replace(verdict, unchecked=(*verdict.unchecked, *keywords))
            name = request.name or ""
            observe(config, Observation.of(program, verdict, name))
        for each in unchecked:
            warnings.warn(str(each), BudgetNotCheckedWarning, stacklevel=4)
        return verdict


class EvaluateModel:
    def __init__(self, item: pytest.Item, board: Board) -> None:
        self._item, self._board = item, unobserved(board)

    @method_takes(EvaluateArguments)
    def __call__(self, arguments: EvaluateArguments) -> Evaluation:
        item, config = self._item, self._item.config

        def record(program: Program, verdict: Verdict) -> None:
            observe(config, Observation.of(program, verdict, arguments.name or ""))

        found = evaluate(
            self._board,
            bounds=Bounds(**given(arguments, Bounds)),
            tolerance=Tolerance(**given(arguments, ElementBounds)),
            failures=results_folder(config) / "failures",
            test=item.nodeid,
            seed=seed_of(item),
            on_verdict=record,
            default_flow=default_flow(config),
            **given(arguments, _ModelAndData),
        )
        item.add_report_section("call", "evaluation", str(found))
        return found


def _expects_failure(item: pytest.Item) -> bool:
    return item.get_closest_marker("xfail") is not None


def _request(config: pytest.Config, arguments: ModelAndInputs) -> Request:
    return Request(
        board=benches(config)[0].type,
        weights=config.option.hil_weights,
        default_flow=default_flow(config),
        **given(arguments, ModelAndInputs),
    )


def _compiled(config: pytest.Config, request: Request) -> Program:
    test = getattr(config.stash.get(RUNNING, None), "nodeid", "")
    failures = results_folder(config) / "failures"
    with keeping_compiler_failure(request, failures, test, config.option.hil_board):
        return request.program


def default_flow(config: pytest.Config) -> Flow | str:
    """The test's own `flow` parameter, or else the first of --flow."""
    if own := own_flow(config.stash.get(RUNNING, None)):
        return own
    return chosen_flows(config)[0] if config.option.hil_flow else Request.default_flow
