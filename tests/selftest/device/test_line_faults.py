import numpy as np
import pytest
import torch

from harness import BenchFault
from harness._text import steps_taken
from harness.device._protocol import FrameParser, Kind, Message, encode
from harness.run import open_board
from tests.support import faults
from tests.support.faults import Order, assert_sound, ordering, tanh_program


def carries(kind):
    """A run's requests travel in one batch, so that stands for each of them."""
    kinds = (kind, Kind.BATCH)
    return lambda data: any(getattr(m, "kind", None) in kinds for m in FrameParser().feed(data))


@pytest.mark.parametrize("damage", [faults.drop, faults.flip, faults.repeat, faults.swallow])
@pytest.mark.parametrize("direction", ["to_device", "to_host"])
def test_a_damaged_frame_is_resent_and_counted(unruly, line, direction, damage):
    seen, parser = [], FrameParser()

    def ends_a_reply(data):
        """Word that the work has started may come first, and losing that needs no resend."""
        return any(getattr(each, "kind", None) == Kind.REPLY for each in list(parser.feed(data)))

    def spoil_the_first_reply(data):
        seen.append(data)
        return damage(data, len(data) - 1 if data[-1] else max(0, len(data) - 2))

    def fetch_sent(data):
        if carries(Kind.FETCH)(data) and not seen:
            if direction == "to_device":
                return spoil_the_first_reply(data)
            line.to_host = faults.once(lambda data, _: spoil_the_first_reply(data), ends_a_reply)
        return data

    line.to_device = fetch_sent
    run = assert_sound(unruly, seed=1)
    assert seen
    assert run.resends >= 1
    assert not run.recoveries


def test_a_log_line_inside_a_frame_is_set_aside_and_kept(unruly, line):
    def spoil(data):
        line.clear()
        return b"\0\x05\x80" + faults.interject(b"", 0) + b"\x01\xff\0" + data

    line.to_host = spoil
    assert "a library logs this" in assert_sound(unruly, seed=2).log


def test_text_that_a_library_prints_goes_to_the_log(unruly):
    run = unruly.run(tanh_program(), ordering(Order.PRINT))
    assert "a library says hello" in run.log
    assert run.outputs[0][0] == 1


def test_a_flood_of_log_text_is_cut_and_harms_nothing(unruly):
    run = unruly.run(tanh_program(), ordering(Order.FLOOD_LOG))
    assert "over and over" in run.log
    assert len(run.log) < 300_000
    assert_sound(unruly)


@pytest.mark.parametrize("fault", ["request doubled", "reply lost"])
def test_a_resent_request_never_runs_twice(unruly, line, fault, unsanitized):
    def calls():
        return unruly.run(tanh_program(), ordering(Order.COUNT_CALLS)).outputs[0][0]

    runs_sent = []

    def meddle(data):
        if carries(Kind.RUN)(data):
            runs_sent.append(data)
            if fault == "request doubled":
                runs_sent.append(data)
                return data + data
            line.to_host = faults.swallow if len(runs_sent) == 1 else bytes
        return data

    before = calls()
    line.to_device = meddle
    assert calls() == before + 1
    assert len(runs_sent) >= 2


def test_an_old_reply_is_never_taken_for_the_answer(unruly, line):
    heard = []
    line.to_host = lambda data: heard.append(data) or data
    assert_sound(unruly, seed=3)
    stale = b"".join(heard)

    def replay_before_each_answer(data):
        line.to_host = faults.once(lambda fresh, _: stale + fresh, lambda _: True)
        return data

    line.to_device = replay_before_each_answer
    assert_sound(unruly, seed=4)


def test_a_line_that_is_noisy_throughout_gives_right_answers(unruly, line):
    line.to_device, line.to_host = faults.noisy(0.05, seed=1), faults.noisy(0.03, seed=2)
    assert sum(assert_sound(unruly, seed).resends for seed in range(25)) > 0


def test_another_protocol_version_is_named(unruly, line):
    def answer_as_version_9(data):
        (message,) = FrameParser().feed(data)
        reply = encode(Message(Kind.REPLY, message.session, message.sequence, b"\0\2\0\x09\0"))
        line.to_host = faults.once(lambda data, _: reply + data, lambda _: True)
        return data

    faults.device_of(unruly).abandon(reset=False)
    line.to_device = answer_as_version_9
    with pytest.raises(BenchFault, match="speaks protocol version 9, not 2"):
        assert_sound(unruly)


@pytest.mark.parametrize("unruly", ["native"], indirect=True)
def test_a_line_of_pure_noise_is_a_bench_fault_that_shows_the_bytes(unruly, line):
    device = faults.device_of(unruly)
    object.__setattr__(device.bench.timeouts, "boot", 0.3)
    noise = np.random.default_rng(0)
    line.to_host = lambda data: noise.bytes(len(data))
    with pytest.raises(BenchFault, match=r"No sound answer.*last bytes received") as caught:
        assert_sound(unruly)
    assert (caught.value.logs / "received.bin").stat().st_size > 0


def test_a_program_that_changed_in_the_board_s_memory_is_sent_again(unruly):
    faults.device_of(unruly)._write("program", 4, b"ET99")
    uploads = steps_taken["upload"]
    assert_sound(unruly)
    assert steps_taken["upload"] == uploads + 1


def test_a_sample_costs_one_round_trip(line):
    requests = []
    with open_board("native") as board:
        assert_sound(board)
        line.to_device = lambda frame: requests.append(frame) or frame
        board.run_sequence(tanh_program(), [(torch.full((16,), n / 9),) for n in range(10)])
    assert len(requests) == 1 + 10 + 2 * 4, "loading, the samples, and sanitizing four of them"
