"""Grids on real boards: what each point comes to, and old against new."""

import csv
import re
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from harness import bench
from harness._text import steps_taken
from harness.bench._axes import points_of
from harness.bench._grid import FAMILIES
from harness.bench._lineup import quickest
from harness.cli import main
from harness.flows import Flow
from harness.record import History
from tests.support.labs import BOTH_BOARDS, faulty_lab, firmware, write_lab
from tests.support.projects import PYTEST, run

MINE = """
import collections, os, signal, torch

def make(n, name="x"):
    if n == 0:
        raise ValueError("n must be positive")
    return torch.nn.Sigmoid(), (torch.randn(n),)

DEPTH = [1]

class Deep(torch.nn.Module):
    def forward(self, x):
        for _ in range(DEPTH[0]):
            x = x.tanh()
        return x

DEEP = Deep()

def deeper(by):
    if by < 0:
        os.kill(os.getpid(), signal.SIGKILL)
    DEPTH[0] += by
    return DEEP, (torch.randn(4),)

def two():
    return deeper(1)

def three():
    return deeper(2)

class Cell(torch.nn.Module):
    def forward(self, pair, gain, h):
        return (pair.a * pair.b * gain + h).sigmoid()

def cell(n):
    pair = collections.namedtuple("Pair", "a b")(torch.randn(n), torch.randn(n))
    return Cell(), [(pair, 2, torch.zeros(n))] * 3

def dead(bias):
    return torch.nn.ReLU(), (torch.rand(8) + bias,)
"""


