"""Exports a model, and lowers it only if the cache does not hold the result."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import astuple, replace
from typing import Any

from torch.export import ExportedProgram

from harness._cache import Cache
from harness.program import _cache_key, _executorch
from harness.program._export import Source, describe, export_methods, snapshot
from harness.program._lowering import Lowered, lower
from harness.program._notes import Notes, Part
from harness.program._program import Program
from harness.program._quantize import finish_training
from harness.program._reference import Reference
from harness.program._request import Options
from harness.program._tensors import Sample


def compile_through_cache(
    model: Any,
    name: str | None,
    samples: Mapping[str, list[Sample]],
    calibration: Mapping[str, list[Sample]],
    dynamic_shapes: Any,
    options: Options,
) -> Program:
    versions, genuine = dict(_cache_key.versions()), True
    if options.flow == "neutron":
        versions["neutron_compiler"], genuine = _executorch.neutron_compiler()
    source = finish_training(snapshot(model, name, samples, calibration, dynamic_shapes, options))
    exported = export_methods(source)
    described = {method: describe(program) for method, program in exported.items()}
    key = _cache_key.program_key(source, exported, str(versions)) if genuine else None
    files, lowered = _fetch_or_lower(key, source, exported)
    parts, written = json.loads(files["lowering.json"])
    methods = {
        method: replace(notes, parts=[Part(*part) for part in parts[method]])
        for method, notes in described.items()
    }
    notes = Notes(source.name, options.flow, options.cpu, genuine, versions, methods)
    return Program(files["program.pte"], notes, Reference(source, key, written, lowered))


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
        parts = {method: list(map(astuple, each)) for method, each in lowered.parts.items()}
        facts = json.dumps([parts, lowered.written]).encode()
        files = {"program.pte": lowered.pte, "lowering.json": facts}
        if key and _cache_key.compiler_is_as_surveyed():
            cache.put(key, files)
    return files, lowered
