"""Exports as libraries: two in one firmware, beside the user's code."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from harness import BenchFault
from harness.export import export, run_exported
from harness.image import read_tree
from harness.program import Stream, compile_model
from harness.run import open_board
from harness.size import library_name
from tests.support.labs import BOTH_BOARDS, FIRMWARE
from tests.support.projects import run
from tests.support.small_models import Accumulator, Recurrent, seeded

FRAMES = [(torch.arange(16.0) - 4 * frame)[None] / 8 for frame in range(3)]
PATH = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
MAIN = """#include "console.h"
int run_both();
int main() {
  hil::port::init();
  hil::log::print("\\nModel two\\n");
  hil::log::print(run_both() == 0 ? "PASSED\\n" : "FAILED\\n");
  for (uint8_t ignored = 0;;) hil::port::read(&ignored, 1);
}
"""
USER_CMAKE = """include("${CMAKE_CURRENT_LIST_DIR}/second one/model.cmake")
list(APPEND HIL_SOURCES "${CMAKE_CURRENT_LIST_DIR}/two_models.cpp")
list(APPEND HIL_STACK_BYTES 10240)
"""
OWN_PROJECT = """cmake_minimum_required(VERSION 3.20)
project(product CXX)
include(app/model.cmake)
include("app/second one/model.cmake")
add_executable(product main.cpp app/two_models.cpp)
hil_link_models(product)
"""


def export_both(board, app):
    """One feeds an output back and the other has a buffer. Returns what they gave in the check."""
    fed, flow = {"h": 1}, "int8" if board.cpu == "host" else "cmsis-nn"
    stream = [(FRAMES[0], torch.full((1, 32), -0.5)), *((x,) for x in FRAMES[1:])]
    ear = compile_model(seeded(Recurrent), stream, flow=flow, feedback=fed, name="Ear")
    rows = [(x[0, :3].clone(),) for x in FRAMES]
    first = export(board, ear, stream, app, stream=Stream(feedback=fed))
    second = export(
        board, compile_model(Accumulator(), rows), rows, app / "second one", name="tanh"
    )
    shutil.copy(FIRMWARE / "two_models.cpp", app)
    runs = zip(first.verdict.runs, second.verdict.runs, strict=True)
    return [each.outputs[0].tobytes().hex() for pair in runs for each in pair]


def printed(console):
    return re.findall(r"^(?:ear|tanh) (\w+)", console, re.MULTILINE)


@pytest.mark.parametrize("name", BOTH_BOARDS)
def test_two_models_run_in_one_application_and_reset_their_state(name, tmp_path):
    with open_board(name) as board:
        tested = export_both(board, tmp_path)
        assert len(set(tested)) == 6
        (tmp_path / "main.cpp").write_text(MAIN)
        with pytest.raises(BenchFault, match="run_both"):
            run_exported(board, tmp_path)
        (tmp_path / "user.cmake").write_text(USER_CMAKE)
        assert printed(run_exported(board, tmp_path)) == tested * 2


def test_two_models_link_into_a_project_of_the_users_own(native, tmp_path):
    tested = export_both(native, tmp_path / "app")
    (tmp_path / "main.cpp").write_text("int run_both();\nint main() { return run_both(); }\n")
    bench = native.benches[0]

    def configure(project):
        (tmp_path / "CMakeLists.txt").write_text(project)
        prefix = f"-DEXECUTORCH_HOST_PREFIX={bench.setting(bench.runtime_setting)}"
        return run("cmake", "-GNinja", "-S.", "-Bbuild", prefix, cwd=tmp_path, PATH=PATH)

    assert configure(OWN_PROJECT)[0] == 0
    status, output = run("ninja", "-C", "build", cwd=tmp_path, PATH=PATH)
    assert status == 0, output
    assert printed(subprocess.check_output(tmp_path / "build/product", text=True)) == tested * 2
    assert "Two models are called ear_model" in configure(OWN_PROJECT.replace("second one/", ""))[1]
    second = tmp_path / "app/second one/model.cmake"
    second.write_text(re.sub(r'"[0-9a-f]{32}"', '"of another board"', second.read_text()))
    assert "tanh_model was exported for another board" in configure(OWN_PROJECT)[1]


def test_a_library_keeps_its_name_until_another_is_asked_for(native, tmp_path):
    def exported(called, **options):
        program = compile_model(torch.nn.Tanh(), (FRAMES[0],), name=called)
        library = export(native, program, (FRAMES[0],), tmp_path, **options).library
        assert list(read_tree(tmp_path / "include", "")) == [f"{library}.h"]
        return library

    assert [exported("kws"), exported("kws-v2")] == ["kws_model"] * 2
    assert exported("kws-v2", name="wake word") == "wake_word_model"


def test_any_name_gives_an_identifier():
    names = ["ds-cnn.pt2", "My_Model", "3D net", "int", "\u97f3", '*/\n"']
    identifiers = ["ds_cnn_pt2", "my", "the_3d_net", "int", "the", "the"]
    assert list(map(library_name, names)) == [f"{each}_model" for each in identifiers]
    for name in (*names, "x" * 57, "9" * 300):
        assert library_name(library_name(name)) == library_name(name)
