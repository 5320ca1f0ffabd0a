import random
import re
import shutil
import signal
import subprocess
import sys
import textwrap

import pytest
import torch

from harness import BenchFault
from harness.bisect import find_culprit
from harness.cli import main
from harness.program import compile_model
from harness.record import Result
from tests.support.commits import MadeUpTester, behaving, git, make_repository
from tests.support.nights import result
from tests.support.projects import ET_HIL, environment, run


def search(folder, behaviour_of, noise=0.0):
    commits = make_repository(folder, 64, lambda n: behaving(**behaviour_of(n)))
    tester = MadeUpTester(folder, noise)
    found = find_culprit(folder, commits[0], "HEAD", tester)
    assert_untouched(folder)
    return [commits.index(each) for each in found.commits], found, tester


def assert_untouched(folder):
    assert git(folder, "status", "--porcelain", "--branch", "--untracked-files=no") == "## main"
    assert not (folder / ".git/BISECT_START").exists()


@pytest.mark.parametrize(
    ("first", "change", "words"),
    [
        (22, {"slower": 0.02}, "+2.00%: 1,000,000 -> 1,020,000 instructions"),
        (1, {"wrong": True}, "It differs."),
        (63, {"larger": True}, "planned memory +125%"),
    ],
)
def test_the_first_bad_commit_is_found_past_one_that_does_not_build(tmp_path, first, change, words):
    numbers, found, tester = search(
        tmp_path, lambda n: {"unbuildable": n == 31, **(change if n >= first else {})}
    )
    assert numbers == [first]
    assert words in found.text
    assert len(set(tester.built)) == len(tester.built) == found.builds <= 9


def test_a_breakage_that_was_mended_is_not_blamed_for_a_later_slowdown(tmp_path):
    numbers, *_ = search(tmp_path, lambda n: {"wrong": 25 < n < 36, "slower": 0.02 * (n >= 50)})
    assert numbers == [50]


@pytest.mark.parametrize("another_fails", [False, True])
def test_noisy_counts_are_repeated_until_the_step_is_sure(tmp_path, another_fails):
    numbers, found, tester = search(
        tmp_path, lambda n: {"slower": 0.03 * (n >= 41), "another_fails": another_fails}, 0.005
    )
    assert numbers == [41]
    assert tester.runs > 2 * found.builds


@pytest.mark.parametrize("noise", [0, 0.005])
def test_no_commit_is_blamed_where_nothing_is_worse(tmp_path, noise):
    numbers, found, _ = search(tmp_path, lambda n: {}, noise)
    assert (numbers, "none is worse" in found.text) == ([], True)


@pytest.mark.parametrize("seed", range(6))
def test_a_failure_that_comes_and_goes_blames_no_commit(tmp_path, seed):
    commits = make_repository(tmp_path, 16, lambda n: behaving(wrong=n >= 3))
    chance = random.Random(seed)

    class Unsteady(MadeUpTester):
        def run(self, logs):
            found = super().run(logs)
            return found if self.runs == 1 or chance.random() < 0.5 else [result()]

    found = find_culprit(tmp_path, commits[0], "main", Unsteady(tmp_path))
    assert found.commits == () and "both passed and failed" in found.text
    assert_untouched(tmp_path)


def test_commits_that_cannot_be_tested_are_named_as_suspects(tmp_path):
    numbers, *_ = search(
        tmp_path, lambda n: {"unbuildable": n == 9, "dead": n == 10, "wrong": n > 9}
    )
    assert sorted(numbers) == [9, 10, 11]


def test_a_bench_fault_is_retried_and_a_dead_bench_stops_the_search_until_it_is_mended(tmp_path):
    commits = make_repository(tmp_path, 64, lambda n: behaving(wrong=n >= 20))
    faults = iter([True, *[False] * 6, True, True, *[False] * 3, *[True] * 9])

    class Flaky(MadeUpTester):
        def run(self, logs):
            fault = [Result("test", "bench fault", message="The probe is gone.")]
            return fault if next(faults, False) else super().run(logs)

    with pytest.raises(BenchFault, match="3 commits in a row cannot be tested: The probe is gone"):
        find_culprit(tmp_path, commits[0], "main", Flaky(tmp_path))
    assert_untouched(tmp_path)
    mended = Flaky(tmp_path)
    assert find_culprit(tmp_path, commits[0], "main", mended).commits == (commits[20],)
    assert not {0, 63} & set(mended.built)


