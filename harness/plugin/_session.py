"""What the plugin knows of a session and of each test: its boards, flows, seed and observations."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from harness.flows import Flow, find_flow, is_registered

if TYPE_CHECKING:
    from harness.lab import Bench
    from harness.program import Program
    from harness.run import Run
    from harness.verdict import Verdict

_BENCHES = pytest.StashKey["tuple[Bench, ...]"]()


@dataclass(frozen=True)
class Observation:
    """One call of `check_model` (which has a verdict) or of the board itself (which has none)."""

    program: Program
    run: Run | None
    """None if a link failed before the board was needed."""
    verdict: Verdict | None = None
    name: str = ""
    """The `name=` that the test gave. Results are matched by it, and otherwise by their order."""

    @staticmethod
    def of(program: Program, verdict: Verdict, name: str) -> Observation:
        return Observation(program, verdict.runs[-1] if verdict.runs else None, verdict, name)


# On every test item that uses one of the fixtures.
OBSERVATIONS = pytest.StashKey[list[Observation]]()
SEED = pytest.StashKey[int]()
# Writes a failure folder for the test's last `board.run`, and says where.
KEEP_LAST_RUN = pytest.StashKey[Callable[..., Any]]()
# The command that repeats that run.
REPLAY = pytest.StashKey[str]()
# Whether generated graphs passed on the board. They leave no results.
RAN_GRAPHS = pytest.StashKey[bool]()
# On the config, while a test runs.
RUNNING = pytest.StashKey[pytest.Item]()

BOARD_FIXTURES = {"board", "check_model", "bench", "evaluate", "fuzz"}
# harness.upstream gives it to every test, to have it recorded.
UPSTREAM_FIXTURE = "_hil_upstream"
_FIXTURES = BOARD_FIXTURES | {"compile_model", UPSTREAM_FIXTURE}


def our_fixtures(item: pytest.Item) -> set[str]:
    """The harness's fixtures that a test uses. A user's own fixture of the same name is not one."""
    # pytest has no public way to ask who defines a fixture before it has been set up.
    known = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
    return {
        name
        for name in _FIXTURES.intersection(known)
        if known[name][-1].func.__module__.startswith("harness.")
    }


def results_folder(config: pytest.Config) -> Path:
    return config.invocation_params.dir / Path(config.option.hil_results).expanduser()


def benches(config: pytest.Config) -> tuple[Bench, ...]:
    if _BENCHES not in config.stash:
        from harness.lab import load_lab, use_package

        with chdir(config.invocation_params.dir):
            lab = load_lab(config.option.hil_lab)
            use_package(lab.settings)
            config.stash[_BENCHES] = lab.benches(config.option.hil_board)
    return config.stash[_BENCHES]


def chosen_flows(config: pytest.Config) -> tuple[str, ...]:
    board = benches(config)[0].type
    if not config.option.hil_flow:
        return board.flows
    return tuple(dict.fromkeys(map(board.flow, config.option.hil_flow.split(","))))


def own_flow(item: pytest.Item | None) -> Flow | None:
    """A test's `flow` parameter, if it has one that is a flow."""
    given = getattr(getattr(item, "callspec", None), "params", {}).get("flow")
    if isinstance(given, Flow) or (isinstance(given, str) and is_registered(given)):
        return find_flow(given)
    return None


def seed_of(item: pytest.Item) -> int:
    chosen: int | None = item.config.option.hil_seed
    return zlib.crc32(item.nodeid.encode(errors="replace")) if chosen is None else chosen
