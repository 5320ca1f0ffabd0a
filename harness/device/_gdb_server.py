"""pyOCD's GDB server, on loopback, for a core that has run into a breakpoint."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

from pyocd.core.target import Target
from pyocd.gdbserver import GDBServer

from harness.errors import BenchFault

_OPTIONS = {
    "gdbserver_port": 0,
    "serve_local_only": True,
    "persist": False,
    "rtos.enable": False,
    "stdio_mode": "off",
}
_POLL_SECONDS = 0.02


class GdbServer:
    def __init__(self, session: Any, breakpoints: Sequence[int]) -> None:
        self._session = session
        self._breakpoints = breakpoints
        self._server: Any = None
        for address in breakpoints:
            if not session.target.set_breakpoint(address, Target.BreakpointType.HW):
                raise BenchFault("The core has no hardware breakpoint left.")
        session.target.selected_core.bp_manager.flush()

    def start_if_stopped(self) -> int | None:
        """The port that it listens on, or None while the core has not reached a breakpoint."""
        target = self._session.target
        if target.get_state() != Target.State.HALTED:
            time.sleep(_POLL_SECONDS)
            return None
        for address in self._breakpoints:
            target.remove_breakpoint(address)
        target.selected_core.bp_manager.flush()
        self._session.options.update(_OPTIONS)
        self._server = GDBServer(self._session, core=0)
        self._server.start()
        return int(self._server.port)

    def is_serving(self) -> bool:
        """It ends when GDB leaves."""
        return bool(self._server and self._server.is_alive())

    def stop(self) -> None:
        if self._server:
            self._server.stop()
