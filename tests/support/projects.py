"""Running pytest and et-hil as a user does: in a process and a project of their own."""

import os
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
ET_HIL = Path(sys.executable).with_name("et-hil")
PYTEST = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider"]


def environment(**more):
    """Lets the process import tests.support, and hides that it runs under a worker."""
    ours = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    return ours | {"PYTHONPATH": str(CHECKOUT), "COLUMNS": "200"} | more


def run(*command, cwd=None, **variables):
    """Returns the exit status and all output."""
    done = subprocess.run(
        [str(part) for part in command],
        cwd=cwd,
        env=environment(**variables),
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=600,
        check=False,
    )
    return done.returncode, done.stdout


def descendants(pid):
    files = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for file in files for child in file.read_text().split()]
    return children + [each for child in children for each in descendants(child)]


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rsplit(") ", 1)[1][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False
