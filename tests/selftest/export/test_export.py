import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from harness import BenchFault, Mismatch, ModelFailure
from harness.cli import main
from harness.export import export, is_exported, judge_outputs, run_exported
from harness.image import read_tree
from harness.models import zoo
from harness.program import Stream, compile_model
from harness.run import open_board
from harness.size import BudgetMissed, Budgets, measure_size
from tests.support.labs import needs_m33_runtime
from tests.support.projects import run
from tests.support.rt700.bench import rehearsal
from tests.support.rt700.installs import arm_tool, needs_installs, stand_in_neutron_libraries
from tests.support.small_models import Accumulator, Calling, Recurrent, frames, noise, seeded

IMAGES = [(noise(1, 2, 3, 4, seed=n).to(memory_format=torch.channels_last),) for n in range(3)]
RIGHT = [(x.relu().numpy(), x.sum(1).numpy()) for (x,) in IMAGES]
PLENTY = Budgets(max_ram="9 MiB", max_flash="9 MiB")
RELEASED = Path(__file__).with_name("released")
"""What the first release wrote for `two`, with only a few of the project's sources."""


@pytest.fixture(scope="module")
def folder(native, tmp_path_factory):
    """Its first output lies channels-last."""
    name = 'a "name" */\nPASSED\n\\ é??/'
    program = compile_model(Calling(lambda x: (x.relu(), x.contiguous().sum(1))), IMAGES, name=name)
    return export(native, program, IMAGES, tmp_path_factory.mktemp("export") / "an app").folder


def raw(vector):
    return vector[0].transpose(0, 2, 3, 1).tobytes() + vector[1].tobytes()


def test_the_application_passes_and_fails_once_a_vector_is_changed(native, folder, tmp_path):
    assert run_exported(native, folder).count(": right, ") == 3
    changed = shutil.copytree(folder, tmp_path / "changed")
    (changed / "vectors/1/output1.bin").write_bytes(bytes(48))
    with pytest.raises(Mismatch, match=r"output1 differs, first in element 0.\nVector 1: WRONG"):
        run_exported(native, changed)
    assert not any("protocol" in file.name or "pools" in file.name for file in folder.rglob("*"))


def test_the_application_closes_the_loop_itself_between_two_scales(native, tmp_path):
    samples, fed = frames(300, state=-1.5), {"h": 1}
    program = compile_model(
        seeded(Recurrent), samples[:9], flow="int8", quantized_io=True, feedback=fed
    )
    done = export(native, program, samples, tmp_path, stream=Stream(feedback=fed))
    for number in range(1, done.vectors):
        (tmp_path / f"vectors/{number}/input1.bin").write_bytes(bytes(32))
    assert run_exported(native, tmp_path).count(": right, ") == 32
    method, header = program.method(), (tmp_path / "model.h").read_text()
    grids = [method.values[i].quantization for i in (method.inputs[1], method.outputs[1])]
    assert grids[0] != grids[1]
    for grid in grids:
        assert f"/*scale=*/{grid.scale}, /*zero_point=*/{grid.zero_point}," in header
    assert (tmp_path / "model.pte").read_bytes() == program.pte


def test_captured_outputs_pass_in_every_form(folder, tmp_path):
    (tmp_path / "all.bin").write_bytes(b"".join(map(raw, RIGHT)))
    np.savez(tmp_path / "stacked.npz", *map(np.stack, zip(*RIGHT, strict=True)))
    np.savez(tmp_path / "joined.npz", *map(np.concatenate, zip(*RIGHT, strict=True)))
    (tmp_path / "each").mkdir()
    for number, array in enumerate(x for vector in RIGHT for x in vector):
        np.save(tmp_path / f"each/out{number + 8}.npy", array)
    for name in ("all.bin", "stacked.npz", "joined.npz", "each"):
        assert main(["replay", str(folder), "--outputs", str(tmp_path / name)]) == 0, name
    (tmp_path / "one.bin").write_bytes(raw(RIGHT[2]))
    assert judge_outputs(folder, tmp_path / "one.bin", sample=2).passed
    assert "Sample 1, output 0" in judge_outputs(folder, tmp_path / "one.bin", sample=1).explanation


