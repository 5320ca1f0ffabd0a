"""The real GDB on pyOCD's real GDB server, in front of QEMU and of the model of the RT700."""

import re
import shlex
import struct
import subprocess
import sys
from contextlib import ExitStack

import pytest
import torch

from harness import BenchFault, ModelFailure
from harness._text import steps_taken
from harness.device import Kind
from harness.run import open_board
from harness.verdict import check, replay_under_gdb
from tests.support.delegate import delegating_program
from tests.support.faults import Order, device_of, misbehaving_lab, ordering, tanh_program
from tests.support.gdb import run_gdb, start_of_spin
from tests.support.labs import firmware, needs_m33_runtime, write_lab
from tests.support.remote import is_listening
from tests.support.rt700.bench import bare_board, rehearsal

SPIN = (Kind.SPIN, struct.pack("<I", 4321))


@pytest.fixture(params=["qemu-m33", "rt700"])
def device(request, tmp_path):
    with ExitStack() as stack:
        if request.param == "rt700":
            _, lab = stack.enter_context(rehearsal(tmp_path, bare_board(tmp_path)))
        else:
            lab = write_lab(tmp_path, bare={"type": "qemu-m33", "runtime": False})
        board = stack.enter_context(open_board(request.param, lab=lab))
        board._on_device(lambda device: None)
        yield device_of(board)


def assert_usable_without_flashing(device):
    flashes = steps_taken["flash"]
    device.bring_up(device.image)
    device.spin(1)
    assert steps_taken["flash"] == flashes


def test_gdb_finds_the_core_at_the_breakpoint_and_can_step_and_break(device):
    ports, said = [], []

    def attach(port, _):
        assert is_listening(port), "on loopback"
        ports.append(port)
        commands = ["bt 1", "stepi", "print $r0", "break hil::port::end_measuring", "continue"]
        said.append(run_gdb(device.image.elf, port, *commands))

    device.debug(SPIN, start_of_spin(device), attach)
    assert re.search(r"#0 +hil::port::spin \(iterations=4321\)", said[0]), said[0]
    assert "$1 = 4320" in said[0]
    assert "Breakpoint 1, hil::port::end_measuring" in said[0]
    assert not is_listening(ports[0])
    assert_usable_without_flashing(device)


def test_ctrl_c_before_gdb_attaches_leaves_the_board_running(device):
    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        device.debug(SPIN, start_of_spin(device), interrupt)
    device._needs_reset = False  # As another process would find it.
    assert_usable_without_flashing(device)


def test_a_process_has_no_probe_for_gdb():
    with open_board("native") as board, pytest.raises(BenchFault, match="--board qemu-m33"):
        board.debug(tanh_program(), (torch.zeros(16),), 0, print)


@needs_m33_runtime
@pytest.mark.parametrize(
    ("instruction", "function"), [(1, "DoublingBackend::execute"), (2, "native::sigmoid_out")]
)
def test_it_stops_in_a_delegate_and_in_a_kernel_of_the_table(tmp_path, instruction, function):
    inputs, said = (torch.ones(4),), []
    lab = write_lab(
        tmp_path, b={"type": "qemu-m33", "extra_sources": firmware("doubling_delegate.cpp")}
    )

    def attach(session):
        assert function in session.function
        said.append(run_gdb(session.elf, session.port, "bt 1"))

    with open_board("b", lab=lab) as board:
        board.debug(delegating_program(inputs), inputs, instruction, attach)
    assert re.search(f"#0 .*{function}", said[0]), said[0]


def failure_folder(lab, tmp_path, samples, **options):
    with open_board("bench", lab=lab) as board, pytest.raises(ModelFailure) as caught:
        check(board, tanh_program(), samples, failures=tmp_path, **options).raise_on_mismatch()
    return caught.value.logs


@needs_m33_runtime
@pytest.mark.parametrize("order", [Order.COUNT_CALLS, Order.CALL_NULL, Order.HANG])
def test_replay_stops_in_the_guilty_kernel_on_the_guilty_sample(tmp_path, order):
    lab = misbehaving_lab(tmp_path, "qemu-m33")
    folder = failure_folder(lab, tmp_path, [ordering(1), ordering(order), ordering(order)])
    command = [sys.executable, "-c", "import harness.cli as cli; exit(cli.main())", "replay"]
    command += [folder, "--gdb", "--board", "bench", "--lab", lab]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as replay:
        stopped, _, attach = (replay.stdout.readline() for _ in range(3))
        assert re.match(r"Stopped in planted_tanh \(misbehaving_tanh.cpp:.*aten::tanh.out", stopped)
        tensor = "((executorch::runtime::EValue**)$r1)[0]->payload.as_tensor.impl_"
        asks = ["bt 1", f"print *(float*){tensor}->data_"]
        asks += ["break HardFault_Handler", "continue"] * (order == Order.CALL_NULL)
        gdb = [*shlex.split(attach), "-nx", "-batch", *(f"--ex={each}" for each in asks)]
        said = subprocess.run(
            gdb, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ).stdout
        assert replay.wait(120) == 1
    assert re.search(r"#0 .*planted_tanh", said), said
    assert f"$1 = {int(order)}" in said, said
    assert ("Breakpoint 1, " in said) == (order == Order.CALL_NULL)


@needs_m33_runtime
def test_a_failure_that_is_no_kernel_s_says_that_there_is_nowhere_to_stop(tmp_path):
    lab = misbehaving_lab(tmp_path, "qemu-m33")
    folder = failure_folder(lab, tmp_path, [ordering(1)], expected=[(torch.full([16], 9.0),)])
    with open_board("bench", lab=lab) as board, pytest.raises(ModelFailure, match="nowhere to"):
        replay_under_gdb(board, folder, lambda _: pytest.fail("it stopped"))
