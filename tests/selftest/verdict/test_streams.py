import numpy as np
import pytest
import torch
from torch import nn

from harness import ModelFailure
from harness.models import zoo
from harness.program import Sample, Stream, compile_model, read_program
from harness.run import open_board
from harness.verdict import check, replay
from tests.support.labs import firmware, needs_m33_runtime, write_lab
from tests.support.small_models import Accumulator, Recurrent, frames, noise, seeded

FED = Stream(feedback={"h": 1})


@pytest.fixture(scope="module")
def recurrent():
    return compile_model(seeded(Recurrent), frames(1))


def in_a_loop(model, samples):
    state = samples[0][1]
    with torch.no_grad():
        for x, *_ in samples:
            y, state = model(x, state)
    return y.numpy()


def test_the_board_runs_on_its_own_state_across_parts(native, recurrent):
    samples = frames(300)
    verdict = check(native, recurrent, samples, stream=FED)
    assert verdict.passed and len(verdict.runs) < 300
    wanted = in_a_loop(seeded(Recurrent), samples[:257])
    np.testing.assert_allclose(verdict.runs[0].outputs[0], wanted, atol=1e-5)


def test_a_later_samples_own_state_is_ignored_however_it_is_given(native, recurrent):
    (x, h), (y,), (z,), (w,) = samples = frames(4)
    spelled = [Sample(h=h, x=x), (y, noise(1, 32)), Sample(x=z), Sample(w, h=noise(1, 32))]
    for stream in (FED, Stream(feedback={1: -1}), Stream(feedback={"h": "output1"})):
        last = check(native, recurrent, spelled, stream=stream).runs[-1].outputs[0]
        np.testing.assert_allclose(last, in_a_loop(seeded(Recurrent), samples), atol=1e-5)
    assert check(
        native, read_program(recurrent.pte), samples, stream=Stream(feedback={1: 1})
    ).passed


def test_state_of_either_kind_is_reset_between_utterances(native, recurrent):
    twice = frames(3) * 2
    runs = check(native, recurrent, twice, stream=Stream(feedback={"h": 1}, reset_at=[3])).runs
    assert np.array_equal(runs[2].outputs[0], runs[5].outputs[0])
    runs = check(native, recurrent, twice, stream=FED).runs
    assert not np.array_equal(runs[2].outputs[0], runs[5].outputs[0])
    ones = [(torch.ones(3),)] * 5
    verdict = check(native, compile_model(Accumulator(), ones), ones, stream=Stream(reset_every=3))
    assert verdict.passed and verdict.runs[-1].outputs[0].tolist() == [14, -2, 6]


def test_a_name_stands_for_a_pair_of_states(native):
    class Pair(nn.Module):
        def forward(self, x, state):
            return x + state[0], (state[1] + 1, state[0] * 2)

    one = torch.ones(2)
    samples = [(one, (one, 3 * one)), (one,), (one,)]
    program = compile_model(Pair(), samples, feedback={"state": 1})
    runs = check(native, program, samples, stream=Stream(feedback={"state": 1})).runs
    assert [run.outputs[0][0] for run in runs] == [2, 5, 4]


def test_calibration_sees_the_loops_states_and_integers_are_rescaled(native):
    model, samples = seeded(Recurrent), frames(40, state=-1.5)
    program = compile_model(model, samples, flow="int8", quantized_io=True, feedback={"h": 1})
    method = program.method()
    takes, gives, y = (
        method.values[i].quantization for i in (method.inputs[1], *method.outputs[::-1])
    )
    assert takes.scale > 1.1 * gives.scale
    assert (takes.maximum - takes.zero_point) * takes.scale > 0.8, "the first state is negative"
    verdict = check(native, program, samples, stream=FED)
    assert verdict.passed, verdict.explanation
    real = (verdict.runs[-1].outputs[0].astype("f") - y.zero_point) * y.scale
    np.testing.assert_allclose(real, in_a_loop(model, samples), atol=4 * y.scale)


@pytest.mark.parametrize(
    ("stream", "said"),
    [
        (
            Stream(feedback={"hidden": 1}),
            r"input 'hidden', and the first sample has 0 \(x\), 1 \(h\)",
        ),
        (Stream(feedback={"h": 2}), "output 2, and the model returns"),
        (Stream(feedback={"h": 0}), r"Output 0 is float32\[1,16\], and cannot be fed back to h"),
        (Stream(feedback={"h": 1, 1: 1}), "one input twice"),
        (Stream(feedback="h"), "feedback is 'h'"),
        (Stream(feedback={"h": 1}, reset_every=0), "reset_every is 0"),
        (Stream(feedback={"h": 1}, reset_at=[9]), "there are 3 samples"),
    ],
)
def test_a_stream_that_cannot_be_is_refused(native, recurrent, stream, said):
    with pytest.raises(ModelFailure, match=said):
        check(native, recurrent, frames(3), stream=stream)


@pytest.mark.parametrize(
    ("board", "flow"),
    [("native", "float"), pytest.param("qemu-m33", "cmsis-nn", marks=needs_m33_runtime)],
)
def test_a_kernel_that_spoils_the_state_at_frame_500_is_caught_there(
    tmp_path, board, flow, unsanitized
):
    """The kernel counts its calls, which the sanitizer would add to."""
    model = seeded(Recurrent) if flow == "float" else zoo.case("denoiser").build()[0]
    samples = frames(1000)
    program = compile_model(model, samples[:200], flow=flow, feedback={"h": 1})
    lab = write_lab(
        tmp_path, bad={"type": board, "extra_sources": firmware("forgetful_kernel.cpp")}
    )
    with open_board("bad", lab=lab) as bad:
        verdict = check(bad, program, samples, stream=FED, failures=tmp_path)
        assert not verdict.passed
        assert verdict.explanation.startswith("Sample 500 of 1000 is the first that is off.")
        assert replay(bad, verdict.folder).passed, "the folder has the states that the board had"


@needs_m33_runtime
def test_a_gru_runs_1000_frames_in_memory_that_does_not_grow():
    program = compile_model(
        zoo.case("denoiser").build()[0], frames(200), flow="cmsis-nn", feedback={"h": 1}
    )
    with open_board("qemu-m33") as board:
        verdict = check(board, program, frames(1000), stream=FED)
        first = board.run(program, frames(1))
    assert verdict.passed, verdict.explanation
    assert verdict.runs[-1].memory == first.memory
    assert len(verdict.runs) <= 256, "the host keeps one part at a time"
