"""Which kernels ran, and which passes changed a graph."""

import json
import pickle

import pytest
import torch
from executorch.exir.pass_base import ExportedProgramPassBase, ExportedProgramPassResult
from torch import nn

from harness._coverage import Coverage
from harness._text import Remarks, remarks
from harness.flows import Before, Flow, Instead
from harness.lab import load_lab
from harness.program import compile_model
from harness.run import open_board
from tests.selftest.flows.test_placed_passes import LAST, TanhAsSigmoid
from tests.support.labs import needs_m33_runtime
from tests.support.projects import PYTEST, run
from tests.support.small_models import Calling, noise, seeded

INPUTS = (noise(4, 8),)


@pytest.fixture
def covered(monkeypatch):
    """Gives the coverage of all since the last call, as it would come from a worker."""

    def taken(board="native"):
        seen = Remarks()
        seen.add(pickle.loads(pickle.dumps(remarks.take())))
        return Coverage.of(seen, load_lab().benches(board)[0])

    remarks.take()
    monkeypatch.setattr(remarks, "is_covering", True)
    return taken


def linear(*layers):
    return seeded(lambda: nn.Sequential(nn.Linear(8, 8), *layers))


def test_a_pass_counts_only_with_a_model_that_it_changes_cached_or_not(covered, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(remarks, "is_covering", False)
        cached = compile_model(linear(), INPUTS, flow="cmsis-nn")
    assert not covered().passes
    assert compile_model(linear(), INPUTS, flow="cmsis-nn").pte == cached.pte
    assert covered().passes["cmsis-nn"].reached == [
        *(LAST, "FoldAndAnnotateQParamsPass", "ReplaceQuantNodesPass")
    ]
    compile_model(linear(nn.Hardswish()), INPUTS, flow="cmsis-nn")
    changed = covered().passes["cmsis-nn"]
    assert {"ClampHardswishPass", "DecomposeHardswishPass"} < set(changed.reached)
    assert "DecomposeMeanPass" in changed.missed


class Doubling(ExportedProgramPassBase):
    def call(self, program):
        for weight in program.state_dict.values():
            weight.detach().mul_(2)
        return ExportedProgramPassResult(program, True)


class Idle(ExportedProgramPassBase):
    def call(self, program):
        return ExportedProgramPassResult(program, True)


def test_a_users_passes_are_listed_and_one_that_is_left_out_is_not(covered):
    passes = [Before(LAST, TanhAsSigmoid), Instead("DecomposeMeanPass"), Doubling, Idle]
    compile_model(linear(nn.Tanh()), INPUTS, flow=Flow("mine", base="cmsis-nn", passes=passes))
    share = covered().passes["mine"]
    assert {"TanhAsSigmoid", "Doubling"} < set(share.reached) and "Idle" in share.missed
    assert "DecomposeMeanPass" not in share.reached + share.missed


@pytest.mark.usefixtures("neutron_double")
def test_nxps_passes_are_seen_before_quantizing_and_after_partitioning(covered):
    compile_model(linear(Calling(lambda x: x / 3)), INPUTS, flow="neutron")
    share = covered().passes["neutron"]
    assert "ConvertDivToMulPass" in share.reached
    assert {"FuseBatchNormWithConvPass", "RemoveAdditionalQDQClustersPass"} < set(share.missed)


def test_a_kernel_that_is_only_compiled_or_in_a_branch_not_taken_has_not_run(covered):
    def branching(x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))

    compile_model(nn.Tanh(), INPUTS)
    program, ones = compile_model(Calling(branching), INPUTS), (torch.ones(4, 8),)
    with open_board() as board:
        board.run(program, ones)
        assert covered().kernels["aten"].reached == ["aten::gt.Scalar_out", "aten::sum.IntList_out"]
        board.run(program, ones, profile=True)
    aten = json.loads(json.dumps(covered().as_json()))["kernels"]["aten"]
    assert "aten::sin.out" in aten["ran"]
    assert {"aten::cos.out", "aten::tanh.out"} < set(aten["not_run"])


@needs_m33_runtime
def test_a_cortex_m_board_has_the_kernels_of_its_install(covered):
    with open_board("qemu-m33") as board:
        board.run(compile_model(linear(), INPUTS, flow="cmsis-nn"), INPUTS)
    share = covered("qemu-m33").kernels["cortex_m"]
    assert "cortex_m::quantized_linear.out" in share.reached
    assert "cortex_m::quantized_conv2d.out" in share.missed


def test_pytest_joins_what_its_workers_saw(tmp_path):
    (tmp_path / "test_it.py").write_text(
        """
import pytest, torch
from harness.flows import Flow
from tests.selftest.flows.test_placed_passes import TanhAsSigmoid

@pytest.mark.parametrize("model", [torch.nn.Tanh(), torch.nn.ReLU()])
def test_it(compile_model, board, model):
    inputs, mine = (torch.ones(4),), Flow("mine", base="float", passes=[TanhAsSigmoid])
    board.run(compile_model(model, inputs, flow=mine), inputs)
"""
    )
    status, output = run(*PYTEST, "-q", "-n1", "--hil-coverage", cwd=tmp_path)
    assert status == 0 and "1 of 1 passes of the flow mine changed a graph." in output
    assert "\n2 of " in output and " tanh.out" in output and " relu.out" not in output
