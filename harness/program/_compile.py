"""The entry point of compilation: checks the request before anything heavy is imported."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from harness.errors import HarnessError, ModelFailure, Unsupported
from harness.flows import Flow, find_flow
from harness.program._contents import placed_operators, why_fell_back
from harness.program._given import as_samples
from harness.program._placement import as_claims
from harness.program._program import Program
from harness.program._sample import Sample

Expectation: TypeAlias = bool | Iterable[str] | Mapping[str, int] | None


def compile_model(
    model: Any,
    inputs: Any,
    *,
    flow: Flow | str = "float",
    calibration: Any = None,
    dynamic_shapes: Any = None,
    quantized_io: bool | None = None,
    layout: str | None = None,
    cpu: str | None = None,
    name: str | None = None,
    methods: Mapping[str, Any] | None = None,
    accelerated: Expectation = None,
    not_accelerated: Expectation = None,
    delegate: bool | None = None,
    keep_on_cpu: Iterable[str] | None = None,
    npu_profiling: bool | None = None,
) -> Program:
    """Export a copy of `model` in eval mode, and lower it in `flow` unless the cache has it.

    `model` is a module, an ExportedProgram or the path of a .pt2. `inputs` is the example for
    export. If it is a list of samples or a DataLoader, the first is, and all of them calibrate
    unless `calibration` is given. `methods` maps the names of further methods of the module to
    their own inputs. `accelerated` and `not_accelerated` name or count the operators that must and
    must not be accelerated, in the flows that accelerate; True means all.

    The other keywords set the flow's options. So that one test serves every flow, `cpu`,
    `delegate`, `keep_on_cpu` and `npu_profiling` are left out for a flow that has no use for them.
    """
    chosen = find_flow(flow)
    given = {
        **{"quantized_io": quantized_io, "layout": layout, "cpu": cpu or None},
        **{"delegate": delegate, "keep_on_cpu": keep_on_cpu, "npu_profiling": npu_profiling},
    }
    known = {key: value for key, value in given.items() if key in chosen.options}
    chosen = chosen.with_options(**{k: value for k, value in known.items() if value is not None})
    require_name(name)
    claims = [
        x if isinstance(x, bool | None) else as_claims(x) for x in (accelerated, not_accelerated)
    ]
    samples = {"forward": as_samples(inputs, model)}
    samples |= {method: as_samples(examples) for method, examples in (methods or {}).items()}
    calibrating = dict(samples)
    if calibration is not None:
        calibrating["forward"] = as_samples(calibration, model)

    from harness.program._cached import compile_through_cache
    from harness.program._source import snapshot

    source = snapshot(model, name, chosen, samples, calibrating, dynamic_shapes)
    program = compile_through_cache(source)
    if chosen.accelerates:
        try:
            _require_acceleration(program, chosen, *claims)
        except ModelFailure as error:
            with suppress(HarnessError):
                error.message = "\n".join(
                    [error.message, *why_fell_back(placed_operators(program))]
                )
            raise
    return program


def exported_example(path: str | PathLike[str]) -> Sample | None:
    """The inputs that a .pt2 was exported with, if it kept them."""
    from harness.program._source import saved_example

    return saved_example(Path(path).expanduser())


def require_name(name: object) -> None:
    if name is not None and not isinstance(name, str):
        raise ModelFailure(f"name is {name!r}.", hint="Give a string.")


def _require_acceleration(program: Program, flow: Flow, wanted: Any, unwanted: Any) -> None:
    if wanted is True:
        program.assert_accelerated()
    elif wanted:
        program.assert_accelerated(wanted)
    if unwanted is True:
        unwanted = program.delegated_operators
    if unwanted:
        program.assert_accelerated(not_names=unwanted)
    delegates = flow.backend.delegate or flow.partitioner is not None
    if wanted is None and unwanted is None and delegates and not program.delegates:
        place = f"to the {flow.backend.engine}" if flow.backend.delegate else f"in the {flow} flow"
        raise Unsupported(
            f"No part of {program.name} was delegated {place}. On the CPU: "
            f"{', '.join(program.fallback_operators) or 'only copies and conversions'}.",
            hint="Check shapes and arguments against the partitioner's limits. If this is "
            "expected, say so with not_accelerated=.",
        )
