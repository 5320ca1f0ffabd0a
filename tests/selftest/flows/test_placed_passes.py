"""A user's pass goes before, after or in place of one of the backend's own."""

import pytest
import torch
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass
from torch import nn
from torch.fx.passes.infra.pass_base import PassResult

from harness import ModelFailure
from harness.flows import After, Before, Flow, Instead
from harness.program import compile_model
from harness.run import open_board
from harness.verdict import check
from tests.support.labs import needs_m33_runtime
from tests.support.projects import PYTEST, run
from tests.support.small_models import Calling, noise, seeded

INPUTS = (noise(4, 8),)
LAST = "AtenToCortexMPass"


def compiled(*passes, base="cmsis-nn"):
    model = seeded(lambda: nn.Sequential(nn.Linear(8, 8), nn.Tanh()))
    return compile_model(model, INPUTS, flow=Flow("mine", base=base, passes=passes))


def looking(seen, label):
    def look(module):
        seen[label] = " ".join(str(node.target) for node in module.graph.nodes)
        return PassResult(module, False)

    return look


class TanhAsSigmoid(ExportPass):
    def call_operator(self, op, args, kwargs, meta):
        wrong = ops.edge.aten.sigmoid.default if op == ops.edge.aten.tanh.default else op
        return super().call_operator(wrong, args, kwargs, meta)


def test_each_pass_sees_the_graph_of_its_place_and_gets_what_the_backends_do():
    seen = {}

    class Asking(ExportPass):
        def __init__(self, exported_program, target_config):
            super().__init__()
            seen.setdefault("given", []).append((type(exported_program), target_config.cpu.name))

    first = Before("ScalarsToAttributePass", looking(seen, "first"))
    compiled(
        first,
        After(LAST, looking(seen, "after")),
        Before(LAST, looking(seen, "before"), Asking),
        Asking,
    )
    assert "quantize" not in seen["first"] and "aten.linear" in seen["before"]
    assert "aten.linear" not in seen["after"] and "quantized_linear" in seen["after"]
    assert seen["given"] == [(torch.export.ExportedProgram, "M33")] * 2


def test_a_pass_can_be_replaced_or_left_out():
    from executorch.backends.cortex_m.passes import AtenToCortexMPass

    assert compiled(Instead(AtenToCortexMPass, AtenToCortexMPass)).operators == compiled().operators
    assert "aten::tanh.out" in compiled(Instead(LAST)).operators


@pytest.mark.usefixtures("neutron_double")
def test_passes_are_placed_in_neutron_too():
    seen = {}
    first = After("FuseLinearAndAddPass", looking(seen, "aten"))
    compiled(
        first, Before("RemoveUselessAsStridedCopyNodes", looking(seen, "edge")), base="neutron"
    )
    assert "quantize" not in seen["aten"] and "dequantize_per_tensor" in seen["edge"]


def test_a_wrong_pass_before_the_backends_last_is_named():
    stages = compiled(Before(LAST, TanhAsSigmoid)).chain(INPUTS).stages()
    wrong = [s for s in stages if abs(s.outputs[0][0] - s.followed.outputs[0][0]).max() > 0.1]
    assert (wrong[0].after, wrong[0].is_changed) == ("TanhAsSigmoid", True)


@needs_m33_runtime
def test_a_pass_that_changed_nothing_is_not_named():
    model = nn.Sequential(Calling(lambda x: x.clamp(-0.5, 0.7)), nn.Hardtanh())
    with open_board("qemu-m33") as board:
        verdict = check(board, compile_model(model, INPUTS, flow="cmsis-nn"), INPUTS)
        assert verdict.wrong_pass == "FoldAndAnnotateQParamsPass", verdict.explanation
        assert (verdict.cause.operator, verdict.cause.layer) == ("aten::hardtanh", "1")
        assert (
            check(board, compiled(Before(LAST, TanhAsSigmoid)), INPUTS).wrong_pass
            == "TanhAsSigmoid"
        )


class Needy(ExportPass):
    def __init__(self, table):
        super().__init__()


@pytest.mark.parametrize(
    ("given", "base", "message"),
    [
        (Before("AtenToCortexM", TanhAsSigmoid), "cmsis-nn", f"Did you mean {LAST}"),
        (After(LAST, TanhAsSigmoid), "int8", "list yours without a place"),
        (Before(LAST), "cmsis-nn", "places no pass"),
        (Before(LAST, "fuse"), "cmsis-nn", "is a str"),
        (Before(LAST, Needy), "cmsis-nn", "(?s)Needy.*'table'.*Give an instance"),
    ],
)
def test_a_pass_without_a_place_is_refused(given, base, message):
    with pytest.raises(ModelFailure, match=message):
        compiled(given, base=base)


def test_a_run_warns_of_a_pass_that_changed_no_graph(tmp_path):
    (tmp_path / "test_it.py").write_text(
        """
import pytest, torch
from executorch.exir.pass_base import ExportPass
from harness.flows import Flow
from tests.selftest.flows.test_placed_passes import TanhAsSigmoid

class Idle(ExportPass):
    pass

@pytest.mark.parametrize("model", [torch.nn.Tanh(), torch.nn.ReLU()])
def test_it(compile_model, model):
    mine = Flow("mine", base="float", passes=[Idle, TanhAsSigmoid])
    compile_model(model, (torch.ones(4),), flow=mine)
"""
    )
    status, output = run(*PYTEST, "-q", "--hil-cache", cwd=tmp_path)
    assert status == 0 and "the pass Idle of the flow mine changed no graph" in output
    assert "pass TanhAsSigmoid" not in output
    assert "Not cached, because the flow mine runs code of its own." in output
