"""When the products of compiling are read from the cache, and when they are written to it."""

from __future__ import annotations

import os
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import count
from typing import TypeAlias

from torch.export import ExportedProgram

from harness._graphs import compiler_memory
from harness._system import Cache, is_bypassed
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
        if patch := compiler_memory().patch:
            remarks.not_cached.add(f"{patch} is patched")
            return make()
        cache = Cache(name)
        if (files := cache.get(self.key)) is None:
            return self._stored(cache, make())
        if self.is_audited and essence(make()) != essence(files):
            cache.remove(self.key)
            raise BenchFault(
                f"Made again, {self.subject} differs from what the cache of {name} held.",
                hint="That entry is gone, and others may be wrong too: delete the folder "
                f"{cache.folder}. Look for a patch to the compiler that the cache cannot see, or "
                "for a pass that does not give the same result twice.",
            )
        return files

    def _stored(self, cache: Cache, files: Files) -> Files:
        reason = ""
        if compiler_memory().was_patched:
            reason = "the compiler was patched earlier in this process"
        elif not files_are_as_surveyed():
            reason = "the compiler's files changed while this process ran"
        if reason:
            remarks.not_cached.add(reason)
        cache.put(self.key, files, for_later_runs=not reason)
        return files


def cache_entry(
    source: Source, exported: Mapping[str, ExportedProgram], compiler: Compiler
) -> CacheEntry | None:
    """None where something could change the program and not the key."""
    if not source.is_cached:
        return None
    flow = source.flow
    operator = next(filter(None, map(own_operator, exported.values())), "")
    patch = compiler_memory().patch
    reasons = {
        "--hil-no-cache or ET_HIL_NO_CACHE is set": is_bypassed(),
        "coverage must see the passes run": remarks.is_covering,
        f"the flow {flow} runs code of its own": flow.runs_foreign_code,
        f"{patch} is patched": bool(patch),
        f"{operator} is a custom operator": bool(operator),
        f"the flow {flow} has a stand-in compiler": not compiler.genuine,
        f"the flow {flow} writes files as it compiles": compiler.writes_files,
    }
    if reason := next((text for text, holds in reasons.items() if holds), ""):
        remarks.not_cached.add(reason)
        return None
    key = program_key(source, exported, str(dict(compiler.versions)))
    is_audited = (
        bool(os.environ.get("ET_HIL_AUDIT_CACHE"))
        and Cache("programs").get(key) is not None
        and random.SystemRandom().random() * next(_hits) < _AUDITED_FIRST
    )
    return CacheEntry(key, f"{source.name} ({flow})", is_audited)
