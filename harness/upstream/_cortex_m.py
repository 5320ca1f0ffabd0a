"""Runs ExecuTorch's Cortex-M tests on a board, by replacing their use of Arm's FVP simulator."""

from __future__ import annotations

import sys
from typing import Any

import pytest

from harness.program import TensorSpec, read_program, to_torch
from harness.upstream._runner import Runner

_TESTER = "executorch.backends.cortex_m.test.tester"


def configure(config: pytest.Config, cpu: str) -> None:
    if cpu != "host" and getattr(config.option, "cortex_m_target", None) == []:
        config.option.cortex_m_target = [cpu]


def redirect(patches: pytest.MonkeyPatch, runner: Runner) -> None:
    if not (tester := sys.modules.get(_TESTER)):
        return
    patches.setattr(
        tester.CortexMSerialize, "run_artifact", lambda stage, inputs: _run(runner, stage, inputs)
    )
    if runner.cpu == "host":
        return
    original = tester.CortexMTester.__init__

    def initialize(
        self: Any,
        module: Any,
        example_inputs: Any,
        target_config: Any = None,
        *more: Any,
        **named: Any,
    ) -> None:
        # The tester's own default is a Cortex-M55, whose kernels need other scratch buffers.
        target = target_config or tester.CortexMTargetConfig.from_target_string(runner.cpu)
        original(self, module, example_inputs, target, *more, **named)

    patches.setattr(tester.CortexMTester, "__init__", initialize)


def _run(runner: Runner, stage: Any, inputs: Any) -> tuple[Any, ...]:
    from torch.utils._pytree import tree_leaves

    target = stage.build_dir_suffix.removeprefix("_")
    if runner.cpu not in ("host", target):
        runner.lowered_for_another = True
        pytest.skip(f"the test lowers for {target}, and the board is a {runner.cpu}")
    program = read_program(stage.executorch_program_manager.buffer, runner.model_name)
    (run,) = runner.on_board(program, [tuple(tree_leaves(inputs))])
    method = program.method()
    specs = [method.values[index] for index in method.outputs]
    return tuple(
        to_torch(output, spec.dim_order if isinstance(spec, TensorSpec) else None)
        for output, spec in zip(run.outputs, specs, strict=True)
    )
