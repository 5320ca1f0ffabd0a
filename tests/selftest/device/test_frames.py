"""Properties of the host's frame parser and of the runner's, which must agree."""

import ctypes
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.device._protocol import CHUNK_BYTES, VERSION, FrameParser, Kind, Message, encode
from tests.fuzz.parsers import build_runner_link, check_host_parser
from tests.support import faults

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)
words = st.integers(0, 2**32 - 1)
# COBS changes its ways at runs of 254 bytes without a zero.
long_runs = st.builds(
    lambda size, byte, tail: bytes([byte]) * size + tail,
    st.integers(235, 260) | st.integers(490, 515) | st.just(CHUNK_BYTES),
    st.sampled_from([0, 1, 255]),
    st.binary(max_size=4),
)
messages = st.builds(Message, st.integers(0, 255), words, words, st.binary() | long_runs)
noise = st.binary() | long_runs.map(lambda run: run * 3)


def host_parser(stream):
    return [event for event in FrameParser().feed(stream) if isinstance(event, Message)]


@pytest.fixture(scope="module")
def runner_parser(tmp_path_factory):
    built = build_runner_link(tmp_path_factory.mktemp("link"), "c++", "-shared", "-fPIC")
    parse_and_frame = ctypes.CDLL(built).parse_and_frame

    def parse(stream):
        out = ctypes.create_string_buffer(2 * len(stream) + 64)
        size = parse_and_frame(stream, ctypes.c_size_t(len(stream)), out)
        return host_parser(out.raw[:size])

    return parse


@pytest.fixture(scope="module", params=["host", "runner"])
def parse(request):
    return host_parser if request.param == "host" else request.getfixturevalue("runner_parser")


@seeded
@given(st.lists(st.tuples(noise, messages), max_size=4))
def test_every_message_is_found_among_noise(parse, parts):
    stream = b"".join(junk + encode(message) for junk, message in parts)
    assert parse(stream) == [message for _, message in parts]


@seeded
@given(messages, messages, st.sampled_from(faults.DAMAGE[:4]), st.data())
def test_damage_never_yields_another_message_nor_costs_the_next(parse, hit, after, damage, data):
    frame = encode(hit)
    damaged = damage(frame, data.draw(st.integers(0, len(frame) - 1)))
    assert parse(damaged + encode(after)) in ([after], [hit, after])


@seeded
@given(st.lists(messages, max_size=3), st.integers(1, 300))
def test_the_host_finds_the_same_however_the_bytes_arrive(sent, piece):
    stream, parser = b"".join(map(encode, sent)), FrameParser()
    pieces = (stream[start : start + piece] for start in range(0, len(stream), piece))
    assert [event for each in pieces for event in parser.feed(each)] == sent


@seeded
@given(noise)
def test_the_host_s_memory_is_bounded(junk):
    check_host_parser(junk)


def test_an_overlong_frame_is_refused(parse):
    small = Message(1, 2, 3)
    assert parse(encode(Message(1, 2, 3, b"x" * 20_000)) + encode(small)) == [small]


def test_the_protocol_s_page_lists_every_kind():
    page = (Path(__file__).parents[3] / "docs/protocol.md").read_text()
    listed = {name: int(number, 0) for number, name in re.findall(r"\| (\w+) \| `(\w+)` \|", page)}
    assert {kind.name: kind.value for kind in Kind}.items() <= listed.items()
    assert f"version {VERSION}" in page
