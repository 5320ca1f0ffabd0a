"""`et-hil bench` in the history, against other results, and in each placement."""

import csv
import json
import math
import re
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from harness import bench
from harness.cli import main
from harness.program import compile_model
from harness.record import (
    Conditions,
    History,
    baseline_from,
    observe,
    read_baseline,
    write_baseline,
)
from harness.run import OpCount, open_board
from harness.verdict import check
from tests.support.labs import firmware, needs_m33_runtime, write_lab
from tests.support.nights import SILICON, result


@pytest.fixture
def et_hil(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("s.pte").write_bytes(compile_model(torch.nn.Sigmoid(), (torch.ones(2000),)).pte)

    def run(*arguments, status=0):
        ended, output = main(list(map(str, arguments))), "".join(capsys.readouterr())
        assert ended == status, output
        return output

    return run


def test_a_benchmark_enters_the_history_and_can_be_set_against_it(et_hil):
    assert "no benchmark on native" in et_hil("bench", "s.pte", "--against", "previous", status=2)
    et_hil("bench", "s.pte", "--out", "first")
    with History("hil-results") as history:
        ((recorded, _),) = history.entries(history.find())
    assert recorded.name == "et-hil bench::s.pte[float32[2000], float]"
    assert recorded.count == round(bench.read_json("first/bench.json")[0].total.median)

    document = json.loads(Path("first/bench.json").read_text())
    document["measurements"][0]["result"]["memory"]["planned"] //= 2
    Path("first/bench.json").write_text(json.dumps(document))
    output = et_hil("bench", "s.pte", "--against", "first", status=1)
    assert "planned memory +100%" in output and "Verdict: worse (1 regression)" in output
    assert "1 regression" in et_hil("compare", status=1)

    Path("s.pte").rename("other.pte")
    assert "nothing was compared" in et_hil("bench", "other.pte", "--against", "1", status=1)


def test_out_replaces_only_its_own_files_and_never_the_old_side(et_hil):
    command = ["bench", "s.pte", "--out", "out", "--etdump"]
    et_hil(*command)
    et_hil(*command)
    assert len(list(Path("out/inspector").glob("*.etdump"))) == 1
    kept = Path("out/bench.json").read_bytes()
    for old in ("out", "out/../out/bench.json"):
        assert "which --against compares with" in et_hil(*command, "--against", old, status=2)
    for name in ("bench.csv", "cliffs.csv"):
        Path("out", name).write_text("mine")
        output = et_hil(*command, status=2)
        assert name in output and "(1 of 1)" not in output
        assert Path("out", name).read_text() == "mine"
        Path("out", name).unlink()
    assert Path("out/bench.json").read_bytes() == kept


def point(quantize=900_000, relu=1000, **fields):
    ops = (
        OpCount(0, "cortex_m::quantize_per_tensor.out", quantize, "portable", counted=False),
        OpCount(1, "aten::relu.out", relu, "portable"),
    )
    counts = {"count": quantize + relu, "operators": ops}
    made = replace(result(), error=1.0, error_unit="lsb", memory={"planned": 64}, **counts)
    return bench.Measurement(
        *("net.py:make", "", "int8", "qemu-m33", "instructions", "ok"),
        operators=ops,
        result=replace(made, **fields),
        grid="net.py:make",
        point={"n": 1},
    )


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        ({"quantize": 1_800_000}, r"whole call's latency \+100%.*quantize_per_tensor.out +900,000"),
        ({"relu": 1500}, r"1 slower.*aten::relu.out +1,000 +1,500"),
        ({"error": 3.0}, r"= \(worse\).*largest error 1 -> 3 lsb"),
        ({"memory": {"planned": 128}}, r"= \(worse\).*planned memory \+100%"),
    ],
)
def test_a_point_is_worse_by_its_whole_call_its_operator_its_error_or_its_memory(edit, words):
    old, new = bench.as_results([point()]), [point(**edit)]
    entries = bench.judge_against(old, bench.as_results(new))
    assert entries[0].comparison.outcome == "regressed"
    assert re.search(words, bench.shown(new, bench.Against("", old, entries)), re.DOTALL)


def test_on_a_host_a_call_is_worse_only_if_its_steps_are():
    def outcome(**edit):
        host = {"conditions": Conditions("native", "ns")}
        old, new = bench.as_results([point(**host)]), bench.as_results([point(**host, **edit)])
        return bench.judge_against(old, new)[0].comparison.outcome

    assert (outcome(count=3_000_000), outcome(quantize=3_000_000)) == ("unchanged", "regressed")


def test_a_grid_of_version_3_opens_and_its_operators_are_compared_with_operators():
    measurements = bench.read_json(Path(__file__).with_name("grid_version_3.json"))
    assert [(bool(m.total), m.ticks) for m in measurements] == [
        (True, 212),
        (False, 221),
        (False, 214),
    ]
    old = bench.as_results(measurements)

    def outcomes(factor, files=("net.py",)):
        new = [
            replace(
                each,
                test=each.test.replace("::make", f"::{file}:make"),
                count_of="warm call",
                count=each.count * factor + 5000,
                operators=(
                    replace(each.operators[0], ticks=each.count * factor),
                    OpCount(1, "cortex_m::dequantize_per_tensor.out", 5000, "cmsis-nn"),
                ),
            )
            for each in old
            for file in files
        ]
        return {how.outcome for _, how in bench.judge_against(old, new)}

    assert (outcomes(1), outcomes(2)) == ({"unchanged"}, {"regressed"})
    assert outcomes(1, ("one.py", "other.py")) == {"new"}, "a guess could be wrong"


