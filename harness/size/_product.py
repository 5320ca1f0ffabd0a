"""The RAM that a model takes in a product, which has none of what the runner needs to test it."""

from __future__ import annotations

from collections.abc import Mapping

from harness.lab import Bench
from harness.program import Method, Program
from harness.run import product_placement

_WORDS_OF_A_TENSOR_META = 3
_MOST_DIMENSIONS = 16


def product_ram(
    program: Program, method: Method, bench: Bench, pools: Mapping[str, int], stack: int | None
) -> dict[str, int]:
    """`pools` are the runner's, which also hold the inputs and a copy of any state."""
    is_copied = bench.type.flash and product_placement(bench.type, program).weights == "sram"
    copy_of_state = sum(getattr(method.values[index], "nbytes", 0) for index in method.state)
    parts = {
        "program": len(program.pte) if is_copied else 0,
        "planned": pools["planned"] - copy_of_state,
        "method": pools["method"],
        "temp": max(pools["temp"], _least_temp(method, bench)),
        "stack": stack or 0,
    }
    return {name: nbytes for name, nbytes in parts.items() if nbytes}


def _least_temp(method: Method, bench: Bench) -> int:
    """With less, ExecuTorch looks kernels up in the method arena, and frees none of it."""
    word = 8 if bench.type.cpu == "host" else 4
    arguments = max((len(each.arguments) for each in method.instructions), default=0)
    return arguments * (_WORDS_OF_A_TENSOR_META * word + _MOST_DIMENSIONS)
