import os
import signal
import subprocess
import sys
import tty
from concurrent.futures import ThreadPoolExecutor

import pytest
import serial

from harness import BenchFault
from harness.device._labgrid import Place
from tests.support.remote import HOST, Labgrid, free_port, is_listening, wait_until


@pytest.fixture(scope="module")
def line():
    near, far = os.openpty()
    tty.setraw(far)
    yield near, os.ttyname(far)
    os.close(near)
    os.close(far)


@pytest.fixture(scope="module")
def labgrid(tmp_path_factory, line):
    with Labgrid(tmp_path_factory.mktemp("labgrid"), line[1]) as labgrid:
        yield labgrid


def test_a_place_gives_its_serial_port_and_probe_and_is_free_afterwards(labgrid, line):
    labgrid.client("set-tags", "pyocd_port=5556")
    place = Place("bench", labgrid.address, 5)
    assert place.probe == f"remote:{HOST}:5556"
    assert is_listening(int(place.port.rpartition(":")[2]))
    with serial.serial_for_url(f"{place.port}?ign_set_control") as port:
        port.write(b"\xff")
        assert os.read(line[0], 1) == b"\xff"
    place.confirm()
    assert f"et-hil-{os.getpid()}" in labgrid.holder()
    place.release()
    assert labgrid.holder() == "None"
    assert labgrid.client("reservations") == ""


def test_a_second_user_is_told_the_holder_or_waits_its_turn(labgrid):
    first = Place("bench", labgrid.address, 5)
    with pytest.raises(BenchFault, match=f"held by .*et-hil-{os.getpid()}"):
        Place("bench", labgrid.address, 0)
    with ThreadPoolExecutor() as pool:
        second = pool.submit(Place, "bench", labgrid.address, 60)
        wait_until(lambda: "waiting" in labgrid.client("reservations"))
        first.release()
        second.result().confirm()
        second.result().release()


def test_a_place_that_was_taken_away_is_a_bench_fault_and_stays_with_its_new_holder(labgrid):
    place = Place("bench", labgrid.address, 5)
    token = labgrid.client("reservations").split("token: ")[1].split()[0]
    labgrid.client("cancel-reservation", token)
    labgrid.client("release", "--kick")
    labgrid.client("acquire")
    with pytest.raises(BenchFault, match="taken away"):
        place.confirm()
    with pytest.raises(BenchFault, match="no longer held"):
        place.confirm()
    place.release()
    assert labgrid.holder() != "None"
    labgrid.client("release")


def test_a_place_is_released_when_its_users_whole_process_group_is_killed(labgrid):
    script = (
        "from harness.device._labgrid import Place\n"
        f"place = Place('bench', {labgrid.address!r}, 5)\n"
        "print('held', flush=True)\n"
        "input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], start_new_session=True, **pipes) as user:
        assert user.stdout.readline() == b"held\n"
        assert labgrid.holder() != "None"
        os.killpg(user.pid, signal.SIGKILL)
    wait_until(lambda: labgrid.holder() == "None")


def test_an_unknown_place_lists_the_known_ones(labgrid):
    with pytest.raises(BenchFault, match=r"(?s)no labgrid place 'bnech'.*one of: bench"):
        Place("bnech", labgrid.address, 5)


def test_a_coordinator_that_is_down_is_a_bench_fault_with_its_address():
    address = f"{HOST}:{free_port()}"
    with pytest.raises(BenchFault, match=address):
        Place("bench", address, 5)
