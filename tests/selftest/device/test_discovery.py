"""No USB device can be had here, so pyserial's list of ports is a double."""

import socket
import threading

import pytest
from serial import rfc2217, serial_for_url
from serial.tools.list_ports_common import ListPortInfo

from harness import BenchFault
from harness._text import steps_taken
from harness.device import _port
from harness.lab import load_lab
from harness.run import open_board
from tests.support.projects import PYTEST, run
from tests.support.rt700.bench import bare_board

MCU_LINK = ["1fc9:0143"]


@pytest.fixture
def plug(monkeypatch):
    ports = []
    monkeypatch.setattr(_port.list_ports, "comports", lambda: ports)

    def plug_in(device, serial_number, interface=2, vid=0x1FC9):
        port = ListPortInfo(device, skip_link_detection=True)
        port.vid, port.pid, port.serial_number = vid, 0x0143, serial_number
        port.location = f"1-1:1.{interface}"
        ports.append(port)

    return plug_in


def test_one_board_needs_no_configuring(plug):
    plug("/dev/ttyUSB0", "MODEM", vid=0x0403)
    plug("/dev/ttyACM0", "AAA", interface=4)
    plug("/dev/ttyACM1", "AAA")
    assert _port.choose_probe(MCU_LINK, "", "") == "AAA"
    assert _port.port_of_probe("AAA") == "/dev/ttyACM1"


def test_with_several_it_refuses_to_guess(plug):
    plug("/dev/ttyACM0", "AAA1")
    plug("/dev/ttyACM1", "BBB1")
    with pytest.raises(BenchFault, match="Several probes match: AAA1, BBB1"):
        _port.choose_probe(MCU_LINK, "", "")
    assert _port.choose_probe(MCU_LINK, "bbb", "") == "BBB1"
    assert _port.choose_probe(MCU_LINK, "", "/dev/ttyACM0") == "AAA1"


def test_a_j_link_is_found_by_the_id_that_pyocd_gives_it_unless_there_is_an_mcu_link(plug):
    kinds = load_lab().benches("rt700")[0].type.flash.usb_ids
    plug("/dev/ttyACM0", "000261002616", interface=0, vid=0x1366)
    for named in ("", "000261002616", "261002616", "2616"):
        assert _port.choose_probe(kinds, named, "") == "261002616"
    assert _port.port_of_probe("261002616") == "/dev/ttyACM0"
    plug("/dev/ttyACM1", "0AA")
    assert _port.choose_probe(kinds, "", "") == "0AA"
    assert _port.choose_probe(kinds, "", "/dev/ttyACM0") == "261002616"


def test_a_probe_that_is_named_with_its_kind_has_its_port(plug):
    plug("/dev/ttyACM0", "066CFF", vid=0x0483)
    assert _port.port_of_probe(_port.choose_probe(MCU_LINK, "stlink:066cff", "")) == "/dev/ttyACM0"


def test_a_port_opens_although_its_server_never_acknowledges_a_purge():
    class Unanswering(rfc2217.PortManager):
        def rfc2217_send_subnegotiation(self, option, value=b""):
            if option != rfc2217.SERVER_PURGE_DATA:
                super().rfc2217_send_subnegotiation(option, value)

    def echo():
        with listener.accept()[0] as client, client.makefile("wb", buffering=0) as writer:
            server = Unanswering(serial_for_url("loop://"), writer)
            while data := client.recv(1024):
                writer.write(b"".join(server.filter(data)))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=echo, daemon=True).start()
        with _port.open_port(lambda: f"rfc2217://127.0.0.1:{listener.getsockname()[1]}", 0) as port:
            port.timeout = 10
            port.write(b"there")
            assert port.read(5) == b"there"


def test_two_ports_that_cannot_be_told_apart(plug):
    plug("/dev/ttyACM0", "AAA", interface=0)
    plug("/dev/ttyACM1", "AAA", interface=1)
    with pytest.raises(BenchFault, match="several serial ports"):
        _port.port_of_probe("AAA")


def test_with_none_it_says_what_it_looked_for(plug):
    with pytest.raises(BenchFault, match=r"No debug probe is attached.*1fc9:0143"):
        _port.choose_probe(MCU_LINK, "", "")


def test_a_port_that_never_comes(tmp_path):
    with pytest.raises(BenchFault, match=r"did not open within 0\.1 s"):
        _port.open_port(lambda: str(tmp_path / "ttyACM0"), 0.1)


@pytest.fixture
def unplugged_lab(tmp_path):
    """Its board has a kind of probe that nobody makes."""
    keys = bare_board(tmp_path)
    settings = tmp_path / "bare-rt700/board.toml"
    settings.write_text(
        settings.read_text().replace(MCU_LINK[0], "0000:0000").replace("1366:*", "0000:*")
    )
    (tmp_path / "lab.toml").write_text(f"[boards.unplugged]\n{keys}")
    return tmp_path / "lab.toml"


def test_without_a_board_no_image_is_built(unplugged_lab, tmp_path, monkeypatch):
    monkeypatch.setenv("ET_HIL_CACHE_DIR", str(tmp_path / "cache"))
    builds = steps_taken["build"]
    board = open_board("unplugged", lab=unplugged_lab)
    with board, pytest.raises(BenchFault, match="No debug probe is attached"):
        board._on_device(print)
    assert steps_taken["build"] == builds


def test_without_a_board_every_test_is_an_error_before_it_can_compile(unplugged_lab, tmp_path):
    (tmp_path / "test_it.py").write_text(
        "def test_one(check_model): open('began', 'w')\ndef test_two(board): open('began', 'w')\n"
    )
    status, output = run(*PYTEST, "--lab", unplugged_lab, "--board", "unplugged", cwd=tmp_path)
    assert (status, "2 errors" in output) == (1, True), output
    assert "No debug probe is attached" in output
    assert not (tmp_path / "began").exists()
