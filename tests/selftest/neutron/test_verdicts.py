"""The links from the lowered graph to the TFLite and on to the NPU, each with a planted fault."""

import contextlib
import json
import sys

import numpy as np
import pytest
import torch
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils
from torch import nn

from harness import BenchFault, Unsupported, WrongConversion
from harness.flows import Flow
from harness.program import Program, Request, compile_model
from harness.run import open_board
from harness.verdict import Tolerance, WeakReferenceWarning, check, keeping_compiler_failure, replay
from tests.support.npu_board import HostNpuBoard
from tests.support.rt700.bench import rehearsal
from tests.support.rt700.installs import needs_installs, stand_in_neutron_libraries
from tests.support.rt700.npu import Network, weighted_layers
from tests.support.small_models import noise, seeded

pytestmark = pytest.mark.usefixtures("neutron_double")

SAMPLES = [(noise(1, 8, 6, 6, seed=seed),) for seed in range(3)]


class Deep(nn.Module):
    def __init__(self, depth=5):
        super().__init__()
        self.layers = nn.Sequential(*(nn.Conv2d(8, 8, 3, padding=1) for _ in range(depth)))
        for layer in self.layers:
            nn.init.normal_(layer.weight, std=0.12)
            nn.init.normal_(layer.bias, std=0.3)

    def forward(self, x):
        return self.layers(x)


@pytest.fixture(scope="module")
def deep(neutron_double):
    return compile_model(seeded(Deep), SAMPLES, flow="neutron", accelerated=True)


@pytest.fixture(params=["host", pytest.param("chip", marks=needs_installs)])
def board_with(request, tmp_path, monkeypatch):
    with contextlib.ExitStack() as stack:

        def make(behaviour):
            if request.param == "host":
                return HostNpuBoard(behaviour)
            monkeypatch.setenv("NEUTRON_LIB_DIR", str(stand_in_neutron_libraries()))
            _, lab = stack.enter_context(rehearsal(tmp_path, npu=behaviour))
            return stack.enter_context(open_board("rt700", lab=lab))

        yield make


def test_an_exact_npu_is_recorded_as_exact(deep, board_with):
    verdict = check(board_with("exact"), deep, SAMPLES)
    assert (verdict.passed, verdict.largest_error, verdict.metrics["delegate_exact"]) == (
        True,
        0,
        1,
    )
    assert deep.reference_name == "the lowered edge program with its partitions in LiteRT"


def test_an_npu_that_truncates_in_every_layer_passes_unless_the_test_bounds_it(deep, board_with):
    board = board_with("truncating")
    verdict = check(board, deep, SAMPLES)
    assert verdict.passed and verdict.drifted and not verdict.warnings, verdict.explanation
    assert 1 < verdict.largest_error <= verdict.metrics["allowance_steps"]
    assert (verdict.metrics["delegate_exact"], verdict.metrics["layer_steps"]) == (0, 1)
    bounded = check(board, deep, SAMPLES, tolerance=Tolerance(lsb=1))
    assert not bounded.passed and "test's own bound is tighter" in bounded.explanation


def test_a_faulty_npu_is_blamed_and_leaves_a_bug_report_that_replays(deep, board_with, tmp_path):
    board = board_with("wrong-channel")
    verdict = check(board, deep, SAMPLES, failures=tmp_path / "failures")
    assert (verdict.passed, verdict.culprit) == (False, "delegate")
    assert "The fault is in NXP's compiler, driver or NPU" in verdict.explanation
    assert verdict.cause.layer == "layers.0"
    assert "Also wrong on their own inputs: layers.1, layers.2" in verdict.explanation
    report = {file.name: file.read_bytes() for file in (verdict.folder / "partition").iterdir()}
    for behaviour, file in (
        ("exact", "litert-output0.bin"),
        ("wrong-channel", "board-output0.bin"),
    ):
        for part in ("", "whole-"):
            network = Network(report[f"{part}model.tflite"], behaviour)
            assert network.run([report[f"{part}input0.bin"]]) == [report[part + file]]
    assert len(weighted_layers(report["model.tflite"])) == 1
    assert replay(board, verdict.folder).cause.layer == "layers.0"
    assert replay(HostNpuBoard("truncating"), verdict.folder).passed


@pytest.mark.parametrize("fault", ["dropped-bias", "flipped-kernel"])
def test_other_faults_of_the_npu_are_past_the_allowance(deep, fault):
    assert check(HostNpuBoard(fault), deep, SAMPLES).culprit == "delegate"


