"""Exports a model, and lowers it only if the cache does not hold the result."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import astuple, replace

from torch.export import ExportedProgram

from harness._cache import Cache
from harness.program import _cache_key
from harness.program._export import describe, export_methods
from harness.program._graphs_of import GraphsOf
from harness.program._lowering import Lowered, lower
from harness.program._notes import Notes, Part
from harness.program._program import Program
from harness.program._quantize import finish_training
from harness.program._source import Source


def compile_through_cache(source: Source) -> Program:
    flow = source.flow
    compiler = flow.backend.compiler(flow.options)
    versions = {**_cache_key.versions(), **compiler.versions}
    source = finish_training(source)
    exported = export_methods(source)
    described = {m: describe(program, source.signatures[m]) for m, program in exported.items()}
    key = _cache_key.program_key(source, exported, str(versions)) if compiler.genuine else None
    files, lowered = _fetch_or_lower(key, source, exported)
    facts = json.loads(files["lowering.json"])
    methods = {
        method: replace(
            notes,
            parts=[Part(*part) for part in facts["parts"].get(method, [])],
            written=facts["written"].get(method, []),
        )
        for method, notes in described.items()
    }
    cpu, backend = flow.options.get("cpu", ""), flow.backend.name
    notes = Notes(
        source.name, flow.name, cpu, compiler.genuine, versions, methods, backend, facts["remarks"]
    )
    graphs = GraphsOf(source, key, files["program.pte"], facts["graphs"], lowered)
    return Program(files["program.pte"], notes, graphs)


def _fetch_or_lower(
    key: str | None, source: Source, exported: Mapping[str, ExportedProgram]
) -> tuple[dict[str, bytes], Lowered | None]:
    cache = Cache("programs")
    if key and (files := cache.get(key)):
        return files, None
    with cache.producing(key) if key else nullcontext():
        if key and (files := cache.get(key)):
            return files, None
        lowered = lower(source, exported)
        graphs = lowered.converted.items() if key else ()
        facts = {
            "parts": {method: list(map(astuple, each)) for method, each in lowered.parts.items()},
            "written": lowered.written,
            "remarks": lowered.remarks,
            "graphs": {method: _cache_key.graph_digest(each.module) for method, each in graphs},
        }
        files = {"program.pte": lowered.pte, "lowering.json": json.dumps(facts).encode()}
        if key and _cache_key.compiler_is_as_surveyed():
            cache.put(key, files)
    return files, lowered
