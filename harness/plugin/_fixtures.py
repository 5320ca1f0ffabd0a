"""The fixtures, the board and flows that they use, and the seeds that tests start from."""

from __future__ import annotations

import logging
import random
import shutil
import sys
from collections.abc import Generator, Iterator
from contextlib import nullcontext
from typing import TYPE_CHECKING

import pytest

from harness._text import log
from harness.flows import Flow, find_flow, is_registered
from harness.plugin._session import (
    RUNNING,
    SEED,
    UPSTREAM_FIXTURE,
    benches,
    chosen_flows,
    our_fixtures,
    seed_of,
)

if TYPE_CHECKING:
    from harness.plugin._calls import CheckModel, CompileModel, EvaluateModel
    from harness.plugin._sweep_calls import BenchModel, Fuzz
    from harness.run import Board

_ERASE_TO_END_OF_LINE = "\x1b[K"
_PASSING = ("compile", "upload", "read", "calibrate", "check", "study")
# With this many, one large image costs less than growing a small one.
_SWEEP_TESTS = 200


def _flows_for(metafunc: pytest.Metafunc) -> list[Flow]:
    config = metafunc.config
    flows = list(map(find_flow, chosen_flows(config)))
    marked = [list(map(find_flow, m.args)) for m in metafunc.definition.iter_markers("flows")]
    if not config.option.hil_flow:
        board = benches(config)[0].type
        flows += [flow for each in marked for flow in each if board.has_flow(flow)]
    for each in marked:
        # A test that suits a flow suits those built on it, if the command line asks for them.
        names = {flow.name for flow in each}
        reach = None if config.option.hil_flow else 1
        flows = [flow for flow in flows if names.intersection(flow.lineage[:reach])]
    return list(dict.fromkeys(own for flow in flows for own in _as_marked(flow, marked)))


def _as_marked(flow: Flow, marked: list[list[Flow]]) -> list[Flow]:
    """The nearest marker's flows of that name, which may have options that `flow` lacks."""
    namesakes = ([own for own in each if own.name == flow.name] for each in marked)
    return next(filter(None, namesakes), [flow])


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "flow" not in metafunc.fixturenames:
        return
    # pytest has no public way to ask who defines a fixture; the user may have their own `flow`.
    definitions = metafunc._arg2fixturedefs.get("flow")
    if not definitions or not definitions[-1].func.__module__.startswith("harness."):
        return
    for marker in metafunc.definition.iter_markers("parametrize"):
        names = marker.args[0] if marker.args else marker.kwargs.get("argnames", ())
        if "flow" in (map(str.strip, names.split(",")) if isinstance(names, str) else names):
            return
    flows = _flows_for(metafunc)
    if flows:
        # A flow that the command line cannot name is given as itself.
        values = [flow.name if is_registered(flow) else flow for flow in flows]
        metafunc.parametrize("flow", values, ids=[flow.name for flow in flows])
    else:
        reason = "none of this test's flows is among the board's, or --flow's"
        metafunc.parametrize("flow", [pytest.param("none", marks=pytest.mark.skip(reason=reason))])


@pytest.fixture
def hil_seed(request: pytest.FixtureRequest) -> int:
    """This test's seed. PyTorch, NumPy and `random` start from it."""
    return seed_of(request.node)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    # ExecuTorch's own tests seed themselves.
    if our_fixtures(item) - {UPSTREAM_FIXTURE}:
        item.stash[SEED] = seed_of(item)
        # Not the test's own seed, or a fixture's first tensor would equal the test's first.
        _seed_generators(item, item.stash[SEED] ^ 1)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    # Again, since shared fixtures draw numbers only in the first test that needs them.
    if SEED in item.stash:
        _seed_generators(item, item.stash[SEED])


def _seed_generators(item: pytest.Item, seed: int) -> None:
    import numpy as np

    random.seed(seed)
    np.random.seed(seed)
    if "torch" in sys.modules or our_fixtures(item) != {"board"}:
        import torch

        torch.default_generator.manual_seed(seed)


class ProgressDisplay(logging.Handler):
    """Shows progress. On a terminal the frequent steps appear beside the dots, and vanish again."""

    def __init__(self, config: pytest.Config) -> None:
        super().__init__()
        self._plugins = config.pluginmanager
        self._worker = getattr(config, "workerinput", {}).get("workerid")
        self._is_showing = False

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        reporter = self._plugins.get_plugin("terminalreporter")
        capture = self._plugins.get_plugin("capturemanager")
        with capture.global_and_fixture_disabled() if capture else nullcontext():
            if self._worker:
                if not text.startswith(_PASSING):
                    print(f"[{self._worker}] {text}", file=sys.stderr, flush=True)
            elif reporter and reporter.isatty and text.startswith(_PASSING):
                writer = reporter._tw
                room = shutil.get_terminal_size().columns - writer.width_of_current_line - 2
                if shown := f" {text}"[: max(0, room)]:
                    sys.stdout.write(f"{_ERASE_TO_END_OF_LINE}{shown}\x1b[{len(shown)}D")
                    sys.stdout.flush()
                    self._is_showing = True
            elif reporter:
                self._erase()
                reporter.write_line(text)
                reporter.flush()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self) -> None:
        self._erase()

    def _erase(self) -> None:
        if self._is_showing:
            sys.stdout.write(_ERASE_TO_END_OF_LINE)
            sys.stdout.flush()
            self._is_showing = False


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
    from harness.plugin._calls import ObservedBoard, open_for_session

    shared_folder = None
    if hasattr(request.config, "workerinput"):
        # pytest-xdist gives each worker of a run a folder inside a common one.
        shared_folder = request.getfixturevalue("tmp_path_factory").getbasetemp().parent
    with open_for_session(request.config, shared_folder) as opened:
        opened.require_attached()
        opened.get_ready()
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
    from harness.plugin._sweep_calls import BenchModel

    return BenchModel(request.node, board)


@pytest.fixture
def evaluate(request: pytest.FixtureRequest, board: Board) -> EvaluateModel:
    """`evaluate(model, data, flow=, max_accuracy_drop=, ...)` finds what quantization cost."""
    from harness.plugin._calls import EvaluateModel

    return EvaluateModel(request.node, board)


@pytest.fixture
def fuzz(request: pytest.FixtureRequest, board: Board) -> Fuzz:
    """`fuzz(flow=, graphs=, seed=, only=, ...)` checks generated graphs for new causes."""
    from harness.plugin._sweep_calls import Fuzz

    return Fuzz(request.node, board)


@pytest.fixture
def flow(request: pytest.FixtureRequest) -> Flow | str:
    """Repeats a test for each flow that the board has, or that --flow names."""
    raise pytest.UsageError(f"{request.node.name} must take `flow` as an argument.")
