"""Lab files for tests, and the marks of tests that need a lab's installs."""

import json
import os
import subprocess
from pathlib import Path

import pytest

FIRMWARE = Path(__file__).parent / "firmware"

needs_m33_runtime = pytest.mark.skipif(
    not os.environ.get("EXECUTORCH_M33_PREFIX"),
    reason="EXECUTORCH_M33_PREFIX is not set, and no registry has ExecuTorch for Cortex-M33",
)
BOTH_BOARDS = ["native", pytest.param("qemu-m33", marks=needs_m33_runtime)]


def firmware(*names):
    """For `extra_sources`: files of tests/support/firmware, and the header they use."""
    return [str(FIRMWARE / name) for name in (*names, "tamper.h")]


def archive(path, c_source, compiler):
    """Makes a static library at `path`."""
    built = path.with_suffix(".o")
    subprocess.run([*compiler, "-xc", "-c", "-", "-o", built], input=c_source.encode(), check=True)
    path.unlink(missing_ok=True)
    subprocess.run(["ar", "rcs", path, built], check=True)
    return path


def write_lab(folder, **boards):
    """`write_lab(tmp_path, left={"type": "native", "pools": {"method": 256}})` gives its path."""
    lines = ["version = 1"]
    for name, keys in boards.items():
        lines += [f"[boards.{name}]", *(f"{key} = {_toml(value)}" for key, value in keys.items())]
    path = Path(folder) / "lab.toml"
    path.write_text("\n".join(lines) + "\n")
    return path


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_toml(each)}" for key, each in value.items()) + "}"
    return json.dumps(value, default=str, ensure_ascii=False)


def faulty_lab(folder, board="native"):
    """A lab file whose board `faulty` has the faults of firmware/faulty_kernels.cpp."""
    sources = firmware("faulty_kernels.cpp")
    return write_lab(folder, faulty={"type": board, "extra_sources": sources})
