"""Real pyOCD against the model of the chip, which resists as silicon is said to. Needs no SDK."""

import random
import shutil
import zlib
from contextlib import ExitStack

import pytest
from pyocd.core import exceptions

from harness import BenchFault
from harness._text import steps_taken
from harness.device import Crashed, Kind, Remedy, ReplyStatus, StillBusy
from harness.device._pyocd_session import _lab_options
from harness.lab import POOLS, load_lab
from harness.run import open_board
from harness.run._recovery import Job
from tests.support.faults import device_of
from tests.support.gdb import run_gdb, start_of_spin
from tests.support.rt700.bench import bare_board, rehearsal
from tests.support.rt700.sram import SRAM
from tests.support.rt700.xspi import FLASH

ORDER, PACK_S_MARK = 0x404F1000, 0x404F2000
WRITE_TO_NULL, HANG_IN_INSTRUCTION_7, CACHE_POOLS = 1, 2, 3
QUICK = "timeouts = { reply = 0.5, boot = 5, run = 1 }\n"


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    return bare_board(tmp_path_factory.mktemp("boards"))


@pytest.fixture
def plug_in(tmp_path, bare):
    def plug(more="", **options):
        chip, lab = stack.enter_context(rehearsal(tmp_path, bare + QUICK + more, **options))
        return chip, stack.enter_context(open_board("rt700", lab=lab))

    with ExitStack() as stack:
        yield plug


def started(board, work=lambda device: None):
    """The device, which must have come up and done the work at the first attempt."""
    _, survived = board._carry_out(Job(lambda state: state.images.shared(frozenset()), work))
    assert not survived
    return device_of(board)


def reflash(device):
    device.bring_up(device.image, Remedy.REFLASH)


def holds_image(chip, device):
    image = device.image
    return chip.cpu.mem_read(image.address, len(image.content)) == image.content


def upload(device, content):
    def check(held):
        return device.request(Kind.DIGEST, bytes([POOLS.index("input")]) + held)

    assert device.with_content("input", content, check).status == ReplyStatus.OK


def test_a_blank_chip_is_opened_through_the_mailbox_flashed_and_booted(plug_in, progress):
    chip, board = plug_in(state="blank")
    device = started(board)
    assert holds_image(chip, device)
    assert device.greeting.counts_are_real
    assert chip.resets[-2:] == ["mailbox", "system"], "no reset while there is nothing to boot"
    (warning,) = (each.message for each in progress.records if each.levelname == "WARNING")
    assert "wrong for a board with quad flash, such as the FRDM-IMXRT700" in warning


@pytest.mark.parametrize(
    ("state", "resets"),
    [
        ("factory-demo", ["system", "system"]),
        ("rtos", ["system", "system"]),
        ("secure-rtos", ["pin", "pin"]),
        ("ram-image", ["system", "system"]),
        ("rtos-in-ram", ["system"]),
        ("locked-up", ["system", "system"]),
        ("asleep", ["pin", "system", "system"]),
        ("silent-debug-port", ["pin", "system", "system"]),
    ],
)
def test_a_board_with_other_firmware_is_taken_over_at_the_first_attempt(
    plug_in, progress, state, resets
):
    chip, board = plug_in(state=state)
    device = started(board)
    assert holds_image(chip, device)
    assert device.greeting.counts_are_real
    assert chip.resets == ["power", *resets]
    assert ("FRDM" in progress.text) == (state == "rtos-in-ram"), "only a blank flash is in doubt"


def test_a_board_with_the_frdm_s_flash_is_refused_before_anything_is_erased(plug_in):
    chip, board = plug_in(state="frdm")
    with pytest.raises(BenchFault, match=r"was not programmed.*FRDM-IMXRT700"):
        started(board)
    assert (chip.flash.erased_sectors, chip.resets) == ([], ["power"])


def test_running_firmware_is_stopped_by_a_system_reset_before_it_starts_again(plug_in):
    chip, board = plug_in()
    device = started(board)
    device.adapter.attach(device.image, to_flash=True)
    ran = []
    chip.meddle = lambda: ran.append(chip.pc >= FLASH)
    device.adapter.probe.call("flash", FLASH + 0x100000, b"new!" * 1024)
    assert ran and not any(ran)
    reflash(device)
    assert set(chip.resets) == {"power", "system"}


@pytest.mark.parametrize("erased_from", [0, 0x4000, 0x5000], ids=["header", "vectors", "code"])
def test_a_chip_whose_flashing_was_interrupted_is_flashed_again(plug_in, erased_from):
    chip, board = plug_in()
    with chip.between_slices():
        chip.cpu.mem_write(FLASH + erased_from, b"\xff" * 0x20000)
        chip.cpu.ctl_flush_tb()
        chip.reset("power")
    assert holds_image(chip, started(board))


