"""`--hil-all-cores`: as many pytest-xdist workers as the machine can carry."""

from __future__ import annotations

import os
import re
from pathlib import Path

import pytest

# A worker holds torch, ExecuTorch, and often an emulator or a compiler.
_BYTES_FOR_A_WORKER = 3 << 29
# Each takes seconds to start, and beyond this many they queue for the board.
_MOST_WORKERS = 8


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("executorch-hil").addoption(
        "--hil-all-cores",
        dest="hil_all_cores",
        action="store_true",
        help=f"unless -n is given, use a worker for each core, up to {_MOST_WORKERS} and as far "
        "as memory allows",
    )


def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> None:
    options = vars(early_config.known_args_namespace)
    # Without pytest-xdist there is no such option. Native times need the machine to themselves.
    unset = options.get("numprocesses", 0) is None and not options.get("tx")
    alone = any(map(options.get, ("usepdb", "trace", "hil_gate_native")))
    if options["hil_all_cores"] and unset and not alone and (workers := _workers()) > 1:
        args.insert(0, f"--numprocesses={workers}")


def _workers() -> int:
    (free_kib,) = re.findall(r"MemAvailable: +(\d+)", Path("/proc/meminfo").read_text())
    fitting = (int(free_kib) << 10) // _BYTES_FOR_A_WORKER
    return min(len(os.sched_getaffinity(0)), fitting, _MOST_WORKERS)
