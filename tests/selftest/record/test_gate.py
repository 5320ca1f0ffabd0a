import random
from dataclasses import replace

import pytest
import torch

from harness.image import flash_by_object, kernel_objects
from harness.program import compile_model
from harness.record import (
    Baseline,
    History,
    baseline_from,
    baseline_of,
    observe,
    with_names,
)
from harness.run import OpCount, open_board
from tests.support.labs import needs_m33_runtime
from tests.support.nights import CONV, EMULATOR, SILICON, SOFTMAX, record, result
from tests.support.small_models import Calling


@pytest.fixture
def baseline_after(tmp_path):
    def make(*nights):
        run = record(tmp_path, *nights)
        with History(tmp_path) as history:
            return baseline_of(history, run)

    return make


@pytest.fixture
def baseline(baseline_after):
    return baseline_after([result(metrics={"float_snr_db": 40, "drift_steps": 1, "load": 500})])


@pytest.mark.parametrize(
    ("changes", "outcome", "words"),
    [
        ({}, "unchanged", ""),
        ({"conv": 807_000}, "unchanged", ""),
        ({"conv": 816_000}, "regressed", "latency +1.60%: 1,000,000 -> 1,016,000 instructions"),
        ({"conv": 700_000}, "improved", "latency -10"),
        ({"softmax": 204_000}, "regressed", "latency of aten::_softmax.out +2.00%"),
        ({"softmax": 204_000, "conv": 795_000}, "unchanged", ""),
        ({"memory": {"planned": 30_000, "method": 2_100}}, "regressed", "method memory +5.00%"),
        ({"memory": {"planned": 30_000, "method": 2_000}}, "improved", "planned memory -25%"),
        ({"error": 1.0}, "regressed", "largest error 0 -> 1 lsb"),
        ({"delegated": (), "conv": 1}, "regressed", "no longer delegated: aten::convolution"),
        ({"fallback": ("aten::convolution",)}, "regressed", "delegated: aten::convolution"),
        ({"delegated": ("aten::convolution", "aten::_softmax")}, "improved", "now delegated"),
        ({"program_hash": "f" * 64, "conv": 900_000}, "regressed", "program: aaaaaaaaaaaa -> ff"),
        (
            {"metrics": {"float_snr_db": 14}},
            "regressed",
            "against float: 40 dB -> 14 dB (limit 3 dB)",
        ),
        ({"metrics": {"float_snr_db": 38}}, "unchanged", ""),
        ({"metrics": {"float_snr_db": 44}}, "improved", "40 dB -> 44 dB"),
        ({"metrics": {"drift_steps": 9, "load": 900}}, "unchanged", ""),
        ({"metrics": {"load": 900}, "thresholds": {"load": 0.1}}, "regressed", "900 instructions"),
        ({"test": "another"}, "new", ""),
    ],
)
def test_what_the_gate_makes_of_each_change(baseline, changes, outcome, words):
    comparison = baseline.compare(result(**changes))
    assert comparison.outcome == outcome
    assert words in "\n".join(comparison.explanation())


def test_a_regression_names_the_operators_and_what_differs(baseline):
    portable = OpCount(0, "aten::convolution.out", 5_000_000, "portable", "conv")
    origin = replace(result().origin, versions={"executorch": "1.6.0"})
    slow = result(conv=5_000_000, operators=(portable, SOFTMAX), origin=origin)
    comparison = baseline.compare(slow, commit="1234567890abc-dirty")
    assert comparison.moved == (
        "aten::convolution.out in conv: new, 5,000,000",
        f"{CONV.name} in conv: gone, was 800,000",
    )
    assert comparison.differences == (
        "commit: c000eeeeee -> 1234567890-dirty",
        "executorch: 1.5.1 -> 1.6.0",
    )
    assert comparison.growth == ("kernel aten::convolution.out: new", f"kernel {CONV.name}: gone")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"board": "rt700"}, "the board was 'qemu-m33' and is now 'rt700'"),
        ({"unit": "cycles"}, "the unit was"),
        ({"clock_hz": 5}, "the clock in Hz was"),
        ({"placement": "PSRAM"}, "the memory placement was"),
    ],
)
def test_other_conditions_are_never_compared(baseline, change, reason):
    elsewhere = result(conv=9_000_000, error=1.0, conditions=EMULATOR._replace(**change))
    comparison = baseline.compare(elsewhere)
    assert (comparison.outcome, comparison.change) == ("not compared", None)
    assert reason in comparison.unchecked[0]


