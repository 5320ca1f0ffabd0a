"""Requests and replies over a serial port that may drop, damage, repeat or add bytes."""

from __future__ import annotations

import re
import secrets
import termios
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import serial

from harness.device._faults import Crashed, Fault, Silence, StillBusy
from harness.device._port import Port
from harness.device._protocol import Fields, FrameParser, Kind, Message, ReplyStatus, Stray, encode
from harness.device._transcript import Transcript
from harness.errors import BenchFault

_BITS_PER_BYTE = 10
_MOST_SILENCES = 5
_MOST_DAMAGE = 24
_MOST_TEXT = 256 << 10
# A frame whose bytes stop for this part of the reply timeout has lost its end.
_PAUSE = 0.25


@dataclass(frozen=True)
class Reply:
    status: int
    body: bytes


class Link:
    """`watch` is called while the line is quiet, and raises if the device is known to be gone."""

    def __init__(
        self,
        port: Port,
        transcript: Transcript,
        reply_seconds: float,
        watch: Callable[[], None] = lambda: None,
    ) -> None:
        self._port = port
        self._transcript = transcript
        self._reply_seconds = reply_seconds
        self._watch = watch
        self._parser = FrameParser()
        self._arrived: deque[Message | Stray] = deque()
        self._last_byte_at = 0.0
        self._session = 0
        self._sequence = 0

    def close(self) -> None:
        with suppress(OSError, termios.error):
            self._port.close()

    @property
    def baud(self) -> int:
        return self._port.baudrate

    @property
    def has_fixed_rate(self) -> bool:
        """A raw network port has no way to tell its server of another rate."""
        return str(self._port.port).startswith("socket://")

    def seconds_for(self, size: int) -> float:
        return size * _BITS_PER_BYTE / self.baud

    def set_baud(self, baud: int) -> None:
        if baud != self.baud and not self.has_fixed_rate:
            with self._port_errors():
                self._port.baudrate = baud

    def greet(self, seconds: float) -> Reply:
        """Start a session. Nothing from an earlier one can then be taken for an answer."""
        self._session = secrets.randbits(32) or 1
        self._sequence = 1
        frame = encode(Message(Kind.HELLO, self._session, self._sequence))
        deadline = time.monotonic() + seconds
        while (now := time.monotonic()) < deadline:
            self._send(frame)
            while event := self._next(min(deadline, now + self._reply_seconds / 2)):
                if isinstance(event, Stray):
                    continue
                if event.kind == Kind.BOOTED:
                    break
                if event.kind == Kind.FAULT:
                    raise self._crashed(event)
                if event.kind == Kind.REPLY and self._answers(event):
                    return self._reply(event)
        raise self._silence("the handshake")

    def request(self, kind: Kind, body: bytes = b"", *, work_seconds: float = 0) -> Reply:
        """`work_seconds` is how long a request may take once the device says it has started."""
        self._sequence += 1
        frame = encode(Message(kind, self._session, self._sequence, body))
        patience = self._reply_seconds + self.seconds_for(len(frame))
        silences = damage = 0
        started = False
        work_deadline = time.monotonic() + work_seconds
        self._send(frame)
        deadline = time.monotonic() + patience
        while True:
            event = self._next(deadline)
            if isinstance(event, Message):
                if event.kind == Kind.FAULT and event.session == self._session:
                    raise self._crashed(event)
                if event.kind == Kind.BOOTED or (
                    event.kind == Kind.NO_SESSION and self._answers(event)
                ):
                    raise BenchFault(
                        f"The board restarted during a {kind.name} request.",
                        hint="Check its power supply, and that nothing else resets it.",
                    )
                if event.kind == Kind.REPLY and self._answers(event):
                    return self._reply(event)
                if event.kind == Kind.STARTED and self._answers(event):
                    # Nothing is sent meanwhile: it would fall into the timed window.
                    started = True
                    deadline = work_deadline = time.monotonic() + work_seconds
                if event.kind != Kind.DAMAGED or started:
                    continue
            elif event and not event.damaged:
                continue
            silences += event is None
            damage += event is not None
            if silences >= _MOST_SILENCES or damage >= _MOST_DAMAGE:
                if started and damage < _MOST_DAMAGE and time.monotonic() >= work_deadline:
                    raise StillBusy(f"The board did not end a {kind.name} request in time.")
                if time.monotonic() >= work_deadline or damage >= _MOST_DAMAGE:
                    raise self._silence(f"a {kind.name} request")
                # It may be at work, with its word of that lost.
                deadline = work_deadline
                continue
            self._transcript.resends += 1
            self._send(frame)
            deadline = time.monotonic() + patience

    def post(self, kind: Kind, body: bytes) -> None:
        """Send a request whose answer nobody will wait for."""
        self._sequence += 1
        self._send(encode(Message(kind, self._session, self._sequence, body)))

    def await_fault(self, seconds: float) -> Fault | None:
        deadline = time.monotonic() + seconds
        while event := self._next(deadline):
            if isinstance(event, Message) and event.kind == Kind.FAULT:
                return self._crashed(event).fault
        return None

    def listen(self, until: re.Pattern[bytes], seconds: float) -> str:
        """What firmware that speaks no protocol prints, up to `until` or a silence that long."""
        heard = b""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and len(heard) < _MOST_TEXT and not until.search(heard):
            with self._port_errors():
                data = self._port.read(self._port.in_waiting or 1)
            heard += data
            deadline = time.monotonic() + seconds if b"\n" in data else deadline
        return heard.decode(errors="replace")

    def _answers(self, message: Message) -> bool:
        return (message.session, message.sequence) == (self._session, self._sequence)

    def _reply(self, message: Message) -> Reply:
        fields = Fields(message.body)
        status, size = fields.take("BH") if fields.left >= 3 else (ReplyStatus.BAD_REQUEST, 0)
        body = fields.take_bytes(size)
        self._transcript.note_text(fields.rest().decode(errors="replace"))
        return Reply(status, body)

    def _crashed(self, message: Message) -> Crashed:
        fault = Fault.read(message.body)
        self._transcript.note_text(fault.log)
        return Crashed(fault)

    def _silence(self, what: str) -> Silence:
        recent = bytes(self._transcript.received[-48:])
        heard = f"The last bytes received were {recent!r}." if recent else "Nothing was received."
        return Silence(
            f"No sound answer to {what} on {self._port.port} at {self.baud} baud. {heard}",
            hint="Check the cable and the port, and that no terminal program has it open.",
        )

    def _send(self, frame: bytes) -> None:
        self._transcript.note_sent(frame)
        # A device that does not read is a silent one, which the caller deals with.
        with self._port_errors(), suppress(serial.SerialTimeoutException):
            self._port.write(frame)

    def _next(self, deadline: float) -> Message | Stray | None:
        """The next thing to arrive, or None at the deadline."""
        # A long reply that is under way may finish; endless noise may not hold us for ever.
        last_chance = deadline + self._reply_seconds + self.seconds_for(8192)
        while not self._arrived:
            now = time.monotonic()
            if now >= (last_chance if self._parser.has_pending else deadline):
                return None
            with self._port_errors():
                data = self._port.read(self._port.in_waiting or 1)
            if data:
                self._last_byte_at = time.monotonic()
                self._transcript.note_received(data)
                self._keep(self._parser.feed(data))
            else:
                self._watch()
                if now - self._last_byte_at > _PAUSE * self._reply_seconds:
                    self._keep(self._parser.flush())
        return self._arrived.popleft()

    def _keep(self, events: list[Message | Stray]) -> None:
        for event in events:
            if isinstance(event, Stray):
                self._transcript.note_text(event.text)
        self._arrived += events

    @contextmanager
    def _port_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, termios.error) as error:
            raise BenchFault(
                f"The serial port {self._port.port} was lost: {error}.",
                hint="Check the USB cable and hub.",
            ) from error