def test_the_gate_sets_a_count_of_operators_alone_against_no_whole_call(tmp_path):
    old = bench.as_results(bench.read_json(Path(__file__).with_name("grid_version_3.json")))[0]
    quantize = OpCount(1, "cortex_m::quantize_per_tensor.out", 700, "cmsis-nn")

    def call(ticks):
        ops = (replace(old.operators[0], ticks=ticks), quantize)
        return replace(old, count_of="warm call", count=ticks + 700, operators=ops)

    file = tmp_path / "baseline.toml"
    write_baseline(file, baseline_from([old]))
    # Version 3 of the file does not say what a count is of.
    text = file.read_text().replace("version = 4", "version = 3")
    file.write_text(text.replace('count_of = "warm operator"\n', ""))
    for baseline in (baseline_from([old]), read_baseline(file)):
        assert baseline.compare(call(old.count)).outcome == "unchanged"
        assert baseline.compare(call(old.count + 20)).outcome == "regressed"
        assert baseline.compare(replace(call(old.count), operators=())).outcome == "not compared"
    assert baseline_from([call(old.count)]).compare(old).outcome == "not compared"


@pytest.mark.parametrize(
    ("conv", "words"),
    [
        (900_000, "slower. +10%, 1,000,000 -> 1,100,000 cycles; sure, at 13.5 standard dev"),
        (820_000, "unchanged. +2.00%, 1,000,000 -> 1,020,000 cycles; noise and the threshold"),
    ],
)
def test_a_change_in_noisy_counts_says_how_sure_it_is(conv, words):
    old = result(conditions=SILICON, functions={"convolve": 800_000})
    new = replace(
        result("et-hil bench::Net", conv, conditions=SILICON), functions={"convolve": conv}
    )
    text = bench.changes_table([old], bench.judge_against([old], [new]))
    assert words in text
    assert re.search(rf"conv2d.out in conv +800,000 +{conv:,}", text)
    assert re.search(rf"convolve +800,000 +{conv:,}", text)


@needs_m33_runtime
def test_a_benchmark_is_the_result_that_a_test_gives_and_keeps_its_cause(tmp_path):
    model, inputs = torch.nn.Linear(8, 4), (torch.ones(1, 8),)
    program = compile_model(model, inputs, flow="cmsis-nn")
    with open_board("qemu-m33") as board:
        verdict = check(board, program, inputs, profile=True)
        right, wrong = (
            bench.sweep(board, bench.subjects_of(program, inputs, expected=expected), repeat=2)[0]
            for expected in (None, torch.full((1, 4), torch.inf))
        )
    tested = observe("test_it.py::test", program, verdict.runs[-1], verdict)
    bench.write_results([right, wrong], tmp_path)
    right, wrong = bench.as_results(bench.read_json(tmp_path / "bench.json"))

    assert right.delegated == tested.delegated != ()
    assert [how.outcome for _, how in bench.judge_against([tested], [right])] == ["unchanged"]
    assert (wrong.status, wrong.cause.kind, wrong.error) == ("failed", "mismatch", math.inf)


@needs_m33_runtime
def test_a_stray_double_shows_as_soft_float_against_another_lab(et_hil, tmp_path):
    (tmp_path / "old").mkdir()
    old = write_lab(tmp_path / "old", bench={"type": "qemu-m33"})
    sources = firmware("double_sigmoid.cpp")
    new = write_lab(tmp_path, bench={"type": "qemu-m33", "extra_sources": sources})
    options = ["--board", "bench", "--lab", new, "--functions", "--repeat", 2, "--out", "out"]
    output = et_hil("bench", "s.pte", *options, "--against", old, status=1)
    assert "the counts are exact" in output
    largest = re.findall(r"function \(sampled\).*\n.*\n(\S+)", output)[0]
    assert re.fullmatch(r"__(aeabi_d\w+|\w+df3)", largest), output

    with Path("out/functions.csv").open() as file:
        assert largest in {row["function"] for row in csv.DictReader(file)}
    events = json.loads(Path("out/trace.json").read_text())["traceEvents"]
    operator, function = (
        next(e for e in events if e["name"] == n) for n in ("aten::sigmoid.out", largest)
    )
    assert operator["ts"] <= function["ts"] < operator["ts"] + operator["dur"] - function["dur"]


@needs_m33_runtime
def test_a_products_placement_is_the_default_and_others_stand_beside_it(et_hil):
    command = ["bench", "s.pte", "--board", "qemu-m33", "--repeat", 2]
    assert "Placement of float: weights in flash" in et_hil(*command)
    output = et_hil(*command, "--placement", "sram,flash")
    assert re.search(r"float \(portable\), sram +float \(portable\), flash", output)
    assert "no data cache" in et_hil(*command, "--placement", "flash-cached", status=2)
    assert "Did you mean flash" in et_hil(*command, "--placement", "flsh", status=1)