def test_a_dynamic_shape_on_the_npu_is_refused_with_advice_that_works():
    model, given = nn.Sequential(nn.Tanh()), (noise(4, 8),)
    options = {"flow": "neutron", "dynamic_shapes": ({0: torch.export.Dim("rows", max=4)},)}
    with pytest.raises(Unsupported, match=r"(?s)shapes are dynamic.*keep_on_cpu=\['0'\]"):
        compile_model(model, given, **options)
    program = compile_model(model, given, keep_on_cpu=["0"], accelerated=False, **options)
    assert check(HostNpuBoard(), program, [given, (noise(2, 8),)]).passed


def shifted(part_of_name, steps):
    def tamper(instruction, outputs):
        for index, array in outputs.items() if part_of_name in instruction.name else ():
            outputs[index] = np.clip(array.astype(int) + steps, -128, 127).astype(np.int8)

    return tamper


def test_a_fault_that_the_allowance_hides_fails_at_its_one_layer(neutron_double):
    model = seeded(Deep)
    with torch.no_grad():
        model.layers[2].bias.zero_()[0] = 0.12
    program = compile_model(model, SAMPLES, flow="neutron")
    (partition,) = program.partitions.values()
    third = list(weighted_layers(partition.saved()[".tflite"]).values())[2]
    board = HostNpuBoard(f"dropped-bias:{third}")
    verdict = check(board, program, SAMPLES)
    assert (verdict.passed, verdict.culprit, verdict.cause.layer) == (False, "delegate", "layers.2")
    assert "5 layers compiled and run alone, 1 of them had more" in verdict.explanation
    given = [board.trace(program, [sample])[0].outputs.values() for sample in SAMPLES]
    assert verdict.largest_error <= min(partition.allowance(list(each))[0] for each in given)


def test_right_layers_do_not_excuse_a_partition_that_is_past_its_allowance(deep):
    def only_whole(instruction, outputs):
        if "," in instruction.module:
            shifted("Neutron", 40)(instruction, outputs)

    verdict = check(HostNpuBoard(tamper=only_whole), deep, SAMPLES)
    assert not verdict.passed and "Each of its layers is right alone" in verdict.explanation


def test_the_npu_is_blamed_though_the_first_sample_that_misses_only_rounds(deep):
    board, seen = HostNpuBoard("truncating"), []
    (third,) = board.trace(deep, SAMPLES[2:])[1].outputs.values()

    def only_third(instruction, outputs):
        if any(np.array_equal(third, array) for array in outputs.values()):
            seen.append(instruction)
            shifted("Neutron", 40)(instruction, outputs)

    verdict = check(HostNpuBoard("truncating", only_third), deep, SAMPLES)
    assert seen and (verdict.culprit, verdict.diverging_sample) == ("delegate", 2)


def test_an_allowance_does_not_pass_where_the_layers_cannot_be_run(deep, tmp_path, monkeypatch):
    deep.save(tmp_path)
    monkeypatch.setitem(sys.modules, "eiq_neutron_sdk", None)
    with pytest.raises(BenchFault, match="before rounding could be told from a fault"):
        check(HostNpuBoard("truncating"), Program.load(tmp_path), SAMPLES)


def test_a_partition_that_a_release_stored_names_its_tflite_operator(deep, tmp_path):
    deep.save(tmp_path)
    (file,) = tmp_path.glob("partition-*.json")
    stored = json.loads(file.read_text())
    file.write_text(json.dumps({"format": 1} | {key: stored[key] for key in ("inputs", "outputs")}))
    verdict = check(HostNpuBoard("flipped-kernel"), Program.load(tmp_path), SAMPLES)
    assert (verdict.culprit, verdict.cause.operator) == ("delegate", "PADV2 + CONV_2D")


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.grouped = nn.Conv2d(16, 16, 3, padding=1, groups=2)
        self.side, self.fc = nn.Conv2d(16, 16, 1), nn.Linear(16 * 9, 8)

    def forward(self, x, y):
        side = self.side(y)
        mixed = nn.functional.hardswish(self.grouped(x).relu() + side)
        return self.fc(nn.functional.max_pool2d(mixed, 2).flatten(1)), side


def test_branches_and_a_layer_that_nxps_passes_split_keep_their_names():
    samples = [(noise(1, 16, 6, 6, seed=n), noise(1, 16, 6, 6, seed=n + 9)) for n in range(2)]
    program = compile_model(seeded(Branching), samples, flow="neutron")
    assert check(HostNpuBoard("truncating"), program, samples).passed
    assert check(HostNpuBoard("flipped-kernel"), program, samples).cause.layer == "grouped"


def test_a_single_layer_is_allowed_one_step_and_no_more():
    program = compile_model(seeded(lambda: Deep(1)), SAMPLES, flow="neutron")
    assert check(HostNpuBoard(tamper=shifted("Neutron", 1)), program, SAMPLES).passed
    verdict = check(HostNpuBoard(tamper=shifted("Neutron", 2)), program, SAMPLES)
    assert not verdict.passed and "explains at most 1." in verdict.explanation