def test_a_capture_in_another_layout_or_of_another_size_says_so(folder, tmp_path, capsys):
    capture = tmp_path / "capture.bin"
    capture.write_bytes(b"".join(x.copy().tobytes() for vector in RIGHT for x in vector))
    assert main(["replay", str(folder), "--outputs", str(capture)]) == 1
    assert "A layout permutation explains it" in capsys.readouterr().err
    capture.write_bytes(raw(RIGHT[0]))
    with pytest.raises(ModelFailure, match=r"has 144 bytes, .* of 3 vectors are 432 bytes"):
        judge_outputs(folder, capture)
    with pytest.raises(ModelFailure, match="cannot be read"):
        judge_outputs(folder, tmp_path / "none.bin")
    (tmp_path / "export.json").write_text(json.dumps({"version": 2}))
    with pytest.raises(ModelFailure, match="version 2"):
        judge_outputs(tmp_path, capture)


def two(x):
    return {"scores": x * 2, "boxes": x - 3}


def exported(board, folder, function, rows, **options):
    samples = [(row,) for row in torch.as_tensor(rows)]
    return export(board, compile_model(Calling(function), samples), samples, folder, **options)


def test_a_capture_is_read_by_its_names_and_numbers(native, tmp_path):
    rows = noise(12, 4).numpy()
    app, (scores, boxes) = exported(native, tmp_path / "app", two, rows).folder, two(rows).values()
    np.savez(tmp_path / "right.npz", boxes=boxes.astype("f8"), scores=scores.astype("f8"))
    np.savez(tmp_path / "swapped.npz", boxes=scores, scores=boxes)
    np.save(tmp_path / "log.npy", np.hstack([scores, boxes]))
    for name, values in two(rows).items():
        values.tofile(tmp_path / f"{name}.raw")
        for number, row in enumerate(values):
            row.tofile(tmp_path / f"frame{number}_{name}.bin")
    for pattern in ("right.npz", "log.npy", "*.raw", "*.bin"):
        verdict = judge_outputs(app, sorted(tmp_path.glob(pattern)))
        assert verdict.passed and not verdict.warnings, pattern
    assert not judge_outputs(app, tmp_path / "swapped.npz").passed
    np.savez(tmp_path / "partly.npz", boxes=boxes, other=scores)
    np.savetxt(tmp_path / "log.dat", scores)
    for name, cause in {"partly.npz": "returns scores, boxes", "log.dat": "is text"}.items():
        with pytest.raises(ModelFailure, match=cause):
            judge_outputs(app, tmp_path / name)


def test_the_vectors_themselves_are_no_plain_pass(folder, tmp_path):
    assert "with themselves" in judge_outputs(folder, folder / "vectors").warnings[0]
    copy = shutil.copytree(folder / "vectors", tmp_path / "card")
    assert "a copy of" in judge_outputs(folder, copy).warnings[0]
    (copy / "0/result.dat").write_bytes(bytes(144))
    with pytest.raises(ModelFailure, match=r"also holds .*result\.dat"):
        judge_outputs(folder, copy)


@pytest.mark.filterwarnings("ignore::harness.verdict.WeakReferenceWarning")
def test_small_values_are_held_to_their_own_scale(native, tmp_path):
    small = np.array([[1e-3, 2e-3, 5e-4]], "f")
    app = exported(native, tmp_path / "app", torch.square, small).folder
    for gain, passes in ((1 + 1e-6, True), (0, False), (-1, False), (1.01, False)):
        (gain * small**2).tofile(tmp_path / "capture.bin")
        assert judge_outputs(app, tmp_path / "capture.bin").passed == passes, gain


@pytest.mark.filterwarnings("ignore::harness.verdict.WeakReferenceWarning")
def test_vectors_that_wrong_code_could_match_pass_weakly(native, tmp_path):
    done = exported(native, tmp_path / "app", torch.relu, [[-1.0, -2.0]], run=True)
    assert done.console.endswith("\nPASSED WEAKLY") and "Weak pass" in done.notes[0]
    np.zeros(2, "f").tofile(tmp_path / "capture.bin")
    assert judge_outputs(done.folder, tmp_path / "capture.bin").warnings
    done = exported(native, tmp_path / "app", torch.sqrt, [[1.0, 2.0], [-1.0, -2.0]])
    assert "kVectorsAreWeak = true" in (done.folder / "vectors.cpp").read_text()
    assert "NaN" in judge_outputs(done.folder, done.folder / "vectors").unchecked[0]


