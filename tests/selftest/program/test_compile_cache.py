import gc
import importlib
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

from harness import BenchFault, Mismatch
from harness._text import steps_taken
from harness.cli import main
from harness.flows import Flow, find_flow
from harness.program import compile_model
from harness.program.compiler import _cache
from harness.verdict import check
from tests.support.small_models import Calling, noise, seeded

INPUTS = (noise(2, 4),)


@pytest.fixture(autouse=True)
def cache_is_on(empty_cache, monkeypatch):
    monkeypatch.setenv("ET_HIL_CACHE", "1")


def linear():
    return seeded(lambda: nn.Linear(4, 4))


def lowerings(action):
    before = steps_taken["compile"]
    action()
    return steps_taken["compile"] - before


@pytest.mark.parametrize("flow", ["float", "int8", "cmsis-nn"])
def test_a_second_run_lowers_nothing_not_even_for_the_reference(flow):
    results = []

    def run():
        program = compile_model(linear(), INPUTS, flow=flow)
        results.append((program.pte, program.methods, program.reference(INPUTS)[0][0].tolist()))

    assert [lowerings(run), lowerings(run)] == [1, 0]
    assert results[0] == results[1]


def test_a_cached_program_has_a_reference_for_new_samples():
    other = (noise(2, 4, seed=1),)
    fresh = compile_model(linear(), INPUTS, flow="int8")
    cached = compile_model(linear(), INPUTS, flow="int8").reference(other)
    np.testing.assert_array_equal(cached[0][0], fresh.reference([INPUTS, other])[1][0])
    assert not np.array_equal(cached[0][0], fresh.reference(INPUTS)[0][0])


def nudged():
    model = linear()
    with torch.no_grad():
        model.weight[3, 3] = model.weight[3, 3].nextafter(torch.tensor(9.0))
    return model


def test_whatever_can_change_the_program_changes_the_key():
    changes = [
        {},
        {"model": nudged()},
        {"model": nn.Sequential(linear(), nn.LeakyReLU(0.1))},
        {"model": nn.Sequential(linear(), nn.LeakyReLU(0.1000001))},
        {"inputs": (noise(3, 4),)},
        {"calibration": [INPUTS, (INPUTS[0] * 2,)]},
        {"quantized_io": True},
        {"dynamic_shapes": ({0: Dim("n", max=4)},)},
        {"dynamic_shapes": ({0: Dim("n", max=5)},)},
    ]
    for change in changes:
        request = {"model": linear(), "inputs": INPUTS, "flow": "int8", **change}
        assert lowerings(lambda request=request: compile_model(**request)) == 1, change


def test_a_constant_and_the_branches_of_a_condition_are_in_the_key():
    def model(constant, factor):
        offset = torch.tensor([constant])
        return Calling(
            lambda x: torch.cond(x.sum() > 0, torch.sin, lambda x: x * factor, (x,)) + offset
        )

    assert len({compile_model(model(*p), INPUTS).hash for p in ((1.0, 2), (2.0, 2), (1.0, 3))}) == 3


def test_a_moved_line_needs_no_lowering_and_is_reported_where_it_now_is():
    class First(nn.Module):
        def forward(self, x):
            return x.exp()

    class Second(nn.Module):
        def forward(self, x):
            return x.exp()

    first, second = First(), Second()
    programs = [compile_model(first, INPUTS)]
    assert lowerings(lambda: programs.append(compile_model(second, INPUTS))) == 0
    lines = [int(p.method().instructions[0].source.rpartition(":")[2]) for p in programs]
    assert lines[1] == lines[0] + 4


def test_a_damaged_entry_is_made_again(empty_cache):
    good = compile_model(linear(), INPUTS).pte
    (stored,) = empty_cache.glob("programs/*/program.pte")
    stored.write_bytes(good[:-1] + bytes([good[-1] ^ 1]))
    assert compile_model(linear(), INPUTS).pte == good


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """A compiler's source file, reached through a link as in ExecuTorch's editable install.

    Yields it, and a function that acts as a new process started after the last edit.
    """
    (tmp_path / "passes").mkdir()
    (tmp_path / "site" / "edited_compiler").mkdir(parents=True)
    (tmp_path / "site" / "edited_compiler" / "passes").symlink_to(tmp_path / "passes")
    file = tmp_path / "passes" / "fuse.py"
    file.write_text("SHIFT = 1\n")
    monkeypatch.syspath_prepend(tmp_path / "site")
    importlib.invalidate_caches()
    monkeypatch.setattr(_cache, "_PACKAGES", ("edited_compiler",))

    def restart(started=float("inf")):
        monkeypatch.setattr(_cache, "_process_start", lambda: started)
        for memo in ("_first_survey", "compiler_digest", "_unchanged_with"):
            getattr(_cache, memo).cache_clear()

    restart()
    yield file, restart
    restart()


def test_editing_the_compiler_under_the_same_version_lowers_again(checkout):
    file, restart = checkout
    counts = []
    for content in ("SHIFT = 1\n", "SHIFT = 1\n", "SHIFT = 2\n"):
        file.write_text(content)
        restart()
        counts.append(lowerings(lambda: compile_model(linear(), INPUTS)))
    assert counts == [1, 0, 1]


def test_nothing_is_stored_by_a_process_older_than_the_last_edit(checkout, empty_cache):
    file, restart = checkout
    restart(started=file.stat().st_ctime - 1)
    compile_model(linear(), INPUTS)
    assert not list(empty_cache.glob("programs/*/program.pte"))


