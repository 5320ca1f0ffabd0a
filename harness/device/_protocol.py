"""Frames and messages, as docs/protocol.md has them. The runner is the other end."""

from __future__ import annotations

import re
import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import TypeAlias

from cobs import cobs

VERSION = 2
CHUNK_BYTES = 4096
BODY_BYTES = CHUNK_BYTES + 256
MAX_FRAME_BYTES = 8192
_HEADER = struct.Struct("<BII")
_CRC_BYTES = 4
_TEXT = re.compile(r"[^\x00-\x08\x0b\x0c\x0e-\x1a\x1c-\x1f\x7f]*")
_LINE_OF_TEXT = re.compile(rb"[ -~\t]{12,}\r?\n")


class Kind(IntEnum):
    HELLO = 1
    WRITE = 2
    LOAD = 3
    CALL = 4
    RUN = 5
    STEP = 6
    FETCH = 7
    EVENTS = 8
    KERNELS = 9
    BAUD = 10
    SPIN = 11
    DIGEST = 12
    BATCH = 13
    CHECKSUM = 14
    SANITIZE = 15
    SAMPLE = 16
    SAMPLES = 17
    STACK = 18

    REPLY = 0x80
    STARTED = 0x81
    NO_SESSION = 0x82
    DAMAGED = 0x83
    BOOTED = 0x84
    FAULT = 0x85


class ReplyStatus(IntEnum):
    OK = 0
    BAD_REQUEST = 1
    NOT_HELD = 2
    FAILED = 3
    NO_RUNTIME = 4
    UNABLE = 5


Request: TypeAlias = tuple[Kind, bytes]


@dataclass(frozen=True)
class Message:
    kind: int
    session: int
    sequence: int
    body: bytes = b""


@dataclass(frozen=True)
class Stray:
    """Bytes between delimiters that are no frame. `text` is what of them is worth logging."""

    text: str
    damaged: bool


def encode(message: Message) -> bytes:
    plain = _HEADER.pack(message.kind, message.session, message.sequence) + message.body
    encoded: bytes = cobs.encode(plain + zlib.crc32(plain).to_bytes(_CRC_BYTES, "little"))
    return b"\0" + encoded + b"\0"


class FrameParser:
    """Splits a byte stream into messages and stray bytes, in bounded memory."""

    def __init__(self) -> None:
        self._pending = b""

    def feed(self, data: bytes) -> list[Message | Stray]:
        *complete, self._pending = (self._pending + data).split(b"\0")
        found = [_decode(chunk) for chunk in complete if chunk]
        return [*found, *self.flush()] if len(self._pending) > MAX_FRAME_BYTES else found

    @property
    def has_pending(self) -> bool:
        return bool(self._pending)

    def flush(self) -> list[Message | Stray]:
        """Give up waiting for the delimiter that would end the bytes held."""
        pending, self._pending = self._pending, b""
        return [_decode(pending)] if pending else []


def _decode(chunk: bytes) -> Message | Stray:
    try:
        plain = cobs.decode(chunk) if len(chunk) <= MAX_FRAME_BYTES else b""
    except cobs.DecodeError:
        plain = b""
    content, crc = plain[:-_CRC_BYTES], int.from_bytes(plain[-_CRC_BYTES:], "little")
    if len(content) >= _HEADER.size and zlib.crc32(content) == crc:
        kind, session, sequence = _HEADER.unpack_from(content)
        return Message(kind, session, sequence, content[_HEADER.size :])
    text = chunk.decode(errors="replace")
    if _TEXT.fullmatch(text) and "\ufffd" not in text:
        return Stray(text, damaged=False)
    # A line printed in the middle of a frame spoils it, and may be the one that explains why.
    return Stray(b"".join(_LINE_OF_TEXT.findall(chunk)).decode(), damaged=True)


def counted_list(indices: Sequence[int]) -> bytes:
    return struct.pack(f"<H{len(indices)}I", len(indices), *indices)


class Fields:
    """Reads a message's body from the front."""

    def __init__(self, body: bytes) -> None:
        self._body = body
        self._position = 0

    def take(self, layout: str) -> tuple[int, ...]:
        values = struct.unpack_from("<" + layout, self._body, self._position)
        self._position += struct.calcsize("<" + layout)
        return values

    def take_bytes(self, size: int) -> bytes:
        self._position += size
        return self._body[self._position - size : self._position]

    def rest(self) -> bytes:
        return self.take_bytes(self.left)

    @property
    def left(self) -> int:
        return len(self._body) - self._position
