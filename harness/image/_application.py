"""The project of an exported application: a board's own files around one model."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from harness.image._own_sources import own_sources
from harness.image._project import FIRMWARE, read_tree, rendered, source_files
from harness.image._render import as_built
from harness.lab import SETTINGS, Bench
from harness.program import Program

# What a board's port or the application needs of the runner's files.
_SHARED = (
    *("bytes.h", "digest.cpp", "digest.h", "fault.h", "log.h", "port.h"),
    *("executor/kernel_call.h", "executor/memory_loader.h", "executor/platform.cpp"),
)
_RUNNER_ONLY = (
    *("runner/", "cortex_m/sampler.cpp", "cortex_m/stack.cpp", "README.md"),
    *("generated/config.h", "generated/embedded_config.h"),
)


def application_files(
    bench: Bench,
    program: Program,
    kernels: Iterable[str],
    tested: Path | None,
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
    needed = [*bench.type.needs, bench.runtime_setting]
    of_flows = {name for names in bench.type.flow_needs.values() for name in names}
    needed += [name for name in bench.type.optional if name in bench.settings.keys() - of_flows]
    needed += bench.type.flow_needs.get(program.backend.name, ()) if program.delegates else ()
    return rendered(
        bench,
        sources,
        kernels,
        own_sources(tested) if tested else as_built(bench),
        {
            "includes": ("support", "."),
            "settings": sorted({SETTINGS[name].variable for name in needed}),
            "delegates": bool(program.delegates),
            "has_presets": "CMakePresets.json" in sources,
            **variables,
        },
    )
