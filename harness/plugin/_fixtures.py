"""The fixtures."""

from __future__ import annotations

import atexit
import gc
from collections.abc import Callable, Generator, Iterator
from functools import partial
from typing import TYPE_CHECKING

import pytest

from harness._text import log
from harness.plugin._observations import RUNNING
from harness.plugin._terminal import ProgressDisplay

if TYPE_CHECKING:
    from harness.flows import Flow
    from harness.program import Program
    from harness.run import Board, Run

# With this many, one large image costs less than growing a small one.
_SWEEP_TESTS = 200


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    item.config.stash[RUNNING] = item
    try:
        return (yield)
    finally:
        del item.config.stash[RUNNING]


def _spare_the_collector() -> None:
    """torch leaves a million lasting objects, which pytest and Python would each search at exit."""
    gc.freeze()
    atexit.register(gc.freeze)


@pytest.fixture(scope="session")
def _hil_progress(pytestconfig: pytest.Config) -> Iterator[None]:
    _spare_the_collector()
    display = ProgressDisplay(pytestconfig)
    if pytestconfig.get_verbosity() >= 0:
        pytestconfig.pluginmanager.register(display)
        log.addHandler(display)
    yield
    log.removeHandler(display)


@pytest.fixture(scope="session")
def board(request: pytest.FixtureRequest, _hil_progress: None) -> Iterator[Board]:
    """The board that --board names: `board.run(program, inputs, repeat=1, profile=False)`."""
    from harness.plugin._session import ObservedBoard

    shared_folder = None
    if hasattr(request.config, "workerinput"):
        # pytest-xdist gives each worker of a run a folder inside a common one.
        shared_folder = request.getfixturevalue("tmp_path_factory").getbasetemp().parent
    with ObservedBoard(request.config, shared_folder) as opened:
        opened.require_attached()
        used = (getattr(item, "fixturenames", ()) for item in request.session.items)
        if sum("board" in names for names in used) >= _SWEEP_TESTS:
            opened.expect_sweep()
        yield opened


@pytest.fixture(scope="session")
def compile_model(pytestconfig: pytest.Config, _hil_progress: None) -> Callable[..., Program]:
    """`compile_model(model, inputs, flow=, calibration=, ...)` gives a Program for the board."""
    from harness.plugin._session import compile_for_board

    return partial(compile_for_board, pytestconfig)


@pytest.fixture
def check_model(request: pytest.FixtureRequest, board: Board) -> Callable[..., Run]:
    """`check_model(model, inputs, atol=, rtol=, lsb=, ...)` compiles, runs and compares."""
    from harness.plugin._session import check_on_board

    board.require_attached()  # Compiling for a board that has died would only waste the night.
    return partial(check_on_board, request.node, board)


@pytest.fixture
def flow(request: pytest.FixtureRequest) -> Flow | str:
    """Repeats a test for each flow that the board has, or that --flow names."""
    raise pytest.UsageError(f"{request.node.name} must take `flow` as an argument.")
