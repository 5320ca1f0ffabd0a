"""What pytest collects in and around a results folder."""

from pathlib import Path

import pytest

from harness.record import History

OURS = ["fuzz/native/graphs/test_a.py", "failures/case/test_b.py"]
THEIRS = ["test_c.py", "fuzz/test_d.py", "other/native/graphs/test_e.py"]


@pytest.mark.parametrize(
    ("folder", "arguments", "expected"),
    [
        ("hil-results", [], []),
        ("hil-results", ["hil-results"], OURS + THEIRS),
        ("former", [], THEIRS),
        ("tests", [], OURS + THEIRS),
        ("tests", ["--results", "tests", "tests"], THEIRS),
        (".", ["--results", "."], THEIRS),
        ("former", ["former/fuzz"], [OURS[0], THEIRS[1]]),
        ("hil-results", [f"hil-results/{OURS[1]}"], OURS[1:]),
    ],
)
def test_what_the_harness_left_runs_only_if_it_is_named(pytester, folder, arguments, expected):
    for name in OURS + THEIRS:
        (file := pytester.path / folder / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text("def test(): pass")
    History("former", write=True).close()
    items, recorder = pytester.inline_genitems("-p", "no:labgrid", *arguments)
    assert recorder.ret == (0 if expected else pytest.ExitCode.NO_TESTS_COLLECTED)
    assert {item.path.name for item in items} == {Path(name).name for name in expected}