@pytest.fixture
def et_hil(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(MINE)

    def run(*arguments, status=0):
        ended = main(["bench", "--out", "out", "--workers", "1", *map(str, arguments)])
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
    verdict = re.search(r"^Verdict: .*", output, re.MULTILINE)[0]
    assert f"<h1>{verdict}</h1>" in Path("out/bench.html").read_text()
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


def test_on_a_host_the_sides_take_turns_and_each_keeps_its_quickest_round(native):
    subjects = bench.subjects_on_grid("activation", ["elements=2"])
    (real,) = bench.sweep(native, subjects, flows=["float"])

    def timed(n):
        """Made-up times, since real ones depend on the machine's load."""
        (op,), ticks = real.operators, n * 10_000
        ops = (replace(op, ticks=ticks),)
        result = replace(real.result, count=ticks, operators=ops, spread=0.01)
        total = replace(real.total, median=n) if n else None
        return replace(real, total=total, operators=ops, result=result)

    def medians(*sides, old=()):
        rounds, turns = [map(timed, side) for side in sides], []
        found = quickest([*map(next, rounds)], lambda n: turns.append(n) or next(rounds[n]), old)
        return [m.total and m.total.median for m in found], turns

    assert medians([4, 1, 3, 4, 4], [9, 5, 9, 9, 1]) == ([1, 1], [0, 1] * 4)
    assert medians([4, 0, 1]) == ([None], [0]), "a round that failed stands"
    busy_spell = [9] * 7 + [1]
    assert medians([1] * 8, busy_spell) == ([1, 1], [0, 1] * 7)
    assert medians(busy_spell, old=bench.as_results([timed(1)])) == ([1], [0] * 7)
    assert medians([1] * 25, [9] * 25)[0] == [1, 9]


def test_each_point_is_made_from_the_same_state_and_one_that_dies_ends_no_other(et_hil):
    grid = ["mine.py:deeper", "--grid", "by=3,-1,1,0", "--flow", "float,int8"]
    output = et_hil(*grid, "--workers", 2, status=1)
    found = bench.read_json("out/bench.json")
    depths = [sum("tanh" in op.name for op in m.operators) for m in found]
    assert depths == [4, 4, 0, 0, 2, 2, 1, 1]
    assert "by=-1 in float: failed" in output and "ended: Killed" in output
    assert all(m.total and m.ram_bytes and m.largest_error is not None for m in found[4:])


def test_subjects_of_one_module_or_one_name_stay_apart(et_hil, monkeypatch):
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    Path("other").mkdir()
    Path("other/mine.py").write_text(MINE.replace("DEPTH = [1]", "DEPTH = [4]"))
    et_hil("mine:three", "mine:two", "./mine.py:two", "other/mine.py:two", "--flow", "float")
    found = {m.name: len(m.operators) for m in bench.read_json("out/bench.json")}
    assert found == {"mine:three": 3, "mine:two": 2, "mine.py:two": 2, "other/mine.py:two": 5}
    output = et_hil("mine.py:three", "--flow", "float", "--against", "previous", status=1)
    assert "nothing was compared" in output


def test_a_worker_gives_the_full_check_with_feedback_and_names_the_wrong_kernel(et_hil, tmp_path):
    grid = ["mine.py:cell", "--grid", "n=30,40", "--flow", "float", "--feedback"]
    et_hil(*grid, "h=0")
    assert re.search(r"failed\. .*\b7\b", et_hil(*grid, "h=7", status=1))
    et_hil(*grid, "h=0", "--board", "faulty", "--lab", faulty_lab(tmp_path), status=1)
    for m in bench.read_json("out/bench.json"):
        assert (m.status, m.cause.operator) == ("mismatch", "aten::sigmoid.out")
        assert Path(m.result.folder, "failure.json").exists()


@pytest.mark.filterwarnings("ignore::harness.verdict.WeakReferenceWarning")
def test_a_weak_pass_is_no_plain_one(et_hil):
    output = et_hil("mine.py:dead", "--grid", "bias=-2,2", "--flow", "float")
    assert [row["status"] for row in rows("out/bench.csv")] == ["checked less", "ok"]
    assert re.search(r"-2 +(! )?checked less: ", output) and "constant" in output


def test_two_labs_on_one_real_board_take_turns_and_lower_nothing_twice(et_hil, monkeypatch):
    monkeypatch.setattr("harness.bench._sweep._SUBJECTS_OF_A_TURN", 2)
    monkeypatch.setattr("harness.bench._sweep._is_hardware", lambda bench: True)
    Path("old").mkdir()
    old, before = faulty_lab(Path("old")), steps_taken["compile"]
    new = write_lab(".", faulty={"type": "native"})
    options = ["--board", "faulty", "--lab", new, "--against", old, "--flow", "float"]
    output = et_hil("mine.py:make", "--grid", "n=40..44", *options)
    assert "The old side has 5 failures" in output and "Verdict: better (5 newly pass" in output
    assert steps_taken["compile"] - before == 5
    for folder, status in (("out", "ok"), ("out/against", "mismatch")):
        found = [(row["n"], row["status"]) for row in rows(f"{folder}/bench.csv")]
        assert found == [(str(n), status) for n in range(40, 45)]


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_grid_that_is_killed_keeps_what_it_measured(ending, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import os, time, torch\n"
        "def make(n):\n"
        "    if n == 4:\n"
        f"        os.kill(os.getppid(), {int(ending)})\n"
        "        time.sleep(60)\n"
        "    return torch.nn.Tanh(), (torch.randn(n),)\n"
    )
    command = [Path(sys.executable).with_name("et-hil"), "bench", "mine.py:make", "--out", "out"]
    command += ["--grid", "n=2..5", "--flow", "float", "--workers", "1"]
    assert subprocess.run(command, cwd=tmp_path, check=False).returncode in (143, -9)
    file = bench.results_file(tmp_path / "out")
    assert [m.point["n"] for m in bench.read_json(file)] == [2, 3]
    assert (file.name == "bench.json") == (ending == signal.SIGTERM)
    with History(tmp_path / "hil-results") as history:
        assert len(list(history.entries(history.find()))) == 2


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
        ("mine.py:make --grid n=1,true", "equal in Python"),
        ("conv2d linear --grid default --name x", "one name"),
        ("--grid n=1", "--grid takes a subject"),
    ],
)
def test_a_grid_that_cannot_be_swept_is_refused(arguments, words, et_hil):
    assert words in et_hil(*arguments.split(), status=1)


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_every_point_of_a_default_grid_runs_in_pytorch(family):
    for point in points_of(family.default_grid):
        model, inputs = family.make(**point)
        assert model(*inputs).numel()


def test_sweeps_that_keep_their_programs_lower_nothing_twice(native):
    uncached = Flow("uncached", base="float", passes=[lambda module: None])
    subjects, kept = bench.subjects_of(torch.nn.ReLU(), shapes=[(2,), (3,), (4,)]), {}
    before = steps_taken["compile"]
    for _ in range(2):
        found = bench.sweep(native, subjects, flows=uncached, repeat=1, workers=2, kept=kept)
        assert [m.status for m in found] == ["ok"] * 3
    assert steps_taken["compile"] - before == 3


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


def test_a_test_that_is_killed_keeps_what_it_measured(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import os, torch\n"
        "def test_it(bench):\n"
        "    bench(torch.nn.Tanh(), shapes=[(2,), (3,)], flow='float', workers=2)\n"
        "    os.kill(os.getpid(), 9)\n"
    )
    run(*PYTEST, cwd=tmp_path)
    found = bench.read_json(bench.results_file(tmp_path / "hil-results/bench"))
    assert [(m.work, m.status) for m in found] == [(2, "ok"), (3, "ok")]
