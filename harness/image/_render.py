"""The runner's project, written out for a user to read, build or debug."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from harness._text import log
from harness.errors import BenchFault
from harness.image._build import build_image
from harness.image._kernels import listed_kernels
from harness.image._own_sources import OwnSource, own_sources
from harness.image._project import base_kernels, own_code_files, project_files, write_project
from harness.lab import Bench


def render_project(
    bench: Bench,
    folder: str | os.PathLike[str],
    *,
    operators: Iterable[str] | None = None,
    embedded: bytes = b"",
    overwrite: bool = False,
) -> None:
    """Write the firmware project. It needs no SDK, toolchain or runtime install.

    The kernel table has `operators`, or else a set for common networks. A file in `folder` that
    differs from what would be written is replaced only with `overwrite`.
    """
    kernels = base_kernels(listed_kernels()) if operators is None else operators
    write_project(
        Path(folder), project_files(bench, kernels, embedded, _as_built(bench)), overwrite
    )


def _as_built(bench: Bench) -> list[OwnSource]:
    """Only a build shows which library's options the lab's sources get in a test."""
    if not (bench.runtime and own_code_files(bench)):
        return []
    try:
        return own_sources(build_image(bench).elf)
    except BenchFault as fault:
        log.warning(
            "warning: in this project a copy of a library's kernel lacks that library's options, "
            "which only a build shows. Render it again once this is mended: %s",
            fault.message,
        )
        return []
