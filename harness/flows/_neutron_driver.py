"""The Neutron driver on the board, and the checks that it goes with the compiler."""

from __future__ import annotations

import filecmp
from collections.abc import Collection, Mapping
from functools import cache
from importlib import metadata
from pathlib import Path

from harness._text import log as progress
from harness.errors import BenchFault, ModelFailure
from harness.flows._backend import Backend, Compiler, Driver

_ARCHIVE = "libNeutronDriver.a"
_FOLDER_IN_PACKAGE = "eiq_neutron_sdk/target/imxrt700/rt700/cm33"
_DELEGATE_ARCHIVE = "lib/libexecutorch_delegate_neutron.a"
_MICROCODE_MISMATCH = "Microcode version mismatch"
_SIMULATOR_SETTING = "neutron_cmodel_dir"
_DRIVER = Driver(
    setting="neutron_lib_dir",
    title="the Neutron driver",
    where="It is the folder of NXP's eIQ Neutron SDK that has the archives for the RT700's CM33.",
    archives=(_ARCHIVE, "libNeutronFirmware.a"),
)


class WithNeutronDriver(Backend):
    """The part of the Neutron backend that concerns the board. `neutron.py` has the rest."""

    driver = _DRIVER

    def require_settings(self, model: str, compiler: Compiler, settings: Collection[str]) -> None:
        if not compiler.genuine and {_DRIVER.setting, _SIMULATOR_SETTING}.isdisjoint(settings):
            raise _made_by_stand_in(model)

    def require_driver(
        self, model: str, compiler: Compiler, bench: str, facts: Mapping[str, str]
    ) -> None:
        state = facts.get("npu", "ready")
        if state == "stand-in":
            if compiler.genuine:
                raise BenchFault(
                    f"{model} is from NXP's compiler, and {bench} has only a stand-in for the "
                    "Neutron driver.",
                    hint="Set NEUTRON_LIB_DIR to the driver in the eIQ Neutron SDK.",
                )
            return
        if not compiler.genuine:
            raise _made_by_stand_in(model)
        if state not in ("ready", "simulated"):
            raise BenchFault(
                f"The NPU of {bench} {state}.",
                hint="Check that NEUTRON_LIB_DIR has the driver for the RT700's CM33. For the "
                "simulator, check NSYS_PATH and NSYS_CONFIG_PATH.",
            )
        release, driver = compiler.versions.get("neutron_compiler"), facts.get("neutron_driver")
        if not driver:
            _warn_of_unknown_driver(bench)
        elif release and release != driver:
            raise BenchFault(
                f"{model} is from Neutron compiler {release}, and the driver is {driver}.",
                hint="Take NEUTRON_LIB_DIR, or NEUTRON_CMODEL_DIR for the simulator, from the eIQ "
                "Neutron SDK that compiles the models.",
            )

    def require_sound_log(self, log: str) -> None:
        if said := [line for line in log.splitlines() if _MICROCODE_MISMATCH in line]:
            raise ModelFailure(
                f"The Neutron driver says: {said[0].strip()}",
                hint="Compile the model with the eIQ Neutron SDK that NEUTRON_LIB_DIR belongs to.",
            ).because(kind="refused", culprit="delegate", stage="run", operator=self.delegate)

    def describe_driver(self, folder: Path, runtime: Path | None) -> str:
        """A driver's archive states no release, so it is compared with the compiler's own copy."""
        driver, distribution = folder / _ARCHIVE, self.distribution
        try:
            package = metadata.distribution(distribution)
        except metadata.PackageNotFoundError:
            raise BenchFault(
                f"{driver} is of no use without the compiler of its release, {distribution}.",
                hint=f"Install that, and set NEUTRON_LIB_DIR to {_FOLDER_IN_PACKAGE} inside it. "
                "The MCUXpresso SDK's driver belongs to the SDK's own ExecuTorch.",
            ) from None
        own = Path(str(package.locate_file(_FOLDER_IN_PACKAGE)))
        if not ((own / _ARCHIVE).is_file() and filecmp.cmp(driver, own / _ARCHIVE, shallow=False)):
            raise BenchFault(
                f"{driver} is not the driver that came with the compiler, {distribution} "
                f"{package.version}. Both must be of one release.",
                hint=f"Set NEUTRON_LIB_DIR to {own}.",
            )
        return f"that of {distribution} {package.version}{_context_memory(runtime)}"


def _context_memory(runtime: Path | None) -> str:
    """Says where the delegate keeps each model's context.

    Only a delegate that was built with NO_HEAP_USAGE asks the driver for a context's size.
    """
    if not (runtime and (runtime / _DELEGATE_ARCHIVE).is_file()):
        return ""
    if b"neutronGetModelContextSize" in (runtime / _DELEGATE_ARCHIVE).read_bytes():
        return "; contexts are in the method pool (NO_HEAP_USAGE=1)"
    return "; contexts are on the heap (NO_HEAP_USAGE=0)"


def _made_by_stand_in(model: str) -> ModelFailure:
    return ModelFailure(
        f"{model} was made with a stand-in for the Neutron compiler, and cannot run.",
        hint="Compile it with the eIQ Neutron SDK installed.",
    ).because(kind="refused", culprit="bench", stage="load")


@cache
def _warn_of_unknown_driver(bench: str) -> None:
    progress.warning(
        "warning: the Neutron driver of %s is not from an eiq_neutron_sdk package, so its release "
        "is not checked against the compiler's. `et-hil doctor` says more",
        bench,
    )
