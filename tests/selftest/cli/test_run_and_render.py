import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support.faults import tanh_program
from tests.support.labs import BOTH_BOARDS
from tests.support.projects import run

X = np.linspace(-1, 1, 16, dtype=np.float32)


@pytest.fixture(autouse=True)
def files(et_hil):
    Path("model.pte").write_bytes(tanh_program().pte)
    Path("short.pte").write_bytes(tanh_program().pte[:200])
    Path("lfs.pte").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\n")
    Path("text.pte").write_text("This is no program, though it is long enough for a header.")
    np.save("x.npy", X)
    np.save("long.npy", np.zeros(17, np.float32))
    np.save("integers.npy", np.zeros(16, np.int32))


@pytest.mark.parametrize("board", BOTH_BOARDS)
def test_run_writes_the_outputs_of_a_program_made_elsewhere(et_hil, board):
    arguments = ["model.pte", "--input", "x.npy", "--out", "out", "--board", board, "--profile"]
    status, output = et_hil("run", *arguments)
    assert (status, "aten::tanh.out" in output) == (0, True), output
    np.testing.assert_allclose(np.load("out/output0.npy"), np.tanh(X), rtol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("text.pte --input x.npy", "text.pte"),
        ("short.pte --input x.npy", "cut short"),
        ("lfs.pte --input x.npy", "Git LFS pointer"),
        ("model.pte --input lfs.pte", "Git LFS pointer"),
        ("model.pte", "--input"),
        ("model.pte --input x.npy --shape 16", "one of the two"),
        ("model.pte --input x.npy --feedback 0=7", "the output 7"),
        ("absent.pte --input x.npy", "absent.pte"),
        ("model.pte --input long.npy", "17"),
        ("model.pte --input integers.npy", "int32"),
        ("model.pte --input x.npy x.npy", "2"),
        ("model.pte --input x.npy --method backward", "forward"),
        ("model.pte --input x.npy --repeat 0", "repeat is 0"),
        ("model.pte --input x.npy --board esp32", "qemu-m33"),
    ],
)
def test_bad_input_gets_one_message_that_says_what_to_do(et_hil, arguments, message):
    status, output = et_hil("run", *arguments.split(), "--out", "out")
    assert status in (1, 2)
    assert message in output
    assert output.count("What to do: ") == 1, output
    assert not Path("out").exists()


def test_run_replaces_only_the_outputs_that_it_wrote(et_hil):
    Path("out").mkdir()
    np.save("out/output7.npy", X)
    command = "run", "model.pte", "--shape", "16", "--out", "out"
    assert et_hil("run", "model.pte", "--input", "x.npy", "--out", "out")[0] == 0
    assert et_hil(*command)[0] == 0
    np.save("out/output0.npy", X)
    assert et_hil(*command)[0] == 2
    assert [np.load(f"out/output{n}.npy").tolist() for n in (0, 7)] == [X.tolist()] * 2


def test_render_needs_no_sdk_and_spares_a_folder_in_use(et_hil, monkeypatch):
    monkeypatch.delenv("MCUX_SDK_DIR", raising=False)
    monkeypatch.delenv("EXECUTORCH_M33_PREFIX", raising=False)
    assert et_hil("render", "--board", "rt700", "--out", "project")[0] == 0
    Path("project/CMakeLists.txt").write_text("my edits")
    assert et_hil("render", "--board", "rt700", "--out", "project")[0] == 2
    assert Path("project/CMakeLists.txt").read_text() == "my edits"
    assert et_hil("render", "--board", "rt700", "--out", "project", "--overwrite")[0] == 0
    assert Path("project/CMakeLists.txt.orig").read_text() == "my edits"


def test_help_imports_nothing_heavy():
    script = (
        "import atexit, sys\n"
        "atexit.register(lambda: print({'torch', 'pyocd', 'numpy'} & set(sys.modules)))\n"
        "from harness.cli import main\nmain(['--help'])"
    )
    status, output = run(sys.executable, "-c", script)
    assert (status, output.splitlines()[-1]) == (0, "set()")
