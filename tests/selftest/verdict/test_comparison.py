import math

import ml_dtypes
import numpy as np
import pytest

from harness import ModelFailure
from harness.program import DTYPE_CODES, Quantization, numpy_dtype
from harness.run import Run
from harness.verdict import Accuracy, Tolerance, Verdict
from harness.verdict._check import as_labels, merged
from harness.verdict._compare import compare, judge
from harness.verdict._describe import describe, error_profile
from harness.verdict._weakness import weaknesses

DEFAULT = Tolerance()
STEPS = Quantization(0.0371, -7)


def floats(*values):
    return np.array(values, np.float32)


def judged(actual, expected, quantization=None, labels=None, **tolerance):
    return judge([[actual]], [[expected]], [quantization], Tolerance(**tolerance), labels)


def told(actual, expected, quantization=None):
    return "\n".join(describe("Output", compare(actual, expected, DEFAULT, quantization), DEFAULT))


def random_array(rng, dtype, shape):
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return np.asarray(rng.uniform(-4, 4, shape) * 10.0 ** rng.integers(-3, 1)).astype(dtype)


def corrupt(rng, array, index, atol, rtol):
    """Move one element to the nearest values that are beyond the tolerance."""
    value = array[index]
    if array.dtype.kind in "biu":
        array[index] = value ^ array.dtype.type(1)
    elif rng.random() < 0.2:
        array[index] = np.nan
    else:
        wide = complex(value) if array.dtype.kind == "c" else float(value)
        allowed, sign = atol + rtol * abs(wide), rng.choice([-1, 1])
        push = allowed
        while not abs(complex(array[index]) - wide) > allowed:
            push *= 1.01
            array[index] = wide + sign * push


@pytest.mark.parametrize("name", DTYPE_CODES)
def test_a_corruption_of_any_one_element_beyond_the_tolerance_is_caught(name):
    rng, dtype = np.random.default_rng(DTYPE_CODES[name]), numpy_dtype(name)
    tolerance = Tolerance(atol=1e-3, rtol=1e-2)
    for _ in range(100):
        shapes = [tuple(rng.integers(1, 5, rng.integers(0, 5))) for _ in range(rng.integers(1, 4))]
        expected = [[np.asarray(random_array(rng, dtype, s)) for s in shapes] for _ in range(3)]
        actual = [[array.copy() for array in sample] for sample in expected]
        assert judge(actual, expected, [None] * len(shapes), tolerance).passed
        sample, output = rng.integers(3), rng.integers(len(shapes))
        index = tuple(int(rng.integers(size)) for size in shapes[output])
        corrupt(rng, actual[sample][output], index, 1e-3, 1e-2)

        (miss,) = judge(actual, expected, [None] * len(shapes), tolerance).misses

        assert (miss.sample, miss.output) == (sample, output)
        text = "\n".join(describe("Output", miss.comparison, tolerance))
        assert f"element {list(index)}" in text and ": 1 of " in text


@pytest.mark.parametrize("dequantized", [False, True])
def test_quantized_outputs_pass_at_lsb_steps_and_fail_at_one_more(dequantized):
    rng = np.random.default_rng(1)
    for _ in range(500):
        steps = Quantization(float(10 ** rng.uniform(-9, 3)), int(rng.integers(-128, 128)))
        codes, lsb = rng.integers(-123, 123, 20), int(rng.integers(0, 4))

        def stored(codes, steps=steps):
            real = (codes - steps.zero_point).astype(np.float32) * np.float32(steps.scale)
            return real if dequantized else codes.astype(np.int8)

        moved = codes + lsb * rng.choice([-1, 1], 20)
        assert judged(stored(moved), stored(codes), steps, lsb=lsb).largest_error() == (lsb, "lsb")
        assert judged(stored(moved), stored(codes), steps, lsb=lsb).passed
        index = rng.integers(20)
        moved[index] = codes[index] + (lsb + 1) * rng.choice([-1, 1])
        assert not judged(stored(moved), stored(codes), steps, lsb=lsb, atol=1e9).passed


@pytest.mark.parametrize(
    ("dtype", "got", "wanted"),
    [
        (np.int64, 2**62 + 1, 2**62),
        (np.int64, -(2**63), 2**63 - 1),
        (np.uint64, 2**64 - 1, 2**64 - 2),
        (np.uint64, 0, 2**64 - 1),
        (np.int8, -128, 127),
    ],
)
def test_integers_compare_exactly_at_full_width_whatever_the_tolerance(dtype, got, wanted):
    actual, expected = np.array([got], dtype), np.array([wanted], dtype)
    assert not judged(actual, expected, atol=1e30, rtol=1, lsb=300).passed
    assert f"is {got} on the board and {wanted} in" in told(actual, expected)
    assert f"off by {abs(got - wanted)}." in told(actual, expected)


