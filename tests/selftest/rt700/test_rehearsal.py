"""The very image for the RT700, on a model of the chip. No test here says anything of silicon."""

import pytest

from harness._progress import steps_taken
from harness.device._device import Remedy
from harness.models import zoo
from harness.program import compile_model
from harness.run import open_board
from harness.verdict import check
from tests.support.faults import device_of
from tests.support.rt700.bench import rehearsal
from tests.support.rt700.installs import needs_installs, stand_in_neutron_libraries

pytestmark = needs_installs


def greeting_of(board):
    return board._on_device(lambda device: device.greeting)


@pytest.fixture
def bench(tmp_path):
    with rehearsal(tmp_path) as (chip, lab), open_board("rt700", lab=lab) as board:
        greeting_of(board)
        yield chip, board


def test_it_boots_and_runs_cifarnet_on_cmsis_nn(tmp_path):
    case = zoo.case("cifarnet")
    model, example = case.build()
    program = compile_model(
        model, example, flow="cmsis-nn", calibration=[example, *case.samples(7)], accelerated=True
    )
    with rehearsal(tmp_path) as (chip, lab), open_board("rt700", lab=lab) as board:
        verdict = check(board, program, [example])
        assert chip.serial_interrupts > 0
        assert device_of(board).link.baud == 1_000_000
    (run,) = verdict.runs
    assert verdict.passed, verdict.explanation
    assert run.ticks_valid
    assert run.ticks[0] > 1 << 24, "longer than SysTick's wrap"
    assert not run.recoveries
    print(f"{run.ticks[0]:,} {run.unit}, largest error {verdict.largest_error}")


def test_a_blank_chip_is_flashed_with_the_sdk_s_algorithm(tmp_path):
    with rehearsal(tmp_path, flashed=False) as (chip, lab), open_board("rt700", lab=lab) as board:
        flashes = steps_taken["flash"]
        greeting = greeting_of(board)
        image = device_of(board).image
        assert steps_taken["flash"] == flashes + 1
        assert greeting.image_digest == image.digest
        assert chip.cpu.mem_read(image.address, len(image.content)) == image.content


@pytest.mark.parametrize("megahertz", [250, 325])
def test_the_clock_that_is_reported_is_the_one_in_use(tmp_path, megahertz):
    with (
        rehearsal(tmp_path, f"options.clock_mhz = {megahertz}") as (chip, lab),
        open_board("rt700", lab=lab) as board,
    ):
        reported = greeting_of(board).clock_hz
        assert reported == pytest.approx(chip.registers.core_hz, rel=1e-3)
        assert reported == pytest.approx(megahertz * 1e6, rel=1e-2)


def test_a_line_that_does_not_carry_the_baud_rate_falls_back(tmp_path):
    with rehearsal(tmp_path) as (chip, lab), open_board("rt700", lab=lab) as board:
        chip.line.fastest_baud = 115200
        assert board._on_device(lambda device: (device.spin(1)[1], device.link.baud)) == (
            True,
            115200,
        )


def test_a_second_run_finds_the_board_at_the_fast_rate_and_does_not_flash(bench):
    _, board = bench
    device, flashes = device_of(board), steps_taken["flash"]
    device.bring_up(device.image, Remedy.RESYNC)
    assert (device.link.baud, steps_taken["flash"]) == (1_000_000, flashes)


def test_a_count_survives_the_counter_s_wraps(bench):
    ticks, valid = device_of(bench[1]).spin(20_000_000)
    assert valid
    assert ticks == pytest.approx(40_000_000, rel=1e-3)


@pytest.mark.parametrize("fault", ["stopped", "slow"])
def test_a_counter_that_disagrees_with_the_second_clock_is_marked_invalid(bench, fault):
    chip, board = bench
    advance = chip.systick.advance
    chip.systick.advance = lambda cycles: advance(0 if fault == "stopped" else cycles * 9 // 10)
    assert not device_of(board).spin(1_000_000)[1]


def test_a_counter_that_something_switched_off_is_restarted(bench):
    chip, board = bench
    chip.systick.control = 0
    ticks, valid = device_of(board).spin(1_000_000)
    assert valid
    assert ticks == pytest.approx(2_000_000, rel=1e-2)


def test_the_npu_is_powered_and_its_driver_s_version_reported(tmp_path, monkeypatch):
    libraries = stand_in_neutron_libraries(tmp_path / "packages", "3.2.0")
    monkeypatch.setenv("NEUTRON_LIB_DIR", str(libraries))
    with rehearsal(tmp_path) as (chip, lab), open_board("rt700", lab=lab) as board:
        assert greeting_of(board).facts["neutron_driver"] == "3.2.0"
        assert "NeutronBackend" in device_of(board).registered()
        assert chip.registers.npu_powered
