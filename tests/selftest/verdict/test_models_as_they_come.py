"""Keys, keywords, named outputs, exported programs, files and shared state."""

import collections
import pickle
import shlex
import sys

import numpy as np
import pytest
import torch
from torch import nn

from harness import Mismatch, ModelFailure, Unsupported
from harness.cli import main
from harness.program import Sample, compile_model, load_inputs, read_program
from harness.run import open_board
from harness.verdict import Tolerance, check, keep_run, replay
from tests.support.labs import faulty_lab, needs_m33_runtime
from tests.support.projects import run
from tests.support.small_models import Calling, noise, seeded

A, B, C = (noise(2, 4, seed=seed) for seed in range(3))
Heads = collections.namedtuple("Heads", "boxes scores")


class Keyed(nn.Module):
    def forward(self, parts, gain=None, *, offset=0):
        return {"sum": parts["a"] * gain - parts["b"], "heads": Heads(offset + 1, offset * 2)}


EXAMPLE = Sample({"a": A, "b": B}, A, offset=C)


@pytest.fixture(scope="module")
def keyed():
    return compile_model(Keyed(), EXAMPLE)


@pytest.mark.parametrize(
    "sample",
    [
        Sample({"b": B, "a": A}, A, offset=C),
        Sample(offset=C, gain=A, parts={"b": B, "a": A}),
        pickle.loads(pickle.dumps(EXAMPLE)),
    ],
    ids=["keys", "keywords", "pickled"],
)
def test_inputs_bind_by_name_and_outputs_keep_theirs(sound, keyed, sample):
    named = check(sound, keyed, sample).runs[0].named_outputs
    assert list(named) == ["sum", "heads.boxes", "heads.scores"]
    np.testing.assert_allclose(named["sum"], A * A - B, atol=1e-6)


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        (Sample({"x": A, "b": B}, A, offset=C), "takes a, b, and was given x, b"),
        (Sample({"a": A, "b": B}, A, shift=C), "was given parts, gain, shift"),
        (Sample({"a": A, "b": B}, A, gain=A, offset=C), "gain twice"),
        (Sample([A, B], A, offset=C), "is a list, which it was not"),
    ],
)
def test_other_names_are_refused(keyed, sample, message):
    with pytest.raises(ModelFailure, match=message):
        keyed.prepare_inputs(sample)


def test_a_bare_pte_and_calibration_bind_by_key_too(keyed):
    shuffled = Sample({"b": B, "a": A}, A, offset=C)
    np.testing.assert_array_equal(read_program(keyed.pte).prepare_inputs(shuffled)[0], A)
    model = Calling(lambda parts: parts["a"] - parts["b"])
    first, second = (
        compile_model(model, ({"a": A, "b": B},), flow="int8", calibration=(parts,)).pte
        for parts in ({"a": A, "b": B * 9}, {"b": B * 9, "a": A})
    )
    assert first == second


def test_expected_outputs_bind_by_key(sound, keyed):
    right = Keyed()(*EXAMPLE, **EXAMPLE.kwargs)
    assert check(sound, keyed, EXAMPLE, expected=dict(reversed(right.items()))).passed
    with pytest.raises(ModelFailure, match=r"the model returns sum, heads\.boxes"):
        check(sound, keyed, EXAMPLE, expected={"total": right["sum"], "heads": right["heads"]})


def test_an_npz_binds_by_its_names(keyed, tmp_path):
    np.savez(tmp_path / "good.npz", offset=C, b=B, gain=A * 2, a=A)
    bound = keyed.prepare_inputs(load_inputs(tmp_path / "good.npz"))
    np.testing.assert_array_equal(bound, [A, B, A * 2, C])
    np.savez(tmp_path / "bad.npz", offset=C, b=B, gian=A, a=A)
    with pytest.raises(ModelFailure, match=r"holds offset, b, gian, a, .* takes parts\.a"):
        keyed.prepare_inputs(load_inputs(tmp_path / "bad.npz"))


@pytest.mark.parametrize("flow", ["float", "int8"])
def test_pytorchs_own_named_tuples_work(sound, flow):
    program = compile_model(Calling(lambda x: x.max(1)), (A,), flow=flow)
    assert list(check(sound, program, (A,)).runs[0].named_outputs) == ["values", "indices"]


