"""What generated graphs reach: hard samples, dtypes, layouts and dynamic sizes."""

import random
import runpy
from collections import Counter
from pathlib import Path

import pytest
import torch

from harness import ModelFailure
from harness._text import Remarks
from harness.flows import find_flow
from harness.fuzz import FuzzOptions, fuzz
from harness.fuzz._attempts import Attempts
from harness.fuzz._draft import Draft, InvalidGraph
from harness.fuzz._generator import Target, generate
from harness.fuzz._graph import Graph, Leaf, OperatorCall
from harness.fuzz._operators import OPERATORS, operators_named
from harness.fuzz._reach import coverage_of
from harness.fuzz._samples import HARD_SAMPLES, NOT_FINITE, SMALLEST
from harness.fuzz._steering import Steering
from harness.fuzz._test_file import model_test
from harness.lab import load_lab
from harness.program import compile_model
from harness.run import open_board
from harness.verdict import check
from tests.support import planted_bugs
from tests.support.labs import firmware, needs_m33_runtime, write_lab

CMSIS_NN = Target(quantizes=True, accelerates=True)


def arguments_of(graph, draft):
    """Returns the model, the samples and the keywords that its test gives to `check_model`."""
    found = []
    model_test(graph, draft, {}).run(Path("graph.py"), lambda *a, **k: found.extend([*a, k]))
    return found


def drawn(target, number, *is_wanted):
    chance = random.Random(0)
    return [generate(chance, target, *is_wanted) for _ in range(number)]


def test_a_bug_that_needs_a_hard_sample_keeps_just_that_one_in_its_test(
    native, tmp_path, monkeypatch
):
    planted_bugs.draw_for_planted_bugs(monkeypatch)
    kernel = {"type": "native", "extra_sources": firmware("overflowing_tanh.cpp")}
    with open_board("faulty", lab=write_lab(tmp_path, faulty=kernel)) as board:
        options = FuzzOptions(graphs=6, only="tanh", out=tmp_path, workers=1)
        (finding,) = fuzz(board, options).new
        assert (finding.cause.operator, finding.operators) == ("aten::tanh.out", 1)

        def check_model(model, samples, calibration, **_):
            assert len(samples) == len(calibration) + 1
            program = compile_model(model, samples)
            assert check(board, program, calibration).passed
            assert check(native, program, samples).passed
            check(board, program, samples).raise_on_mismatch()

        with pytest.raises(ModelFailure, match="nan on the board"):
            runpy.run_path(str(finding.test))[finding.test.stem](check_model)


def test_a_quantizing_flow_gets_finite_float32_and_calibrates_on_no_hard_sample():
    kinds, turns = set(), 0
    for graph, draft in drawn(CMSIS_NN, 150):
        model, samples, keywords = arguments_of(graph, draft)
        assert len(samples) - len(keywords.get("calibration", samples)) == len(graph.hard)
        with torch.no_grad():
            results = (model.eval()(*sample) for sample in samples)
            outputs = [x for each in results for x in (each if isinstance(each, tuple) else [each])]
        floats = [each for each in outputs if each.is_floating_point()]
        assert all(each.dtype == torch.float32 and each.isfinite().all() for each in floats)
        kinds.update(graph.hard)
        turns += any(leaf.odd_scale for leaf in graph.inputs.values())
    assert kinds == HARD_SAMPLES.keys() - {NOT_FINITE} and turns


def test_a_float_flow_gets_every_dtype_and_layers_that_keep_theirs():
    dtypes, weights = set(), Counter()
    for graph, draft in drawn(Target(), 250):
        model, samples, _ = arguments_of(graph, draft)
        dtypes.update(str(each.dtype).removeprefix("torch.") for each in samples[0])
        for weight in (w for layer in model.children() for w in layer.parameters()):
            weights[weight.dtype, weight.is_contiguous()] += 1
    assert dtypes == {
        *("float16", "bfloat16", "float32"),
        *("bool", "uint8", "int8", "int16", "int32", "int64"),
    }
    assert weights[torch.float16, True] and weights[torch.float32, False]


def test_most_graphs_with_a_window_ask_for_their_layout_and_some_leave_it_to_the_flow():
    target = Target(operators_named(["max_pool2d"]), quantizes=True, accelerates=True)
    layouts = Counter(arguments_of(*each)[2].get("layout") for each in drawn(target, 30))
    assert layouts["channels-last"] > layouts[None] > 0