def test_the_installed_compiler_and_its_serializer_are_in_the_key():
    names = {name for _, name in _cache._survey().files}
    assert {"executorch.exir/emit/_emitter.py", "torchao/quantization/pt2e/convert.py"} <= names
    assert "torch/export/exported_program.py" in names
    assert f"'flatbuffers': '{importlib.metadata.version('flatbuffers')}'" in (
        _cache.compiler_digest()
    )


@pytest.mark.parametrize("flow", ["float", "int8"])
def test_nothing_keeps_a_program_or_its_copy_of_the_model_alive(flow):
    program = compile_model(linear(), INPUTS, flow=flow)
    program.reference(INPUTS)
    watched = [weakref.ref(program), weakref.ref(program._graphs.source.model)]
    del program
    gc.collect()
    assert [each() for each in watched] == [None, None]


def test_a_custom_operators_python_is_never_taken_from_the_cache():
    factor = [2]
    with torch.library._scoped_library("hil_cache_test", "DEF") as library:
        library.define("times(Tensor x) -> Tensor")
        library.define("times.out(Tensor x, *, Tensor(a!) out) -> Tensor(a!)")
        library.impl("times", lambda x: x * factor[0], "CompositeExplicitAutograd")
        model, sums = Calling(lambda x: torch.ops.hil_cache_test.times(x)), []
        for factor[0] in (2, 3):
            sums.append(compile_model(model, INPUTS, flow="int8").reference(INPUTS)[0][0].sum())
    assert sums[1] == pytest.approx(1.5 * sums[0], rel=0.05)


def test_all_of_our_own_compiler_is_in_the_key():
    names = {name for _, name in _cache._survey().files}
    assert {"harness._graphs/_nodes.py", "harness.program/pte/_quantization.py"} <= names
    assert "harness.flows/cmsis_nn.py" in names


def test_a_patched_backend_is_foreign_code():
    flow = Flow("mine", base=type(find_flow("int8").backend)())
    assert not flow.runs_foreign_code
    flow.backend.quantizer = print
    assert flow.runs_foreign_code


def test_two_bounds_on_a_size_from_the_data_are_two_programs():
    def bounded(most):
        return Calling(lambda x: (kept := x.nonzero(), torch._check(kept.shape[0] <= most))[0])

    assert compile_model(bounded(4), INPUTS).hash != compile_model(bounded(5), INPUTS).hash


def test_the_number_of_threads_changes_nothing(monkeypatch):
    monkeypatch.setenv("ET_HIL_NO_CACHE", "1")
    model = seeded(lambda: nn.Sequential(nn.Conv2d(256, 64, 1), nn.ReLU(), nn.Conv2d(64, 8, 1)))
    before, hashes = torch.get_num_threads(), set()
    try:
        for threads in (1, 2):
            torch.set_num_threads(threads)
            hashes.add(compile_model(model, (noise(1, 256, 14, 14),), flow="int8").hash)
            assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(before)
    assert len(hashes) == 1


def test_an_audit_finds_an_entry_that_an_unseen_patch_made(monkeypatch):
    def compiled():
        return compile_model(linear(), INPUTS, flow="int8")

    with monkeypatch.context() as patch:
        patch.setattr(torch, "aminmax", lambda x, **k: (x.amin(**k) * 2, x.amax(**k) * 2))
        spoiled = compile_model(nn.Tanh(), INPUTS, flow="int8").hash
    compiled()
    monkeypatch.setenv("ET_HIL_AUDIT_CACHE", "1")
    monkeypatch.setattr("harness.program.compiler._cache._hits", iter([1, 2]))
    assert lowerings(compiled) == 1
    with pytest.raises(BenchFault, match="differs from what the cache"):
        compile_model(nn.Tanh(), INPUTS, flow="int8")
    assert compile_model(nn.Tanh(), INPUTS, flow="int8").hash != spoiled


def test_by_default_a_patch_between_two_checks_is_tested(native, monkeypatch, empty_cache):
    def verdict():
        return check(native, compile_model(nn.Hardswish(), INPUTS), INPUTS)

    monkeypatch.delenv("ET_HIL_CACHE")
    assert verdict().passed
    table = torch._decomp.decomposition_table
    monkeypatch.setitem(table, torch.ops.aten.hardswish.default, lambda x: x.relu())
    with pytest.raises(Mismatch):
        verdict().raise_on_mismatch()
    assert not (empty_cache / "programs").exists()


@pytest.mark.parametrize("flow", ["float", "int8"])
def test_without_the_cache_a_check_lowers_once(native, monkeypatch, flow):
    monkeypatch.delenv("ET_HIL_CACHE")
    assert lowerings(lambda: check(native, compile_model(linear(), INPUTS, flow=flow), INPUTS)) == 1


def test_a_command_is_told_of_the_cache_and_uses_it_when_asked(monkeypatch, capsys):
    def size(*flags):
        count = lowerings(
            lambda: main(["size", "sigmoid-odd", "--flow", "float", "--no-code", *flags])
        )
        return count, "--cache" in capsys.readouterr().err

    monkeypatch.delenv("ET_HIL_CACHE")
    assert size() == (1, False)
    monkeypatch.setattr("harness._text._remarks._LONG_SECONDS", 0)
    assert [size("--cache"), size("--cache"), size()] == [(1, False), (0, False), (1, True)]
