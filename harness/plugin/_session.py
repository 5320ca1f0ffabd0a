"""What is behind the fixtures. Imported only once a test uses one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from harness._text import did_you_mean
from harness.errors import ModelFailure
from harness.flows import Flow, find_flow
from harness.plugin._observations import KEEP_LAST_RUN, OBSERVATIONS, RUNNING, Observation
from harness.plugin._options import benches, chosen_flows, own_flow
from harness.plugin._recorder import results_folder
from harness.plugin._seeds import seed_of
from harness.program import Program, as_samples, compile_model, is_compiled, read_program
from harness.run import Board, Run
from harness.verdict import Tolerance, check, keep_run, keeping_wrong_conversion

_DEFAULTS = compile_model.__kwdefaults__ or {}
_TOLERANCES = frozenset(field.name for field in fields(Tolerance))
_CHECKING = frozenset(["expected", "reference", "labels", "method", "repeat", "warmup", "profile"])
_COMPILING = frozenset(_DEFAULTS)
_JUDGING = pytest.StashKey[bool]()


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
            sanitize=config.option.hil_sanitize,
            weights=config.option.hil_weights,
            results=results_folder(config),
            _shared_folder=shared_folder,
        )
        self._config = config

    def run(self, program: Any, inputs: Any, **options: Any) -> Run:
        program = _as_program(program)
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
                )
                item.stash[KEEP_LAST_RUN] = keep
        return run

    def run_sequence(self, program: Any, samples: Any, **options: Any) -> tuple[Run, ...]:
        program = _as_program(program)
        runs = super().run_sequence(program, samples, **options)
        if not self._config.stash.get(_JUDGING, False):
            _observe(self._config, Observation(program, runs[-1]))
        return runs


def compile_for_board(config: pytest.Config, model: Any, inputs: Any, **options: Any) -> Program:
    board = benches(config)[0].type
    _require_known(options, _COMPILING)
    flow = find_flow(options.pop("flow", None) or _default_flow(config))
    board.flow(flow)
    if board.cpu != "host" and "cpu" not in flow.chosen_options:
        options.setdefault("cpu", board.cpu)
    flow = flow.for_weights(config.option.hil_weights)
    test = getattr(config.stash.get(RUNNING, None), "nodeid", "")
    with keeping_wrong_conversion(results_folder(config) / "failures", test):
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

    name = given.get("name", "")
    if not isinstance(name, str):
        raise ModelFailure(f"name is {name!r}.", hint="Give a string.")
    program = _as_program(model, name)
    if not isinstance(program, Program):
        inputs = as_samples(inputs, model)  # An iterator could be read only once.
        examples = _examples(inputs, given.get("method"), compiling)
        program = compile_for_board(config, model, examples, **compiling)
    elif unused := compiling.keys() - {"name"}:
        raise ModelFailure(
            f"{', '.join(sorted(unused))} cannot apply to {program.name}, which is compiled.",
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
    _observe(config, Observation(program, verdict.runs[-1], verdict, name))
    verdict.raise_on_mismatch()
    return verdict.runs[-1]


def _examples(samples: Sequence[Any], method: Any, compiling: dict[str, Any]) -> Sequence[Any]:
    """Those for `forward`. With a method for each sample, the others' go into `compiling`."""
    if isinstance(method, str | None) or len(method) != len(samples):
        return samples
    by_method: dict[str, list[Any]] = {}
    for each, sample in zip(method, samples, strict=True):
        by_method.setdefault(each, []).append(sample)
    if "forward" not in by_method:
        raise ModelFailure(
            "No sample is for forward, which is always exported.",
            hint="Add one, or compile the model with compile_model and check the Program.",
        )
    compiling["methods"] = {m: s for m, s in by_method.items() if m != "forward"} | dict(
        compiling.get("methods", {})
    )
    return by_method["forward"]


def _as_program(model: Any, name: str = "") -> Any:
    """Anything that is still to be compiled is left as it is."""
    is_read = isinstance(model, Program) or not is_compiled(model)
    return model if is_read else read_program(model, name or None)


def _default_flow(config: pytest.Config) -> Flow | str:
    """The test's own `flow` parameter, or else the first of --flow."""
    if own := own_flow(config.stash.get(RUNNING, None)):
        return own
    return chosen_flows(config)[0] if config.option.hil_flow else _DEFAULTS["flow"]


def _require_known(options: dict[str, Any], known: frozenset[str]) -> None:
    for name in options.keys() - known:
        raise TypeError(f"There is no keyword {name!r}. {did_you_mean(name, known)}")
