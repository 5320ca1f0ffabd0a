import re

import pytest

from harness import ModelFailure
from harness.device._protocol import FrameParser, Kind, Message
from harness.verdict import check
from tests.support.faults import Order, assert_sound, ordering, tanh_program

KINDS = {
    Order.HANG: "hang",
    Order.REFUSE: "refused",
    Order.MICROCODE_MISMATCH: "refused",
    Order.TAKE_TEMP_MEMORY: "does not fit",
}


def failure_of(board, order, amount=0):
    with pytest.raises(ModelFailure) as caught:
        board.run(tanh_program(), ordering(order, amount))
    assert not assert_sound(board).recoveries, "the next test gets a working board"
    cause = caught.value.cause
    assert (cause.kind, cause.stage, caught.value.model) == (
        KINDS.get(order, "crash"),
        "run",
        "tanh",
    )
    assert cause.error_code == (0x12 if order is Order.REFUSE else None)
    assert cause.operator == (
        "NeutronBackend" if order is Order.MICROCODE_MISMATCH else "aten::tanh.out"
    )
    return str(caught.value)


@pytest.mark.parametrize(
    ("order", "what", "function"),
    [
        (Order.CALL_NULL, "stopped with a hard fault", "planted_null_call"),
        (Order.ABORT, "stopped with an abort", "planted_abort"),
        (Order.OVERFLOW_STACK, "stopped with a stack overflow", "planted_recursion"),
        (Order.HANG, "timed out after 3 s", "planted_hang"),
    ],
)
def test_a_crash_or_hang_names_operator_function_and_line(unruly, order, what, function):
    message = failure_of(unruly, order)
    assert what in message
    assert re.search(r"in aten::tanh.*instruction 0 of tanh", message)
    assert re.search(rf"{function}.* \(misbehaving_tanh\.cpp:\d+\)", message)
    assert "PC=0x" in message
    assert ("It called a null pointer" in message) == (order is Order.CALL_NULL)
    assert "through a null pointer" not in message


@pytest.mark.parametrize(
    ("order", "offset"), [(Order.READ_NULL, 32), (Order.WRITE_TO_NULL, 0), (Order.READ_NULL, 65532)]
)
def test_an_access_through_a_null_pointer_faults_and_is_named(unruly, order, offset):
    message = failure_of(unruly, order, offset)
    assert f"read or wrote through a null pointer, at offset {offset}." in message
    assert re.search(r"planted_tanh.* \(misbehaving_tanh\.cpp:\d+\)", message)


def test_a_wild_pointer_is_not_called_null(unruly):
    assert "null pointer" not in failure_of(unruly, Order.READ_NULL, 0x70000000)


def test_a_crash_whose_report_is_damaged_is_not_taken_for_a_hang(unruly, line):
    parser, lost = FrameParser(), []

    def lose_the_first_report(data):
        messages = [each for each in parser.feed(data) if isinstance(each, Message)]
        if not lost and any(each.kind == Kind.FAULT for each in messages):
            lost.append(data)
            return b"\xff" * len(data) + b"\0"
        return data

    line.to_host = lose_the_first_report
    assert "stopped with a hard fault" in failure_of(unruly, Order.CALL_NULL)
    assert lost


def test_a_kernel_that_refuses_gives_the_runtime_s_error_by_name(unruly):
    message = failure_of(unruly, Order.REFUSE)
    assert "0x12 (InvalidArgument) in aten::tanh" in message
    assert "KernelCall failed at instruction 0:0 in operator aten::tanh.out" in message


@pytest.mark.parametrize("order", [Order.REFUSE, Order.ABORT])
def test_a_program_of_another_release_that_is_refused_says_so(unruly, monkeypatch, order):
    assert "versions differ" not in failure_of(unruly, order)
    monkeypatch.setitem(tanh_program().versions, "executorch", "9.1.0.dev20300101+cpu")
    said = (
        r"versions differ: it was exported by ExecuTorch 9\.1\.0\S*, and the board's runtime is 1"
    )
    assert re.search(said, failure_of(unruly, order))


def test_a_refusal_that_a_gap_in_releases_explains_names_no_other_suspect(unruly, monkeypatch):
    def message():
        with pytest.raises(ModelFailure) as caught:
            check(unruly, tanh_program(), ordering(Order.REFUSE), expected=ordering(Order.REFUSE))
        return caught.value.message

    monkeypatch.setattr(tanh_program(), "remarks", ("Its layout was changed.",))
    assert "Its layout was changed." in message()
    monkeypatch.setitem(tanh_program().versions, "executorch", "9.1.0")
    assert "versions differ" in message() and "Its layout" not in message()


def test_a_crash_after_a_pool_ran_out_names_the_pool(unruly):
    message = failure_of(unruly, Order.TAKE_TEMP_MEMORY, 1 << 30)
    assert re.search(r"The temp pool of bench has [\d,]+ bytes.* at least 1,073,741,824", message)


def test_the_peak_of_temporary_memory_is_reported(unruly):
    run = unruly.run(tanh_program(), ordering(Order.TAKE_TEMP_MEMORY, 5000))
    assert 5000 <= run.memory["temp"] <= 5016


def test_the_driver_s_mismatch_message_fails_a_run_that_went_on(unruly):
    assert "3.0.0 against 3.2.0" in failure_of(unruly, Order.MICROCODE_MISMATCH)


def test_a_model_failure_is_never_tried_again(unruly, unsanitized):
    def calls():
        return unruly.run(tanh_program(), ordering(Order.COUNT_CALLS)).outputs[0][0]

    before = calls()
    with pytest.raises(ModelFailure, match="2 different results in 2 repetitions"):
        unruly.run(tanh_program(), ordering(Order.COUNT_CALLS), repeat=2, warmup=0)
    assert calls() == before + 5, "two repetitions, and two passes to name the operator"
