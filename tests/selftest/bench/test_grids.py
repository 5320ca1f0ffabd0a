"""Grids on real boards: what each point comes to, and old against new."""

import csv
import re
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from harness import bench
from harness._text import steps_taken
from harness.bench._axes import points_of
from harness.bench._families import FAMILIES
from harness.bench._placement import find_placement
from harness.bench._prepare import Combination, prepare, prepare_all
from harness.bench._sharing import rehearse
from harness.cli import main
from harness.flows import Flow, find_flow
from harness.lab import load_lab
from harness.run import open_board
from tests.support.labs import BOTH_BOARDS, firmware, needs_m33_runtime, write_lab
from tests.support.projects import PYTEST, run

MINE = """
import torch

def make(n, name="x"):
    if n == 0:
        raise ValueError("n must be positive")
    return torch.nn.Sigmoid(), (torch.randn(n),)

class Branches(torch.nn.Module):
    def __init__(self, n):
        super().__init__()
        self.n = n
        self.inner = torch.nn.Sequential(torch.nn.Linear(8, n), torch.nn.ReLU())

    def forward(self, x, y):
        x = self.inner(x.view(2, 8))
        return x, (y * 2).erf() if self.n == 5 else y + y

def branches(n):
    return Branches(n), (torch.randn(16), torch.randn(n))
"""


@pytest.fixture
def et_hil(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(MINE)

    def run(*arguments, status=0):
        ended = main(["bench", *map(str, arguments), "--out", "out", "--workers", "1"])
        output = "".join(capsys.readouterr())
        # With None, times on native decide between 0 and 1.
        assert ended in ((0, 1) if status is None else (status,)), output
        return output

    return run


def rows(name):
    with Path(name).open() as file:
        return list(csv.DictReader(file))


def uneven_lab(name, board, turns, **keys):
    Path(name).mkdir()
    sources = [*firmware("uneven_sigmoid.cpp"), *keys.pop("more", ())]
    definitions = [f"TURNS={','.join(str(each * 20_000) for each in turns)}"]
    keys |= {"type": board, "extra_sources": sources, "definitions": definitions}
    return write_lab(name, bench=keys)


@pytest.mark.parametrize("board", BOTH_BOARDS)
def test_a_kernel_that_wins_and_loses_is_marked_at_just_those_points(board, et_hil):
    Path("unused.c").write_text("int unused(void) { return 1; }")
    old = uneven_lab("old", board, [10, 10, 10, 10, 10, 10])
    new = uneven_lab("new", board, [10, 1, 10, 100, 10, 0], more=[Path("unused.c").absolute()])
    grid = ["mine.py:make", "--grid", "n=0..6", "--grid", "name=+1+1"]
    flashes = steps_taken["flash"]
    options = ["--board", "bench", "--flow", "float", "--lab", new, "--against", old]
    output = et_hil(*grid, *options, "--markdown", status=1)

    found = {int(row["n"]): row for row in rows("out/bench.csv")}
    assert {n: row["status"] for n, row in found.items() if not row["ticks"]} == {
        0: "invalid point",
        6: "mismatch",
    }
    assert "n must be positive" in found[0]["reason"]
    assert [m.point["n"] for m in bench.read_json("out/bench.json")] == list(found)
    assert found[1]["grid_name"] == "'+1+1"
    moved = {n: float(row["ratio"]) > 1 for n, row in found.items() if row["has_moved"] == "True"}
    assert "| 6 | WRONG OUTPUT |" in output
    assert "sigmoid.cpp replaced nothing" not in output
    assert [n for n, row in found.items() if row["ratio"]] == [1, 2, 3, 4, 5]
    if board != "native":  # Its counts are times, which depend on what else the machine does.
        assert moved == {2: False, 4: True}
        new_cliffs = {row["n"] for row in rows("out/cliffs.csv") if row["is_new"] == "True"}
        assert new_cliffs == {"1", "3", "4"}
        assert "1 faster, 1 slower, 3 unchanged" in output and "% at n=4" in output
        assert "Verdict: worse (1 regression, 1 failure)" in output
        assert "unused.c replaced nothing that ran" in output
        assert steps_taken["flash"] - flashes == 2


def test_on_a_host_the_sides_take_turns_and_each_point_keeps_its_quickest_round(native):
    outcomes, turns = [], []
    subjects = bench.subjects_on_grid("activation", ["elements=2"])
    (real,) = bench.sweep(native, subjects, flows=["float"], on_outcome=outcomes.append)
    assert outcomes[0]._again().point == real.point

    def side(name, *counts):
        """Made-up times, a round each, since real ones depend on the machine's load."""
        rounds = (
            replace(real, result=replace(real.result, count=n * 10_000, spread=0.01))
            if n
            else replace(real, status="mismatch", total=None)
            for n in counts
        )
        made = bench.Side()
        made.add(bench.Outcome(next(rounds), _again=lambda: turns.append(name) or next(rounds)))
        return made

    def outcome(old, new):
        bench.take_rounds([old, new])
        sides = (bench.as_results(each.measurements) for each in (old, new))
        return bench.judge_against(*sides)[0].comparison.outcome

    assert outcome(side("old", 1, 3, 1, 4, 1), side("new", 9, 3, 3, 1, 5)) == "unchanged"
    assert turns == ["old", "new"] * 4
    assert outcome(side("old", 9, 3, 3, 1, 5), side("new", 1, 3, 1, 4, 1)) == "unchanged"
    assert outcome(side("old", 9, 3, 3, 1, 5), side("new", 3, 9, 3, 9, 9)) == "regressed"
    bench.take_rounds([unsteady := side("new", 1, 1, 0, 1, 1)])
    assert unsteady.measurements[0].status == "mismatch"


def test_a_point_that_does_not_fit_is_shown_and_an_unfair_comparison_is_called_so(et_hil):
    Path("idle.c").write_text("int idle(void) { return 1; }")
    keys = {"extra_sources": ["idle.c"], "compile_options": ["-Os"]}
    command = ["mine.py:make", "--grid", "n=1,20000000", "--flow", "float"]
    assert re.search(r"20000000 +does not fit", et_hil(*command))
    lab = write_lab(".", native=keys)
    output = et_hil(*command, "--lab", lab, "--against", "previous", status=None)
    assert "built differently" in output and "idle.c is built with -Os" in output
    assert "idle.c replaced nothing that ran" in output
    assert [bool(row["ratio"]) for row in rows("out/bench.csv")] == [True, False]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("depthwise --grid chanels=4", "Did you mean channels"),
        ("mine.py:make --grid name=a", "missing a required argument: 'n'"),
        ("mine.py:make --grid n=0", "No point of the grid is valid. At n=0: ValueError"),
        ("mine.py:make --grid default", "no default grid"),
        ("depthwize --grid default", "Did you mean depthwise"),
        ("--grid n=1", "--grid takes a subject"),
    ],
)
def test_a_grid_that_cannot_be_swept_is_refused(arguments, words, et_hil):
    assert words in et_hil(*arguments.split(), status=1)


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_every_point_of_a_default_grid_runs_in_pytorch_and_may_share(family):
    assert all(rehearse(*family.make(**point)) for point in points_of(family.default_grid))


