"""The process that holds a labgrid place: COORDINATOR PLACE WAIT_SECONDS.

It writes a line of JSON once it holds the place, and another for each line it reads. It releases
the place when its input closes.
"""

from __future__ import annotations

import asyncio
import getpass
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from typing import Any

import grpc
from labgrid.driver.exception import ExecutionError
from labgrid.remote.client import Error as LabgridError
from labgrid.remote.client import start_session
from labgrid.remote.common import ReservationState
from labgrid.remote.generated import labgrid_coordinator_pb2 as messages
from labgrid.resource import NetworkSerialPort
from labgrid.util.proxy import proxymanager

_CALL_SECONDS = 20
_EXPORTER_SECONDS = 10
_POLL_SECONDS = 0.2
_BOOT_BAUD = 115200
_SCHEMES = {"rfc2217": "rfc2217", "raw": "socket"}


class _Refusal(Exception):
    """What happened, and what to do."""


class _Keeper:
    def __init__(self, session: Any, name: str) -> None:
        self._session = session
        self._name = name
        self._owner = f"{session.gethostname()}/{session.getuser()}"
        self._token: str | None = None

    async def hold(self, wait_seconds: float) -> None:
        questions = asyncio.StreamReader()
        loop = asyncio.get_running_loop()
        await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(questions), sys.stdin)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            loop.add_signal_handler(number, questions.feed_eof)
        try:
            if await self._wait_for_turn(wait_seconds, questions):
                await self._call("AcquirePlace", placename=self._name)
                _say(held=True, **await self._addresses())
                while await questions.readline():
                    await self._confirm()
        finally:
            await self._release()

    async def _call(self, method: str, **fields: Any) -> Any:
        request = getattr(messages, f"{method}Request")(**fields)
        return await getattr(self._session.stub, method)(request, timeout=_CALL_SECONDS)

    async def _place(self) -> Any:
        places = {place.name: place for place in (await self._call("GetPlaces")).places}
        if self._name not in places:
            raise _Refusal(
                f"The coordinator has no labgrid place {self._name!r}.",
                f"Set `place` in the lab file to one of: {', '.join(sorted(places)) or 'none'}.",
            )
        return places[self._name]

    async def _wait_for_turn(self, seconds: float, questions: asyncio.StreamReader) -> bool:
        await self._place()
        wanted = {"main": messages.Reservation.Filter(filter={"name": self._name})}
        self._token = (await self._call("CreateReservation", filters=wanted)).reservation.token
        deadline = time.monotonic() + seconds
        while not questions.at_eof():
            reservation = (await self._call("PollReservation", token=self._token)).reservation
            if reservation.state == ReservationState.allocated.value:
                return True
            if time.monotonic() > deadline:
                holder = (await self._place()).acquired or "an earlier reservation"
                raise _Refusal(
                    f"The labgrid place {self._name!r} is held by {holder}; waited {seconds:g} s.",
                    f"If its holder is gone, run `labgrid-client -p {self._name} release --kick`.",
                )
            await asyncio.sleep(_POLL_SECONDS)
        return False

    async def _addresses(self) -> dict[str, str | None]:
        # The exporter starts its serial server on acquisition, and then announces the port.
        deadline = time.monotonic() + _EXPORTER_SECONDS
        while True:
            await self._session.sync_with_coordinator()
            place = self._session.places[self._name]
            resources = self._session.get_target_resources(place)
            ports = [r for (_, kind), r in resources.items() if kind == "NetworkSerialPort"]
            if len(ports) != 1:
                return {"port": None, "probe": None}
            if ports[0].args.get("port"):
                break
            if time.monotonic() > deadline:
                raise _Refusal(
                    f"The serial port of the labgrid place {self._name!r} is not available.",
                    "Check that the board is plugged in, and read the exporter's log.",
                )
            await asyncio.sleep(_POLL_SECONDS)
        serial = NetworkSerialPort(None, None, **ports[0].args)
        serial.extra = ports[0].extra
        if serial.protocol != "rfc2217" and (serial.protocol, serial.speed) != ("raw", _BOOT_BAUD):
            raise _Refusal(
                f"The serial port of the labgrid place {self._name!r} is {serial.protocol} at "
                f"{serial.speed} baud.",
                f"Export it as rfc2217, or as raw at {_BOOT_BAUD} baud.",
            )
        # These open SSH tunnels if the exporter is isolated, or LG_PROXY is set.
        port = _address(serial)
        probe_port = place.tags.get("pyocd_port")
        if probe_port and not probe_port.isdecimal():
            raise _Refusal(
                f"The tag pyocd_port of the labgrid place {self._name!r} is {probe_port!r}.",
                "Set it to the port number of `pyocd server`.",
            )
        return {
            "port": f"{_SCHEMES[serial.protocol]}://{port}",
            "probe": probe_port and f"remote:{_address(serial, int(probe_port))}",
        }

    async def _confirm(self) -> None:
        holder = (await self._place()).acquired
        if holder != self._owner:
            raise _Refusal(
                f"The labgrid place {self._name!r} was taken away: {holder or 'nobody'} holds it.",
                "Run again once it is free.",
            )
        _say(held=True)

    async def _release(self) -> None:
        # With `fromuser`, a place that has passed to someone else is left alone.
        with suppress(grpc.RpcError):
            await self._call("ReleasePlace", placename=self._name, fromuser=self._owner)
        if self._token:
            with suppress(grpc.RpcError):
                await self._call("CancelReservation", token=self._token)


def _address(serial: Any, other_port: int | None = None) -> str:
    host, port = proxymanager.get_host_and_port(serial, force_port=other_port)
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _say(**answer: object) -> None:
    with suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), json.dumps(answer).encode() + b"\n")


def main(coordinator: str, name: str, wait_seconds: str) -> None:
    # One user's jobs must not pass for each other.
    user = os.environ.get("LG_USERNAME") or getpass.getuser()
    os.environ["LG_USERNAME"] = f"{user}-et-hil-{os.getppid()}-{os.getpid()}"
    try:
        session = start_session(coordinator)
        try:
            session.loop.run_until_complete(_Keeper(session, name).hold(float(wait_seconds)))
        finally:
            session.loop.run_until_complete(session.stop())
            session.loop.run_until_complete(session.close())
    except _Refusal as refusal:
        _say(error=refusal.args[0], hint=refusal.args[1])
    except (ExecutionError, subprocess.SubprocessError, FileNotFoundError) as error:
        _say(
            error=f"labgrid could not open an SSH tunnel for the place {name!r}: {error}",
            hint="Check that `ssh` reaches LG_PROXY, or the isolated exporter, without a password.",
        )
    except (grpc.RpcError, LabgridError) as error:
        reason = error.details() if isinstance(error, grpc.RpcError) else error
        _say(error=f"The labgrid coordinator at {coordinator} did not grant {name!r}: {reason}")


if __name__ == "__main__":
    main(*sys.argv[1:])
