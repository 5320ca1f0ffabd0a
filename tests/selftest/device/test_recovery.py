"""The ladder of remedies, on the emulated Cortex-M33 with real pyOCD. No runtime is needed."""

import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

from harness import BenchFault
from harness._text import steps_taken
from harness.device._probe import Probe
from harness.device._pyocd import PyocdAdapter
from harness.lab import board_types
from harness.run import open_board
from harness.run._recovery import Job
from tests.support import faults
from tests.support.faults import QUICK, counted_loop, device_of
from tests.support.labs import FIRMWARE, write_lab

BARE = {"type": "qemu-m33", "runtime": False, "timeouts": QUICK | {"boot": 1.5}}


def count_a_loop(board):
    """Returns the faults that were survived on the way to a right count."""
    job = Job(lambda state: state.images.shared(frozenset()), lambda device: device.spin(500))
    counted, survived = board._carry_out(job)
    assert counted == counted_loop(500)
    return "\n".join(survived)


@pytest.fixture
def bare(tmp_path, line):
    with open_board("bench", lab=write_lab(tmp_path, bench=BARE), results=tmp_path) as board:
        count_a_loop(board)
        yield board


def erase(board):
    device = device_of(board)
    device.adapter.attach(device.image, to_flash=True)
    device.adapter.probe.call("flash", device.image.address, b"\xff" * 4096)


def intercept(monkeypatch, operation, instead, times=10**9):
    """Calls `instead(probe)` in place of that many of the probe's operations."""
    real, left = Probe.call, [times]

    def call(probe, name, *arguments, **options):
        if name == operation and left[0] > 0:
            left[0] -= 1
            return instead(probe)
        return real(probe, name, *arguments, **options)

    monkeypatch.setattr(Probe, "call", call)


def changed_board(tmp_path, file, old, new):
    folder = shutil.copytree(board_types()["qemu-m33"], tmp_path / "changed")
    text = (folder / file).read_text()
    assert old in text
    (folder / file).write_text(text.replace(old, new, 1))
    return write_lab(tmp_path, bench=BARE | {"type": folder})


def test_a_board_that_resets_between_requests_is_greeted_again(bare):
    device = device_of(bare)
    device.adapter.reset(device.image)
    flashes = steps_taken["flash"]
    assert "The board restarted during a SPIN request. Tried: resync." in count_a_loop(bare)
    assert steps_taken["flash"] == flashes


def test_a_port_that_vanishes_and_comes_back_late_is_waited_for(bare, line):
    attempts = []

    def absent_at_first():
        attempts.append(1)
        if len(attempts) < 6:
            raise FileNotFoundError(2, "No such file or directory")

    line.before_opening = absent_at_first
    line.port.close()
    assert "was lost" in count_a_loop(bare)
    assert len(attempts) == 6


def test_a_board_erased_between_tests_is_flashed_again(bare):
    erase(bare)
    flashes = steps_taken["flash"]
    assert "Tried: resync" in count_a_loop(bare)
    assert steps_taken["flash"] == flashes + 1


def test_an_emulator_that_dies_is_started_again(bare):
    device_of(bare).adapter._qemu._process.kill()
    assert "QEMU has ended" in count_a_loop(bare)


def test_a_flash_that_fails_once_is_repeated_and_shown(bare, monkeypatch):
    def fail(_):
        raise BenchFault("pyOCD could not flash: TransferError")

    erase(bare)
    intercept(monkeypatch, "flash", fail, times=1)
    assert "pyOCD could not flash" in count_a_loop(bare)


def test_a_pyocd_that_hangs_is_killed_and_replaced(tmp_path):
    lab = write_lab(tmp_path, bench=BARE | {"timeouts": BARE["timeouts"] | {"probe": 3}})
    with open_board("bench", lab=lab) as board:
        count_a_loop(board)
        erase(board)
        worker = device_of(board).adapter.probe._worker
        os.kill(worker.pid, signal.SIGSTOP)
        assert "it hung, and was killed" in count_a_loop(board)
        assert worker.poll() == -signal.SIGKILL


def test_a_flash_that_does_nothing_never_lets_old_firmware_answer(bare, tmp_path, monkeypatch):
    bare.close()
    intercept(monkeypatch, "flash", lambda _: None)
    other = write_lab(tmp_path, bench=BARE | {"pools": {"temp": "64 KiB"}})
    with open_board("bench", lab=other) as board, pytest.raises(BenchFault) as caught:
        count_a_loop(board)
    assert "still runs other firmware" in str(caught.value)


def test_the_power_cycle_command_is_the_last_remedy_and_runs_without_a_shell(tmp_path, line):
    script = "import pathlib, sys; pathlib.Path('cycled').write_text(sys.argv[1])"
    command = [sys.executable, "-c", script, "$HOME; *"]
    lab = write_lab(tmp_path, bench=BARE | {"power_cycle_command": command})
    with open_board("bench", lab=lab) as board:
        count_a_loop(board)
        line.to_host = lambda data: data if (tmp_path / "cycled").exists() else b""
        tried = [each.split("Tried: ")[1] for each in count_a_loop(board).splitlines()]
    assert tried == ["resync.", "reset.", "reflash.", "power cycle."]
    assert (tmp_path / "cycled").read_text() == "$HOME; *"


