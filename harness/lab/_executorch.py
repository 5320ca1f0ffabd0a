"""The ExecuTorch package in this Python, examined without importing it, which takes seconds."""

from __future__ import annotations

import importlib.util
import re
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from harness._system import run_to_end
from harness.errors import BenchFault

_TESTED_RELEASES = ("1.5", "1.6")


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
