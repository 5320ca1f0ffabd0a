"""Calls between two processes, in both directions."""

from __future__ import annotations

from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from harness.errors import HarnessError


class HungUp(Exception):
    """The other process has ended."""


class _Reply(NamedTuple):
    value: Any = None
    error: HarnessError | None = None


class Line:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def ask(self, request: Any, answer: Callable[[Any], Any] | None = None) -> Any:
        """The other end's reply, or its error raised. `answer` serves what it asks meanwhile."""
        self._send(request)
        while not isinstance(message := self._receive(), _Reply):
            assert answer
            self._reply(message, answer)
        if message.error:
            raise message.error
        return message.value

    def serve(self, answer: Callable[[Any], Any]) -> None:
        """Until the other end is ended."""
        while (request := self._receive()) is not None:
            self._reply(request, answer)

    def end(self) -> None:
        self._send(None)

    def _reply(self, request: Any, answer: Callable[[Any], Any]) -> None:
        try:
            reply = _Reply(answer(request))
        except HarnessError as error:
            reply = _Reply(error=error)
        self._send(reply)

    def _send(self, message: Any) -> None:
        try:
            self._connection.send(message)
        except OSError as error:
            raise HungUp from error

    def _receive(self) -> Any:
        try:
            return self._connection.recv()
        except (EOFError, OSError) as error:
            raise HungUp from error
