"""The adapter for a chip behind a debug probe, which pyOCD drives."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

from harness._text import log, step
from harness.device._adapter import Adapter
from harness.device._faults import Fault, Unrecoverable
from harness.device._link import Link
from harness.device._port import choose_probe, port_of_probe
from harness.device._probe import Probe, SessionSpec
from harness.errors import BenchFault
from harness.image import Image
from harness.lab import Bench

_GDB_POLL_SECONDS = 0.2


class PyocdAdapter(Adapter):
    """The probe is on this computer's USB, or where the lab file says."""

    has_probe = True

    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        assert bench.type.flash
        self._flash = bench.type.flash
        self.probe = Probe(bench.timeouts)

    @cached_property
    def _probe_address(self) -> str:
        """What pyOCD finds the probe by."""
        return choose_probe(self._flash.usb_ids, self.bench.probe, self.bench.port)

    @property
    def probe_id(self) -> str:
        return self._probe_address

    @property
    def lock_name(self) -> str | None:
        return self._probe_address

    @property
    def can_power_cycle(self) -> bool:
        return bool(self.bench.power_cycle_command)

    @property
    def probe_is_attached(self) -> bool:
        return self.probe.is_connected

    def get_ready(self) -> None:
        self.probe.start()

    def switch_on(self, image: Image) -> float:
        _require_boot_header(self.bench, image)
        self.probe.start()
        return 2 * self.bench.timeouts.reply

    def port(self) -> str:
        return self.bench.port or port_of_probe(self._probe_address)

    def attach(self, image: Image, *, to_flash: bool = False) -> None:
        spec = SessionSpec(
            probe=self._probe_address,
            flash=self._flash,
            algorithm=_flash_algorithm(self.bench, image.elf.parent),
            pack=self.bench.settings.get("pack") if self._flash.pack_targets else None,
            emulated=self.bench.type.emulator is not None,
            options=self.bench.pyocd,
        )
        self.probe.connect(spec, to_flash=to_flash)

    def flash(self, image: Image) -> None:
        self._program("flash", image, image.address, image.content)

    def store(self, image: Image, address: int, content: bytes) -> None:
        self._program("store", image, address, content)

    def _program(self, kind: str, image: Image, address: int, content: bytes) -> None:
        with step(kind, f"{self.bench.name}, {len(content):,} bytes") as advance:
            self.attach(image, to_flash=True)
            if self._flash.other_boards:
                self._require_this_board()
            self.probe.call("flash", address, content, progress=advance)
        self.reset(image)

    def _require_this_board(self) -> None:
        """Another board with the same chip and probe needs another flash algorithm."""
        name, meant = self.bench.name, self.bench.type.description or self.bench.type.name
        other = self.probe.call("other_board")
        if other:
            raise Unrecoverable(
                f"{name} was not programmed: its boot header shows {other}, and the flash "
                f"algorithm is for another board ({meant}).",
                hint="Give it a board folder of its own, as docs/rt700.md describes.",
            )
        if other is None:
            others = " or ".join(each.what for each in self._flash.other_boards)
            log.warning(
                "warning: %s booted nothing that would identify it. It is programmed as: %s. "
                "That is wrong for %s",
                *(name, meant, others),
            )

    def reset(self, image: Image, *, by_pin: bool = False) -> None:
        self.attach(image, to_flash=True)
        if self.probe.call("reset", by_pin):
            log.info(
                "%s did not boot from its flash, so the probe started it: check the boot switches",
                self.bench.name,
            )
            # pyOCD believes that the flash algorithm is still in RAM.
            self.probe.disconnect()
        if self.bench.reset_command:
            # A reset from outside may take the debug connection with it.
            self.probe.disconnect()
            self._run_command("reset_command", self.bench.reset_command)

    def halt(self, image: Image, link: Link) -> Fault:
        self.attach(image)
        fault: Fault = self.probe.call("halt", image.symbols["hil_running_instruction"])
        return fault

    def write_memory(
        self, image: Image, address: int, content: bytes, progress: Callable[[float], None]
    ) -> None:
        self.attach(image)
        self.probe.call("write", address, content, progress=progress)

    def read_memory(self, image: Image, address: int, size: int) -> bytes:
        self.attach(image)
        content: bytes = self.probe.call("read", address, size)
        return content

    def debug(
        self,
        image: Image,
        breakpoints: Sequence[int],
        start: Callable[[], None],
        stopped: Callable[[int, int], None],
    ) -> None:
        # In a session that can flash, GDB's `load` would change the image behind our back.
        self.probe.disconnect()
        self.attach(image)
        try:
            self.probe.call("set_breakpoints", list(breakpoints))
            start()
            deadline = time.monotonic() + self.bench.timeouts.run
            while (serving := self.probe.call("serve_gdb")) is None:
                if time.monotonic() > deadline:
                    raise BenchFault(
                        f"{self.bench.name} did not reach the breakpoint.",
                        hint="Check the serial line, and run the command again.",
                    )
            stopped(*serving)
            while self.probe.call("is_serving_gdb"):
                self.watch()
                time.sleep(_GDB_POLL_SECONDS)
        finally:
            self.probe.disconnect()

    def power_cycle(self) -> None:
        self.confirm_ownership()
        self.probe.kill()
        super().power_cycle()

    def let_go(self) -> None:
        self.probe.disconnect()

    def close(self) -> None:
        try:
            self.let_go()
        finally:
            self.probe.close()


def describe_flashing(bench: Bench) -> str:
    """Which pack or flash algorithm would program this board. Raises if none can."""
    # Importing pyOCD takes a second.
    from harness.device._pyocd_session import pack_target, require_algorithm

    flash = bench.type.flash
    assert flash
    pack = bench.setting("pack") if "pack" in bench.settings else None
    if target := pack_target(pack, flash.pack_targets):
        return f"{target}, from {pack or 'an installed pack'}"
    for name in bench.type.needs:
        if f"{{{name}}}" in flash.algorithm and name not in bench.settings:
            raise BenchFault(
                "No CMSIS pack is installed for the chip, and there is no SDK to flash it with.",
                hint=f"Set up the SDK, or run: pyocd pack install {flash.pack_targets[0]}",
            )
    algorithm = _flash_algorithm(bench, bench.type.folder)
    require_algorithm(algorithm, flash)
    return f"none installed, so flashing uses {algorithm}"


def _flash_algorithm(bench: Bench, build_folder: Path) -> Path:
    assert bench.type.flash
    algorithm = bench.type.flash.algorithm
    for name, folder in {"build": build_folder, **bench.settings}.items():
        algorithm = algorithm.replace(f"{{{name}}}", str(folder))
    return bench.type.folder / algorithm


def _require_boot_header(bench: Bench, image: Image) -> None:
    """An image that the boot ROM rejects can lock the debugger out, so it is never flashed."""
    flash = bench.type.flash
    assert flash

    def bytes_at(address: int, size: int) -> bytes:
        offset = address - image.address
        return image.content[offset : offset + size] if offset >= 0 else b""

    wrong = [
        field.what
        for field in flash.header
        if bytes_at(flash.start + field.offset, len(field.content)) != field.content
    ]
    entry = int.from_bytes(bytes_at(flash.vectors + 4, 4), "little")
    if not (entry & 1 and 0 <= entry - image.address < len(image.content)):
        wrong.append("reset vector")
    if wrong:
        raise Unrecoverable(
            f"The image for {bench.type.name} would not boot, so it was not flashed. "
            f"Missing or wrong: {', '.join(wrong)}.",
            hint=f"Check the linker script and build settings in {bench.type.folder}.",
            logs=image.elf,
        )
