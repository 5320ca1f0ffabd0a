"""The lab's own installs: the settings that say where they are, and which ExecuTorch this is."""

from __future__ import annotations

import importlib.util
import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path

from harness._system import resolve, run_to_end
from harness.errors import BenchFault
from harness.flows import built_in_flows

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


def executorch_package_folders() -> list[Path]:
    spec = importlib.util.find_spec("executorch")
    return [Path(folder) for folder in (spec and spec.submodule_search_locations) or ()]


@cache
def executorch_commit() -> str:
    """Returns the installed ExecuTorch's commit, or "" if that is unknown.

    For an editable install it is the checkout's commit, and otherwise the one that the wheel
    records.
    """
    for folder in executorch_package_folders():
        root = (folder / "exir").resolve().parent
        if (root / ".git").exists():
            with suppress(BenchFault):
                command = ["git", "describe", "--always", "--abbrev=40", "--dirty", "--exclude=*"]
                status, output = run_to_end(command, 60, cwd=root)
                if status == 0:
                    return output.strip()
        with suppress(OSError):
            text = (folder / "version.py").read_text()
            if found := re.search(r"git_version.*= *['\"]([0-9a-f]+)", text):
                return found[1]
    return ""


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
