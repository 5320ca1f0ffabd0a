"""What about the making of a program may explain any failure of it."""

from __future__ import annotations

from collections.abc import Iterator

from harness.program import Program, TensorSpec

_LINEAR_KERNEL_SUM = 3


def how_it_was_made(program: Program, cpu: str) -> Iterator[str]:
    yield from program.remarks
    for method in program.methods:
        linears = [i for i in method.instructions if i.name == "cortex_m::quantized_linear.out"]
        sums = (method.values[each.arguments[_LINEAR_KERNEL_SUM]] for each in linears)
        if not program.cpu and any(isinstance(spec, TensorSpec) for spec in sums):
            yield (
                f"{program.name} was lowered for a CPU with MVE, such as ExecuTorch's default, the "
                "Cortex-M55: its biases are where only that CPU's kernels read them. Lower it "
                f'with target_config=CortexMTargetConfig.from_target_string("{cpu}").'
            )
            return
        if unset := [method.state_names.get(index, "unnamed") for index in method.unset_state]:
            yield (
                f"The export of {program.name} left out the first values of a buffer that it keeps "
                f"as state ({', '.join(unset)}), so the board starts it at zero. To keep them, "
                'give to_executorch the pass InitializedMutableBufferPass([""]).'
            )
            return