def test_uncommitted_work_is_never_lost(tmp_path):
    def files(n):
        return behaving(wrong=n > 4) | ({"notes": "old"} if n == 0 else {".gitignore": "notes"})

    commits = make_repository(tmp_path, 8, files)
    for name, words in (("number", "uncommitted changes"), ("notes", "Nothing was overwritten")):
        (tmp_path / name).write_text("mine")
        with pytest.raises(BenchFault, match=words):
            find_culprit(tmp_path, commits[0], "main", MadeUpTester(tmp_path))
        assert (tmp_path / name).read_text() == "mine"
        git(tmp_path, "checkout", "number")
        assert_untouched(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--good", "typo"], "has no commit 'typo'"),
        (["--good", "main", "--bad", "main~2"], "not an ancestor"),
        (["--good", "main~2", "--build", "no-such-program"], "bad commit cannot be tested"),
        (["--good", "main~2", "--repo", "missing"], "Name a git checkout"),
    ],
)
def test_bad_input_gets_one_message(tmp_path, monkeypatch, capsys, arguments, words):
    make_repository(tmp_path, 3, lambda n: {})
    monkeypatch.chdir(tmp_path)
    assert main(["bisect", *arguments]) == 2
    assert words in capsys.readouterr().err
    assert_untouched(tmp_path)


def test_a_commit_made_after_a_kill_gets_a_branch(tmp_path):
    commits = make_repository(tmp_path, 8, lambda n: behaving(wrong=n >= 5))

    class Killed(MadeUpTester):
        def build(self, logs):
            if len(self.built) == 2:
                shutil.copytree(tmp_path / ".git", tmp_path / "at the kill")
                raise KeyboardInterrupt
            return super().build(logs)

    with pytest.raises(KeyboardInterrupt):
        find_culprit(tmp_path, commits[0], "main", Killed(tmp_path))
    shutil.rmtree(tmp_path / ".git")
    (tmp_path / "at the kill").rename(tmp_path / ".git")
    git(tmp_path, "reset", "-q", "--hard")
    git(
        tmp_path,
        "-c",
        "user.name=T",
        "-c",
        "user.email=t@example.invalid",
        "commit",
        "--allow-empty",
        "-qm",
        "My work",
    )
    mine = git(tmp_path, "rev-parse", "HEAD")

    found = find_culprit(tmp_path, commits[0], "main", MadeUpTester(tmp_path))
    branch = git(tmp_path, "branch", "--contains", mine)
    assert branch and f"My work was on no branch. It is now on {branch}" in found.text
    assert found.commits == (commits[5],) and len(git(tmp_path, "branch").splitlines()) == 2
    assert_untouched(tmp_path)


BUILD = """
import os, pathlib, shutil, signal, sys
project = pathlib.Path(sys.argv[1])
if pathlib.Path("number").read_text() == "0" and not (project / "killed").exists():
    (project / "killed").touch()
    os.kill(os.getppid(), signal.SIGKILL)
shutil.copy("expected", project)
"""


def test_the_command_builds_and_tests_another_repository_and_goes_on_after_a_kill(tmp_path):
    library, project = tmp_path / "a library", tmp_path / "project"
    project.mkdir()
    commits = make_repository(
        library, 4, lambda n: {} if n == 1 else {"expected": "0.7" if n >= 3 else "0.5"}
    )
    (project / "s.pte").write_bytes(compile_model(torch.nn.Sigmoid(), (torch.ones(1),)).pte)
    (project / "build.py").write_text(BUILD)
    (project / "test_it.py").write_text(
        textwrap.dedent("""
            import numpy as np, pathlib

            def test(board):
                (output,) = board.run("s.pte", (np.zeros(1, np.float32),)).outputs
                assert output[0] == float(pathlib.Path("expected").read_text())
        """)
    )
    build = f"{sys.executable} {project / 'build.py'} {project}"
    command = [ET_HIL, "bisect", "--repo", library, "--good", "HEAD~3", "--build", build]
    killed = subprocess.run(command, cwd=project, env=environment(), capture_output=True)
    assert killed.returncode == -signal.SIGKILL
    status, output = run(*command, cwd=project)
    assert status == 0, output
    assert f"test_it.py::test fails. The first bad commit is {commits[3]}" in output
    assert "building" in output and not re.search("building .*Change 3", output), (
        "the bad end was known already"
    )
    assert_untouched(library)
    assert not (project / "hil-results").exists()
