"""Images, built once and cached by content."""

from __future__ import annotations

import hashlib
import json
import os
import re
import sys
from collections.abc import Iterable
from dataclasses import asdict
from importlib import metadata
from pathlib import Path

from harness._cache import Cache
from harness._progress import step
from harness.image._image import Image, digest, lay_out
from harness.image._kernels import kernel_tables
from harness.image._project import project_files, source_files
from harness.image._workspace import workspace
from harness.lab import Bench
from harness.lab._settings import executorch_package_folders

_ELF = "runner.elf"
_FLAT = "flash.bin"
_FACTS = "image.json"


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def stamp(path: str | Path) -> list[int]:
    """Changes when the file does."""
    try:
        status = Path(path).stat()
    except OSError:
        return []
    return [status.st_size, status.st_mtime_ns]


def toolchain_key(bench: Bench) -> str:
    """Names a board folder with the installs that it is built against."""
    return fingerprint(
        bench.type.folder.resolve(),
        bench.type.cmake_arguments,
        bench.used_settings(),
        os.environ.get("CXX"),
        sys.prefix,
    )


def build_image(
    bench: Bench, kernels: frozenset[str] = frozenset(), embedded: bytes = b""
) -> Image:
    key = _image_key(bench, kernels, embedded)
    cache = Cache("images")
    files = _if_current(cache.get(key))
    if files is None:
        with cache.producing(key):
            files = _if_current(cache.get(key))
            if files is None:
                files = _build(bench, kernels, embedded)
                cache.put(key, files)
    facts = json.loads(files[_FACTS])
    return Image(
        elf=cache.path(key) / _ELF,
        content=files.get(_FLAT, files[_ELF]),
        kernels=kernels,
        embedded_digest=digest(embedded) if embedded else 0,
        versions=facts["versions"],
        **facts["layout"],
    )


def _image_key(bench: Bench, kernels: Iterable[str], embedded: bytes) -> str:
    sources = source_files(bench) | {"embedded": embedded}
    sources |= {file.name: file.read_bytes() for file in Path(__file__).parent.glob("*.py")}
    sources["board.toml"] = (bench.type.folder / "board.toml").read_bytes()
    # A library that was not there at the last build is no input of it, yet would be linked now.
    libraries = [bench.setting(bench.runtime_setting) / "lib"] if bench.runtime else []
    return fingerprint(
        toolchain_key(bench),
        sorted((name, hashlib.sha256(content).digest()) for name, content in sources.items()),
        (bench.pools, bench.options, sorted(kernels)),
        [stamp(path) for path in (*kernel_tables(), *libraries)],
    )


def _if_current(files: dict[str, bytes] | None) -> dict[str, bytes] | None:
    """An entry holds only while the SDK, the runtime and the compiler are as they were."""
    if files is None:
        return None
    inputs = json.loads(files[_FACTS])["inputs"]
    return files if all(stamp(path) == known for path, known in inputs.items()) else None


def _build(bench: Bench, kernels: frozenset[str], embedded: bytes) -> dict[str, bytes]:
    subject = f"{bench.type.name} firmware" + (f", {len(kernels)} kernels" if kernels else "")
    with step("build", subject), workspace(bench, toolchain_key(bench)) as space:
        space.build(project_files(bench, kernels, embedded))
        companions = [*space.output.glob("*.flm"), *space.output.glob("*.rom")]
        files = {file.name: file.read_bytes() for file in companions}
        files[_ELF] = (space.output / bench.type.elf).read_bytes()
        compiler, compiler_version = space.compiler()
        inputs = {path: stamp(path) for path in (compiler, *space.outside_inputs())}
    content, layout = lay_out(files[_ELF], bench.type)
    if bench.type.flash:
        files[_FLAT] = content
    versions = {"toolchain": compiler_version}
    if bench.runtime:
        versions["runtime"] = runtime_version(bench)
    facts = {"layout": asdict(layout), "inputs": inputs, "versions": versions}
    return files | {_FACTS: json.dumps(facts).encode()}


def runtime_version(bench: Bench) -> str:
    """The install's version, or a hash of its core library where it states none."""
    prefix = bench.setting(bench.runtime_setting)
    header = prefix / "include/executorch/runtime/core/version.h"
    if header.exists() and (found := re.search(r'ET_VERSION "(.+)"', header.read_text())):
        return found[1]
    if prefix in executorch_package_folders():
        return metadata.version("executorch")
    core = prefix / "lib" / ("libexecutorch_core.a" if bench.type.flash else "libexecutorch.so")
    return f"unversioned-{hashlib.sha256(core.read_bytes()).hexdigest()[:12]}"
