"""Exports and lowers a model, unless the cache holds the result."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import astuple, replace
from itertools import islice

from torch.export import ExportedProgram

from harness._system import Cache
from harness.errors import Unsupported, WrongConversion
from harness.program import _cache_key
from harness.program._export import describe, export_methods
from harness.program._graphs_of import GraphsOf
from harness.program._lowering import Lowered, lower
from harness.program._notes import MethodNotes, Notes, Part
from harness.program._partition_files import saved_partitions
from harness.program._program import Program
from harness.program._quantize import finish_training
from harness.program._source import Source
from harness.program._structure import TensorSpec
from harness.program._trace_key import Trace, trace_of

# More are checked with each test, on its own samples.
_SAMPLES_FOR_CONVERSION = 2


def compile_through_cache(source: Source) -> Program:
    program = _compile_in_a_layout_that_works(source)
    for method, samples in source.calibration.items() if program.partitions else ():
        try:
            first = list(islice(samples, _SAMPLES_FOR_CONVERSION))
            program.chain(first, method).require_right_conversion()
        except WrongConversion as error:
            error.message = "\n".join([error.message, *program.remarks])
            raise
    return program


def _compile_in_a_layout_that_works(source: Source) -> Program:
    backend = source.flow.backend
    if source.flow.options["layout"] or not backend.channels_last_is_optional:
        return _compile(source)
    with suppress(Unsupported):
        program = _compile(source)
        delegated = [
            (spec.shape, spec.dim_order)
            for method in program.methods
            for call in method.instructions
            if call.name in program.delegates
            for index in call.arguments
            if isinstance(spec := method.values[index], TensorSpec)
        ]
        # A remark is how a program says that the flow changed its layout.
        if not program.remarks or backend.keeps_channels_last(program.operators, delegated):
            return program
    return _compile(replace(source, keeps_layout=True))


def _compile(source: Source) -> Program:
    flow = source.flow
    compiler = flow.backend.compiler(flow.options)
    versions = {**_cache_key.versions(), **compiler.versions}
    source = finish_training(source)
    cacheable = compiler.genuine and not compiler.writes_files
    request = _cache_key.request_key(source, str(versions)) if cacheable else None
    trace = trace_of(source) if request else None
    shortcut = _cache_key.content_digest([request, trace.digest]) if trace else None
    key, described = _exported_before(shortcut)
    files, lowered = Cache("programs").get(key) if key else None, None
    if not files:
        exported = export_methods(source)
        described = {m: describe(each, source.signatures[m]) for m, each in exported.items()}
        key = _cache_key.program_key(request, exported) if request else None
        files, lowered = _fetch_or_lower(key, source, exported)
        if key and shortcut and trace:
            _remember_export(shortcut, trace, key, described)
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
    return Program(
        files["program.pte"],
        notes,
        graphs,
        partition_files={name: files[name] for name in facts["partitions"]},
    )


def _exported_before(shortcut: str | None) -> tuple[str | None, Mapping[str, MethodNotes]]:
    """The program's key, and what its export said."""
    if shortcut and (files := Cache("exports").get(shortcut)):
        key = files["key"].decode()
        return key, Notes.parse(files["notes.json"], key).methods
    return None, {}


def _remember_export(
    shortcut: str, trace: Trace, key: str, described: Mapping[str, MethodNotes]
) -> None:
    lines = {origin.source for notes in described.values() for origin in notes.origins}
    # Else export ran code that the eager run did not, which could change unseen.
    if lines <= trace.lines | {""} and _cache_key.compiler_is_as_surveyed():
        notes = Notes(methods=dict(described)).dump(key)
        Cache("exports").put(shortcut, {"key": key.encode(), "notes.json": notes})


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
        partitions = saved_partitions(lowered.partitions)
        facts = {
            "partitions": list(partitions),
            "parts": {method: list(map(astuple, each)) for method, each in lowered.parts.items()},
            "written": lowered.written,
            "remarks": lowered.remarks,
            "graphs": {method: _cache_key.graph_digest(each.module) for method, each in graphs},
        }
        files = {"program.pte": lowered.pte, "lowering.json": json.dumps(facts).encode()}
        files |= partitions
        if key and _cache_key.compiler_is_as_surveyed():
            cache.put(key, files)
    return files, lowered
