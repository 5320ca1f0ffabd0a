"""The real quantizer, partitioner and converter, over a stand-in for NXP's compiler."""

import os
import struct
import sys
from collections import OrderedDict

import numpy as np
import pytest
import torch
from torch import nn

from harness import BenchFault, ModelFailure, Unsupported
from harness.flows import Flow
from harness.flows._flow import _FLOWS
from harness.models import catalogue
from harness.program import Program, compile_model, read_program, run_kernel
from tests.support.small_models import Calling, classifier, noise, seeded

with_double = pytest.mark.usefixtures("neutron_double")


def steps(program):
    return [each.name.rpartition("::")[2] for each in program.method().instructions]


def test_without_the_sdk_the_flow_is_a_bench_fault_that_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "eiq_neutron_sdk", None)
    with pytest.raises(BenchFault, match=r"(?s)eIQ Neutron SDK.*examples/nxp/setup.sh"):
        compile_model(*classifier(), flow="neutron")


@with_double
def test_a_network_becomes_one_call_that_is_neither_runnable_nor_cached(empty_cache, tmp_path):
    model, inputs = classifier()
    program = compile_model(model, inputs, flow="neutron", accelerated=True)
    assert steps(program) == [
        "quantize_per_tensor.out",
        "NeutronBackend",
        "dequantize_per_tensor.out",
    ]
    call = program.method().instructions[1]
    assert (call.engine, call.module, call.macs) == ("npu", "conv, fc", 6 * 6 * 8 * 72 + 72 * 16)
    assert program.versions["neutron_compiler"] == "0+stand-in"

    values = {program.method().inputs[0]: inputs[0].numpy()}
    for each in program.method().instructions:
        values |= program.delegate_reference(each, values) or run_kernel(program, each, values)
    expected = program.reference(inputs)[0][0]
    np.testing.assert_array_equal(values[program.method().outputs[0]], expected)

    program.save(tmp_path)
    assert not any(p.runnable for p in (program, Program.load(tmp_path), read_program(program.pte)))
    assert not [*empty_cache.glob("programs/*/*"), *empty_cache.glob("references/*/*")]


@with_double
def test_without_litert_the_flow_is_a_bench_fault_that_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "harness.flows._tflite_partition", None)
    with pytest.raises(BenchFault, match=r"(?s)LiteRT.*\[neutron\]"):
        compile_model(*linear(), flow="neutron")


def linear():
    return seeded(lambda: nn.Linear(8, 8)), (noise(2, 8),)


def with_compiler(monkeypatch, change):
    """`change` takes the stand-in's output. Set in the module that ExecuTorch holds on to."""
    from executorch.backends.nxp.backend.neutron_converter_manager import neutron_converter

    convert = neutron_converter.convertModel
    monkeypatch.setattr(neutron_converter, "convertModel", lambda *given: change(convert(*given)))


@with_double
def test_a_cached_program_keeps_its_tflite_though_the_compiler_never_repeats_itself(
    empty_cache, monkeypatch
):
    monkeypatch.setenv("ET_HIL_CACHE", "1")
    monkeypatch.setattr("eiq_neutron_sdk.IS_STAND_IN", False)
    with_compiler(
        monkeypatch, lambda model: model.replace(b"CODE\0\0\0\0", b"CODE" + os.urandom(4))
    )
    first, cached = (compile_model(*linear(), flow="neutron") for _ in range(2))
    assert first.pte == cached.pte and cached.partitions.keys() == {("forward", 1)}
    unseen = (noise(2, 8, seed=1),)
    np.testing.assert_array_equal(cached.reference(unseen)[0][0], first.reference(unseen)[0][0])
    assert cached.etrecord()


@with_double
def test_nxps_options_reach_its_compiler(tmp_path):
    options = {"fetch_constants_to_sram": True, "intermediates_dir": tmp_path / "new"}
    program = compile_model(*linear(), flow=Flow("flash", base="neutron", options=options))
    header = struct.unpack_from("<16I", program.pte, program.pte.index(b"nMCd"))
    assert header[12] > 0
    (handed,) = (tmp_path / "new").glob("*_pure.et.tflite")
    assert handed.read_bytes() == program.partitions["forward", 1].saved()[".tflite"]


