import math
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from harness import BenchFault
from harness.record import Entry, History, Result, RunRecord, _database, baseline_of
from tests.support.nights import HOSTILE, record, result

VERSION_1 = Path(__file__).with_name("results_version_1.sql")
WRITER = """
import os, signal, sys
from pathlib import Path
from harness.record import Entry, History, Result, new_run
history = History(sys.argv[1], write=True)
run = history.save_run(new_run("native", project=Path(sys.argv[1]).parent))
for number in range(100):
    history.add(run, [Entry(Result(f"test_{number}"))])
os.kill(os.getpid(), signal.SIGKILL)
"""


def everything(folder):
    with History(folder) as history:
        return [(replace(run, number=0), list(history.entries(run))) for run in history.runs()]


def execute(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def test_a_result_and_the_gates_word_on_it_come_back_as_they_went_in(tmp_path):
    first = record(tmp_path, [result(HOSTILE)])
    odd = result(HOSTILE, conv=900_000, error=math.inf, log=HOSTILE, recoveries=("reset",), seed=0)
    odd = replace(odd, message='"Infinity" \\', error_profile=(math.inf,))
    with History(tmp_path, write=True) as history:
        comparison = baseline_of(history, first).compare(odd, commit="abc")
        entries = [Entry(odd, comparison), Entry(Result("test_b", "skipped"))]
        run = history.save_run(RunRecord("uid", "2027-01-01T00:00:00+00:00", "qemu-m33"))
        history.add(run, entries)
    assert comparison.outcome == "regressed"
    assert everything(tmp_path)[-1][1] == entries
    execute(tmp_path / "results.sqlite", "SELECT json(details) FROM results")


def test_writers_that_start_together_and_are_killed_lose_nothing(tmp_path):
    folder = tmp_path / "new ?#% é"
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, folder]) for _ in range(4)]
    assert [writer.wait(120) for writer in writers] == [-9] * 4
    assert [(run.finished, len(entries)) for run, entries in everything(folder)] == [("", 100)] * 4


def overwrite_a_page(path):
    content = path.read_bytes()
    path.write_bytes(content[:4096] + b"\xff" * 4096 + content[8192:])


def make_foreign(path):
    path.unlink()
    execute(path, "CREATE TABLE songs (title)")


@pytest.mark.parametrize("write", [False, True])
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_text("name,count\n" * 50), "not an SQLite database"),
        (lambda path: path.write_bytes(b""), "is empty"),
        (lambda path: path.write_bytes(path.read_bytes()[:60]), "cut short"),
        (lambda path: path.write_bytes(path.read_bytes()[:9000]), "damaged"),
        (overwrite_a_page, "damaged"),
        (make_foreign, "another program's"),
        (lambda path: execute(path, "PRAGMA user_version = 99"), "version 99, which is newer"),
    ],
)
def test_a_damaged_foreign_or_newer_file_is_refused_untouched(tmp_path, spoil, cause, write):
    record(tmp_path, [result()])
    path = tmp_path / "results.sqlite"
    spoil(path)
    before = path.read_bytes()
    with (
        pytest.raises(BenchFault, match=cause) as caught,
        History(tmp_path, write=write) as history,
    ):
        history.runs()
    assert str(path) in str(caught.value)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_reading_creates_nothing(tmp_path):
    with pytest.raises(BenchFault, match="no results database"):
        History(tmp_path / "missing")
    assert not list(tmp_path.iterdir())


def test_a_file_of_version_1_opens_whole(tmp_path):
    execute(tmp_path / "results.sqlite", VERSION_1.read_text())
    [(run, [(stored, comparison)])] = everything(tmp_path)
    assert (run.commit[:4], run.vanished, run.steps) == ("c001", ("test_gone",), {"flash": 1})
    assert replace(stored, status="passed") == result(conv=900_000, seed=7)
    assert comparison.reference.count == 1_000_000
    assert comparison.findings[0].measure == "latency"


def test_an_older_file_is_migrated_by_a_writer_and_left_alone_by_a_reader(tmp_path, monkeypatch):
    record(tmp_path, [result()])
    path, content = tmp_path / "results.sqlite", everything(tmp_path)
    before = path.read_bytes()
    later = [*_database.MIGRATIONS, ("ALTER TABLE results ADD COLUMN energy",)]
    monkeypatch.setattr(_database, "MIGRATIONS", later)
    assert everything(tmp_path) == content
    assert path.read_bytes() == before
    History(tmp_path, write=True).close()
    execute(path, "SELECT energy FROM results")
    assert everything(tmp_path) == content


def test_a_migration_that_fails_changes_nothing(tmp_path, monkeypatch):
    record(tmp_path, [result()])
    content = everything(tmp_path)
    with monkeypatch.context() as patch, pytest.raises(BenchFault):
        broken = ("DELETE FROM results", "NONSENSE")
        patch.setattr(_database, "MIGRATIONS", [*_database.MIGRATIONS, broken])
        History(tmp_path, write=True)
    assert everything(tmp_path) == content


def test_a_merge_adds_each_run_once_and_completes_one_that_was_still_going(tmp_path):
    here, there = tmp_path / "here", tmp_path / "there"
    record(here, [result("ours")], first_day=5)
    going = record(there, [result("first")], finished="", exit_status=None)
    with History(here, write=True) as ours, History(there, write=True) as theirs:
        assert ours.merge(theirs) == (1, 1)
        theirs.add(going, [Entry(result("second", conv=5))])
        theirs.save_run(replace(going, finished=going.started, exit_status=0))
        assert ours.merge(theirs) == (0, 1)
        assert ours.merge(theirs) == ours.merge(ours) == (0, 0)
        assert ours.find("latest").number == 1
    assert everything(here)[:1] == everything(there)


def test_a_run_is_found_by_number_date_commit_or_place(tmp_path):
    record(tmp_path, [result()], [result()])
    record(tmp_path, [result()], board="native")
    record(tmp_path, [result()])
    with History(tmp_path) as history:
        names = ("1", "2026-01-02", "C002ee", "latest", "previous")
        assert [history.find(name).number for name in names] == [1, 2, 3, 4, 2]
        assert history.find("latest", "native").number == 3
        with pytest.raises(BenchFault, match="no run '9'"):
            history.find("9")
