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
from tests.support.remote import HOST, Labgrid, free_port, is_listening, wait_until, with_ssh_double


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


def assert_reached_through_tunnels(labgrid, line, tunnels):
    labgrid.client("set-tags", "pyocd_port=5556")
    place = Place("bench", labgrid.address, 5)
    *_, (_, to_serial, _), (_, to_probe, probe_port) = tunnels()
    assert place.port == f"rfc2217://localhost:{to_serial}"
    assert (place.probe, probe_port) == (f"remote:localhost:{to_probe}", "5556")
    with serial.serial_for_url(f"{place.port}?ign_set_control") as port:
        port.write(b"\xfe")
        assert os.read(line[0], 1) == b"\xfe"
    place.release()


def test_with_lg_proxy_everything_goes_through_that_host(labgrid, line, tmp_path, monkeypatch):
    tunnels = with_ssh_double(tmp_path, monkeypatch)
    monkeypatch.setenv("LG_PROXY", "gateway")
    assert_reached_through_tunnels(labgrid, line, tunnels)
    assert {through for through, *_ in tunnels()} == {"gateway"}
    monkeypatch.setenv("LG_PROXY", "unreachable")
    with pytest.raises(BenchFault, match=r"(?s)could not open an SSH tunnel.*LG_PROXY"):
        Place("bench", labgrid.address, 5)


def test_an_isolated_exporter_is_reached_through_ssh(line, tmp_path, monkeypatch):
    with Labgrid(tmp_path, line[1], isolated=True) as labgrid:
        assert_reached_through_tunnels(labgrid, line, with_ssh_double(tmp_path, monkeypatch))


def test_a_raw_port_at_another_rate_is_refused(tmp_path):
    resource = f"NetworkSerialPort: {{host: {HOST}, port: 1, protocol: raw, speed: 9600}}"
    with Labgrid(tmp_path, resource=resource) as labgrid:
        with pytest.raises(BenchFault, match="is raw at 9600 baud"):
            Place("bench", labgrid.address, 5)
        assert labgrid.holder() == "None"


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
