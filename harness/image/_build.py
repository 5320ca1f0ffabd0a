"""Chooses the kernels of an image, builds it, and caches it by content."""

from __future__ import annotations

import hashlib
import json
import math
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path

from harness._system import (
    Cache,
    cache_folder,
    cache_root,
    exclusive,
    is_bypassed,
    write_atomically,
)
from harness._text import step
from harness.errors import BenchFault, ModelFailure
from harness.image import _own_sources
from harness.image._image import Image, digest, lay_out
from harness.image._install import ARCHIVES, Install
from harness.image._kernels import kernel_tables
from harness.image._link_map import LINK_MAP
from harness.image._pitfalls import RegistryTooSmall, misleading_options, require_registry
from harness.image._project import base_kernels, own_code_files, project_files, source_files
from harness.image._workspace import (
    BuildFailed,
    Workspace,
    are_unchanged,
    describe_inputs,
    workspace,
)
from harness.lab import Bench
from harness.program import Program

# An image with every kernel has about 6 MB, and so has each later one, since the set is remembered.
# That pays only in a run whose growing images have already cost twice as much.
_BYTES_BEFORE_ALL = 12_000_000
_TABLE_ENTRY = re.compile(rb'hil::et::Kernel\("([^"]+)"')
_ELF = "runner.elf"
_FLAT = "flash.bin"
_FACTS = "image.json"


class ImageSupplier:
    """Supplies a bench's images. Its kernel set grows and is remembered, so flashing is rare."""

    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._file = cache_folder("kernels") / f"{toolchain_key(bench)}.json"
        # Another file only if the cache cannot be written. Its images can still be used.
        self._cached_file = cache_root() / "kernels" / self._file.name
        self._install = Install(bench) if bench.runtime else None
        self._latest: Image | None = None
        self._bytes_before_all: float = _BYTES_BEFORE_ALL
        self._failures: dict[tuple[frozenset[str], int], BuildFailed] = {}

    def table_entries(self, program: Program) -> frozenset[str]:
        """Returns the kernels to link for the program. Raises `Unsupported` if one is missing."""
        return self._install.table_entries(program) if self._install else frozenset()

    def expect(self, operators: Iterable[str]) -> None:
        """Adds to the shared image those of `operators` that the install has a kernel for."""
        if self._install:
            self.shared(self._install.linkable.intersection(operators))

    def expect_sweep(self) -> None:
        """Makes the next image that has to be built link every kernel."""
        self._bytes_before_all = 0

    def embedding(self, kernels: frozenset[str], pte: bytes) -> Image:
        """Builds an image as a product would have it, with one program and only its kernels."""
        try:
            return self._build(kernels, pte)
        except BuildFailed as error:
            if not error.overflowed:
                raise
            self._build(frozenset())  # If this fails too, the program is not to blame.
            raise ModelFailure(
                f"The program and its kernels do not fit the flash of {self._bench.type.name}.",
                hint="Run it without --embed.",
                logs=error.logs,
            ).because(kind="does not fit", stage="build") from error

    def smallest(self, kernels: frozenset[str]) -> Image:
        """Builds an image with these kernels and no others."""
        return self._build(kernels)

    def smaller(self, needed: frozenset[str]) -> Iterator[Image]:
        """Yields ever smaller images, for when the shared one leaves too little flash free."""
        assert self._install
        yield self._first_that_builds([needed | base_kernels(self._install.linkable), needed])
        yield self.smallest(needed)

    def shared(self, needed: frozenset[str]) -> Image:
        """Returns the image that every process on this machine would choose for these kernels."""
        if self._install is None or not self._install.is_static:
            return self._build(frozenset())
        remembered = self._remembered()
        if remembered and needed <= remembered:
            return self._first_that_builds([remembered, needed])
        with exclusive(self._file.with_suffix(".lock")):
            remembered = self._remembered()
            fresh = needed | base_kernels(self._install.linkable)
            choices = [fresh | remembered, fresh, needed]
            if self._bytes_before_all <= 0:
                # If that does not fit, it is not tried again.
                self._bytes_before_all = math.inf
                choices.insert(0, self._install.linkable)
            image = self._first_that_builds(choices)
            self._bytes_before_all -= image.flash_bytes
            with suppress(OSError):
                write_atomically(self._file, json.dumps(sorted(image.kernels)).encode())
        return image

    def _first_that_builds(self, choices: list[frozenset[str]]) -> Image:
        """Tries each set of kernels in turn, since a larger one may not fit or may not link."""
        *larger, smallest = dict.fromkeys(choices)
        for kernels in larger:
            try:
                return self._build(kernels)
            except RegistryTooSmall:
                continue
            except BuildFailed as error:
                if not error.overflowed and not error.lacks_symbol:
                    raise
        return self._build(smallest)

    def _remembered(self) -> frozenset[str]:
        for file in [self._file] if is_bypassed() else [self._file, self._cached_file]:
            with suppress(OSError, ValueError, TypeError):
                return frozenset(map(str, json.loads(file.read_bytes())))
        return frozenset()

    def _build(self, kernels: frozenset[str], pte: bytes = b"") -> Image:
        latest = self._latest
        wanted = (kernels, digest(pte) if pte else 0)
        if not (
            latest and (latest.kernels, latest.embedded_digest) == wanted and latest.elf.exists()
        ):
            is_first = latest is None
            latest = self._latest = self._build_once(kernels, pte)
            for caveat in latest.caveats if is_first else ():
                warnings.warn(caveat, stacklevel=1)
        return latest

    def _build_once(self, kernels: frozenset[str], pte: bytes) -> Image:
        """Builds the image, unless that has failed before or would fail whatever its kernels."""
        wanted, bare = (kernels, digest(pte) if pte else 0), (frozenset[str](), 0)
        if self._failures and wanted not in self._failures and bare not in self._failures:
            # If even an image with no kernels fails, no other is worth trying.
            try:
                build_image(self._bench)
            except BuildFailed as error:
                self._failures[bare] = error
        if earlier := self._failures.get(wanted) or self._failures.get(bare):
            raise BuildFailed(self._bench, earlier.output, earlier.log)
        try:
            return build_image(self._bench, kernels, pte)
        except BuildFailed as error:
            self._failures[wanted] = error
            raise


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def toolchain_key(bench: Bench) -> str:
    """Returns a cache key for the board's folder and the installs that it is built against."""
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
    if bench.runtime:
        Install(bench).require_current()
    key = _image_key(bench, kernels, embedded)
    return _cached(key, lambda: _build(bench, kernels, embedded), kernels, embedded)


