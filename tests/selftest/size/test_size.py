import json
import re
import tomllib

import numpy as np
import pytest
import torch
from torch import nn

from harness import Mismatch, ModelFailure
from harness.cli import main
from harness.flows import Flow
from harness.lab import load_lab
from harness.program import compile_model, read_program
from harness.run import open_board
from harness.size import measure_size
from harness.verdict import check
from tests.support.delegate import delegating_program
from tests.support.labs import faulty_lab, needs_m33_runtime, write_lab
from tests.support.small_models import Accumulator, Calling, classifier, noise, seeded

EXACT = ("program", "input", "planned")


def bench(name, lab=None):
    return load_lab(lab).benches(name)[0]


def pools(size):
    return {pool.name: pool.nbytes for pool in size.pools}


def unplanned():
    from executorch import exir
    from executorch.exir.passes import MemoryPlanningPass

    inputs = (noise(3, 5),)
    plan = MemoryPlanningPass(alloc_graph_input=False, alloc_graph_output=False)
    edge = exir.to_edge(torch.export.export(Calling(lambda x: x.tanh() * x), inputs))
    return read_program(edge.to_executorch(exir.ExecutorchBackendConfig(memory_planning_pass=plan)))


@pytest.mark.parametrize(
    "case",
    [
        lambda: (compile_model(*classifier()), classifier()[1]),
        lambda: (compile_model(Accumulator(), (noise(3),)), (noise(3),)),
        lambda: (compile_model(Calling(lambda x, n: x * n), (noise(7), 3)), (noise(7), 3)),
        lambda: (unplanned(), (noise(3, 5),)),
    ],
    ids=["network", "state", "scalar", "unplanned"],
)
def test_what_is_called_exact_is_what_a_run_takes(native, case):
    program, inputs = case()
    size, used = measure_size(program, native.benches[0]), native.run(program, inputs).memory
    assert {pool.name: pool.nbytes for pool in size.pools if pool.basis == "exact"} == {
        name: used[name] for name in EXACT
    }
    assert pools(size)["method"] == pytest.approx(used["method"], rel=0.1, abs=100)
    measured = measure_size(program, native.benches[0], run_on=native)
    assert pools(measured) == used and measured.memory_bytes == sum(used.values())


