"""The lab's sources are compiled in their own language, and as what they replace was."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from torch import nn

from harness import BenchFault
from harness.cli import main
from harness.export import export
from harness.image import render_project
from harness.image._build import build_image
from harness.image._own_sources import differences, examine
from harness.lab import load_lab
from harness.program import compile_model
from harness.run import open_board
from harness.size import measure_size
from tests.support.labs import archive, needs_m33_runtime, write_lab
from tests.support.small_models import noise, seeded

M33 = ["arm-none-eabi-gcc", "-mcpu=cortex-m33", "-mfloat-abi=hard", "-mfpu=fpv5-sp-d16"]
HALF = "float half(float x) { return x / 2; }"
# CMSIS-NN's depthwise convolution widens its inputs with this function.
WIDENING = """
#include <arm_nnsupportfunctions.h>
void arm_q7_to_q15_with_offset(const int8_t* in, int16_t* out, int32_t size, int16_t offset) {
  for (int32_t i = 0; i < size; ++i) out[i] = in[i] + offset;
}
"""


@pytest.mark.parametrize("board", ["native", "qemu-m33"])
def test_c_and_assembly_are_compiled_with_the_lab_s_options(board, tmp_path):
    sources = {
        "plain.s": ".data\n.global from_plain\n# if only a comment\nfrom_plain: .long 1\n",
        "macros.S": "#define NAME from_macros\n.data\n.global NAME\nNAME: .long 2\n",
        "only.c": "extern int from_plain, from_macros;\n"
        "#ifndef __OPTIMIZE_SIZE__\n#error compile_options did not come last\n#endif\n"
        "int from_c(void) { int new = from_plain; return new + from_macros; }",
        "USER.CPP": 'extern "C" int from_c();\nvolatile int sink;\n'
        "__attribute__((constructor)) void use() { sink = from_c(); }",
    }
    for name, text in sources.items():
        (tmp_path / name).write_text(text)
    keys = {"type": board, "runtime": False, "extra_sources": list(sources)}

    def build(**more):
        return build_image(*load_lab(write_lab(tmp_path, mine=keys | more)).benches("mine"))

    image = build(compile_options="-Os -funroll-loops")
    assert b"from_macros" in image.elf.read_bytes()
    assert "only.c is built with -Os -funroll-loops" in image.versions["own_options"]
    with pytest.raises(BenchFault, match=r"only\.c.*did not come last(?s:.*)compile_options"):
        build()


@pytest.mark.parametrize("name", ["kernel.rs", "libmine.a", "kernel.o", "kernel.cpp.txt", "kernel"])
def test_a_file_that_is_no_source_is_refused_by_name(name, tmp_path):
    (tmp_path / name).touch()
    with pytest.raises(BenchFault, match=rf"extra_sources names {name}, which is no C"):
        load_lab(write_lab(tmp_path, native={"extra_sources": [name]}))


@pytest.mark.parametrize("options", ["O3", ["-O2;-O3"], ["-D'A"], ["-D$<CONFIG>"]])
def test_options_that_would_not_reach_the_compiler_as_written_are_refused(options, tmp_path):
    with pytest.raises(BenchFault, match=r"boards\.native\.compile_options has"):
        load_lab(write_lab(tmp_path, native={"compile_options": options}))


@pytest.mark.parametrize(
    ("built_with", "learned"),
    [
        ("-Ofast", "-Ofast"),
        ("-O3", "-O3"),
        ("-Os", "-Os"),
        ("-O1", "-O1"),
        ("-O0", "-O0"),
        ("-g", "-O0"),
        ("-O2 -funroll-loops -g", "-O2 -funroll-loops"),
        ("-O2 -frecord-gcc-switches", "-O2"),
    ],
)
def test_a_library_s_options_are_learned_from_it(built_with, learned, tmp_path):
    other = archive(tmp_path / "libother.a", "int second_half() { return 1; }", M33)
    library = archive(tmp_path / "libhalf.a", HALF, [*M33, *built_with.split()])
    source = examine("copy.c", library.with_suffix(".o"), [other, library])
    assert (source.library, source.library_options) == ("libhalf.a", tuple(learned.split()))
    assert differences([source], learned.split()) == ""
    assert (
        differences([source], ["-Og"]) == f"copy.c is built with -Og, and libhalf.a with {learned}"
    )
    assert examine("copy.c", library.with_suffix(".o"), [other]).library == ""


def test_a_project_that_is_rendered_without_the_installs_says_what_it_lacks(tmp_path, capsys):
    (tmp_path / "copy.c").write_text(HALF)
    lab = write_lab(tmp_path, rt700={"extra_sources": ["copy.c"]})
    lab.write_text(f'{lab.read_text()}\n[settings]\nmcux_sdk_dir = "{tmp_path / "none"}"\n')
    assert main(["render", "--board", "rt700", "--lab", str(lab), "--out", f"{tmp_path}/out"]) == 0
    assert "lacks that library's options" in capsys.readouterr().err
    assert (tmp_path / "out/extra/copy.c").exists()


@needs_m33_runtime
def test_an_unchanged_copy_counts_what_the_library_s_own_does(tmp_path, monkeypatch):
    prefix, real = tmp_path / "install", Path(os.environ["EXECUTORCH_M33_PREFIX"])
    shutil.copytree(real / "lib", prefix / "lib")
    (prefix / "include").symlink_to(real / "include")
    (tmp_path / "copy.c").write_text(WIDENING)
    member = tmp_path / "arm_q7_to_q15_with_offset.c.obj"
    compile_it = [*M33, "-Ofast", f"-I{prefix}/include/cmsis-nn", "-c", "copy.c", "-o", member]
    for command in (compile_it, ["ar", "rs", prefix / "lib/libcmsis-nn.a", member]):
        subprocess.run(command, cwd=tmp_path, check=True)
    monkeypatch.setenv("EXECUTORCH_M33_PREFIX", str(prefix))
    sample = (noise(1, 16, 8, 8),)
    program = compile_model(
        seeded(lambda: nn.Conv2d(16, 16, 5, groups=16)), sample, flow="cmsis-nn"
    )

    def run(**keys):
        with open_board("qemu-m33", lab=write_lab(tmp_path, **{"qemu-m33": keys})) as board:
            done = board.run(program, sample)
        return done.ticks[0], done.provenance.versions.get("own_options")

    original, _ = run()
    assert run(extra_sources=["copy.c"]) == (original, None)
    with open_board("qemu-m33", lab=tmp_path / "lab.toml") as board:
        console = export(board, program, sample, tmp_path / "app", run=True).console
        render_project(board.benches[0], tmp_path / "project")
        size = measure_size(program, board.benches[0])
    assert int(re.search(r"right, (\d+)", console)[1]) == pytest.approx(original, rel=0.001)
    for folder in ("app", "project"):
        assert "[=[-Ofast]=]" in (tmp_path / folder / "generated/runtime.cmake").read_text()
    assert ("kernel", "copy.c") in {(each.kind, each.name) for each in size.code}
    count, said = run(extra_sources=["copy.c"], compile_options=["-O0"])
    assert count > 1.05 * original
    # A library that has debug information also shows its -f options.
    assert re.fullmatch(r"copy\.c is built with -O0, and libcmsis-nn\.a with -Ofast( -f\S+)*", said)
