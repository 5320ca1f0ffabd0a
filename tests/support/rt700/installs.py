"""The lab's installs that RT700 tests need, and a stand-in for the one that we may not have."""

import hashlib
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness._system import cache_folder
from harness.lab import load_lab

STAND_IN_COMPILER = Path(__file__).parents[1] / "neutron_double"
SETTINGS = load_lab().settings
_MISSING = [
    name.upper()
    for name in ("armgcc_dir", "mcux_sdk_dir", "executorch_m33_prefix")
    if name not in SETTINGS
]
needs_installs = pytest.mark.skipif(bool(_MISSING), reason=f"needs {', '.join(_MISSING)}")


def arm_tool(name):
    return SETTINGS["armgcc_dir"] / f"bin/arm-none-eabi-{name}"


def stand_in_neutron_libraries(folder=None, version=None, *, disguised=False):
    """Laid out as in the eiq_neutron_sdk package. By default in the cache, so images are reused.

    An image with a `disguised` driver takes it for NXP's.
    """
    driver = Path(__file__).with_name("neutron_driver.c").read_text()
    driver = driver.replace("hil_stand_in_driver", "marker") if disguised else driver
    folder = folder or cache_folder("stand-ins", hashlib.sha256(driver.encode()).hexdigest()[:16])
    if version:
        (folder / f"eiq_neutron_sdk-{version}.dist-info").mkdir(parents=True)
    libraries = folder / "eiq_neutron_sdk/target/imxrt700/rt700/cm33"
    libraries.mkdir(parents=True, exist_ok=True)
    sources = {
        "Driver": driver,
        "Firmware": "const unsigned long stand_in_npu_code[4] = {1, 2, 3, 4};",
    }
    cpu = ["-mcpu=cortex-m33", "-mfloat-abi=hard", "-mfpu=fpv5-sp-d16"]
    for name, source in sources.items():
        archive = libraries / f"libNeutron{name}.a"
        if archive.exists():
            continue
        with tempfile.TemporaryDirectory(dir=folder) as building:
            command = [arm_tool("gcc"), *cpu, "-O2", "-g", "-xc", "-c", "-", "-o", f"{name}.o"]
            subprocess.run(command, input=source, text=True, check=True, cwd=building)
            command = [arm_tool("ar"), "rcsD", archive.name, f"{name}.o"]
            subprocess.run(command, check=True, cwd=building)
            Path(building, archive.name).replace(archive)
    return libraries
