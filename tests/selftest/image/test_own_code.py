"""The lab's own kernels, headers and libraries, and its own ExecuTorch."""

import os
import re
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
import torch
from packaging.requirements import Requirement

from harness import BenchFault
from harness._text import steps_taken
from harness.image import Install
from harness.image._archive import unfit_for_cortex_m33
from harness.image._build import build_image
from harness.lab import load_lab
from harness.program import compile_model, read_program
from harness.run import open_board
from tests.support.faults import tanh_program
from tests.support.labs import BOTH_BOARDS, archive, write_lab
from tests.support.small_models import Calling

M33 = ["-mcpu=cortex-m33", "-mfloat-abi=hard", "-mfpu=fpv5-sp-d16"]
KERNELS = """
#include <executorch/extension/kernel_util/make_boxed_from_unboxed_functor.h>
#include <executorch/runtime/kernel/kernel_includes.h>
#include <from_include_dirs.h>
#include "beside.h"
extern "C" int from_library();

using executorch::aten::Tensor;
using Context = executorch::runtime::KernelRuntimeContext;

static Tensor& fill(Tensor& out, float value) {
  int unused;
  for (int i = 0; i < out.numel(); ++i) out.mutable_data_ptr<float>()[i] = value;
  return out;
}

static Tensor& custom(Context&, const Tensor&, Tensor& out) {
  return fill(out, FROM_DEFINITIONS + kFromIncludeDirs + kBeside + from_library());
}
EXECUTORCH_LIBRARY(mine, "tanh.out", custom);

namespace torch::executor::native {
Tensor& exp_out(Context&, const Tensor&, Tensor& out) { return fill(out, 7); }
}
"""


@pytest.mark.parametrize("name", BOTH_BOARDS)
def test_a_custom_operator_and_an_edited_kernel_are_what_runs(name, tmp_path):
    (tmp_path / "my headers").mkdir()
    (tmp_path / "my headers/from_include_dirs.h").write_text("const int kFromIncludeDirs = 20;")
    (tmp_path / "beside.h").write_text("const int kBeside = 300;")
    (tmp_path / "kernels.cpp").write_text(KERNELS)
    compiler = ["cc"] if name == "native" else ["arm-none-eabi-gcc", *M33]
    archive(tmp_path / "libmine.a", "int from_library() { return 4000; }", compiler)
    keys = {
        "extra_sources": ["kernels.cpp"],
        "include_dirs": ["my headers"],
        "definitions": ["FROM_DEFINITIONS=(3 - 2)"],
        "libraries": ["libmine.a"],
    }
    custom = read_program(tanh_program().pte.replace(b"aten::tanh", b"mine::tanh"))
    sample = (torch.zeros(16),)
    edited = compile_model(Calling(lambda x: x.exp() * x.add(1).relu()), sample)
    with open_board("mine", lab=write_lab(tmp_path, mine={"type": name, **keys})) as board:
        board.expect([edited])
        assert board.run(custom, sample).outputs[0][0] == 4321
        run = board.run(edited, sample, profile=True)
    assert run.outputs[0][0] == 7
    engines = {op.name: op.engine for op in run.ops}
    assert engines["aten::exp.out"] == engines["aten::relu.out"] == "portable"
    assert engines["aten::mul.out"] == ("optimized" if name == "native" else "portable")
    assert len(run.provenance.versions["runtime_hash"]) == 16
    assert len(run.provenance.versions["executorch_commit"]) >= 40


def test_a_header_or_library_replaced_by_an_older_one_is_noticed(tmp_path):
    header, library = tmp_path / "value.h", tmp_path / "libvalue.a"
    (tmp_path / "user.cpp").write_text(
        '#include "value.h"\nextern "C" int linked();\nvolatile int sink;\n'
        "__attribute__((constructor)) void use() { sink = kValue + linked(); }"
    )
    library.touch()
    keys = {"runtime": False, "extra_sources": ["user.cpp"], "libraries": [library]}
    (bench,) = load_lab(write_lab(tmp_path, bare={"type": "qemu-m33", **keys})).benches("bare")

    def digest(header_value=None, library_value=None):
        if header_value:
            header.write_text(f"const int kValue = {header_value};")
            os.utime(header, (1, 1))
        if library_value:
            archive(
                library, f"int linked() {{ return {library_value}; }}", ["arm-none-eabi-gcc", *M33]
            )
            os.utime(library, (1, 1))
        return build_image(bench).digest

    digests = [digest(1, 1), digest(library_value=2), digest(header_value=2)]
    assert len(set(digests)) == 3
    builds = steps_taken["build"]
    assert digest(header_value=2) == digests[-1]
    assert steps_taken["build"] == builds, "the same content needs no build"


@pytest.mark.parametrize(
    ("compiler", "problem"),
    [
        (["arm-none-eabi-gcc", *M33], "^$"),
        (["arm-none-eabi-gcc", "-mcpu=cortex-m33", "-mfloat-abi=softfp"], "integer registers"),
        (["arm-none-eabi-gcc", "-mcpu=cortex-m55", "-mfloat-abi=hard"], "not Armv8-M"),
        (["arm-none-eabi-gcc", "-mcpu=cortex-m7", "-mfloat-abi=hard"], "double-precision"),
        (["cc"], "it is for"),
    ],
)
def test_a_library_for_another_abi_is_told_apart(tmp_path, compiler, problem):
    library = archive(tmp_path / "lib.a", "float half(float x) { return x / 2; }", compiler)
    assert re.search(problem, unfit_for_cortex_m33(library))


@pytest.mark.parametrize(
    ("key", "value"),
    [("include_dirs", "nowhere"), ("libraries", "none.a"), ("definitions", "A B")],
)
def test_a_wrong_entry_is_named(tmp_path, key, value):
    with pytest.raises(BenchFault, match=rf"boards\.native\.{key} .*{value}"):
        load_lab(write_lab(tmp_path, native={key: [value]}))


def test_the_environment_names_the_default_lab_file(tmp_path, monkeypatch):
    monkeypatch.setenv("ET_HIL_LAB", str(write_lab(tmp_path, mine={"type": "native"})))
    assert [bench.name for bench in load_lab().listed] == ["mine"]
    monkeypatch.setenv("ET_HIL_LAB", "absent.toml")
    with pytest.raises(BenchFault, match=r"ET_HIL_LAB names absent\.toml"):
        load_lab()


@pytest.mark.parametrize("version", ["1.5.0+cff6f4d", "1.5.0a0+cff6f4d", "1.8.0.dev20270101"])
def test_pip_leaves_a_developer_s_executorch_in_place(version):
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    (needed,) = (each for each in project["dependencies"] if each.startswith("executorch"))
    assert Requirement(needed).specifier.contains(version, prereleases=True)


def test_a_release_past_the_tested_ones_runs_with_a_warning(monkeypatch):
    real = metadata.version
    monkeypatch.setattr(
        metadata, "version", lambda name: "1.8.0.dev1" if name == "executorch" else real(name)
    )
    with pytest.warns(UserWarning, match=r"1\.8\.0\.dev1 .* tested with 1\.5"):
        open_board("native").close()


def test_an_optimized_kernel_is_known_though_its_portable_one_is_linked_too():
    optimized = Install(load_lab().benches("native")[0]).optimized()
    assert {"aten::div.out", "aten::sum.IntList_out", "aten::mul.out"} <= set(optimized)
    assert not {"aten::div.out_mode", "aten::relu.out"} & set(optimized)
