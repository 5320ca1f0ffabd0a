"""The adapter for a labgrid place, which is held for as long as a board is in use."""

from __future__ import annotations

import importlib.util
import json
import os
import select
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from harness.device._faults import Unrecoverable
from harness.device._pyocd import PyocdAdapter
from harness.image import Image

_KEEPER = Path(__file__).with_name("_labgrid_keeper.py")
_ANSWER_SECONDS = 60


class LabgridAdapter(PyocdAdapter):
    """The place says where the probe and the serial port are, unless the lab file does."""

    _place: Place | None = None
    _port = ""

    @property
    def probe_id(self) -> str:
        return self.bench.probe

    @property
    def lock_name(self) -> str | None:
        return f"place {self.bench.place} at {self.bench.coordinator}"

    def switch_on(self, image: Image) -> float:
        wait, bench = super().switch_on(image), self.bench
        if self._place is None:
            self._place = Place(bench.place, bench.coordinator or None, bench.timeouts.lock)
        self._place.confirm()
        self._probe_address = bench.probe or self._place.probe or ""
        self._port = bench.port or self._place.port or ""
        if not (self._probe_address and self._port):
            raise Unrecoverable(
                f"The labgrid place {bench.place} does not say where its probe and port are.",
                hint="See docs/lab.md, or give `probe` and `port` in the lab file.",
            )
        return wait

    def port(self) -> str:
        return self._port

    def confirm_ownership(self) -> None:
        if self._place:
            self._place.confirm()

    def let_go(self) -> None:
        super().let_go()
        place, self._place = self._place, None
        if place:
            place.release()


class Place:
    """Reserves and acquires a place, waiting up to `wait_seconds` for its turn.

    labgrid keeps a place acquired until someone releases it. So a process of its own holds it,
    and releases it when this one closes the pipe between them, or dies.

    `port` is the URL of the place's serial port. `probe` is the pyOCD probe server on the same
    host, if the place has the tag `pyocd_port`. Either may be None.
    """

    def __init__(self, name: str, coordinator: str | None, wait_seconds: float) -> None:
        if importlib.util.find_spec("labgrid") is None:
            raise Unrecoverable(
                f"The lab file names the labgrid place {name!r}, but labgrid is not installed.",
                hint="In the harness's checkout, run: pip install '.[labgrid]'",
            )
        self.name = name
        coordinator = coordinator or os.environ.get("LG_COORDINATOR") or "127.0.0.1:20408"
        # In a session of its own, it outlives a signal sent to our whole process group.
        self._keeper = subprocess.Popen(
            [sys.executable, "-P", _KEEPER, coordinator, name, str(wait_seconds)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        held = self._answer(wait_seconds + _ANSWER_SECONDS)
        self.port: str | None = held["port"]
        self.probe: str | None = held["probe"]

    def confirm(self) -> None:
        """Ask the coordinator whether the place is still ours: anyone may take it away."""
        assert self._keeper.stdin
        with suppress(OSError, ValueError):
            self._keeper.stdin.write(b"\n")
        self._answer(_ANSWER_SECONDS)

    def release(self) -> None:
        assert self._keeper.stdin and self._keeper.stdout
        self._keeper.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self._keeper.wait(_ANSWER_SECONDS)
        self._keeper.stdout.close()

    def _answer(self, seconds: float) -> dict[str, Any]:
        pipe = self._keeper.stdout
        assert pipe
        try:
            ready = not pipe.closed and select.select([pipe], [], [], seconds)[0]
            answer: dict[str, Any] = json.loads((ready and pipe.readline()) or "{}")
            if not answer.get("held"):
                raise Unrecoverable(
                    answer.get("error", f"The labgrid place {self.name!r} is no longer held."),
                    hint=answer.get("hint", "Check the coordinator with `labgrid-client places`."),
                )
        except BaseException:
            self.release()
            raise
        return answer
