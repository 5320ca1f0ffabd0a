"""One board, brought to the point where it runs a given image and answers."""

from __future__ import annotations

import re
import struct
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import Enum
from itertools import accumulate

from harness._text import log, step
from harness.device import _port
from harness.device._adapter import Adapter
from harness.device._emulator import QemuAdapter
from harness.device._faults import Crashed, Fault, Silence, Unrecoverable
from harness.device._labgrid import LabgridAdapter
from harness.device._link import Link, Reply
from harness.device._process import ProcessAdapter
from harness.device._protocol import (
    BODY_BYTES,
    CHUNK_BYTES,
    VERSION,
    Fields,
    Kind,
    ReplyStatus,
    Request,
)
from harness.device._pyocd import PyocdAdapter
from harness.device._transcript import Transcript
from harness.errors import BenchFault
from harness.image import Image, digest
from harness.lab import BOOT_BAUD, POOLS, Bench

# From this size on, the probe is quicker than the serial port.
BULK_BYTES = 256
# About what it costs to attach a probe, which a board that changes hands pays each time.
_ATTACH_SECONDS = 0.3
_WORTH_ANNOUNCING = 64 << 10
_BAUD_TRIAL_SECONDS = 1
_FRAME_FIELDS = 16


class Remedy(Enum):
    """The steps of recovery, mildest first."""

    NONE = "nothing"
    RESYNC = "resync"
    RESET = "reset"
    REFLASH = "reflash"
    POWER_CYCLE = "power cycle"


@dataclass(frozen=True)
class Greeting:
    image_digest: int
    clock_hz: int
    has_runtime: bool
    pool_addresses: Mapping[str, int]
    facts: Mapping[str, str]

    @property
    def has_stand_in_npu(self) -> bool:
        """NXP's simulator stands in for the NPU too. It computes alike, and takes other time."""
        return self.facts.get("npu") in ("stand-in", "simulated")

    @property
    def counts_are_real(self) -> bool:
        """Not with a stand-in, nor if the boot ROM did not set up the flash as it usually does."""
        return not self.has_stand_in_npu and "started_by" not in self.facts

    @staticmethod
    def read(reply: Reply) -> Greeting:
        fields = Fields(reply.body)
        version = fields.take("H")[0] if fields.left >= 2 else 0
        if reply.status != ReplyStatus.OK or version != VERSION:
            raise Silence(f"The firmware speaks protocol version {version}, not {VERSION}.")
        image_digest, clock_hz, has_runtime = fields.take("QIB")
        addresses = {name: fields.take("QI")[0] for name in POOLS}
        lines = fields.rest().decode(errors="replace").splitlines()
        facts = {key: value for key, _, value in (line.partition("=") for line in lines) if value}
        return Greeting(image_digest, clock_hz, bool(has_runtime), addresses, facts)


def _adapter_for(bench: Bench) -> Adapter:
    if bench.type.flash is None:
        return ProcessAdapter(bench)
    if bench.place:
        return LabgridAdapter(bench)
    return QemuAdapter(bench) if bench.emulated_here else PyocdAdapter(bench)


def _write_request(pool: str, offset: int, data: bytes) -> Request:
    return Kind.WRITE, struct.pack("<BI", POOLS.index(pool), offset) + data