SPECIAL = [np.nan, np.inf, -np.inf, 1.0]


@pytest.mark.parametrize("got", range(4))
@pytest.mark.parametrize("wanted", range(4))
@pytest.mark.parametrize("quantization", [None, STEPS])
def test_nan_and_infinities_compare_by_position(got, wanted, quantization):
    result = judged(
        floats(2, SPECIAL[got]), floats(2, SPECIAL[wanted]), quantization, atol=1e30, rtol=1e30
    )
    assert result.passed == (got == wanted)
    assert result.largest_error()[0] == (0 if got == wanted else math.inf)


@pytest.mark.parametrize(
    "actual", [np.ones((1, 3), np.float32), np.ones((), np.float32), np.ones(3, np.float64)]
)
@pytest.mark.parametrize("tolerance", [{}, {"elementwise": False, "max_mse": 1}])
def test_shape_and_dtype_must_match_even_where_the_values_would(actual, tolerance):
    result = judged(actual, np.ones(3, np.float32), **tolerance)
    assert not result.passed
    assert result.largest_error()[0] == math.inf


@pytest.mark.parametrize(
    ("actual", "expected", "outputs"),
    [
        ([], [], 1),
        ([[]], [[]], 0),
        ([], [[floats(1)]], 1),
        ([[floats(1)]], [[floats(1), floats(2)]], 1),
        ([[floats(1), floats(2)]], [[floats(1)]], 2),
    ],
)
def test_missing_samples_or_outputs_never_pass(actual, expected, outputs):
    assert not judge(actual, expected, [None] * outputs, DEFAULT).passed


def test_default_tolerances_follow_the_dtype():
    def passes(dtype, error):
        return judged(np.array([1 + error], dtype), np.array([1], dtype)).passed

    assert passes(np.float64, 1e-9) and not passes(np.float64, 1e-6)
    assert passes(np.float32, 1e-6) and not passes(np.float32, 1e-3)
    assert passes(np.float16, 1e-3) and not passes(np.float16, 1e-2)
    assert passes(ml_dtypes.bfloat16, 1e-2) and not passes(ml_dtypes.bfloat16, 1e-1)


def test_a_huge_value_does_not_excuse_errors_in_the_others():
    assert not judged(floats(-1e9, 0.001), floats(-1e9, 0)).passed


@pytest.mark.parametrize(
    "bad",
    [
        {"atol": math.nan},
        {"atol": math.inf},
        {"rtol": -1e-3},
        {"rtol": "1e-3"},
        {"min_top_k_agreement": None},
        {"lsb": True},
        {"min_cosine": 1.5},
        {"top_k": 1.5},
        {"top_k": 0},
        {"min_accuracy": 90},
        {"min_top_k_agreement": 0.5},
        {"elementwise": False},
    ],
    ids=str,
)
def test_a_tolerance_that_means_nothing_is_refused_by_name(bad):
    with pytest.raises(ModelFailure, match=next(iter(bad))):
        Tolerance(**bad)


def test_metrics_have_their_textbook_values():
    metrics = judged(floats(3, 3), floats(3, 4)).metrics
    assert metrics == pytest.approx(
        {"mse": 0.5, "snr_db": 10 * math.log10(25), "cosine": 21 / (5 * math.sqrt(18))}
    )


def test_metrics_of_quantized_integers_are_those_of_the_real_values():
    result = judged(np.array([13, 13], np.int8), np.array([13, 14], np.int8), Quantization(2, 10))
    assert result.metrics["mse"] == pytest.approx(2)
    assert result.metrics["snr_db"] == pytest.approx(10 * math.log10(25))


@pytest.mark.parametrize(
    ("bound", "met", "missed"),
    [("max_mse", 0.6, 0.4), ("min_snr_db", 13, 15), ("min_cosine", 0.98, 0.995)],
)
def test_a_bound_on_a_metric_decides_alone_or_beside_the_elements(bound, met, missed):
    pair = floats(3, 3), floats(3, 4)
    assert judged(*pair, elementwise=False, **{bound: met}).passed
    assert not judged(*pair, **{bound: met}).passed
    assert bound in judged(*pair, atol=2, **{bound: missed}).objections[0]


