"""The board `nsys`: ExecuTorch's real Neutron backend on this computer, over stand-ins."""

import pytest

from harness import BenchFault, bench
from harness.lab import Lab
from harness.models import zoo
from harness.program import compile_model
from harness.run import open_board
from harness.verdict import check
from tests.support.nsys.installs import needs_host_backend, stand_in_lab

pytestmark = pytest.mark.usefixtures("neutron_double")


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    return stand_in_lab(tmp_path_factory.mktemp("a lab"), "3.2.0")


@pytest.fixture
def board(lab):
    with open_board("nsys", lab=lab) as board:
        yield board
    lab.with_name("nsys.ini").write_text("exact")


@pytest.fixture(scope="module")
def digits(neutron_double):
    case = zoo.case("digits")
    return compile_model(case.build()[0], samples := case.samples(4), flow="neutron"), samples


def test_without_the_simulator_the_board_says_what_it_needs():
    host = Lab().settings["executorch_host_prefix"]
    with pytest.raises(BenchFault, match="NEUTRON_CMODEL_DIR is not set"):
        open_board("nsys", lab=Lab({"executorch_host_prefix": host}))


@needs_host_backend
def test_a_network_passes_with_no_count_and_a_wrong_layer_is_named(board, lab, digits):
    verdict = check(board, *digits)
    assert verdict.passed and verdict.metrics["delegate_exact"], verdict.explanation
    assert {(run.provenance.stand_in, run.count) for run in verdict.runs} == {("NPU", None)}
    lab.with_name("nsys.ini").write_text("flipped-kernel")
    verdict = check(board, *digits)
    assert verdict.culprit == "delegate" and verdict.cause.operator.startswith("aten::conv2d")
    assert "First wrong layer" in verdict.explanation


@needs_host_backend
def test_the_benchmark_has_a_row_for_each_layer_and_says_why_there_is_no_profile(board):
    subjects = bench.subjects_of("digits", npu_profiling=True)
    (found,) = bench.sweep(board, subjects, flows=["neutron"], operators=True, repeat=1)
    assert found.status == "stand-in" and "no event tracer" in found.reason
    assert len(found.layers) > 3 and {layer.ticks for layer in found.layers} == {None}
    assert bench.from_json(bench.to_json([found]))[0].layers == found.layers
    shown = bench.shown([found], operators=True)
    assert "each measured alone" in shown and all(x.module in shown for x in found.layers)


@needs_host_backend
def test_after_an_upgrade_in_place_the_image_reports_the_new_driver(lab):
    def reported():
        with open_board("nsys", lab=lab) as board:
            return board._on_device(lambda device: device.greeting.facts["neutron_driver"])

    assert reported() == "3.2.0"
    (package,) = lab.parent.glob("*.dist-info")
    package.rename(package.with_name("eiq_neutron_sdk-3.2.1.dist-info"))
    assert reported() == "3.2.1"