class Device:
    image: Image
    greeting: Greeting

    def __init__(self, bench: Bench, transcript: Transcript) -> None:
        self.bench = bench
        self.transcript = transcript
        self.adapter = _adapter_for(bench)
        self._link: Link | None = None
        self._ready = False
        self._needs_reset = False
        self._baud = bench.baud
        self._held: dict[str, int] = {}
        self._unsent: list[Request] = []
        self._seconds_on_the_line = 0.0
        self._probe_failed = False
        self._registered: tuple[int, frozenset[str]] | None = None

    @property
    def probe_id(self) -> str:
        return self.adapter.probe_id

    @property
    def running(self) -> Image | None:
        """The image that the board has confirmed in this session."""
        return self.image if self._ready else None

    def bring_up(self, image: Image, remedy: Remedy = Remedy.NONE) -> bool:
        """Flashes only if the board itself does not report this image. Returns whether it did."""
        if remedy is Remedy.NONE and self._ready and self.image.digest == image.digest:
            return False
        known_to_differ = remedy is Remedy.NONE and self._ready and self.adapter.has_probe
        self.image = image
        self._ready = False
        self._held.clear()
        self._unsent.clear()
        if remedy is not Remedy.NONE:
            self._close_link()
        if remedy is Remedy.POWER_CYCLE:
            self.adapter.power_cycle()
        wait = self.adapter.switch_on(image)
        restarted = remedy in (Remedy.RESET, Remedy.POWER_CYCLE) or self._needs_reset
        if remedy is Remedy.RESET or self._needs_reset:
            self.adapter.reset(image, by_pin=remedy is Remedy.RESET)
            self._needs_reset = False
            wait = self.bench.timeouts.boot
        if remedy is Remedy.POWER_CYCLE:
            wait = wait and self.bench.timeouts.boot
        must_flash = remedy is Remedy.REFLASH or known_to_differ or not wait
        must_flash = must_flash or not self._runs_image(wait, restarted)
        if must_flash:
            self._flash()
        if "unfit" in self.greeting.facts:
            raise Unrecoverable(
                f"{self.bench.name} cannot be used: {self.greeting.facts['unfit']}.",
                hint="Change that setting, in the environment or the lab file.",
            )
        self._speed_up()
        self._ready = True
        return must_flash and self.adapter.has_probe

    def store(self, address: int, content: bytes) -> None:
        """Program flash that the image does not use. The board restarts, and forgets its pools."""
        self._ready = False
        self._held.clear()
        self._close_link()
        self.adapter.store(self.image, address, content)
        self._await_boot()
        self._speed_up()
        self._ready = True

    def run_application(self, image: Image, last_line: re.Pattern[bytes]) -> str:
        """Flash firmware that is no runner, and give what it prints."""
        self._ready = False
        self._close_link()
        self.adapter.switch_on(image)
        self.adapter.flash(image)
        try:
            # Opening the port drops what was printed, so the application starts over.
            link = self.link
            self.adapter.reset(image)
            return link.listen(last_line, self.bench.timeouts.boot + self.bench.timeouts.run)
        finally:
            self._close_link()

    def abandon(self, *, reset: bool) -> None:
        """The session is over. With `reset`, the board is stuck and must be restarted."""
        self._ready = False
        self._needs_reset |= reset

    def _runs_image(self, seconds: float, restarted: bool) -> bool:
        """Whether the firmware that is there already is the right one."""
        # Unless it has just restarted, the board is likely at the rate that its last user chose.
        rates = dict.fromkeys([BOOT_BAUD if restarted else self._baud, BOOT_BAUD, self.bench.baud])
        for baud in rates:
            with suppress(Silence, Crashed):
                return self._greet(baud, seconds / len(rates)) == self.image.digest
        return False

    def _flash(self) -> None:
        self._close_link()
        self.adapter.flash(self.image)
        self._await_boot()

    def _await_boot(self) -> None:
        self._probe_failed = False
        seconds = self.bench.timeouts.boot
        try:
            found = self._greet(BOOT_BAUD, seconds)
        except Crashed as crash:
            raise self._never_booted(f"it stopped with {crash.fault.cause}.", crash.fault) from None
        except Silence as silence:
            try:
                fault = self.halt()
            except BenchFault:
                fault = None
            raise self._never_booted(f"{seconds:g} s passed. {silence.message}", fault) from None
        if found != self.image.digest:
            raise BenchFault(
                f"After flashing, {self.bench.name} still runs other firmware: it reports image "
                f"{found:016x}, not {self.image.hash}.",
                hint="Check that the port and the probe belong to the same board, and that it "
                "boots from the flash. If a reset does not restart it, set reset_command.",
            )

    def _never_booted(self, how: str, fault: Fault | None) -> BenchFault:
        where = f"\n{fault.describe(self.bench, self.image.elf)}" if fault else ""
        if fault and fault.log:
            where += f"\nThe device's log: {fault.log.strip()}"
        return BenchFault(
            f"The firmware on {self.bench.name} never booted: {how}{where}",
            hint="If the core is in the runner's read loop, check the serial port. Otherwise "
            "check the board's boot switches, and set reset_command in the lab file.",
        )

    def _greet(self, baud: int, seconds: float) -> int:
        self.link.set_baud(baud)
        self.greeting = Greeting.read(self.link.greet(seconds))
        return self.greeting.image_digest

    def _speed_up(self) -> None:
        """Try the configured rate with a full frame, and fall back if it does not carry."""
        if self.link.baud == self._baud or self.link.has_fixed_rate:
            return
        self.request(Kind.BAUD, struct.pack("<I", self._baud))
        try:
            self.link.set_baud(self._baud)
            self._write("input", 0, bytes(range(256)) * min(16, self.bench.pools["input"] // 256))
        except BenchFault:
            log.info("%s: %d baud does not carry, using %d", self.bench.name, self._baud, BOOT_BAUD)
            self._baud = BOOT_BAUD
            self._greet(BOOT_BAUD, _BAUD_TRIAL_SECONDS + 2 * self.bench.timeouts.reply)

    @property
    def link(self) -> Link:
        if self._link is None:
            timeouts = self.bench.timeouts
            port = _port.open_port(self.adapter.port, timeouts.port)
            self._link = Link(port, self.transcript, timeouts.reply, self.adapter.watch)
        return self._link

    def halt(self) -> Fault:
        self.abandon(reset=True)
        return self.adapter.halt(self.image, self.link)

    def debug(
        self, request: Request, breakpoints: Sequence[int], stopped: Callable[[int, int], None]
    ) -> None:
        """Let a request run into a breakpoint, and serve GDB until it leaves. Then reset."""
        self.abandon(reset=False)
        try:
            self.adapter.debug(self.image, breakpoints, lambda: self.link.post(*request), stopped)
        finally:
            # The next user may be another process, which would find the board stuck.
            self._needs_reset = True
            with suppress(BenchFault):
                self.adapter.reset(self.image)

    def request(self, kind: Kind, body: bytes = b"", *, work_seconds: float = 0) -> Reply:
        return self.request_all([(kind, body)], work_seconds=work_seconds)[0]

    def request_all(self, requests: Sequence[Request], *, work_seconds: float = 0) -> list[Reply]:
        """In as few round trips as they fit in, up to the first that is not done.

        Their replies must fit in one message together.
        """
        unsent, self._unsent = self._unsent, []
        waiting, replies = [*unsent, *requests], list[Reply]()
        while waiting and (not replies or replies[-1].status == ReplyStatus.OK):
            sizes = accumulate(3 + len(body) for _, body in waiting)
            count = max(1, sum(size <= BODY_BYTES - _FRAME_FIELDS for size in sizes))
            replies += self._round_trip(waiting[:count], work_seconds)
            del waiting[:count]
        return replies[len(unsent) :]

    def _round_trip(self, requests: list[Request], work_seconds: float) -> list[Reply]:
        if len(requests) == 1:
            replies = [self.link.request(*requests[0], work_seconds=work_seconds)]
        else:
            body = b"".join(struct.pack("<BH", kind, len(part)) + part for kind, part in requests)
            seconds = work_seconds or self.bench.timeouts.run
            whole = self.link.request(Kind.BATCH, body, work_seconds=seconds)
            fields, replies = Fields(whole.body), [] if whole.status == ReplyStatus.OK else [whole]
            while fields.left and whole.status == ReplyStatus.OK:
                status, size = fields.take("BH")
                replies.append(Reply(status, fields.take_bytes(size)))
        if replies[-1].status not in (
            ReplyStatus.OK,
            ReplyStatus.NOT_HELD,
            ReplyStatus.FAILED,
            ReplyStatus.UNABLE,
        ):
            raise BenchFault(
                f"The runner refused a {requests[len(replies) - 1][0].name} request with status "
                f"{replies[-1].status}.",
                hint="This is a fault of the harness, or of the board's memory. Please report it.",
            )
        return replies

    def registered(self) -> frozenset[str]:
        """The kernels and backends that the running image really has."""
        if self._registered is None or self._registered[0] != self.image.digest:
            names: list[str] = []
            while more := self.request(Kind.KERNELS, struct.pack("<I", len(names))).body:
                names += more.decode(errors="replace").splitlines()
            self._registered = (self.image.digest, frozenset(names))
        return self._registered[1]

    def registered_function(self, operator: str) -> int:
        """The address of what the runtime calls for an operator."""
        body = struct.pack("<I", 0) + operator.encode()
        return Fields(self.request(Kind.KERNELS, body).body).take("Q")[0] & ~1

    def spin(self, iterations: int) -> tuple[int, bool]:
        """The count for a loop of two instructions an iteration, and whether it is valid."""
        body = struct.pack("<I", iterations)
        reply = self.request(Kind.SPIN, body, work_seconds=self.bench.timeouts.run)
        ticks, valid = Fields(reply.body).take("QB")
        return ticks, bool(valid)

    def with_content(
        self,
        pool: str,
        content: bytes,
        use: Callable[[bytes], Reply],
        *,
        probably_held: bool = False,
    ) -> Reply:
        """Make a request that needs `content` in a pool, sending it only if it is not there.

        `use` gets the content's length and digest, which the runner checks against the pool.
        """
        wanted = digest(content)
        name = struct.pack("<IQ", len(content), wanted)
        # What this host last sent is only a guess at whether asking first is worth the time.
        probably_held |= self._held.get(pool, wanted) == wanted
        self._held[pool] = wanted
        if probably_held and (reply := use(name)).status != ReplyStatus.NOT_HELD:
            return reply
        for through_probe in (True, False) if self._probe_pays(len(content)) else (False,):
            self._upload(pool, content, through_probe)
            if (reply := use(name)).status != ReplyStatus.NOT_HELD:
                return reply
        raise BenchFault(
            f"The {pool} pool does not hold what was written to it.",
            hint="The board's memory may be faulty, or not set up as its linker script expects.",
        )

    def _probe_pays(self, size: int) -> bool:
        """A probe is attached once the serial line has cost as much time as that will."""
        if not self.adapter.has_probe or self._probe_failed or size < BULK_BYTES:
            return False
        self._seconds_on_the_line += self.link.seconds_for(size)
        return self.adapter.probe_is_attached or self._seconds_on_the_line > _ATTACH_SECONDS

    def _upload(self, pool: str, content: bytes, through_probe: bool) -> None:
        announce = len(content) >= _WORTH_ANNOUNCING
        with step("upload", f"{pool}, {len(content):,} bytes", quiet=not announce) as advance:
            if through_probe:
                self._write(pool, 0, b"")  # The runner lets go of what is in the pool.
                address = self.greeting.pool_addresses[pool]
                with self._or_else_the_line():
                    self.adapter.write_memory(self.image, address, content, advance)
                return
            for offset in range(0, len(content), CHUNK_BYTES):
                chunk = content[offset : offset + CHUNK_BYTES]
                self.request_all([])
                # The last chunk travels with the request that needs it.
                self._unsent = [_write_request(pool, offset, chunk)]
                advance(offset / len(content))

    def _write(self, pool: str, offset: int, data: bytes) -> None:
        self.request(*_write_request(pool, offset, data))

    def read_in_bulk(self, address: int, size: int, crc: int) -> bytes | None:
        """Memory by way of the probe; None if that is no quicker, or it saw something else."""
        if not self._probe_pays(size):
            return None
        with self._or_else_the_line():
            content = self.adapter.read_memory(self.image, address, size)
            return content if zlib.crc32(content) == crc else None
        return None

    @contextmanager
    def _or_else_the_line(self) -> Iterator[None]:
        """The probe is only a shortcut. One that fails is left alone until it has flashed again."""
        try:
            yield
        except BenchFault as fault:
            self._probe_failed = True
            problem = fault.message.splitlines()[0]
            log.info("%s: using the serial line, because %s", self.bench.name, problem)

    def confirm_ownership(self) -> None:
        self.adapter.confirm_ownership()

    def _close_link(self) -> None:
        link, self._link = self._link, None
        if link:
            link.close()

    def let_go(self) -> None:
        """Leave the board to its next user. This object may be brought up again later."""
        self._ready = False
        self._seconds_on_the_line = 0.0
        try:
            self._close_link()
        finally:
            self.adapter.let_go()

    def close(self) -> None:
        try:
            self._close_link()
        finally:
            self.adapter.close()
