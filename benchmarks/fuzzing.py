"""What generated graphs find, and how fast. `speed` needs qemu-m33, and an idle machine."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from benchmarks._running import CHECKOUT, measure, run
from tests.support.labs import firmware, write_lab

_FUZZ = [str(Path(sys.executable).with_name("et-hil")), "fuzz"]
_CONFTEST = """
from harness.flows import register_flow
from tests.support import planted_bugs
register_flow(planted_bugs.WRONG_PASS)
register_flow(planted_bugs.WRONG_QUANTIZER)
"""
# The first run keeps the graphs that pass, and the second checks only those.
_REPLAYING = """
import pickle, pathlib
from harness.fuzz import _campaign
kept, take = pathlib.Path("passing.pickle"), _campaign._Campaign._take
if kept.exists():
    tests = iter(pickle.loads(kept.read_bytes()))
    _campaign.model_test = lambda *_: next(tests)
else:
    passed = []
    def taking(campaign, drawn):
        passed.extend([] if drawn.outcome.cause else [drawn.test])
        kept.write_bytes(pickle.dumps(passed))
        take(campaign, drawn)
    _campaign._Campaign._take = taking
    _campaign.Shrinking.start_from = lambda *_: None
"""
_ONE_BY_ONE = """
import functools, pathlib, pickle
from harness.program import compile_model
lower = functools.partial(compile_model, is_cached=False)
for test in pickle.loads(pathlib.Path("passing.pickle").read_bytes()):
    test.run(pathlib.Path("graph.py"), lower)
"""


def planted(folder: Path) -> None:
    (folder / "conftest.py").write_text(_CONFTEST)
    kernel = {"type": "native", "extra_sources": firmware("relu_without_tail.cpp")}
    lab = write_lab(folder, faulty=kernel)
    for where, sign, arguments in (
        ("pass", "ForgetsUpperBound", ["--flow", "wrong-pass"]),
        ("quantizer", "MirrorsWithoutBias", ["--flow", "wrong-quantizer"]),
        ("kernel", "aten::relu.out", ["--flow", "float", "--lab", lab, "--board", "faulty"]),
    ):
        found = [_first_graph(folder, sign, [*arguments, "--seed", seed]) for seed in range(5)]
        print(f"  in a {where}: found at graphs {found}", flush=True)


def _first_graph(folder: Path, sign: str, arguments: list[object]) -> int | None:
    (findings := folder / "out" / "findings.json").unlink(missing_ok=True)
    command = [*_FUZZ, "--graphs", "500", "--out", "out", *map(str, arguments)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    environment = os.environ | {"PYTHONPATH": str(CHECKOUT)}
    with subprocess.Popen(command, cwd=folder, env=environment, **quiet) as process:
        while True:
            has_ended = process.poll() is not None
            for each in json.loads(findings.read_text())["findings"] if findings.exists() else ():
                cause = each["cause"]
                if sign in cause.get("wrong_pass", "") + cause.get("operator", ""):
                    process.kill()
                    return each["first_graph"]
            if has_ended:
                return None
            time.sleep(0.3)


def speed(folder: Path) -> None:
    (folder / "conftest.py").write_text(_REPLAYING)
    command = [
        *_FUZZ,
        "--board",
        "qemu-m33",
        "--flow",
        "cmsis-nn",
        "--workers",
        "2",
        "--out",
        "out",
    ]
    subprocess.run([*command, "--graphs", "300"], cwd=folder, capture_output=True, check=False)
    passing = json.loads((folder / "out" / "findings.json").read_text())["passed"]
    ours = run([*command, "--graphs", passing], folder).seconds
    plain = run([sys.executable, "-c", _ONE_BY_ONE], folder).seconds
    print(f"  {passing} passing graphs: {ours:.1f} s against {plain:.1f} s, {ours / plain:.2f}")


if __name__ == "__main__":
    measure(__doc__, planted, speed)