def test_on_a_board_with_caches_each_point_is_alone(native):
    subjects = bench.subjects_on_grid("activation", ["elements=2..4"])
    found = bench.sweep(native, subjects, flows=["float"], repeat=1)
    assert [(m.is_shared, m.work, m.work_unit) for m in found] == [
        (False, n, "element") for n in (2, 3, 4)
    ]


@needs_m33_runtime
@pytest.mark.parametrize(
    ("subject", "grid"),
    [
        ("conv2d", "channels=2..4"),
        ("max_pool2d", "channels=2..4"),
        ("linear", "features=7..9"),
        ("mine.py:branches", "n=3..6"),
    ],
)
def test_sharing_a_program_changes_no_count(subject, grid, et_hil):
    def facts(m):
        ops = sorted((op.name, op.module, op.ticks, op.counted) for op in m.operators)
        return m.point, m.flow, m.status, m.ticks, m.work, ops

    subjects = bench.subjects_on_grid(subject, [grid])
    with open_board("qemu-m33") as board:
        together = bench.sweep(board, subjects, repeat=1)
        alone = [m for each in subjects for m in bench.sweep(board, [each], repeat=1)]
    assert sum(m.is_shared for m in together) == 2 * len(board.flows)
    assert not any(m.is_shared for m in alone)
    assert sorted(map(facts, together), key=str) == sorted(map(facts, alone), key=str)
    assert bench.from_json(bench.to_json(together)) == together


def test_sweeps_that_keep_their_programs_lower_nothing_twice(native):
    uncached = Flow("uncached", base="float", passes=[lambda module: None])
    subjects, kept = bench.subjects_of(torch.nn.ReLU(), shapes=[(2,), (3,), (4,)]), {}
    before = steps_taken["compile"]
    for _ in range(2):
        found = bench.sweep(native, subjects, flows=uncached, repeat=1, workers=2, kept=kept)
        assert [m.status for m in found] == ["ok"] * 3
    assert steps_taken["compile"] - before == 3


def test_what_workers_lowered_is_not_lowered_again(empty_cache):
    subjects = bench.subjects_of(torch.nn.ReLU(), shapes=[(2,), (3,), (4,)])
    jobs = [Combination(each, find_flow("float"), find_placement("sram")) for each in subjects]
    board, before = load_lab().benches("native")[0].type, steps_taken["compile"]
    prepare_all(jobs, board, workers=2)
    assert all(prepare(job, board).program for job in jobs)
    assert steps_taken["compile"] - before == 1


def test_a_parametrized_test_is_a_grid(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import pytest, torch\n"
        "@pytest.mark.parametrize('make', [lambda: torch.nn.ReLU(), lambda: torch.nn.Tanh()])\n"
        "@pytest.mark.parametrize('n', [2, 3])\n"
        "def test_it(bench, n, make, flow):\n"
        "    bench(make(), (torch.ones(n),), name='same')\n"
    )
    status, output = run(*PYTEST, "--flow", "float", cwd=tmp_path)
    assert status == 0, output
    (folder,) = tmp_path.glob("hil-results/bench/*")
    points = {(row["grid"], row["n"], row["make"]) for row in rows(folder / "bench.csv")}
    assert points == {("test_it.py::test_it", n, m) for n in "23" for m in ("make0", "make1")}
    assert "test_it.py::test_it: the operator alone, warm, in ns" in output
    assert (folder / "bench.html").exists()
