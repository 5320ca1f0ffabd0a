"""The rendered project, and its builds against the lab's SDK."""

import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from harness import BenchFault
from harness._system import find_tool
from harness.image import render_project
from harness.image._build import build_image
from harness.lab import Lab, load_lab
from harness.run import open_board
from tests.support.faults import assert_sound
from tests.support.rt700.bench import rehearsal
from tests.support.rt700.installs import SETTINGS, needs_installs, stand_in_neutron_libraries

ELF = "runner_cm33_core0.elf"
FLASH = range(0x28000000, 0x2C000000)
SRAM_THAT_THE_NPU_REACHES = range(0x20000000, 0x20530001)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    render_project(Lab(settings={}).benches("rt700")[0], folder)
    return folder


def run(command, folder, **variables):
    environment = {name.upper(): str(path) for name, path in SETTINGS.items()}
    environment |= {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    environment |= {"NEUTRON_LIB_DIR": "", **variables}
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.run(command, cwd=folder, env=os.environ | environment, **streams)


def assert_built_without_warnings(result):
    assert result.returncode == 0, result.stdout[-3000:]
    assert not re.search(r"(:\d+:|ld:) warning|was assigned the value", result.stdout)


def symbols(path):
    with path.open("rb") as file:
        table = ELFFile(file).get_section_by_name(".symtab")
        return {each.name: each for each in table.iter_symbols()}


def test_rendering_needs_no_sdk_and_writes_every_source_that_the_build_names(project):
    build = (project / "CMakeLists.txt").read_text() + (project / "hil.cmake").read_text()
    named = re.findall(r"(?:HIL_ROOT}/|LIST_DIR}/|\s)([\w/]+\.(?:cpp|c|h|ld|cmake))\b", build)
    assert {"port.cpp", "rt700.ld", "runner/main.cpp", "generated/kernels.cpp"} <= set(named)
    assert [name for name in named if not (project / name).exists()] == []
    presets = json.loads((project / "CMakePresets.json").read_text())
    assert presets["configurePresets"][0]["cacheVariables"]["board"] == "mimxrt700evk"


def test_the_project_holds_no_path_of_this_machine(project):
    here = str(Path(__file__).parents[3]).encode()
    files = [path for path in project.rglob("*") if path.is_file()]
    assert files and not [path for path in files if here in path.read_bytes()]


def test_the_lab_file_sets_the_clock_in_the_firmware(tmp_path):
    lab = tmp_path / "lab.toml"
    lab.write_text("[boards.rt700]\noptions.clock_mhz = 325")
    render_project(load_lab(lab).benches("rt700")[0], tmp_path / "out")
    assert "HIL_OPTION_CLOCK_MHZ=325" in (tmp_path / "out/hil.cmake").read_text()
    lab.write_text("[boards.rt700]\noptions.clock_mhz = 300")
    with pytest.raises(BenchFault, match="250, 325"):
        load_lab(lab)


def test_configuring_without_an_sdk_names_the_setting(project, tmp_path):
    result = run([find_tool("cmake", ""), "-B", tmp_path], project, MCUX_SDK_DIR=str(tmp_path))
    assert result.returncode != 0
    assert "MCUX_SDK_DIR" in result.stdout


@needs_installs
def test_plain_cmake_builds_it_with_the_neutron_backend(project, tmp_path):
    libraries = str(stand_in_neutron_libraries(tmp_path / "packages", "3.2.0"))
    configure = ["cmake", "--preset", "flash_release", "-B", tmp_path / "build"]
    assert_built_without_warnings(run(configure, project, NEUTRON_LIB_DIR=libraries))
    assert_built_without_warnings(run(["cmake", "--build", tmp_path / "build"], project))
    built = symbols(tmp_path / "build" / ELF)
    assert "neutronRunBlocking" in built
    assert built["stand_in_npu_code"]["st_value"] in SRAM_THAT_THE_NPU_REACHES


@needs_installs
def test_west_builds_it(project, tmp_path):
    # A workspace of our own, so that nothing is written beside the lab's SDK.
    (tmp_path / "mcuxsdk").symlink_to(SETTINGS["mcux_sdk_dir"])
    (tmp_path / ".west").mkdir()
    (tmp_path / ".west/config").write_text(
        f"[manifest]\npath = mcuxsdk\nfile = {tmp_path}/west.yml\n"
    )
    commands = "scripts/west_commands.yml"
    (tmp_path / "west.yml").write_text(f"manifest:\n  self:\n    west-commands: {commands}\n")
    west = ["west", "build", "-b", "mimxrt700evk", project, "--toolchain", "armgcc"]
    options = ["--config", "flash_debug", "-Dcore_id=cm33_core0"]
    assert_built_without_warnings(run([*west, *options], tmp_path))
    assert "neutronInit" not in symbols(tmp_path / "build" / ELF)


@needs_installs
def test_the_image_lies_where_the_boot_rom_and_the_npu_need_it():
    bench = load_lab().benches("rt700")[0]
    image = build_image(bench)
    with image.elf.open("rb") as file:
        segments = [each.header for each in ELFFile(file).iter_segments("PT_LOAD")]
    assert all(each.p_paddr in FLASH for each in segments)
    for field in bench.type.flash.header:
        assert image.content[field.offset :].startswith(field.content), field.what
    assert int.from_bytes(image.content[0x4020:0x4024], "little") == len(image.content) - 0x4000

    found = symbols(image.elf)
    start, size = (found[f"__NCACHE_REGION_{part}"]["st_value"] for part in ("START", "SIZE"))
    assert start % 32 == size % 32 == 0
    assert start in SRAM_THAT_THE_NPU_REACHES
    assert found["__StackTop"]["st_value"] in SRAM_THAT_THE_NPU_REACHES
    for name, pool_size in bench.pools.items():
        pool = found[f"_ZN3hil12_GLOBAL__N_1{len(name)}{name}E"]
        assert (pool["st_size"], pool["st_value"] % 16) == (pool_size, 0)
        assert start <= pool["st_value"] <= start + size - pool_size
    # The flash cannot be read while this function changes its clock.
    assert found["BOARD_SetXspiClock"]["st_value"] in SRAM_THAT_THE_NPU_REACHES


@needs_installs
def test_data_for_dma_is_uncached_and_has_its_first_values(tmp_path):
    (tmp_path / "table.cpp").write_text(
        '__attribute__((section("NonCacheable.init"))) volatile char table[] = "first values";\n'
        "__attribute__((constructor)) static void keep() { (void)table[0]; }\n"
    )
    with (
        rehearsal(tmp_path, 'extra_sources = ["table.cpp"]') as (chip, lab),
        open_board("rt700", lab=lab, cached_pools=True) as board,
    ):
        assert_sound(board)
        found = symbols(board.evidence().image)
        table, pools = (found[name]["st_value"] for name in ("table", "__NCACHE_REGION_START"))
        assert chip.sram.is_cached(pools) and not chip.sram.is_cached(table)
        assert chip.sram.read_past_cache(chip.sram.offset_of(table, 12), 12) == b"first values"


@needs_installs
def test_pools_that_outgrow_the_sram_are_refused_with_what_to_do():
    bench = load_lab().benches("rt700")[0]
    with pytest.raises(BenchFault, match=r"(?s)overflowed.*lower pools"):
        build_image(replace(bench, pools={**bench.pools, "temp": 2 << 20}))
