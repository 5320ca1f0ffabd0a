"""Installs that mislead or do not boot, as small libraries built with the options in question."""

import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness import BenchFault
from harness._text import steps_taken
from harness.doctor import examine_installs
from harness.image import BuildFailed, ImageSupplier, Install, _build
from harness.image._kernels import listed_kernels
from harness.lab import load_lab
from harness.run import open_board
from tests.support.faults import tanh_program
from tests.support.labs import archive, needs_m33_runtime, write_lab
from tests.support.small_models import noise

GCC = ["arm-none-eabi-gcc", "-mcpu=cortex-m33", "-mfloat-abi=hard", "-O2"]
INNER_LOOP = """#include <string.h>
int arm_nn_mat_mult_kernel_s8_s16(const char* from) { int x; memcpy(&x, from, 4); return x; }"""
CORE = "char registered_kernels_data[%d * 12]; char* first() { return registered_kernels_data; }"
CLOCK = "int pal_current_ticks(void); int execute(void) { return pal_current_ticks(); }"


@pytest.fixture
def prefix(tmp_path, monkeypatch):
    header = tmp_path / "m33/include/executorch/runtime/executor/method.h"
    header.parent.mkdir(parents=True)
    header.touch()
    (tmp_path / "m33/lib").mkdir()
    monkeypatch.setenv("EXECUTORCH_M33_PREFIX", str(tmp_path / "m33"))
    archive(tmp_path / "m33/lib/libexecutorch.a", "char prim_opsE[28 * 12] = {1};", GCC)
    archive(tmp_path / "m33/lib/libexecutorch_core.a", CORE % 2000, GCC)
    return tmp_path / "m33"


def findings(board="qemu-m33"):
    return {each.check: each for each in examine_installs(load_lab().benches(board)[0])}


@pytest.mark.parametrize("option", ["-Os", "-O0", "-fPIC", "-fno-builtin"])
def test_the_doctor_names_an_option_that_moves_counts(prefix, option):
    archive(prefix / "lib/libexecutorch_core.a", CORE % 2000, [*GCC, option])
    archive(prefix / "lib/libcmsis-nn.a", INNER_LOOP, [*GCC, option])
    assert {name for name in findings() if name.startswith("-")} == {option} - {"-Os"}


def test_the_doctor_names_a_missing_tracer_and_missing_nhwc_kernels(prefix):
    delegate = archive(prefix / "lib/libexecutorch_delegate_neutron.a", "int execute;", GCC)
    assert "npu_profiling" in findings("rt700")["tracer"].detail
    archive(delegate, CLOCK, GCC)
    assert "tracer" not in findings("rt700")

    def with_kernels(names):
        source = "".join(f"int {listed_kernels()[x].symbol.decode()};" for x in names)
        archive(prefix / "lib/libcortex_m_kernels.a", source, GCC)
        return findings()

    every = [name for name in listed_kernels() if name.startswith("cortex_m::")]
    assert not {"_nhwc", "operators"} & with_kernels(every).keys()
    plain = [name for name in every if "_nhwc" not in name]
    assert "use_explicit_layout" in with_kernels(plain)["_nhwc"].detail


def test_a_registry_that_is_too_small_is_refused_before_a_build(prefix):
    archive(prefix / "lib/libexecutorch_core.a", CORE % 29, GCC)
    kernels = frozenset(["aten::tanh.out", "aten::abs.out"])
    source = "".join(f"int {listed_kernels()[x].symbol.decode()};" for x in kernels)
    archive(prefix / "lib/libportable_kernels.a", source, GCC)
    assert "room for 1 kernel." in findings()["selective"].detail
    builds = steps_taken["build"]
    with pytest.raises(BenchFault, match=r"(?s)needs 2 kernels.*room for 1\..*MAX_KERNEL_NUM"):
        ImageSupplier(load_lab().benches("qemu-m33")[0]).shared(kernels)
    assert steps_taken["build"] == builds


def test_a_build_tree_serves_only_if_its_last_build_was_installed(prefix):
    (prefix / "CMakeCache.txt").touch()
    (prefix / "cmake_install.cmake").touch()
    built = Path(shutil.copy(prefix / "lib/libexecutorch_core.a", prefix))
    assert findings()["runtime"].state == "ok"
    os.utime(prefix / "lib" / built.name, (0, 0))
    archive(built, CORE % 1999, GCC)
    assert "built again and not installed" in findings()["runtime"].detail
    with pytest.raises(BenchFault, match="cmake --install"):
        ImageSupplier(load_lab().benches("qemu-m33")[0]).shared(frozenset())
    shutil.rmtree(prefix / "include")
    assert "which is a build tree" in findings()["runtime"].detail


@needs_m33_runtime
def test_a_run_on_a_selective_and_unoptimized_install_boots_and_warns(tmp_path, monkeypatch):
    real, prefix = Path(os.environ["EXECUTORCH_M33_PREFIX"]), tmp_path / "m33"
    shutil.copytree(real / "lib", prefix / "lib")
    (prefix / "include").symlink_to(real / "include")
    archive(prefix / "lib/libquantized_kernels.a", "int f(int x) { return x; }", [*GCC, "-O0"])
    monkeypatch.setenv("EXECUTORCH_M33_PREFIX", str(prefix))
    monkeypatch.setattr("harness.image._pitfalls._registry_room", lambda *_: 1)
    with open_board("qemu-m33") as board, pytest.warns(match=r"libquantized_kernels\.a is not opt"):
        run = board.run(tanh_program(), (noise(16),))
    assert "-O0" in run.provenance.versions["runtime_options"]


def test_a_build_that_fails_whatever_its_kernels_is_not_repeated(tmp_path):
    (tmp_path / "broken.cpp").write_text("void broken() { undeclared(); }")
    keys = {"type": "qemu-m33", "runtime": False, "extra_sources": ["broken.cpp"]}
    images = ImageSupplier(load_lab(write_lab(tmp_path, bare=keys)).benches("bare")[0])
    builds = steps_taken["build"]
    for kernels in ([], [], ["aten::abs.out"], ["aten::tanh.out"]):
        with pytest.raises(BuildFailed, match="'undeclared' was not declared"):
            images.smallest(frozenset(kernels))
    assert steps_taken["build"] == builds + 1


def test_every_kernel_is_linked_only_once_small_images_have_cost_more(prefix, monkeypatch):
    def build_image(bench, kernels, pte):
        size = 1_100_000 + 18_000 * len(kernels)
        return SimpleNamespace(
            kernels=kernels, embedded_digest=0, elf=prefix, flash_bytes=size, caveats=()
        )

    every = frozenset(f"lab::op{number}" for number in range(250))
    monkeypatch.setattr(_build, "build_image", build_image)
    monkeypatch.setattr(Install, "linkable", every)
    images = ImageSupplier(load_lab().benches("qemu-m33")[0])
    sizes = [len(images.shared(frozenset([f"lab::op{n}"])).kernels) for n in range(12)]
    assert sizes == [*range(1, 12), 250]