@pytest.mark.parametrize("state", ["blank", None], ids=["blank", "flashed"])
def test_in_serial_download_mode_the_probe_starts_the_image_and_no_count_is_real(plug_in, state):
    chip, board = plug_in(state=state, serial_download=True)
    device = started(board)
    assert device.greeting.facts["started_by"] == "debugger"
    assert not device.greeting.counts_are_real
    chip.serial_download = False
    reflash(device)
    assert device.greeting.counts_are_real


def test_the_pin_resets_a_chip_that_ignores_the_system_reset(plug_in):
    chip, board = plug_in()
    chip.obeys_system_reset = False
    started(board, reflash)
    assert chip.resets == ["power", "pin", "pin"]


def test_the_remedy_of_a_reset_uses_the_pin(plug_in):
    chip, board = plug_in()
    device = started(board)
    assert not device.bring_up(device.image, Remedy.RESET)
    assert chip.resets == ["power", "pin"]


def test_a_core_that_another_tool_s_mailbox_reset_left_unreachable_is_reached(plug_in):
    chip, board = plug_in()
    with chip.between_slices():
        chip.reset("mailbox")
    started(board, reflash)
    assert chip.resets == ["power", "mailbox", "pin", "system", "system"]


def test_a_failed_read_of_the_access_port_is_not_taken_for_a_closed_core(plug_in, monkeypatch):
    chip, board = plug_in()
    read, asked = chip.debug.read_ap, []

    def read_after_the_pin(address):
        if address == 0 and "pin" not in chip.resets:
            raise exceptions.TransferTimeoutError("WAIT")
        return read(address)

    monkeypatch.setattr(chip.debug, "read_ap", read_after_the_pin)
    monkeypatch.setattr(chip.debug, "_start_debug_session", lambda: asked.append(1))
    started(board, reflash)
    assert not asked
    assert "mailbox" not in chip.resets


def test_a_core_that_never_opens_is_a_bench_fault_that_says_so(plug_in, monkeypatch):
    chip, board = plug_in()
    device = started(board)
    monkeypatch.setattr(chip.debug, "_start_debug_session", lambda: None)
    with chip.between_slices():
        chip.serial_download = True
        chip.reset("power")
    with pytest.raises(BenchFault, match="keeps its core closed to debuggers"):
        reflash(device)


@pytest.mark.parametrize("state", ["blank", None], ids=["blank", "flashed"])
def test_with_a_pack_its_own_reset_sequence_runs_with_the_lab_s_variables(
    plug_in, tmp_path, bare, state
):
    chip, board = plug_in()
    pack = tmp_path / "pack"
    pack.mkdir()
    shutil.copy(started(board).image.elf.with_name("flash_algorithm.flm"), pack)
    shutil.copy(device_of(board).bench.type.folder / "chip.pdsc", pack)
    option = 'pyocd.pack.debug_sequences.debugvars = "Mark = 0x404F2000;"'
    chip, board = plug_in(f'{option}\n[settings]\npack = "pack"', state=state)
    touched = []
    chip.debug.meddle = lambda address, size: touched.append(address)
    assert holds_image(chip, started(board, reflash))
    assert touched.count(PACK_S_MARK) == chip.resets.count("system") >= 2
    assert ("pin" in chip.resets) == (state == "blank")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("pyocd.frequenzy = 1", "no option of pyOCD.*frequency"),
        ('pyocd.frequency = "fast"', "'fast', which pyOCD does not take"),
        ('pyocd."Reset.Hold_Time" = "long"', "'long', which pyOCD does not take"),
        ('pyocd.chip_erase = "chip"', "which the harness sets itself"),
    ],
)
def test_an_option_that_pyocd_would_ignore_or_must_not_get_is_refused(tmp_path, line, said):
    (tmp_path / "lab.toml").write_text(f"[boards.rt700]\n{line}")
    (bench,) = load_lab(tmp_path / "lab.toml").benches("rt700")
    with pytest.raises(BenchFault, match=f"(?s){said}"):
        _lab_options(bench.pyocd)