class Skipping(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Conv2d(1, 4, 1)
        self.wide = nn.Conv2d(4, 32, 1)
        self.narrow = nn.Conv2d(32, 4, 1, bias=False)

    def forward(self, x):
        kept = self.first(x)
        return self.narrow(self.wide(kept)) + kept


@pytest.fixture(scope="module")
def skipping():
    return compile_model(seeded(Skipping), (noise(1, 1, 16, 16),))


def test_the_peak_weights_and_macs_are_given_by_layer(skipping):
    size = measure_size(skipping, bench("rt700"), code=False)
    assert size.peak.layer == "narrow"
    alive = sorted((tensor.layer, tensor.nbytes) for tensor in size.peak.tensors)
    assert alive == [("first", 4096), ("narrow", 4096), ("wide", 32768)]
    weights = {use.name: use.nbytes for use in size.program if use.kind == "weights"}
    assert weights == {"first": 4 * (4 + 4), "wide": 4 * (128 + 32), "narrow": 4 * 128}
    assert size.program_bytes == len(skipping.pte) and size.unused_bytes == 0
    assert [op.macs for op in size.operators] == [256 * 4, 256 * 128, 256 * 128, 0]
    assert size.fits and "It fits" in str(size) and "without the code" in str(size)


def test_the_pools_that_are_advised_make_it_run(skipping, tmp_path):
    tight = write_lab(tmp_path, tight={"type": "native", "pools": {"planned": 4096}})
    size = measure_size(skipping, bench("tight", tight))
    assert not size.fits and "the planned pool is" in str(size)
    assert any("around layer narrow" in advice for advice in size.advice)
    advised = tomllib.loads(size.advice[-1].partition("lab file: ")[2])
    with open_board("roomy", lab=write_lab(tmp_path, roomy={"type": "native", **advised})) as board:
        assert measure_size(skipping, board.benches[0], run_on=board).fits


def test_a_program_too_large_for_ram_is_sent_to_flash_and_not_to_a_larger_pool():
    program = compile_model(seeded(lambda: nn.Linear(1200, 1200)), (noise(1, 1200),))
    size = measure_size(program, bench("rt700"), code=False)
    assert not size.fits and "--weights flash" in size.advice[0]
    assert not any("pools =" in advice for advice in size.advice)
    in_flash = measure_size(program, bench("rt700"), weights="flash", code=False)
    assert pools(in_flash)["program"] == 0 and in_flash.flash_bytes == size.flash_bytes


def test_a_run_for_the_size_is_checked_or_says_that_it_was_not(native, tmp_path):
    program = compile_model(nn.Sigmoid(), (noise(8),))
    with open_board("faulty", lab=faulty_lab(tmp_path)) as board, pytest.raises(Mismatch):
        measure_size(program, board.benches[0], run_on=board)
    bare = read_program(compile_model(Accumulator(), (noise(3),)).pte)
    assert "were not checked" in str(measure_size(bare, native.benches[0], run_on=native))


def test_a_delegates_bytes_count_as_weights():
    size = measure_size(delegating_program((noise(4),)), bench("native"))
    assert [use.nbytes for use in size.program if use.kind == "weights"] == [len(b"double")]


LEAN = Flow("lean", base="cmsis-nn", options={"drop_unused_constants": True})


def test_unused_constants_are_found_and_can_be_left_out():
    whole, lean = (
        measure_size(compile_model(*classifier(), flow=flow), bench("rt700"), code=False)
        for flow in ("cmsis-nn", LEAN)
    )
    assert lean.unused_bytes == 0 and lean.operators == whole.operators
    assert whole.program_bytes - lean.program_bytes >= whole.unused_bytes
    # Later releases of ExecuTorch leave fewer behind.
    assert bool(whole.unused_bytes) == ("--drop-unused-constants" in str(whole))
    bare = read_program(compile_model(*classifier(), flow="cmsis-nn").pte)
    said = str(measure_size(bare, bench("rt700"), code=False))
    assert bool(whole.unused_bytes) == ("compile its model again, with --drop-unused" in said)


def test_dropping_constants_keeps_those_that_are_read_and_the_state(native):
    model = Accumulator()
    model.register_buffer("forgotten", noise(500))
    flow = Flow("lean", base="float", options={"drop_unused_constants": True})
    samples = [(noise(3, seed=seed),) for seed in range(2)]
    program = compile_model(model, samples, flow=flow)
    assert noise(500).numpy().tobytes() not in program.pte
    assert check(native, program, samples).passed


@needs_m33_runtime
def test_the_code_is_listed_by_kernel():
    program = compile_model(*classifier(), flow=LEAN)
    size = measure_size(program, bench("qemu-m33"))
    kernels = {name for use in size.code if use.kind == "kernel" for name in use.name.split(", ")}
    assert set(program.operators) <= kernels


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(8, 8, 1)
        self.odd = Calling(torch.erf)
        self.spread = Calling(torch.add)

    def forward(self, x, row):
        return self.spread(self.odd(self.conv(x)), row)


def reasons(flow, **options):
    inputs = (noise(1, 8, 4, 4), noise(4))
    program = compile_model(seeded(Mixed), inputs, flow=flow, accelerated=False, **options)
    size = measure_size(program, bench("rt700"), code=False)
    return {op.layer: op.why for op in size.operators if op.fell_back}


def test_cmsis_nn_says_why_each_operator_fell_back():
    why = reasons("cmsis-nn", layout="contiguous")
    assert re.search(r"Conv2DCheck.check_pattern \(\S+\) refuses if .*channels_last", why["conv"])
    assert "no pattern" in why["odd"]
    assert "CortexMAddMulCheck" in why["spread"] and "t1.shape != t2.shape" in why["spread"]


def test_a_claim_of_acceleration_fails_with_the_reason():
    with pytest.raises(ModelFailure, match=r"SoftmaxCheck.* refuses if"):
        compile_model(nn.Softmax(0), (noise(4, 4),), flow="cmsis-nn", accelerated=True)


@pytest.mark.usefixtures("neutron_double")
def test_neutron_says_why_each_operator_fell_back():
    why = reasons("neutron", keep_on_cpu=["conv2d"])
    assert why["conv"] == "keep_on_cpu names it."
    assert "no converter for aten::erf" in why["odd"]


def test_the_command_sizes_a_pte_for_a_board_that_is_not_there(skipping, tmp_path, capsys):
    skipping.save(tmp_path)
    lab = write_lab(tmp_path, small={"type": "rt700", "pools": {"planned": 4096}})
    command = ["size", str(tmp_path / "program.pte"), "--no-code", "--json"]
    assert main([*command, "--board", "rt700"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["version"], found["fits"], found["macs"]) == (1, True, 256 * 260)
    assert found["memory_bytes"] == sum(pool["nbytes"] for pool in found["pools"])
    assert main([*command, "--board", "small", "--lab", str(lab)]) == 1
    assert not json.loads(capsys.readouterr().out)["fits"]
    assert main([*command, "--flow", "int8"]) == 1
    assert "flow cannot apply" in capsys.readouterr().err


def test_the_command_takes_shapes_input_files_and_a_pt2(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.export.save(torch.export.export(nn.Tanh(), (noise(2, 8),)), "tanh.pt2")
    np.save("x.npy", np.zeros((2, 8), np.float32))
    tanh = "torch.nn:Tanh"
    for arguments in (["tanh.pt2"], [tanh, "--shape", "2x8"], [tanh, "--input", "x.npy"]):
        assert main(["size", *arguments, "--flow", "float"]) == 0
        assert "float32[2,8]" in capsys.readouterr().out
    assert main(["size", tanh]) == 1 and "Give --shape" in capsys.readouterr().err


def test_a_program_for_another_cpu_is_refused(tmp_path):
    program = compile_model(nn.Linear(4, 4), (noise(1, 4),), flow="cmsis-nn", cpu="cortex-m55")
    with pytest.raises(ModelFailure, match="lowered for cortex-m55"):
        measure_size(program, bench("rt700"), code=False)
