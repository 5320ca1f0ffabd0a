"""The lab's own installs: the settings that say where they are, and which ExecuTorch this is."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from harness._system import resolve
from harness.errors import BenchFault
from harness.flows import built_in_flows
from harness.lab._package import PACKAGE_SETTING, package_folders

ARM_COMPILER = "arm-none-eabi-g++"
_RUNTIME_HEADER = "include/executorch/runtime/executor/method.h"
_TESTED_RELEASES = ("1.5", "1.6")


@dataclass(frozen=True)
class Setting:
    variable: str
    what: str
    how: str
    must_hold: tuple[str, ...] = ()


SETTINGS = {
    "executorch_m33_prefix": Setting(
        "EXECUTORCH_M33_PREFIX",
        "an ExecuTorch install for Cortex-M33",
        "docs/boards.md says what it must contain.",
        (_RUNTIME_HEADER, "lib/libexecutorch.a", "lib/libexecutorch_core.a"),
    ),
    "executorch_host_prefix": Setting(
        "EXECUTORCH_HOST_PREFIX",
        "ExecuTorch's headers and libraries for this computer",
        "The executorch wheel for Linux has them, and is used when this is not set. "
        "A static install from a source build also serves.",
        (_RUNTIME_HEADER, "lib/libexecutorch.*"),
    ),
    PACKAGE_SETTING: Setting(
        "EXECUTORCH_PACKAGE",
        "another executorch Python package",
        "It is the folder that holds the package.",
    ),
    "armgcc_dir": Setting(
        "ARMGCC_DIR",
        "Arm's GCC",
        "On Debian: apt install gcc-arm-none-eabi libstdc++-arm-none-eabi-newlib.",
        (f"bin/{ARM_COMPILER}",),
    ),
    "mcux_sdk_dir": Setting(
        "MCUX_SDK_DIR",
        "the MCUXpresso SDK",
        "It is the SDK's `mcuxsdk` folder, release 24.12 or later.",
        ("cmake/extension/mcux.cmake",),
    ),
    **{
        driver.setting: Setting(driver.setting.upper(), driver.title, driver.where, driver.archives)
        for flow in built_in_flows()
        if (driver := flow.backend.driver)
    },
    "neutron_cmodel_dir": Setting(
        "NEUTRON_CMODEL_DIR",
        "the driver of NXP's simulator",
        "It is target/imxrt700/cmodel inside the eiq_neutron_sdk Python package.",
        ("libNeutronDriver.a", "NeutronFirmware.elf"),
    ),
    "nsys_path": Setting(
        "NSYS_PATH",
        "NXP's simulator",
        "It is the program nsys of NXP's package eiq_nsys, and not NVIDIA's of that name.",
    ),
    "nsys_config_path": Setting(
        "NSYS_CONFIG_PATH",
        "the simulator's description of the NPU",
        "It is examples/nxp/executor_runner/neutron-imxrt700.ini in ExecuTorch's sources.",
    ),
    "pack": Setting(
        "ET_HIL_PACK", "the chip's CMSIS pack", "It is a .pack file, or an unpacked one."
    ),
}


def default_settings(given: Mapping[str, Path] | None = None) -> dict[str, Path]:
    """Returns those that are given, then the environment's, then the usual places of installs."""
    found = {
        name: resolve(value, Path.cwd())
        for name, setting in SETTINGS.items()
        if (value := os.environ.get(setting.variable, "").strip())
    }
    found |= given or {}
    if compiler := shutil.which(ARM_COMPILER):
        found.setdefault("armgcc_dir", Path(compiler).parent.parent)
    for folder in package_folders(found):
        if (folder / _RUNTIME_HEADER).exists():
            found.setdefault("executorch_host_prefix", folder)
    return found


def require_setting(settings: Mapping[str, Path], name: str, needed_by: str) -> Path:
    setting = SETTINGS[name]
    hint = (
        f"Set {setting.variable}, or {name} under [settings] in the lab file, to the path of "
        f"{setting.what}. {setting.how}"
    )
    if name not in settings:
        raise BenchFault(
            f"{needed_by} needs {setting.what}, and {setting.variable} is not set.", hint=hint
        )
    for path in (settings[name], *(settings[name] / part for part in setting.must_hold)):
        if not (path.exists() or ("*" in path.name and any(path.parent.glob(path.name)))):
            if (
                _RUNTIME_HEADER in setting.must_hold
                and (settings[name] / "CMakeCache.txt").exists()
            ):
                raise BenchFault(
                    f"{setting.variable} names {settings[name]}, which is a build tree. Its "
                    "libraries are scattered, and its headers are still among the sources.",
                    hint=f"Run `cmake --install {settings[name]} --prefix FOLDER`, and set "
                    f"{setting.variable} to that folder.",
                )
            raise BenchFault(
                f"{needed_by} needs {setting.what} ({setting.variable}), but {path} is missing.",
                hint=hint,
            )
    return settings[name]


def release_gap(exporter: str, runtime: str) -> str:
    """Returns a line for an error message if the two versions differ by more than a patch."""
    made, runs = (re.match(r"\d+\.\d+", version) for version in (exporter, runtime))
    if not made or not runs or made[0] == runs[0]:
        return ""
    return (
        f"\nThe versions differ: it was exported by ExecuTorch {exporter}, and the board's runtime "
        f"is {runtime}. Use one release for both before suspecting anything else."
    )


def untested_executorch() -> str:
    """Returns a warning if the harness was not tested with the installed release, or else ""."""
    try:
        version = metadata.version("executorch")
    except metadata.PackageNotFoundError:
        return ""
    if ".".join(version.split(".")[:2]) in _TESTED_RELEASES:
        return ""
    return (
        f"ExecuTorch {version} is installed, and the harness was tested with "
        f"{' and '.join(_TESTED_RELEASES)}. It carries on; if lowering or linking fails, "
        "try one of those before suspecting the model."
    )
