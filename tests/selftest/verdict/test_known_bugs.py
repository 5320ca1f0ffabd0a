"""A known bug names a failure only while it proves itself."""

import re
import sys
from dataclasses import replace
from types import ModuleType

import pytest
import torch
from executorch.backends.cortex_m.passes.activation_fusion_pass import ActivationFusionPass
from executorch.backends.cortex_m.passes.aten_to_cortex_m_pass import AtenToCortexMPass
from executorch.exir.dialects._ops import ops
from torch import nn
from torchao.quantization.pt2e import quantize_pt2e, utils

from harness import ModelFailure
from harness._system import LoadedCode
from harness._text import remarks
from harness.flows import as_module, find_flow
from harness.models import catalogue
from harness.program import Prover, compile_model
from harness.run import open_board
from harness.verdict import check, prove_bug
from tests.support import known_bugs_page
from tests.support.known_bugs import KNOWN, mark_for, what_to_remove
from tests.support.labs import needs_m33_runtime, write_lab


@pytest.fixture(scope="module")
def host():
    with open_board("native") as board:
        yield board


@pytest.fixture
def experiments(monkeypatch):
    """The names of the bugs whose witnesses are run."""
    names, experiment = [], Prover._experiment

    def noting(prover, bug, *rest):
        names.append(bug.name)
        return experiment(prover, bug, *rest)

    monkeypatch.setattr(Prover, "_experiment", noting)
    return names


def failure_of(board, model, *inputs, flow="float"):
    model = model if isinstance(model, nn.Module) else as_module(model)
    with pytest.raises(ModelFailure) as caught:
        check(board, compile_model(model, inputs, flow=flow), inputs).raise_on_mismatch()
    return caught.value


def image(*shape):
    torch.manual_seed(0)
    return torch.randn(shape).to(memory_format=torch.channels_last)


def test_a_pass_proves_nothing_and_a_bug_is_proved_once_outside_the_coverage(
    host, experiments, monkeypatch
):
    monkeypatch.setattr(remarks, "is_covering", True)
    monkeypatch.setattr(remarks, "kernels_run", set())
    x = torch.randn(8)
    assert check(host, compile_model(nn.Tanh(), (x,)), (x,)).passed and not experiments
    for channels in (3, 4):
        failure = failure_of(host, lambda x: x.cos().flatten(2).sin(), image(1, channels, 2, 2))
        assert failure.cause.known_bug == "view-of-channels-last"
    assert experiments == ["view-of-channels-last"]
    assert not any("relu" in kernel for _, kernel in remarks.kernels_run)


def test_a_wrong_fix_in_memory_is_new_until_it_is_undone(host, monkeypatch):
    call = AtenToCortexMPass.call

    def without_ceil_mode(self, module):
        for node in module.graph.find_nodes(
            op="call_function", target=ops.edge.aten.avg_pool2d.default
        ):
            if len(node.args) == 5 and node.args[1] == [2, 2]:
                node.args = node.args[:4]
        return call(self, module)

    pool, x = nn.AvgPool2d(3, 3, 1, ceil_mode=True), image(1, 2, 5, 5)
    assert failure_of(host, pool, x, flow="cmsis-nn").cause.known_bug == "ceil-mode-with-padding"
    with monkeypatch.context() as patch:
        patch.setattr(AtenToCortexMPass, "call", without_ceil_mode)
        failure = failure_of(host, pool, x, flow="cmsis-nn")
    assert not failure.cause.known_bug
    assert "ceil-mode-with-padding, and is taken for new: its witness passes" in failure.message
    assert failure_of(host, pool, x, flow="cmsis-nn").cause.known_bug == "ceil-mode-with-padding"


def test_a_compiler_that_raises_without_the_trigger_too_is_not_excused(host, monkeypatch):
    model, x = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3, affine=False)), torch.ones(2, 3)
    assert failure_of(host, model, x, flow="int8").cause.known_bug == "batch-norm-without-affine"
    monkeypatch.setattr(utils, "fuse_linear_bn_weights", len)  # Every fold now raises a TypeError.
    failure = failure_of(host, model, x, flow="int8")
    assert not failure.cause.known_bug and "its twin, which lacks the trigger" in failure.message


def test_a_fixed_bug_says_what_to_remove_and_expects_no_failure(host, monkeypatch):
    bug = KNOWN["batch-norm-without-affine"]
    witness = replace(bug.witnesses[0], tests=["test_listed[*]"])
    monkeypatch.setitem(KNOWN, bug.name, bug := replace(bug, witnesses=[witness]))
    assert mark_for("test_listed[int8]", host) and not mark_for("test_other", host)
    monkeypatch.setattr(quantize_pt2e, "_fuse_linear_bn_", lambda *_: None)
    assert not mark_for("test_listed[int8]", host)
    report = what_to_remove(bug, witness, prove_bug(host, bug, witness))
    assert "is fixed" in report and "harness/flows/_bugs_of_core.py" in report