def test_gdb_sees_and_changes_what_the_core_holds_in_its_cache(plug_in):
    chip, board = plug_in()
    device = started(board)
    chip.registers[ORDER] = CACHE_POOLS
    device.spin(1)
    upload(device, b"new!")
    pool, said = device.greeting.pool_addresses["input"], []
    assert chip.sram.read_past_cache(pool - SRAM, 4) != b"new!"

    def attach(port, _):
        commands = f"output *(char(*)[4]){pool}", f"set *(char*){pool} = 'f'"
        said.append(run_gdb(device.image.elf, port, *commands))
        said.append(bytes(chip.cpu.mem_read(pool, 4)))

    device.debug((Kind.SPIN, bytes([1, 0, 0, 0])), start_of_spin(device), attach)
    assert '"new!"' in said[0]
    assert said[1] == b"few!"


def test_weights_are_stored_at_the_top_of_the_flash_and_the_image_runs_again(plug_in):
    chip, board = plug_in()
    device, top, content = started(board), FLASH + (63 << 20), random.Random(0).randbytes(5000)
    flashes = steps_taken["flash"]
    device.store(top, content)
    assert chip.cpu.mem_read(top, len(content)) == content
    assert (device.running, steps_taken["flash"]) == (device.image, flashes)
    upload(device, b"alive")


def test_a_hang_is_located_although_its_trace_is_only_in_the_cache(plug_in):
    chip, board = plug_in()
    device = started(board)
    chip.registers[ORDER] = HANG_IN_INSTRUCTION_7
    with pytest.raises(StillBusy):
        device.spin(1)
    assert chip.sram.is_cached(device.image.symbols["hil_running_instruction"])
    fault = device.halt()
    assert fault.trouble.instruction == 7
    assert "begin_measuring (port.cpp:" in fault.describe(device.bench, device.image.elf)


@pytest.mark.parametrize("address", [0, 0xFFFC])
def test_a_null_pointer_faults_and_spoils_nothing(plug_in, address):
    chip, board = plug_in()
    device = started(board)
    before = bytes(chip.cpu.mem_read(SRAM + address, 4))
    chip.registers[ORDER], chip.registers[ORDER + 4] = WRITE_TO_NULL, address
    with pytest.raises(Crashed) as caught:
        device.spin(1)
    fault = caught.value.fault
    assert fault.registers["MMFAR"] == address
    assert "begin_measuring (port.cpp:" in fault.describe(device.bench, device.image.elf)
    assert chip.cpu.mem_read(SRAM + address, 4) == before


def test_the_probe_s_writes_reach_cached_pools_because_the_runner_flushes_first(plug_in):
    chip, board = plug_in()
    device = started(board)
    pool = device.greeting.pool_addresses["input"]
    assert not chip.sram.is_cached(pool)
    chip.registers[ORDER] = CACHE_POOLS
    device.spin(1)
    assert chip.sram.is_cached(pool)
    for seed in range(2):
        upload(device, b"dirty" * 40)
        upload(device, random.Random(seed).randbytes(50_000))
    assert len(device.transcript.sent) < 5000, "the line was the fall-back"


def test_attaching_for_an_upload_leaves_the_firmware_running(plug_in):
    chip, board = plug_in()
    device = started(board, lambda device: upload(device, random.Random(0).randbytes(50_000)))
    assert len(device.transcript.sent) < 1000
    assert chip.resets == ["power"]


def test_a_probe_error_falls_back_to_the_serial_line_and_is_not_tried_again(plug_in):
    chip, board = plug_in()
    failures = []

    def fail_in_bulk(address, size):
        if size > 1000:
            failures.append(address)
            raise exceptions.TransferError("no ACK")

    chip.debug.meddle = fail_in_bulk
    device = started(board, lambda device: upload(device, b"1" * 8000))
    upload(device, b"2" * 8000)
    assert len(failures) == 1
    assert len(device.transcript.sent) > 16_000


def test_a_probe_error_in_a_download_leaves_it_to_the_serial_line(plug_in):
    chip, board = plug_in()
    content = b"3" * 8000
    device = started(board, lambda device: upload(device, content))
    place = (device.greeting.pool_addresses["input"], len(content), zlib.crc32(content))
    assert device.read_in_bulk(*place) == content

    def fail(*_):
        raise exceptions.TransferError("no ACK")

    chip.debug.meddle = fail
    assert device.read_in_bulk(*place) is None


def test_b0_silicon_with_an_sdk_before_25_09_is_refused_by_name(plug_in):
    _, board = plug_in(revision="B0")
    with pytest.raises(BenchFault, match=r"B0 silicon needs .* 25\.09 or later.* has 25\.06\.00"):
        started(board)


def test_b0_silicon_with_sdk_25_09_is_used_and_recorded(plug_in):
    _, board = plug_in("options.new_sdk = true", revision="B0")
    assert started(board).greeting.facts["silicon"] == "B0"