@with_double
@pytest.mark.parametrize(
    ("last", "layout", "order"),
    [
        (nn.ReLU(), None, (0, 2, 3, 1)),
        (nn.ReLU(), "contiguous", (0, 1, 2, 3)),
        (Calling(torch.sin), None, (0, 1, 2, 3)),
    ],
)
def test_channels_last_is_the_default_only_if_nothing_computes_on_the_cpu(last, layout, order):
    model = seeded(lambda: nn.Sequential(nn.Conv2d(8, 8, 3), last))
    program = compile_model(model, (noise(1, 8, 6, 5),), flow="neutron", layout=layout)
    method = program.method()
    assert method.values[method.inputs[0]].dim_order == order
    assert ("exported this model channels-last" in str(program.remarks)) == (order[1] == 2)
    assert ('Without layout="contiguous"' in str(program.remarks)) == bool(layout)


@with_double
@pytest.mark.parametrize("channels", [(1, 8), (8, 1)])
def test_a_tensor_of_one_channel_stays_contiguous_as_the_runtime_demands(channels):
    inputs = (noise(1, channels[0], 6, 5),)
    method = compile_model(seeded(lambda: nn.Conv2d(*channels, 3)), inputs, flow="neutron").method()
    specs = [method.values[index] for index in method.instructions[1].arguments]
    assert [spec.dim_order for spec in specs if spec.shape[1] == 1] == [(0, 1, 2, 3)]


@with_double
def test_the_converted_graph_is_the_one_of_nxps_own_recipe():
    from executorch.backends.nxp.backend.neutron_target_spec import NeutronTargetSpec
    from executorch.backends.nxp.quantizer.neutron_quantizer import NeutronQuantizer
    from executorch.backends.nxp.quantizer.utils import calibrate_and_quantize

    model, inputs = classifier()
    ours = compile_model(model, inputs, flow="neutron", delegate=False)
    exported = torch.export.export(model, inputs, strict=True)
    theirs = calibrate_and_quantize(
        exported, [inputs], NeutronQuantizer(NeutronTargetSpec("imxrt700"))
    )
    np.testing.assert_array_equal(ours.reference(inputs)[0][0], theirs(*inputs).detach().numpy())
    assert (ours.delegates, ours.runnable) == ((), False)
    assert "aten::convolution.out" in ours.fallback_operators


@with_double
def test_quantized_io_leaves_the_call_alone():
    program = compile_model(*classifier(), flow="neutron", quantized_io=True)
    method = program.method()
    assert steps(program) == ["NeutronBackend"]
    assert [method.values[i].dtype for i in (*method.inputs, *method.outputs)] == ["int8"] * 2
    assert program.reference(classifier()[1])[0][0].dtype == np.int8


@with_double
def test_an_operator_is_kept_off_the_npu_by_its_whole_name():
    model = seeded(lambda: nn.Sequential(nn.Linear(8, 8), Calling(lambda x: x + x.tanh())))
    program = compile_model(model, (noise(2, 8),), flow="neutron", keep_on_cpu=["aten::add"])
    program.assert_accelerated(["addmm", "linear", "tanh"], not_names=["add"])
    with pytest.raises(ModelFailure, match="add fell back to the CPU"):
        program.assert_accelerated(["add"])


def nested():
    head = nn.Sequential(OrderedDict(fc=nn.Linear(8, 8), out=nn.Linear(8, 8)))
    return nn.Sequential(OrderedDict(linear=nn.Sequential(nn.Linear(8, 8)), head=head))


@with_double
@pytest.mark.parametrize(
    ("name", "kept"), [("head", ["head.fc", "head.out"]), ("linear.0", ["linear.0"])]
)
def test_a_layer_is_kept_off_the_npu_with_the_layers_in_it(name, kept):
    program = compile_model(seeded(nested), (noise(2, 8),), flow="neutron", keep_on_cpu=[name])
    assert [x.module for x in program.method().instructions if "addmm" in x.name] == kept


@with_double
def test_a_name_that_matches_nothing_is_refused_unless_a_registered_flow_lists_an_operator(
    monkeypatch,
):
    with pytest.raises(ModelFailure, match=r"(?s)keep_on_cpu has 'head\.fx'.*head\.fc"):
        compile_model(seeded(nested), (noise(2, 8),), flow="neutron", keep_on_cpu=["head.fx"])
    flow = Flow("careful", base="neutron", options={"keep_on_cpu": ["softmax"]})
    with pytest.raises(ModelFailure, match="keep_on_cpu has 'softmax'"):
        compile_model(*linear(), flow=flow)
    monkeypatch.setitem(_FLOWS.known, "careful", flow)
    assert compile_model(*linear(), flow="careful").delegates