def build_application(bench: Bench, project: Mapping[str, bytes]) -> Image:
    """Builds an application's project, whose templates are already rendered."""

    def build() -> dict[str, bytes]:
        subject, folder = f"{bench.type.name} application", fingerprint(toolchain_key(bench))
        if bench.runtime:
            Install(bench).require_abi()
            tables = (text for name, text in project.items() if name.endswith("kernels.cpp"))
            require_registry(bench, len({x for text in tables for x in _TABLE_ENTRY.findall(text)}))
        with step("build", subject), workspace(bench, folder) as space:
            space.build(project)
            return _products(bench, space, {})

    return _cached(fingerprint(_image_key(bench, (), b""), sorted(project.items())), build)


def _cached(
    key: str,
    build: Callable[[], dict[str, bytes]],
    kernels: frozenset[str] = frozenset(),
    embedded: bytes = b"",
) -> Image:
    cache = Cache("images")
    files = _if_current(cache.get(key))
    if files is None:
        with cache.producing(key):
            files = _if_current(cache.get(key))
            if files is None:
                files = build()
                if not cache.put(key, files):
                    raise BenchFault(
                        f"The image fits neither in {cache.folder} nor in a temporary folder.",
                        hint="Free some disk space, or set ET_HIL_CACHE_DIR to another folder.",
                    )
    facts = json.loads(files[_FACTS])
    return Image(
        elf=cache.path(key) / _ELF,
        content=files.get(_FLAT, files[_ELF]),
        kernels=kernels,
        embedded_digest=digest(embedded) if embedded else 0,
        versions=facts["versions"],
        optimized_kernels=frozenset(facts["optimized"]),
        caveats=tuple(facts["caveats"]),
        **facts["layout"],
    )


