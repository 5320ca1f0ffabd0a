"""What passed between host and device, kept within bounds."""

from __future__ import annotations

_KEPT_BYTES = 256 << 10


class Transcript:
    def __init__(self) -> None:
        self.sent = bytearray()
        self.received = bytearray()
        self.log = ""
        self.resends = 0
        """Since the board was opened."""
        self._unread = ""

    def note_sent(self, data: bytes) -> None:
        self.sent += data
        del self.sent[:-_KEPT_BYTES]

    def note_received(self, data: bytes) -> None:
        self.received += data
        del self.received[:-_KEPT_BYTES]

    def note_text(self, text: str) -> None:
        if text:
            self.log = _shortened(self.log + text)
            self._unread = _shortened(self._unread + text)

    def take_text(self) -> str:
        """The device's log since the last call."""
        text, self._unread = self._unread, ""
        return text

    def clear(self) -> None:
        self.sent.clear()
        self.received.clear()
        self.log = ""


def _shortened(text: str) -> str:
    half = _KEPT_BYTES // 2
    return text if len(text) <= _KEPT_BYTES else f"{text[:half]}\n[log cut]\n{text[20 - half :]}"
