"""The entry point of compilation: checks the request before anything heavy is imported."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from harness._flows import FLOWS
from harness.errors import ModelFailure, Unsupported
from harness.program._program import Program
from harness.program._request import Options
from harness.program._tensors import as_samples


def compile_model(
    model: Any,
    inputs: Any,
    *,
    flow: str = "float",
    calibration: Any = None,
    dynamic_shapes: Any = None,
    quantized_io: bool = False,
    cpu: str = "cortex-m33",
    name: str | None = None,
    methods: Mapping[str, Any] | None = None,
    accelerated: bool | Iterable[str] | None = None,
    not_accelerated: Iterable[str] | None = None,
    delegate: bool = True,
    keep_on_cpu: Iterable[str] = (),
    npu_profiling: bool = False,
) -> Program:
    """Export a copy of `model` in eval mode, and lower it in `flow` unless the cache has it.

    `inputs` is the example for export. If it is a list of samples, the first is, and all of them
    calibrate unless `calibration` is given. `methods` maps the names of further methods of the
    module to their own inputs. `accelerated` and `not_accelerated` name the operators that must
    and must not be accelerated, in the flows that accelerate; `accelerated=True` means all.
    `delegate`, `keep_on_cpu` and `npu_profiling` concern the neutron flow only.
    """
    options = _options(flow, quantized_io, cpu, delegate, keep_on_cpu, npu_profiling)
    samples = {"forward": as_samples(inputs)}
    samples |= {method: as_samples(examples) for method, examples in (methods or {}).items()}
    calibrating = samples | ({} if calibration is None else {"forward": as_samples(calibration)})

    from harness.program._cached import compile_through_cache

    program = compile_through_cache(model, name, samples, calibrating, dynamic_shapes, options)
    if options.flow == "cmsis-nn" or (options.flow == "neutron" and delegate):
        _require_acceleration(program, accelerated, not_accelerated)
    return program


def _options(
    flow: str,
    quantized_io: bool,
    cpu: str,
    delegate: bool,
    keep_on_cpu: Iterable[str],
    npu_profiling: bool,
) -> Options:
    """Leaves out what the flow ignores, so that it does not split the cache."""
    known = str(flow).strip().lower().replace("_", "-")
    if known not in FLOWS:
        raise ModelFailure(f"There is no flow {flow!r}.", hint=f"Use one of: {', '.join(FLOWS)}.")
    if quantized_io and known == "float":
        raise ModelFailure(
            "quantized_io needs a quantized flow, and this one is float.",
            hint='Pass flow="int8", "cmsis-nn" or "neutron", or leave quantized_io out.',
        )
    if known != "neutron":
        return Options(known, quantized_io, (cpu or "cortex-m33") if known == "cmsis-nn" else "")
    kept = (keep_on_cpu,) if isinstance(keep_on_cpu, str) else tuple(sorted(keep_on_cpu))
    return Options(known, quantized_io, "", delegate, kept, npu_profiling)


def _require_acceleration(
    program: Program,
    accelerated: bool | Iterable[str] | None,
    not_accelerated: Iterable[str] | None,
) -> None:
    if accelerated is True:
        program.assert_accelerated()
    elif accelerated:
        program.assert_accelerated(accelerated)
    if not_accelerated:
        program.assert_accelerated(not_names=not_accelerated)
    nothing_stated = accelerated is None and not_accelerated is None
    if nothing_stated and program.flow == "neutron" and not program.delegates:
        raise Unsupported(
            f"No part of {program.name} was delegated to the NPU. On the CPU: "
            f"{', '.join(program.fallback_operators) or 'only copies and conversions'}.",
            hint="Check shapes and arguments against Neutron's limits. If this is expected, say "
            "so with not_accelerated=[...], or pass delegate=False.",
        )
