import subprocess

import pytest
import torch

from harness import BenchFault, ModelFailure, Unsupported
from harness._system import find_tool
from harness._text import steps_taken
from harness.image import ImageSupplier, render_project
from harness.image._build import build_image
from harness.lab import load_lab
from harness.program import compile_model, read_program
from harness.run import open_board
from harness.verdict import check
from tests.support.delegate import delegating_program
from tests.support.faults import assert_sound, tanh_program
from tests.support.labs import BOTH_BOARDS, needs_m33_runtime, write_lab
from tests.support.small_models import Calling, classifier, noise, seeded


def bare_image(folder, **keys):
    lab = write_lab(folder, bare={"type": "qemu-m33", "runtime": False, **keys})
    return build_image(load_lab(lab).benches("bare")[0])


def test_an_image_is_built_once_and_again_when_a_source_changes(tmp_path):
    source = tmp_path / "extra é.cpp"
    text = '// {}\n__attribute__((constructor)) void extra() {{ asm volatile("{}"); }}'
    source.write_text(text.format(tmp_path, "nop"))
    builds = steps_taken["build"]
    first = bare_image(tmp_path, extra_sources=[source])
    assert bare_image(tmp_path, extra_sources=[source]) == first
    assert steps_taken["build"] == builds + 1
    source.write_text(text.format(tmp_path, "wfe"))
    assert bare_image(tmp_path, extra_sources=[source]).digest != first.digest


def test_the_lab_s_own_code_may_warn_and_its_errors_are_quoted(tmp_path):
    (tmp_path / "careless.cpp").write_text("void careless() { int forgotten; }")
    bare_image(tmp_path, extra_sources=["careless.cpp"])
    (tmp_path / "careless.cpp").write_text("void careless() { undeclared(); }")
    with pytest.raises(BenchFault, match="'undeclared' was not declared") as caught:
        bare_image(tmp_path, extra_sources=["careless.cpp"])
    assert caught.value.logs.exists()
    assert "include_dirs" in caught.value.hint


def test_pools_too_large_for_the_chip_say_so(tmp_path):
    with pytest.raises(BenchFault, match=r"(?s)overflowed.*pools"):
        bare_image(tmp_path, pools={"planned": "64 MiB"})


def test_a_rendered_project_builds_with_plain_cmake(tmp_path):
    (bench,) = load_lab().benches("native")
    render_project(bench, tmp_path / "my project")
    cmake, prefix = find_tool("cmake", ""), bench.setting("executorch_host_prefix")
    configure = [cmake, "-S", "my project", "-B", "out", f"-DEXECUTORCH_HOST_PREFIX={prefix}"]
    subprocess.run(configure, cwd=tmp_path, check=True)
    subprocess.run([cmake, "--build", "out", "-j2"], cwd=tmp_path, check=True)
    assert (tmp_path / "out/runner").read_bytes().startswith(b"\x7fELF")


@pytest.mark.parametrize("name", BOTH_BOARDS)
def test_an_embedded_program_is_never_uploaded(name):
    model, inputs = classifier()
    program = compile_model(model, inputs)
    with open_board(name, embed=True) as board:
        uploads = steps_taken["upload"]
        assert check(board, program, [inputs]).passed
        assert steps_taken["upload"] == uploads + 1, "the input alone"


@pytest.mark.parametrize("name", BOTH_BOARDS)
def test_what_the_device_holds_is_not_sent_again(name):
    with open_board(name) as board:
        assert_sound(board)
        uploads = steps_taken["upload"]
        assert_sound(board)
        assert steps_taken["upload"] == uploads
        assert_sound(board, seed=1)
        assert steps_taken["upload"] == uploads + 1


