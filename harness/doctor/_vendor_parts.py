"""The ExecuTorch and the Neutron driver that a lab has first: those in the MCUXpresso SDK."""

from __future__ import annotations

import filecmp
from importlib import metadata
from pathlib import Path

from harness.errors import BenchFault
from harness.lab import Bench

_SDK_EXECUTORCH, _ITS_ARCHIVE = "middleware/eiq/executorch", "lib/cm33/armgcc/libexecutorch.a"
_DRIVER = "libNeutronDriver.a"
_DRIVER_IN_PACKAGE = "eiq_neutron_sdk/target/imxrt700/rt700/cm33"
_NEUTRON_BACKEND = "lib/libexecutorch_delegate_neutron.a"


def refuse_sdk_executorch(bench: Bench) -> None:
    """Raises if the runtime that is named, or else the only one at hand, is the SDK's."""
    named, sdk = bench.settings.get(bench.runtime_setting), bench.settings.get("mcux_sdk_dir")
    folders = [named, *named.parents] if named else []
    if sdk and not named and bench.type.cpu != "host":
        folders = [sdk / _SDK_EXECUTORCH]
    for folder in folders:
        if (folder / _ITS_ARCHIVE).exists():
            exporter = metadata.version("executorch")
            raise BenchFault(
                f"The MCUXpresso SDK's own ExecuTorch, in {folder}, will not do. It is of the "
                f"SDK's release (1.2 in SDK 26.06), and programs are exported by {exporter}. It is "
                "also one archive, where the harness links kernel libraries of their own.",
                hint=f"Build ExecuTorch {exporter} for Cortex-M33, as docs/boards.md describes, "
                "and set EXECUTORCH_M33_PREFIX to where it is installed.",
            )


def check_neutron_driver(bench: Bench, distribution: str) -> str:
    """Compiler and driver must be of one release, and a driver's archive does not state its own."""
    driver = bench.setting("neutron_lib_dir") / _DRIVER
    try:
        package = metadata.distribution(distribution)
    except metadata.PackageNotFoundError:
        raise BenchFault(
            f"{driver} is of no use without the compiler of its release, {distribution}.",
            hint=f"Install that, and set NEUTRON_LIB_DIR to {_DRIVER_IN_PACKAGE} inside it. The "
            "MCUXpresso SDK's driver belongs to the SDK's own ExecuTorch.",
        ) from None
    own = Path(str(package.locate_file(_DRIVER_IN_PACKAGE)))
    if not ((own / _DRIVER).is_file() and filecmp.cmp(driver, own / _DRIVER, shallow=False)):
        raise BenchFault(
            f"{driver} is not the driver that came with the compiler, {distribution} "
            f"{package.version}. Both must be of one release.",
            hint=f"Set NEUTRON_LIB_DIR to {own}.",
        )
    return f"that of {distribution} {package.version}{_context_memory(bench)}"


def _context_memory(bench: Bench) -> str:
    """Only a backend that was built with NO_HEAP_USAGE asks the driver for this size."""
    prefix = bench.settings.get(bench.runtime_setting)
    if not (prefix and (prefix / _NEUTRON_BACKEND).is_file()):
        return ""
    if b"neutronGetModelContextSize" in (prefix / _NEUTRON_BACKEND).read_bytes():
        return "; contexts are in the method pool (NO_HEAP_USAGE=1)"
    return "; contexts are on the heap (NO_HEAP_USAGE=0)"
