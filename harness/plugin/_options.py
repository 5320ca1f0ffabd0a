"""The options that choose board and flows, and the tests that are repeated for each flow."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import chdir, contextmanager
from typing import TYPE_CHECKING

import pytest

from harness._text import remarks, split_option
from harness.errors import HarnessError
from harness.flows import Flow, find_flow, is_registered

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
        help="what the `flow` fixture goes through, built in or registered (default: all that the "
        "board has). The first is also for tests that name none",
    )
    group.addoption(
        "--embed",
        dest="hil_embed",
        action="store_true",
        help="build each program into an image of its own, as a product would",
    )
    group.addoption(
        "--weights",
        dest="hil_weights",
        choices=("sram", "flash"),
        type=str.casefold,
        default="sram",
        help="run each program from the program pool (default), or in place from flash",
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
    group.addoption(
        "--hil-sanitize",
        dest="hil_sanitize",
        action="store_true",
        help="check on every sample, and not only on a few, that each instruction changes only "
        "the memory that it may",
    )
    group.addoption(
        "--hil-cache",
        dest="hil_cache",
        action="store_true",
        help="keep programs and references for later runs. Use it only if nothing patches the "
        "compiler in memory",
    )
    group.addoption(
        "--hil-no-cache",
        dest="hil_no_cache",
        action="store_true",
        help="build the firmware again too, and store nothing",
    )
    group.addoption(
        "--hil-audit-cache",
        dest="hil_audit_cache",
        action="store_true",
        help="compile a few of the cached programs again; a difference is a bench fault",
    )
    group.addoption(
        "--hil-coverage",
        dest="hil_coverage",
        action="store_true",
        help="say which of the board's kernels ran and which passes changed a graph. Every "
        "program is compiled again",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "flows(*flows): the flows, or their names, that the `flow` fixture may take"
    )
    option = config.option
    boards, _ = split_option("--board", map(str, config.invocation_params.args))
    if len(boards) > 1:
        raise pytest.UsageError(
            f"--board names {' and '.join(boards)}, and a pytest run has one board. "
            "`et-hil nightly -- --board A --board B` runs each in turn."
        )
    # In the environment, so that they reach every process that the tests start.
    patch = pytest.MonkeyPatch()
    config.add_cleanup(patch.undo)
    for switch in ("cache", "no_cache", "audit_cache"):
        if getattr(option, f"hil_{switch}"):
            patch.setenv(f"ET_HIL_{switch.upper()}", "1")
    if option.hil_coverage:
        patch.setattr(remarks, "is_covering", True)
    if option.hil_board != "native" or option.hil_lab:
        with _as_usage_error():
            benches(config)


def pytest_collection_finish(session: pytest.Session) -> None:
    """Not earlier, since any conftest.py may register a flow."""
    if session.config.option.hil_flow:
        with _as_usage_error():
            chosen_flows(session.config)


@contextmanager
def _as_usage_error() -> Iterator[None]:
    try:
        yield
    except HarnessError as error:
        raise pytest.UsageError(str(error)) from error


def benches(config: pytest.Config) -> tuple[Bench, ...]:
    if _BENCHES not in config.stash:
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


def own_flow(item: pytest.Item | None) -> Flow | None:
    """A test's `flow` parameter, if it has one that is a flow."""
    given = getattr(getattr(item, "callspec", None), "params", {}).get("flow")
    if isinstance(given, Flow) or (isinstance(given, str) and is_registered(given)):
        return find_flow(given)
    return None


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
