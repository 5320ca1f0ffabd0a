"""The rules of a grid's values and of cliffs, on made-up counts."""

from dataclasses import replace

import pytest

from harness import ModelFailure
from harness.bench._axes import parse_axes, points_of
from harness.bench._cliffs import Point, find_cliffs


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("n=4..7", [4, 5, 6, 7]),
        (" n = 8..24:8, 3 ,8,", [8, 16, 24, 3]),
        ("n=-1..1", [-1, 0, 1]),
        ("n=0.5,1e-3", [0.5, 0.001]),
        ("n=relu,True,false,None,inf", ["relu", True, False, None, "inf"]),
    ],
)
def test_values_are_read_as_typed(text, values):
    assert repr(parse_axes([text])) == repr({"n": values})


@pytest.mark.parametrize(
    ("texts", "words"),
    [
        *(([f"n={x}"], "no value or range") for x in ("9..4", "4-9", "4...9", "4:9", "1..4:0")),
        *(([f"n={x}"], "no value or range") for x in ("1 2", "0.5..2", "1,k=2", "1;2")),
        *(([x], "not NAME=VALUES") for x in ("n", "n=", "=4", "4..9")),
        (["n=1", "n=2"], "twice"),
        (["n=1..99999999999999"], "limit is 10,000"),
        (["n=1..101", "k=1..100"], "10,100 points"),
    ],
)
def test_a_slip_in_a_grid_is_named(texts, words):
    with pytest.raises(ModelFailure, match=words):
        points_of(parse_axes(texts))


def line(counts, **same):
    """Each does as much work as it has channels."""
    same = {"work_unit": "MAC", "engines": ("cmsis-nn",)} | same
    return [Point({"channels": n}, count=count, work=n, **same) for n, count in counts.items()]


def said(points):
    return list(map(str, find_cliffs(points)))


def test_a_fixed_cost_makes_no_cliff():
    assert said(line({n: 5000 + 100 * n for n in range(1, 40)})) == []


def test_a_point_that_is_dearer_than_a_larger_one_is_a_cliff_and_so_is_a_jump():
    points = line({8: 44_495, 4: 25_945, 5: 36_353, 7: 50_769, 6: 43_561}, function="dw")
    assert said(points) == [
        "channels=7 takes 14% longer than 8, which does more work (both in dw).",
        "channels=5 costs 12% more for each MAC than 4 (both in dw).",
    ]


def test_noise_makes_no_cliff_and_exact_counts_have_none():
    assert said(line({7: 1003, 8: 1000})) == [
        "channels=7 takes 0.3% longer than 8, which does more work."
    ]
    assert said(line({7: 1500, 8: 1000, 9: 1700}, noise=0.1)) == []
    assert len(said(line({7: 2500, 8: 1000}, noise=0.1))) == 1


def test_neighbours_differ_in_one_number_and_lie_across_points_without_a_count():
    def at(kernel, channels, count, **more):
        return Point({"k": kernel, "c": channels}, count=count, work=channels, **more)

    points = [at("a", 1, 200), at("a", 2, None, status="mismatch"), at("a", 3, 100), at("b", 4, 50)]
    assert said(points) == ["With k=a, c=1 takes 100% longer than 3, which does more work."]


def test_the_end_of_an_engine_is_a_cliff_also_without_counts():
    fast, slow = line({8: None}, engines=("npu",)), line({9: None}, engines=("portable",))
    assert said(fast + slow) == ["channels=9 runs on portable kernels, and 8 on npu."]


def test_a_cliff_is_new_only_if_a_change_made_it():
    def after(old, new, moved):
        pairs = zip(line(new), line(old), strict=True)
        points = [replace(now, old=before, has_moved=moved) for now, before in pairs]
        return [cliff.is_new for cliff in find_cliffs(points)]

    level, steep = {7: 90, 8: 100}, {7: 120, 8: 100}
    assert after(level, steep, moved=True) == [True]
    assert after(level, steep, moved=False) == [False]
    assert after({7: 110, 8: 100}, steep, moved=True) == [False]


def test_a_point_has_a_cliff_along_each_axis_and_the_largest_comes_first():
    counts = {(1, 1): 110, (1, 2): 105, (2, 1): 100, (2, 2): 400}
    points = [Point({"a": a, "b": b}, count=n, work=a * b) for (a, b), n in counts.items()]
    found = [(*cliff.point.values.values(), cliff.axis) for cliff in find_cliffs(points)]
    assert found == [(2, 2, "b"), (2, 2, "a"), (1, 1, "a"), (1, 1, "b")]
