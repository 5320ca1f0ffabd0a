"""The cache of programs and references, which is off unless the user asks for it.

A key covers the graph, its weights, the calibration, the options and the compiler's files. It
cannot cover a patch in memory, so whoever turns the cache on vouches that there is none.
"""

from __future__ import annotations

import hashlib
import importlib.metadata
import importlib.util
import os
import random
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any, TypeAlias

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule

from harness._graphs import operator_name, operator_nodes
from harness._system import Cache, is_bypassed, is_switched_on
from harness._text import remarks
from harness.errors import BenchFault
from harness.flows import Compiler, built_in_flows
from harness.program.compiler._source import Source
from harness.program.pte import is_tensor, to_numpy
from harness.program.samples import leaves

_DISTRIBUTIONS = ("executorch", "torch", "torchao", "flatbuffers", "numpy")
# Subpackages are named too, since an editable install may map each to a folder of its own.
_PACKAGES = ("executorch.exir", "executorch.backends", "executorch", "torchao", "torch", "torchgen")
_OWN_PACKAGES = ("harness._graphs", "harness.flows", "harness.program")
_SUFFIXES = (".py", ".so", ".dylib", ".yaml", ".fbs", "flatc")
_SKIPPED_FOLDERS = (".", "__pycache__", "third-party", "include", "cmake-out", "pip-out")
Files: TypeAlias = Mapping[str, bytes]

# Of the first n hits, about 2 ln n are compiled again.
_AUDITED_FIRST = 2
_hits = count(1)


@dataclass(frozen=True)
class _Survey:
    files: tuple[tuple[str, str], ...]
    """Each file's path, and its name inside its package."""
    stamp: str
    last_change: float


@cache
def versions() -> Mapping[str, str]:
    found = {}
    for name in _DISTRIBUTIONS:
        with suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return found


@cache
def _first_survey() -> _Survey:
    return _survey()


@cache
def compiler_digest() -> str:
    """A hash of the compiler's files. They are read again only when their stamps change."""
    survey, known = _first_survey(), Cache("compilers")
    entry = known.get(survey.stamp)
    if entry is None:
        digest = hashlib.sha256()
        for path, name in survey.files:
            with suppress(OSError), Path(path).open("rb") as file:
                digest.update(name.encode() + hashlib.file_digest(file, "sha256").digest())
        entry = {"digest": digest.hexdigest().encode()}
        known.put(survey.stamp, entry)
    return f"{entry['digest'].decode()} {dict(versions())} {sys.version_info[:2]}"


def files_are_as_surveyed() -> bool:
    """Whether the code in memory is surely the code in the key. Not so if it was edited since
    this process started, since a module may have been imported before or after the edit.
    """
    return _unchanged_with(len(sys.modules))


@cache
def _unchanged_with(_modules_imported: int) -> bool:
    first = _first_survey()
    return first.last_change < _process_start() and _survey().stamp == first.stamp


def _process_start() -> float:
    try:
        ticks = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19])
    except OSError:
        return time.time() - time.process_time()
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + ticks / os.sysconf("SC_CLK_TCK")


