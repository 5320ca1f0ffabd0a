import json

import pytest
import torch
from torch import nn

from harness import ModelFailure, Unsupported
from harness.cli import main
from harness.lab import Lab
from harness.program import Stream, compile_model
from harness.run import open_board
from harness.size import (
    Application,
    BudgetMissed,
    BudgetNotCheckedWarning,
    Budgets,
    Usage,
    measure_size,
)
from harness.verdict import check
from tests.support.labs import firmware, needs_m33_runtime, write_lab
from tests.support.small_models import Calling, classifier, noise


def judged(board, program, samples, stream=None, **budgets):
    verdict = check(board, program, samples, stream=stream)
    usage = Usage(board, samples, verdict.runs, verdict)
    application = Application.planned(board.benches[0], program, None, usage, samples, stream)
    results = Budgets(**budgets).judge(application)
    return {each.keyword: each for each in results}


def test_what_a_board_cannot_measure_is_never_met_and_may_be_missed(native):
    model, inputs = classifier()
    program, plenty = compile_model(model, inputs), "100 MiB"
    found = judged(
        native, program, [inputs], max_ms=1e6, max_ram=plenty, max_flash=plenty, max_stack=1
    )
    assert [each.status for each in found.values()] == ["met", *["not checked"] * 3]
    found = judged(native, program, [inputs], max_count=1, max_ram="1 KiB", max_flash="4kb")
    assert {each.status for each in found.values()} == {"missed"}
    assert "conv (convolution)" in str(found["max_count"])
    assert f"missed by {len(program.pte) - 4000:,} bytes" in str(found["max_flash"])
    assert "Most goes to: the weights of fc" in str(found["max_flash"])


@pytest.mark.parametrize("value", [0, -1, "lots", "256 KiBs", True, float("nan"), [1]])
def test_a_budget_that_is_no_size_is_refused(value):
    with pytest.raises(ModelFailure, match="max_ram is"):
        Budgets(max_ram=value)


def test_check_model_fails_on_a_miss_and_warns_of_what_it_cannot_check(check_model):
    model, inputs = nn.Tanh(), (noise(500),)
    with pytest.raises(BudgetMissed, match="max_ram of 1,024 bytes is missed by") as missed:
        check_model(model, inputs, max_ram="1 KiB", max_count=1e12)
    assert missed.value.cause.kind == "bound missed" and "max_count" not in str(missed.value)
    with pytest.warns(BudgetNotCheckedWarning, match="max_stack .* does not measure the stack"):
        check_model(model, inputs, max_stack=1)


def test_the_command_judges_without_a_board_what_it_can(tmp_path, capsys):
    compile_model(*classifier()).save(tmp_path)
    command = ["size", str(tmp_path / "program.pte"), "--board", "rt700", "--no-code", "--json"]
    assert main([*command, "--max-ms", "10", "--max-ram", "1 MiB"]) == 0
    assert {each["status"] for each in json.loads(capsys.readouterr().out)["budgets"]} == {
        "not checked"
    }
    assert main([*command, "--max-ram", "1000"]) == 1


def test_a_model_without_a_kernel_does_not_fit_even_where_no_install_can_be_asked():
    program = compile_model(nn.Sequential(nn.GRUCell(4, 4)), (noise(1, 4),), flow="cmsis-nn")
    with pytest.raises(Unsupported, match=r"no kernel for aten::linear.out \(in 0\)"):
        measure_size(program, Lab({}).benches("rt700")[0], code=False)


@needs_m33_runtime
def test_size_prints_the_memory_and_the_failing_line_when_the_image_does_not_build(
    tmp_path, capsys
):
    (tmp_path / "broken.cpp").write_text("int broken() { return undeclared; }\n")
    lab = write_lab(tmp_path, b={"type": "qemu-m33", "extra_sources": ["broken.cpp"]})
    compile_model(*classifier()).save(tmp_path)
    assert main(["size", str(tmp_path / "program.pte"), "--board", "b", "--lab", str(lab)]) == 2
    said = capsys.readouterr()
    assert "planned" in said.out and "undeclared" in said.err and "doctor" not in said.err


@needs_m33_runtime
def test_each_budget_is_met_at_its_figure_and_missed_one_below():
    model, inputs = classifier()
    program = compile_model(model, inputs, flow="cmsis-nn")
    with open_board("qemu-m33") as board:
        size = measure_size(program, board.benches[0], run_on=board, inputs=inputs)
        exact = {
            "max_count": board.run(program, inputs).count,
            "max_ram": size.application_ram_bytes,
            "max_flash": size.product_flash_bytes,
            "max_stack": size.stack_bytes,
        }
        found = judged(board, program, [inputs], max_ms=1e9, **exact)
        assert found.pop("max_ms").status == "not checked"
        assert {each.status for each in found.values()} == {"met"}
        found = judged(board, program, [inputs], **{key: n - 1 for key, n in exact.items()})
    assert all(" is missed by 1 " in str(each) for each in found.values())
    assert "Most goes to: conv (quantized_conv2d)" in str(found["max_count"])


@needs_m33_runtime
def test_the_slowest_sample_and_the_deepest_kernel_are_named(tmp_path):
    samples = [(torch.full([8], 1e30 if n == 7 else 0.1),) for n in range(300)]
    keys = {"type": "qemu-m33", "extra_sources": firmware("deep_kernel.cpp")}
    with open_board("bench", lab=write_lab(tmp_path, bench=keys)) as board:
        sine = compile_model(Calling(torch.sin), samples[0])
        usual = board.run(sine, samples[0]).count
        found = judged(board, sine, samples, Stream(reset_every=10), max_count=usual)
        assert "Sample 7 is the slowest" in str(found["max_count"])
        deep = compile_model(nn.Sequential(nn.Tanh(), nn.Sigmoid(), nn.Tanh()), one := (noise(1),))
        usage = Usage(board, [one], board.run_sequence(deep, [one]))
        with pytest.raises(BudgetMissed, match=r"deepest in 1, aten::sigmoid\.out"):
            Budgets(max_stack="4 KiB").enforce(deep, board.benches[0], None, usage)
