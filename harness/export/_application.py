"""The files of the application: what the templates in firmware/application are told."""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.errors import Unsupported
from harness.export._vectors import Vector
from harness.image import Install, application_files
from harness.lab import Bench
from harness.program import DTYPE_CODES, Method, Program, Quantization, TensorSpec
from harness.run import product_placement
from harness.size import Usage, product_ram

# Beside the inference's own: main's objects, and the C library's formatting of a message.
_STACK_MARGIN = 3072
# NXP's driver may keep a model's context on the heap, so with a delegate the board's size stays.
_HEAP_BYTES = 4096
_UNQUANTIZED = Quantization(1.0, 0, 0, 0)


def require_exportable(program: Program, method: Method) -> None:
    tensors = [i for i in (*method.inputs, *method.outputs, *method.state) if _spec(method, i)]
    if not all(_spec(method, index) for index in method.outputs):
        raise Unsupported(
            f"{program.name} returns a value that is no tensor, which its vectors cannot hold.",
            hint="Return tensors only.",
        )
    if any(
        i not in method.locations and not getattr(method.values[i], "constant", 0)
        for i in tensors
        if i not in method.views
    ):
        raise Unsupported(
            f"{program.name} leaves the memory of an input, an output or its state to the caller.",
            hint="Export it with ExecuTorch's default memory planning.",
        )


def project_of(
    target: Bench,
    program: Program,
    method: Method,
    vectors: Sequence[Vector],
    feedback: Mapping[int, int],
    usage: Usage,
    tested_image: Path | None,
) -> dict[str, bytes]:
    def described(names: Sequence[str], indexes: Sequence[int]) -> list[object]:
        specs = [_spec(method, index) for index in indexes]
        return [(name, spec, _grid(spec)) for name, spec in zip(names, specs, strict=True)]

    specs = [spec for i in (*method.inputs, *method.outputs) if (spec := _spec(method, i))]
    placement = product_placement(target.type, program)
    is_chip = target.type.flash is not None
    stack_bytes = usage.stack_bytes or 0
    ram = product_ram(program, method, target, usage.memory, stack_bytes)
    model = {
        "name": program.name,
        "method": method.name,
        "program_bytes": len(program.pte),
        "crc32": zlib.crc32(program.pte),
        "measured_on": usage.board.name,
        "stand_in": usage.runs[0].provenance.stand_in if program.delegates else "",
        "planned": method.planned_bytes,
        "method_bytes": ram["method"],
        "temp_bytes": ram.get("temp", 0),
        "stack_bytes": stack_bytes,
        "most_dimensions": max(1, *(len(spec.shape) for spec in specs)),
        "dtypes": {name: DTYPE_CODES[name] for name in sorted({spec.dtype for spec in specs})},
        "inputs": described(program.input_names(method.name), method.inputs),
        "outputs": described(program.output_names(method.name), method.outputs),
        "feedback": list(feedback.items()),
    }
    layout = {
        "program_in_ram": "program" in ram,
        "arenas_in_own_section": is_chip and not placement.cached_pools,
        "stack_bytes": stack_bytes and -(-stack_bytes // 32) * 32 + _STACK_MARGIN,
        "heap_bytes": _HEAP_BYTES if is_chip and not program.delegates else 0,
    }
    embedded = {
        "model_memory.cpp": ["model.pte"],
        "vectors.cpp": [tensor.file for vector in vectors for tensor in vector.tensors],
    }
    variables = {"model": model, "layout": layout, "vectors": vectors, "embedded_files": embedded}
    kernels = Install(target).table_entries(program)
    return application_files(target, kernels, tested_image, variables) | {"model.pte": program.pte}


def _spec(method: Method, index: int) -> TensorSpec | None:
    value = method.values[index]
    return value if isinstance(value, TensorSpec) else None


def _grid(spec: TensorSpec | None) -> Quantization:
    """A float that was dequantized is a real value already."""
    is_quantized = spec and "float" not in spec.dtype
    return (spec.quantization if spec and is_quantized else None) or _UNQUANTIZED
