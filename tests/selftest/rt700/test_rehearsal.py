"""The very image for the RT700, on a model of the chip. No test here says anything of silicon."""

import pytest

from harness import BenchFault, ModelFailure
from harness._text import steps_taken
from harness.device import Remedy
from harness.models import zoo
from harness.program import compile_model
from harness.run import open_board
from harness.verdict import check
from tests.support.faults import Order, assert_sound, device_of, ordering, tanh_program
from tests.support.labs import firmware
from tests.support.rt700.bench import rehearsal
from tests.support.rt700.installs import needs_installs
from tests.support.rt700.peripherals import FRO0_TEXPCNT, LPI2C15, POWERCFG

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
    with rehearsal(tmp_path, state="blank") as (chip, lab), open_board("rt700", lab=lab) as board:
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


def test_at_325_mhz_the_pmic_is_raised_and_takes_over_before_the_clock_rises(tmp_path):
    with (
        rehearsal(tmp_path, "options.clock_mhz = 325") as (chip, lab),
        open_board("rt700", lab=lab) as board,
    ):
        greeting_of(board)
        order = chip.registers.first_written
        assert order[LPI2C15 + 0x60] < order[POWERCFG] < order[FRO0_TEXPCNT]
        assert chip.resets == ["power"]


def test_b0_silicon_is_refused_by_name_unless_the_sdk_knows_it(tmp_path):
    with (
        rehearsal(tmp_path, "options.clock_mhz = 325", revision="B0") as (chip, lab),
        open_board("rt700", lab=lab) as board,
    ):
        try:
            assert greeting_of(board).facts["mcux_sdk"] >= "25.09"
        except BenchFault as refusal:
            assert "B0 silicon needs MCUXpresso SDK 25.09 or later" in refusal.message
        assert chip.resets == ["power"]


def test_the_port_works_again_after_its_fifo_overran_during_a_measurement(bench):
    chip, board = bench
    device = device_of(board)
    host_s_end, masked = device.link._port, []

    def chatter_once():
        if not masked and not chip._enabled_irqs:
            masked.append(host_s_end.write(b"x" * 100 + b"\0"))

    chip.meddle = chatter_once
    assert device.spin(5_000_000)[1]
    assert chip.line.overruns == 1
    assert device.spin(10)[1]


@pytest.fixture(scope="module")
def unruly(tmp_path_factory):
    """A board whose tanh takes orders."""
    keys = f"extra_sources = {firmware('misbehaving_tanh.cpp')}\n"
    keys += "timeouts = { reply = 1, boot = 60, run = 5 }"
    with (
        rehearsal(tmp_path_factory.mktemp("lab"), keys) as (chip, lab),
        open_board("rt700", lab=lab) as board,
    ):
        yield chip, board


@pytest.mark.parametrize("cached", [False, True], ids=["uncached", "cached"])
@pytest.mark.parametrize(
    ("order", "said"),
    [
        (Order.HANG, "timed out.*planted_hang"),
        (Order.WRITE_TO_NULL, "hard fault.*protected address"),
    ],
)
def test_a_hang_and_a_null_pointer_are_located(unruly, order, said, cached):
    _, board = unruly
    with board.placing(weights="sram", cached_pools=cached):
        with pytest.raises(ModelFailure, match=f"(?s){said}") as caught:
            board.run(tanh_program(), ordering(order))
        assert "aten::tanh.out" in caught.value.message
        assert not assert_sound(board).recoveries


def test_cached_pools_are_cached_and_the_probe_still_carries_their_bytes(unruly):
    chip, board = unruly
    for seed, cached in enumerate([True, True, False, True]):
        with board.placing(weights="flash" if seed == 1 else "sram", cached_pools=cached):
            board.clear_evidence()
            assert not assert_sound(board, seed, size=20_000).recoveries
        assert chip.sram.is_cached(device_of(board).greeting.pool_addresses["input"]) == cached
        evidence = board.evidence()
        assert len(evidence.sent) + len(evidence.received) < 20_000, "the line was the fall-back"


def test_the_sampler_finds_the_function_that_takes_the_time(unruly):
    _, board = unruly
    run = board.run(tanh_program(), ordering(Order.SPIN, 2_000_000), functions=True)
    assert "spin" in run.ops[0].functions[0].function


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
