import gc
import importlib
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

from harness._text import steps_taken
from harness.flows import Flow, find_flow
from harness.program import _cache_key, compile_model
from harness.program._source import snapshot
from harness.program._trace_key import trace_of
from tests.support.projects import PYTEST, run
from tests.support.small_models import Calling, noise, seeded

pytestmark = pytest.mark.usefixtures("empty_cache")

INPUTS = (noise(2, 4),)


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
    monkeypatch.setattr(_cache_key, "_PACKAGES", ("edited_compiler",))

    def restart(started=float("inf")):
        monkeypatch.setattr(_cache_key, "_process_start", lambda: started)
        for memo in ("_first_survey", "compiler_digest", "_unchanged_with"):
            getattr(_cache_key, memo).cache_clear()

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
    names = {name for _, name in _cache_key._survey().files}
    assert {"executorch.exir/emit/_emitter.py", "torchao/quantization/pt2e/convert.py"} <= names
    assert f"'flatbuffers': '{importlib.metadata.version('flatbuffers')}'" in (
        _cache_key.compiler_digest()
    )


@pytest.mark.parametrize("flow", ["float", "int8"])
def test_nothing_keeps_a_program_or_its_copy_of_the_model_alive(flow):
    program = compile_model(linear(), INPUTS, flow=flow)
    program.reference(INPUTS)
    watched = [weakref.ref(program), weakref.ref(program._graphs.source.model)]
    del program
    gc.collect()
    assert [each() for each in watched] == [None, None]


@pytest.mark.parametrize("patched", ["method", "list", "item", "function"])
def test_a_patched_compiler_neither_reads_nor_writes_the_cache(monkeypatch, empty_cache, patched):
    from executorch.backends.cortex_m.passes import cortex_m_pass_manager as module

    def compile_and_refer():
        compile_model(linear(), INPUTS, flow="cmsis-nn").reference(INPUTS)

    manager, passes = module.CortexMPassManager, module.CortexMPassManager.legacy_pass_list
    original, transform = list(passes), manager.transform
    assert lowerings(compile_and_refer) == 1
    stored = sorted(empty_cache.glob("*/*/manifest.json"))
    with monkeypatch.context() as patch:
        if patched == "method":
            patch.setattr(manager, "transform", lambda self: transform(self))
        elif patched == "list":
            patch.setattr(manager, "legacy_pass_list", passes[1:])
        elif patched == "function":
            patch.setattr(module, "lift_constant_tensor_pass", lambda program: program)
        try:
            del passes[: patched == "item"]
            assert lowerings(compile_and_refer) == 1
            compile_model(nudged(), INPUTS, flow="cmsis-nn")
        finally:
            passes[:] = original
    assert sorted(empty_cache.glob("*/*/manifest.json")) == stored
    assert lowerings(compile_and_refer) == 0


def test_what_executorch_changes_in_itself_is_no_patch():
    from executorch.devtools import BundledProgram
    from executorch.devtools.bundled_program import config, serialize
    from executorch.devtools.etdump import schema_flatcc
    from executorch.devtools.etdump import serialize as etdump
    from executorch.exir import to_edge

    manager = to_edge(torch.export.export(nn.ReLU(), INPUTS)).to_executorch()
    suite = config.MethodTestSuite("forward", [config.MethodTestCase(INPUTS)])
    serialize.serialize_from_bundled_program_to_flatbuffer(BundledProgram(manager, [suite]))
    etdump.serialize_to_etdump_flatcc(schema_flatcc.ETDumpFlatCC(0, []))
    assert [lowerings(lambda: compile_model(linear(), INPUTS)) for _ in range(2)] == [1, 0]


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
    names = {name for _, name in _cache_key._survey().files}
    assert {"harness._graphs/_names.py", "harness.program/_quantization.py"} <= names
    assert "harness.flows/cmsis_nn.py" in names


@pytest.fixture
def exports(monkeypatch):
    """Grows by one for each export of a model."""
    calls, export = [], torch.export.export
    monkeypatch.setattr(torch.export, "export", lambda *a, **k: calls.append(1) or export(*a, **k))
    return calls


class Tunable(nn.Module):
    def __init__(self, slope=0.1, path="a", swapped=False, table=(1.0, 2.0), when_exported=2):
        super().__init__()
        self.add_module(path, linear())
        self.slope, self.path, self.swapped, self.when_exported = (
            slope,
            path,
            swapped,
            when_exported,
        )
        self.table = np.array(table * 2, "f")

    def forward(self, x):
        y = nn.functional.leaky_relu(getattr(self, self.path)(x), self.slope)
        first, second = (y, x) if self.swapped else (x, y)
        factor = self.when_exported if torch.compiler.is_exporting() else 2
        return (first - second)[:, : x.shape[1]] * torch.from_numpy(self.table) * factor


def test_an_unchanged_model_is_not_even_exported_and_any_change_is(exports):
    first = compile_model(Tunable(), INPUTS)
    again = compile_model(Tunable(), (noise(2, 4, seed=1),))
    assert (len(exports), again.pte, again.methods) == (1, first.pte, first.methods)
    changes = {"slope": 0.2, "path": "b", "swapped": True, "table": (1.0, 3.0), "when_exported": 3}
    for count, change in enumerate(changes.items(), 2):
        compile_model(Tunable(**dict([change])), INPUTS)
        assert len(exports) == count, change


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)),
        lambda x: x * x.sum().int().item(),
    ],
    ids=["cond", "item"],
)
def test_a_model_that_depends_on_its_data_has_no_shortcut(function):
    source = snapshot(Calling(function), None, find_flow("float"), {"forward": [INPUTS]}, {})
    assert trace_of(source) is None


def test_a_patch_is_noticed_in_a_module_that_pytest_loaded(tmp_path):
    """As it loads all of ours once we are installed from a wheel."""
    (tmp_path / "test_it.py").write_text(
        """
def test_it(monkeypatch):
    from harness._patches import first_patch
    from harness.flows import cmsis_nn

    assert "Rewriting" in type(cmsis_nn.__loader__).__name__ and not first_patch()
    monkeypatch.setattr(cmsis_nn.CortexM, "quantizer", print)
    assert first_patch() == "harness.flows.cmsis_nn.CortexM"
"""
    )
    status, output = run(*PYTEST, "-o", "python_files=test_*.py cmsis_nn.py", cwd=tmp_path)
    assert status == 0, output


def test_a_patched_backend_is_foreign_code():
    flow = Flow("mine", base=type(find_flow("int8").backend)())
    assert not flow.runs_foreign_code
    flow.backend.quantizer = print
    assert flow.runs_foreign_code
