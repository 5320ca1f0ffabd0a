"""Programs that run in place from flash, and advice for those that fit nowhere."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch

from harness import BenchFault, ModelFailure
from harness._text import steps_taken
from harness.lab import load_lab
from harness.program import compile_model
from harness.run import _failures, open_board
from harness.run._loading import MemoryPlacement, product_placement
from tests.support.faults import assert_sound, tanh_program
from tests.support.labs import needs_m33_runtime, write_lab
from tests.support.small_models import classifier, noise, seeded


def linear(inputs, outputs):
    model, sample = seeded(lambda: torch.nn.Linear(inputs, outputs)), (noise(1, inputs),)
    return compile_model(model, sample), sample, model(*sample).detach()


@needs_m33_runtime
def test_a_program_too_large_for_its_pool_runs_from_flash_on_the_same_image():
    program, sample, expected = linear(800, 700)
    with open_board("qemu-m33") as board:
        with pytest.raises(ModelFailure, match="--weights flash"):
            board.run(program, sample)
        with board.placing(**board.product_placement(program)):
            board.run(program, sample)
            flashes, stores = steps_taken["flash"], steps_taken["store"]
            in_flash = assert_sound(board)
            runs = [board.run(program, sample) for _ in range(2)]
        in_sram = assert_sound(board)
    np.testing.assert_allclose(runs[1].outputs[0], expected, atol=1e-4)
    assert steps_taken["flash"] == flashes
    assert steps_taken["store"] == stores + 2, "once for each program"
    assert in_flash.ticks == in_sram.ticks, "an emulator has no wait states"
    assert in_sram.provenance.placement == "code in emulated flash, pools in RAM"
    assert in_flash.provenance.placement == "weights in flash, pools uncached"


@needs_m33_runtime
def test_an_embedded_program_runs_where_it_lies_and_needs_no_pool(tmp_path):
    model, sample = classifier()
    lab = write_lab(tmp_path, tight={"type": "qemu-m33", "pools": {"program": 64}})
    with open_board("tight", lab=lab, embed=True, weights="flash") as board:
        run = board.run(compile_model(model, sample), sample)
    np.testing.assert_allclose(run.outputs[0], model(*sample).detach(), atol=1e-5)


@pytest.mark.parametrize(
    "placement", [{"weights": "flash"}, {"cached_pools": True}, {"weights": "x"}]
)
def test_a_placement_that_the_board_lacks_is_refused(placement):
    with pytest.raises(BenchFault, match=r"has no (flash|data cache)|cannot be placed"):
        open_board("native", **placement)


@pytest.mark.parametrize("fetches", [False, True])
def test_an_npu_program_runs_only_where_it_was_compiled_for(fetches, monkeypatch):
    program = tanh_program()
    (method,) = program.methods
    specs = {"fetch_constants_to_sram": str(fetches).encode()}
    call = replace(method.instructions[0], engine="npu", compile_specs=specs)
    monkeypatch.setattr(program, "methods", (replace(method, instructions=(call,)),))
    right = product_placement(load_lab().benches("rt700")[0].type, program)
    assert right == MemoryPlacement("flash" if fetches else "sram", cached_pools=False)
    right.require_match(program)
    for wrong in (
        replace(right, cached_pools=True),
        MemoryPlacement("sram" if fetches else "flash"),
    ):
        with pytest.raises(ModelFailure):
            wrong.require_match(program)


@pytest.mark.parametrize("board", ["qemu-m33", "rt700"])
@pytest.mark.parametrize("pool", ["program", "planned"])
@pytest.mark.parametrize("mebibytes", [2.1, 2.6, 5.5, 18, 100])
def test_advice_on_a_pool_never_goes_past_the_board_s_memory(board, pool, mebibytes):
    (bench,) = load_lab().benches(board)
    needs = {"program": 5000, "planned": 5000, "input": 100, pool: int(mebibytes * 2**20)}
    hint = _failures.pool_too_small(bench, tanh_program(), pool, needs).hint
    advised = re.findall(r"(?:Raise|lower) (\w+) .*?to (\d+)", hint)
    sizes = bench.pools | {name: int(size) for name, size in advised}
    assert sum(sizes.values()) <= sum(bench.pools.values())
    assert bool(advised) == (mebibytes < (6 if board == "qemu-m33" else 3))
    assert not advised or all(sizes[name] >= needed for name, needed in needs.items())
