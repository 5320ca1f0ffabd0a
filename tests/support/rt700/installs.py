"""The lab's installs that RT700 tests need, and a stand-in for the one that we may not have."""

import subprocess
from pathlib import Path

import pytest

from harness.lab import load_lab

SETTINGS = load_lab().settings
_MISSING = [
    name.upper()
    for name in ("armgcc_dir", "mcux_sdk_dir", "executorch_m33_prefix")
    if name not in SETTINGS
]
needs_installs = pytest.mark.skipif(bool(_MISSING), reason=f"needs {', '.join(_MISSING)}")


def arm_tool(name):
    return SETTINGS["armgcc_dir"] / f"bin/arm-none-eabi-{name}"


def stand_in_neutron_libraries(folder, version):
    """Laid out as in the eiq_neutron_sdk package."""
    (folder / f"eiq_neutron_sdk-{version}.dist-info").mkdir(parents=True)
    libraries = folder / "eiq_neutron_sdk/target/imxrt700/rt700/cm33"
    libraries.mkdir(parents=True)
    sources = {
        "Driver": Path(__file__).with_name("neutron_driver.c").read_text(),
        "Firmware": "const unsigned long stand_in_npu_code[4] = {1, 2, 3, 4};",
    }
    cpu = ["-mcpu=cortex-m33", "-mfloat-abi=hard", "-mfpu=fpv5-sp-d16"]
    for name, source in sources.items():
        compiled = folder / f"{name}.o"
        command = [arm_tool("gcc"), *cpu, "-xc", "-c", "-", "-o", compiled]
        subprocess.run(command, input=source, text=True, check=True)
        archive = libraries / f"libNeutron{name}.a"
        subprocess.run([arm_tool("ar"), "rcs", archive, compiled], check=True)
    return libraries
