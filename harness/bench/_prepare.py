"""The host's share of a measurement, which needs no board and so can run ahead of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from harness.bench._inputs import describe_inputs
from harness.bench._subject import Subject
from harness.errors import ModelFailure
from harness.program import Program, ScalarSpec, as_samples, compile_model

ETRECORD = "etrecord.bin"


@dataclass(frozen=True)
class Prepared:
    """Small and free of torch, so that it passes between processes. The program is on disk."""

    folder: Path
    inputs: str = ""
    operators: tuple[str, ...] = ()
    samples: Sequence[tuple[Any, ...]] = ()
    expected: Any = None
    reference_name: str = ""
    error: ModelFailure | None = None


def prepare(subject: Subject, flow: str, cpu: str, folder: Path, *, etrecord: bool) -> Prepared:
    prepared = Prepared(folder)
    try:
        model, inputs = subject._build()
        prepared = replace(prepared, inputs=describe_inputs(inputs))
        program = model
        if not isinstance(program, Program):
            # What falls back is marked in the table, unless the caller has said it must not.
            options = {"accelerated": False, **subject._options}
            program = compile_model(model, inputs, flow=flow, cpu=cpu, name=subject.name, **options)
        samples = [_flat(program, sample) for sample in as_samples(inputs)]
        program.save(folder)
        if etrecord and program.has_reference:
            (folder / ETRECORD).write_bytes(program.etrecord())
        if subject._expected is None and program.has_reference:
            expected = program.reference(samples)
            prepared = replace(prepared, expected=expected, reference_name=program.reference_name)
        return replace(prepared, samples=samples, operators=program.operators)
    except ModelFailure as error:
        return replace(prepared, error=error.with_traceback(None))


def _flat(program: Program, sample: Any) -> tuple[Any, ...]:
    method = program.method()
    specs = (method.values[index] for index in method.inputs)
    return tuple(
        spec.value if isinstance(spec, ScalarSpec) else array
        for spec, array in zip(specs, program.prepare_inputs(sample), strict=True)
    )
