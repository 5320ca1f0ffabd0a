"""Flows as users make them, on the real native board."""

import pytest
import torch
from torch import nn
from torch.fx.passes.infra.pass_base import PassResult

from harness import BenchFault, Cause, ModelFailure, Unsupported
from harness.flows import Flow, find_flow
from harness.program import Sample, compile_model, read_program
from harness.verdict import Tolerance, check, replay
from tests.support.labs import needs_m33_runtime
from tests.support.small_models import Calling, classifier, noise, seeded

INPUTS = (noise(4, 8),)


def network():
    return seeded(lambda: nn.Sequential(nn.Linear(8, 12), nn.ReLU(), nn.Linear(12, 6)))


def nothing(module):
    return PassResult(module, False)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"name": "a,b"}, "cannot be called"),
        ({"base": "int4"}, "no flow 'int4'"),
        ({"options": {"keep_on_cpu": ["add"]}}, "no option 'keep_on_cpu'"),
        ({"options": {"quantised_io": True}}, "Did you mean quantized_io"),
        ({"options": {"quantized_io": "no"}}, "True or False"),
        ({"options": {"layout": "nhwc"}}, "no layout"),
        ({"passes": nothing}, "no list"),
        ({"passes": ["fuse"]}, "is a str"),
        ({"quantizer": "int8"}, "is a str"),
        ({"lower": print, "passes": [nothing]}, "passes= would not be used"),
        ({"recipe": {}}, "ExportRecipe"),
    ],
)
def test_a_part_that_would_be_dropped_is_refused(keywords, message):
    with pytest.raises(ModelFailure, match=message):
        Flow(**{"name": "mine", "base": "int8", **keywords})


def test_a_flow_of_ones_own_cannot_pass_for_a_built_in_one():
    with pytest.raises(ModelFailure, match="another name"):
        find_flow(Flow("int8", base="int8", passes=[nothing]))


def test_a_flow_keeps_what_its_base_has():
    first = Flow("first", base="cmsis-nn", passes=[nothing], options={"cpu": "cortex-m55"})
    second = Flow("second", base=first, passes=[print])
    assert (second.passes, second.options["cpu"]) == ((nothing, print), "cortex-m55")
    assert second.backend is find_flow("CMSIS_NN").backend


class DoublesABiasInPlace:
    def __init__(self, exported_program):
        self.bias = exported_program.state_dict["2.bias"]

    def __call__(self, module):
        self.bias.data.mul_(2)
        return PassResult(module, False)


def test_a_pass_cannot_change_the_reference_along_with_the_program(sound, tmp_path):
    flow = Flow("mine", base="int8", passes=[nothing, DoublesABiasInPlace, nothing])
    verdict = check(sound, compile_model(network(), INPUTS, flow=flow), INPUTS, failures=tmp_path)
    assert (verdict.passed, verdict.culprit) == (False, "lowering")
    assert verdict.wrong_pass == "DoublesABiasInPlace"
    assert verdict.diverging_operator == "aten::linear (module 2)"
    assert not replay(sound, verdict.folder).passed


def shift_a_zero_point(module):
    node = next(n for n in module.graph.nodes if "quantized_linear" in str(n.target))
    node.update_arg(6, node.args[6] + 1)
    return PassResult(module, True)


@pytest.fixture
def broken_backend_pass(monkeypatch):
    from executorch.backends.cortex_m.passes import AtenToCortexMPass

    sound_call = AtenToCortexMPass.call

    def call(self, module):
        return shift_a_zero_point(sound_call(self, module).graph_module)

    monkeypatch.setattr(AtenToCortexMPass, "call", call)


def steep_network():
    """Its second layer adds up all that the first gets wrong."""
    model = seeded(lambda: nn.Sequential(nn.Linear(8, 64), nn.Linear(64, 6)))
    model[1].weight.data.abs_()
    return model


def test_each_cortex_m_pass_is_judged_on_the_host(broken_backend_pass):
    stages = compile_model(steep_network(), INPUTS, flow="cmsis-nn").chain(INPUTS).stages()
    wrong = {
        s.after: (s.outputs[0][0] != s.followed.outputs[0][0]).any() for s in stages if s.after
    }
    assert [name for name in wrong if wrong[name]] == ["AtenToCortexMPass"]
    assert not wrong["FoldAndAnnotateQParamsPass"]


@needs_m33_runtime
def test_a_backend_pass_that_is_one_step_off_is_named(broken_backend_pass, tmp_path):
    from harness.run import open_board

    program = compile_model(steep_network(), INPUTS, flow="cmsis-nn")
    with open_board("qemu-m33") as board:
        verdict = check(board, program, INPUTS, failures=tmp_path)
        assert not replay(board, verdict.folder).passed
    assert (verdict.culprit, verdict.wrong_pass) == ("lowering", "AtenToCortexMPass")
    assert "lowered edge program does not match the quantized graph" in verdict.explanation
    assert verdict.diverging_operator == "aten::linear (module 0)"
    assert verdict.cause == Cause(
        "mismatch", "lowering", "lower", "AtenToCortexMPass", "aten::linear", "0"
    )


