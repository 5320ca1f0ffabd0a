"""Runs a command with stand-ins for NXP's compiler and simulator.

python -m tests.support.nsys [--npu BEHAVIOUR] pytest --board nsys --flow neutron
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.nsys.installs import stand_in_lab
from tests.support.rt700.installs import STAND_IN_COMPILER
from tests.support.rt700.npu import ARITHMETIC_FAULTS, ROUNDINGS


def main():
    parser = argparse.ArgumentParser(
        prog="python -m tests.support.nsys", description=__doc__.splitlines()[0]
    )
    parser.add_argument("--npu", choices=ROUNDINGS + ARITHMETIC_FAULTS, default="exact")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    if not options.command or "EXECUTORCH_NSYS_PREFIX" not in os.environ:
        parser.error("name a command to run, and set EXECUTORCH_NSYS_PREFIX")
    with tempfile.TemporaryDirectory(prefix="nsys-") as folder:
        lab = stand_in_lab(Path(folder))
        lab.with_name("nsys.ini").write_text(options.npu)
        path = filter(None, [str(STAND_IN_COMPILER), os.environ.get("PYTHONPATH")])
        variables = {"ET_HIL_LAB": str(lab), "PYTHONPATH": os.pathsep.join(path)}
        return subprocess.run(options.command, env=os.environ | variables).returncode


if __name__ == "__main__":
    sys.exit(main())