@pytest.mark.parametrize("flow", ["float", "int8"])
def test_a_pt2_keeps_its_dynamic_shapes(sound, tmp_path, flow):
    batch = torch.export.Dim("batch", max=4)
    shapes = (({0: batch}, {0: 2 * batch}),)
    model = Calling(lambda x, y: torch.cat([x, y]).relu())
    exported = torch.export.export(model, (A, noise(4, 4)), dynamic_shapes=shapes)
    torch.export.save(exported, tmp_path / "model.pt2")
    samples = [(noise(n, 4), noise(2 * n, 4, seed=1)) for n in (1, 4, 3)]
    program = compile_model(tmp_path / "model.pt2", samples, flow=flow)
    assert check(sound, program, samples).runs[-1].outputs[0].shape == (9, 4)
    with pytest.raises(ModelFailure, match="upper bound of 4"):
        program.prepare_inputs((noise(5, 4), noise(10, 4)))


def test_raw_inputs_are_in_the_boards_layout_and_the_users_files_stay(tmp_path, capsys):
    image = noise(1, 3, 2, 2).to(memory_format=torch.channels_last)
    (tmp_path / "m.pte").write_bytes(compile_model(nn.ReLU(), (image,)).pte)
    (tmp_path / "x.bin").write_bytes(image.permute(0, 2, 3, 1).contiguous().numpy().tobytes())
    (tmp_path / "short.bin").write_bytes(bytes(47))
    for earlier in ("output1.npy", "output-notes.npy"):
        (tmp_path / earlier).touch()
    command = ["run", str(tmp_path / "m.pte"), "--out", str(tmp_path), "--input"]
    assert main([*command, str(tmp_path / "x.bin")]) == 0
    np.testing.assert_array_equal(np.load(tmp_path / "output0.npy"), image.relu())
    assert sorted(path.name for path in tmp_path.glob("out*")) == [
        "output-notes.npy",
        "output0.npy",
        "output1.npy",
    ]
    assert main([*command, str(tmp_path / "short.bin")]) == 1
    assert "47 bytes, and its input, float32[1,3,2,2], 48" in capsys.readouterr().err


