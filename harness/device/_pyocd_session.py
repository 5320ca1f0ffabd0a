"""The pyOCD session for a board: the vendor's pack if there is one, else a target of our own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from elftools.common.exceptions import ELFError
from pyocd.core import exceptions
from pyocd.core.helpers import ConnectHelper
from pyocd.core.memory_map import FlashRegion, MemoryMap, RamRegion, RomRegion
from pyocd.core.session import Session
from pyocd.coresight.coresight_target import CoreSightTarget
from pyocd.target import TARGET
from pyocd.target.pack.flash_algo import PackFlashAlgo
from pyocd.target.pack.pack_target import ManagedPacks, PackTargets

from harness.device._faults import Unrecoverable
from harness.device._probe import SessionSpec
from harness.device._sequences import open_core, power_up
from harness.errors import BenchFault
from harness.lab import Flash

_OWN_TARGET = "et_hil_board"
# Asking pyOCD for no more than this keeps it from prompting, waiting or erasing the chip.
_OPTIONS = {
    "no_config": True,
    "auto_unlock": False,
    "chip_erase": "sector",
    "smart_flash": True,
    "hide_programming_progress": True,
    # Resuming on disconnect would clear DEMCR, and with it a running cycle counter.
    "resume_on_disconnect": False,
    "cache.enable_memory": False,
    "cache.enable_register": False,
    "frequency": 4_000_000,
}


def open_session(spec: SessionSpec, *, to_flash: bool) -> Any:
    """A session that is not `to_flash` attaches without disturbing the running firmware."""
    probes = ConnectHelper.get_all_connected_probes(blocking=False, unique_id=spec.probe)
    if len(probes) != 1:
        raise BenchFault(
            f"pyOCD finds {len(probes) or 'no'} probes with the id {spec.probe}.",
            hint="Check the cable, and with `pyocd list` that this user may open the probe.",
        )
    from_pack = pack_target(spec.pack, spec.flash.pack_targets) if to_flash else None
    options = _OPTIONS | {
        "target_override": from_pack or _own_target(spec, to_flash),
        "connect_mode": "halt" if to_flash else "attach",
        "reset_type": spec.flash.reset,
        # pyOCD runs the pyocd_user.py of its project folder. This one has none.
        "project_dir": str(Path(__file__).parent),
    }
    if spec.emulated:
        options |= {"reset.post_delay": 0.0, "reset.hold_time": 0.0}
    session = Session(probes[0], options=options)
    session.delegate = _Connecting(spec.flash, to_flash=to_flash, from_pack=bool(from_pack))
    try:
        session.open()
    except BaseException:
        session.close()
        raise
    return session


@dataclass(frozen=True)
class _Connecting:
    """A delegate of pyOCD's, which changes the steps by which it connects."""

    flash: Flash
    to_flash: bool
    from_pack: bool

    def will_init_target(self, target: Any, init_sequence: Any) -> None:
        if not self.from_pack:
            init_sequence.wrap_task(
                "dp_init",
                lambda steps: steps.replace_task("power_up_debug", lambda: power_up(target.dp)),
            )
        if self.to_flash:
            init_sequence.insert_after(
                "unlock_device", ("open_core", lambda: open_core(target.dp, self.flash))
            )


def pack_target(pack: Path | None, names: Sequence[str]) -> str | None:
    """The first of `names` that the named pack has, or else a pack that is installed."""
    if pack:
        try:
            PackTargets.populate_targets_from_pack(str(pack))
        except (exceptions.Error, OSError, SyntaxError) as error:
            raise Unrecoverable(
                f"The pack {pack} cannot be read: {error}.",
                hint="Name a .pack file, or the folder that holds its .pdsc file.",
            ) from error
    for name in names:
        # `pyocd pack install` and CMSIS-Toolbox each keep their own packs.
        for populate in (ManagedPacks.populate_target, PackTargets.populate_target_from_index):
            if name not in TARGET and not pack:
                populate(name)
        if name in TARGET:
            return name
    if pack:
        raise Unrecoverable(
            f"The pack {pack} has none of the devices {', '.join(names)}.",
            hint="Name the right pack, or none, to use the SDK's flash algorithm.",
        )
    return None


def require_algorithm(algorithm: Path, flash: Flash) -> None:
    """pyOCD would only log a warning about a file it cannot use."""
    hint = "Install the chip's CMSIS pack, or an SDK that has this file."
    try:
        start = PackFlashAlgo(str(algorithm)).flash_start
    except (exceptions.Error, OSError, ELFError) as error:
        raise Unrecoverable(
            f"The flash algorithm {algorithm} cannot be read: {error}.", hint=hint
        ) from error
    if start != flash.start:
        raise Unrecoverable(
            f"The flash algorithm {algorithm} is for {start:#x}, not {flash.start:#x}.", hint=hint
        )


def _own_target(spec: SessionSpec, to_flash: bool) -> str:
    flash = spec.flash
    regions = [
        RamRegion(start=ram.start, length=ram.size, is_default=ram == flash.ram[0])
        for ram in flash.ram
    ]
    if to_flash:
        require_algorithm(spec.algorithm, flash)
        regions.append(
            FlashRegion(
                start=flash.start, length=flash.size, flm=str(spec.algorithm), is_boot_memory=True
            )
        )
    else:
        # GDB reads only the memory that it is told of.
        regions.append(RomRegion(start=flash.start, length=flash.size))

    class BoardTarget(CoreSightTarget):  # type: ignore[misc]
        def __init__(self, session: Any) -> None:
            super().__init__(session, MemoryMap(*regions))

    TARGET[_OWN_TARGET] = BoardTarget
    return _OWN_TARGET
