"""The runner's project, written out for a user to read, build or debug."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from harness._system import OutFolder
from harness._text import log
from harness.errors import BenchFault
from harness.image._build import build_image
from harness.image._kernels import listed_kernels
from harness.image._own_sources import OwnSource, own_sources
from harness.image._project import base_kernels, own_code_files, project_files
from harness.lab import Bench

OVERWRITE_HINT = "Give another --out, or pass --overwrite, which renames those files to NAME.orig."
_VARYING = ("extra/", "generated/", "vectors/")


def render_project(
    bench: Bench,
    folder: str | os.PathLike[str],
    *,
    operators: Iterable[str] | None = None,
    embedded: bytes = b"",
    overwrite: bool = False,
) -> list[Path]:
    """Write the firmware project. It needs no SDK, toolchain or runtime install.

    The kernel table has `operators`, or else a set for common networks. A file of the user's that
    is in the way stops it, or with `overwrite` is renamed to NAME.orig. Returns those new paths.
    """
    kernels = base_kernels(listed_kernels()) if operators is None else operators
    files = project_files(bench, kernels, embedded, as_built(bench))
    return write_project(OutFolder(folder, set_aside=overwrite), files)


def write_project(folder: OutFolder, files: Mapping[str, bytes]) -> list[Path]:
    """Writes a project, and removes an earlier model's files unless the user has edited them."""
    earlier = [name for name in folder.own() if name.startswith(_VARYING)]
    return folder.write(files, remove=earlier, hint=OVERWRITE_HINT)


def as_built(bench: Bench) -> list[OwnSource]:
    """Builds the runner to learn which options the lab's own sources get in a test."""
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