def _image_key(bench: Bench, kernels: Iterable[str], embedded: bytes) -> str:
    sources = source_files(bench) | {"embedded": embedded}
    sources |= {file.name: file.read_bytes() for file in Path(__file__).parent.glob("*.py")}
    sources["board.toml"] = (bench.type.folder / "board.toml").read_bytes()
    # A library that was not there at the last build is no input of it, yet would be linked now.
    libraries = bench.setting(bench.runtime_setting).glob("lib/lib*") if bench.runtime else ()
    sources |= {str(table): table.read_bytes() for table in kernel_tables()}
    own_code = (bench.extra_sources, bench.include_dirs, bench.definitions, bench.libraries)
    return fingerprint(
        toolchain_key(bench),
        sorted((name, hashlib.sha256(content).digest()) for name, content in sources.items()),
        (bench.pools, bench.options, sorted(kernels), list(ARCHIVES)),
        (sorted(libraries), own_code, bench.compile_options),
    )


def _if_current(files: dict[str, bytes] | None) -> dict[str, bytes] | None:
    """Returns the cached files, or None if the SDK, the runtime or the compiler has changed."""
    is_current = files and are_unchanged(json.loads(files[_FACTS])["inputs"])
    return files if is_current else None


def _build(bench: Bench, kernels: frozenset[str], embedded: bytes) -> dict[str, bytes]:
    subject = f"{bench.type.name} firmware" + (f", {len(kernels)} kernels" if kernels else "")
    if bench.runtime:
        Install(bench).require_abi()
        require_registry(bench, len(kernels))
    with step("build", subject), workspace(bench, toolchain_key(bench)) as space:
        own = _build_like_originals(space, bench, kernels, embedded)
        unlike = _own_sources.differences(own, bench.compile_options)
        versions = {"own_options": unlike, "own_sources": _describe(bench.extra_sources)}
        return _products(bench, space, {name: text for name, text in versions.items() if text})


def _describe(sources: Sequence[Path]) -> str:
    """Names the lab's sources, with a digest of their content."""
    content = fingerprint(*(file.read_bytes() for file in sources))[:8]
    return f"{', '.join(file.name for file in sources)} (content {content})" if sources else ""


def _products(bench: Bench, space: Workspace, versions: dict[str, str]) -> dict[str, bytes]:
    """Collects the files that the cache keeps of a finished build."""
    patterns = ("*.flm", "*.rom", LINK_MAP, _own_sources.OWN_SOURCES)
    files = {file.name: file.read_bytes() for each in patterns for file in space.output.glob(each)}
    files[_ELF] = (space.output / bench.type.elf).read_bytes()
    content, layout = lay_out(files[_ELF], bench.type)
    if bench.type.flash:
        files[_FLAT] = content
    versions = versions | {"toolchain": space.compiler()[1]}
    install = Install(bench) if bench.runtime else None
    options = misleading_options(bench) if install else []
    if install:
        versions |= {"runtime": install.version, "runtime_hash": install.content_hash()}
        flags = (each.name for each in options if each.name != "-O0")
        versions["runtime_options"] = ", ".join([install.optimization(), *flags])
    facts = {
        "layout": asdict(layout),
        "inputs": describe_inputs(space.inputs),
        "versions": versions,
        "caveats": [f"{each.effect} {each.cure}" for each in options],
        "optimized": install.optimized() if install else [],
    }
    return files | {_FACTS: json.dumps(facts).encode()}


def _build_like_originals(
    space: Workspace, bench: Bench, kernels: frozenset[str], embedded: bytes
) -> list[_own_sources.OwnSource]:
    """Builds the image, compiling each of the lab's sources like the library code it replaces.

    Only a build shows which sources replace a library's functions, so this may build twice.
    """
    files = partial(project_files, bench, kernels, embedded)
    assumed = files(_own_sources.own_sources(space.output / bench.type.elf))
    space.build(assumed)
    libraries = Install(bench).present if bench.runtime else []
    own = [
        _own_sources.examine(file.name, space.object_of(place), libraries)
        for place, file in own_code_files(bench).items()
    ]
    if files(own) != assumed:
        space.build(files(own))
    (space.output / _own_sources.OWN_SOURCES).write_bytes(_own_sources.to_json(own))
    return own
