"""The fixtures."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest

from harness._text import log
from harness.plugin._observations import RUNNING
from harness.plugin._terminal import ProgressDisplay

if TYPE_CHECKING:
    from harness.flows import Flow
    from harness.plugin._bench_call import BenchModel
    from harness.plugin._calls import CheckModel, CompileModel, EvaluateModel
    from harness.plugin._fuzz_call import Fuzz
    from harness.run import Board

# With this many, one large image costs less than growing a small one.
_SWEEP_TESTS = 200


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    item.config.stash[RUNNING] = item
    try:
        return (yield)
    finally:
        del item.config.stash[RUNNING]


@pytest.fixture(scope="session")
def _hil_progress(pytestconfig: pytest.Config) -> Iterator[None]:
    display = ProgressDisplay(pytestconfig)
    if pytestconfig.get_verbosity() >= 0:
        pytestconfig.pluginmanager.register(display)
        log.addHandler(display)
    yield
    log.removeHandler(display)


@pytest.fixture(scope="session")
def board(request: pytest.FixtureRequest, _hil_progress: None) -> Iterator[Board]:
    """The board that --board names: `board.run(program, inputs, repeat=1, profile=False)`."""
    from harness.plugin._session import ObservedBoard, open_for_session

    shared_folder = None
    if hasattr(request.config, "workerinput"):
        # pytest-xdist gives each worker of a run a folder inside a common one.
        shared_folder = request.getfixturevalue("tmp_path_factory").getbasetemp().parent
    with open_for_session(request.config, shared_folder) as opened:
        opened.require_attached()
        used = (getattr(item, "fixturenames", ()) for item in request.session.items)
        if sum("board" in names for names in used) >= _SWEEP_TESTS:
            opened.expect_sweep()
        yield ObservedBoard(opened, request.config)


@pytest.fixture(scope="session")
def compile_model(pytestconfig: pytest.Config, _hil_progress: None) -> CompileModel:
    """`compile_model(model, inputs, flow=, calibration=, ...)` gives a Program for the board."""
    from harness.plugin._calls import CompileModel

    return CompileModel(pytestconfig)


@pytest.fixture
def check_model(request: pytest.FixtureRequest, board: Board) -> CheckModel:
    """`check_model(model, inputs, atol=, rtol=, lsb=, ...)` compiles, runs and compares."""
    from harness.plugin._calls import CheckModel

    board.require_attached()  # Compiling for a board that has died would only waste the night.
    return CheckModel(request.node, board)


@pytest.fixture
def bench(request: pytest.FixtureRequest, board: Board) -> BenchModel:
    """`bench(model, inputs, shapes=, flows=, repeat=, ...)` times and checks it in each flow."""
    from harness.plugin._bench_call import BenchModel

    return BenchModel(request.node, board)


@pytest.fixture
def evaluate(request: pytest.FixtureRequest, board: Board) -> EvaluateModel:
    """`evaluate(model, data, flow=, max_accuracy_drop=, ...)` finds what quantization cost."""
    from harness.plugin._calls import EvaluateModel

    return EvaluateModel(request.node, board)


@pytest.fixture
def fuzz(request: pytest.FixtureRequest, board: Board) -> Fuzz:
    """`fuzz(flow=, graphs=, seed=, only=, ...)` checks generated graphs for new causes."""
    from harness.plugin._fuzz_call import Fuzz

    return Fuzz(request.node, board)


@pytest.fixture
def flow(request: pytest.FixtureRequest) -> Flow | str:
    """Repeats a test for each flow that the board has, or that --flow names."""
    raise pytest.UsageError(f"{request.node.name} must take `flow` as an argument.")