def test_a_dynamic_graph_exports_for_its_least_size_too():
    for graph, draft in drawn(Target(), 15, lambda graph, _: SMALLEST in graph.hard):
        model, samples, keywords = arguments_of(graph, draft)
        assert [x.shape for x in samples[0]] != [x.shape for x in samples[-1]]
        shapes = keywords["dynamic_shapes"]
        torch.export.export(model.eval(), samples[0], dynamic_shapes=shapes).module()(*samples[-1])


def test_a_tensor_is_not_shrunk_below_the_indices_into_it():
    def indexing(size):
        indices = Leaf("input", (1,), dtype=torch.int64, indices=range(8))
        call = OperatorCall(OPERATORS["index_select"], (0, 1), {"dim": 0})
        return Graph({0: Leaf("input", (size,)), 1: indices, 2: call}, (2,))

    assert Draft.of(indexing(8)).shape(2) == (1,)
    with pytest.raises(InvalidGraph, match="out of range"):
        Draft.of(indexing(7))


def test_steering_avoids_two_arguments_together_and_neither_alone():
    steering, seen = Steering(0, Target(operators_named(["max_pool2d"]))), Counter()
    for number in range(200):
        graph, _, traits = steering.next_graph()
        calls = {n: c.arguments for n, c in graph.calls.items() if c.operator.name == "max_pool2d"}
        used = {n: (each["ceil_mode"], each["padding"] != 0) for n, each in calls.items()}
        at = next((n for n, both in used.items() if all(both)), None)
        steering.learn(traits, at is not None, at)
        seen.update(used.values() if number >= 40 else ())
    assert seen[True, True] <= 2 and min(seen[True, False], seen[False, True]) > 20


@pytest.mark.parametrize(("are_sound", "least", "most"), [(False, 1, 19), (True, 40, 100)])
def test_other_operators_come_into_an_only_run_as_far_as_they_pass(are_sound, least, most):
    steering, with_others = Steering(0, Target(operators_named(["sigmoid"]))), 0
    for _ in range(100):
        graph, _, traits = steering.next_graph()
        at = next((n for n, call in graph.calls.items() if call.operator.name != "sigmoid"), None)
        steering.learn(traits, not are_sound and at is not None, None if are_sound else at)
        with_others += at is not None
    assert least <= with_others <= most


def missed(flow, only, board="native"):
    seen = Remarks(passes_of_flows={(flow, "Theirs"), (flow, "Mine")}, passes_run={(flow, "Mine")})
    bench = load_lab().benches(board)[0]
    coverage = coverage_of(seen, bench, find_flow(flow), operators_named(only))
    kernels = {name for share in coverage.kernels.values() for name in share.missed}
    return kernels, coverage.passes[flow].missed


def test_only_what_a_run_could_have_reached_is_missed():
    assert missed("float", ["transpose"]) == ({"aten::permute_copy.out"}, ["Mine"])
    kernels, passes = missed("float", [])
    assert {"aten::gather.out", "aten::mul.out"} < kernels and passes == ["Mine", "Theirs"]
    assert not kernels & {"aten::convolution_backward.out", "quantized_decomposed::add.out"}


@needs_m33_runtime
def test_a_backends_kernels_are_missed_only_in_its_flow():
    assert missed("float", ["avg_pool2d"], "qemu-m33")[0] < (
        own := missed("cmsis-nn", ["avg_pool2d"], "qemu-m33")[0]
    )
    assert {name for name in own if "cortex" in name} == {"cortex_m::quantized_avg_pool2d.out"}


def test_the_accuracy_that_two_sides_compare_is_not_drowned_by_a_hard_sample(native, tmp_path):
    call = OperatorCall(OPERATORS["neg"], (0,), {"inplace": False})
    graph = Graph({0: Leaf("input", (4, 16)), 1: call}, (1,), hard=("saturating",))
    attempts = Attempts([native], find_flow("int8"), tmp_path, 0, compares=True)
    outcome = attempts(model_test(graph, Draft.of(graph), {}), with_old=False)
    assert outcome.result.metrics["float_snr_db"] > 30