@pytest.mark.parametrize(
    "edit",
    [{"shape": [1, 4.0]}, {"dim_order": [5, 0]}, {"dtype": "object"}, {"file": "../x.bin"}],
    ids=str,
)
def test_an_edited_manifest_is_refused(tmp_path, edit):
    app = shutil.copytree(RELEASED, tmp_path / "app")
    manifest = json.loads((app / "export.json").read_text())
    manifest["vectors"][0]["outputs"][0].update(edit)
    (app / "export.json").write_text(json.dumps(manifest))
    with pytest.raises(ModelFailure, match=r"export\.json cannot be used"):
        judge_outputs(app, app / "vectors")


def test_a_manifest_of_the_first_release_opens_with_its_names(tmp_path):
    scores, boxes = two(np.arange(4.0) / [[1], [2], [3]]).values()
    np.savez(tmp_path / "right.npz", boxes=boxes, scores=scores)
    np.savez(tmp_path / "swapped.npz", boxes=scores, scores=boxes)
    assert judge_outputs(RELEASED, tmp_path / "right.npz").passed
    assert not judge_outputs(RELEASED, tmp_path / "swapped.npz").passed


def test_code_from_before_libraries_gets_its_upgrade_step(native, tmp_path):
    def as_released(app):
        exported(native, app, two, noise(3, 1, 4))
        for name in (".et-hil-written.json", "model.cmake", "model.cpp", "vectors.h"):
            (app / name).unlink()
        for name in ("generated", "include", "support"):
            shutil.rmtree(app / name)
        return shutil.copytree(RELEASED, app, dirs_exist_ok=True)

    plain, edited = as_released(tmp_path / "plain"), as_released(tmp_path / "edited")
    assert exported(native, plain, torch.tanh, noise(2, 5), run=True).console.endswith("\nPASSED")
    assert (plain / "vectors.orig/2/output1.bin").exists()
    assert not list(plain.glob("model_memory*")) and not (plain / "main.cpp.orig").exists()
    mine = f"// mine\n{(edited / 'main.cpp').read_text()}"
    (edited / "main.cpp").write_text(mine)
    before = read_tree(edited, "")
    with pytest.raises(BenchFault, match=r"(?s)has main\.cpp.*main\.cpp\.orig.*model::run"):
        exported(native, edited, torch.tanh, noise(2, 5))
    assert read_tree(edited, "") == before
    exported(native, edited, torch.tanh, noise(2, 5), overwrite=True, run=True)
    assert (edited / "main.cpp.orig").read_text() == mine


def test_a_retrained_model_keeps_the_users_code_and_no_old_vector(native, tmp_path):
    exported(native, tmp_path, two, noise(3, 1, 4))
    edited = {
        name: f"// mine\n{(tmp_path / name).read_text()}" for name in ("main.cpp", "port.cpp")
    }
    for name, text in edited.items():
        (tmp_path / name).write_text(text)
    done = exported(native, tmp_path, torch.tanh, noise(2, 5))
    assert {name: (tmp_path / name).read_text() for name in edited} == edited
    assert "main.cpp" in done.notes[0]
    assert sorted(each.name for each in (tmp_path / "vectors").iterdir()) == ["0", "1"]
    (tmp_path / "model.h").write_text("mine")
    with pytest.raises(BenchFault, match=r"has model\.h"):
        exported(native, tmp_path, two, noise(1, 4))
    exported(native, tmp_path, two, noise(1, 4), overwrite=True)
    assert "mine" in [each.read_text() for each in tmp_path.glob("model.h.orig*")]
    assert (tmp_path / "main.cpp").read_text() == edited["main.cpp"]


def test_only_what_is_plainly_an_export_is_built(native, folder, tmp_path):
    assert is_exported(folder) and not is_exported(RELEASED)
    sent = shutil.copytree(folder, tmp_path / "sent")
    (sent / "failure.json").write_text("{}")
    assert not is_exported(sent)
    with pytest.raises(BenchFault, match="so it is not built"):
        run_exported(native, sent)


