import csv
import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from executorch.exir.dialects._ops import ops as exir_ops
from executorch.exir.pass_base import PassResult

from harness import bench
from harness.bench._meter import with_counts
from harness.cli import main
from harness.flows import Flow
from harness.program import compile_model
from harness.run import DelegateEvent, OpCount, Provenance, Run, open_board
from tests.support.labs import faulty_lab, needs_m33_runtime
from tests.support.projects import PYTEST, run
from tests.support.small_models import Calling, noise, seeded

MODEL = """
import torch
def make():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(16, 8), torch.nn.Tanh()), (torch.randn(1, 16),)
"""


def linear():
    return bench.subjects_of(seeded(lambda: torch.nn.Linear(16, 8)), (noise(1, 16),), name="=fc")


@pytest.fixture(scope="module")
def measured(native, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bench")
    measurements = bench.sweep(native, linear(), repeat=5, inspector=folder / "inspector")
    bench.write_results(measurements, folder)
    return measurements, folder


def test_a_sweep_times_the_operator_and_not_the_quantizing_around_it(measured):
    in_float, in_int8 = measured[0]
    assert [(m.flow, m.status) for m in measured[0]] == [("float", "ok"), ("int8", "ok")]
    assert in_float.macs == in_int8.macs == 16 * 8
    around = {op.name for op in in_int8.operators if not op.counted}
    assert around
    assert all("quantize" in name for name in around)
    assert in_int8.ticks < sum(op.ticks for op in in_int8.operators)
    assert in_int8.program_bytes > 0
    assert in_int8.provenance.image_flash_bytes > 0


def test_the_files_hold_what_was_measured(measured):
    measurements, folder = measured
    assert bench.read_json(folder / "bench.json") == measurements
    with (folder / "bench.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [int(row["ticks"]) for row in rows] == [m.ticks for m in measurements]
    assert not rows[0]["name"].startswith("="), "a spreadsheet would run it"
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    slices = {event["name"] for event in events if event["ph"] == "X"}
    assert slices >= {op.name for m in measurements for op in m.operators}


def test_executorch_s_inspector_opens_the_etdump_with_its_etrecord(measured):
    from executorch.devtools import Inspector

    (etdump,) = (measured[1] / "inspector").glob("*float.etdump")
    inspector = Inspector(str(etdump), etrecord=str(etdump.with_suffix(".etrecord")))
    events = [event for block in inspector.event_blocks for event in block.events]
    assert any("addmm" in kind for event in events for kind in event.op_types)


def test_the_inspector_shows_cycles_as_the_time_they_take():
    from executorch.devtools import Inspector

    run = Run((), (1_000_000,), "cycles", "rt700", provenance=Provenance(clock_hz=250_000_000))
    (block,) = Inspector(etdump_data=bench.etdump_of(run)).event_blocks
    assert [event.perf_data.raw for event in block.events] == [[4.0]]


def test_a_file_that_the_first_release_wrote_opens_whole():
    path = Path(__file__).with_name("bench_version_1.json")
    (written,), (read,) = json.loads(path.read_text())["measurements"], bench.read_json(path)
    assert (read.ticks, read.total.spread) == (written["ticks"], written["total"]["spread"])
    assert bench.as_results([read])[0].count == round(written["total"]["median"])
    assert "float (portable)" in bench.table([read])


def test_a_flow_of_ones_own_needs_no_name_on_record_and_its_wrong_pass_is_not_timed(native):
    def wrong(module):
        for node in module.graph.nodes:
            if "sigmoid" in str(node.target):
                node.target = exir_ops.edge.aten.tanh.default
        module.recompile()
        return PassResult(module, True)

    flows = [Flow("sound", base="int8"), Flow("wrong", base="int8", passes=[wrong])]
    subjects = bench.subjects_of(torch.nn.Sigmoid(), (noise(8),))
    found = bench.sweep(native, subjects, flows=flows, repeat=1)
    assert [(m.flow, m.status) for m in found] == [("sound", "ok"), ("wrong", "mismatch")]


def test_the_npus_dump_is_no_kernel_and_its_kernels_have_their_kinds(measured):
    program = compile_model(torch.nn.Sigmoid(), (noise(8),))
    events = [DelegateEvent("", 10 * n, 10, bytes([code]), n) for n, code in enumerate((7, 21, 0))]
    plain = Run((), (50,), "cycles", "rt700", ops=(OpCount(0, "Neutron", 50, "npu"),))
    profiled = replace(
        plain, ticks=(9000,), ops=(OpCount(0, "Neutron", 9000, "npu", events=events),)
    )
    found = with_counts(measured[0][0], program, plain, "", profiled)
    assert [e.name for e in found.operators[0].events] == ["Neutron kernel 7", "Neutron kernel 21"]
    assert (found.total.median, found.operators[0].ticks) == (50, 50)


def test_a_wrong_result_is_never_timed(tmp_path):
    subjects = bench.subjects_of(torch.nn.Sigmoid(), (noise(8),))
    with open_board("faulty", lab=faulty_lab(tmp_path)) as board:
        (measurement,) = bench.sweep(board, subjects, flows=["float"])
    assert (measurement.status, measurement.ticks, measurement.total) == ("mismatch", None, None)


@needs_m33_runtime
def test_engines_stand_side_by_side_and_a_fallback_is_marked():
    subjects = [*linear(), *bench.subjects_of(Calling(torch.erf), (noise(8),), name="erf")]
    with open_board("qemu-m33") as board:
        found = {(m.name, m.flow): m for m in bench.sweep(board, subjects, repeat=2)}
    assert found["=fc", "cmsis-nn"].engines == ("cmsis-nn",)
    assert found["erf", "cmsis-nn"].status == "fallback"
    assert "fell back" in bench.table(list(found.values()))


def test_the_command_sweeps_a_user_s_model_over_shapes_with_workers(tmp_path):
    (tmp_path / "mine.py").write_text(MODEL)
    shapes = ["--shape", "1x16", "--shape", "4x16", "--flow", "float", "--workers", "2"]
    shapes += ["--results", str(tmp_path)]
    assert main(["bench", f"{tmp_path}/mine.py:make", *shapes, "--out", str(tmp_path)]) == 0
    assert [m.macs for m in bench.read_json(tmp_path / "bench.json")] == [128, 512]


def test_the_command_names_the_nearest_case_for_an_unknown_one(capsys):
    assert main(["bench", "softmx"]) == 1
    assert "softmax" in capsys.readouterr().err


def test_the_fixture_prints_a_table_and_writes_the_files(tmp_path):
    test = "def test_it(bench):\n    assert bench(*make(), flow='float')[0].macs == 128\n"
    (tmp_path / "test_it.py").write_text(MODEL + test)
    status, output = run(*PYTEST, cwd=tmp_path)
    assert status == 0, output
    assert len(list(tmp_path.glob("hil-results/bench/*/bench.csv"))) == 1
