"""Where the lab's own installs are."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from harness._system import resolve
from harness.errors import BenchFault
from harness.lab._executorch import executorch_package_folders

ARM_COMPILER = "arm-none-eabi-g++"
_RUNTIME_HEADER = "include/executorch/runtime/executor/method.h"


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
    "neutron_lib_dir": Setting(
        "NEUTRON_LIB_DIR",
        "the Neutron driver",
        "It is the folder of NXP's eIQ Neutron SDK that has the archives for the RT700's CM33.",
        ("libNeutronDriver.a", "libNeutronFirmware.a"),
    ),
    "pack": Setting(
        "ET_HIL_PACK", "the chip's CMSIS pack", "It is a .pack file, or an unpacked one."
    ),
}


def default_settings() -> dict[str, Path]:
    """Returns the settings from the environment, or else from where such installs usually are."""
    found: dict[str, Path] = {}
    if compiler := shutil.which(ARM_COMPILER):
        found["armgcc_dir"] = Path(compiler).parent.parent
    for folder in executorch_package_folders():
        if (folder / _RUNTIME_HEADER).exists():
            found["executorch_host_prefix"] = folder
    for name, setting in SETTINGS.items():
        if value := os.environ.get(setting.variable, "").strip():
            found[name] = resolve(value, Path.cwd())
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
            raise BenchFault(
                f"{needed_by} needs {setting.what} ({setting.variable}), but {path} is missing.",
                hint=hint,
            )
    return settings[name]
