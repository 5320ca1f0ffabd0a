import numpy as np
import pytest

from harness.record._trends import find_shifts

NIGHTS = np.arange(120)


def shifts(shape, noise=0.0, seed=0):
    counts = 1e6 * (1 + shape) * np.random.default_rng(seed).normal(1, noise, len(shape))
    return find_shifts([round(count) for count in counts], "cycles" if noise else "instructions")


@pytest.mark.parametrize("noise", [0, 0.005])
def test_each_step_is_dated_by_its_first_night(noise):
    up, down = shifts(0.03 * (NIGHTS >= 40) - 0.1 * (NIGHTS >= 90), noise)
    assert (up.kind, up.index, down.kind, down.index) == ("step", 40, "step", 90)
    assert up.change == pytest.approx(0.03, abs=0.003)


@pytest.mark.parametrize("noise", [0, 0.005])
def test_a_drift_too_slow_for_any_night_is_found_and_is_no_step(noise):
    [drift] = shifts(0.0005 * np.maximum(NIGHTS - 40, 0), noise)
    assert drift.kind == "drift"
    assert drift.change == pytest.approx(0.04, abs=0.005)
    assert 35 <= drift.index <= 52


def test_small_steps_add_up_to_a_drift_beside_a_large_one():
    step, drift = shifts(0.004 * (NIGHTS // 20) + 0.2 * (NIGHTS >= 70))
    assert (step.kind, step.index, drift.kind, drift.index) == ("step", 70, "drift", 20)


@pytest.mark.parametrize("noise", [0, 0.005])
def test_one_odd_night_is_no_step_unless_it_is_the_last(noise):
    assert shifts(0.2 * (NIGHTS == 50), noise) == []
    assert [shift.index for shift in shifts(0.2 * (NIGHTS == 119), noise)] == [119]


@pytest.mark.parametrize("nights", [1, 2, 3, 6, 12, 120])
def test_noise_alone_shows_nothing(nights):
    assert not any(shifts(np.zeros(nights), 0.005, seed) for seed in range(50))


def test_two_nights_of_exact_counts_are_enough():
    assert [shift.index for shift in shifts(np.array([0, 0.02]))] == [1]