def test_the_npus_allowance_does_not_excuse_a_kernel_on_the_cpu(deep):
    verdict = check(HostNpuBoard(tamper=shifted("::quantize", 1)), deep, SAMPLES)
    assert (verdict.passed, verdict.culprit) == (False, "board")
    assert "::quantize_per_tensor" in verdict.diverging_operator


def test_samples_that_the_allowance_cannot_tell_apart_get_a_warning(deep):
    alike = [SAMPLES[0], (SAMPLES[0][0] + 0.01,)]
    with pytest.warns(WeakReferenceWarning, match="ignored its inputs could pass"):
        assert check(HostNpuBoard("truncating"), deep, alike).passed


class Remembering(Deep):
    def __init__(self):
        super().__init__(4)
        self.register_buffer("last", torch.zeros(1, 8, 6, 6))

    def forward(self, x):
        mixed = torch.lerp(x, self.last, 0.5)
        self.last.copy_(x)
        return self.layers[2:](self.layers[:2](mixed).sin())


def test_partitions_between_kernels_and_with_state_may_round_another_way():
    program = compile_model(seeded(Remembering), SAMPLES, flow="neutron")
    assert len(program.partitions) > 1 and program.method().state
    verdict = check(HostNpuBoard("truncating"), program, SAMPLES)
    assert verdict.passed and verdict.drifted, verdict.explanation
    assert check(HostNpuBoard("flipped-kernel"), program, SAMPLES).culprit == "delegate"


def test_a_flow_that_serializes_by_itself_has_the_same_reference():
    from harness.flows import Lowering, find_flow

    def lower(program):
        neutron = find_flow("neutron")
        return neutron.lowered(Lowering(neutron, {"forward": program})).to_executorch()

    program = compile_model(seeded(Deep), SAMPLES, flow=Flow("own", base="neutron", lower=lower))
    assert check(HostNpuBoard(), program, SAMPLES).metrics["delegate_exact"] == 1


def second(model, kind):
    graph = model.subgraphs[0]
    names = (flatbuffer_utils.opcode_to_name(model, each.opcodeIndex) for each in graph.operators)
    operator = [each for each, name in zip(graph.operators, names, strict=True) if kind in name][1]
    return [graph.tensors[index] for index in operator.inputs]


def constant(model, tensor, dtype):
    return model.buffers[tensor.buffer].data.view(dtype).reshape(tensor.shape)


def pad_one_side(model):
    constant(model, second(model, "PAD")[1], np.int32)[1] = (2, 0)


def swap_height_and_width(model):
    weights = constant(model, second(model, "CONV_2D")[1], np.int8)
    weights[:] = weights.transpose(0, 2, 1, 3).copy()


def scale_by_three_percent(model):
    for tensor in second(model, "CONV_2D")[1:]:
        tensor.quantization.scale[:] *= 1.03


def drop_a_dimension(model):
    second(model, "CONV_2D")[1].shape[:] = (8, 3, 6, 4)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (pad_one_side, r"its CONV_2D is off by .*\nFirst diverging operator: .*layers\.1"),
        (swap_height_and_width, r"its CONV_2D is off by .*\nFirst diverging operator: .*layers\.1"),
        (scale_by_three_percent, r"off by up to [2-5] steps.*\nFirst diverging .*layers\.1"),
        (drop_a_dimension, "its CONV_2D"),
    ],
)
def test_a_faulty_converter_is_blamed_before_any_board(fault, message, monkeypatch, tmp_path):
    from executorch.backends.nxp.nxp_backend import EdgeProgramToIRConverter

    convert, handed = EdgeProgramToIRConverter.convert_program, []

    def faulty(*args, **kwargs):
        tflite, *rest = convert(*args, **kwargs)
        fault(schema.ModelT.InitFromPackedBuf(content := bytearray(tflite)))
        handed.append(bytes(content))
        return handed[-1], *rest

    monkeypatch.setattr(EdgeProgramToIRConverter, "convert_program", faulty)
    request = Request(seeded(lambda: Deep(3)), SAMPLES, flow="neutron")
    with (
        pytest.raises(WrongConversion, match=message) as caught,
        keeping_compiler_failure(request, tmp_path, "test", "rt700"),
    ):
        assert request.program
    assert "The fault is in ExecuTorch's converter" in caught.value.message
    assert (tmp_path / "test/partition/model.tflite").read_bytes() in handed
    assert (tmp_path / "test/partition/input0.bin").stat().st_size == SAMPLES[0][0].numel()
