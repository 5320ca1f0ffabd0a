"""The projects that are written out for a user: the runner's, and an exported application's."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from harness._system import OutFolder
from harness._text import log
from harness.errors import BenchFault
from harness.image._build import build_image, fingerprint
from harness.image._kernels import listed_kernels
from harness.image._own_sources import OwnSource, own_sources
from harness.image._project import (
    FIRMWARE,
    base_kernels,
    own_code_files,
    project_files,
    read_tree,
    rendered,
    source_files,
)
from harness.lab import SETTINGS, Bench
from harness.program import Program

OVERWRITE_HINT = "Give another --out, or pass --overwrite, which renames those files to NAME.orig."
_VARYING = ("extra/", "generated/", "include/", "model_memory.", "support/", "vectors/")
# What a board's port or the application needs of the runner's files.
_SHARED = (
    *("bytes.h", "digest.cpp", "digest.h", "fault.h", "log.h", "port.h"),
    *("executor/kernel_call.h", "executor/memory_loader.h", "executor/platform.cpp"),
)
_RUNNER_ONLY = (
    *("runner/", "cortex_m/sampler.cpp", "cortex_m/stack.cpp", "README.md"),
    *("generated/config.h", "generated/embedded_config.h"),
)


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
    files = project_files(bench, kernels, embedded, _as_built(bench))
    return write_project(OutFolder(folder, set_aside=overwrite), files)


def write_project(folder: OutFolder, files: Mapping[str, bytes]) -> list[Path]:
    """Writes a project, and removes an earlier model's files unless the user has edited them."""
    earlier = [name for name in folder.own() if name.startswith(_VARYING)]
    return folder.write(files, remove=earlier, hint=OVERWRITE_HINT)


def _as_built(bench: Bench) -> list[OwnSource]:
    """Builds the runner to learn which options the lab's own sources get in a test."""
    if not (bench.runtime and own_code_files(bench)):
        return []
    try:
        return own_sources(build_image(bench).elf)
    except BenchFault as fault:
        log.warning(
            "warning: in this project a copy of a library's kernel lacks that library's options, "
            "which only a build shows. Render it again once this is fixed: %s",
            fault.message,
        )
        return []


def application_files(
    bench: Bench,
    program: Program,
    kernels: Iterable[str],
    tested: Path | None,
    library: str,
    variables: Mapping[str, Any],
) -> dict[str, bytes]:
    """Returns the files of an exported application's project, by their paths in it.

    `variables` go to the templates in firmware/application. The lab's own sources get the options
    that they had in the image `tested`.
    """
    of_runner = source_files(bench)
    sources = {name: text for name, text in of_runner.items() if not name.startswith(_RUNNER_ONLY)}
    sources |= {f"support/{name}": of_runner[f"runner/{name}"] for name in _SHARED}
    sources |= read_tree(FIRMWARE / "application", "")
    sources[f"include/{library}.h.j2"] = sources.pop("include/library.h.j2")
    own_sources_by_name = sorted(item for item in sources.items() if item[0].startswith("extra/"))
    own_options = (bench.definitions, bench.compile_options, [x.name for x in bench.libraries])
    needed = [*bench.type.needs, bench.runtime_setting]
    of_flows = {name for names in bench.type.flow_needs.values() for name in names}
    needed += [name for name in bench.type.optional if name in bench.settings.keys() - of_flows]
    needed += bench.type.flow_needs.get(program.backend.name, ()) if program.delegates else ()
    return rendered(
        bench,
        sources,
        kernels,
        own_sources(tested) if tested else _as_built(bench),
        {
            "library": library,
            "tested_with": fingerprint(bench.type.name, own_sources_by_name, own_options),
            "includes": ("support", "."),
            "settings": sorted({SETTINGS[name].variable for name in needed}),
            "delegates": bool(program.delegates),
            "has_presets": "CMakePresets.json" in sources,
            **variables,
        },
    )
