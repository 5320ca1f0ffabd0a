"""The board behind the fixtures. Imported only once a test uses one."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from harness.plugin._observations import KEEP_LAST_RUN, OBSERVATIONS, RUNNING, Observation
from harness.plugin._options import benches
from harness.plugin._recorder import results_folder
from harness.plugin._seeds import seed_of
from harness.program import is_compiled, read_program
from harness.run import Board, Run
from harness.verdict import keep_run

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
    """For fixtures that record a verdict themselves, so that its runs are not recorded twice."""
    return board.plain if isinstance(board, ObservedBoard) else board


class ObservedBoard(Board):
    """The same board, whose runs go into the record of the test that makes them."""

    __slots__ = ("_config", "plain")

    def __init__(self, plain: Board, config: pytest.Config) -> None:
        # They share all their state, so that `placing` on this one holds for `check_model` too.
        self.__dict__ = vars(plain)
        self.plain, self._config = plain, config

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
