"""The options that choose board and flows, and the tests that are repeated for each flow."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

from harness.errors import HarnessError

if TYPE_CHECKING:
    from harness.lab import Bench

_BENCHES = pytest.StashKey["tuple[Bench, ...]"]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("executorch-hil", "hardware-in-the-loop tests for ExecuTorch")
    group.addoption(
        "--board",
        dest="hil_board",
        metavar="NAME",
        default="native",
        help="native (default), qemu-m33, rt700, a name from the lab file, or a board's folder",
    )
    group.addoption(
        "--flow",
        dest="hil_flow",
        metavar="FLOW[,FLOW]",
        help="float, int8, cmsis-nn or neutron: what the `flow` fixture goes through (default: all "
        "that the board has). The first is also for tests that name none (default: float)",
    )
    group.addoption(
        "--embed",
        dest="hil_embed",
        action="store_true",
        help="build each program into an image of its own, as a product would",
    )
    group.addoption("--lab", dest="hil_lab", metavar="FILE", help="the lab file")
    group.addoption(
        "--results",
        dest="hil_results",
        metavar="DIR",
        default="hil-results",
        help="where the history and the failure folders go (default: hil-results)",
    )
    group.addoption(
        "--hil-repeat",
        dest="hil_repeat",
        metavar="N",
        type=int,
        default=1,
        help="timed repetitions in check_model, for tests that give none (default: 1)",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "flows(*names): the flows that the `flow` fixture may take")
    option = config.option
    if option.hil_board != "native" or option.hil_lab or option.hil_flow:
        try:
            chosen_flows(config)
        except HarnessError as error:
            raise pytest.UsageError(str(error)) from error


def benches(config: pytest.Config) -> tuple[Bench, ...]:
    if _BENCHES not in config.stash:
        from contextlib import chdir

        from harness.lab import load_lab

        with chdir(config.invocation_params.dir):
            config.stash[_BENCHES] = load_lab(config.option.hil_lab).benches(
                config.option.hil_board
            )
    return config.stash[_BENCHES]


def chosen_flows(config: pytest.Config) -> tuple[str, ...]:
    board = benches(config)[0].type
    if not config.option.hil_flow:
        return board.flows
    return tuple(dict.fromkeys(map(board.flow, config.option.hil_flow.split(","))))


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
    from harness.lab._board_type import known_flow

    flows = chosen_flows(metafunc.config)
    for marker in metafunc.definition.iter_markers("flows"):
        allowed = [known_flow(name) for name in marker.args]
        flows = tuple(flow for flow in flows if flow in allowed)
    if flows:
        metafunc.parametrize("flow", flows)
    else:
        reason = "none of this test's flows is among the board's, or --flow's"
        metafunc.parametrize("flow", [pytest.param("none", marks=pytest.mark.skip(reason=reason))])
