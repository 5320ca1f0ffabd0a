"""Runs a command with the model of the chip attached as `rt700`, and the stand-ins for Neutron.

python -m tests.support.rt700 [--npu BEHAVIOUR] pytest --board rt700 --flow neutron
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import HarnessError
from tests.support.rt700.bench import rehearsal
from tests.support.rt700.installs import STAND_IN_COMPILER, stand_in_neutron_libraries
from tests.support.rt700.npu import FAULTS, ROUNDINGS
from tests.support.rt700.states import STATES


def main():
    parser = argparse.ArgumentParser(
        prog="python -m tests.support.rt700", description=__doc__.splitlines()[0]
    )
    parser.add_argument(
        "--npu", choices=ROUNDINGS + FAULTS, default="exact", help="how it rounds, or its fault"
    )
    parser.add_argument(
        "--set", action="append", default=[], metavar="LINE", help="for the board in the lab file"
    )
    parser.add_argument("--state", choices=STATES, help="what the board does at first")
    parser.add_argument(
        "--blank", action="store_const", const="blank", dest="state", help="--state blank"
    )
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    if not options.command:
        parser.error("name a command to run")
    try:
        return _run(options)
    except (HarnessError, OSError) as error:
        print(error, file=sys.stderr)
        return 2


def _run(options):
    os.environ.pop("ET_HIL_LAB", None)
    os.environ["NEUTRON_LIB_DIR"] = str(stand_in_neutron_libraries())
    with tempfile.TemporaryDirectory(prefix="rt700-") as folder:
        more = "\n".join(options.set)
        with rehearsal(Path(folder), more, state=options.state, npu=options.npu) as (_, lab):
            path = filter(None, [str(STAND_IN_COMPILER), os.environ.get("PYTHONPATH")])
            variables = {"ET_HIL_LAB": str(lab), "PYTHONPATH": os.pathsep.join(path)}
            with subprocess.Popen(options.command, env=os.environ | variables) as command:
                # The command may still need the board while it winds up. Ctrl-C reaches it anyway.
                signal.signal(signal.SIGINT, signal.SIG_IGN)
                signal.signal(signal.SIGTERM, lambda *_: command.terminate())
    return command.returncode if command.returncode >= 0 else 128 - command.returncode


if __name__ == "__main__":
    sys.exit(main())