@pytest.mark.parametrize(("release", "is_known"), [("1.0", False), ("999.0", True)])
def test_a_bug_that_returns_after_the_release_with_its_fix_is_new(
    host, monkeypatch, release, is_known
):
    bug = KNOWN["integer-remainder"]
    bug = replace(bug, witnesses=[replace(bug.witnesses[0], fixed_in=release)])
    monkeypatch.setattr(type(find_flow("float").backend), "known_bugs", [bug])
    failure = failure_of(host, lambda x: x % 3, -torch.arange(4))
    assert bool(failure.cause.known_bug) == is_known
    assert (f"ExecuTorch {release} fixed it" in failure.message) != is_known


def test_a_trigger_at_another_operator_excuses_nothing(faulty, experiments):
    def beside(x, y):
        return x.sigmoid(), (y % -3).abs()

    failure = failure_of(faulty, beside, image(1, 2, 2, 2), 3 * torch.arange(4))
    assert "sigmoid" in failure.cause.operator and not failure.cause.known_bug and not experiments


@needs_m33_runtime
def test_a_fusion_that_a_patch_broke_is_not_the_missing_kernel(monkeypatch):
    fused, x = nn.Sequential(nn.Conv2d(4, 4, 1), nn.Hardsigmoid()), image(1, 4, 3, 3)
    with open_board("qemu-m33") as board:
        alone = failure_of(board, nn.Hardsigmoid(), x, flow="cmsis-nn")
        assert alone.cause.known_bug == "unfused-hard-activation"
        targets = ActivationFusionPass.TARGETS - {ops.edge.aten.hardsigmoid.default}
        monkeypatch.setattr(ActivationFusionPass, "TARGETS", targets)
        for model in (fused, nn.Hardsigmoid()):
            assert not failure_of(board, model, x, flow="cmsis-nn").cause.known_bug


@needs_m33_runtime
def test_a_labs_kernel_puts_in_doubt_only_the_operators_that_call_it(tmp_path):
    (source := tmp_path / "idle.c").write_text("int arm_transpose_s8(void) { return 0; }\n")
    lab = write_lab(tmp_path, **{"qemu-m33": {"extra_sources": [source]}})
    with open_board("qemu-m33", lab=lab) as board:
        own = failure_of(board, lambda x: x.permute(0, 1), torch.randn(2, 3), flow="cmsis-nn")
        other = failure_of(board, nn.Linear(2, 1), image(1, 2, 2, 2), flow="cmsis-nn")
    assert not own.cause.known_bug and "the lab's own code: idle.c" in own.message
    assert other.cause.known_bug == "cortex-m-ignores-dim-order" and "idle.c" not in other.message


PACKAGE = """
TABLE = {"rules": [1]}
class Pass:
    TARGETS = {1}
    def call(self, limit=1): ...
CONFIG = Pass()
"""


@pytest.mark.parametrize(
    "patch",
    [
        "TABLE = {}",
        "TABLE['rules'].append(2)",
        "TABLE['rules'][0] = 2",
        "Pass.TARGETS.clear()",
        "Pass.call = print",
        "Pass.other = print",
        "del Pass.call",
        "Pass.call.__defaults__ = (2,)",
        "Pass.call.__code__ = (lambda: 0).__code__",
        "CONFIG.limit = 2",
    ],
)
def test_each_kind_of_patch_is_seen(monkeypatch, patch):
    monkeypatch.setitem(sys.modules, "patched.part", module := ModuleType("patched.part"))
    exec(PACKAGE, vars(module))
    code = LoadedCode(["patched"])
    module.imported_later = re
    assert code.is_unchanged()
    exec(patch, vars(module))
    assert not code.is_unchanged()


def test_the_manual_has_the_rows_of_the_entries():
    assert known_bugs_page.page() == known_bugs_page.PAGE.read_text()


def test_each_entry_can_prove_what_its_rule_claims():
    cases = {case.name for case in catalogue.cases()}
    for bug in KNOWN.values():
        raises = any(each.found_by == "compiler" for each in bug.witnesses)
        assert bug.witnesses and (raises or "compiler error" not in bug.kinds), bug.name
        for witness in bug.witnesses:
            listed = re.findall(r"test_operator\[(?:cmsis-nn|\w+)-(.*)\]", "\n".join(witness.tests))
            assert cases.issuperset(listed), bug.name