class Register(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("state", torch.ones(2))

    def set_state(self, value):
        self.state.copy_(value)

    def forward(self, x):
        return self.state * 2 + x


@pytest.mark.parametrize("flow", ["float", "int8"])
def test_state_carries_from_one_method_to_another(sound, flow, tmp_path):
    x, five = (torch.tensor([0.0, 10.0]),), (torch.tensor([5.0, 0.0]),)
    program = compile_model(Register(), x, methods={"set_state": five}, flow=flow)
    methods = ["forward", "set_state", "forward"]
    verdict = check(sound, program, [x, five, x], method=methods)
    assert verdict.passed
    outputs = [verdict.runs[n].outputs[0] for n in (0, 2)]
    np.testing.assert_allclose(outputs, [[2, 12], [10, 10]], atol=0.05)
    wrong = check(
        sound, program, [five, x], method=methods[1:], expected=[None, x], failures=tmp_path
    )
    assert not wrong.passed and not replay(sound, wrong.folder).passed


class Branching(nn.Module):
    def forward(self, x):
        return x + 1 if x.sum() > 0 else x - 1


@pytest.mark.parametrize(
    ("request_", "kind", "message"),
    [
        (lambda: (Branching(), (A,)), Unsupported, r"(?s)they_come.py:\d+.*torch.cond"),
        (lambda: (torch.jit.trace(nn.ReLU(), A), (A,)), Unsupported, "is TorchScript"),
        (lambda: (nn.ReLU(), (torch.ones([1] * 17),)), ModelFailure, "17 dimensions"),
        (lambda: (Calling(lambda x: x.view([8] + [1] * 16)), (A,)), Unsupported, "view.*17 dim"),
        (lambda: (nn.ReLU(), (torch.ones(1).expand(10**10),)), ModelFailure, "40,000,000,000"),
        (lambda: ("missing.pt2", (A,)), ModelFailure, "No such file"),
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_what_cannot_work_gets_one_message(request_, kind, message):
    with pytest.raises(kind, match=message):
        compile_model(*request_())


def test_a_pass_of_the_backend_that_fails_names_the_users_layer():
    model = nn.Sequential(nn.Conv2d(4, 8, 3), nn.Hardtanh(0.0, float("inf")))
    with pytest.raises(Unsupported, match=r"At the model's aten::\w+ \(module [01]\)"):
        compile_model(model, (noise(1, 4, 6, 6),), flow="cmsis-nn")


@pytest.mark.parametrize("bound", [{"min_cosine": -1}, {"min_accuracy": 0}, {"min_snr_db": -400}])
def test_a_bound_that_cannot_fail_is_no_bound(bound):
    with pytest.raises(ModelFailure, match="any values would pass"):
        Tolerance(elementwise=False, **bound)


def test_a_bound_on_classes_leaves_no_other_output_unjudged(sound):
    program = compile_model(Calling(lambda x: (x + 1, x * 2)), (A,))
    classes = Tolerance(elementwise=False, top_k=1)
    assert check(sound, program, (A,), expected=(A + 5, A * 2), tolerance=classes).passed
    assert not check(sound, program, (A,), expected=(A + 1, A * 3), tolerance=classes).passed


def test_one_wrong_sample_among_many_makes_a_small_folder(sound, tmp_path):
    samples = [(A * n,) for n in range(300)]
    expected = [x.relu() + (n == 200) for n, (x,) in enumerate(samples)]
    program = compile_model(nn.ReLU(), (A,))
    verdict = check(sound, program, samples, expected=expected, failures=tmp_path)
    assert [path.name for path in verdict.folder.glob("sample*")] == ["sample200"]
    assert len(list(verdict.folder.rglob("*"))) < 20
    assert "Sample 200, output 0" in replay(sound, verdict.folder).explanation


def test_the_printed_command_repeats_the_failure_from_any_folder(tmp_path, monkeypatch):
    (lab := tmp_path / "my lab").mkdir()
    monkeypatch.chdir(lab)
    with open_board("faulty", lab=faulty_lab(lab).name) as board:
        verdict = check(board, compile_model(nn.Sigmoid(), (A,)), (A,), failures="results")
    _, *words = shlex.split(verdict.explanation.rpartition("Run it again: ")[2])
    program = "import sys, harness.cli; sys.exit(harness.cli.main())"
    status, output = run(sys.executable, "-c", program, *words, cwd=tmp_path)
    assert status == 1 and "First diverging operator: aten::sigmoid.out" in output


class Remembering(Register):
    def forward(self, x):
        return self.state.add_(x[0, :2]).repeat(4).sigmoid()


@pytest.mark.parametrize("model", [nn.Sigmoid, Remembering])
def test_a_run_that_its_test_judged_is_never_its_own_reference(sound, faulty, tmp_path, model):
    program = read_program(compile_model(model(), (A,)).pte)
    outputs = faulty.run(program, (A,)).outputs
    keep_run(faulty, program, (A,), outputs, method=None, failures=tmp_path, name="t", seed=1)
    if model is nn.Sigmoid:
        assert [replay(board, tmp_path / "t").passed for board in (sound, faulty)] == [True, False]
        return
    with pytest.raises(Mismatch, match="the same outputs as the run that its test failed"):
        replay(faulty, tmp_path / "t")
    with pytest.raises(ModelFailure, match=r"other outputs .* no reference"):
        replay(sound, tmp_path / "t")


@needs_m33_runtime
@pytest.mark.parametrize("tail", [nn.Flatten(2), nn.Softmax(1)], ids=str)
def test_a_layout_that_was_asked_for_meets_its_known_bug(tail):
    inputs = (noise(1, 4, 5, 5),)

    def checked(tail, **options):
        model = seeded(lambda: nn.Sequential(nn.Conv2d(4, 4, 1), tail))
        program = compile_model(model, inputs, flow="cmsis-nn", **options)
        check(board, program, inputs).raise_on_mismatch()

    with open_board("qemu-m33") as board:
        with pytest.raises(ModelFailure, match="known bug"):
            checked(tail, layout="channels-last")
        checked(tail, layout="contiguous")


def test_the_first_cortex_m_file_of_a_process_has_a_reference(tmp_path):
    (tmp_path / "m.pte").write_bytes(compile_model(nn.Linear(4, 4), (A,), flow="cmsis-nn").pte)
    program = """
import numpy as np
from harness.program import read_program, run_kernel
program = read_program("m.pte")
first = program.method().instructions[0]
assert run_kernel(program, first, {first.inputs[0]: np.ones((2, 4), "f")})
"""
    status, output = run(sys.executable, "-c", program, cwd=tmp_path)
    assert status == 0, output


def test_positions_bind_as_in_pytorch_whatever_the_order_of_the_examples_keywords(sound):
    class Difference(nn.Module):
        def forward(self, x, plus=None, minus=None):
            return x + plus - minus

    program = compile_model(Difference(), Sample(A, minus=C, plus=B))
    for sample in ((A, B, C), Sample(A, B, minus=C), Sample(A, minus=C, plus=B)):
        np.testing.assert_allclose(sound.run(program, sample).outputs[0], A + B - C, atol=1e-6)