def test_nothing_is_written_over_a_budget_or_over_an_edited_file(native, tmp_path):
    program, inputs = compile_model(nn.Tanh(), IMAGES), IMAGES[0]
    with pytest.raises(BudgetMissed):
        export(native, program, inputs, tmp_path, budgets=Budgets(max_flash=10))
    (tmp_path / "main.cpp").write_text("mine")
    with pytest.raises(BenchFault, match=r"has main\.cpp, which et-hil did not write"):
        export(native, program, inputs, tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["main.cpp"]


@needs_m33_runtime
def test_state_fixed_numbers_and_dynamic_shapes_run_on_a_cortex_m(tmp_path):
    rows = {"inputs": ({0: torch.export.Dim("rows", max=6)}, None)}
    cases = [
        (Accumulator(), [(noise(3),)] * 3, {}),
        (
            Calling(lambda x, n: x * n),
            [(noise(n, 2), 3) for n in (4, 6, 2)],
            {"dynamic_shapes": rows},
        ),
    ]
    with open_board("qemu-m33") as board:
        for number, (model, samples, options) in enumerate(cases):
            program = compile_model(model, samples, **options)
            done = export(board, program, samples, tmp_path / str(number), run=True)
            assert done.console.count(": right, ") == 3


def cifarnet(flow):
    case = zoo.case("cifarnet")
    model, example = case.build()
    return compile_model(model, example, flow=flow, calibration=case.samples(8)), example


def damage_a_weight(folder):
    pte = bytearray((folder / "model.pte").read_bytes())
    pte[len(pte) * 3 // 4] ^= 0x40
    (folder / "model.pte").write_bytes(pte)


@needs_m33_runtime
def test_cifarnet_builds_by_its_readme_and_takes_what_size_said(tmp_path):
    program, example = cifarnet("cmsis-nn")
    with open_board("qemu-m33") as board:
        size = measure_size(program, board.benches[0], run_on=board, inputs=example)
        done = export(board, program, example, tmp_path, run=True, budgets=PLENTY)
        count = int(re.search(r"right, (\d+) instructions", done.console)[1])
        assert count == pytest.approx(done.verdict.runs[0].count, rel=0.001)
        command = re.search(r"```sh\n(.*)\n", (tmp_path / "README.md").read_text())[1]
        status, output = run("bash", "-c", command, cwd=tmp_path)
        assert status == 0, output
        damage_a_weight(tmp_path)
        with pytest.raises(Mismatch, match="The program differs from the one that was tested"):
            run_exported(board, tmp_path)
        assert board.run(program, example).count == done.verdict.runs[0].count
    listed = subprocess.check_output([arm_tool("size"), tmp_path / "build/runner.elf"], text=True)
    text, data, bss = map(int, listed.split("\n")[1].split()[:3])
    ram, flash = (each.used for each in done.budgets)
    assert (ram, flash) == (size.application_ram_bytes, size.product_flash_bytes)
    # The rest is the emulated board's own start-up and serial port.
    assert 0 <= data + bss - ram < 256 and 0 <= text + data - flash < 2048


@needs_installs
@pytest.mark.usefixtures("neutron_double")
@pytest.mark.parametrize("flow", ["cmsis-nn", "neutron"])
def test_cifarnet_passes_on_the_model_of_the_rt700_until_it_is_damaged(tmp_path, monkeypatch, flow):
    monkeypatch.setenv("NEUTRON_LIB_DIR", str(stand_in_neutron_libraries()))
    program, example = cifarnet(flow)
    with rehearsal(tmp_path) as (_, lab), open_board("rt700", lab=lab) as board:
        done = export(board, program, example, tmp_path / "app", run=True)
        assert ("npu=stand-in" in done.console) == (flow == "neutron")
        assert "Vector 0: right" in done.console
        assert bool(done.notes) == (flow == "neutron")
        damage_a_weight(tmp_path / "app")
        with pytest.raises(Mismatch, match="The program differs"):
            run_exported(board, tmp_path / "app")
    print(done.console)


@needs_m33_runtime
def test_without_the_board_an_emulator_measures_and_the_command_says_so(tmp_path, capsys):
    lab = tmp_path / "lab.toml"
    lab.write_text(f'[settings]\nmcux_sdk_dir = "{tmp_path / "none"}"\n')
    command = ["export", "digits", "--flow", "cmsis-nn", "--board", "rt700", "--lab", str(lab)]
    command += ["--out", str(tmp_path / "app"), "--results", str(tmp_path), "--max-count", "1"]
    assert main(command) == 0
    said = capsys.readouterr()
    assert (
        "measured on qemu-m33 instead" in said.err
        and "max_count of 1 cycles is not checked" in said.out
    )
    assert (tmp_path / "app/rt700.ld").exists()
    assert main([*command, "--run"]) == 2
