"""The board behind the fixtures. Imported only once a test uses one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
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

_JUDGING = pytest.StashKey[bool]()


def observe(config: pytest.Config, observation: Observation) -> None:
    if item := config.stash.get(RUNNING, None):
        item.stash.setdefault(OBSERVATIONS, []).append(observation)


@contextmanager
def judging(config: pytest.Config) -> Iterator[None]:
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
                )
                item.stash[KEEP_LAST_RUN] = keep
        return run

    def run_sequence(self, program: Any, samples: Any, **options: Any) -> tuple[Run, ...]:
        program = read_program(program) if is_compiled(program) else program
        runs = super().run_sequence(program, samples, **options)
        if not self._config.stash.get(_JUDGING, False):
            observe(self._config, Observation(program, runs[-1]))
        return runs