def _survey() -> _Survey:
    files: list[tuple[str, str]] = []
    visited: set[str] = set()
    for package in (*_OWN_PACKAGES, *_PACKAGES):
        for folder in _folders_of(package):
            files += _walk(folder, package, visited)
    stamps, last_change = [], 0.0
    for path, _ in files:
        with suppress(OSError):
            status = os.stat(path)  # noqa: PTH116 (thousands of Path objects are slow)
            stamps.append((path, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
            last_change = max(last_change, status.st_ctime)
    return _Survey(tuple(files), hashlib.sha256(repr(stamps).encode()).hexdigest(), last_change)


def _folders_of(package: str) -> list[str]:
    try:
        spec = importlib.util.find_spec(package)
    except (ImportError, ValueError):
        return []
    return list(spec.submodule_search_locations or []) if spec else []


def _walk(folder: str, name: str, visited: set[str]) -> Iterator[tuple[str, str]]:
    real = os.path.realpath(folder)
    if real in visited or not Path(real).is_dir():
        return
    visited.add(real)
    for entry in sorted(os.scandir(real), key=lambda each: each.name):
        if not entry.is_dir():
            if entry.name.endswith(_SUFFIXES):
                yield entry.path, f"{name}/{entry.name}"
        elif not entry.name.startswith(_SKIPPED_FOLDERS):
            yield from _walk(entry.path, f"{name}/{entry.name}", visited)


def program_key(source: Source, exported: Mapping[str, ExportedProgram], tools: str) -> str:
    flow, kernels = source.flow, torch.backends.cpu.get_cpu_capability()
    options = flow.backend.name, sorted(flow.options.items()), source.keeps_layout
    compiler = f"{compiler_digest()} {tools} {kernels}"
    digest = hashlib.sha256(f"{compiler} {options}".encode())
    for method, samples in source.calibration.items():
        digest.update(method.encode())
        for sample in samples:
            digest.update(content_digest(sample).encode())
    for method, program in exported.items():
        text = [method, program.graph_signature, program.range_constraints, program.call_spec]
        digest.update(repr([*map(str, text), *_graph_lines(program.graph_module)]).encode())
        held = sorted({**program.state_dict, **program.constants}.items())
        # Tied weights are stored once, so which tensors share memory matters.
        addresses = [value.data_ptr() if is_tensor(value) else 0 for _, value in held]
        digest.update(repr([addresses.index(address) for address in addresses]).encode())
        digest.update(content_digest(held).encode())
    return digest.hexdigest()


def own_operator(program: ExportedProgram) -> str:
    """The first custom operator, whose Python is in none of the files that the key is made of."""
    known = {"", "aten", "prims"}.union(*(f.backend.operator_modules for f in built_in_flows()))
    names = (operator_name(node.target) for node in operator_nodes(program.graph_module))
    return next((name for name in names if name.partition("::")[0] not in known), "")


def graph_digest(module: GraphModule) -> str:
    return content_digest([list(_graph_lines(module)), sorted(module.state_dict().items())])


def content_digest(values: Any) -> str:
    digest = hashlib.sha256()
    for value in leaves(values):
        if is_tensor(value):
            array = to_numpy(value)
            digest.update(f"{array.dtype.name}{array.shape}".encode() + array.tobytes())
        else:
            digest.update(f"{value!r};".encode())
    return digest.hexdigest()


def _graph_lines(module: GraphModule) -> Iterator[str]:
    for name, inner in module.named_modules():
        if isinstance(inner, GraphModule):
            yield name
            for node in inner.graph.nodes:
                values = [_layout(value) for value in leaves(node.meta.get("val"))]
                target = node.target if isinstance(node.target, str) else _callable(node.target)
                yield f"{node.name} {node.op} {target} {node.args!r} {node.kwargs!r} {values}"


def _callable(target: Any) -> str:
    return f"{getattr(target, '__module__', '')}.{getattr(target, '__name__', target)}"


def _layout(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return f"{value.dtype}{tuple(value.shape)}{value.stride()}"
    return repr(value)


@dataclass(frozen=True)
class CacheEntry:
    """One program's place in the cache, which also holds the references computed from it."""

    key: str
    subject: str
    is_audited: bool = False

    def derived(self, *what: object) -> CacheEntry:
        return CacheEntry(content_digest([self.key, what]), self.subject, self.is_audited)

    def fetch(
        self, name: str, make: Callable[[], Files], essence: Callable[[Files], object] = dict
    ) -> Files:
        """Takes files from the cache, or makes and stores them.

        An audit compares their `essence`.
        """
        cache = Cache(name)
        if (files := cache.get(self.key)) is None:
            return self._stored(cache, make())
        if self.is_audited and essence(make()) != essence(files):
            cache.remove(self.key)
            raise BenchFault(
                f"Made again, {self.subject} differs from what the cache of {name} held.",
                hint="That entry is gone, and others may be wrong too: delete the folder "
                f"{cache.folder}. Look for a patch to the compiler in memory, or "
                "for a pass that does not give the same result twice.",
            )
        return files

    def _stored(self, cache: Cache, files: Files) -> Files:
        if not (is_current := files_are_as_surveyed()):
            remarks.not_cached.add("the compiler's files changed while this process ran")
        cache.put(self.key, files, for_later_runs=is_current)
        return files


def through_cache(
    source: Source,
    exported: Mapping[str, ExportedProgram],
    compiler: Compiler,
    lower: Callable[[], Files],
    essence: Callable[[Files], object],
) -> tuple[CacheEntry | None, Files]:
    """What `lower` gives, and its entry if it went through the cache."""
    is_on = is_switched_on("ET_HIL_CACHE")
    if not source.is_cached:
        return None, lower()
    if reason := _why_not_cached(source, exported, compiler):
        if is_on:
            remarks.not_cached.add(reason)
        return None, lower()
    if not is_on:
        started, files = time.monotonic(), lower()
        remarks.cacheable_seconds += time.monotonic() - started
        return None, files
    key, cache = program_key(source, exported, str(dict(compiler.versions))), Cache("programs")
    is_audited = (
        is_switched_on("ET_HIL_AUDIT_CACHE")
        and cache.get(key) is not None
        and random.SystemRandom().random() * next(_hits) < _AUDITED_FIRST
    )
    entry = CacheEntry(key, f"{source.name} ({source.flow})", is_audited)
    with cache.producing(key):
        return entry, entry.fetch("programs", lower, essence)


def _why_not_cached(
    source: Source, exported: Mapping[str, ExportedProgram], compiler: Compiler
) -> str:
    """The reason not to cache: something could change the program and not its key. Else empty."""
    flow = source.flow
    operator = next(filter(None, map(own_operator, exported.values())), "")
    reasons = {
        "--hil-no-cache or ET_HIL_NO_CACHE is set": is_bypassed(),
        "coverage must see the passes run": remarks.is_covering,
        f"the flow {flow} runs code of its own": flow.runs_foreign_code,
        f"{operator} is a custom operator": bool(operator),
        f"the flow {flow} has a stand-in compiler": not compiler.genuine,
        f"the flow {flow} writes files as it compiles": compiler.writes_files,
    }
    return next((text for text, holds in reasons.items() if holds), "")