def test_an_invalid_count_is_neither_compared_nor_taken_into_a_baseline(baseline, baseline_after):
    assert baseline.compare(result(count=None)).outcome == "not compared"
    assert baseline.compare(result(count=None, error=1.0)).outcome == "regressed"
    night = [result("a", count=None), result("b", status="failed"), result("c", status="regressed")]
    assert list(baseline_after(night).tests) == ["c"]


def test_native_times_are_gated_only_when_asked_but_native_memory_always(baseline_after):
    native = result(conditions=EMULATOR._replace(board="native", unit="ns"))
    baseline, slow = baseline_after([native]), replace(native, count=5_000_000)
    assert baseline.compare(slow).outcome == "unchanged"
    assert "too noisy" in baseline.compare(slow).unchecked[0]
    assert baseline.compare(slow, gate_native=True).outcome == "regressed"
    assert baseline.compare(replace(native, memory={"planned": 50_000})).outcome == "regressed"


def test_the_most_specific_threshold_holds(baseline):
    def outcome(everywhere, marker, entry):
        tests = {n: replace(each, thresholds=entry) for n, each in baseline.tests.items()}
        return Baseline(tests, everywhere).compare(result(conv=840_000, thresholds=marker)).outcome

    loose, tight = {"latency": 0.045}, {"latency": 0.035}
    assert outcome(loose, {}, {}) == outcome(tight, loose, {}) == "unchanged"
    assert outcome(tight, tight, loose) == "unchanged"
    assert outcome(loose, tight, {}) == outcome(loose, loose, tight) == "regressed"


@pytest.mark.parametrize(("noise", "caught"), [(0.0005, 1.02), (0.005, 1.07), (0.02, 1.3)])
def test_the_limit_follows_the_noise_measured_over_nights(baseline_after, noise, caught):
    generator = random.Random(0)

    def night(factor=1.0):
        counts = (round(1e6 * factor * generator.gauss(1, noise)) for _ in range(20))
        return [result(f"t{n}", count=count, conditions=SILICON) for n, count in enumerate(counts)]

    # The step in the history is not noise.
    baseline = baseline_after(*(night(0.5) for _ in range(10)), *(night() for _ in range(20)))
    assert {baseline.compare(r).outcome for _ in range(20) for r in night()} == {"unchanged"}
    assert {baseline.compare(r).outcome for r in night(caught)} == {"regressed"}


@pytest.mark.parametrize("conditions", [EMULATOR, SILICON])
def test_a_kernel_being_tuned_is_not_learned_as_noise(baseline_after, conditions):
    counts = (200_933, 200_933, 180_933, 160_933, 160_933)
    baseline = baseline_after(*([result(count=n, conditions=conditions)] for n in counts))
    assert baseline.compare(result(count=164_200, conditions=conditions)).outcome == "regressed"


def test_changes_of_code_every_night_do_not_open_the_gate(baseline_after):
    counts = (200_000, 150_000, 210_000, 140_000, 160_000)
    nights = ([result(count=n, conditions=SILICON, program_hash=str(n))] for n in counts)
    slow = result(count=200_000, conditions=SILICON)
    assert baseline_after(*nights).compare(slow).outcome == "regressed"


