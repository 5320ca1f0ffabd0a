"""The boards that one `--board` stands for: which is ours now, and which are out of use."""

from __future__ import annotations

import hashlib
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path

from harness._system import write_atomically
from harness._text import log
from harness.device import BoardLock, Device, Transcript
from harness.errors import BenchFault
from harness.image import ImageSupplier
from harness.lab import Bench

_POLL_SECONDS = 0.01
# Another run may need another image, so a board is kept this many times longer than the work of
# flashing it, up to a limit. Otherwise two runs would spend the night flashing in turn.
_TURN_PER_FLASH = 10
_LONGEST_TURN_SECONDS = 300


class BenchState:
    """What the scheduler keeps for one bench."""

    def __init__(self, bench: Bench, transcript: Transcript, shared_folder: Path | None) -> None:
        self.bench = bench
        self.failures_in_a_row = 0
        self.turn_ends = 0.0
        self._transcript = transcript
        self._retired = ""
        name = hashlib.sha256(bench.name.encode()).hexdigest()[:16]
        self._notice = shared_folder / f"out-of-use-{name}" if shared_folder else None

    @cached_property
    def images(self) -> ImageSupplier:
        return ImageSupplier(self.bench)

    @cached_property
    def device(self) -> Device:
        return Device(self.bench, self._transcript)

    @cached_property
    def lock(self) -> BoardLock | None:
        """The bench's lock, or None for an emulated board that belongs to this process alone."""
        name = self.device.adapter.lock_name
        return BoardLock(name) if name else None

    @property
    def retired(self) -> str:
        """Why it is out of use, if it is."""
        if not self._retired and self._notice and self._notice.exists():
            self._retired = self._notice.read_text()
        return self._retired

    def retire(self, error: BenchFault) -> None:
        steps = " ".join(filter(None, [error.hint, self.bench.type.recovery]))
        self._retired = str(BenchFault(error.message, hint=steps, logs=error.logs))
        log.info("%s is out of use: %s", self.bench.name, error.message.splitlines()[0])
        if self._notice:
            write_atomically(self._notice, self._retired.encode())

    def close(self) -> None:
        made = vars(self)
        try:
            if "device" in made:
                made.pop("device").close()
        finally:
            if lock := made.pop("lock", None):
                lock.close()


class Scheduler:
    """Holds at most one board, and hands it over between jobs when another process waits.

    The workers of one run name the same `shared_folder`, through which they tell each other of
    dead boards. They want the same image, so they hand over at once.
    """

    def __init__(
        self, benches: Sequence[Bench], transcript: Transcript, shared_folder: Path | None
    ) -> None:
        self.all = [BenchState(bench, transcript, shared_folder) for bench in benches]
        self.held: BenchState | None = None
        self._takes_turns = shared_folder is None
        self._busy = threading.RLock()
        self._closed = threading.Event()
        self._watcher: threading.Thread | None = None

    def usable(self) -> list[BenchState]:
        usable = [state for state in self.all if not state.retired]
        if not usable:
            reasons = (f"{each.bench.name} is out of use. {each.retired}" for each in self.all)
            raise BenchFault("\n".join(reasons))
        return usable

    def attached(self) -> list[BenchState]:
        """The usable benches, once those whose probe or lock file is missing are out of use."""
        with self._busy:
            for state in self.usable():
                try:
                    _ = state.lock
                except BenchFault as error:
                    state.retire(error)
            return self.usable()

    @contextmanager
    def lease(self, avoid: Sequence[BenchState] = ()) -> Iterator[BenchState]:
        with self._busy:
            if self._closed.is_set():
                raise BenchFault("This board is closed.", hint="Open it again with open_board.")
            if self.held and (self.held.retired or self.held in avoid or self._should_hand_over()):
                self.release()
            self.held = self.held or self._acquire(avoid)
            yield self.held

    def note_flash(self, state: BenchState, seconds: float) -> None:
        if self._takes_turns and not state.turn_ends:
            turn = min(_TURN_PER_FLASH * seconds, _LONGEST_TURN_SECONDS)
            state.turn_ends = time.monotonic() + turn

    def _should_hand_over(self) -> bool:
        held = self.held
        return bool(
            held and held.lock and time.monotonic() > held.turn_ends and held.lock.is_wanted()
        )

    def _acquire(self, avoid: Sequence[BenchState]) -> BenchState:
        started = time.monotonic()
        announced = False
        waited_for: dict[str, BoardLock] = {}
        try:
            while True:
                usable = self.attached()
                candidates = [each for each in usable if each not in avoid] or usable
                for state in candidates:
                    lock = state.lock
                    if lock is None or lock.try_acquire():
                        return self._take(state)
                    waited_for[state.bench.name] = lock
                waited = time.monotonic() - started
                if waited_for and waited > 2 and not announced:
                    announced = True
                    log.info("waiting: %s", _holders(waited_for))
                for state in candidates:
                    if state.bench.name in waited_for and waited > state.bench.timeouts.lock:
                        hint = "Wait for it or end it, or raise timeouts.lock in the lab file."
                        problem = f"After {waited:.0f} s of waiting, {_holders(waited_for)}."
                        raise BenchFault(problem, hint=hint)
                time.sleep(_POLL_SECONDS)
        finally:
            for lock in waited_for.values():
                lock.leave_line()

    def _take(self, state: BenchState) -> BenchState:
        state.turn_ends = 0.0
        # Next time, try first the board that most likely still holds our program.
        self.all.sort(key=lambda each: each is not state)
        if state.lock and self._watcher is None:
            self._watcher = threading.Thread(target=self._watch, name="et-hil lock", daemon=True)
            self._watcher.start()
        return state

    def _watch(self) -> None:
        """Hands the board over while its holder is busy elsewhere, compiling for one."""
        while not self._closed.wait(_POLL_SECONDS):
            with self._busy, suppress(BenchFault, OSError):
                if self._should_hand_over():
                    self.release()

    def release(self) -> None:
        state, self.held = self.held, None
        if state:
            try:
                state.device.let_go()
            finally:
                if state.lock:
                    state.lock.release()

    def close(self) -> None:
        self._closed.set()
        with self._busy, ExitStack() as closing:
            for state in self.all:
                closing.callback(state.close)
            self.release()


def _holders(locks: dict[str, BoardLock]) -> str:
    return "; ".join(
        f"{name} is held by {lock.holder() or 'another process'}" for name, lock in locks.items()
    )
