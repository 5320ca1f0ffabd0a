"""Files that the second and third releases wrote.

Only their paths and the name of the host were changed.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from harness import Mismatch, ModelFailure, bench
from harness.bisect import find_culprit
from harness.cli import main
from harness.record import History, read_baseline, review, standing_baseline, write_baseline
from harness.run import open_board
from harness.verdict import dump_tensors, replay
from tests.support.commits import MadeUpTester, behaving, make_repository
from tests.support.labs import faulty_lab
from tests.support.nights import record, write_report

FILES = Path(__file__).with_name("released") / "second"
THIRD = FILES.with_name("third")


def net():
    """The model that the files are about."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(8, 4), torch.nn.ReLU())
    return model, (torch.linspace(-1, 1, 8)[None],)


@pytest.fixture
def results(tmp_path):
    with closing(sqlite3.connect(tmp_path / "results.sqlite")) as database:
        database.executescript((FILES / "results.sql").read_text())
    return tmp_path


def test_its_history_reads_unchanged_and_is_whole_after_a_writer_migrates_it(results):
    def content(**how):
        with History(results, **how) as history:
            return [(run, list(history.entries(run))) for run in history.runs()]

    stored = (results / "results.sqlite").read_bytes()
    (night, entries), (benchmark, _) = read = content()
    assert (results / "results.sqlite").read_bytes() == stored
    assert (night.troubles, night.is_night, benchmark.is_benchmark) == (("2 failures",), True, True)
    assert [result.status for result, _ in entries] == ["passed", "passed", "failed", "failed"]
    assert entries[2].result.replay.startswith("et-hil replay /project/hil-results/failures/")
    assert content(write=True) == read
    with closing(sqlite3.connect(results / "results.sqlite")) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (5,)
    with History(results) as history:
        assert write_report(results / "report.html", history, night).troubles() == ["2 failures"]


def test_its_baseline_keeps_its_verdicts_and_its_text(results):
    baseline = read_baseline(FILES / "baseline.toml")
    with History(results) as history:
        plain, quantized, *_ = (result for result, _ in history.entries(history.find("1")))
    noisier = replace(quantized, metrics={**quantized.metrics, "float_snr_db": 10.0})
    for night, troubles in (([plain, quantized], []), ([plain, noisier], ["1 regression"])):
        run = record(results, night, board="native")
        with History(results) as history:
            assert review(history, run, baseline).troubles() == troubles
    write_baseline(results / "again.toml", baseline)
    again, released = (f.read_text() for f in (results / "again.toml", FILES / "baseline.toml"))
    assert again.splitlines()[2:] == ["version = 4", *released.splitlines()[3:]]


def test_a_regression_that_the_third_found_is_still_red_after_the_upgrade(tmp_path):
    with closing(sqlite3.connect(tmp_path / "results.sqlite")) as database:
        database.executescript((THIRD / "results.sql").read_text())
    file = shutil.copy(THIRD / "baseline.toml", tmp_path)
    with History(tmp_path) as history:
        read = [(run, list(history.entries(run))) for run in history.runs()]
    (good, _), (bad, [(grown, _)]) = read
    assert (good.is_night, good.troubles, bad.troubles) == (True, (), ("1 regression",))
    with History(tmp_path, write=True) as history:
        assert [(run, list(history.entries(run))) for run in history.runs()] == read
        for baseline in (read_baseline(file), standing_baseline(history, replace(bad, uid="next"))):
            assert baseline.compare(grown).outcome == "regressed"
    write_baseline(file, read_baseline(file))
    again, released = (Path(each).read_text() for each in (file, THIRD / "baseline.toml"))
    assert again.splitlines()[2:] == ["version = 4", *released.splitlines()[3:]]


def test_its_failure_folders_replay_and_its_dump_is_replaced(sound, tmp_path):
    assert replay(sound, FILES / "packed").passed and replay(sound, FILES / "crash").passed
    out = shutil.copytree(FILES / "dump", tmp_path / "dump")
    with open_board("faulty", lab=faulty_lab(tmp_path)) as faulty:
        with pytest.raises(Mismatch) as wrong:
            dump_tensors(faulty, FILES / "packed", out, print)
        with pytest.raises(ModelFailure) as crashed:
            replay(faulty, FILES / "crash")
    assert (wrong.value.cause.operator, crashed.value.cause.kind) == ("aten::sigmoid.out", "crash")
    assert_same_keys(out / "tensors.json", FILES / "dump/tensors.json")


def test_its_benchmark_is_compared_with_and_nothing_is_newly_delegated():
    (old,) = bench.as_results(bench.read_json(FILES / "bench.json"))
    assert (old.name, old.matched) == ("et-hil bench::net[float32[1,8], cmsis-nn]", True)
    today = replace(old, delegated=("aten::linear",))
    assert [how.outcome for _, how in bench.judge_against([old], [today])] == ["unchanged"]


def assert_same_keys(new, old):
    """Today's file has every key of the old one, with a value of the same type."""

    def shapes(value, path=""):
        if isinstance(value, dict):
            return {each for key in value for each in shapes(value[key], f"{path}.{key}")}
        if isinstance(value, list):
            return {each for item in value for each in shapes(item, f"{path}[]")}
        return set() if value is None else {(path, type(value))}

    now, before = (shapes(json.loads(file.read_text())) for file in (new, old))
    assert len(before) > 10 and before <= now


def test_what_reads_the_json_of_size_and_evaluate_finds_its_keys(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    np.savez("d.npz", x=random.standard_normal((8, 8)).astype("f"), labels=random.integers(0, 4, 8))
    options = {"size": ["--board", "qemu-m33", "--no-code"], "evaluate": ["--data", "d.npz"]}
    for command, own in options.items():
        assert main([command, f"{__name__}:net", "--flow", "int8", "--json", *own]) == 0
        Path("now.json").write_text(capsys.readouterr().out)
        assert_same_keys(Path("now.json"), FILES / f"{command}.json")


@pytest.mark.parametrize("files", [FILES, THIRD], ids=["second", "third"])
def test_a_search_that_it_left_unfinished_goes_on(tmp_path, files):
    commits = make_repository(tmp_path, 8, lambda n: behaving(wrong=n >= 5))
    (work := tmp_path / ".git/et-hil-bisect").mkdir()
    shutil.copy(files / "progress.json", work)
    tester = MadeUpTester(tmp_path)
    assert find_culprit(tmp_path, "HEAD~7", "HEAD", tester).commits == (commits[5],)
    assert {0, 7}.isdisjoint(tester.built), "both ends were known"