def test_top_k_allows_for_ties_in_the_reference_and_for_nothing_else():
    def agrees(actual, expected):
        return judged(floats(*actual), floats(*expected), elementwise=False, top_k=2).passed

    assert agrees((8, 9, 1, 0), (9, 8, 1, 0))
    assert agrees((9, 4, 5, 0), (9, 5, 5, 0))
    assert not agrees((4, 5, 5, 0), (9, 5, 5, 0))
    assert not agrees((9, 1, 8, 0), (9, 8, 1, 0))
    with pytest.raises(ModelFailure, match="cannot fail"):
        agrees((1, 2), (2, 1))


def test_accuracy_counts_rows_against_labels():
    scores = np.eye(4, dtype=np.float32)
    result = judged(scores, scores, labels=np.array([0, 1, 2, 0]), min_accuracy=0.8)
    assert result.metrics["accuracy"] == 0.75 and not result.passed
    with pytest.raises(ModelFailure, match="3 labels for 4 predictions"):
        judged(scores, scores, labels=np.arange(3))


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((1, 4, 4), 1), ((2, 4, 5), 1), ((2, 4, 5), -1), ((1, 4, 5, 4), 1), ((1, 4, 5, 4), -1)],
)
@pytest.mark.parametrize("form", [list, np.stack, np.concatenate])
def test_a_check_and_an_evaluation_find_the_classes_in_one_dimension(shape, axis, form):
    outputs = list(np.random.default_rng(0).random((3, *shape), dtype=np.float32))
    labels = [output.argmax(axis) for output in outputs]
    labels[0] = (labels[0] + 1) % shape[axis]
    evaluated = Accuracy()
    for output, own in zip(outputs, labels, strict=True):
        evaluated.add([output], own)
    samples = [[output] for output in outputs]
    checked = judge(samples, samples, [None], Tolerance(), as_labels(form(labels)))
    assert checked.metrics["accuracy"] == evaluated.value == pytest.approx(2 / 3)


def test_an_lsb_that_is_given_makes_another_tolerance():
    assert Tolerance() != Tolerance(lsb=1) and Tolerance(lsb=1) == Tolerance(lsb=1.0)
    assert len({Tolerance(), Tolerance(), Tolerance(lsb=1)}) == 2


def test_parts_are_merged_by_the_worse_of_each_figure():
    runs = (Run((), (1,), "ns", "native"),)
    good = Verdict(runs, 0, "lsb", {"delegate_exact": 1, "snr_db": 90, "drift_steps": 0})
    poor = Verdict(runs, 2, "lsb", {"delegate_exact": 0, "snr_db": 30, "drift_steps": 2})
    assert merged(good, poor).metrics == merged(poor, good).metrics == poor.metrics


@pytest.mark.parametrize(
    ("reference", "quantization", "word"),
    [
        (floats(2, 2, 2), None, "constant"),
        (floats(1e-9, -2e-9, 0), None, "zero to within"),
        (floats(0.5, 0.500001), None, "constant to within"),
        (floats(np.nan, np.nan), None, "all NaN"),
        (floats(1e-9, 1, 3e-12), None, "saturated"),
        (np.array([-128, 127, -128], np.int8), STEPS, "saturated"),
        (floats(-121, 134, -121) * np.float32(STEPS.scale), STEPS, "saturated"),
        (np.zeros((0, 3), np.float32), None, "empty"),
    ],
)
def test_a_reference_that_could_hardly_be_missed_is_warned_of(reference, quantization, word):
    (warning,) = weaknesses(judged(reference, reference, quantization).comparisons)
    assert word in warning


@pytest.mark.parametrize(
    "reference", [floats(0, 0, 0.3), floats(7), np.array([True, False]), np.array([0, 1])]
)
def test_an_ordinary_reference_is_not_warned_of(reference):
    assert weaknesses(judged(reference, reference).comparisons) == ()


def test_a_layout_mixup_is_named_in_either_direction():
    expected = np.arange(24, dtype=np.float32).reshape(1, 2, 3, 4)
    stored = expected.transpose(0, 2, 3, 1).reshape(expected.shape)
    misread = expected.reshape(1, 3, 4, 2).transpose(0, 3, 1, 2)
    assert "values are in dim order (0, 2, 3, 1), channels-last" in told(stored, expected)
    assert "declares dim order (0, 2, 3, 1), channels-last" in told(misread, expected)
    assert "explains it: " in told(expected.transpose(0, 1, 3, 2), expected)
    assert "right but misplaced" in told(np.roll(expected, 1), expected)
    assert "No permutation" in told(expected + 1, expected)


def test_the_error_profile_keeps_a_single_spike():
    expected = np.zeros(10_000, np.float32)
    actual = expected.copy()
    actual[-1] = 3
    assert error_profile(compare(actual, expected, DEFAULT)) == (0,) * 255 + (3,)