def test_noise_in_an_old_file_does_not_apply_to_exact_counts(baseline):
    noisy = Baseline({name: replace(each, noise=0.17) for name, each in baseline.tests.items()})
    assert noisy.compare(result(conv=830_000)).outcome == "regressed"


def sweep(*sizes, named=True, slower=()):
    return with_names(
        [
            result(conv=size * (2 if size in slower else 1), label=f"n{size}" * named)
            for size in sizes
        ]
    )


def outcomes(baseline, results):
    return [comparison.outcome for _, comparison in baseline.judge(results)]


@pytest.mark.parametrize("before", [(200_000,), (200_000, 300_000)])
def test_results_are_matched_by_name_wherever_they_stand(baseline_after, before):
    baseline = baseline_after(sweep(*before))
    tonight = sweep(900_000, *before)
    assert outcomes(baseline, tonight) == ["new", *["unchanged"] * len(before)]
    assert baseline.unmatched(tonight) == []
    assert outcomes(baseline, sweep(900_000, 200_000, slower=[200_000])) == ["new", "regressed"]


def test_a_baseline_without_names_is_matched_by_program_or_order_and_then_takes_them(
    baseline_after,
):
    def programs(results):
        return [replace(each, program_hash=str(each.count)) for each in results]

    old = baseline_after(programs(sweep(200_000, 300_000, named=False)))
    assert outcomes(old, programs(sweep(900_000, 200_000, 300_000))) == ["new", *["unchanged"] * 2]
    assert outcomes(old, sweep(200_000, 300_000, slower=[300_000])) == ["unchanged", "regressed"]
    assert len(old.unmatched(sweep(900_000, 200_000, 300_000))) == 2, "a guess would be wrong"
    renamed = old.updated(baseline_after(sweep(200_000, 300_000)))
    assert [name.partition(" ")[2] for name in renamed.tests] == ["#n200000", "#n300000"]


def test_one_name_in_two_flows_is_two_results(baseline_after):
    pair = [result(conv=1, flow="int8", label="net"), result(flow="float", label="net")]
    assert outcomes(baseline_after(with_names(pair)), with_names(pair[::-1])) == ["unchanged"] * 2


def test_without_a_history_the_noise_comes_from_the_repetitions(baseline_after):
    night = [result(conditions=SILICON, repetitions=200, spread=0.02)]
    baseline = baseline_after(night)
    assert baseline.compare(replace(night[0], count=1_080_000)).outcome == "unchanged"
    assert baseline.compare(replace(night[0], count=1_200_000)).outcome == "regressed"


def test_an_error_seen_before_with_the_same_program_and_image_is_no_regression(baseline_after):
    baseline = baseline_after(
        [result("same", error=1.0), result("fixed", error=1.0, program_hash="old")],
        [result("same"), result("fixed")],
    )
    assert baseline.compare(result("same", error=1.0)).outcome == "unchanged"
    assert baseline.compare(result("same", error=2.0)).outcome == "regressed"
    assert baseline.compare(result("fixed", error=1.0)).outcome == "regressed"


@needs_m33_runtime
def test_a_new_kernel_is_listed_with_its_own_flash_and_not_its_siblings():
    inputs = (torch.ones(4),)
    layers = {"relu": torch.relu, "clamp": lambda x: x.clamp(min=-1.0)}
    programs = [compile_model(Calling(layer), inputs) for layer in layers.values()]
    with open_board("qemu-m33") as board:
        board.expect([*programs, "aten::clamp.Tensor_out"])
        old, new = (observe("t", each, board.run(each, inputs, profile=True)) for each in programs)
        image = board._image
    whole_file = flash_by_object(image)[kernel_objects(image)["aten::clamp.out"]]
    own = new.kernels["aten::clamp.out"]
    assert 0.2 * whole_file < own < 0.8 * whole_file
    growth = baseline_from([old]).compare(new).growth
    assert f"kernel aten::clamp.out: new, about {own:,} bytes of flash" in growth