def test_a_pass_that_raises_is_the_flows_fault_and_not_the_models():
    def careless(module):
        return {}["missing"]

    with pytest.raises(
        ModelFailure, match=r"flow's own code, at .*test_own_flows.py:\d+"
    ) as caught:
        compile_model(network(), INPUTS, flow=Flow("mine", base="float", passes=[careless]))
    assert not isinstance(caught.value, Unsupported)


def test_a_bug_of_ours_is_not_the_models(monkeypatch):
    monkeypatch.setattr("harness.flows._int8_quantizer._WEIGHTS", None)
    with pytest.raises(BenchFault, match=r"harness has a bug at .*_int8_quantizer.py"):
        compile_model(network(), INPUTS, flow="int8")


@pytest.mark.parametrize("serialized", [False, True])
def test_lower_gets_the_quantized_program_and_keeps_module_names(sound, serialized):
    from executorch import exir

    def lower(program):
        edge = exir.to_edge(
            program, compile_config=exir.EdgeCompileConfig(_check_ir_validity=False)
        )
        return edge.to_executorch() if serialized else edge

    program = compile_model(network(), INPUTS, flow=Flow("mine", base="int8", lower=lower))
    assert {"0", "2"} <= {each.module for each in program.method().instructions}
    assert check(sound, program, INPUTS).error_unit == "lsb" and program.flow == "mine"


def test_a_recipe_quantizes_and_its_wrong_pass_is_named(sound):
    from executorch.export import ExportRecipe, LoweringRecipe, QuantizationRecipe

    def drop_tanh(module):
        for node in module.graph.nodes:
            if "tanh" in str(node.target):
                node.replace_all_uses_with(node.args[0])
        return PassResult(module, True)

    def verdict_with(passes):
        recipe = ExportRecipe(
            quantization_recipe=QuantizationRecipe([find_flow("int8").backend.quantizer({})]),
            lowering_recipe=LoweringRecipe(edge_transform_passes=[lambda *_: passes]),
        )
        model = seeded(lambda: nn.Sequential(nn.Tanh(), nn.Linear(8, 6)))
        flow = Flow("mine", base="float", recipe=recipe)
        return check(sound, compile_model(model, INPUTS, flow=flow), INPUTS)

    sound_one, wrong_one = verdict_with([nothing]), verdict_with([nothing, drop_tanh])
    assert (sound_one.passed, sound_one.error_unit) == (True, "lsb")
    assert (wrong_one.passed, wrong_one.wrong_pass) == (False, "drop_tanh")


class Weighted(nn.Module):
    def forward(self, x, *, gain, offset):
        return x * gain - offset


def test_a_program_lowered_by_hand_is_judged_against_its_model(sound):
    from executorch.exir import to_edge

    x, gain, offset = (noise(4, seed=seed) for seed in range(3))
    edge = to_edge(torch.export.export(Weighted(), (x,), {"gain": gain, "offset": offset}))
    sample = Sample(x, offset=offset, gain=gain)
    for given in (edge, edge.to_executorch(), read_program(edge.to_executorch().buffer)):
        assert check(sound, given, sample, reference=Weighted()).passed

    other = type(
        "Other", (nn.Module,), {"forward": lambda _, x, *, gain, offset: x * gain + offset}
    )
    verdict = check(sound, edge, sample, reference=other())
    assert (verdict.passed, verdict.culprit) == (False, "lowering")
    assert verdict.diverging_operator.startswith("aten::add")


def test_a_float_reference_for_a_quantized_program_gets_advice_that_works(sound):
    pte = compile_model(network(), INPUTS, flow="int8", calibration=(INPUTS[0] * 0.5,)).pte
    verdict = check(sound, pte, INPUTS, reference=network())
    assert not verdict.passed and "what quantization costs" in verdict.explanation
    bound = Tolerance(elementwise=False, min_snr_db=5)
    assert check(sound, pte, INPUTS, reference=network(), tolerance=bound).passed


@pytest.mark.parametrize(
    ("claim", "message"),
    [
        ({"accelerated": {"conv2d": 1, "linear": 1}, "not_accelerated": {"linear": 0}}, None),
        ({"accelerated": ["conv2d", "linear"]}, None),
        ({"accelerated": {"linear": 7}}, r"linear is accelerated 1 time\(s\), not 7"),
        ({"accelerated": {"linear": 0}}, "not 0"),
        ({"accelerated": {"lineal": 0}}, "no operator 'lineal'"),
        ({"not_accelerated": {"conv2d": 1}}, r"on the CPU 0 time\(s\), not 1"),
        ({"not_accelerated": True}, "was accelerated"),
        ({"accelerated": {"linear": 1.5}}, "says nothing about operators"),
        ({"accelerated": 2}, "says nothing about operators"),
    ],
)
def test_counts_of_accelerated_operators_are_checked(claim, message):
    if message is None:
        assert compile_model(*classifier(), flow="cmsis-nn", **claim).delegated_operators
        return
    with pytest.raises(ModelFailure, match=message):
        compile_model(*classifier(), flow="cmsis-nn", **claim)


def test_nothing_accelerated_can_be_claimed():
    model = Calling(lambda x: x.cumsum(1))
    assert compile_model(model, INPUTS, flow="cmsis-nn", not_accelerated=True).fallback_operators
