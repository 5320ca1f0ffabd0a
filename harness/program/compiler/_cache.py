"""The cache of programs and references, which is off unless the user asks for it.

Its key covers the compiler's files. It cannot cover a patch in memory, so whoever turns it on
vouches that there is none.
"""

from __future__ import annotations

import random
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import count
from typing import TypeAlias

from torch.export import ExportedProgram

from harness._system import Cache, is_bypassed, is_switched_on
from harness._text import remarks
from harness.errors import BenchFault
from harness.flows import Compiler
from harness.program.compiler._cache_key import content_digest, own_operator, program_key
from harness.program.compiler._compiler_files import files_are_as_surveyed
from harness.program.compiler._source import Source

Files: TypeAlias = Mapping[str, bytes]

# Of the first n hits, about 2 ln n are compiled again.
_AUDITED_FIRST = 2
_hits = count(1)


@dataclass(frozen=True)
class CacheEntry:
    """Where one program is in the cache, and with it the references that are computed from it."""

    key: str
    subject: str
    is_audited: bool = False

    def derived(self, *what: object) -> CacheEntry:
        return CacheEntry(content_digest([self.key, what]), self.subject, self.is_audited)

    def fetch(
        self, name: str, make: Callable[[], Files], essence: Callable[[Files], object] = dict
    ) -> Files:
        """From the cache of that name, or else made and stored. An audit compares `essence`."""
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
    """Empty unless something could change the program and not its key."""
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
