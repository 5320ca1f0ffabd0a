"""Locks, kills and farms, with real processes."""

import re
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from harness import BenchFault
from harness.device._lock import BoardLock
from harness.run import open_board
from tests.support.faults import counted_loop, misbehaving
from tests.support.labs import write_lab
from tests.support.projects import PYTEST, descendants, environment, is_alive, run
from tests.support.remote import wait_until

HOLDER = """
import signal, sys, time
from harness.run import open_board

# As at a terminal: a shell's background jobs inherit an ignored SIGINT.
signal.signal(signal.SIGINT, signal.default_int_handler)
with open_board("bench", lab=sys.argv[1]) as board:
    board._on_device(lambda device: (
        device.adapter.attach(device.image), print("holding", flush=True), time.sleep(600)
    ))
"""
TESTS = """
import os, pytest
from tests.support.faults import Order, assert_sound, ordering, tanh_program

@pytest.mark.parametrize("seed", range(24))
def test_tanh(board, seed):
    with open(os.environ["USES"], "a") as uses:
        board.run(tanh_program(), ordering(Order.WAIT, 50))
        print(os.getpid(), assert_sound(board, seed).provenance.bench, file=uses)
"""


@pytest.fixture
def holder(tmp_path):
    lab = write_lab(tmp_path, bench={"type": "qemu-m33", "runtime": False, "timeouts": {"lock": 1}})
    command = [sys.executable, "-c", HOLDER, lab]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout.readline() == b"holding\n"
        yield process, lab
        process.kill()


def spin(lab):
    with open_board("bench", lab=lab) as board:
        return board._on_device(lambda device: device.spin(7))


def test_a_lock_names_its_holder_and_waits_with_a_deadline(holder):
    process, lab = holder
    with pytest.raises(BenchFault, match=f"of waiting, bench is held by process {process.pid} "):
        spin(lab)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=repr)
def test_a_killed_run_leaves_no_emulator_probe_or_lock(holder, ending):
    process, lab = holder
    children = descendants(process.pid)
    assert len(children) == 2, "QEMU and pyOCD"
    process.send_signal(ending)
    process.wait(30)
    wait_until(lambda: not any(map(is_alive, children)), 10)
    assert spin(lab) == counted_loop(7)


def test_a_probe_s_lock_is_taken_before_usb_is_touched(tmp_path, monkeypatch):
    monkeypatch.setenv("ET_HIL_LOCK_DIR", str(tmp_path / "locks"))
    monkeypatch.setattr("harness.device._probe.Probe.start", lambda _: pytest.fail("pyOCD ran"))
    keys = {"type": "qemu-m33", "runtime": False, "probe": "abc123", "timeouts": {"lock": 0.1}}
    with closing(BoardLock("ABC123")) as lock:
        assert lock.try_acquire()
        with pytest.raises(BenchFault, match="is held by process"):
            spin(write_lab(tmp_path, bench=keys))


def test_workers_spread_over_a_farm_and_a_dead_board_costs_no_test(tmp_path):
    (tmp_path / "test_farm.py").write_text(TESTS)
    (tmp_path / "dies.cpp").write_text("#include <unistd.h>\nint dies = (_exit(3), 0);\n")
    dead = {"type": "native", "extra_sources": ["dies.cpp"]}
    lab = write_lab(tmp_path, dead=dead, left=misbehaving("native"), right=misbehaving("native"))
    options = ["-n", "3", "--lab", lab, "--board", "native"]
    status, output = run(*PYTEST, *options, cwd=tmp_path, USES="uses")
    assert (status, "24 passed" in output) == (0, True), output
    assert "dead is out of use" in output
    uses = [line.split() for line in (tmp_path / "uses").read_text().splitlines()]
    assert {bench for _, bench in uses} == {"left", "right"}
    with closing(sqlite3.connect(tmp_path / "hil-results/results.sqlite")) as connection:
        assert connection.execute("SELECT count(*) FROM runs").fetchone() == (1,)
        assert connection.execute("SELECT count(*) FROM results").fetchone() == (2 * 24,)


def test_two_pytest_processes_share_one_board(tmp_path):
    (tmp_path / "test_shared.py").write_text(TESTS)
    lab = write_lab(tmp_path, bench=misbehaving("native"))
    command = [*PYTEST, "--lab", lab, "--board", "bench"]
    options = {"cwd": tmp_path, "env": environment(USES="uses"), "stdout": subprocess.PIPE}
    processes = [subprocess.Popen(command, text=True, **options) for _ in range(2)]
    for process in processes:
        output = process.communicate(timeout=300)[0]
        assert re.search(r"24 passed", output), output
        assert " 0 recoveries" in output
