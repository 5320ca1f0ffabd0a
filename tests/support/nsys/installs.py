"""The stand-ins for NXP's simulator and its driver, laid out as NXP's packages are."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tomli_w

_HERE = Path(__file__).parent
# The lab's install of ExecuTorch for this computer, with the Neutron backend.
_PREFIX = os.environ.get("EXECUTORCH_NSYS_PREFIX")
needs_host_backend = pytest.mark.skipif(not _PREFIX, reason="needs EXECUTORCH_NSYS_PREFIX")


def stand_in_lab(folder, version="0+stand-in"):
    """Returns a lab file for `nsys`. The file nsys.ini beside it holds the NPU's behaviour."""
    target = folder / "eiq_neutron_sdk/target/imxrt700"
    cmodel, include = target / "cmodel", target / "driver/include"
    package = folder / f"eiq_neutron_sdk-{version.replace('-', '_')}.dist-info"
    for each in (cmodel, include, package):
        each.mkdir(parents=True)
    (package / "METADATA").touch()
    shutil.copy(_HERE / "NeutronEnvConfig.h", include)
    (cmodel / "NeutronFirmware.elf").write_text("not firmware")
    subprocess.run(["cc", "-O2", "-c", _HERE / "driver.c"], cwd=cmodel, check=True)
    subprocess.run(["ar", "rcsD", "libNeutronDriver.a", "driver.o"], cwd=cmodel, check=True)
    command = ["env", f"PYTHONPATH={_HERE.parents[2]}", sys.executable, str(_HERE / "simulator.py")]
    (folder / "nsys").write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    (folder / "nsys").chmod(0o755)
    (folder / "nsys.ini").write_text("exact")
    settings = {
        "executorch_host_prefix": _PREFIX,
        "neutron_cmodel_dir": str(cmodel),
        "nsys_path": str(folder / "nsys"),
        "nsys_config_path": str(folder / "nsys.ini"),
    }
    (folder / "lab.toml").write_text(tomli_w.dumps({"settings": settings}))
    return folder / "lab.toml"
