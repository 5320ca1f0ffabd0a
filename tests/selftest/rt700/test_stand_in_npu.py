"""ExecuTorch's real Neutron backend in the real image, over the stand-ins for NXP's parts."""

import subprocess
import sys

import pytest

from harness import BenchFault, ModelFailure
from harness.models import zoo
from harness.program import compile_model, read_program
from harness.run import open_board
from harness.verdict import check
from tests.support.faults import assert_sound, device_of
from tests.support.rt700.bench import rehearsal
from tests.support.rt700.installs import (
    STAND_IN_COMPILER,
    needs_installs,
    stand_in_neutron_libraries,
)

pytestmark = needs_installs
MARKER = b"NOT NEUTRON MICROCODE"


@pytest.fixture(scope="module")
def stand_ins():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(STAND_IN_COMPILER)
        patch.setenv("NEUTRON_LIB_DIR", str(stand_in_neutron_libraries()))
        yield
    for name in [name for name in sys.modules if name.startswith("eiq_neutron_sdk")]:
        del sys.modules[name]


@pytest.fixture(scope="module")
def digits(stand_ins):
    case = zoo.case("digits")
    model, example = case.build()
    samples = case.samples(4)

    def compiled(**options):
        return compile_model(model, example, flow="neutron", calibration=samples, **options)

    return compiled, samples


@pytest.fixture(scope="module")
def attached(stand_ins, tmp_path_factory):
    with (
        rehearsal(tmp_path_factory.mktemp("lab")) as (chip, lab),
        open_board("rt700", lab=lab) as board,
    ):
        yield chip, board


@pytest.fixture
def bench(attached):
    yield attached
    attached[0].npu.behaviour = "exact"


def test_a_network_passes_and_is_marked_as_run_by_a_stand_in_with_no_count(bench, digits):
    (chip, board), (compiled, samples) = bench, digits
    runs_before = chip.npu.runs
    verdict = check(board, compiled(), samples)
    assert verdict.passed, verdict.explanation
    assert chip.npu.runs >= runs_before + len(samples)
    assert {(run.provenance.stand_in, run.ticks_valid) for run in verdict.runs} == {("NPU", False)}


@pytest.mark.parametrize("sanitize", [False, True])
def test_the_npu_s_scratch_starts_as_zeros_even_after_a_poisoned_program(
    bench, digits, monkeypatch, sanitize
):
    (chip, board), (compiled, samples) = bench, digits
    assert_sound(board)
    monkeypatch.setattr(board, "sanitize", sanitize)
    board.run(compiled(), samples[0], warmup=0)
    assert set(chip.npu.scratch_found) == {0}


@pytest.mark.parametrize("fault", ["dropped-bias", "wrong-channel", "flipped-kernel"])
def test_an_npu_that_computes_wrongly_fails(bench, digits, fault):
    (chip, board), (compiled, samples) = bench, digits
    chip.npu.behaviour = fault
    assert not check(board, compiled(), samples).passed


@pytest.mark.parametrize(
    ("fault", "said"),
    [("no-restart", "NeutronBackend.*left its output unwritten"), ("timeout", "error code 75")],
)
def test_an_npu_that_does_not_work_fails(bench, digits, fault, said):
    (chip, board), (compiled, samples) = bench, digits
    chip.npu.behaviour = fault
    with pytest.raises(ModelFailure, match=said):
        check(board, compiled(), samples, repeat=2).raise_on_mismatch()


def test_a_program_of_the_real_compiler_is_refused_on_the_stand_in(bench, digits):
    (_, board), (compiled, samples) = bench, digits
    unmarked = read_program(compiled().pte.replace(MARKER, bytes(len(MARKER))))
    with pytest.raises(BenchFault, match="has only a stand-in for the Neutron driver"):
        board.run(unmarked, samples[0])


def test_a_stand_in_s_program_is_refused_on_any_other_driver(digits, tmp_path, monkeypatch):
    compiled, samples = digits
    libraries = stand_in_neutron_libraries(tmp_path / "packages", "3.2.0", disguised=True)
    monkeypatch.setenv("NEUTRON_LIB_DIR", str(libraries))
    with rehearsal(tmp_path) as (chip, lab), open_board("rt700", lab=lab) as board:
        with pytest.raises(ModelFailure, match="made with a stand-in for the Neutron compiler"):
            board.run(compiled(), samples[0])
        facts = device_of(board).greeting.facts
        assert (facts["npu"], facts["neutron_driver"], chip.npu.runs) == ("ready", "3.2.0", 0)


def test_a_command_runs_with_the_chip_attached_and_gives_its_status():
    script = (
        "import eiq_neutron_sdk, harness.run\n"
        "with harness.run.open_board('rt700') as board:\n"
        "    print(board._on_device(lambda device: device.greeting.facts['npu']))\n"
        "raise SystemExit(7)"
    )
    command = [sys.executable, "-m", "tests.support.rt700", sys.executable, "-c", script]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (7, "stand-in\n"), done.stderr