def test_the_reset_command_follows_a_flash(tmp_path):
    lab = write_lab(tmp_path, bench=BARE | {"reset_command": "touch 'was reset'"})
    with open_board("bench", lab=lab) as board:
        board._on_device(lambda device: device.adapter.flash(device.image))
        count_a_loop(board)
    assert (tmp_path / "was reset").exists()


def test_a_dead_board_is_taken_out_of_use_with_its_first_error(bare, line, monkeypatch):
    line.to_host = faults.swallow
    with pytest.raises(BenchFault, match=r"(?s)No sound answer.*did not help.*now out of use"):
        count_a_loop(bare)
    monkeypatch.setattr(PyocdAdapter, "switch_on", lambda *_: pytest.fail("the board was touched"))
    with pytest.raises(BenchFault, match=r"bench is out of use\. No sound answer"):
        count_a_loop(bare)


def test_firmware_that_loops_before_its_uart_is_up_never_booted(tmp_path):
    lab = changed_board(tmp_path, "port.cpp", "void init() {", 'void init() {\n  for (;;) asm("");')
    with open_board("bench", lab=lab) as board, pytest.raises(BenchFault) as caught:
        count_a_loop(board)
    assert "never booted" in caught.value.message
    assert "hil::port::init (port.cpp:" in caught.value.message


def test_firmware_that_restarts_for_ever_never_booted(tmp_path):
    restart = "void init() {\n  at<uint32_t>(0xE000ED0C) = 0x05FA0004;"
    lab = changed_board(tmp_path, "port.cpp", "void init() {", restart)
    with open_board("bench", lab=lab) as board, pytest.raises(BenchFault, match="never booted"):
        count_a_loop(board)


def test_a_misaligned_pool_stops_the_boot_and_says_so(tmp_path):
    misaligned = ": SUBALIGN(1) { . += 1; *(.hil_pools) }"
    lab = changed_board(tmp_path, "runner.ld", ": { *(.hil_pools) }", misaligned)
    lab.write_text(lab.read_text() + 'pools.temp = "64 KiB"\n')
    with open_board("bench", lab=lab) as board, pytest.raises(BenchFault) as caught:
        count_a_loop(board)
    assert "A pool is not aligned to 16 bytes" in caught.value.message


def test_a_probe_that_fails_every_connection_gets_a_bounded_number_of_tries(tmp_path, monkeypatch):
    tries = []

    def refuse(_):
        tries.append(1)
        raise BenchFault("pyOCD could not connect: No ACK")

    intercept(monkeypatch, "connect", refuse)
    monkeypatch.setattr("harness.device._emulator._holds_firmware", lambda *_: False)
    with open_board("bench", lab=write_lab(tmp_path, bench=BARE)) as board:
        for message in ("(?s)No ACK.*now out of use", "bench is out of use.*No ACK"):
            with pytest.raises(BenchFault, match=message):
                count_a_loop(board)
    assert len(tries) == 5


def test_a_named_pack_supplies_target_and_flash_algorithm(bare, tmp_path):
    (tmp_path / "pack").mkdir()
    shutil.copy(device_of(bare).image.elf.with_name("flash_algorithm.flm"), tmp_path / "pack")
    shutil.copy(FIRMWARE / "emulated_chip.pdsc", tmp_path / "pack")
    bare.close()
    from_the_pack = 'algorithm = "absent.flm"\npack_targets = ["emulated_chip"]'
    lab = changed_board(
        tmp_path, "board.toml", 'algorithm = "{build}/flash_algorithm.flm"', from_the_pack
    )
    lab.write_text(lab.read_text() + '[settings]\npack = "pack"\n')
    with open_board("bench", lab=lab) as board:
        board._on_device(lambda device: erase(board))
        flashes = steps_taken["flash"]
        count_a_loop(board)
    assert steps_taken["flash"] == flashes + 1


def test_an_image_without_its_boot_header_is_not_flashed(tmp_path):
    header = '[flash]\nheader = [{ offset = 0, text = "FCFB", what = "configuration block" }]\n'
    lab = changed_board(tmp_path, "board.toml", "[flash]\n", header)
    flashes = steps_taken["flash"]
    with open_board("bench", lab=lab) as board, pytest.raises(BenchFault) as caught:
        count_a_loop(board)
    assert "was not flashed. Missing or wrong: configuration block" in str(caught.value)
    assert steps_taken["flash"] == flashes


def test_an_error_while_closing_still_frees_emulator_and_lock(bare, tmp_path, monkeypatch):
    def fail():
        raise RuntimeError("close failed")

    emulator = device_of(bare).adapter._qemu._process
    monkeypatch.setattr(device_of(bare).link, "close", fail)
    with pytest.raises(RuntimeError):
        bare.close()
    assert not Path(f"/proc/{emulator.pid}").exists()
    impatient = write_lab(tmp_path, bench=BARE | {"timeouts": {"lock": 0.5}})
    with open_board("bench", lab=impatient) as board:
        count_a_loop(board)
