"""The hands on a board: what starts, flashes, resets and halts it, and where its port is."""

from __future__ import annotations

import signal
from abc import ABC, abstractmethod
from pathlib import Path

from harness._children import Child, find_tool, kill, run_to_end, spawn
from harness._progress import step
from harness.device._emulator import Qemu
from harness.device._faults import Fault, Hopeless
from harness.device._labgrid import Place
from harness.device._link import Link
from harness.device._port import PseudoTerminal, port_of_probe
from harness.device._probe import Probe, TargetSpec
from harness.errors import BenchFault
from harness.image import Image
from harness.lab import Bench


class Rig(ABC):
    def __init__(self, bench: Bench) -> None:
        self.bench = bench

    @abstractmethod
    def switch_on(self, image: Image) -> float:
        """Returns how long to wait for firmware that is already there; 0 if there is none."""

    @abstractmethod
    def port(self) -> str: ...

    @abstractmethod
    def flash(self, image: Image) -> None:
        """Put the image on the board, and start it."""

    @abstractmethod
    def reset(self, image: Image) -> None: ...

    @abstractmethod
    def halt(self, image: Image, link: Link) -> Fault:
        """Stop the board, and say where it was."""

    @abstractmethod
    def watch(self) -> None:
        """Raise if the board is known to be gone."""

    @abstractmethod
    def let_go(self) -> None:
        """Leave the board to its next user."""

    @abstractmethod
    def close(self) -> None: ...

    def power_cycle(self) -> None:
        if self.bench.power_cycle_command:
            self._run_command("power_cycle_command", self.bench.power_cycle_command)

    def _run_command(self, key: str, command: tuple[str, ...]) -> None:
        hint = f"Check {key} in the lab file. It runs without a shell."
        folder = self.bench.lab_file.parent if self.bench.lab_file else None
        program = find_tool(command[0], hint)
        status, output = run_to_end(
            [program, *command[1:]], self.bench.timeouts.command, cwd=folder
        )
        if status != 0:
            raise BenchFault(f"{key} ended with status {status}: {output[-500:]}", hint=hint)


class ProcessRig(Rig):
    """The runner as a process behind a pseudo-terminal."""

    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        self._line = PseudoTerminal()
        self._process: Child | None = None
        self._running: int | None = None

    def switch_on(self, image: Image) -> float:
        if (
            self._process is None
            or self._process.poll() is not None
            or self._running != image.digest
        ):
            self.flash(image)
        return self.bench.timeouts.boot

    def port(self) -> str:
        return str(self._line.path)

    def flash(self, image: Image) -> None:
        self.let_go()
        self._line.discard_unread()
        image.elf.chmod(0o755)
        master = self._line.master
        self._process = spawn([image.elf], stdin=master, stdout=master, stderr=master)
        self._running = image.digest

    def reset(self, image: Image) -> None:
        self.flash(image)

    def halt(self, image: Image, link: Link) -> Fault:
        assert self._process
        self._process.send_signal(signal.SIGUSR1)
        fault = link.await_fault(self.bench.timeouts.reply * 3)
        if fault is None:
            raise BenchFault("The runner's process does not answer a signal.")
        return fault

    def watch(self) -> None:
        if self._process and self._process.poll() is not None:
            raise BenchFault(
                f"The runner's process ended with status {self._process.returncode}.",
                hint="Check that this computer has memory to spare, and see the device's log.",
            )

    def let_go(self) -> None:
        if self._process:
            kill(self._process)
        self._process = None

    def close(self) -> None:
        self.let_go()
        self._line.close()


class ProbeRig(Rig):
    """A chip behind a debug probe: on a desk, on another machine, or in an emulator."""

    def __init__(self, bench: Bench, probe_id: str) -> None:
        super().__init__(bench)
        self.probe = Probe(bench.timeouts)
        self._probe_id = probe_id
        self._port = bench.port
        self._qemu: Qemu | None = None
        self._place: Place | None = None

    def switch_on(self, image: Image) -> float:
        _require_boot_header(self.bench, image)
        self.probe.start()
        timeouts = self.bench.timeouts
        if self.bench.emulated_here:
            self._qemu = self._qemu or Qemu(self.bench)
            self._probe_id, self._port = self._qemu.probe, self._qemu.port
            if not self._qemu.is_running:
                self.probe.disconnect()
                return timeouts.boot if self._qemu.start(image) else 0
        elif self.bench.place:
            self._hold_place()
        return 2 * timeouts.reply

    def _hold_place(self) -> None:
        bench = self.bench
        try:
            if self._place is None:
                self._place = Place(bench.place, bench.coordinator or None, bench.timeouts.lock)
        except BenchFault as error:
            raise Hopeless(error.message, hint=error.hint) from error
        self.confirm_ownership()
        self._probe_id = bench.probe or self._place.probe or ""
        self._port = bench.port or self._place.port or ""
        if not (self._probe_id and self._port):
            raise Hopeless(
                f"The labgrid place {bench.place} does not say where its probe and port are.",
                hint="See docs/remote-boards.md, or give `probe` and `port` in the lab file.",
            )

    def confirm_ownership(self) -> None:
        """Anyone may take a labgrid place away, and then the board must be left alone."""
        try:
            if self._place:
                self._place.confirm()
        except BenchFault as error:
            raise Hopeless(error.message, hint=error.hint) from error

    def port(self) -> str:
        return self._port or port_of_probe(self._probe_id)

    def attach(self, image: Image, *, to_flash: bool = False) -> None:
        flash = self.bench.type.flash
        assert flash
        spec = TargetSpec(
            probe=self._probe_id,
            flash=flash,
            algorithm=flash_algorithm(self.bench, image.elf.parent),
            pack=self.bench.settings.get("pack") if flash.pack_targets else None,
            emulated=self.bench.type.emulator is not None,
        )
        self.probe.connect(spec, to_flash=to_flash)

    def flash(self, image: Image) -> None:
        with step("flash", f"{self.bench.name}, {len(image.content):,} bytes") as advance:
            self.attach(image, to_flash=True)
            self.probe.call("flash", image.address, image.content, progress=advance)
        self.reset(image)

    def reset(self, image: Image) -> None:
        self.attach(image, to_flash=True)
        self.probe.call("reset")
        if self.bench.reset_command:
            # A reset from outside may take the debug connection with it.
            self.probe.disconnect()
            self._run_command("reset_command", self.bench.reset_command)

    def halt(self, image: Image, link: Link) -> Fault:
        self.attach(image)
        fault: Fault = self.probe.call("halt", image.symbols["hil_running_instruction"])
        return fault

    def power_cycle(self) -> None:
        self.confirm_ownership()
        self.probe.kill()
        if self._qemu:
            self._qemu.stop()
        super().power_cycle()

    def watch(self) -> None:
        if self._qemu:
            self._qemu.watch()

    def let_go(self) -> None:
        self.probe.disconnect()
        if self._qemu:
            self._qemu.close()
        if self._place:
            self._place.release()
        self._qemu = self._place = None

    def close(self) -> None:
        try:
            self.let_go()
        finally:
            self.probe.close()


def flash_algorithm(bench: Bench, build_folder: Path) -> Path:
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
        raise Hopeless(
            f"The image for {bench.type.name} would not boot, so it was not flashed. "
            f"Missing or wrong: {', '.join(wrong)}.",
            hint=f"Check the linker script and build settings in {bench.type.folder}.",
            logs=image.elf,
        )
