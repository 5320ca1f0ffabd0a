"""The plugin's command-line options, and what they set up before any test runs."""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from harness._text import remarks, split_option
from harness.errors import HarnessError
from harness.plugin._observer import Observer
from harness.plugin._recorder import UNCHOSEN_FAMILY, Recorder, run_starting_now
from harness.plugin._session import benches, chosen_flows, results_folder

if TYPE_CHECKING:
    from harness.record import Baseline

# A worker holds torch, ExecuTorch, and often an emulator or a compiler.
_BYTES_FOR_A_WORKER = 3 << 29
# Each takes seconds to start, and beyond this many they queue for the board.
_MOST_WORKERS = 8


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("executorch-hil", "hardware-in-the-loop tests for ExecuTorch")
    _add_board_options(group)
    group.addoption(
        "--hil-seed",
        dest="hil_seed",
        metavar="N",
        type=_seed_number,
        help="seed every test with N (default: each with a number made from its name)",
    )
    _add_gate_options(group)
    group.addoption(
        "--hil-all-cores",
        dest="hil_all_cores",
        action="store_true",
        help=f"unless -n is given, use a worker for each core, up to {_MOST_WORKERS} and as far "
        "as memory allows",
    )
    parser.addini(
        "junit_family", "Emit XML for schema: one of legacy|xunit1|xunit2", default=UNCHOSEN_FAMILY
    )


def _seed_number(text: str) -> int:
    if not text.isdecimal() or int(text) >= 1 << 32:
        raise argparse.ArgumentTypeError(f"give a whole number from 0 to {(1 << 32) - 1}")
    return int(text)


def _add_board_options(group: pytest.OptionGroup) -> None:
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
    _register_recording(config)


def pytest_collection_finish(session: pytest.Session) -> None:
    """Checks --flow only now, since any conftest.py may register a flow."""
    if session.config.option.hil_flow:
        with _as_usage_error():
            chosen_flows(session.config)


@contextmanager
def _as_usage_error() -> Iterator[None]:
    try:
        yield
    except HarnessError as error:
        raise pytest.UsageError(str(error)) from error


def _add_gate_options(group: pytest.OptionGroup) -> None:
    group.addoption(
        "--baseline",
        dest="hil_baseline",
        metavar="FILE",
        help="fail the tests that are worse than in this file, written by `et-hil baseline`",
    )
    group.addoption(
        "--gate-history",
        dest="hil_gate_history",
        action="store_true",
        help="without --baseline, fail the tests that are worse than in earlier runs, until that is"
        " accepted",
    )
    group.addoption(
        "--gate-native",
        dest="hil_gate_native",
        action="store_true",
        help="under a gate, also gate on the native board's times, which are noisy",
    )
    group.addoption(
        "--hil-profile",
        dest="hil_profile",
        action="store_true",
        help="record per-operator counts in check_model (a gate implies it)",
    )
    group.addoption(
        "--require-board",
        dest="hil_require_board",
        action="store_true",
        help="make the run a night: record and gate it whatever happens, and fail it unless a "
        "board returned a result",
    )


def _register_recording(config: pytest.Config) -> None:
    """The observer lives where tests run, and the recorder where they are reported.

    Without pytest-xdist that is one process. With it, results travel on the test reports.
    """
    config.addinivalue_line(
        "markers",
        "thresholds(latency=, kernel=, memory=, error=, METRIC=): by how much this test may be "
        "worse than its --baseline",
    )
    config.option.hil_gate_history |= config.option.hil_require_board
    try:
        baseline = _baseline(config)
    except HarnessError as error:
        raise pytest.UsageError(str(error)) from error
    config.option.hil_profile |= baseline is not None
    config.pluginmanager.register(Observer(config, baseline), "hil-observer")
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Recorder(config, baseline), "hil-recorder")


def _baseline(config: pytest.Config) -> Baseline | None:
    if config.option.hil_baseline is None and not config.option.hil_gate_history:
        return None
    from harness.record import History, read_baseline, standing_baseline

    if (file := config.option.hil_baseline) is not None:
        return read_baseline(config.invocation_params.dir / Path(file).expanduser())
    # A reader is spared the check of every page, which takes seconds after a year.
    folder = results_folder(config)
    with History(folder, write=not History.exists(folder)) as history:
        return standing_baseline(history, run_starting_now(config))


def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> None:
    from harness.lab import load_lab, use_package

    options = vars(early_config.known_args_namespace)
    # A conftest.py may import ExecuTorch. What is wrong with the lab is said when it is needed.
    with suppress(HarnessError):
        use_package(load_lab(options["hil_lab"]).settings)
    # Without pytest-xdist there is no such option. Native times need the machine to themselves.
    unset = options.get("numprocesses", 0) is None and not options.get("tx")
    alone = any(map(options.get, ("usepdb", "trace", "hil_gate_native")))
    if options["hil_all_cores"] and unset and not alone and (workers := _worker_count()) > 1:
        args.insert(0, f"--numprocesses={workers}")


def _worker_count() -> int:
    (free_kib,) = re.findall(r"MemAvailable: +(\d+)", Path("/proc/meminfo").read_text())
    fitting = (int(free_kib) << 10) // _BYTES_FOR_A_WORKER
    return min(len(os.sched_getaffinity(0)), fitting, _MOST_WORKERS)