@needs_m33_runtime
def test_fifty_models_need_one_flash_at_most():
    cases = []
    for width in range(1, 51):
        activation = [torch.nn.LeakyReLU, torch.nn.Tanh, torch.nn.Sigmoid, torch.nn.ELU][width % 4]
        layer = seeded(lambda width=width: torch.nn.Linear(width, 3))
        inputs = (noise(1, width),)
        cases.append((compile_model(torch.nn.Sequential(layer, activation()), inputs), inputs))
    with open_board("qemu-m33") as board:
        board.expect(program for program, _ in cases)
        flashes = steps_taken["flash"]
        assert all(check(board, program, [inputs]).passed for program, inputs in cases)
        assert steps_taken["flash"] <= flashes + 1


@pytest.mark.parametrize("name", BOTH_BOARDS)
def test_a_missing_kernel_is_named_before_anything_is_flashed(name):
    renamed = read_program(tanh_program().pte.replace(b"aten::tanh", b"mine::tanh"))
    flashes = steps_taken["flash"]
    with open_board(name) as board:
        with pytest.raises(Unsupported, match=r"no kernel for mine::tanh\.out"):
            board.run(renamed, (torch.zeros(16),))
        assert steps_taken["flash"] == flashes
        assert_sound(board)


@pytest.mark.parametrize("name", BOTH_BOARDS)
def test_a_pool_that_is_too_small_is_named_with_its_size_and_setting(name, tmp_path):
    pools = {"program": "8 KiB", "input": "8 KiB", "planned": "32 KiB", "method": "1 KiB"}
    long_chain = Calling(lambda x: sum(x.tanh() * step for step in range(2, 8)))
    too_large = {
        "program": (seeded(lambda: torch.nn.Linear(64, 64)), noise(1, 64)),
        "input": (Calling(torch.tanh), noise(3000)),
        "planned": (Calling(lambda x: x.repeat(4000)), noise(4)),
        "method": (long_chain, noise(4)),
    }
    with open_board("small", lab=write_lab(tmp_path, small={"type": name, "pools": pools})) as b:
        for pool, (model, value) in too_large.items():
            with pytest.raises(ModelFailure, match=f"The {pool} pool of small has") as caught:
                b.run(compile_model(model, (value,)), (value,))
            assert f"Raise {pool} under [boards.small.pools]" in caught.value.hint
            assert_sound(b)


def test_the_running_board_has_the_last_word_on_its_kernels(tmp_path):
    (tmp_path / "dropped.cpp").write_text('const char* never_registered = "mine::tanh.out";')
    lab = write_lab(tmp_path, bench={"type": "native", "extra_sources": ["dropped.cpp"]})
    renamed = read_program(tanh_program().pte.replace(b"aten::tanh", b"mine::tanh"))
    with open_board("bench", lab=lab) as board, pytest.raises(Unsupported, match="mine::tanh"):
        board.run(renamed, (torch.zeros(16),))


def test_a_foreign_delegate_is_called_one(native):
    sample = (torch.zeros(4),)
    with pytest.raises(Unsupported, match=r"(?s)delegated to DoublingBackend.*partitioner"):
        native.run(delegating_program(sample), sample)


@needs_m33_runtime
def test_an_operator_that_a_flow_kept_whole_is_named_with_its_layer_and_a_flow_that_works():
    class Recurrent(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.gru = torch.nn.GRU(4, 4)

        def forward(self, x):
            return self.gru(x)[0]

    model, sample = seeded(Recurrent), (noise(2, 1, 4),)
    with open_board("qemu-m33") as board:
        with pytest.raises(Unsupported, match=r"(?s)linear\.out \(in gru\).*float or int8"):
            board.run(compile_model(model, sample, flow="cmsis-nn"), sample)
        assert check(board, compile_model(model, sample, flow="int8"), [sample]).passed


@needs_m33_runtime
def test_a_sweep_starts_with_every_kernel(tmp_path, monkeypatch):
    (bench,) = load_lab().benches("qemu-m33")
    images = ImageSupplier(bench)
    for file in ("_file", "_cached_file"):
        monkeypatch.setattr(images, file, tmp_path / "nothing remembered.json")
    images.expect_sweep()
    first = images.shared(frozenset(["aten::tanh.out"]))
    assert images.shared(frozenset(["aten::cumsum.out"])) == first
