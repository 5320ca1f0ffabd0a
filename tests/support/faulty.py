"""Boards whose images have the faults of firmware/faulty_kernels.cpp planted in them."""

import os
from pathlib import Path

import pytest

SOURCE = Path(__file__).parent / "firmware" / "faulty_kernels.cpp"

needs_m33_install = pytest.mark.skipif(
    not os.environ.get("EXECUTORCH_M33_PREFIX"),
    reason="EXECUTORCH_M33_PREFIX names no ExecuTorch install for Cortex-M33",
)


def faulty_lab(folder, board="native"):
    """A lab file in which that board is called `faulty`."""
    path = folder / "lab.toml"
    path.write_text(
        f'version = 1\n[boards.faulty]\ntype = "{board}"\nextra_sources = ["{SOURCE}"]\n'
    )
    return path
