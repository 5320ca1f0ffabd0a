"""What every kind of hardware offers: to be started, flashed, reset and halted."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from harness._system import find_tool, run_to_end
from harness.device._faults import Fault
from harness.device._link import Link
from harness.errors import BenchFault
from harness.image import Image
from harness.lab import Bench


class Adapter(ABC):
    """Making one touches no hardware."""

    has_probe = False
    """Whether it has flash and a debug probe. Only then can it store, write, read and debug."""

    def __init__(self, bench: Bench) -> None:
        self.bench = bench

    @property
    def probe_id(self) -> str:
        """The probe, as records name it."""
        return self.bench.probe

    @property
    def lock_name(self) -> str | None:
        """What other processes know the board by. None if it is this process's alone."""
        bench = self.bench
        return f"{bench.name} in {bench.lab_file}" if bench.lab_file else None

    @property
    def can_power_cycle(self) -> bool:
        return True

    @property
    def probe_is_attached(self) -> bool:
        return False

    def get_ready(self) -> None:  # noqa: B027 (most adapters have nothing to do)
        """Starts, in the background, whatever is slow and touches no hardware."""

    @abstractmethod
    def switch_on(self, image: Image) -> float:
        """Returns how long to wait for firmware that is already there; 0 if there is none."""

    @abstractmethod
    def port(self) -> str: ...

    @abstractmethod
    def flash(self, image: Image) -> None:
        """Put the image on the board, and start it."""

    @abstractmethod
    def reset(self, image: Image, *, by_pin: bool = False) -> None:
        """`by_pin` asks for the reset line, where there is a choice."""

    @abstractmethod
    def halt(self, image: Image, link: Link) -> Fault:
        """Stop the board, and say where it was."""

    @abstractmethod
    def let_go(self) -> None:
        """Leave the board to its next user."""

    @abstractmethod
    def close(self) -> None: ...

    def watch(self) -> None:  # noqa: B027 (optional)
        """Raise if the board is known to be gone."""

    def confirm_ownership(self) -> None:  # noqa: B027 (optional)
        """Raise if someone has taken the board away."""

    def store(self, image: Image, address: int, content: bytes) -> None:
        """Program flash that the image does not use, and start the image again."""
        raise BenchFault(f"{self.bench.name} has no flash.")

    def write_memory(
        self, image: Image, address: int, content: bytes, progress: Callable[[float], None]
    ) -> None:
        raise BenchFault(f"{self.bench.name} has no debug probe to write its memory.")

    def read_memory(self, image: Image, address: int, size: int) -> bytes:
        raise BenchFault(f"{self.bench.name} has no debug probe to read its memory.")

    def debug(
        self,
        image: Image,
        breakpoints: Sequence[int],
        start: Callable[[], None],
        stopped: Callable[[int, int], None],
    ) -> None:
        """Call `start`, and serve GDB from the first breakpoint until it leaves.

        `stopped` is told the server's port and the core's PC.
        """
        raise BenchFault(f"{self.bench.name} has no debug probe for GDB to attach to.")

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