@with_double
def test_the_quantizer_is_not_blamed_for_what_a_pass_of_the_flow_did():
    from executorch.backends.cortex_m.passes.replace_quant_nodes_pass import ReplaceQuantNodesPass

    flow = Flow("mixed", base="neutron", passes=[ReplaceQuantNodesPass()])
    with pytest.raises(Unsupported, match="A pass before the partitioner put cortex_m::"):
        compile_model(*linear(), flow=flow)


@with_double
def test_a_model_that_silently_fell_back_fails():
    model, inputs = Calling(lambda x: x.cumsum(1)), (noise(2, 8),)
    with pytest.raises(Unsupported, match=r"No part of Calling was delegated.*cumsum"):
        compile_model(model, inputs, flow="neutron")


@with_double
def test_a_model_trained_with_fake_quantization_keeps_its_learned_ranges():
    from executorch.backends.nxp.backend.neutron_target_spec import NeutronTargetSpec
    from executorch.backends.nxp.quantizer.neutron_quantizer import NeutronQuantizer
    from torchao.quantization.pt2e.quantize_pt2e import prepare_qat_pt2e

    model, inputs = classifier()
    quantizer = NeutronQuantizer(NeutronTargetSpec("imxrt700"), is_qat=True)
    prepared = prepare_qat_pt2e(torch.export.export(model, inputs, strict=True).module(), quantizer)
    optimizer = torch.optim.SGD(prepared.parameters(), lr=1e-3)
    for _ in range(3):
        prepared(inputs[0] * 10).square().mean().backward()
        optimizer.step()
    program = compile_model(prepared, inputs, flow="neutron", accelerated=True)
    grid = program.method().values[program.method().instructions[0].outputs[0]].quantization
    assert grid.scale == pytest.approx(
        10 * float(inputs[0].max() - inputs[0].min()) / 255, rel=0.01
    )
    assert prepared(*inputs).requires_grad


@with_double
def test_a_trained_linear_and_batch_norm_are_converted_as_nxps_own_recipe_does():
    from executorch.backends.nxp.backend.neutron_target_spec import NeutronTargetSpec
    from executorch.backends.nxp.quantizer import utils
    from executorch.backends.nxp.quantizer.neutron_quantizer import NeutronQuantizer
    from torchao.quantization.pt2e import move_exported_model_to_train
    from torchao.quantization.pt2e.quantize_pt2e import prepare_qat_pt2e

    inputs = (noise(4, 8),)

    def start():
        model = seeded(lambda: nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8))).eval()
        quantizer = NeutronQuantizer(NeutronTargetSpec("imxrt700"), is_qat=True)
        return torch.export.export(model, inputs, strict=True).module(), quantizer

    def train(prepared):
        for _ in range(5):
            prepared(inputs[0] * 3)

    fusing = utils.AddSimulatedLinearBatchNormFusionQATPass()
    train(prepared := move_exported_model_to_train(fusing(prepare_qat_pt2e(*start())).graph_module))
    ours = compile_model(prepared, inputs, flow="neutron", accelerated=True)
    module, quantizer = start()
    theirs = utils.calibrate_and_quantize(module, [], quantizer, is_qat=True, train_fn=train)
    np.testing.assert_array_equal(ours.chain(inputs).quantized[0][0], theirs(*inputs).detach())


@with_double
@pytest.mark.parametrize(
    "name",
    [
        *(f"softmax-{n}" for n in ("2040-channels", "2041-channels", "after-conv")),
        *(f"softmax-{n}-positions" for n in (4096, 4097)),
        *(f"{op}-{layout}" for op in ("cat", "pad", "max_pool2d") for layout in ("nchw", "nhwc")),
    ],
)
def test_the_catalogue_states_what_the_partitioner_does(name):
    case = catalogue.case(name)
    program = compile_model(*case.build(), flow="neutron", accelerated=False)
    past_a_limit = name in ("softmax-2041-channels", "softmax-4097-positions")
    assert ("neutron" not in case.accelerated) == past_a_limit
    program.assert_accelerated(**{"not_names" if past_a_limit else "names": [case.operator]})


@with_double
@pytest.mark.parametrize(("shape", "delegated"), [((4096, 128), True), ((4096, 129), False)])
def test_softmax_is_delegated_up_to_524288_elements(shape, delegated):
    program = compile_model(nn.Softmax(-1), (noise(*shape),), flow="neutron", accelerated=False)
    assert bool(program.delegates) == delegated
