"""What the fixtures saw during a test, for the hooks that record and summarize it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from harness.program import Program
    from harness.run import Run
    from harness.verdict import Verdict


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
    """Those the item uses, which a fixture of the user's own by the same name is not."""
    # pytest has no public way to ask who defines a fixture before it has been set up.
    known = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
    return {
        name
        for name in _FIXTURES.intersection(known)
        if known[name][-1].func.__module__.startswith("harness.")
    }
