"""Real pyOCD and a real flash algorithm on the emulated Cortex-M33. No runtime is needed."""

import random
import struct

import pytest

from harness import BenchFault
from harness._text import steps_taken
from harness.device._device import Remedy
from harness.device._protocol import Kind, ReplyStatus
from harness.lab._board_type import POOLS
from harness.run import open_board
from tests.support.faults import assert_sound, counted_loop, device_of
from tests.support.labs import write_lab

DEMCR, VC_CORERESET = 0xE000EDFC, 1
SPARE_FLASH = 0x80600000


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    lab = write_lab(tmp_path_factory.mktemp("lab"), bare={"type": "qemu-m33", "runtime": False})
    with open_board("bare", lab=lab) as board:
        yield board


@pytest.fixture
def device(board):
    board._on_device(lambda device: None)
    device = device_of(board)
    device.adapter.attach(device.image, to_flash=True)
    yield device
    device.abandon(reset=True)


def pyocd_says_of_flashing(device, address, content):
    log = device.adapter.probe._output
    before = log.seek(0, 2)
    device.adapter.probe.call("flash", address, content)
    log.seek(before)
    return log.read().decode()


def test_the_handshake_names_the_image_that_was_flashed(device):
    device.bring_up(device.image, Remedy.REFLASH)
    assert device.greeting.image_digest == device.image.digest
    assert not device.greeting.has_runtime
    image = device.image
    assert device.adapter.probe.call("read", image.address, len(image.content)) == image.content


def test_sectors_are_erased_programmed_and_skipped_when_unchanged(device):
    # Programming can only clear bits, so the second content needs the erase.
    device.adapter.probe.call("flash", SPARE_FLASH, bytes(32768))
    content = random.Random(0).randbytes(32768)
    assert "Erased 32768 bytes" in pyocd_says_of_flashing(device, SPARE_FLASH, content)
    assert device.adapter.probe.call("read", SPARE_FLASH, len(content)) == content
    said = pyocd_says_of_flashing(device, SPARE_FLASH, content)
    assert "Erased 0 bytes" in said
    assert "programmed 0 bytes" in said


def test_flashing_leaves_the_rest_of_the_chip_alone(device):
    device.adapter.probe.call("flash", SPARE_FLASH, b"keep" * 1024)
    device.bring_up(device.image, Remedy.REFLASH)
    assert device.adapter.probe.call("read", SPARE_FLASH, 8) == b"keepkeep"


def test_a_leftover_vector_catch_does_not_hold_the_board(device):
    device.adapter.probe.call("write", DEMCR, struct.pack("<I", VC_CORERESET))
    flashes = steps_taken["flash"]
    device.bring_up(device.image, Remedy.RESET)
    assert device.spin(10) == counted_loop(10)
    assert steps_taken["flash"] == flashes


@pytest.mark.parametrize("size", [0, 1, 255, 256, 4097, 100_000])
def test_content_is_uploaded_once_and_checked_by_the_runner(device, size):
    content = random.Random(size).randbytes(size)

    def check(held):
        return device.request(Kind.DIGEST, bytes([POOLS.index("input")]) + held)

    assert device.with_content("input", content, check).status == ReplyStatus.OK
    uploads = steps_taken["upload"]
    assert device.with_content("input", content, check).status == ReplyStatus.OK
    assert steps_taken["upload"] == uploads
    address = device.greeting.pool_addresses["input"]
    assert device.adapter.probe.call("read", address, size) == content


def test_a_probe_is_attached_only_once_the_line_has_cost_as_much(board, device):
    device.let_go()
    device.bring_up(device.image)
    attached = []
    for number in range(5):
        content = bytes([number]) * 1000
        device.with_content(
            "input", content, lambda held: device.request(Kind.DIGEST, b"\1" + held)
        )
        attached.append(device.adapter.probe.is_connected)
    assert attached == [False, False, False, True, True]


@pytest.mark.parametrize("iterations", [1, 1000, 1_234_567])
def test_a_loop_of_known_length_is_counted_exactly(device, iterations):
    assert {device.spin(iterations) for _ in range(5)} == {counted_loop(iterations)}


def test_a_run_longer_than_the_counter_s_wrap_is_counted_exactly(device):
    assert device.spin(250_000_000) == counted_loop(250_000_000)


def test_the_counter_goes_on_after_pyocd_has_left(device):
    device.adapter.probe.disconnect()
    assert device.spin(1000) == counted_loop(1000)


def test_a_stray_pyocd_user_script_is_not_run(device, tmp_path, monkeypatch):
    (tmp_path / "pyocd_user.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / "pyocd.yaml").write_text("chip_erase: chip\nuser_script: pyocd_user.py")
    monkeypatch.chdir(tmp_path)
    device.adapter.probe.kill()
    device.bring_up(device.image, Remedy.REFLASH)
    assert not (tmp_path / "ran").exists()


def test_an_image_without_a_runtime_refuses_a_program(board):
    with pytest.raises(BenchFault, match="runtime = false"):
        assert_sound(board)


def test_the_board_says_what_to_do_without_its_runtime(monkeypatch):
    monkeypatch.delenv("EXECUTORCH_M33_PREFIX", raising=False)
    with pytest.raises(BenchFault, match=r"What to do: Set EXECUTORCH_M33_PREFIX"):
        open_board("qemu-m33")
